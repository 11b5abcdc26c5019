/* Relays calls and callbacks that arrive over TCP to the RDMA side, and their replies back. */
#include "nfs/session.h"

#include <errno.h>
#include <sys/param.h>

/* The bytes that a write chunk of one segment adds to the RPC-over-RDMA header of a reply. */
#define WRITE_CHUNK_BYTES 24U

void calls_init(struct session *session)
{
	struct calls *const calls = &session->calls;

	list_init(&calls->unused);
	list_init(&calls->waiting);
	for (uint32_t i = 0; i < XID_BUCKETS; i++)
		list_init(&calls->by_xid[i]);
	calls->sinks.memory = &session->gateway->memory;
	for (struct call *call = calls->all; call < calls->all + MAX_CALLS; call++) {
		call->session = session;
		list_append(&calls->unused, &call->link);
	}
}

/* Hash both end bytes: Linux increments its XIDs in host byte order, others in network order. */
static struct list *bucket_of(struct calls *calls, uint32_t xid)
{
	return &calls->by_xid[(xid ^ xid >> 24) % XID_BUCKETS];
}

static void write_xid(struct message *message, uint32_t xid)
{
	const uint32_t word = htonl(xid);

	memcpy(message->iov[0].iov_base, &word, sizeof(word));
}

static void free_sinks(struct call *call)
{
	for (uint32_t i = 0; i < SINKS; i++)
		message_free(&call->session->calls.sinks, &call->sinks[i]);
}

static void finish(struct call *call)
{
	struct session *const session = call->session;

	message_free(&session->records, &call->record);
	free_sinks(call);
	list_prepend(&session->calls.unused, &call->link);
	session->calls.count--;
	session_wake(session);
}

static void abandon(struct call *call)
{
	list_remove(&call->bucket_link);
	finish(call);
}

/* ---- The reply ---- */

static void on_reply_sent(struct tx_record *tx, bool sent)
{
	(void)sent;
	finish((struct call *)tx);
}

static void send_reply(struct call *call, uint32_t count, uint32_t length)
{
	list_remove(&call->bucket_link);
	call->tx = (struct tx_record){
		.iov = call->iov, .count = count, .length = length, .done = on_reply_sent};
	message_free(&call->session->records, &call->record);
	session_send(call->session, &call->tx);
}

/* Answer with SYSTEM_ERR. Closing the connection would only make the client retransmit. */
static void fail(struct call *call, const char *cause)
{
	const uint32_t reply[RPC_FAILURE_WORDS] = {
		htonl(call->xid),     htonl(RPC_REPLY), htonl(RPC_MSG_ACCEPTED), 0, 0,
		htonl(RPC_SYSTEM_ERR)};

	session_log(call->session, "a call fails with SYSTEM_ERR, because %s", cause);
	call->session->gateway->counts.failed++;
	memcpy(call->failure, reply, sizeof(reply));
	call->iov[0] = (struct iovec){call->failure, sizeof(call->failure)};
	send_reply(call, 1, sizeof(call->failure));
}

static void relay_reply(struct call *call, uint32_t length, uint32_t result_length)
{
	static uint8_t padding[XDR_UNIT];
	const struct iovec *const reply = call->sinks[SINK_REPLY].iov;
	const struct weft_rpcrdma_item gap =
		result_length > 0 ? binding_find_gap(call->plan.procedure, xdr_open(reply, length))
				  : (struct weft_rpcrdma_item){length, 0};
	const uint32_t padded = (uint32_t)xdr_padded(gap.length);
	struct iovec *element = call->iov;

	/* Accept the data with or without XDR padding, which RFC 5666 servers include. */
	if (result_length < gap.length || result_length > padded) {
		fail(call,
		     "its write chunk does not match the length in its reply; check the server");
		return;
	}
	write_xid(&call->sinks[SINK_REPLY], call->xid);
	element += iov_slice(element, reply, 0, gap.offset);
	element += iov_slice(element, call->sinks[SINK_RESULT].iov, 0, gap.length);
	if (padded > gap.length)
		*element++ = (struct iovec){padding, padded - gap.length};
	element += iov_slice(element, reply, gap.offset, length - gap.offset);
	send_reply(call, (uint32_t)(element - call->iov), length + padded);
}

