/* An RPC server's transfers: the GETs of pulls, and the PUTs of pushes and replies. */
#include <stdlib.h>

#include "engine/rpc/server.h"

#define RETRY_MS 1U
/* How long a new session waits for the ACK of the old one's reply. A client of 0.1.0 may send none.
 */
#define LAST_ACK_MS 1000U
/* A transfer's timeout is the engine's `op_timeout_ms`, plus as much again for every 64 MiB. */
#define BYTES_PER_TIMEOUT (64U << 20)

/* This limit keeps a peer that stops answering pulls from holding all the staging buffers. */
#define MAX_PEER_STAGED_BYTES (8U << 20)

static void try_transfer(struct rpc_transfer *transfer);
static void start_reply(struct rpc_transfer *reply);

static bool is_pull(const struct rpc_transfer *transfer)
{
	return transfer->kind == TRANSFER_PULL || transfer->kind == TRANSFER_PULL_DIRECT;
}

/*
 * Whether the transfer's next PUT is a push. A reply is one message, so the bytes of a longer one
 * are pushed first.
 */
static bool pushes(const struct rpc_transfer *transfer)
{
	return transfer->kind == TRANSFER_PUSH ||
	       (transfer->kind == TRANSFER_REPLY && transfer->memory.length > WEFT_MAX_MESSAGE);
}

static uint32_t staged_length(const struct rpc_transfer *transfer)
{
	return MIN_OF(transfer->memory.length, WEFT_MAX_MESSAGE);
}

/* Copy a successful pull's data to the service's memory, and start the peer's queued pulls. */
static void release_staging(struct rpc_transfer *transfer, int status)
{
	const struct session *session = transfer->request->session;
	struct peer_share *share = transfer->request->share;
	const uint32_t length = staged_length(transfer);

	if (!status) {
		span_copy(transfer->memory, span_of(transfer->staged, length));
		span_advance(&transfer->memory, length);
		transfer->offset += length;
	}
	staging_give(&transfer->request->server->staging, transfer->staged, length, session->id);
	transfer->staged = NULL;
	share->staged_bytes -= staging_size(length);
	while (!list_empty(&share->queued_pulls) && share->staged_bytes < MAX_PEER_STAGED_BYTES)
		try_transfer(CONTAINER_OF(list_pop(&share->queued_pulls), struct rpc_transfer,
		                          wait_link));
}

static void fail_request(struct rpc_request *request, int status)
{
	if (!request->failure)
		request->failure = status;
}

static void finish(struct rpc_transfer *transfer, int status)
{
	struct rpc_request *request = transfer->request;
	weft_moved_fn *done = transfer->done;
	void *arg = transfer->arg;

	mem_ref_release(&request->server->worker->mem_refs, &transfer->mem_refs);
	if (LIKELY(transfer->kind == TRANSFER_REPLY)) {
		session_leave(request);
		server_recycle(request);
	} else {
		fail_request(request, status);
		list_remove(&transfer->link);
		free(transfer);
		if (request->replied && list_empty(&request->transfers))
			start_reply(&request->reply);
	}
	if (done)
		done(status, arg);
}

/* The transfer's current operation has ended, or could not start. */
static void end_step(struct rpc_transfer *transfer, int status)
{
	transfer->op.value = 0;
	if (UNLIKELY(transfer->staged))
		release_staging(transfer, status);
	if (UNLIKELY(transfer->kind == TRANSFER_REPLY && pushes(transfer))) {
		fail_request(transfer->request, status);
		transfer->memory.length = 0;
		start_reply(transfer);
	} else if (transfer->kind == TRANSFER_PULL && !status && transfer->memory.length) {
		try_transfer(transfer);
	} else {
		/*
		 * If the transfer was cancelled or its reply truncated, report that and not what
		 * the operation says. A cancel that came too late to stop a pull or a push does not
		 * count.
		 */
		finish(transfer, transfer->status && (status || transfer->kind == TRANSFER_REPLY)
		                         ? transfer->status
		                         : status);
	}
}

static void on_op_done(struct rpc_handler *handler, const struct weft_event *event)
{
	struct rpc_transfer *transfer = CONTAINER_OF(handler, struct rpc_transfer, handler);

	/* Only the entry of an abandoned call truncates a push. */
	if (UNLIKELY(event->length != event->requested) && !event->status)
		end_step(transfer, is_pull(transfer) ? -EPROTO : -ECANCELED);
	else
		end_step(transfer, event->status);
}

