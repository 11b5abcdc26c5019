/* The books of an engine's links, read from the inside. */
#ifndef WEFT_TESTS_SIM_AUDIT_H
#define WEFT_TESTS_SIM_AUDIT_H

#include <weft/weft.h>

/* Sums over open links. */
struct audit {
	uint32_t send_credits; /* that they believe they have */
	uint32_t peer_credits; /* that they believe their peers have */
	uint32_t held;         /* messages, cookies, windows and buffers */
};

/* Between polls: check that each credit, window and bounce buffer is in exactly one place. */
void audit_worker(const struct weft_worker *worker, struct audit *sums);

#endif
