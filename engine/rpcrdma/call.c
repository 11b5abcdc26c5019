/* A call's life: queued, sent, its keys revoked, and its callback. */
#include "engine/rpcrdma/call.h"

#include "engine/abi/iov.h"
#include "engine/abi/sized.h"
#include "engine/rpcrdma/message.h"

#define RETRY_MS 1U

static struct list *bucket_of(struct requester *requester, uint32_t xid)
{
	/* Linux counts its XIDs in the host's byte order, others in the wire's. */
	return &requester->by_xid[(xid ^ xid >> 24) % XID_BUCKETS];
}

static struct call *find_call(struct requester *requester, uint32_t xid)
{
	list_for_each (node, bucket_of(requester, xid)) {
		struct call *call = CONTAINER_OF(node, struct call, of_bucket);

		if (call->outcome.xid == xid)
			return call;
	}
	return NULL;
}

static void move_to(struct call *call, enum call_state state, struct list *list)
{
	call->state = state;
	list_remove(&call->link);
	list_append(list, &call->link);
}

/* ---- Ending ---- */

static void deliver(struct thread_msg *msg, struct reactor *here)
{
	struct call *call = CONTAINER_OF(msg, struct call, msg);
	struct weft_rpcrdma_conn *conn = call->conn;
	const struct weft_rpcrdma_outcome outcome = call->outcome;
	weft_rpcrdma_call_fn *const done = call->done;
	void *const arg = call->arg;

	(void)here;
	mem_ref_release(&conn->worker->mem_refs, &call->mem_refs);
	list_remove(&call->of_bucket);
	slab_give(&conn->requester.calls, call);
	conn_retire(conn);
	conn_count_callback(conn);
	done(&outcome, arg);
}

/* Only now can the peer no longer change the reply. */
static int check_reply(const struct call *call)
{
	const struct span reply = span_slice(call->reply, 0, call->outcome.reply_length);
	uint32_t xid;

	if (rpc_read_start(&reply, RPC_REPLY, &xid) && xid == call->outcome.xid)
		return 0;
	conn_violated(call->conn, "a reply is not the RPC that its header names");
	return -EPROTO;
}

static void finish(struct call *call)
{
	struct weft_rpcrdma_outcome *outcome = &call->outcome;

	call_forget_offers(call);
	if (!outcome->status)
		outcome->status = check_reply(call);
	if (outcome->status)
		outcome->reply_length = outcome->result_length = 0;
	call->state = CALL_ENDED;
	list_remove(&call->link);
	timer_stop(&call->deadline);
	reactor_defer(&call->conn->worker->reactor, &call->msg, deliver);
}

static void send_again(struct call *call, struct list *before)
{
	call_forget_offers(call);
	call->spoiled = false;
	move_to(call, CALL_QUEUED, before);
}

static void settle(struct call *call)
{
	struct weft_rpcrdma_conn *conn = call->conn;

	if (!call_withdraw(call))
		return;
	/* Its connection is about to close, and it goes the way of those that are unanswered. */
	if (call->spoiled && !call->outcome.status) {
		call->outcome.delivery = WEFT_MAYBE_DELIVERED;
		move_to(call, CALL_SENT, &conn->requester.sent);
		conn_break(conn, -ECONNRESET);
		return;
	}
	finish(call);
}

static void end(struct call *call, int status)
{
	call->outcome.status = status;
	move_to(call, CALL_ENDING, &call->conn->requester.ending);
	settle(call);
}

static void abort_call(struct call *call, int status)
{
	struct weft_rpcrdma_conn *conn = call->conn;

	if (call->state == CALL_QUEUED) {
		end(call, status);
		conn_pump(conn);
	} else if (call->state == CALL_SENT && !call->outcome.status) {
		call->outcome.status = status;
		conn_break(conn, -ECONNABORTED);
	} else {
		call->retries = false;
	}
}

static void time_out(struct timer *timer)
{
	struct call *call = CONTAINER_OF(timer, struct call, deadline);

	call->conn->worker->stats.timeouts++;
	abort_call(call, -ETIMEDOUT);
}