static void end_from_msg(struct thread_msg *msg, struct reactor *here)
{
	struct rpc_transfer *transfer = CONTAINER_OF(msg, struct rpc_transfer, msg);

	worker_count_callback(worker_of(here));
	end_step(transfer, transfer->status);
}

static void end_later(struct rpc_transfer *transfer, int status)
{
	transfer->status = status;
	reactor_defer(&transfer->request->server->worker->reactor, &transfer->msg, end_from_msg);
}

/* Mark the service's memory as in use, for a transfer that has no operation on that memory. */
static void track_memory(struct rpc_transfer *transfer)
{
	if (!transfer->mem_refs)
		mem_ref_add(&transfer->request->server->worker->mem_refs, &transfer->mem_refs,
		            &transfer->memory);
}

static void retry_later(struct rpc_transfer *transfer)
{
	struct rpc_server *server = transfer->request->server;

	track_memory(transfer);
	list_append(&server->waiting, &transfer->wait_link);
	if (!timer_running(&server->timer))
		reactor_start_timer(&server->worker->reactor, &server->timer, RETRY_MS);
}

/* Returns false if the pull has to wait for a staging buffer, and has been queued for that. */
static bool acquire_staging(struct rpc_transfer *transfer)
{
	const struct session *session = transfer->request->session;
	struct peer_share *share = transfer->request->share;
	const uint32_t length = staged_length(transfer);

	track_memory(transfer);
	if (share->staged_bytes >= MAX_PEER_STAGED_BYTES) {
		list_append(&share->queued_pulls, &transfer->wait_link);
		return false;
	}
	transfer->staged = staging_take(&transfer->request->server->staging, length, session->id);
	if (!transfer->staged) {
		retry_later(transfer);
		return false;
	}
	share->staged_bytes += staging_size(length);
	return true;
}

/* The target of the request's transfers. A later hello has the client's current NID. */
static struct weft_process client_of(const struct rpc_request *request)
{
	const struct session *session = request->session;

	return UNLIKELY(session && session->hello) ? session->hello->public.peer
	                                           : request->public.peer;
}

static ALWAYS_INLINE struct weft_op op_of(struct rpc_transfer *transfer)
{
	const struct rpc_request *request = transfer->request;
	const uint32_t length = transfer->memory.length;
	struct weft_op op = {
		.size = sizeof(op),
		.flags = request->public.flags & WEFT_EVENT_PRIVILEGED ? WEFT_OP_PRIVILEGED : 0,
		.target = client_of(request),
		.portal = WEFT_RPC_REPLY_PORTAL,
		.offset = length ? transfer->offset : 0,
		.match_bits = request->bits,
		.cookie = cookie_of(&transfer->handler)};

	if (transfer->staged) {
		op.addr = transfer->staged;
		op.length = staged_length(transfer);
	} else if (transfer->iov && length) {
		op.iov = transfer->iov;
		op.iov_count = transfer->iov_count;
	} else {
		/* The fast path needs a non-NULL address even for zero bytes. */
		op.addr = length ? (void *)transfer->memory.base : transfer;
		op.length = length;
	}
	if (UNLIKELY(length >= BYTES_PER_TIMEOUT))
		op.timeout_ms = (uint32_t)MIN_OF(
			(uint64_t)request->server->worker->engine->opts.op_timeout_ms *
				(1 + length / BYTES_PER_TIMEOUT),
			UINT32_MAX);
	if (pushes(transfer)) {
		op.flags |= WEFT_OP_ACK;
		op.user_data = (uint64_t)REPLY_PUSH << 32;
	} else if (transfer->kind == TRANSFER_REPLY) {
		op.user_data = transfer->user_data;
		/* A reply is still in its session only if that is ending: see start_reply(). */
		if (UNLIKELY(request->session)) {
			op.flags |= WEFT_OP_ACK;
			op.timeout_ms = LAST_ACK_MS;
		}
	}
	return op;
}

static void try_transfer(struct rpc_transfer *transfer)
{
	const struct rpc_request *request = transfer->request;
	struct weft_worker *worker = request->server->worker;
	int status;

	if (transfer->kind != TRANSFER_REPLY && (transfer->status || request->failure)) {
		end_later(transfer, transfer->status ? transfer->status : request->failure);
		return;
	}
	/* A worker that is shutting down refuses the GET, which then needs no buffer. */
	if (transfer->kind == TRANSFER_PULL && !transfer->staged && !worker->shutting_down &&
	    !acquire_staging(transfer))
		return;

	const struct weft_op op = op_of(transfer);

	status = (is_pull(transfer) ? weft_get : weft_put)(worker, &op, &transfer->op);
	/* Retry only for running requests. Nothing limits the number of other replies. */
	if (UNLIKELY(status == -EAGAIN) && request->share)
		retry_later(transfer);
	else if (UNLIKELY(status))
		end_later(transfer, status);
}

