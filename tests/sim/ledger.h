/*
 * A workload of numbered transfers between two nodes. Each is checked against its final event: none
 * arrives twice, WEFT_NEVER_SENT did not arrive, WEFT_DELIVERED did, and the data is intact.
 */
#ifndef WEFT_TESTS_SIM_LEDGER_H
#define WEFT_TESTS_SIM_LEDGER_H

#include "tests/sim/scenario.h"

#define LEDGER_LINES 2048U

struct ledger_line {
	struct job *op;
	struct job *entry;
	bool is_get;
};

struct ledger {
	struct node *from;
	struct node *to;
	struct weft_nid target;
	uint32_t count;
	struct ledger_line lines[LEDGER_LINES];
};

struct tally {
	uint32_t delivered;
	uint32_t doubtful;
	uint32_t never_sent;
	uint64_t longest_gap_ns; /* the longest time between two deliveries */
};

/* Parse a NID, asserting that it is valid. */
struct weft_nid nid_of(const char *text);

/* Prepare a workload that @p from sends to the NID @p target of @p to. */
void ledger_open(struct ledger *ledger, struct node *from, struct node *to, const char *target);
/* Start PUTs and GETs of random lengths, on random workers, until @p depth are in flight. */
void ledger_fill(struct ledger *ledger, uint32_t depth);
/* Run for @p ms, and refill to @p depth every @p pace_ms. */
void ledger_run(struct ledger *ledger, uint32_t depth, uint32_t ms, uint32_t pace_ms);
/*
 * Wait for all operations, check each transfer and count the outcomes. The workload can then be
 * reused.
 */
struct tally ledger_close(struct ledger *ledger);
/* Run @p count transfers, and assert that all are delivered. */
void ledger_assert_clean(struct ledger *ledger, uint32_t count);

/* Assert that the exchange succeeds within half the peer timeout, so without waiting for one. */
void exchange_is_prompt(struct exchange exchange);

/* The number of messages that the NI has sent. */
uint64_t sends_of(const char *nid);
/* Stop all traffic of the NI without telling its node, as a cut cable behind a switch would. */
void cut(const char *nid);
/* Undo cut(). */
void heal(const char *nid);

#endif
