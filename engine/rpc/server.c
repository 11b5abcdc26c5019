/*
 * Opening and closing RPC services, receiving their requests, and dispatching each request on the
 * worker that owns its session.
 */
#include "engine/rpc/server.h"

#include <stdlib.h>

#include "engine/abi/sized.h"
#include "engine/portals/entry.h"

/* Enough for the requests that arrive between two refills. Others wait on the lazy portal. */
#define POSTED_BUFFERS 128U
#define MAX_SPARE      256U
#define MAX_RUNNING    4096U
#define MAX_SESSIONS   16384U

static void on_request_event(struct rpc_handler *handler, const struct weft_event *event);

static int post_buffer(struct rpc_server *server)
{
	struct weft_entry entry = {.size = sizeof(entry),
	                           .flags = WEFT_ENTRY_PUT | WEFT_ENTRY_AUTO_UNLINK |
	                                    WEFT_ENTRY_NO_ACK | ENTRY_CLEARS_SINK,
	                           .portal = WEFT_RPC_REQUEST_PORTAL,
	                           .threshold = 1,
	                           .ignore_bits = UINT64_MAX,
	                           .length = LONGEST_REQUEST};
	struct rpc_request *request;
	int status;

	if (list_empty(&server->spare)) {
		request = aligned_alloc(CACHE_LINE, sizeof(*request));
		if (!request)
			return -ENOMEM;
		list_append(&server->spare, &request->link);
		server->spare_count++;
	}
	request = CONTAINER_OF(server->spare.prev, struct rpc_request, link);
	request->server = server;
	request->handler.on_event = on_request_event;
	entry.cookie = cookie_of(&request->handler);
	entry.addr = request->bytes;
	status = entry_post_untracked(server->worker, &entry, NULL);
	if (status)
		return status;
	list_remove(&request->link);
	list_append(&server->requests, &request->link);
	server->spare_count--;
	server->posted++;
	return 0;
}

static int refill_buffers(struct rpc_server *server)
{
	const uint32_t wanted =
		MAX_OF(MIN_OF(POSTED_BUFFERS, server->worker->portals->entries.capacity / 2), 1U);
	int status = 0;

	while (server->posted < wanted && !status)
		status = post_buffer(server);
	/* With no buffer posted, no request will trigger the next refill, so use the timer. */
	if (UNLIKELY(!server->posted) && !server->worker->shutting_down)
		reactor_start_timer(&server->worker->reactor, &server->timer, 1);
	return server->posted ? 0 : status;
}

static void on_retry_timer(struct timer *timer)
{
	struct rpc_server *server = CONTAINER_OF(timer, struct rpc_server, timer);

	(void)refill_buffers(server);
	server_retry_transfers(server);
}

void server_recycle(struct rpc_request *request)
{
	struct rpc_server *server = request->server;

	list_remove(&request->link);
	if (server->spare_count == MAX_SPARE) {
		free(request);
		return;
	}
	list_append(&server->spare, &request->link);
	server->spare_count++;
}

void server_hand_over(struct rpc_request *request, uint32_t worker, msg_fn *deliver)
{
	struct weft_worker *from = request->server->worker;

	list_remove(&request->link);
	from->engine->cross_thread_work++;
	from->stats.handed_over++;
	reactor_send(&from->reactor, worker, &request->msg, deliver);
}

bool server_adopt(struct weft_worker *worker, struct rpc_request *request)
{
	const struct rpc *rpc = rpc_of(worker);

	worker->engine->cross_thread_work--;
	request->server = rpc ? rpc->server : NULL;
	if (!request->server)
		return false;
	list_append(&request->server->requests, &request->link);
	return true;
}

static struct weft_service_opts *find_service(struct rpc_server *server, uint64_t service)
{
	for (uint32_t i = 0; i < server->service_count; i++)
		if (server->services[i].service == service)
			return &server->services[i];
	return NULL;
}

/* Run or refuse a request. @p owns says that the session's id names this worker. */
static void dispatch(struct rpc_request *request, bool owns)
{
	struct rpc_server *server = request->server;
	const struct weft_service_opts *service = find_service(server, request->service);
	struct session *session = owns ? session_of(request) : NULL;

	if (load_le32(request->bytes + HEAD_AT_MAGIC) == MAGIC_HELLO) {
		sessions_take_hello(request, session);
	} else if (!session || session->hello) {
		request_reply_status(request, REPLY_STALE, 0);
	} else if (load_le32(request->bytes + HEAD_AT_MAGIC) == MAGIC_PROBE) {
		session_take_probe(session, request);
	} else if (!service) {
		request_reply_status(request, REPLY_NO_SERVICE, 0);
	} else if (server->running >= MAX_RUNNING || session->request_count >= WEFT_RPC_MAX_DEPTH) {
		request_reply_status(request, REPLY_BUSY, 0);
	} else {
		session_join(session, request);
		request->is_running = true;
		request->pull_begun = false;
		server->running++;
		service->on_request(server->worker, &request->public, service->arg);
	}
}

