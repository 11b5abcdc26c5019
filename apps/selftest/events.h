/* Dispatching and counting of selftest's events. */
#ifndef APPS_SELFTEST_EVENTS_H
#define APPS_SELFTEST_EVENTS_H

#include "base/compiler.h"
#include "selftest/wire.h"

#include <stdatomic.h>
#include <weft/weft.h>

/** An event callback. The cookie of every selftest operation and entry is the address of one. */
struct st_handler {
	void (*on_event)(struct st_handler *handler, const struct weft_event *event);
};

static inline uint64_t st_cookie(struct st_handler *handler)
{
	return (uintptr_t)handler;
}

/** Call the handler of an event on a selftest portal. Returns false for any other event. */
static inline bool st_dispatch(const struct weft_event *event)
{
	if (event->type > WEFT_EVENT_UNLINKED || event->portal < ST_TEST_PORTAL ||
	    event->portal > ST_ANSWER_PORTAL)
		return false;
	struct st_handler *const handler = (struct st_handler *)(uintptr_t)event->cookie;

	handler->on_event(handler, event);
	return true;
}

/** One worker's selftest counters. Only that worker writes them, and any thread may read them. */
struct st_counters {
	_Atomic uint64_t of[ST_COUNTERS];
};

/** Read one counter. */
static inline uint64_t st_counter_read(const struct st_counters *counters, enum st_counter which)
{
	return atomic_load_explicit(&counters->of[which], memory_order_relaxed);
}

/** Add to one counter. Thread: the worker that owns @p counters. */
static inline void st_count(struct st_counters *counters, enum st_counter which, uint64_t amount)
{
	atomic_store_explicit(&counters->of[which], st_counter_read(counters, which) + amount,
	                      memory_order_relaxed);
}

/** Count an event's messages and bytes as LNet does, where a GET and its REPLY are two messages. */
static inline void st_count_event(struct st_counters *counters, const struct weft_event *event)
{
	const bool data_left =
		event->type == WEFT_EVENT_PUT_DONE || event->type == WEFT_EVENT_GET_SERVED;

	if (event->type == WEFT_EVENT_UNLINKED)
		return;
	if (event->status != 0) {
		st_count(counters, ST_MESSAGE_ERRORS, 1);
		return;
	}
	st_count(counters, ST_MESSAGES_SENT, event->type != WEFT_EVENT_PUT_RECEIVED);
	st_count(counters, ST_MESSAGES_RECEIVED, event->type != WEFT_EVENT_PUT_DONE);
	st_count(counters, data_left ? ST_BYTES_SENT : ST_BYTES_RECEIVED, event->length);
}

#endif
