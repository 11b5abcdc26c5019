/*
 * An RPC server's sessions. They need no expiry timer, because an idle one can be evicted at any
 * time: its client's next request is refused, and the client then asks for a new session.
 */
#include "engine/peer/peer.h"
#include "engine/rpc/server.h"

/* Whether the request came from a privileged port, or over shared memory. */
static bool is_trusted(const struct rpc_request *request)
{
	return request->public.flags != 0;
}

/* The key that a hello carries, or zero for any other request. */
static uint64_t hello_key(const struct rpc_request *request)
{
	return load_le32(request->bytes + HEAD_AT_MAGIC) == MAGIC_HELLO &&
	                       request->public.length == HELLO_KEY_BYTES
	               ? load_le64(request->bytes + HEAD_BYTES)
	               : 0;
}

/* Whether the session's owner sent @p request. Discovery may have changed its primary NID since. */
static bool is_from_owner(const struct session *session, const struct rpc_request *request)
{
	const struct weft_process peer = request->public.peer;

	if (session->is_trusted && !is_trusted(request))
		return false;
	return LIKELY(process_equal(session->peer, peer)) ||
	       peer_has_nid(peer_find(request->server->worker, peer), session->peer);
}

struct session *session_of(const struct rpc_request *request)
{
	const uint8_t *name = request->bytes + HEAD_AT_SESSION;
	struct session *session =
		slab_find(&request->server->sessions, load_le32(name + SESSION_AT_SLOT));

	if (!session || !session->id || session->id != load_le64(name + SESSION_AT_ID))
		return NULL;
	if (is_from_owner(session, request))
		return session;
	return session->key && session->key == hello_key(request) ? session : NULL;
}

static void free_session(struct rpc_server *server, struct session *session)
{
	list_remove(&session->link);
	session->id = 0;
	slab_give(&server->sessions, session);
}

/* The table has more slots than there can be running requests, so some session is idle. */
static void evict_idle_session(struct rpc_server *server)
{
	struct list *node = server->sessions_by_age.next;

	while (CONTAINER_OF(node, struct session, link)->request_count)
		node = node->next;
	free_session(server, CONTAINER_OF(node, struct session, link));
}

static void grant_session(struct rpc_request *hello)
{
	struct rpc_server *server = hello->server;
	struct session *session;

	if (server->sessions.in_use == server->sessions.capacity)
		evict_idle_session(server);
	session = slab_take(&server->sessions);
	*session = (struct session){.id = weft_unique_bits(server->worker),
	                            .peer = hello->public.peer,
	                            .key = hello_key(hello),
	                            .epoch = 1,
	                            .is_trusted = is_trusted(hello)};
	list_init(&session->requests);
	list_append(&server->sessions_by_age, &session->link);
	store_le64(hello->bytes + SESSION_AT_ID, session->id);
	store_le32(hello->bytes + SESSION_AT_SLOT, slab_index(&server->sessions, session));
	store_le32(hello->bytes + SESSION_AT_EPOCH, session->epoch);
	request_reply_status(hello, REPLY_OK, SESSION_BYTES);
}

static void on_hello_handed_over(struct thread_msg *msg, struct reactor *here)
{
	struct rpc_request *hello = CONTAINER_OF(msg, struct rpc_request, msg);

	(void)server_adopt(worker_of(here), hello);
	grant_session(hello);
}

/*
 * The worker for a new session. It must have the service, if any worker does. Unless the hello asks
 * for a certain one, the best is the one that got the hello, which has the client's connection.
 */
static uint32_t choose_worker(const struct rpc_request *hello)
{
	uint64_t workers = service_find_workers(hello->server->worker->engine, hello->service).open;
	const uint64_t choice = hello->upper_bits ? hello->upper_bits - 1 : hello->bits;

	if (!workers || (!hello->upper_bits && workers >> hello->origin & 1))
		return hello->origin;
	for (uint64_t skip = choice % (uint64_t)__builtin_popcountll(workers); skip; skip--)
		workers &= workers - 1;
	return (uint32_t)__builtin_ctzll(workers);
}

static void grant_on_best_worker(struct rpc_request *hello)
{
	const uint32_t worker = choose_worker(hello);

	if (worker == hello->server->worker->index)
		grant_session(hello);
	else
		server_hand_over(hello, worker, on_hello_handed_over);
}

static void end_if_drained(struct rpc_server *server, struct session *session)
{
	struct rpc_request *hello = session->hello;

	if (LIKELY(!hello) || session->request_count)
		return;
	free_session(server, session);
	grant_on_best_worker(hello);
}

void sessions_take_hello(struct rpc_request *hello, struct session *former)
{
	if (!former) {
		grant_on_best_worker(hello);
		return;
	}
	/* Answer the earlier copy of a repeated hello, to show that the server is alive. */
	if (former->hello)
		request_reply_status(former->hello, REPLY_BUSY, 0);
	former->hello = hello;
	/* Cancel the pulls: a GET of data that the client has unlinked gets no answer. */
	list_for_each (node, &former->requests)
		request_cancel_transfers(CONTAINER_OF(node, struct rpc_request, session_link),
		                         -ECONNRESET, false);
	end_if_drained(hello->server, former);
}

static struct rpc_request *find_request(const struct session *session, uint64_t bits)
{
	list_for_each (node, &session->requests)
		if (CONTAINER_OF(node, struct rpc_request, session_link)->bits == bits)
			return CONTAINER_OF(node, struct rpc_request, session_link);
	return NULL;
}

static uint32_t epoch_of(const struct rpc_request *request)
{
	return load_le32(request->bytes + HEAD_AT_SESSION + SESSION_AT_EPOCH);
}

bool session_has_moved_on(const struct session *session, const struct rpc_request *request)
{
	return (int32_t)(epoch_of(request) - session->epoch) < 0;
}

void session_take_abandon(struct session *session, struct rpc_request *message)
{
	struct rpc_request *request = find_request(session, message->bits);

	if (!session_has_moved_on(session, message))
		session->epoch = epoch_of(message);
	if (!request) {
		request_reply_status(message, REPLY_LOST, 0);
		return;
	}
	server_recycle(message);
	if (request->public.abandoned)
		return;
	request->public.abandoned = 1;
	request->failure = -ECANCELED;
	request_cancel_transfers(request, -ECANCELED, true);
	if (request->on_abandon && !request->replied)
		request->on_abandon(request->server->worker, &request->public,
		                    request->service_arg);
}

void session_take_probe(const struct session *session, struct rpc_request *probe)
{
	const uint8_t *listed = probe->bytes + HEAD_BYTES;
	const size_t count = MIN_OF(probe->public.data_length, MAX_PROBE_BYTES) / sizeof(uint64_t);
	uint32_t length = 0;

	for (size_t i = 0; probe->public.data && i < count; i++) {
		const uint64_t bits = load_le64(listed + i * sizeof(uint64_t));

		if (find_request(session, bits)) {
			store_le64(probe->bytes + length, bits);
			length += sizeof(uint64_t);
		}
	}
	request_reply_status(probe, REPLY_OK, length);
}

void session_join(struct session *session, struct rpc_request *request)
{
	request->session = session;
	list_append(&session->requests, &request->session_link);
	session->request_count++;
	list_remove(&session->link);
	list_append(&request->server->sessions_by_age, &session->link);
}

void session_leave(struct rpc_request *request)
{
	struct session *session = request->session;

	if (!session)
		return;
	request->session = NULL;
	list_remove(&request->session_link);
	session->request_count--;
	end_if_drained(request->server, session);
}
