/* Records and releases a worker's references to application memory. */
#include "mempool/loan.h"

#include <errno.h>
#include <stdlib.h>

#define LENGTH_MASK UINT64_C(0xffffffff)

int loan_table_init(struct loan_table *table, const struct pool *pool, uint32_t worker,
                    uint32_t capacity)
{
	*table = (struct loan_table){.pool = pool,
	                             .worker = worker,
	                             .capacity = capacity,
	                             .loans = malloc(capacity * sizeof(*table->loans))};
	return table->loans ? 0 : -ENOMEM;
}

void loan_table_fini(struct loan_table *table)
{
	free(table->loans);
}

static COLD struct loan *extend(struct loan_table *table)
{
	const uint32_t index = table->touched;

	if (index == table->capacity)
		return NULL;
	table->loans[index] = (struct loan){0};
	table->touched = index + 1;
	return &table->loans[index];
}

/* The table is full: treat all memory as referenced until this list is released. */
static COLD void overflow(struct loan_table *table, struct loan **list)
{
	while (*list && *list != &table->overflow)
		list = &(*list)->next;
	table->unrecorded += !*list;
	*list = &table->overflow;
}

static ALWAYS_INLINE void count_use(const struct loan *loan, uint32_t change)
{
	if (LIKELY(loan->is_owner))
		atomic_store_explicit(
			loan->uses, atomic_load_explicit(loan->uses, memory_order_relaxed) + change,
			memory_order_release);
	else
		*loan->uses += change;
}

static ALWAYS_INLINE void add_fragment(struct loan_table *table, struct loan **list,
                                       const void *base, uint32_t length)
{
	const uint32_t page = pool_page_at(table->pool, base);
	struct loan *loan = LIKELY(table->free) ? table->free : extend(table);

	if (UNLIKELY(!loan)) {
		overflow(table, list);
		return;
	}
	table->free = loan->next;
	loan->next = *list;
	*list = loan;
	if (page != POOL_NO_PAGE) {
		struct pool_buffer *buffer = pool_buffer_of(table->pool, page);

		loan->is_owner =
			atomic_load_explicit(&buffer->owner, memory_order_relaxed) == table->worker;
		loan->uses = loan->is_owner ? &buffer->owner_uses : &buffer->other_uses;
		count_use(loan, 1);
		return;
	}
	loan->uses = NULL;
	/* Both stores pair with the loads in loan_overlaps(). */
	atomic_store_explicit(&loan->start, (uintptr_t)base, memory_order_release);
	atomic_store_explicit(&loan->extent,
	                      atomic_load_explicit(&loan->extent, memory_order_relaxed) | length,
	                      memory_order_release);
}

static NOINLINE void add_fragments(struct loan_table *table, struct loan **list, struct span rest)
{
	for (; rest.length; span_advance(&rest, span_first(&rest)))
		add_fragment(table, list, rest.base, span_first(&rest));
}

void loan_add(struct loan_table *table, struct loan **list, const struct span *span)
{
	if (UNLIKELY(!span_contiguous(span)))
		add_fragments(table, list, *span);
	else if (span->length)
		add_fragment(table, list, span->base, span->length);
}

void loan_end_list(struct loan_table *table, struct loan *list)
{
	while (list) {
		struct loan *loan = list;

		if (UNLIKELY(loan == &table->overflow)) {
			table->unrecorded--;
			return;
		}
		if (loan->uses) {
			count_use(loan, UINT32_MAX);
		} else {
			const uint64_t extent =
				atomic_load_explicit(&loan->extent, memory_order_relaxed);

			atomic_store_explicit(&loan->extent, (extent | LENGTH_MASK) + 1,
			                      memory_order_release);
		}
		list = loan->next;
		loan->next = table->free;
		table->free = loan;
	}
}

bool loan_overlaps(const struct loan_table *table, uintptr_t start, uint64_t length)
{
	const struct loan *end = table->loans + table->touched;

	for (const struct loan *loan = table->loans; loan < end; loan++) {
		const uint64_t extent = loan->extent;
		const uintptr_t from = loan->start;

		/* Recheck `extent`: if it changed, `from` may belong to a later reference. */
		if ((extent & LENGTH_MASK) && from < start + length &&
		    start < from + (extent & LENGTH_MASK) && loan->extent == extent)
			return true;
	}
	return table->unrecorded;
}
