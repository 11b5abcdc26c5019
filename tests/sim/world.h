/*
 * The simulation's world: real engines on one simulated fabric and clock, stepped by the test's
 * thread. Only one world exists at a time. It checks that every operation and entry gets exactly
 * one final event.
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
#define WORLD_TIMEOUT_MS 1000U /* the default peer timeout of a node */
#define WORLD_MAX_STEPS  40000U
#define EVENT_TYPES      (WEFT_EVENT_NET_CHANGED + 1)

struct node_config {
	struct weft_engine_opts opts;
	uint16_t oldest_version;
	uint16_t newest_version;
	const char *nids; /* space-separated; default: world_nid(number) */
	const char *routes;
	bool initiator; /* the node has no NID, and only initiates */
	bool discovers; /* enable discovery, which sends pings and pushes */
};

enum world_link {
	LINK_IS_UP,
	LINK_HAS_NO_CARRIER,
	LINK_HAS_NO_ADDRESS,
};

struct node {
	struct weft_engine *engine; /* NULL while the node is stopped */
	struct node_config config;
	struct weft_process self;
	uint32_t events[EVENT_TYPES]; /* counts since the node last started */
	struct weft_event last[EVENT_TYPES];
	bool owed_can_send[WORLD_WORKERS];
	struct weft_nid nids[WEFT_MAX_NIDS];
	uint32_t nid_count;
	enum world_link links[WEFT_MAX_NIDS];
	/* the peers that are up; unused elements are zero */
	struct weft_nid peers_up[WORLD_NODES * WEFT_MAX_NIDS];
	bool frozen;   /* neither workers nor control thread are polled */
	bool unpolled; /* only the control thread is polled */
	bool stopping;
	uint32_t standing_entries; /* entries that the node's services keep posted when idle */
	/* optional; called after each weft_poll() */
	void (*after_poll)(struct weft_worker *worker);
	char log[4096]; /* later lines are lost once it is full */
};

struct job;
typedef void job_fn(struct job *job, const struct weft_event *event);

/* The record of one operation or entry. world_close() frees it. */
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
	uint64_t bytes;     /* sum over the successful events */
	uint32_t successes; /* WEFT_EVENT_UNLINKED counts in neither of these */
	uint32_t failures;
	bool accepted;
	bool ended;
};

struct world {
	const struct qp_driver *driver;
	/* The network of world_nid(). Default: WEFT_SIM_NETWORK, or shm if that is not set. */
	const char *network;
	bool on_ipv6; /* world_nid() has an IPv6 address; the network must be tcp */
	struct sim_fabric *fabric;
	struct sim_random random;
	uint64_t digest; /* a hash of all events, for comparing runs */
	struct node nodes[WORLD_NODES];
	struct list jobs;
	void (*step_mocks)(void);
	bool verbose; /* WEFT_SIM_VERBOSE is set: print every event and log line */
};

extern struct world world;

/* Create an empty world on @p driver. @p seed decides every random choice in it. */
void world_open(const struct qp_driver *driver, uint64_t seed);
/* Stop every node, and check that each job has ended with its guard bytes intact. */
void world_close(void);
/* The simulated time, in nanoseconds. */
uint64_t world_now(void);

/*
 * Advance the clock by @p ns, and poll the running nodes' workers in random order with random
 * budgets.
 */
void world_step(uint64_t ns);
/* Step for 4 ms, which completes everything that does not wait for a timer. */
void world_settle(void);
/* Take @p ms steps of 1 ms. */
void world_pass_ms(uint32_t ms);
/*
 * Take step number @p steps of UNTIL(). Later steps are longer, and the test fails at
 * WORLD_MAX_STEPS.
 */
void world_wait_step(uint32_t steps, const char *condition);

#define UNTIL(condition)                                                                           \
	for (uint32_t steps = 0; !(condition); steps++)                                            \
	world_wait_step(steps, #condition)

/* Whether a running node has no operation, entry, waiting PUT, buffer or window. */
bool node_is_idle(const struct node *node);
/*
 * Assert that all credits have been returned, and that every node is idle and saw no protocol
 * error.
 */
void world_assert_idle(void);

/* sim_hold() and sim_break() for an NI on any network, including tcp. */
void wire_hold(struct weft_nid nid, uint32_t holds);
void wire_break(struct weft_nid nid, uint32_t percent);

/*
 * Change an NI's link state and notify the node, as netlink would. Traffic passes only while it is
 * up.
 */
void node_set_link(struct node *node, struct weft_nid nid, enum world_link link);

/* Whether the default network is shm, and so uses the compact encoding. */
bool world_on_shm(void);
/* The default NID of node @p number, such as 7@shm or 192.0.2.7@o2ib. */
struct weft_nid world_nid(uint32_t number);
/* Create the engine of world.nodes[number]. */
struct node *node_start(uint32_t number, struct node_config config);
/* Whether the node is started and not frozen or stopping, so that the test may call its API. */
bool node_runs(const struct node *node);
/* Destroy the node's engine, and check that all its jobs have ended. */
void node_stop(struct node *node, uint32_t grace_ms);
/* Stop the node as a crash would, without an orderly close of its connections. */
void node_kill(struct node *node);
/* Kill the node if it runs, and start it again with the same configuration. */
struct node *node_restart(struct node *node);
/* Whether the node's last event about the listener @p peer was WEFT_EVENT_PEER_UP. */
bool node_sees_up(const struct node *node, struct weft_nid peer);
/* One worker of the node, and that worker's statistics. */
struct weft_worker *node_worker(const struct node *node, uint32_t index);
struct weft_stats worker_stats(const struct node *node, uint32_t index);
/* The statistics summed over the node's workers. */
struct weft_stats node_stats(const struct node *node);
/* The fabric's counters for the node's first NID. */
const struct sim_counters *node_counters(const struct node *node);

/* Hand @p memory to the world, which checks its guard bytes and frees it in world_close(). */
struct span world_keep(struct memory memory);

/* Create a job that owns @p memory, on a worker of @p node. */
struct job *job_new(struct node *node, uint32_t worker, struct memory memory);
/* Start the job as a PUT, a GET or an entry. The size, cookie and memory fields are filled in. */
int job_put(struct job *job, struct weft_op op);
int job_get(struct job *job, struct weft_op op);
int job_post(struct job *job, struct weft_entry entry);
/* Cancel or unlink the job, and assert the result: -ENOENT after its final event, or else zero. */
void job_cancel(const struct job *job);
void job_unlink(const struct job *job);

#endif
