#include "nfs/calls.h"

#include "nfs/session.h"

#include <errno.h>
#include <sys/param.h>

/* What a reply's header needs to repeat a write chunk of one segment. */
#define WRITE_CHUNK_BYTES 24U

void calls_init(struct session *session)
{
	struct calls *const calls = &session->calls;

	STAILQ_INIT(&calls->unused);
	STAILQ_INIT(&calls->waiting);
	calls->rooms.store = &session->gateway->store;
	for (struct call *call = calls->all; call < calls->all + MAX_CALLS; call++) {
		call->session = session;
		STAILQ_INSERT_TAIL(&calls->unused, call, link);
	}
}

/* Linux counts its XIDs in the host's byte order, others in the wire's. */
static struct call_bucket *bucket_of(struct calls *calls, uint32_t xid)
{
	return &calls->by_xid[(xid ^ xid >> 24) % XID_BUCKETS];
}

static void write_xid(struct message *message, uint32_t xid)
{
	const uint32_t word = htonl(xid);

	memcpy(message->pieces[0].iov_base, &word, sizeof(word));
}

static void give_rooms(struct call *call)
{
	for (uint32_t i = 0; i < ROOMS; i++)
		message_give(&call->session->calls.rooms, &call->rooms[i]);
}

static void finish(struct call *call)
{
	struct session *const session = call->session;

	message_give(&session->records, &call->record);
	give_rooms(call);
	STAILQ_INSERT_HEAD(&session->calls.unused, call, link);
	session->calls.count--;
	session_wake(session);
}

static void abandon(struct call *call)
{
	LIST_REMOVE(call, of_bucket);
	finish(call);
}

/* ---- The reply ---- */

static void on_reply_sent(struct parcel *parcel, bool sent)
{
	(void)sent;
	finish((struct call *)parcel);
}

static void send_reply(struct call *call, uint32_t count, uint32_t length)
{
	LIST_REMOVE(call, of_bucket);
	call->parcel = (struct parcel){
		.pieces = call->pieces, .count = count, .length = length, .done = on_reply_sent};
	message_give(&call->session->records, &call->record);
	session_send(call->session, &call->parcel);
}

/* Closing the connection would only bring the same call back. */
static void fail(struct call *call, const char *cause)
{
	session_complain(call->session, "a call fails with SYSTEM_ERR, because %s", cause);
	call->session->gateway->counts.failed++;
	rpc_write_failure(call->xid, call->failure);
	call->pieces[0] = (struct iovec){call->failure, sizeof(call->failure)};
	send_reply(call, 1, sizeof(call->failure));
}

static void relay_reply(struct call *call, uint32_t length, uint32_t result_length)
{
	static uint8_t padding[XDR_UNIT];
	const struct iovec *const reply = call->rooms[ROOM_REPLY].pieces;
	const struct weft_rpcrdma_item gap =
		result_length > 0 ? binding_find_gap(call->plan.procedure, xdr_open(reply, length))
				  : (struct weft_rpcrdma_item){length, 0};
	const uint32_t padded = (uint32_t)xdr_padded(gap.length);
	struct iovec *piece = call->pieces;

	/* Servers that follow the older RFC 5666 write the padding too. */
	if (result_length < gap.length || result_length > padded) {
		fail(call,
		     "its reply has no place for the data that came with it; check the server");
		return;
	}
	write_xid(&call->rooms[ROOM_REPLY], call->xid);
	piece += pieces_slice(piece, reply, 0, gap.offset);
	piece += pieces_slice(piece, call->rooms[ROOM_RESULT].pieces, 0, gap.length);
	if (padded > gap.length)
		*piece++ = (struct iovec){padding, padded - gap.length};
	piece += pieces_slice(piece, reply, gap.offset, length - gap.offset);
	send_reply(call, (uint32_t)(piece - call->pieces), length + padded);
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
		session_lose(call->session, SIDE_RDMA, outcome->status);
		abandon(call);
	}
}

/* ---- The call ---- */