int weft_rpcrdma_cancel(struct weft_rpcrdma_conn *conn, uint32_t xid)
{
	struct call *call = find_call(&conn->requester, xid);

	if (conn->worker->engine->is_inherited)
		return -ESHUTDOWN;
	if (!call)
		return -ENOENT;
	abort_call(call, -ECANCELED);
	return 0;
}

void requester_reset(struct weft_rpcrdma_conn *conn, int status)
{
	struct requester *requester = &conn->requester;
	struct list *const unsent = requester->queued.next;

	list_for_each (node, &requester->ending)
		finish(CONTAINER_OF(node, struct call, link));
	list_for_each (node, &requester->sent) {
		struct call *call = CONTAINER_OF(node, struct call, link);

		if (!call->outcome.status && call->retries) {
			send_again(call, unsent);
			continue;
		}
		if (!call->outcome.status)
			call->outcome.status = status ? status : conn->failure;
		finish(call);
	}
	list_for_each (node, &requester->queued) {
		struct call *call = CONTAINER_OF(node, struct call, link);

		call_forget_offers(call);
		if (status)
			end(call, status);
	}
	timer_stop(&requester->retry);
	requester->sent_count = 0;
	requester->granted = 1;
}

/* ---- Events ---- */

void requester_take_event(const struct qp_event *event)
{
	struct offer *offer = event->context;
	struct call *call = offer->call;
	const bool opened = event->type == QP_EXPOSED && !event->status;

	offer->state = opened ? OFFER_OPEN : OFFER_CLOSED;
	call->spoiled |= event->type == QP_REVOKED && event->status;
	if (call->state == CALL_ENDING)
		settle(call);
	else if (!opened && call->conn->state == CONN_OPEN)
		end(call, -ENOBUFS);
}

static int take_body(struct call *call, const struct span *body)
{
	if (body->length > call->reply.length)
		return -EMSGSIZE;
	span_copy(call->reply, *body);
	call->outcome.reply_length = body->length;
	return 0;
}

void requester_take_reply(struct weft_rpcrdma_conn *conn, const struct rdma_header *header,
                          const struct span *body)
{
	struct requester *requester = &conn->requester;
	struct call *call = find_call(requester, header->xid);
	const char *fault;
	int status = 0;

	if (!call || call->state != CALL_SENT) {
		conn->worker->stats.dropped++;
		return;
	}
	fault = header->type == RDMA_ERROR ? NULL : call_take_chunks(call, header);
	if (fault) {
		/* Sending it again would only provoke the same. */
		call->outcome.status = -EPROTO;
		conn_violated(conn, fault);
		return;
	}
	if (header->type == RDMA_MSG)
		status = take_body(call, body);
	if (header->type == RDMA_ERROR)
		status = header->error == ERR_VERS ? -EPROTONOSUPPORT : -EREMOTEIO;
	else
		call->outcome.delivery = WEFT_DELIVERED;
	requester->sent_count--;
	requester->granted = MIN_OF(MAX_OF(header->credits, 1U), requester->calls.capacity);
	conn->backoff_ms = 0;
	end(call, status);
}

/* ---- Starting ---- */

static bool others_are_open(const struct requester *requester)
{
	return !list_empty(&requester->sent) || !list_empty(&requester->ending);
}

void requester_pump(struct weft_rpcrdma_conn *conn)
{
	struct requester *requester = &conn->requester;

	while (!list_empty(&requester->queued) && requester->sent_count < requester->granted &&
	       conn->state == CONN_OPEN) {
		struct call *call = LIST_FIRST_OF(&requester->queued, struct call, link);
		const int status = call_send(call);

		if (status == -EBUSY && !timer_running(&requester->retry))
			reactor_start_timer(&conn->worker->reactor, &requester->retry, RETRY_MS);
		if (status == -EAGAIN || status == -EBUSY ||
		    (status == -ENOBUFS && others_are_open(requester)))
			return;
		if (status == -ENOBUFS)
			REACTOR_LOG(&conn->worker->reactor, WEFT_LOG_ERROR,
			            "cannot expose the memory of an RPC to %s; raise ulimit -l",
			            NID_TEXT(conn->opts.nid));
		if (status) {
			end(call, status);
			continue;
		}
		call->outcome.delivery = WEFT_MAYBE_DELIVERED;
		move_to(call, CALL_SENT, &requester->sent);
		requester->sent_count++;
	}
}

