/* One client of the benchmark service. A session lives on the worker that got its hello. */
#ifndef APPS_BENCH_SESSION_H
#define APPS_BENCH_SESSION_H

#include "bench/buffer.h"
#include "bench/protocol.h"

#include <stdbool.h>
#include <stdint.h>
#include <weft/weft.h>

/* A cookie is the address of what the event concerns, plus one of these. */
enum cookie_role {
	ROLE_AREA,
	ROLE_COMMANDS,
	ROLE_ALARM,
	ROLE_SENT,  /* by a session */
	ROLE_HELLO, /* the address is not a session's */
	ROLE_REFUSAL,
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
	SESSION_ALLOCATING, /* woken by WEFT_EVENT_CAN_ALLOC */
	SESSION_SERVING,
	SESSION_CLOSING, /* until the engine has given back all that it borrowed */
};

struct ping {
	uint32_t missing; /* bytes of a long one that have yet to arrive */
	uint32_t offset;
	uint32_t length;
	bool owed; /* its echo waits for WEFT_EVENT_CAN_SEND */
};

struct session {
	uint64_t events;
	uint64_t bytes;
	uint64_t receipt_at; /* the count of events that the client waits for */
	uint32_t borrowed;   /* entries and operations that await their final event */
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
	uint32_t missed_probes;
	struct bench_welcome welcome;
	bool owes_welcome;
	bool owes_receipt;
	struct ping pings[BENCH_MAX_DEPTH];
};

bool hello_is_valid(const struct bench_hello *hello);

/** The payload memory that a valid hello asks for. */
uint64_t hello_cost(const struct bench_hello *hello);

/** A PUT to one of a client's entries, still without memory. */
struct weft_op op_to_client(struct weft_process client, uint64_t match_bits, uint64_t cookie);

/** Returns NULL without memory. Follow with session_resume(). */
struct session *session_create(struct weft_engine *engine, struct weft_worker *worker,
                               struct weft_process client, const struct bench_hello *hello);

/** Do what had to wait for memory or for room to send. */
void session_resume(struct session *session);

/** Take an event whose cookie names the session. */
void session_handle(struct session *session, const struct weft_event *event);

void session_close(struct session *session);

static inline bool session_has_ended(const struct session *session)
{
	return session->state == SESSION_CLOSING && session->borrowed == 0;
}

/** Free a session that has ended, with its payload memory. */
void session_destroy(struct session *session);

#endif
