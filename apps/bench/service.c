#include "bench/service.h"

#include "bench/session.h"
#include "common/text.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define MAX_CLIENTS       64U
#define MAX_PAYLOAD_BYTES (UINT64_C(4) << 30)
#define HELLOS_PER_WORKER 4U /* more wait on the lazy portal */

/* A session's place in the service. All but `session` itself is under the service's lock. */
struct seat {
	struct weft_worker *worker; /* NULL while free */
	struct session *session;
	struct weft_process client;
	uint64_t cost;
	uint64_t run; /* of its hello */
	uint64_t serial;
	bool evicted; /* the worker is to close the session when it next wakes */
};

struct bench_service {
	struct weft_engine *engine;
	pthread_mutex_t lock; /* taken as clients come and go, never for their messages */
	uint64_t payload_bytes;
	struct seat seats[MAX_CLIENTS];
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

/* Returns false if there is no room. */
static bool take_seat(struct bench_service *service, struct session *session)
{
	const uint64_t cost = hello_cost(&session->hello);
	struct seat *seat = service->seats;

	pthread_mutex_lock(&service->lock);
	while (seat < service->seats + MAX_CLIENTS && seat->worker != NULL)
		seat++;
	const bool has_room = seat < service->seats + MAX_CLIENTS &&
	                      service->payload_bytes + cost <= MAX_PAYLOAD_BYTES;

	if (has_room) {
		*seat = (struct seat){.worker = session->worker,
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

static void retire(struct bench_service *service, struct session *session)
{
	pthread_mutex_lock(&service->lock);
	for (struct seat *seat = service->seats; seat < service->seats + MAX_CLIENTS; seat++) {
		if (seat->session == session) {
			service->payload_bytes -= seat->cost;
			*seat = (struct seat){0};
		}
	}
	pthread_mutex_unlock(&service->lock);
	session_destroy(session);
}

static void retire_if_ended(struct bench_service *service, struct session *session)
{
	if (session_has_ended(session))
		retire(service, session);
}

static bool belongs_to(const struct seat *seat, struct weft_process client)
{
	return seat->worker != NULL && seat->client.nid.value == client.nid.value &&
	       seat->client.pid == client.pid;
}

/* A hello that its client gave up on may come after the next one. */
static bool is_overtaken(struct bench_service *service, struct weft_process client,
                         const struct bench_hello *hello)
{
	bool overtaken = false;

	pthread_mutex_lock(&service->lock);
	for (const struct seat *seat = service->seats; seat < service->seats + MAX_CLIENTS; seat++)
		overtaken |= belongs_to(seat, client) && seat->run == hello->run &&
		             seat->serial > hello->serial;
	pthread_mutex_unlock(&service->lock);
	return overtaken;
}

/* The news of a peer may reach another worker than the one that has its session. */
static void evict(struct bench_service *service, struct weft_process client)
{
	pthread_mutex_lock(&service->lock);
	for (struct seat *seat = service->seats; seat < service->seats + MAX_CLIENTS; seat++) {
		if (belongs_to(seat, client)) {
			seat->evicted = true;
			weft_wake(seat->worker);
		}
	}
	pthread_mutex_unlock(&service->lock);
}

static void visit_sessions(struct bench_service *service, const struct weft_worker *worker)
{
	struct seat seats[MAX_CLIENTS];

	pthread_mutex_lock(&service->lock);
	memcpy(seats, service->seats, sizeof(seats));
	pthread_mutex_unlock(&service->lock);

	for (const struct seat *seat = seats; seat < seats + MAX_CLIENTS; seat++) {
		if (seat->worker != worker)
			continue;
		if (seat->evicted)
			session_close(seat->session);
		else
			session_resume(seat->session);
		retire_if_ended(service, seat->session);
	}
}

/* Best effort: a client that cannot even take this runs into its own deadline. */
static void refuse(struct weft_worker *worker, struct weft_process client,
                   const struct bench_hello *hello, struct bench_welcome *refusal)
{
	struct weft_op op = op_to_client(client, hello->welcome_bits, ROLE_REFUSAL);

	op.addr = refusal;
	op.length = sizeof(*refusal);
	weft_put(worker, &op, NULL);
}

static void admit(struct bench_service *service, struct weft_worker *worker,
                  struct weft_process client, const struct bench_hello *hello)
{
	if (is_overtaken(service, client, hello))
		return;
	/* One session for each client: a new one replaces the last. */
	evict(service, client);
	struct session *const session = session_create(service->engine, worker, client, hello);

	if (session != NULL && take_seat(service, session)) {
		session_resume(session);
		retire_if_ended(service, session);
		return;
	}
	if (session != NULL)
		session_destroy(session);
	refuse(worker, client, hello, &service->busy);
}

static void take_hello(struct bench_service *service, struct weft_worker *worker,
                       const struct weft_event *event)
{
	struct bench_hello *const hello = cookie_object(event->cookie);

	bench_swap(hello, sizeof(*hello));
	if (event->status == 0 && event->requested == sizeof(*hello) && hello_is_valid(hello))
		admit(service, worker, event->peer, hello);
	else if (event->status == 0)
		refuse(worker, event->peer, hello, &service->invalid);
	memset(hello, 0, sizeof(*hello));
	/* This takes the place of the entry that has just ended, so it fails only at shutdown. */
	post_hello(worker, hello);
}

/* Kept out of line so that the handler needs no frame for it. */
__attribute__((noinline)) static void on_rare_event(struct bench_service *service,
                                                    struct weft_worker *worker,
                                                    const struct weft_event *event)
{
	switch (event->type) {
	case WEFT_EVENT_PEER_DOWN:
		/* One that only changed its name keeps its session, which can still expire. */
		if (event->status != -EREMCHG)
			evict(service, event->peer);
		break;
	case WEFT_EVENT_WAKE:
	case WEFT_EVENT_CAN_SEND:
	case WEFT_EVENT_CAN_ALLOC:
		visit_sessions(service, worker);
		break;
	case WEFT_EVENT_PUT_RECEIVED:
		take_hello(service, worker, event);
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
		retire_if_ended(arg, session);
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
	service->invalid.verdict = BENCH_INVALID;
	service->busy.verdict = BENCH_BUSY;
	bench_swap(&service->invalid, BENCH_WELCOME_WORD_BYTES);
	bench_swap(&service->busy, BENCH_WELCOME_WORD_BYTES);

	int rc = weft_portal_set_lazy(engine, BENCH_HELLO_PORTAL, 1);

	for (uint32_t index = 0; (worker = weft_engine_worker(engine, index)) != NULL; index++) {
		weft_worker_set_handler(worker, bench_service_handle, service);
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
	/* What is left was waiting for a pool buffer, and the pool went with the engine. */
	for (uint32_t i = 0; i < MAX_CLIENTS; i++)
		free(service->seats[i].session);
	pthread_mutex_destroy(&service->lock);
	free(service);
}
