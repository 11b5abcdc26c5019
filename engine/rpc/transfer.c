/* An RPC server's transfers: the GET that pulls a request's data, and the PUT of its reply. */
#include <string.h>

#include "engine/rpc/server.h"

#define RETRY_MS 1U
/* How long a new session waits for the ACK of the old one's reply. An abandoned call sends none. */
#define LAST_ACK_MS 1000U

/* This limit keeps a client that stops answering pulls from holding all the staging buffers. */
#define MAX_SESSION_STAGED_BYTES (8U << 20)

static void try_transfer(struct rpc_request *request);

/* Copy a successful pull's data to the service's buffer, and start the session's queued pulls. */
static void release_staging(struct rpc_request *request, int status)
{
	struct session *session = request->session;
	const uint32_t length = request->public.data_length;

	if (!status)
		memcpy(request->sink, request->staged, length);
	staging_give(&request->server->staging, request->staged, length, session->id);
	request->staged = NULL;
	session->staged_bytes -= staging_size(length);
	while (!list_empty(&session->queued_pulls) &&
	       session->staged_bytes < MAX_SESSION_STAGED_BYTES)
		try_transfer(CONTAINER_OF(list_pop(&session->queued_pulls), struct rpc_request,
		                          wait_link));
}

static void finish(struct rpc_request *request, int status)
{
	weft_moved_fn *done = request->done;
	void *arg = request->arg;

	if (request->staged)
		release_staging(request, status);
	mem_ref_release(&request->server->worker->mem_refs, &request->mem_refs);
	if (request->pulling) {
		request->pulling = false;
		request->lost |= status != 0;
	} else {
		if (UNLIKELY(request->transfer.user_data >> 32 & REPLY_TOO_LONG) && !status)
			status = -EMSGSIZE;
		session_leave(request);
		request->server->running -= request->is_running;
		server_recycle(request);
	}
	if (done)
		done(status, arg);
}

static void on_transfer_done(struct rpc_handler *handler, const struct weft_event *event)
{
	const bool truncated =
		event->type == WEFT_EVENT_GET_DONE && event->length != event->requested;

	finish(CONTAINER_OF(handler, struct rpc_request, handler), event->status ? event->status
	                                                           : truncated   ? -EPROTO
	                                                                         : 0);
}

static void finish_from_msg(struct thread_msg *msg, struct reactor *here)
{
	struct rpc_request *request = CONTAINER_OF(msg, struct rpc_request, msg);

	worker_count_callback(worker_of(here));
	finish(request, request->status);
}

static void finish_later(struct rpc_request *request, int status)
{
	request->status = status;
	reactor_defer(&request->server->worker->reactor, &request->msg, finish_from_msg);
}

/* Mark the service's memory as in use. Call this before `transfer` points to a staging buffer. */
static void track_memory(struct rpc_request *request)
{
	const struct span memory =
		span_of(request->transfer.addr, (uint32_t)request->transfer.length);

	if (!request->mem_refs)
		mem_ref_add(&request->server->worker->mem_refs, &request->mem_refs, &memory);
}

static void retry_later(struct rpc_request *request)
{
	struct rpc_server *server = request->server;

	track_memory(request);
	list_append(&server->waiting, &request->wait_link);
	if (!timer_running(&server->timer))
		reactor_start_timer(&server->worker->reactor, &server->timer, RETRY_MS);
}

/* Returns false if the pull has to wait for a staging buffer, and has been queued for that. */
static bool acquire_staging(struct rpc_request *request)
{
	struct session *session = request->session;
	const uint32_t length = request->public.data_length;

	if (session->staged_bytes >= MAX_SESSION_STAGED_BYTES) {
		list_append(&session->queued_pulls, &request->wait_link);
		return false;
	}
	request->staged = staging_take(&request->server->staging, length, session->id);
	if (!request->staged) {
		retry_later(request);
		return false;
	}
	session->staged_bytes += staging_size(length);
	request->transfer.addr = request->staged;
	return true;
}

static void try_transfer(struct rpc_request *request)
{
	struct weft_worker *worker = request->server->worker;
	int status;

	/* A worker that is shutting down refuses the GET, which then needs no buffer. */
	if (request->sink && !request->staged && !worker->shutting_down &&
	    !acquire_staging(request))
		return;
	status = (request->pulling ? weft_get : weft_put)(worker, &request->transfer, &request->op);
	/*
	 * Retry only for running requests. Other replies are dropped, since nothing limits their
	 * number.
	 */
	if (UNLIKELY(status == -EAGAIN) && request->is_running)
		retry_later(request);
	else if (UNLIKELY(status))
		finish_later(request, status);
}

void server_retry_transfers(struct rpc_server *server)
{
	struct list waiting;

	list_take_all(&waiting, &server->waiting);
	while (!list_empty(&waiting))
		try_transfer(CONTAINER_OF(list_pop(&waiting), struct rpc_request, wait_link));
}

