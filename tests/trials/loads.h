/* The buffers of partner.c's operations and entries, and the checks of their contents. */
#ifndef WEFT_TESTS_TRIALS_LOADS_H
#define WEFT_TESTS_TRIALS_LOADS_H

#include <stdbool.h>

#include <weft/weft.h>

struct load {
	uint64_t *words;
	uint32_t length;
	bool pooled;
};

/* Allocate a buffer: from the pool if @p pooled and the pool has one, or else from the heap. */
struct load load_take(struct weft_worker *worker, uint32_t length, bool pooled);
/* Free a buffer. */
void load_give(struct weft_worker *worker, struct load load);
/* Allocate all remaining pool buffers, and never free them. */
void loads_hoard(struct weft_worker *worker);
/* The number of pool buffers that are allocated. */
uint32_t loads_pooled(void);

/* Fill the buffer with the pattern of message @p number. */
void load_fill(struct load load, uint64_t number);
/* Whether the buffer holds the pattern of message @p number, from byte @p offset on. */
bool load_holds(struct load load, uint64_t number, uint32_t offset);

/*
 * Fill the buffer of a failed transfer with a canary and keep it for a while, to detect late
 * writes.
 */
void load_quarantine(struct weft_worker *worker, struct load load);
/*
 * Check and free all quarantined buffers. Returns the total number of overwritten canaries so far.
 */
uint32_t loads_release(struct weft_worker *worker);

#endif
