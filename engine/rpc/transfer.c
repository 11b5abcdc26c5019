/* What a server moves for a request: its data in, and its reply out. */
#include <string.h>

#include "engine/rpc/server.h"

#define AGAIN_MS 1U
/* A reply to a call that was given up gets no ACK, and a new session waits this long for it. */
#define LAST_ACK_MS 1000U

/* So that a client which stops answering pulls cannot hold all of a worker's staging buffers. */
#define MAX_SESSION_STAGED_BYTES (8U << 20)

static void try_transfer(struct request *request);

/* Hand the data to the service if it is whole, and let the session's next pulls start. */
static void unstage(struct request *request, int status)
{
	struct session *session = request->session;
	const uint32_t length = request->shown.data_length;

	if (!status)
		memcpy(request->sink, request->staged, length);
	staging_give(&request->server->staging, request->staged, length, session->id);
	request->staged = NULL;
	session->staged_bytes -= staging_size(length);
	while (!list_empty(&session->queued_pulls) &&
	       session->staged_bytes < MAX_SESSION_STAGED_BYTES) {
		struct request *next =
			LIST_FIRST_OF(&session->queued_pulls, struct request, of_waiting);

		list_remove(&next->of_waiting);
		try_transfer(next);
	}
}

static void finish(struct request *request, int status)
{
	weft_moved_fn *done = request->done;
	void *arg = request->arg;

	if (request->staged)
		unstage(request, status);
	mem_ref_release(&request->server->worker->mem_refs, &request->mem_refs);
	if (request->pulling) {
		request->pulling = false;
		request->lost |= status != 0;
	} else {
		if (UNLIKELY(request->transfer.user_data >> 32 & VERDICT_TOO_LONG) && !status)
			status = -EMSGSIZE;
		session_leave(request);
		request->server->running -= request->counted;
		server_recycle(request);
	}
	if (done)
		done(status, arg);
}

static void moved(struct listener *listener, const struct weft_event *event)
{
	const bool cut_short =
		event->type == WEFT_EVENT_GET_DONE && event->length != event->requested;

	finish(CONTAINER_OF(listener, struct request, listener), event->status ? event->status
	                                                         : cut_short   ? -EPROTO
	                                                                       : 0);
}

static void finish_from_msg(struct thread_msg *msg, struct reactor *here)
{
	struct request *request = CONTAINER_OF(msg, struct request, msg);

	rpc_count_callback(worker_of(here));
	finish(request, request->status);
}

static void finish_later(struct request *request, int status)
{
	request->status = status;
	reactor_defer(&request->server->worker->reactor, &request->msg, finish_from_msg);
}

/* Before `transfer` is pointed at a staging buffer. */
static void lend_memory(struct request *request)
{
	const struct span memory =
		span_of(request->transfer.addr, (uint32_t)request->transfer.length);

	if (!request->mem_refs)
		mem_ref_add(&request->server->worker->mem_refs, &request->mem_refs, &memory);
}

static void try_again_soon(struct request *request)
{
	struct server *server = request->server;

	lend_memory(request);
	list_append(&server->waiting, &request->of_waiting);
	if (!timer_running(&server->timer))
		reactor_start_timer(&server->worker->reactor, &server->timer, AGAIN_MS);
}

/* Returns false if the pull has to wait for a staging buffer, and has been queued for that. */
static bool stage(struct request *request)
{
	struct session *session = request->session;
	const uint32_t length = request->shown.data_length;

	if (session->staged_bytes >= MAX_SESSION_STAGED_BYTES) {
		list_append(&session->queued_pulls, &request->of_waiting);
		return false;
	}
	request->staged = staging_take(&request->server->staging, length, session->id);
	if (!request->staged) {
		try_again_soon(request);
		return false;
	}
	session->staged_bytes += staging_size(length);
	request->transfer.addr = request->staged;
	return true;
}

static void try_transfer(struct request *request)
{
	struct weft_worker *worker = request->server->worker;
	int status;

	/* A worker that is shutting down refuses the GET, which then needs no buffer. */
	if (request->sink && !request->staged && !worker->shutting_down && !stage(request))
		return;
	status = (request->pulling ? weft_get : weft_put)(worker, &request->transfer, &request->op);
	/* A refusal that cannot go is not kept: nothing limits those. */
	if (UNLIKELY(status == -EAGAIN) && request->counted)
		try_again_soon(request);
	else if (UNLIKELY(status))
		finish_later(request, status);
}

