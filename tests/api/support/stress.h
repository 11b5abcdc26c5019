/*
 * A stress test: random traffic between all workers of three engines, with cancels, unlinks and
 * short deadlines. Each buffer is overwritten and freed at its final event, and the data of every
 * successful transfer is checked.
 */
#ifndef WEFT_TESTS_API_STRESS_H
#define WEFT_TESTS_API_STRESS_H

#include "rig.h"

struct stress_plan {
	struct weft_engine_opts opts;
	uint32_t successes; /* successful operations that each worker must reach */
	bool resets;        /* also quiesce and reset NIs */
	bool threaded;      /* run each worker on its own thread, in weft_wait() */
};

/* Run the stress test, and destroy the engines while operations are still in flight. */
void stress_run(const struct stress_plan *plan);

#endif
