/*
 * Declarations shared by the parts of the soak test. A seed decides the topology, the node
 * settings, the work and the faults of a run.
 */
#ifndef WEFT_TESTS_SOAK_H
#define WEFT_TESTS_SOAK_H

#include "tests/sim/workload.h"

#define HOSTS           4U /* Nodes 1 to 4 are end nodes. Routers have higher numbers. */
#define PEER_TIMEOUT_MS 200U

/* The kinds of fault that a run may inject. In a run without any, all work must succeed. */
enum fault_kind {
	INJECT_CANCELS = 1 << 0,
	INJECT_UNLINKS = 1 << 1,
	INJECT_DEADLINES = 1 << 2,
	INJECT_NO_ENTRY = 1 << 3,
	INJECT_BREAKS = 1 << 4,
	INJECT_FREEZES = 1 << 5,
	INJECT_RESTARTS = 1 << 6,
	INJECT_RESETS = 1 << 7,
	INJECT_NO_MEMORY = 1 << 8,
	INJECT_CHANGES = 1 << 9,
	PER_TRANSFER_FAULTS = INJECT_BREAKS - 1,
	ALL_FAULTS = (1 << 10) - 1,
};

enum layout {
	LAYOUT_FLAT,   /* one NID per node, all on one network */
	LAYOUT_RAILS,  /* up to four NIDs per node, of mixed types */
	LAYOUT_ROUTED, /* two networks of two hosts, joined by two parallel routers */
	LAYOUT_CHAIN,  /* like LAYOUT_ROUTED, with the routers in series */
};

/* Totals over all seeds, which show that the runs exercise both success and failure. */
struct outcomes {
	uint64_t successes;
	uint64_t failures;
};

struct soak {
	enum layout layout;
	uint32_t nodes;
	uint32_t faults; /* the faults that are enabled now */
	uint32_t peer_timeout_ms;
	struct outcomes transfers;
	struct outcomes calls;
	struct outcomes blocks;
};

extern struct soak soak;

/*
 * A service that runs on the end nodes beside the transfers. Its open() draws whether a seed uses
 * it.
 */
struct soak_service {
	void (*open)(void);
	void (*started)(struct node *node);
	void (*stopping)(struct node *node, bool killed);
	void (*stopped)(struct node *node);
	void (*act)(void);
	/* Called once all faults are healed: finish all work, and check that new work succeeds. */
	void (*finish)(void);
	/* Called after every node has stopped. */
	void (*close)(void);
};

extern const struct soak_service rpcrdma_service;
extern const struct soak_service block_service;

static inline uint32_t below(uint32_t bound)
{
	return sim_below(&world.random, bound);
}

static inline bool chance(uint32_t percent)
{
	return sim_chance(&world.random, percent);
}

static inline bool should_inject(enum fault_kind fault_kind, uint32_t percent)
{
	return (soak.faults & fault_kind) && chance(percent);
}

static inline void count_outcome(struct outcomes *outcomes, int status)
{
	*(status ? &outcomes->failures : &outcomes->successes) += 1;
}

/* Pick a random end node. Returns NULL if that node is stopped or frozen. */
static inline struct node *random_running_host(void)
{
	struct node *node = &world.nodes[1 + below(HOSTS)];

	return node_runs(node) ? node : NULL;
}

/* layout.c: draw the topology of a run. */
void layout_draw(void);
/* The primary NID of node @p number. */
struct weft_nid layout_primary(uint32_t number);
/* The node's NIDs and routes, with engine options that are drawn anew at each call. */
struct node_config layout_config(uint32_t number);
/* Add or delete a secondary NID or route of an end node, unless a change is already in progress. */
void layout_change(struct node *node);

/* nodes.c: start all nodes and their services. */
void nodes_open(void);
/* Let each service take one random action. */
void nodes_act(void);
/* With some probability, inject a fault into a random node or heal one. */
void nodes_cause_a_fault(void);
/* Restart stopped nodes, and remove every fault. */
void nodes_heal(void);
/* Call each service's finish(). */
void nodes_finish(void);
/* Stop all nodes, and close the services. */
void nodes_close(void);
/* Set whether LAZY_PORTAL is lazy, on every node. */
void nodes_set_lazy(bool lazy);

/*
 * allocations.c: set the percentage of allocations and mappings that fail. Returns the previous
 * value.
 */
uint32_t allocations_fail(uint32_t percent);

#endif
