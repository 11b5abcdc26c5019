/* What a loop does when a turn found no work: --wait, for a host that has its own epoll set. */
#ifndef APPS_NBD_IDLE_H
#define APPS_NBD_IDLE_H

#include <stdbool.h>
#include <stdint.h>

struct idle {
	uint32_t mode;     /* enum weft_wait_mode */
	uint64_t since_ns; /* zero after work */
	uint64_t no_yield_ns;
	uint64_t no_yield_until_ns;
};

static inline void idle_end(struct idle *idle)
{
	idle->since_ns = 0;
}

/** May give the core away for a moment. Returns whether it is time to sleep. */
bool idle_rest(struct idle *idle);

#endif
