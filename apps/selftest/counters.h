/* What selftest has done on one worker. Only that worker writes them, and any may read. */
#ifndef APPS_SELFTEST_COUNTERS_H
#define APPS_SELFTEST_COUNTERS_H

#include "selftest/wire.h"

#include <stdatomic.h>
#include <weft/weft.h>

struct st_counters {
	_Atomic uint64_t of[ST_COUNTERS];
};

static inline uint64_t st_counted(const struct st_counters *counters, enum st_counter which)
{
	return atomic_load_explicit(&counters->of[which], memory_order_relaxed);
}

static inline void st_count(struct st_counters *counters, enum st_counter which, uint64_t amount)
{
	atomic_store_explicit(&counters->of[which], st_counted(counters, which) + amount,
	                      memory_order_relaxed);
}

/** Count an event's messages as a kernel does: a GET and its REPLY are one each. */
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
