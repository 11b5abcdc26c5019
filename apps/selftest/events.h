/* How an event finds its way: every selftest cookie is the address of a handler. */
#ifndef APPS_SELFTEST_EVENTS_H
#define APPS_SELFTEST_EVENTS_H

#include "selftest/wire.h"

#include <stdbool.h>
#include <stddef.h>
#include <weft/weft.h>

#define OWNER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

struct st_handler {
	void (*take)(struct st_handler *handler, const struct weft_event *event);
};

static inline uint64_t st_cookie(struct st_handler *handler)
{
	return (uintptr_t)handler;
}

/** Returns false, having done nothing, if the event is of no selftest operation or entry. */
static inline bool st_dispatch(const struct weft_event *event)
{
	if (event->type > WEFT_EVENT_UNLINKED || event->portal < ST_TEST_PORTAL ||
	    event->portal > ST_ANSWER_PORTAL)
		return false;
	struct st_handler *const handler = (struct st_handler *)(uintptr_t)event->cookie;

	handler->take(handler, event);
	return true;
}

#endif
