/*
 * An engine's table of memory regions, looked up by address. Any thread may add or remove a region
 * under a mutex; workers look them up without it. A slot and its generation identify a region.
 */
#ifndef WEFT_MEMPOOL_REGION_H
#define WEFT_MEMPOOL_REGION_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/compiler.h"
#include "mempool/memfd.h"

#define REGION_SLOTS 256U

struct region {
	_Atomic uint32_t generation; /* odd while the slot is in use */
	_Atomic bool shared;
	_Atomic uintptr_t base;
	_Atomic uint64_t length;
	_Atomic uint64_t file_offset;
	_Atomic bool is_pool;
	/* The mutex protects these two fields. */
	struct mapping owned; /* empty if the application owns the memory */
	int fd;
};

struct region_table {
	pthread_mutex_t mutex;
	enum weft_hugepages hugepages;
	bool private_pool; /* no peer may map a pool chunk */
	_Atomic uint64_t smallest_page;
	_Atomic uint32_t slots_touched;
	struct region slots[REGION_SLOTS];
};

/* A worker's snapshot of one region. A zeroed view matches no address. */
struct region_view {
	uintptr_t base;
	uint64_t length;
	uint64_t file_offset;
	uint32_t slot;
	uint32_t generation;
	bool is_pool;
	bool shared;
};

void region_table_init(struct region_table *table, enum weft_hugepages hugepages);
void region_table_fini(struct region_table *table);

/* Allocate a shared region. With @p is_pool it cannot be released before the table is. */
int region_alloc(struct region_table *table, uint64_t length, int node, bool is_pool, void **base,
                 struct weft_error *error);
/* Add the application's own memory as a region. */
int region_register(struct region_table *table, const struct weft_region_opts *opts,
                    struct weft_error *error);
/* Remove the region that starts at @p base, and free it if region_alloc() made it. */
int region_release(struct region_table *table, const void *base);

/* Duplicate a shared region's memfd. Returns a negative errno on failure: -ENOENT if released. */
int region_dup_fd(struct region_table *table, uint32_t slot, uint32_t generation);

static inline uint32_t region_generation(const struct region_table *table, uint32_t slot)
{
	/* Pairs with the increment that publishes the slot in region.c. */
	return atomic_load_explicit(&table->slots[slot].generation, memory_order_acquire);
}

static inline bool region_view_covers(const struct region_view *view, const void *addr,
                                      uint64_t length)
{
	const uintptr_t offset = (uintptr_t)addr - view->base;

	return offset < view->length && length <= view->length - offset;
}

/* The slow part of region_find(): searches the whole table. */
bool region_search(const struct region_table *table, const void *addr, uint64_t length,
                   struct region_view *view);

/* Whether one region holds the whole range. @p view receives it, and caches it between calls. */
static inline bool region_find(const struct region_table *table, const void *addr, uint64_t length,
                               struct region_view *view)
{
	if (LIKELY(region_view_covers(view, addr, length) &&
	           region_generation(table, view->slot) == view->generation))
		return true;
	return region_search(table, addr, length, view);
}

#endif
