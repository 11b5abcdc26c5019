/* What the parts of a seeded run share. A seed draws its fabric, its nodes, its work and its
 * faults. */
#ifndef WEFT_TESTS_SOAK_H
#define WEFT_TESTS_SOAK_H

#include "tests/sim/ledger.h"

#define HOSTS           4U /* are nodes 1 to 4, and routers come after them */
#define PEER_TIMEOUT_MS 200U

/* What work may be up against. Without any, all of it must succeed. */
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
	HAZARD_CHANGES = 1 << 9,
	HAZARDS_OF_ONE_TRANSFER = HAZARD_BREAKS - 1,
	ALL_HAZARDS = (1 << 10) - 1,
};

enum layout {
	LAYOUT_FLAT,   /* one NID each, on one network */
	LAYOUT_RAILS,  /* up to four each, of any kinds */
	LAYOUT_ROUTED, /* two hosts on each of two networks, and two routers side by side */
	LAYOUT_CHAIN,  /* the same with the routers in a row */
};

/* Over all seeds, to show that they do something. */
struct outcomes {
	uint64_t successes;
	uint64_t failures;
};

struct soak {
	enum layout layout;
	uint32_t nodes;
	uint32_t hazards; /* for what starts from now on */
	uint32_t peer_timeout_ms;
	struct outcomes transfers;
	struct outcomes calls;
	struct outcomes blocks;
};

extern struct soak soak;

/* A service that lives on the hosts beside the transfers. It decides whether a seed has it. */
struct tenant {
	void (*open)(void);
	void (*started)(struct node *node);
	void (*stopping)(struct node *node, bool killed);
	void (*stopped)(struct node *node);
	void (*act)(void);
	/* Every node runs again: end all work, and show that more can be done. */
	void (*finish)(void);
	/* After every node has stopped. */
	void (*close)(void);
};

extern const struct tenant calls_tenant;
extern const struct tenant blocks_tenant;

static inline uint32_t below(uint32_t bound)
{
	return sim_below(&world.random, bound);
}

static inline bool chance(uint32_t percent)
{
	return sim_chance(&world.random, percent);
}

static inline bool strikes(enum hazard hazard, uint32_t percent)
{
	return (soak.hazards & hazard) && chance(percent);
}

static inline void count_outcome(struct outcomes *outcomes, int status)
{
	*(status ? &outcomes->failures : &outcomes->successes) += 1;
}

/* NULL if the one that it drew is down or frozen. */
static inline struct node *random_running_host(void)
{
	struct node *node = &world.nodes[1 + below(HOSTS)];

	return node_runs(node) ? node : NULL;
}

/* layout.c */
void layout_draw(void);
struct weft_nid layout_primary(uint32_t number);
/* Its addresses, its routes, and settings that are new each time. */
struct node_config layout_config(uint32_t number);
/* Add or delete one of a host's further NIDs or routes, unless it is changing already. */
void layout_change(struct node *node);

/* nodes.c */
void nodes_open(void);
void nodes_act(void);
/* Break, freeze, reset, change, stop or heal something. */
void nodes_cause_a_fault(void);
void nodes_heal(void);
void nodes_finish(void);
void nodes_close(void);
void nodes_set_lazy(bool lazy);

/* allocations.c: how many of the engine's allocations and mappings fail. Returns the last setting.
 */
uint32_t allocations_fail(uint32_t percent);

#endif