void server_try_again(struct server *server)
{
	struct list waiting;

	list_take_all(&waiting, &server->waiting);
	while (!list_empty(&waiting)) {
		struct request *request = LIST_FIRST_OF(&waiting, struct request, of_waiting);

		list_remove(&request->of_waiting);
		try_transfer(request);
	}
}

/* A client that has lost its primary NID since the request says hello under its new one. */
static struct weft_process client_of(const struct request *request)
{
	const struct session *session = request->session;

	return UNLIKELY(session && session->hello) ? session->hello->shown.peer
	                                           : request->shown.peer;
}

static void prepare(struct request *request, const void *memory, uint32_t length,
                    weft_moved_fn *done, void *arg)
{
	request->transfer = (struct weft_op){
		.size = sizeof(struct weft_op),
		.flags = request->shown.flags & WEFT_EVENT_PRIVILEGED ? WEFT_OP_PRIVILEGED : 0,
		.target = client_of(request),
		.portal = WEFT_RPC_REPLY_PORTAL,
		.match_bits = request->bits,
		.cookie = cookie_of(&request->listener),
		/* The short way wants an address, even of nothing. */
		.addr = length ? (void *)(uintptr_t)memory : request,
		.length = length};
	request->listener.hear = moved;
	request->op.value = 0;
	request->sink = NULL;
	request->staged = NULL;
	request->mem_refs = NULL;
	request->done = done;
	request->arg = arg;
	list_init(&request->of_waiting);
}

static int pull(struct weft_request *shown, void *sink, size_t length, bool in_place,
                weft_moved_fn *done, void *arg)
{
	struct request *request = CONTAINER_OF(shown, struct request, shown);

	if (!done || (length && !sink))
		return -EINVAL;
	if (length < shown->data_length)
		return -EMSGSIZE;
	/* The client lets its data be read once. */
	if (request->pull_begun)
		return -EALREADY;
	prepare(request, sink, shown->data_length, done, arg);
	request->pull_begun = true;
	request->pulling = true;
	if (shown->data) {
		copy_bytes(sink, shown->data, shown->data_length);
		finish_later(request, 0);
	} else if (request->session->hello) {
		finish_later(request, -ECONNRESET);
	} else {
		request->sink = in_place ? NULL : sink;
		lend_memory(request);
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

void request_stop_pulling(struct request *request)
{
	if (!request->pulling)
		return;
	if (list_linked(&request->of_waiting)) {
		list_remove(&request->of_waiting);
		finish_later(request, -ECONNRESET);
	} else {
		(void)weft_cancel(request->server->worker, request->op);
	}
}

void request_answer(struct request *request, enum verdict verdict, uint32_t length)
{
	prepare(request, request->bytes, length, NULL, NULL);
	request->transfer.user_data = (uint64_t)verdict << 32;
	try_transfer(request);
}

static COLD void mark_too_long(struct request *request, uint32_t length)
{
	request->transfer.user_data |=
		(uint64_t)(VERDICT_TOO_LONG | MIN_OF(length, ~VERDICT_TOO_LONG)) << 32;
	/* Without a callback, the log is the only way to tell the service. */
	if (!request->done)
		REACTOR_LOG(
			&request->server->worker->reactor, WEFT_LOG_WARNING,
			"a reply of %u bytes to %s fails its call, which has room for %u; keep within reply_room",
			length, PROCESS_TEXT(request->shown.peer), request->shown.reply_room);
}

int weft_request_reply(struct weft_request *shown, int32_t result, const void *reply,
                       uint32_t length, weft_moved_fn *done, void *arg)
{
	struct request *request = CONTAINER_OF(shown, struct request, shown);

	if (length && !reply)
		return -EINVAL;
	if (request->pulling)
		return -EBUSY;
	prepare(request, reply, request->lost ? 0 : MIN_OF(length, shown->reply_room), done, arg);
	request->transfer.user_data =
		request->lost ? (uint64_t)VERDICT_LOST << 32 : (uint32_t)result;
	if (UNLIKELY(length > shown->reply_room) && !request->lost)
		mark_too_long(request, length);
	/* The next session's welcome must not overtake it, or a slow call would never end. */
	if (UNLIKELY(request->session->hello)) {
		request->transfer.flags |= WEFT_OP_ACK;
		request->transfer.timeout_ms = LAST_ACK_MS;
	} else {
		session_leave(request);
	}
	try_transfer(request);
	return 0;
}
