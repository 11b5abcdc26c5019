/* Random transfers between the world's nodes, each checked against what both of its ends saw. */
#ifndef WEFT_TESTS_SIM_WORKLOAD_H
#define WEFT_TESTS_SIM_WORKLOAD_H

#include "tests/sim/world.h"

#define LAZY_PORTAL 5U

/* What transfers may be up against. Without any, each one must succeed. */
enum hazard {
	HAZARD_CANCELS = 1 << 0,
	HAZARD_UNLINKS = 1 << 1,
	HAZARD_DEADLINES = 1 << 2,
	HAZARD_NO_ENTRY = 1 << 3,
	HAZARD_BREAKS = 1 << 4,
	HAZARD_FREEZES = 1 << 5,
	HAZARD_RESTARTS = 1 << 6,
	HAZARD_RESETS = 1 << 7,
	HAZARD_NO_MEMORY = 1 << 8,
	HAZARDS_OF_ONE_TRANSFER = HAZARD_BREAKS - 1,
	ALL_HAZARDS = (1 << 9) - 1,
};

void workload_open(void);
/* For the transfers that start from now on. */
void workload_set_hazards(uint32_t hazards);

void workload_start(struct node *initiator, uint32_t worker, struct node *target);
/* Start a transfer, post an entry that a PUT waits for, cancel or unlink. */
void workload_act(void);

/* Let every operation end, unlink what is left, and check and free every transfer. */
void workload_finish(void);

/* NULL if the one that it drew is down or frozen. */
struct node *random_running_node(void);

#endif
