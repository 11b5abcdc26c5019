/* Checks the credit and buffer accounting of an engine's links, by reading their internal state. */
#ifndef WEFT_TESTS_SIM_AUDIT_H
#define WEFT_TESTS_SIM_AUDIT_H

#include <weft/weft.h>

/* Totals over all open links. */
struct audit {
	uint32_t send_credits; /* credits that the links may spend */
	uint32_t peer_credits; /* credits that the links have granted to their peers */
	uint32_t held;         /* messages, cookies, windows and buffers in use */
};

/*
 * Check that each credit, window and bounce buffer is accounted for exactly once, and add the
 * worker's links to @p sums. Call it between polls.
 */
void audit_worker(const struct weft_worker *worker, struct audit *sums);

#endif