static void on_outcome(const struct weft_rpcrdma_outcome *outcome, void *arg)
{
	struct call *const call = arg;

	switch (outcome->status) {
	case 0:
		call->session->server_answered |= call->session->client_side == SIDE_TCP;
		relay_reply(call, outcome->reply_length, outcome->result_length);
		break;
	case -EREMOTEIO:
	case -EMSGSIZE:
		fail(call, "it or its reply is too long for the RDMA peer; lower rsize and wsize");
		break;
	case -EPROTONOSUPPORT:
		fail(call, "the peer does not speak RPC-over-RDMA version 1; check the server");
		break;
	default:
		session_fail(call->session, SIDE_RDMA, outcome->status);
		abandon(call);
	}
}

/* ---- The call ---- */

static bool is_unanswered(struct calls *calls, uint32_t xid)
{
	list_for_each (node, bucket_of(calls, xid)) {
		if (CONTAINER_OF(node, struct call, bucket_link)->xid == xid)
			return true;
	}
	return false;
}

/*
 * Close the connection on a retransmission, as Linux's RDMA client does. If the server dropped the
 * first copy, that copy holds its credit and its chunks for as long as the connection lasts.
 */
static void handle_retransmission(struct session *session, struct message record)
{
	session_log(session,
	            "closing, so that the %s can send an unanswered call again; check the %s",
	            session->client_side == SIDE_TCP ? "client" : "server",
	            session->client_side == SIDE_TCP ? "server" : "client");
	message_free(&session->records, &record);
	session_close_server(session);
}

void calls_add(struct session *session, uint32_t xid, struct message record)
{
	struct calls *const calls = &session->calls;
	struct call *const call = LIST_FIRST_OF(&calls->unused, struct call, link);

	if (is_unanswered(calls, xid)) {
		handle_retransmission(session, record);
		return;
	}
	if (session->xid_mask != 0 && !rpc_is_signed(message_xdr(&record)))
		write_xid(&record, xid ^ session->xid_mask);
	call->xid = xid;
	list_prepend(bucket_of(calls, xid), &call->bucket_link);
	list_remove(&call->link);
	calls->count++;
	call->record = record;
	/* A callback uses no chunks, so it needs no plan. */
	call->plan = session->client_side == SIDE_TCP ? binding_plan(message_xdr(&record))
	                                              : (struct call_plan){0};
	list_append(&calls->waiting, &call->link);
}

static bool alloc_sinks(struct call *call)
{
	const struct call_plan *const plan = &call->plan;
	struct weft_rpcrdma_info info = {.size = sizeof(info)};

	weft_rpcrdma_conn_info(call->session->conn, &info);
	const bool chunked = plan->reply_bytes > info.receive_inline && plan->result_bytes > 0;

	/* Always make the reply buffer large enough for any inline reply. */
	call->sinks[SINK_REPLY].length =
		chunked ? MAX(plan->rest_bytes, info.receive_inline - WRITE_CHUNK_BYTES)
			: MAX(plan->reply_bytes, info.receive_inline);
	call->sinks[SINK_RESULT].length = chunked ? plan->result_bytes : 0;
	return messages_alloc(&call->session->calls.sinks, call->sinks, SINKS);
}

static int start(struct call *call)
{
	if (!alloc_sinks(call))
		return -EAGAIN;
	const struct weft_rpcrdma_call spec = {
		.size = sizeof(spec),
		.iov = call->record.iov,
		.iov_count = call->record.count,
		.argument = call->plan.argument,
		.reply_iov = call->sinks[SINK_REPLY].iov,
		.reply_iov_count = call->sinks[SINK_REPLY].count,
		.result = call->sinks[SINK_RESULT].iov[0].iov_base,
		.result_room = call->sinks[SINK_RESULT].length,
		.done = on_outcome,
		.arg = call,
	};
	const int rc = weft_rpcrdma_call_start(call->session->conn, &spec);

	if (rc < 0)
		free_sinks(call);
	return rc;
}

void calls_start(struct session *session)
{
	while (!list_empty(&session->calls.waiting)) {
		struct call *const call = LIST_FIRST_OF(&session->calls.waiting, struct call, link);
		const int rc = session->conn != NULL ? start(call) : -ENOTCONN;

		if (rc == -EAGAIN)
			return;
		list_remove(&call->link);
		if (rc == 0) {
			session_count_call(session, SIDE_TCP);
		} else if (rc == -EMSGSIZE) {
			fail(call,
			     "it is a callback that is too long to send inline; check the server");
		} else {
			session_fail(session, SIDE_RDMA, rc);
			abandon(call);
		}
	}
}
