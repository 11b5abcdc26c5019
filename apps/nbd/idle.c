#include "nbd/idle.h"

#include <sched.h>
#include <sys/param.h>
#include <time.h>
#include <weft/weft.h>

/* It never spins without yielding: what it waits for may need this very core. */
#define YIELD_NS 50000U
/* A yield this long went to a busy stranger, from whom a sleeper gets the core back sooner. */
#define SLOW_YIELD_NS        500000U
#define SHORTEST_NO_YIELD_NS 2000000U
#define LONGEST_NO_YIELD_NS  128000000U

static uint64_t clock_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static void yield(struct idle *idle, uint64_t before_ns)
{
	sched_yield();
	const uint64_t after_ns = clock_ns();

	if (after_ns - before_ns <= SLOW_YIELD_NS)
		return;
	idle->no_yield_ns = before_ns - idle->no_yield_until_ns < idle->no_yield_ns
	                            ? MIN(2 * idle->no_yield_ns, LONGEST_NO_YIELD_NS)
	                            : SHORTEST_NO_YIELD_NS;
	idle->no_yield_until_ns = after_ns + idle->no_yield_ns;
}

bool idle_rest(struct idle *idle)
{
	if (idle->mode != WEFT_WAIT_ADAPTIVE)
		return idle->mode == WEFT_WAIT_SLEEP;
	const uint64_t now_ns = clock_ns();

	if (idle->since_ns == 0)
		idle->since_ns = now_ns;
	if (now_ns - idle->since_ns >= YIELD_NS || now_ns < idle->no_yield_until_ns)
		return true;
	yield(idle, now_ns);
	return false;
}
