/*
 * Tracks the application memory that operations in flight refer to. Each worker records its own
 * references, and any thread may read the records. So releasing a region or freeing a pool buffer
 * that is in use can be refused, with no lock or locked instruction on the worker.
 */
#ifndef WEFT_MEMPOOL_LOAN_H
#define WEFT_MEMPOOL_LOAN_H

#include "mempool/pool.h"
#include "mempool/span.h"

/* A reference to one contiguous fragment. An operation holds a list of them, or NULL. */
struct loan {
	struct loan *next;
	/* For a pool buffer: the use count that this reference raised. */
	_Atomic uint32_t *uses;
	bool is_owner;
	/* For other memory: its start, and in `extent` a reuse count << 32 | its length. */
	_Atomic uintptr_t start;
	_Atomic uint64_t extent;
};

struct loan_table {
	struct loan *free;
	const struct pool *pool;
	uint32_t worker;
	uint32_t capacity;
	_Atomic uint32_t touched;
	_Atomic uint32_t unrecorded; /* lists that did not fit, and end in `overflow` */
	struct loan *loans;
	struct loan overflow;
};

int loan_table_init(struct loan_table *table, const struct pool *pool, uint32_t worker,
                    uint32_t capacity);
void loan_table_fini(struct loan_table *table);

/* Add references to @p span to @p list, on the table's worker. This cannot fail. */
void loan_add(struct loan_table *table, struct loan **list, const struct span *span);
void loan_end_list(struct loan_table *table, struct loan *list);

/* Release a list, on the table's worker, before the application is told it has the memory back. */
static inline void loan_end(struct loan_table *table, struct loan **list)
{
	if (*list)
		loan_end_list(table, *list);
	*list = NULL;
}

/* Whether a reference taken before this call may overlap the range. Any thread may call this. */
bool loan_overlaps(const struct loan_table *table, uintptr_t start, uint64_t length);

#endif
