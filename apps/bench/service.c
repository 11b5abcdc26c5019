/* The benchmark service: accepts hellos, limits clients' memory, and routes events to sessions. */
#include "bench/service.h"

#include "bench/session.h"
#include "common/text.h"

#include <endian.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define MAX_CLIENTS       64U
#define MAX_PAYLOAD_BYTES (UINT64_C(4) << 30)
#define HELLOS_PER_WORKER 4U /* further hellos wait on the lazy portal */

struct bench_service {
	struct weft_engine *engine;
	pthread_mutex_t lock; /* protects `sessions`; never taken on the data path */
	struct list sessions; /* any worker may read a session's `worker`, `client` and `hello` */
	struct bench_welcome invalid;
	struct bench_welcome busy;
	struct bench_hello hellos[WEFT_MAX_WORKERS][HELLOS_PER_WORKER];
};

static int post_hello(struct weft_worker *worker, struct bench_hello *hello)
{
	const struct weft_entry entry = {
		.size = sizeof(entry),
		.flags = WEFT_ENTRY_PUT | WEFT_ENTRY_TRUNCATE | WEFT_ENTRY_AUTO_UNLINK,
		.portal = BENCH_HELLO_PORTAL,
		.threshold = 1,
		.ignore_bits = UINT64_MAX,
		.cookie = cookie_make(hello, ROLE_HELLO),
		.addr = hello,
		.length = sizeof(*hello),
	};

	return weft_post(worker, &entry, NULL);
}

static bool hello_is_valid(const struct bench_hello *hello)
{
	return hello->magic == BENCH_MAGIC && hello->area_bytes <= WEFT_MAX_TRANSFER &&
	       hello->memory < BUFFER_KINDS && hello->echo < BENCH_ECHO_KINDS &&
	       (hello->flags & ~(BENCH_NEW_BYTES | BENCH_CALLS)) == 0 &&
	       hello->probe_ms >= BENCH_MIN_PROBE_MS && hello->probe_ms <= BENCH_MAX_PROBE_MS;
}

static uint64_t payload_bytes(const struct bench_hello *hello)
{
	return hello->area_bytes * (hello->echo == BENCH_ECHO ? 2 : 1);
}

static struct session *session_of(struct list *node)
{
	return CONTAINER_OF(node, struct session, link);
}

/* Create and list a session. Returns NULL if there are too many clients or too little memory. */
static struct session *add_session(struct bench_service *service, struct weft_worker *worker,
                                   struct weft_process client, const struct bench_hello *hello)
{
	uint64_t bytes = payload_bytes(hello);
	struct session *session = NULL;

	pthread_mutex_lock(&service->lock);
	list_for_each (node, &service->sessions)
		bytes += payload_bytes(&session_of(node)->hello);
	if (list_count(&service->sessions, MAX_CLIENTS) < MAX_CLIENTS && bytes <= MAX_PAYLOAD_BYTES)
		session = session_create(service->engine, worker, client, hello);
	if (session != NULL)
		list_append(&service->sessions, &session->link);
	pthread_mutex_unlock(&service->lock);
	return session;
}

static void remove_session(struct bench_service *service, struct session *session)
{
	pthread_mutex_lock(&service->lock);
	list_remove(&session->link);
	pthread_mutex_unlock(&service->lock);
	session_destroy(session);
}

static void remove_if_ended(struct bench_service *service, struct session *session)
{
	if (session_has_ended(session))
		remove_session(service, session);
}

static bool belongs_to(const struct session *session, struct weft_process client)
{
	return session->client.nid.value == client.nid.value && session->client.pid == client.pid;
}

/* Whether the client already has a session from a later hello, which overtook this one. */
static bool is_stale_hello(struct bench_service *service, struct weft_process client,
                           const struct bench_hello *hello)
{
	bool overtaken = false;

	pthread_mutex_lock(&service->lock);
	list_for_each (node, &service->sessions) {
		const struct session *const session = session_of(node);

		overtaken |= belongs_to(session, client) && session->hello.run == hello->run &&
		             session->hello.serial > hello->serial;
	}
	pthread_mutex_unlock(&service->lock);
	return overtaken;
}

/* Have the client's sessions closed by their own workers, which may differ from the caller's. */
static void evict(struct bench_service *service, struct weft_process client)
{
	pthread_mutex_lock(&service->lock);
	list_for_each (node, &service->sessions) {
		if (belongs_to(session_of(node), client)) {
			session_of(node)->evicted = true;
			weft_wake(session_of(node)->worker);
		}
	}
	pthread_mutex_unlock(&service->lock);
}