void server_retry_transfers(struct rpc_server *server)
{
	struct list waiting;

	list_take_all(&waiting, &server->waiting);
	while (!list_empty(&waiting))
		try_transfer(CONTAINER_OF(list_pop(&waiting), struct rpc_transfer, wait_link));
}

static COLD void note_too_long(struct rpc_transfer *reply)
{
	const struct rpc_request *request = reply->request;

	reply->status = -EMSGSIZE;
	/* Without a callback, the log is the only way to tell the service. */
	if (!reply->done)
		REACTOR_LOG(
			&request->server->worker->reactor, WEFT_LOG_WARNING,
			"an RPC reply of %u bytes to %s was truncated to %u, so the call fails; keep replies within reply_room",
			(uint32_t)(reply->user_data >> 32) & ~REPLY_TOO_LONG,
			PROCESS_TEXT(request->public.peer), request->public.reply_room);
}

/* Send the reply of a request that has no other transfer left. */
static void start_reply(struct rpc_transfer *reply)
{
	struct rpc_request *request = reply->request;

	if (UNLIKELY(request->failure)) {
		reply->status = request->failure;
		reply->memory.length = 0;
		reply->user_data = (uint64_t)REPLY_LOST << 32;
	} else if (UNLIKELY(reply->user_data >> 32 & REPLY_TOO_LONG) && !pushes(reply)) {
		note_too_long(reply);
		/* A client of 0.1.0 expects the cut reply, and would take this status for a loss.
		 */
		if (caller_is_old(request))
			reply->user_data = (uint32_t)reply->user_data;
	}
	/*
	 * If the session is ending, keep it until this reply is acknowledged. If the new session's
	 * grant overtook the reply, the client would drop the reply, and a slow call might never
	 * complete. Nobody waits for the reply to an abandoned call.
	 */
	if (request->session && !pushes(reply) &&
	    (LIKELY(!request->session->hello) || request->public.abandoned))
		session_leave(request);
	try_transfer(reply);
}

static void start_pull(struct rpc_transfer *pull)
{
	struct rpc_request *request = pull->request;
	const bool is_second = request->pull_begun;

	request->pull_begun = true;
	if (request->public.data) {
		span_write(&pull->memory, (const uint8_t *)request->public.data + pull->offset);
		pull->memory.length = 0;
	}
	if (!pull->memory.length)
		end_later(pull, 0);
	else if (request->session->hello)
		end_later(pull, -ECONNRESET);
	else if (is_second && caller_is_old(request))
		end_later(pull, -EOPNOTSUPP);
	else
		try_transfer(pull);
}

void transfer_start(struct rpc_transfer *transfer)
{
	struct rpc_request *request = transfer->request;

	transfer->status = 0;
	transfer->handler.on_event = on_op_done;
	transfer->op.value = 0;
	transfer->staged = NULL;
	transfer->mem_refs = NULL;
	list_init(&transfer->wait_link);
	if (LIKELY(transfer->kind == TRANSFER_REPLY)) {
		request->replied = true;
		if (LIKELY(list_empty(&request->transfers)))
			start_reply(transfer);
		else
			track_memory(transfer);
		return;
	}
	list_append(&request->transfers, &transfer->link);
	if (is_pull(transfer))
		start_pull(transfer);
	else
		try_transfer(transfer);
}

static void cancel(struct rpc_transfer *transfer, int status)
{
	/* A pull of eager data has already filled its sink. */
	if (!transfer->status && transfer->memory.length)
		transfer->status = status;
	if (list_linked(&transfer->wait_link)) {
		list_remove(&transfer->wait_link);
		end_later(transfer, status);
	} else if (transfer->op.value) {
		(void)weft_cancel(transfer->request->server->worker, transfer->op);
	}
}

void request_cancel_transfers(struct rpc_request *request, int status, bool all)
{
	list_for_each (node, &request->transfers) {
		struct rpc_transfer *transfer = CONTAINER_OF(node, struct rpc_transfer, link);

		if (all || is_pull(transfer))
			cancel(transfer, status);
	}
	if (all && request->replied && list_empty(&request->transfers) && pushes(&request->reply))
		cancel(&request->reply, status);
}
