/*
 * Whether a peer is up, which it is while any of its rails is. That is counted, and its events
 * come, on the home worker of its primary NID.
 */
#ifndef WEFT_CORE_PRESENCE_H
#define WEFT_CORE_PRESENCE_H

#include "engine/core/worker.h"

struct sighting {
	struct weft_process peer; /* by its primary NID */
	uint64_t incarnation;
	uint64_t start; /* incarnation_start() */
	bool has_rails; /* so the reset of one is no restart */
	/* If the rail has a new incarnation: when it last saw the old one connect. Else zero. */
	uint64_t restarted_after_ns;
};

/* One rail's part in that, from presence_enter() to presence_leave(). */
struct visit {
	struct sighting seen;
	uint64_t since_ns;
	int status;
	bool counted;
	bool holds_events;
	struct thread_msg entering;
	struct thread_msg leaving;
};

/* Both are called from mail, whose one event they may be. NULL means no memory. */
struct visit *presence_enter(struct weft_worker *worker, struct sighting seen);
/* @p visit may be NULL. */
void presence_leave(struct weft_worker *worker, struct visit *visit, int status);
void presences_free(struct weft_worker *worker);

#endif
