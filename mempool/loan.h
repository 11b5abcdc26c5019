/*
 * The caller's memory that work in flight is using. Each worker records its own loans, and any
 * thread may read the records. That is how releasing a region or freeing a pool buffer can be
 * refused while it is in use, with no lock and no locked instruction on the worker.
 */
#ifndef WEFT_MEMPOOL_LOAN_H
#define WEFT_MEMPOOL_LOAN_H

#include "mempool/pool.h"
#include "mempool/span.h"

/* One fragment. Work holds a list of them, which is NULL when it has no memory on loan. */
struct loan {
	struct loan *next;
	/* In the pool, the count that it has raised. */
	_Atomic uint32_t *uses;
	bool is_owner;
	/* Elsewhere, its range. The upper half of `extent` counts the loans that have ended here.
	 */
	_Atomic uintptr_t start;
	_Atomic uint64_t extent;
};

struct loan_table {
	struct loan *free;
	const struct pool *pool;
	uint32_t worker;
	uint32_t capacity;
	_Atomic uint32_t touched;
	_Atomic uint32_t unrecorded; /* lists that did not fit, and so end in `overflow` */
	struct loan *loans;
	struct loan overflow;
};

int loan_table_init(struct loan_table *table, const struct pool *pool, uint32_t worker,
                    uint32_t capacity);
void loan_table_fini(struct loan_table *table);

/* On the table's worker. Add @p span to @p list. It cannot fail. */
void loan_add(struct loan_table *table, struct loan **list, const struct span *span);
void loan_end_list(struct loan_table *table, struct loan *list);

/* On the table's worker, before the caller is told that the memory is its own again. */
static inline void loan_end(struct loan_table *table, struct loan **list)
{
	if (*list)
		loan_end_list(table, *list);
	*list = NULL;
}

/* Whether a loan that began before this call may overlap the range. Thread: any. */
bool loan_overlaps(const struct loan_table *table, uintptr_t start, uint64_t length);

#endif
