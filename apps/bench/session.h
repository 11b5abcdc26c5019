/* One client of the benchmark service. A session lives on the worker that got its hello. */
#ifndef APPS_BENCH_SESSION_H
#define APPS_BENCH_SESSION_H

#include "base/list.h"
#include "bench/buffer.h"
#include "bench/protocol.h"

#include <stdbool.h>
#include <stdint.h>
#include <weft/weft.h>

/* A cookie is the address of a session or of a hello buffer, with one of these in its low bits. */
enum cookie_role {
	ROLE_AREA,
	ROLE_COMMANDS,
	ROLE_ALARM,
	ROLE_SENT,    /* a PUT that the session has sent */
	ROLE_HELLO,   /* the address is that of a hello buffer */
	ROLE_REFUSAL, /* the cookie has no address */
	ROLE_MASK = 7,
};

static inline uint64_t cookie_make(void *object, enum cookie_role role)
{
	return (uintptr_t)object | role;
}

static inline void *cookie_object(uint64_t cookie)
{
	return (void *)(uintptr_t)(cookie & ~(uint64_t)ROLE_MASK);
}

enum session_state {
	SESSION_ALLOCATING, /* waits for WEFT_EVENT_CAN_ALLOC */
	SESSION_SERVING,
	SESSION_CLOSING, /* waits for the final events of its entries and operations */
};

/** A PUT from the client that is to be echoed. */
struct ping {
	uint32_t missing; /* bytes of the ping that have not arrived yet */
	uint32_t offset;
	uint32_t length;
	bool echo_blocked; /* the echo waits for WEFT_EVENT_CAN_SEND */
};

struct session {
	/* PUT events on the area so far */
	uint64_t events;
	uint64_t bytes;
	uint64_t receipt_at; /* send a receipt when `events` reaches this number */
	uint32_t pending;    /* entries, operations and RPC requests that have yet to end */
	enum session_state state;
	struct bench_hello hello;
	struct weft_op echo;

	struct weft_engine *engine;
	struct weft_worker *worker;
	struct weft_process client;
	struct buffer area;
	struct buffer echo_source;
	struct weft_entry_id area_entry;
	struct weft_entry_id command_entry;
	struct weft_entry_id alarm;
	bool serves_calls;
	uint32_t service; /* the number of its RPC service, if it has one */
	uint32_t missed_probes;
	struct bench_welcome welcome;
	bool welcome_blocked; /* this and the next: the PUT waits for WEFT_EVENT_CAN_SEND */
	bool receipt_blocked;
	struct list link;     /* on the service's list of sessions */
	_Atomic bool evicted; /* the session's worker must close it when it next wakes */
	struct ping pings[BENCH_MAX_DEPTH];
};

static inline bool wants_new_bytes(const struct session *session)
{
	return session->hello.flags & BENCH_NEW_BYTES;
}

/** Return a PUT to one of the client's entries. The caller adds the payload. */
struct weft_op op_to_client(struct weft_process client, uint64_t match_bits, uint64_t cookie);

/** Allocate a session, which session_resume() then starts. Returns NULL if out of memory. */
struct session *session_create(struct weft_engine *engine, struct weft_worker *worker,
                               struct weft_process client, const struct bench_hello *hello);

/** Retry whatever was waiting for a pool buffer or for WEFT_EVENT_CAN_SEND. */
void session_resume(struct session *session);

/** Handle an event whose cookie points to this session. */
void session_handle(struct session *session, const struct weft_event *event);

/** Open the session's RPC service. Errors: those of weft_service_open(). */
int session_serve_calls(struct session *session);

/** Start to close the session by unlinking its entries. */
void session_close(struct session *session);

/** Whether the session is closed and the engine no longer refers to it. */
static inline bool session_has_ended(const struct session *session)
{
	return session->state == SESSION_CLOSING && session->pending == 0;
}

/** Free a session that has ended, with its payload memory. */
void session_destroy(struct session *session);

#endif