static bool is_unanswered(struct calls *calls, uint32_t xid)
{
	const struct call *call = LIST_FIRST(bucket_of(calls, xid));

	while (call != NULL && call->xid != xid)
		call = LIST_NEXT(call, of_bucket);
	return call != NULL;
}

/*
 * The server may have ignored the first copy, which then holds its credit and its chunks for as
 * long as the connection lasts. So a retransmission needs a new one, as with Linux's RDMA client.
 */
static void take_retransmission(struct session *session, struct message record)
{
	session_complain(session,
	                 "closing, so that the %s can send an unanswered call again; check the %s",
	                 session->client_side == SIDE_TCP ? "client" : "server",
	                 session->client_side == SIDE_TCP ? "server" : "client");
	message_give(&session->records, &record);
	session_part(session);
}

void calls_add(struct session *session, uint32_t xid, struct message record)
{
	struct calls *const calls = &session->calls;
	struct call *const call = STAILQ_FIRST(&calls->unused);

	if (is_unanswered(calls, xid)) {
		take_retransmission(session, record);
		return;
	}
	if (session->xid_mask != 0 && !rpc_is_signed(message_xdr(&record)))
		write_xid(&record, xid ^ session->xid_mask);
	call->xid = xid;
	LIST_INSERT_HEAD(bucket_of(calls, xid), call, of_bucket);
	STAILQ_REMOVE_HEAD(&calls->unused, link);
	calls->count++;
	call->record = record;
	/* A callback's reply is always inline. */
	call->plan = session->client_side == SIDE_TCP ? binding_plan(message_xdr(&record))
	                                              : (struct call_plan){0};
	STAILQ_INSERT_TAIL(&calls->waiting, call, link);
}

static bool take_rooms(struct call *call)
{
	const struct call_plan *const plan = &call->plan;
	struct weft_rpcrdma_info info = {.size = sizeof(info)};

	weft_rpcrdma_conn_info(call->session->conn, &info);
	const bool chunked = plan->reply_bytes > info.receive_inline && plan->result_bytes > 0;

	/* Room for whatever can come inline costs nothing. */
	call->rooms[ROOM_REPLY].length =
		chunked ? MAX(plan->rest_bytes, info.receive_inline - WRITE_CHUNK_BYTES)
			: MAX(plan->reply_bytes, info.receive_inline);
	call->rooms[ROOM_RESULT].length = chunked ? plan->result_bytes : 0;
	return messages_take(&call->session->calls.rooms, call->rooms, ROOMS);
}

static int start(struct call *call)
{
	if (!take_rooms(call))
		return -EAGAIN;
	const struct weft_rpcrdma_call spec = {
		.size = sizeof(spec),
		.iov = call->record.pieces,
		.iov_count = call->record.count,
		.argument = call->plan.argument,
		.reply_iov = call->rooms[ROOM_REPLY].pieces,
		.reply_iov_count = call->rooms[ROOM_REPLY].count,
		.result = call->rooms[ROOM_RESULT].pieces[0].iov_base,
		.result_room = call->rooms[ROOM_RESULT].length,
		.done = on_outcome,
		.arg = call,
	};
	const int rc = weft_rpcrdma_call_start(call->session->conn, &spec);

	if (rc < 0)
		give_rooms(call);
	return rc;
}

void calls_start(struct session *session)
{
	struct call *call;

	while ((call = STAILQ_FIRST(&session->calls.waiting)) != NULL) {
		const int rc = session->conn != NULL ? start(call) : -ENOTCONN;

		if (rc == -EAGAIN)
			return;
		STAILQ_REMOVE_HEAD(&session->calls.waiting, link);
		if (rc == 0) {
			session_count_call(session, SIDE_TCP);
		} else if (rc == -EMSGSIZE) {
			fail(call,
			     "a callback cannot have chunks, and it is too long to go without; "
			     "check the server");
		} else {
			session_lose(session, SIDE_RDMA, rc);
			abandon(call);
		}
	}
}
