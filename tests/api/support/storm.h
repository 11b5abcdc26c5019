/*
 * Random traffic between all workers of three engines, with cancels, unlinks and short deadlines.
 * Memory is spoiled and freed at its final event, and every success is checked byte for byte.
 */
#ifndef WEFT_TESTS_API_STORM_H
#define WEFT_TESTS_API_STORM_H

#include "rig.h"

struct storm_plan {
	struct weft_engine_opts opts;
	uint32_t successes; /* that each worker must see before the storm ends */
	bool resets;        /* interfaces are also quiesced and reset */
	bool threaded;      /* a thread for each worker, which waits in the engine's mode */
};

/* Ends by destroying the engines under load. */
void storm_run(const struct storm_plan *plan);

#endif
