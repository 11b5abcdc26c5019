/* What a server moves for a request: its data in, and its reply out. */
#include "engine/rpc/server.h"

#define AGAIN_MS 1U
/* A reply to a call that was given up gets no ACK, and a new session waits this long for it. */
#define LAST_ACK_MS 1000U

static void finish(struct request *request, int status)
{
	weft_moved_fn *done = request->done;
	void *arg = request->arg;

	if (request->pulling) {
		request->pulling = false;
		request->lost |= status != 0;
	} else {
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

static void finish_from_mail(struct mail *mail, struct reactor *here)
{
	struct request *request = CONTAINER_OF(mail, struct request, mail);

	rpc_count_callback(worker_of(here));
	finish(request, request->status);
}

static void finish_later(struct request *request, int status)
{
	request->status = status;
	reactor_defer(&request->server->worker->reactor, &request->mail, finish_from_mail);
}

static void try_transfer(struct request *request)
{
	struct server *server = request->server;
	struct weft_worker *worker = server->worker;
	const int status =
		(request->pulling ? weft_get : weft_put)(worker, &request->transfer, &request->op);

	/* A refusal that cannot go is not kept: nothing limits those. */
	if (UNLIKELY(status == -EAGAIN) && request->counted) {
		list_append(&server->waiting, &request->of_waiting);
		if (!timer_running(&server->timer))
			reactor_start_timer(&worker->reactor, &server->timer, AGAIN_MS);
	} else if (UNLIKELY(status)) {
		finish_later(request, status);
	}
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

static void prepare(struct request *request, const void *memory, uint32_t length,
                    weft_moved_fn *done, void *arg)
{
	request->transfer = (struct weft_op){.size = sizeof(struct weft_op),
	                                     .target = request->shown.peer,
	                                     .portal = WEFT_RPC_REPLY_PORTAL,
	                                     .match_bits = request->bits,
	                                     .cookie = cookie_of(&request->listener),
	                                     /* The short way wants an address, even of nothing. */
	                                     .addr = length ? (void *)(uintptr_t)memory : request,
	                                     .length = length};
	request->listener.hear = moved;
	request->op.value = 0;
	request->done = done;
	request->arg = arg;
	list_init(&request->of_waiting);
}

int weft_request_pull(struct weft_request *shown, void *sink, size_t length, weft_moved_fn *done,
                      void *arg)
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
		try_transfer(request);
	}
	return 0;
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
	/* The next session's welcome must not overtake it, or a slow call would never end. */
	if (UNLIKELY(request->session->hello)) {
		request->transfer.flags = WEFT_OP_ACK;
		request->transfer.timeout_ms = LAST_ACK_MS;
	} else {
		session_leave(request);
	}
	try_transfer(request);
	return 0;
}
