/*
 * A workload of numbered transfers between two nodes. Each is checked against its final event: none
 * arrives twice, WEFT_NEVER_SENT did not arrive, WEFT_DELIVERED did, and the data is intact.
 */
#ifndef WEFT_TESTS_SIM_WORKLOAD_H
#define WEFT_TESTS_SIM_WORKLOAD_H

#include "tests/sim/scenario.h"

#define WORKLOAD_MAX_TRANSFERS 2048U

struct workload_transfer {
	struct job *op;
	struct job *entry;
	bool is_get;
};

struct workload {
	struct node *from;
	struct node *to;
	struct weft_nid target;
	uint32_t count;
	struct workload_transfer transfers[WORKLOAD_MAX_TRANSFERS];
};

struct workload_result {
	uint32_t delivered;
	uint32_t maybe_delivered;
	uint32_t never_sent;
	uint64_t longest_gap_ns; /* the longest time between two deliveries */
};

/* Parse a NID, asserting that it is valid. */
struct weft_nid nid_of(const char *text);

/* Prepare a workload that @p from sends to the NID @p target of @p to. */
void workload_open(struct workload *workload, struct node *from, struct node *to,
                   const char *target);
/* Start PUTs and GETs of random lengths, on random workers, until @p depth are in flight. */
void workload_fill(struct workload *workload, uint32_t depth);
/* Run for @p ms, and refill to @p depth every @p pace_ms. */
void workload_run(struct workload *workload, uint32_t depth, uint32_t ms, uint32_t pace_ms);
/*
 * Wait for all operations, check each transfer and count the outcomes. The workload can then be
 * reused.
 */
struct workload_result workload_finish(struct workload *workload);
/* Run @p count transfers, and assert that all are delivered. */
void workload_assert_clean(struct workload *workload, uint32_t count);

/* Assert that the exchange succeeds within half the peer timeout, so without waiting for one. */
void exchange_is_prompt(struct exchange exchange);

/* The number of messages that the NI has sent. */
uint64_t sends_of(const char *nid);
/* Stop all traffic of the NI without telling its node, as a cut cable behind a switch would. */
void cut(const char *nid);
/* Undo cut(). */
void heal(const char *nid);

#endif
