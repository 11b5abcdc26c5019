/*
 * The benchmark service: accepts hellos, limits the clients' memory, and routes events to sessions.
 */
#include "bench/service.h"

#include "bench/session.h"
#include "common/text.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define MAX_CLIENTS       64U
#define MAX_PAYLOAD_BYTES (UINT64_C(4) << 30)
#define HELLOS_PER_WORKER 4U /* further hellos wait on the lazy portal */

/* A slot in the table of sessions. The service's lock protects the slot, but not the session. */
struct slot {
	struct weft_worker *worker; /* the session's worker; NULL if the slot is free */
	struct session *session;
	struct weft_process client;
	/* the session's payload memory, in bytes */
	uint64_t cost;
	uint64_t run; /* this and `serial` are copied from the session's hello */
	uint64_t serial;
	bool evicted; /* the session's worker must close the session when it next wakes */
};

struct bench_service {
	struct weft_engine *engine;
	pthread_mutex_t lock; /* taken when sessions start and end, never on the data path */
	uint64_t payload_bytes;
	struct slot slots[MAX_CLIENTS];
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

/* Enter a session in the table. Returns false if there are too many clients or too much memory. */
static bool add_session(struct bench_service *service, struct session *session)
{
	const uint64_t cost = hello_cost(&session->hello);
	struct slot *slot = service->slots;

	pthread_mutex_lock(&service->lock);
	while (slot < service->slots + MAX_CLIENTS && slot->worker != NULL)
		slot++;
	const bool has_room = slot < service->slots + MAX_CLIENTS &&
	                      service->payload_bytes + cost <= MAX_PAYLOAD_BYTES;

	if (has_room) {
		*slot = (struct slot){.worker = session->worker,
		                      .session = session,
		                      .client = session->client,
		                      .cost = cost,
		                      .run = session->hello.run,
		                      .serial = session->hello.serial};
		service->payload_bytes += cost;
	}
	pthread_mutex_unlock(&service->lock);
	return has_room;
}

static void remove_session(struct bench_service *service, struct session *session)
{
	pthread_mutex_lock(&service->lock);
	for (struct slot *slot = service->slots; slot < service->slots + MAX_CLIENTS; slot++) {
		if (slot->session == session) {
			service->payload_bytes -= slot->cost;
			*slot = (struct slot){0};
		}
	}
	pthread_mutex_unlock(&service->lock);
	session_destroy(session);
}

static void remove_if_ended(struct bench_service *service, struct session *session)
{
	if (session_has_ended(session))
		remove_session(service, session);
}

static bool belongs_to(const struct slot *slot, struct weft_process client)
{
	return slot->worker != NULL && slot->client.nid.value == client.nid.value &&
	       slot->client.pid == client.pid;
}

/* Whether the client already has a session from a later hello, which overtook this one. */
static bool is_stale_hello(struct bench_service *service, struct weft_process client,
                           const struct bench_hello *hello)
{
	bool overtaken = false;

	pthread_mutex_lock(&service->lock);
	for (const struct slot *slot = service->slots; slot < service->slots + MAX_CLIENTS; slot++)
		overtaken |= belongs_to(slot, client) && slot->run == hello->run &&
		             slot->serial > hello->serial;
	pthread_mutex_unlock(&service->lock);
	return overtaken;
}

/* Have the client's sessions closed by their own workers, which may differ from the caller's. */
static void evict(struct bench_service *service, struct weft_process client)
{
	pthread_mutex_lock(&service->lock);
	for (struct slot *slot = service->slots; slot < service->slots + MAX_CLIENTS; slot++) {
		if (belongs_to(slot, client)) {
			slot->evicted = true;
			weft_wake(slot->worker);
		}
	}
	pthread_mutex_unlock(&service->lock);
}

/* Close this worker's evicted sessions, and resume its other ones. */
static void resume_sessions(struct bench_service *service, const struct weft_worker *worker)
{
	struct slot slots[MAX_CLIENTS];

	pthread_mutex_lock(&service->lock);
	memcpy(slots, service->slots, sizeof(slots));
	pthread_mutex_unlock(&service->lock);

	for (const struct slot *slot = slots; slot < slots + MAX_CLIENTS; slot++) {
		if (slot->worker != worker)
			continue;
		if (slot->evicted)
			session_close(slot->session);
		else
			session_resume(slot->session);
		remove_if_ended(service, slot->session);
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
	struct session *const session = session_create(service->engine, worker, client, hello);

	if (session != NULL && add_session(service, session)) {
		session_resume(session);
		remove_if_ended(service, session);
		return;
	}
	if (session != NULL)
		session_destroy(session);
	refuse(worker, client, hello, &service->busy);
}

static void on_hello(struct bench_service *service, struct weft_worker *worker,
                     const struct weft_event *event)
{
	struct bench_hello *const hello = cookie_object(event->cookie);

	bench_swap(hello, sizeof(*hello));
	if (event->status == 0 && event->requested == sizeof(*hello) && hello_is_valid(hello))
		start_session(service, worker, event->peer, hello);
	else if (event->status == 0)
		refuse(worker, event->peer, hello, &service->invalid);
	memset(hello, 0, sizeof(*hello));
	/*
	 * The new entry reuses the slot of the one just consumed, so this fails only at shutdown.
	 */
	post_hello(worker, hello);
}

/* Handle events that belong to no session. Not inlined, so the caller needs no stack frame. */
static NOINLINE void on_rare_event(struct bench_service *service, struct weft_worker *worker,
                                   const struct weft_event *event)
{
	switch (event->type) {
	case WEFT_EVENT_PEER_DOWN:
		/*
		 * -EREMCHG means that the peer only changed its primary NID, so its session stays.
		 */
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
	service->invalid.status = BENCH_INVALID;
	service->busy.status = BENCH_BUSY;
	bench_swap(&service->invalid, BENCH_WELCOME_WORD_BYTES);
	bench_swap(&service->busy, BENCH_WELCOME_WORD_BYTES);

	int rc = weft_portal_set_lazy(engine, BENCH_HELLO_PORTAL, 1);

	for (uint32_t index = 0; (worker = weft_engine_worker(engine, index)) != NULL; index++) {
		for (uint32_t i = 0; i < HELLOS_PER_WORKER && rc == 0; i++)
			rc = post_hello(worker, &service->hellos[index][i]);
	}
	if (rc < 0)
		explain(error, rc, "cannot start the benchmark service: %s", strerror(-rc));
	return rc;
}

void bench_service_destroy(struct bench_service *service)
{
	if (service == NULL)
		return;
	/* Remaining sessions were waiting for a pool buffer. The pool was freed with the engine. */
	for (uint32_t i = 0; i < MAX_CLIENTS; i++)
		free(service->slots[i].session);
	pthread_mutex_destroy(&service->lock);
	free(service);
}
