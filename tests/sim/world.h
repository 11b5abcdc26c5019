/*
 * Production engines on one simulated fabric, stepped from the test's thread. There is one world
 * at a time. It holds every operation and entry to "exactly one final event".
 */
#ifndef WEFT_TESTS_SIM_WORLD_H
#define WEFT_TESTS_SIM_WORLD_H

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tests/fabric/random.h"
#include "tests/fabric/sim.h"
#include "tests/sim/memory.h"

#define WORLD_NODES      8U
#define WORLD_WORKERS    4U
#define WORLD_TIMEOUT_MS 1000U /* every node's peer timeout, unless it says otherwise */
#define WORLD_MAX_STEPS  40000U
#define EVENT_TYPES      (WEFT_EVENT_NET_CHANGED + 1)

struct node_config {
	struct weft_engine_opts opts;
	uint16_t oldest_version;
	uint16_t newest_version;
	const char *nids; /* parted by spaces; default: the one that world_nid() gives */
	const char *routes;
	bool initiator; /* has no NID of its own */
	bool discovers; /* else it sends no message but those of the test */
};

enum world_link {
	LINK_IS_UP,
	LINK_HAS_NO_CARRIER,
	LINK_HAS_NO_ADDRESS,
};

struct node {
	struct weft_engine *engine; /* NULL while it is down */
	struct node_config config;
	struct weft_process self;
	uint32_t events[EVENT_TYPES]; /* since it last started */
	struct weft_event last[EVENT_TYPES];
	bool owed_can_send[WORLD_WORKERS];
	struct weft_nid nids[WEFT_MAX_NIDS];
	uint32_t nid_count;
	enum world_link links[WEFT_MAX_NIDS];
	struct weft_nid peers_up[WORLD_NODES * WEFT_MAX_NIDS]; /* zero in the free places */
	bool frozen;                                           /* not polled */
	bool unpolled;                                         /* its workers alone */
	bool stopping;
	uint32_t standing_entries;                      /* the most that its services keep posted */
	void (*after_poll)(struct weft_worker *worker); /* optional: the rest of its host's loop */
	char log[4096];
};

struct job;
typedef void job_fn(struct job *job, const struct weft_event *event);

/* An operation or an entry. The world frees it. */
struct job {
	struct list link;
	struct node *node;
	struct weft_worker *worker;
	struct memory memory;
	uint64_t id;
	job_fn *on_event;
	void *arg;
	struct weft_event last;
	uint64_t ended_ns;
	uint64_t bytes;     /* of the events that succeeded */
	uint32_t successes; /* WEFT_EVENT_UNLINKED is neither */
	uint32_t failures;
	bool accepted;
	bool ended;
};

struct world {
	const struct qp_driver *driver;
	const char *network; /* of world_nid(); default: WEFT_SIM_NETWORK, or else shm */
	struct sim_fabric *fabric;
	struct sim_random random;
	uint64_t digest; /* of every event */
	struct node nodes[WORLD_NODES];
	struct list jobs;
	void (*step_mocks)(void);
	bool verbose; /* WEFT_SIM_VERBOSE is set: print every event and log line */
};

extern struct world world;

void world_open(const struct qp_driver *driver, uint64_t seed);
/* Stops every node, and checks that each job has ended with its guard bytes intact. */
void world_close(void);
uint64_t world_now(void);

/* Poll the workers of every node that runs, in a random order, with random budgets. */
void world_step(uint64_t ns);
/* Long enough for all that needs no timer. */
void world_settle(void);
void world_pass_ms(uint32_t ms);
/* Step number @p steps of a wait. Strides grow, so that timers fire soon. */
void world_wait_step(uint32_t steps, const char *condition);

#define UNTIL(condition)                                                                           \
	for (uint32_t steps = 0; !(condition); steps++)                                            \
	world_wait_step(steps, #condition)

/* Of a running node: whether it has no operation, entry, buffer or window. */
bool node_is_idle(const struct node *node);
/* With every credit home, and no operation, entry, buffer, window or protocol error left. */
void world_assert_idle(void);

/* As sim_hold() and sim_break(), for an interface on any network. */
void wire_hold(struct weft_nid nid, uint32_t holds);
void wire_break(struct weft_nid nid, uint32_t percent);

/* Tell the node, as its kernel would. Nothing crosses the interface unless it is up. */
void node_set_link(struct node *node, struct weft_nid nid, enum world_link link);

bool world_on_shm(void);
/* Such as 7@shm or 192.0.2.7@o2ib. */
struct weft_nid world_nid(uint32_t number);
struct node *node_start(uint32_t number, struct node_config config);
/* Whether its host is there to make calls. */
bool node_runs(const struct node *node);
void node_stop(struct node *node, uint32_t grace_ms);
/* Peers get no goodbye. */
void node_kill(struct node *node);
struct node *node_restart(struct node *node);
/* Whether the last of its events about that listener was WEFT_EVENT_PEER_UP. */
bool node_sees_up(const struct node *node, struct weft_nid peer);
struct weft_worker *node_worker(const struct node *node, uint32_t index);
struct weft_stats worker_stats(const struct node *node, uint32_t index);
/* The sum over its workers. */
struct weft_stats node_stats(const struct node *node);
const struct sim_counters *node_counters(const struct node *node);

/* Free @p memory with the world, and check its guard bytes then. */
struct span world_keep(struct memory memory);

struct job *job_new(struct node *node, uint32_t worker, struct memory memory);
/* These fill in the size, the cookie and the memory. */
int job_put(struct job *job, struct weft_op op);
int job_get(struct job *job, struct weft_op op);
int job_post(struct job *job, struct weft_entry entry);
void job_cancel(const struct job *job);
void job_unlink(const struct job *job);

#endif