static void on_handed_over(struct thread_msg *msg, struct reactor *here)
{
	struct rpc_request *request = CONTAINER_OF(msg, struct rpc_request, msg);
	struct weft_worker *worker = worker_of(here);

	if (server_adopt(worker, request)) {
		worker_count_callback(worker);
		dispatch(request, worker->index != request->origin);
		return;
	}
	/* This worker has no server. Return the request, and its session will count as unknown. */
	worker->engine->cross_thread_work++;
	reactor_send(here, request->origin, msg, on_handed_over);
}

static bool read_head(struct rpc_request *request, const struct weft_event *event)
{
	const uint8_t *head = request->bytes;
	struct weft_request *parsed = &request->public;

	if (event->length < HEAD_BYTES ||
	    (load_le32(head) != MAGIC_CALL && load_le32(head) != MAGIC_HELLO &&
	     load_le32(head) != MAGIC_PROBE))
		return false;
	*parsed = (struct weft_request){.peer = event->peer,
	                                .bytes = head + HEAD_BYTES,
	                                .length = load_le32(head + HEAD_AT_REQUEST_LENGTH),
	                                .data_length = load_le32(head + HEAD_AT_DATA_LENGTH),
	                                .reply_room = load_le32(head + HEAD_AT_REPLY_ROOM),
	                                .flags = event->flags &
	                                         (WEFT_EVENT_PRIVILEGED | WEFT_EVENT_LOCAL)};
	if (parsed->length > WEFT_RPC_MAX_REQUEST || parsed->data_length > WEFT_MAX_MESSAGE ||
	    parsed->reply_room > WEFT_MAX_MESSAGE ||
	    event->length != data_offset(parsed->length) + eager_length(parsed->data_length))
		return false;
	if (parsed->data_length <= WEFT_RPC_EAGER_DATA)
		parsed->data = head + data_offset(parsed->length);
	request->service = event->match_bits;
	request->bits = event->user_data;
	request->origin = request->server->worker->index;
	request->session = NULL;
	request->is_running = false;
	request->lost = false;
	request->pulling = false;
	return true;
}

static void on_request_event(struct rpc_handler *handler, const struct weft_event *event)
{
	struct rpc_request *request = CONTAINER_OF(handler, struct rpc_request, handler);
	struct rpc_server *server = request->server;
	struct weft_worker *worker = server->worker;
	uint32_t owner;

	if (!(event->flags & WEFT_EVENT_FINAL))
		return;
	server->posted--;
	(void)refill_buffers(server);
	if (UNLIKELY(event->status || !read_head(request, event))) {
		if (!event->status) {
			worker->stats.dropped++;
			REACTOR_LOG(
				&worker->reactor, WEFT_LOG_NOTICE,
				"dropped a malformed RPC request from %s; run the same weft release on both nodes",
				PROCESS_TEXT(event->peer));
		}
		server_recycle(request);
		return;
	}
	owner = unique_bits_worker(load_le64(request->bytes + HEAD_AT_SESSION));
	if (LIKELY(owner == worker->index) || owner >= worker->engine->worker_count)
		dispatch(request, owner == worker->index);
	else
		server_hand_over(request, owner, on_handed_over);
}

static struct rpc_server *server_new(struct weft_worker *worker)
{
	struct rpc_server *server = calloc(1, sizeof(*server));

	if (!server || slab_init(&server->sessions, MAX_SESSIONS, sizeof(struct session)) != 0) {
		free(server);
		return NULL;
	}
	server->worker = worker;
	list_init(&server->requests);
	list_init(&server->spare);
	list_init(&server->waiting);
	list_init(&server->sessions_by_age);
	staging_init(&server->staging);
	timer_init(&server->timer, on_retry_timer);
	return server;
}

void server_free(struct rpc_server *server)
{
	if (!server)
		return;
	list_splice(&server->spare, &server->requests);
	list_for_each (node, &server->spare)
		free(CONTAINER_OF(node, struct rpc_request, link));
	timer_stop(&server->timer);
	slab_fini(&server->sessions);
	staging_trim(&server->staging);
	free(server);
}

int weft_service_open(struct weft_worker *worker, const struct weft_service_opts *given)
{
	struct weft_service_opts opts;
	struct rpc_server *server;
	struct rpc *rpc;
	int status = worker->shutting_down ? -ESHUTDOWN : SIZED_READ(&opts, given);

	if (status || !opts.on_request)
		return status ? status : -EINVAL;
	rpc = rpc_attach(worker);
	if (rpc && !rpc->server)
		rpc->server = server_new(worker);
	server = rpc ? rpc->server : NULL;
	if (!server)
		return -ENOMEM;
	if (find_service(server, opts.service))
		return -EEXIST;
	status = server->service_count == MAX_SERVICES ? -ENOSPC : refill_buffers(server);
	if (status)
		return status;
	server->services[server->service_count++] = opts;
	return weft_portal_set_lazy(worker->engine, WEFT_RPC_REQUEST_PORTAL, 1);
}

int weft_service_close(struct weft_worker *worker, uint32_t service)
{
	struct rpc_server *server = rpc_of(worker) ? rpc_of(worker)->server : NULL;
	struct weft_service_opts *slot = server ? find_service(server, service) : NULL;

	if (!slot)
		return -ENOENT;
	*slot = server->services[--server->service_count];
	return 0;
}
