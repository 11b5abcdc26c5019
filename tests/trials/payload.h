/* The buffers of partner.c's operations and entries, and the checks of their contents. */
#ifndef WEFT_TESTS_TRIALS_PAYLOAD_H
#define WEFT_TESTS_TRIALS_PAYLOAD_H

#include <stdbool.h>

#include <weft/weft.h>

struct payload {
	uint64_t *words;
	uint32_t length;
	bool pooled;
};

/* Allocate a buffer: from the pool if @p pooled and the pool has one, or else from the heap. */
struct payload payload_alloc(struct weft_worker *worker, uint32_t length, bool pooled);
/* Free a buffer. */
void payload_free(struct weft_worker *worker, struct payload payload);
/* Allocate all remaining pool buffers, and never free them. */
void payload_exhaust_pool(struct weft_worker *worker);
/* The number of pool buffers that are allocated. */
uint32_t payload_pool_buffers(void);

/* Fill the buffer with the pattern of message @p number. */
void payload_fill(struct payload payload, uint64_t number);
/* Whether the buffer holds the pattern of message @p number, from byte @p offset on. */
bool payload_holds(struct payload payload, uint64_t number, uint32_t offset);

/*
 * Fill the buffer of a failed transfer with a canary and keep it for a while, to detect late
 * writes.
 */
void payload_quarantine(struct weft_worker *worker, struct payload payload);
/*
 * Check and free all quarantined buffers. Returns the total number of overwritten canaries so far.
 */
uint32_t payload_release_quarantined(struct weft_worker *worker);

#endif
