/* Memory for an operation or an entry, with guard bytes around every fragment. */
#ifndef WEFT_TESTS_SIM_MEMORY_H
#define WEFT_TESTS_SIM_MEMORY_H

#include <weft/weft.h>

#include "tests/sim/pattern.h"

struct memory {
	struct span span; /* the usable bytes */
	uint8_t *block;
	struct iovec *iov;      /* NULL for contiguous memory */
	struct iovec *lent_iov; /* a copy of iov, which is passed to the engine */
	uint32_t iov_count;
	bool pooled;
};

/* Allocate heap memory in @p fragments of uneven length, some empty. With zero it is contiguous. */
struct memory memory_plain(uint32_t length, uint32_t fragments);
/* Allocate a pool buffer, or heap memory if the pool has none. */
struct memory memory_pooled(struct weft_worker *worker, uint32_t length);
/* Whether all guard bytes are unchanged. */
bool memory_guards_intact(const struct memory *memory);
/* Free `lent_iov`, so that AddressSanitizer reports any later use by the engine. */
void memory_reclaim_iov(struct memory *memory);
/* Free the memory. Pass NULL as @p worker if a pool buffer's engine has been destroyed. */
void memory_free(struct memory *memory, struct weft_worker *worker);

/* Set the memory fields of a struct weft_op or a struct weft_entry. */
#define MEMORY_LEND(memory, request)                                                               \
	do {                                                                                       \
		(request)->iov = (memory)->lent_iov;                                               \
		(request)->iov_count = (memory)->iov_count;                                        \
		(request)->addr = (memory)->iov ? NULL : (memory)->span.base;                      \
		(request)->length = (memory)->iov ? 0 : (memory)->span.length;                     \
	} while (0)

#endif
