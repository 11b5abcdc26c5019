/* The memory of a partner's operations and entries, and the checks on it. */
#ifndef WEFT_TESTS_TRIALS_LOADS_H
#define WEFT_TESTS_TRIALS_LOADS_H

#include <stdbool.h>

#include <weft/weft.h>

struct load {
	uint64_t *words;
	uint32_t length;
	bool pooled;
};

/* From the pool if @p pooled and that has one. */
struct load load_take(struct weft_worker *worker, uint32_t length, bool pooled);
void load_give(struct weft_worker *worker, struct load load);
/* Take all that the pool has left, for good. */
void loads_hoard(struct weft_worker *worker);
/* How many pool buffers have been taken and not given back. */
uint32_t loads_pooled(void);

/* The bytes of the message with that number. */
void load_fill(struct load load, uint64_t number);
bool load_holds(struct load load, uint64_t number, uint32_t offset);

/* After a failure: fill it with a canary, and keep it for a while. */
void load_quarantine(struct weft_worker *worker, struct load load);
/* Give all of those back. Returns how many canaries have ever been found changed. */
uint32_t loads_release(struct weft_worker *worker);

#endif
