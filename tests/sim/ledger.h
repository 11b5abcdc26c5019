/*
 * Numbered transfers between two nodes, each checked against what its final event claimed: none
 * arrives twice, "never sent" did not arrive, "delivered" did, and no byte differs.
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
	uint64_t longest_gap_ns; /* between two deliveries */
};

struct weft_nid nid_of(const char *text);

void ledger_open(struct ledger *ledger, struct node *from, struct node *to, const char *target);
/* Start transfers of all kinds, on any workers, until @p depth are in flight. */
void ledger_fill(struct ledger *ledger, uint32_t depth);
/* Keep it filled for this long, looking every @p pace_ms. */
void ledger_run(struct ledger *ledger, uint32_t depth, uint32_t ms, uint32_t pace_ms);
/* Wait for every operation, check the books, and start new ones. */
struct tally ledger_close(struct ledger *ledger);
/* With no fault, @p count transfers are all delivered. */
void ledger_assert_clean(struct ledger *ledger, uint32_t count);

/* It succeeds long before any timeout could have helped. */
void exchange_is_prompt(struct exchange exchange);

/* Messages that the interface has sent. */
uint64_t sends_of(const char *nid);
void cut(const char *nid);
void heal(const char *nid);

#endif