/* The target of the request's transfers. A later hello has the client's current NID. */
static struct weft_process client_of(const struct rpc_request *request)
{
	const struct session *session = request->session;

	return UNLIKELY(session && session->hello) ? session->hello->public.peer
	                                           : request->public.peer;
}

static void prepare_transfer(struct rpc_request *request, const void *memory, uint32_t length,
                             weft_moved_fn *done, void *arg)
{
	request->transfer = (struct weft_op){
		.size = sizeof(struct weft_op),
		.flags = request->public.flags & WEFT_EVENT_PRIVILEGED ? WEFT_OP_PRIVILEGED : 0,
		.target = client_of(request),
		.portal = WEFT_RPC_REPLY_PORTAL,
		.match_bits = request->bits,
		.cookie = cookie_of(&request->handler),
		/* The fast path needs a non-NULL address even for zero bytes. */
		.addr = length ? (void *)(uintptr_t)memory : request,
		.length = length};
	request->handler.on_event = on_transfer_done;
	request->op.value = 0;
	request->sink = NULL;
	request->staged = NULL;
	request->mem_refs = NULL;
	request->done = done;
	request->arg = arg;
	list_init(&request->wait_link);
}

static int pull(struct weft_request *public, void *sink, size_t length, bool in_place,
                weft_moved_fn *done, void *arg)
{
	struct rpc_request *request = CONTAINER_OF(public, struct rpc_request, public);

	if (!done || (length && !sink))
		return -EINVAL;
	if (length < public->data_length)
		return -EMSGSIZE;
	/* The client's entry for the data allows only one GET. */
	if (request->pull_begun)
		return -EALREADY;
	prepare_transfer(request, sink, public->data_length, done, arg);
	request->pull_begun = true;
	request->pulling = true;
	if (public->data) {
		copy_bytes(sink, public->data, public->data_length);
		finish_later(request, 0);
	} else if (request->session->hello) {
		finish_later(request, -ECONNRESET);
	} else {
		request->sink = in_place ? NULL : sink;
		track_memory(request);
		try_transfer(request);
	}
	return 0;
}

int weft_request_pull(struct weft_request *request, void *sink, size_t length, weft_moved_fn *done,
                      void *arg)
{
	return pull(request, sink, length, false, done, arg);
}

int weft_request_pull_in_place(struct weft_request *request, void *sink, size_t length,
                               weft_moved_fn *done, void *arg)
{
	return pull(request, sink, length, true, done, arg);
}

void request_cancel_pull(struct rpc_request *request)
{
	if (!request->pulling)
		return;
	if (list_linked(&request->wait_link)) {
		list_remove(&request->wait_link);
		finish_later(request, -ECONNRESET);
	} else {
		(void)weft_cancel(request->server->worker, request->op);
	}
}

void request_reply_status(struct rpc_request *request, enum reply_status status, uint32_t length)
{
	prepare_transfer(request, request->bytes, length, NULL, NULL);
	request->transfer.user_data = (uint64_t)status << 32;
	try_transfer(request);
}

static COLD void mark_too_long(struct rpc_request *request, uint32_t length)
{
	request->transfer.user_data |= (uint64_t)(REPLY_TOO_LONG | MIN_OF(length, ~REPLY_TOO_LONG))
	                               << 32;
	/* Without a callback, the log is the only way to tell the service. */
	if (!request->done)
		REACTOR_LOG(
			&request->server->worker->reactor, WEFT_LOG_WARNING,
			"an RPC reply of %u bytes to %s was truncated to %u, so the call fails; keep replies within reply_room",
			length, PROCESS_TEXT(request->public.peer), request->public.reply_room);
}

int weft_request_reply(struct weft_request *public, int32_t result, const void *reply,
                       uint32_t length, weft_moved_fn *done, void *arg)
{
	struct rpc_request *request = CONTAINER_OF(public, struct rpc_request, public);

	if (length && !reply)
		return -EINVAL;
	if (request->pulling)
		return -EBUSY;
	prepare_transfer(request, reply, request->lost ? 0 : MIN_OF(length, public->reply_room),
	                 done, arg);
	request->transfer.user_data = request->lost ? (uint64_t)REPLY_LOST << 32 : (uint32_t)result;
	if (UNLIKELY(length > public->reply_room) && !request->lost)
		mark_too_long(request, length);
	/*
	 * If the session is ending, keep it until this reply is acknowledged. If the new session's
	 * grant overtook the reply, the client would drop the reply, and a slow call might never
	 * complete.
	 */
	if (UNLIKELY(request->session->hello)) {
		request->transfer.flags |= WEFT_OP_ACK;
		request->transfer.timeout_ms = LAST_ACK_MS;
	} else {
		session_leave(request);
	}
	try_transfer(request);
	return 0;
}
