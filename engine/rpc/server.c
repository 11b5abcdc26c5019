/* Receiving RPC requests, and dispatching each on the worker that owns its session. */
#include "engine/rpc/server.h"

#include <stdlib.h>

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
	                                    WEFT_ENTRY_NO_ACK | ENTRY_TAKES_REQUEST,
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
		request->share = NULL;
		list_init(&request->transfers);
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

static int post_up_to(struct rpc_server *server, uint32_t count)
{
	const uint32_t wanted =
		MAX_OF(MIN_OF(count, server->worker->portals->entries.capacity / 2), 1U);
	int status = 0;

	while (server->posted < wanted && !status)
		status = post_buffer(server);
	/* With no buffer posted, no request will trigger the next refill, so use the timer. */
	if (UNLIKELY(!server->posted) && !server->worker->shutting_down)
		reactor_start_timer(&server->worker->reactor, &server->timer, 1);
	return server->posted ? 0 : status;
}

int server_refill(struct rpc_server *server)
{
	return post_up_to(server, POSTED_BUFFERS);
}

void server_replace_busy_buffers(struct rpc_server *server)
{
	if (list_empty(&server->worker->portals->matches.wildcards[WEFT_RPC_REQUEST_PORTAL]))
		(void)post_up_to(server, MIN_OF(server->posted + POSTED_BUFFERS, MAX_RUNNING));
}

static void on_retry_timer(struct timer *timer)
{
	struct rpc_server *server = CONTAINER_OF(timer, struct rpc_server, timer);

	(void)server_refill(server);
	server_retry_transfers(server);
}

/*
 * Count the request as running, unless its peer already has as many as there is room left for. One
 * peer then gets at most half of the room, and two get a third each.
 */
static bool take_share(struct rpc_request *request, struct weft_process peer)
{
	struct rpc_server *server = request->server;
	struct process_node *node = process_find(&server->shares_by_peer, peer);
	struct peer_share *share = node ? CONTAINER_OF(node, struct peer_share, node) : NULL;

	if ((share ? share->running : 0) >= MAX_RUNNING - server->running)
		return false;
	if (!share) {
		share = slab_take(&server->shares);
		share->node.id = peer;
		list_init(&share->queued_pulls);
		process_insert(&server->shares_by_peer, &share->node);
	}
	share->running++;
	server->running++;
	request->share = share;
	return true;
}

static void give_share(struct rpc_server *server, struct peer_share *share)
{
	server->running--;
	if (--share->running)
		return;
	process_remove(&server->shares_by_peer, &share->node);
	slab_give(&server->shares, share);
}

void server_recycle(struct rpc_request *request)
{
	struct rpc_server *server = request->server;

	if (request->share)
		give_share(server, request->share);
	request->share = NULL;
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

/* Why this worker cannot run a request for a service that it does not have. */
static COLD enum reply_status status_without_service(const struct rpc_request *request)
{
	const struct service_workers workers =
		service_find_workers(request->server->worker->engine, request->service);

	if (caller_is_old(request))
		return workers.open ? REPLY_STALE : REPLY_NO_SERVICE;
	return workers.open ? REPLY_MOVED : workers.closed ? REPLY_CLOSED : REPLY_NO_SERVICE;
}

static void take_call(struct session *session, struct rpc_request *request)
{
	struct weft_worker *worker = request->server->worker;
	const struct weft_service_opts *service = service_find(request->server, request->service);
	struct weft_request *public = &request->public;

	if (UNLIKELY(!service)) {
		request_reply_status(request, status_without_service(request), 0);
	} else if (UNLIKELY(public->data_length > service->max_length)) {
		request_reply_status(request, REPLY_TOO_BIG, 0);
	} else if (session->request_count >= WEFT_RPC_MAX_DEPTH ||
	           (session_has_moved_on(session, request) && !caller_is_old(request)) ||
	           !take_share(request, session->peer)) {
		request_reply_status(request, REPLY_BUSY, 0);
	} else {
		session_join(session, request);
		request->on_abandon = service->on_abandon;
		request->service_arg = service->arg;
		public->reply_room = MIN_OF(public->reply_room, service->max_length);
		public->deadline_ns =
			caller_is_old(request)
				? WEFT_FOREVER
				: reactor_tick(&worker->reactor) + request->upper_bits * NS_PER_MS;
		service->on_request(worker, public, service->arg);
	}
}

/* Run or refuse a request. @p owns says that the session's id names this worker. */
static void dispatch(struct rpc_request *request, bool owns)
{
	const uint32_t magic = load_le32(request->bytes + HEAD_AT_MAGIC);
	struct session *session = owns ? session_of(request) : NULL;

	if (magic == MAGIC_HELLO)
		sessions_take_hello(request, session);
	else if (magic == MAGIC_ABANDON && session)
		session_take_abandon(session, request);
	else if (!session || session->hello)
		request_reply_status(request, REPLY_STALE, 0);
	else if (magic == MAGIC_PROBE)
		session_take_probe(session, request);
	else
		take_call(session, request);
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
	     load_le32(head) != MAGIC_PROBE && load_le32(head) != MAGIC_ABANDON))
		return false;
	*parsed = (struct weft_request){.peer = event->peer,
	                                .bytes = head + HEAD_BYTES,
	                                .length = load_le32(head + HEAD_AT_REQUEST_LENGTH),
	                                .data_length = load_le32(head + HEAD_AT_DATA_LENGTH),
	                                .reply_room = load_le32(head + HEAD_AT_REPLY_ROOM),
	                                .flags = event->flags &
	                                         (WEFT_EVENT_PRIVILEGED | WEFT_EVENT_LOCAL)};
	if (parsed->length > WEFT_RPC_MAX_REQUEST ||
	    event->length != data_offset(parsed->length) + eager_length(parsed->data_length))
		return false;
	if (parsed->data_length <= WEFT_RPC_EAGER_DATA)
		parsed->data = head + data_offset(parsed->length);
	request->service = (uint32_t)event->match_bits;
	request->upper_bits = (uint32_t)(event->match_bits >> 32);
	request->bits = event->user_data;
	request->origin = request->server->worker->index;
	request->session = NULL;
	request->failure = 0;
	request->pull_begun = false;
	request->replied = false;
	return true;
}

static void take_request(struct rpc_request *request, const struct weft_event *event)
{
	struct weft_worker *worker = request->server->worker;
	uint32_t owner;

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

static void on_request_event(struct rpc_handler *handler, const struct weft_event *event)
{
	struct rpc_request *request = CONTAINER_OF(handler, struct rpc_request, handler);
	struct rpc_server *server = request->server;

	if (!(event->flags & WEFT_EVENT_FINAL))
		return;
	server->posted--;
	take_request(request, event);
	/* The buffer is replaced only now, so that this does not delay the reply. */
	(void)server_refill(server);
}

struct rpc_server *server_new(struct weft_worker *worker)
{
	struct rpc_server *server = calloc(1, sizeof(*server));

	if (!server)
		return NULL;
	if (slab_init(&server->sessions, MAX_SESSIONS, sizeof(struct session)) != 0 ||
	    slab_init(&server->shares, MAX_RUNNING, sizeof(struct peer_share)) != 0) {
		slab_fini(&server->sessions);
		free(server);
		return NULL;
	}
	server->worker = worker;
	list_init(&server->requests);
	list_init(&server->spare);
	list_init(&server->waiting);
	list_init(&server->sessions_by_age);
	process_table_init(&server->shares_by_peer);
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
	slab_fini(&server->shares);
	staging_trim(&server->staging);
	free(server);
}
