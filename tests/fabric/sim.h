/*
 * A seeded, deterministic fabric and clock, for tests. It takes every liberty that pmd/qp.h allows
 * a driver, and reports every liberty that a driver's user takes. All of it runs on one thread.
 */
#ifndef WEFT_TESTS_FABRIC_H
#define WEFT_TESTS_FABRIC_H

#include "pmd/qp.h"

/* A strict RDMA NIC: SEND and WRITE only, contiguous windows, and a stale key is fatal. */
extern const struct qp_driver sim_driver;
/* The same with READ, which a later SEND may overtake. */
extern const struct qp_driver sim_reading_driver;
/* The capabilities of shared memory: READ, recall, scattered windows and no QP_SENT. */
extern const struct qp_driver sim_aborting_driver;

/* Goes into qp_device_config.fabric. Devices are found by their NID. */
struct sim_fabric;

/* If this returns, the fabric refuses the call or breaks the connection, and goes on. */
typedef void sim_violation_fn(const char *what, void *arg);

struct sim_fabric *sim_create(uint64_t seed, sim_violation_fn *on_violation, void *arg);
/* After every device has been closed. */
void sim_destroy(struct sim_fabric *fabric);

const uint64_t *sim_clock(const struct sim_fabric *fabric);

/* Move the clock, then do what has become due. Nothing crosses the fabric anywhere else. */
void sim_advance(struct sim_fabric *fabric, uint64_t ns);

/* A digest of every message and event so far, with their times. */
uint64_t sim_trace(const struct sim_fabric *fabric);

/* For a simulation's own use. They never fail, even where a test makes malloc() fail at random. */
void *sim_allocate(size_t bytes);
void *sim_allocate_raw(size_t bytes); /* not zeroed */

/* How awkward the fabric is. It may be changed at any time. */
struct sim_tuning {
	uint32_t delay_ns;           /* of most steps at most; a few take eight times as long */
	uint32_t no_room_percent;    /* of reserve(), read() and write() */
	uint32_t no_window_percent;  /* of expose() for KEY_WRITE: -EAGAIN */
	uint32_t prefix_percent;     /* of transfers: taken in part, or placed in parts */
	uint32_t pending_percent;    /* of expose() and revoke() */
	uint32_t unreadable_percent; /* of expose() for KEY_READ: -ENOTSUP */
	uint32_t failure_percent;    /* of connect(), accept() and expose(): no memory */
	/*
	 * Keepalives to a host that has stopped use up its receives in the end. Once a message has
	 * been unread for this long, an overrun only breaks the connection. Zero: never.
	 */
	uint32_t patience_ms;
	bool forbids_requests;
	bool excuses_all; /* as sim_excuse(): a side that is lied to misuses keys and credits too */
};

struct sim_tuning *sim_tuning(struct sim_fabric *fabric);

/* ---- Faults and probes. A NID must be that of an open device. ---- */

enum sim_hold {
	SIM_HOLD_WIRE = 1,        /* frozen: nothing enters or leaves, not even word of a close */
	SIM_HOLD_REQUESTS = 2,    /* its QP_REQUEST events */
	SIM_HOLD_ESTABLISHED = 4, /* QP_ESTABLISHED of what it accepted */
	SIM_HOLD_COMPLETIONS = 8, /* the ends of its sends, transfers, exposures and revocations */
};

/* Delay these for as long as they are set; zero lets all go. */
void sim_hold(struct sim_fabric *fabric, struct weft_nid nid, uint32_t holds);

/* Break each of the node's connections with this chance, and return how many broke. */
uint32_t sim_break(struct sim_fabric *fabric, struct weft_nid nid, uint32_t percent);

/* Cut the node off for good, without a goodbye. Its device still has to be closed. */
void sim_kill(struct sim_fabric *fabric, struct weft_nid nid);

/* The node's WRITEs succeed, but place only the first @p bytes of each window. Zero ends that. */
void sim_shorten_writes(struct sim_fabric *fabric, struct weft_nid nid, uint32_t bytes);

/* For a mock that misbehaves: its overruns and stale keys only break the connection. */
void sim_excuse(struct sim_fabric *fabric, struct weft_nid nid);

/* For a mock that plays a further process at the address of @p source. */
void sim_dial_from(struct qp_device *device, struct weft_nid source);

struct sim_counters {
	/* Now. */
	uint32_t queue_pairs;
	uint32_t windows;
	/* Since the device was opened. */
	uint32_t most_unfinished_sends; /* on one queue pair */
	uint64_t connects;
	uint64_t sends;
	uint64_t writes;
	uint64_t reads;
	uint64_t exposures;
	uint64_t early_messages; /* received before QP_ESTABLISHED */
};

const struct sim_counters *sim_counters(struct sim_fabric *fabric, struct weft_nid nid);

#endif
