/* Records and releases a worker's references to application memory. */
#include "mempool/mem_ref.h"

#include <errno.h>
#include <stdlib.h>

#define LENGTH_MASK UINT64_C(0xffffffff)

int mem_ref_table_init(struct mem_ref_table *table, const struct pool *pool, uint32_t worker,
                       uint32_t capacity)
{
	*table = (struct mem_ref_table){.pool = pool,
	                                .worker = worker,
	                                .capacity = capacity,
	                                .mem_refs = malloc(capacity * sizeof(*table->mem_refs))};
	return table->mem_refs ? 0 : -ENOMEM;
}

void mem_ref_table_fini(struct mem_ref_table *table)
{
	free(table->mem_refs);
}

static COLD struct mem_ref *extend(struct mem_ref_table *table)
{
	const uint32_t index = table->touched;

	if (index == table->capacity)
		return NULL;
	table->mem_refs[index] = (struct mem_ref){0};
	table->touched = index + 1;
	return &table->mem_refs[index];
}

/* The table is full: treat all memory as referenced until this list is released. */
static COLD void overflow(struct mem_ref_table *table, struct mem_ref **list)
{
	while (*list && *list != &table->overflow)
		list = &(*list)->next;
	table->unrecorded += !*list;
	*list = &table->overflow;
}

static ALWAYS_INLINE void count_use(const struct mem_ref *ref, uint32_t change)
{
	if (LIKELY(ref->is_owner))
		atomic_store_explicit(
			ref->uses, atomic_load_explicit(ref->uses, memory_order_relaxed) + change,
			memory_order_release);
	else
		*ref->uses += change;
}

static ALWAYS_INLINE void add_fragment(struct mem_ref_table *table, struct mem_ref **list,
                                       const void *base, uint32_t length)
{
	const uint32_t page = pool_page_at(table->pool, base);
	struct mem_ref *ref = LIKELY(table->free) ? table->free : extend(table);

	if (UNLIKELY(!ref)) {
		overflow(table, list);
		return;
	}
	table->free = ref->next;
	ref->next = *list;
	*list = ref;
	if (page != POOL_NO_PAGE) {
		struct pool_buffer *buffer = pool_buffer_of(table->pool, page);

		ref->is_owner =
			atomic_load_explicit(&buffer->owner, memory_order_relaxed) == table->worker;
		ref->uses = ref->is_owner ? &buffer->owner_uses : &buffer->other_uses;
		count_use(ref, 1);
		return;
	}
	ref->uses = NULL;
	/* Both stores pair with the loads in mem_ref_overlaps(). */
	atomic_store_explicit(&ref->start, (uintptr_t)base, memory_order_release);
	atomic_store_explicit(&ref->extent,
	                      atomic_load_explicit(&ref->extent, memory_order_relaxed) | length,
	                      memory_order_release);
}

static NOINLINE void add_fragments(struct mem_ref_table *table, struct mem_ref **list,
                                   struct span rest)
{
	for (; rest.length; span_advance(&rest, span_first(&rest)))
		add_fragment(table, list, rest.base, span_first(&rest));
}

void mem_ref_add(struct mem_ref_table *table, struct mem_ref **list, const struct span *span)
{
	if (UNLIKELY(!span_contiguous(span)))
		add_fragments(table, list, *span);
	else if (span->length)
		add_fragment(table, list, span->base, span->length);
}

void mem_ref_release_list(struct mem_ref_table *table, struct mem_ref *list)
{
	while (list) {
		struct mem_ref *ref = list;

		if (UNLIKELY(ref == &table->overflow)) {
			table->unrecorded--;
			return;
		}
		if (ref->uses) {
			count_use(ref, UINT32_MAX);
		} else {
			const uint64_t extent =
				atomic_load_explicit(&ref->extent, memory_order_relaxed);

			atomic_store_explicit(&ref->extent, (extent | LENGTH_MASK) + 1,
			                      memory_order_release);
		}
		list = ref->next;
		ref->next = table->free;
		table->free = ref;
	}
}

bool mem_ref_overlaps(const struct mem_ref_table *table, uintptr_t start, uint64_t length)
{
	const struct mem_ref *end = table->mem_refs + table->touched;

	for (const struct mem_ref *ref = table->mem_refs; ref < end; ref++) {
		const uint64_t extent = ref->extent;
		const uintptr_t from = ref->start;

		/* Recheck `extent`: if it changed, `from` may belong to a later reference. */
		if ((extent & LENGTH_MASK) && from < start + length &&
		    start < from + (extent & LENGTH_MASK) && ref->extent == extent)
			return true;
	}
	return table->unrecorded;
}