static void retry(struct timer *timer)
{
	conn_pump(CONTAINER_OF(timer, struct weft_rpcrdma_conn, requester.retry));
}

int requester_init(struct requester *requester, uint32_t depth)
{
	list_init(&requester->queued);
	list_init(&requester->sent);
	list_init(&requester->ending);
	for (uint32_t i = 0; i < XID_BUCKETS; i++)
		list_init(&requester->by_xid[i]);
	timer_init(&requester->retry, retry);
	requester->granted = 1;
	return slab_init(&requester->calls, depth, ROUND_UP(sizeof(struct call), CACHE_LINE));
}

static int read_call(struct call *call, const struct weft_rpcrdma_call *given)
{
	const struct weft_rpcrdma_conn *conn = call->conn;
	int status = message_read(given->iov, given->iov_count, call->iov, &call->message);

	if (!status)
		status = message_read(given->reply_iov, given->reply_iov_count, call->reply_iov,
		                      &call->reply);
	if (!status)
		status = span_from_args(given->result, given->result_room, NULL, 0,
		                        WEFT_MAX_MESSAGE, &call->result);
	if (!status)
		status = item_check(given->argument, RPC_LEAST_BYTES, call->message.length);
	if (status)
		return status;
	if (!given->done || (given->flags & ~WEFT_RPCRDMA_RETRY) ||
	    call->reply.length < RPC_LEAST_BYTES ||
	    !rpc_read_start(&call->message, RPC_CALL, &call->outcome.xid))
		return -EINVAL;
	if (!conn->dialled && (call->result.length ||
	                       call->message.length > conn->terms.send_bytes - HEADER_PLAIN_BYTES))
		return -EMSGSIZE;
	call->argument = given->argument.length ? given->argument : (struct weft_rpcrdma_item){0};
	call->retries = given->flags & WEFT_RPCRDMA_RETRY;
	call->done = given->done;
	call->arg = given->arg;
	return find_call(&call->conn->requester, call->outcome.xid) ? -EEXIST : 0;
}

int weft_rpcrdma_call_start(struct weft_rpcrdma_conn *conn, const struct weft_rpcrdma_call *given)
{
	struct requester *requester = &conn->requester;
	struct weft_worker *worker = conn->worker;
	struct weft_rpcrdma_call spec;
	struct call *call;
	int status = SIZED_READ(&spec, given);

	if (status || worker->shutting_down)
		return status ? status : -ESHUTDOWN;
	if (conn->parting || (!conn->dialled && (!conn->qp || conn_is_closing(conn))))
		return -ENOTCONN;
	call = slab_take(&requester->calls);
	if (!call)
		return -EAGAIN;
	memset(call, 0, offsetof(struct call, iov));
	call->conn = conn;
	call->outcome.delivery = WEFT_NEVER_SENT;
	status = read_call(call, &spec);
	if (status) {
		slab_give(&requester->calls, call);
		return status;
	}
	mem_ref_add(&worker->mem_refs, &call->mem_refs, &call->message);
	mem_ref_add(&worker->mem_refs, &call->mem_refs, &call->reply);
	mem_ref_add(&worker->mem_refs, &call->mem_refs, &call->result);
	list_append(&requester->queued, &call->link);
	list_append(bucket_of(requester, call->outcome.xid), &call->of_bucket);
	timer_init(&call->deadline, time_out);
	reactor_start_timer(&worker->reactor, &call->deadline,
	                    spec.timeout_ms ? spec.timeout_ms : worker->engine->opts.op_timeout_ms);
	requester_pump(conn);
	return 0;
}