/* Close this worker's evicted sessions, and resume its other ones. */
static void resume_sessions(struct bench_service *service, const struct weft_worker *worker)
{
	struct session *own[MAX_CLIENTS];
	uint32_t count = 0;

	pthread_mutex_lock(&service->lock);
	list_for_each (node, &service->sessions) {
		if (session_of(node)->worker == worker)
			own[count++] = session_of(node);
	}
	pthread_mutex_unlock(&service->lock);

	for (uint32_t i = 0; i < count; i++) {
		if (own[i]->evicted)
			session_close(own[i]);
		else
			session_resume(own[i]);
		remove_if_ended(service, own[i]);
	}
}

/* Send a welcome that refuses the hello. If that fails, the client times out. */
static void refuse(struct weft_worker *worker, struct weft_process client,
                   const struct bench_hello *hello, struct bench_welcome *refusal)
{
	struct weft_op op = op_to_client(client, hello->welcome_bits, ROLE_REFUSAL);

	op.addr = refusal;
	op.length = sizeof(*refusal);
	weft_put(worker, &op, NULL);
}

static void start_session(struct bench_service *service, struct weft_worker *worker,
                          struct weft_process client, const struct bench_hello *hello)
{
	if (is_stale_hello(service, client, hello))
		return;
	/* A client has one session, so the new session replaces any earlier one. */
	evict(service, client);
	struct session *const session = add_session(service, worker, client, hello);

	if (session == NULL) {
		refuse(worker, client, hello, &service->busy);
		return;
	}
	session_resume(session);
	remove_if_ended(service, session);
}

static void on_hello(struct bench_service *service, struct weft_worker *worker,
                     const struct weft_event *event)
{
	struct bench_hello *const hello = cookie_object(event->cookie);

	bench_swap(hello, sizeof(*hello));
	if (event->status == 0 && event->requested == bench_hello_bytes(hello) &&
	    hello_is_valid(hello))
		start_session(service, worker, event->peer, hello);
	else if (event->status == 0)
		refuse(worker, event->peer, hello, &service->invalid);
	memset(hello, 0, sizeof(*hello));
	/* This fails only at shutdown, since the consumed entry has just freed its slot. */
	post_hello(worker, hello);
}

/* Handle events that belong to no session. Not inlined, so the caller needs no stack frame. */
static NOINLINE void on_rare_event(struct bench_service *service, struct weft_worker *worker,
                                   const struct weft_event *event)
{
	switch (event->type) {
	case WEFT_EVENT_PEER_DOWN:
		/* With -EREMCHG the peer has only changed its primary NID, so its session stays. */
		if (event->status != -EREMCHG)
			evict(service, event->peer);
		break;
	case WEFT_EVENT_WAKE:
	case WEFT_EVENT_CAN_SEND:
	case WEFT_EVENT_CAN_ALLOC:
		resume_sessions(service, worker);
		break;
	case WEFT_EVENT_PUT_RECEIVED:
		on_hello(service, worker, event);
		break;
	default:
		break;
	}
}

void bench_service_handle(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	const bool has_cookie = event->type <= WEFT_EVENT_UNLINKED;

	if (has_cookie && (event->cookie & ROLE_MASK) <= ROLE_SENT) {
		struct session *const session = cookie_object(event->cookie);

		session_handle(session, event);
		remove_if_ended(arg, session);
	} else {
		on_rare_event(arg, worker, event);
	}
}

int bench_service_create(struct weft_engine *engine, struct bench_service **created,
                         struct weft_error *error)
{
	struct bench_service *const service = calloc(1, sizeof(*service));
	struct weft_worker *worker;

	*created = service;
	if (service == NULL)
		return explain(error, -ENOMEM, "no memory for the benchmark service; free some");
	service->engine = engine;
	pthread_mutex_init(&service->lock, NULL);
	list_init(&service->sessions);
	service->invalid.status = htole64(BENCH_INVALID);
	service->busy.status = htole64(BENCH_BUSY);

	int rc = weft_portal_set_lazy(engine, BENCH_HELLO_PORTAL, 1);

	for (uint32_t index = 0; (worker = weft_engine_worker(engine, index)) != NULL; index++) {
		for (uint32_t i = 0; i < HELLOS_PER_WORKER && rc == 0; i++)
			rc = post_hello(worker, &service->hellos[index][i]);
	}
	if (rc < 0)
		explain(error, rc, "cannot start the benchmark service: %s", weft_status_text(rc));
	return rc;
}

void bench_service_destroy(struct bench_service *service)
{
	if (service == NULL)
		return;
	/* Remaining sessions were waiting for a pool buffer. The pool was freed with the engine. */
	list_for_each (node, &service->sessions)
		free(session_of(node));
	pthread_mutex_destroy(&service->lock);
	free(service);
}
