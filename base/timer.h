/* A hierarchical timer wheel with millisecond ticks. Starting and stopping cost O(1). */
#ifndef WEFT_BASE_TIMER_H
#define WEFT_BASE_TIMER_H

#include <stdint.h>
#include <time.h>

#include "base/list.h"

#define NS_PER_US     UINT64_C(1000)
#define NS_PER_MS     UINT64_C(1000000)
#define NS_PER_SECOND UINT64_C(1000000000)
#define NEVER         UINT64_MAX

#define WHEEL_SLOTS  64U
#define WHEEL_LEVELS 8U /* 48 bits of ms cover any 64-bit time in ns */

struct timer;
typedef void timer_fn(struct timer *timer);

struct timer {
	struct list link;
	uint64_t tick;
	timer_fn *fire;
};

struct wheel {
	uint64_t due_ns; /* no timer fires before this time */
	uint64_t tick;
	uint64_t occupied[WHEEL_LEVELS]; /* bitmaps of the slots that may hold timers */
	struct list slots[WHEEL_LEVELS][WHEEL_SLOTS];
};

static inline uint64_t clock_read_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec;
}

void wheel_init(struct wheel *wheel, uint64_t now_ns);

/* Fire up to @p budget timers that are due, and return how many. */
uint32_t wheel_run(struct wheel *wheel, uint64_t now_ns, uint32_t budget);

/* The time at which wheel_run() next has work, or NEVER. */
uint64_t wheel_next(struct wheel *wheel);

static inline void timer_init(struct timer *timer, timer_fn *fire)
{
	list_init(&timer->link);
	timer->fire = fire;
}

/* Make @p timer fire once, no earlier than @p when_ns. A running timer is rescheduled. */
void timer_start(struct wheel *wheel, struct timer *timer, uint64_t when_ns);

static inline void timer_stop(struct timer *timer)
{
	list_remove(&timer->link);
}

/* The time for which a running timer was set, to within a tick. */
static inline uint64_t timer_due_ns(const struct timer *timer)
{
	return (timer->tick - 1) * NS_PER_MS;
}

static inline bool timer_running(const struct timer *timer)
{
	return list_linked(&timer->link);
}

#endif
