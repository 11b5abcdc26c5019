/*
 * Tracks the application memory that operations in flight refer to. Each worker records its own
 * references, and any thread may read the records. So releasing a region or freeing a pool buffer
 * that is in use can be refused, with no lock or locked instruction on the worker.
 */
#ifndef WEFT_MEMPOOL_MEM_REF_H
#define WEFT_MEMPOOL_MEM_REF_H

#include "mempool/pool.h"
#include "mempool/span.h"

/* A reference to one contiguous fragment. An operation holds a list of them, or NULL. */
struct mem_ref {
	struct mem_ref *next;
	/* For a pool buffer: the use count that this reference raised. */
	_Atomic uint32_t *uses;
	bool is_owner;
	/* For other memory: its start, and in `extent` a reuse count << 32 | its length. */
	_Atomic uintptr_t start;
	_Atomic uint64_t extent;
};

struct mem_ref_table {
	struct mem_ref *free;
	const struct pool *pool;
	uint32_t worker;
	uint32_t capacity;
	_Atomic uint32_t touched;
	_Atomic uint32_t unrecorded; /* lists that did not fit, and end in `overflow` */
	struct mem_ref *mem_refs;
	struct mem_ref overflow;
};

int mem_ref_table_init(struct mem_ref_table *table, const struct pool *pool, uint32_t worker,
                       uint32_t capacity);
void mem_ref_table_fini(struct mem_ref_table *table);

/* Add references to @p span to @p list, on the table's worker. This cannot fail. */
void mem_ref_add(struct mem_ref_table *table, struct mem_ref **list, const struct span *span);
void mem_ref_release_list(struct mem_ref_table *table, struct mem_ref *list);

/* Release a list, on the table's worker, before the application is told it has the memory back. */
static inline void mem_ref_release(struct mem_ref_table *table, struct mem_ref **list)
{
	if (*list)
		mem_ref_release_list(table, *list);
	*list = NULL;
}

/* Whether a reference taken before this call may overlap the range. Any thread may call this. */
bool mem_ref_overlaps(const struct mem_ref_table *table, uintptr_t start, uint64_t length);

#endif
