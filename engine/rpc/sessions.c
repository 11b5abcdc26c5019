/*
 * A server's sessions. Forgetting one that runs nothing is always safe: its requests are then
 * refused, and its client asks for another. So none needs a timer.
 */
#include "engine/peer/peer.h"
#include "engine/rpc/server.h"

/* Whether it came from a privileged port, or over shared memory. */
static bool is_trusted(const struct request *request)
{
	return request->shown.flags != 0;
}

/* Zero for anything but a hello with a key. */
static uint64_t hello_key(const struct request *request)
{
	return load_le32(request->bytes + HEAD_AT_MAGIC) == MAGIC_HELLO &&
	                       request->shown.length == HELLO_KEY_BYTES
	               ? load_le64(request->bytes + HEAD_BYTES)
	               : 0;
}

/* Discovery may have given the peer another primary NID since its hello. */
static bool is_from_owner(const struct session *session, const struct request *request)
{
	const struct weft_process peer = request->shown.peer;

	if (session->is_trusted && !is_trusted(request))
		return false;
	return LIKELY(process_equal(session->peer, peer)) ||
	       peer_has_nid(peer_find(request->server->worker, peer), session->peer);
}

struct session *session_of(const struct request *request)
{
	const struct session_name name = session_name_load(request->bytes + HEAD_AT_SESSION);
	struct session *session = slab_find(&request->server->sessions, name.slot);

	if (!session || !name.id || session->id != name.id)
		return NULL;
	if (is_from_owner(session, request))
		return session;
	return session->key && session->key == hello_key(request) ? session : NULL;
}

static void forget(struct server *server, struct session *session)
{
	list_remove(&session->link);
	session->id = 0;
	slab_give(&server->sessions, session);
}

/* There are more sessions than running requests, so one is idle. */
static void make_room(struct server *server)
{
	struct list *node = server->sessions_by_age.next;

	while (CONTAINER_OF(node, struct session, link)->request_count)
		node = node->next;
	forget(server, CONTAINER_OF(node, struct session, link));
}

static void welcome(struct request *hello)
{
	struct server *server = hello->server;
	struct session *session;

	if (server->sessions.in_use == server->sessions.capacity)
		make_room(server);
	session = slab_take(&server->sessions);
	*session = (struct session){.id = weft_unique_bits(server->worker),
	                            .peer = hello->shown.peer,
	                            .key = hello_key(hello),
	                            .is_trusted = is_trusted(hello)};
	list_init(&session->requests);
	list_init(&session->queued_pulls);
	list_append(&server->sessions_by_age, &session->link);
	session_name_store(
		hello->bytes,
		(struct session_name){session->id, slab_index(&server->sessions, session)});
	request_answer(hello, VERDICT_REPLY, SESSION_BYTES);
}

static void on_origin(struct thread_msg *msg, struct reactor *here)
{
	struct request *hello = CONTAINER_OF(msg, struct request, msg);

	(void)server_adopt(worker_of(here), hello);
	welcome(hello);
}

/* The new session goes where the client's connection is now. */
static void start_anew(struct request *hello)
{
	if (hello->origin == hello->server->worker->index)
		welcome(hello);
	else
		server_pass(hello, hello->origin, on_origin);
}

static void end_if_drained(struct server *server, struct session *session)
{
	struct request *hello = session->hello;

	if (LIKELY(!hello) || session->request_count)
		return;
	forget(server, session);
	start_anew(hello);
}

void sessions_take_hello(struct request *hello, struct session *former)
{
	if (!former) {
		start_anew(hello);
		return;
	}
	/* The client repeats its hello, and learns from this that the server is alive. */
	if (former->hello)
		request_answer(former->hello, VERDICT_BUSY, 0);
	former->hello = hello;
	/* The client may have taken their data away, and LNet would not say so. */
	list_for_each (node, &former->requests)
		request_stop_pulling(CONTAINER_OF(node, struct request, of_session));
	end_if_drained(hello->server, former);
}

static bool is_running(const struct session *session, uint64_t bits)
{
	list_for_each (node, &session->requests)
		if (CONTAINER_OF(node, struct request, of_session)->bits == bits)
			return true;
	return false;
}

void session_take_probe(const struct session *session, struct request *probe)
{
	const uint8_t *asked = probe->bytes + HEAD_BYTES;
	const size_t count = MIN_OF(probe->shown.data_length, LONGEST_PROBE) / sizeof(uint64_t);
	uint32_t length = 0;

	for (size_t i = 0; probe->shown.data && i < count; i++) {
		const uint64_t bits = load_le64(asked + i * sizeof(uint64_t));

		if (is_running(session, bits)) {
			store_le64(probe->bytes + length, bits);
			length += sizeof(uint64_t);
		}
	}
	request_answer(probe, VERDICT_REPLY, length);
}

void session_join(struct session *session, struct request *request)
{
	request->session = session;
	list_append(&session->requests, &request->of_session);
	session->request_count++;
	list_remove(&session->link);
	list_append(&request->server->sessions_by_age, &session->link);
}

void session_leave(struct request *request)
{
	struct session *session = request->session;

	if (!session)
		return;
	request->session = NULL;
	list_remove(&request->of_session);
	session->request_count--;
	end_if_drained(request->server, session);
}
