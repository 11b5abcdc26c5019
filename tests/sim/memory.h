/* Memory for an operation or an entry, with guard bytes around every fragment. */
#ifndef WEFT_TESTS_SIM_MEMORY_H
#define WEFT_TESTS_SIM_MEMORY_H

#include <weft/weft.h>

#include "tests/sim/pattern.h"

struct memory {
	struct span span; /* all of its bytes */
	uint8_t *block;
	struct iovec *iov;      /* NULL if it is in one piece */
	struct iovec *lent_iov; /* the copy that the engine is given */
	uint32_t iov_count;
	bool pooled;
};

/* In @p fragments of uneven length, some empty; zero means no iovec. */
struct memory memory_plain(uint32_t length, uint32_t fragments);
/* Plain memory if the pool has none. */
struct memory memory_pooled(struct weft_worker *worker, uint32_t length);
bool memory_guards_intact(const struct memory *memory);
/* Free `lent_iov`, so that a sanitizer sees any later use. */
void memory_reclaim_iov(struct memory *memory);
/* A pool buffer goes back to @p worker, unless that is NULL because its engine is gone. */
void memory_free(struct memory *memory, struct weft_worker *worker);

/* Fill in the memory of a struct weft_op or a struct weft_entry. */
#define MEMORY_LEND(memory, request)                                                               \
	do {                                                                                       \
		(request)->iov = (memory)->lent_iov;                                               \
		(request)->iov_count = (memory)->iov_count;                                        \
		(request)->addr = (memory)->iov ? NULL : (memory)->span.base;                      \
		(request)->length = (memory)->iov ? 0 : (memory)->span.length;                     \
	} while (0)

#endif
