/*
 * Buffers of a few sizes in shared regions. Each NUMA node has a store of each size, and each
 * worker a cache in front of its node's stores. The control thread grows the stores. When the pool
 * cannot grow, it moves free memory between them instead.
 */
#ifndef WEFT_MEMPOOL_POOL_H
#define WEFT_MEMPOOL_POOL_H

#include "base/reactor.h"
#include "mempool/region.h"

#define POOL_SIZES       3U
#define POOL_CACHE_SLOTS 64U
#define POOL_TENANTS     32U
#define POOL_NODE_BYTES  (8U << 20) /* what each node starts with, and always keeps */

/* Reactor signals. The lower bits are the engine's. */
#define POOL_SIGNAL_GROW      (1U << 29) /* to the control thread: call pool_grow() */
#define POOL_SIGNAL_SPILL     (1U << 30) /* to a worker: call pool_cache_spill() */
#define POOL_SIGNAL_AVAILABLE (1U << 31) /* to a worker whose pool_alloc() failed */

struct pool_store;
struct pool_block;

enum pool_buffer_state {
	BUFFER_ABSENT, /* no buffer starts at this page */
	BUFFER_STORED,
	BUFFER_CACHED,
	BUFFER_ALLOCATED,
};

/* There is one for each small page of the pool, and a buffer's number is that of its first page. */
struct pool_buffer {
	_Atomic uint32_t below; /* on its store's stack */
	_Atomic uint8_t state;  /* enum pool_buffer_state */
	_Atomic uint8_t owner;  /* the worker that allocated it */
	/* Work in flight that uses it. The owner counts apart, so it needs no locked instruction.
	 */
	_Atomic uint32_t owner_uses;
	_Atomic uint32_t other_uses;
	uint64_t lease_tag; /* see pool_lease_tag() */
};

/* One region of the pool. It lasts as long as the pool, whatever sizes it comes to hold. */
struct pool_chunk {
	uintptr_t base;
	uint64_t length;
	uint32_t first_page;
};

struct pool {
	struct pool_block *blocks;
	struct pool_buffer *buffers;
	_Atomic bool is_short;    /* a store needs memory from another, so workers cache nothing */
	_Atomic uintptr_t lowest; /* no chunk starts below, so heap addresses need no search */
	_Atomic uint32_t chunk_count;
	struct pool_chunk chunks[REGION_SLOTS];

	struct region_table *regions;
	struct reactor *control;
	uint64_t max_bytes;
	_Atomic uint64_t bytes;
	_Atomic bool rebalance_due;
	struct timer rebalance_pause; /* the control thread's */
	struct pool_store *stores[MAX_REACTORS * POOL_SIZES];
	uint32_t store_count;
	struct reactor *workers[MAX_REACTORS];
	uint32_t worker_count;
};

struct pool_shelf {
	struct pool_store *store;
	uint32_t count;
	uint32_t buffers[POOL_CACHE_SLOTS];
};

struct pool_cache {
	struct pool *pool;
	uint32_t worker;
	int32_t taken; /* allocated less freed here */
	struct pool_shelf shelves[POOL_SIZES];
};

void pool_init(struct pool *pool, struct region_table *regions, struct reactor *control,
               uint64_t max_bytes);
/* The buffers' memory goes with the region table. */
void pool_fini(struct pool *pool);

/* Add a worker, and its node's first buffers. Before any thread starts. */
int pool_cache_init(struct pool_cache *cache, struct pool *pool, struct reactor *reactor, int node,
                    struct weft_error *error);

/* The size of the buffer that pool_alloc() gives for @p length, which is within its limit. */
uint32_t pool_buffer_bytes(uint32_t length);
/* False if waiting for @p count such buffers at once is in vain, even if all come back. */
bool pool_may_ever_give(const struct pool_cache *cache, uint32_t count, uint32_t length);

/* -EAGAIN while the size gains memory, else -ENOBUFS: POOL_SIGNAL_AVAILABLE follows both. */
int pool_alloc(struct pool_cache *cache, uint64_t length, void **buffer);
/* -EINVAL it is not an allocated buffer; -EBUSY it has uses. */
int pool_free(struct pool_cache *cache, void *buffer);

#define POOL_NO_PAGE UINT32_MAX

/* The number of the pool's page that holds @p addr, or POOL_NO_PAGE. Thread: any. */
static inline uint32_t pool_page_at(const struct pool *pool, const void *addr)
{
	if ((uintptr_t)addr < atomic_load_explicit(&pool->lowest, memory_order_relaxed))
		return POOL_NO_PAGE;
	/* Pairs with the increment in add_chunk(). Newer chunks are larger, so they come first. */
	for (uint32_t i = atomic_load_explicit(&pool->chunk_count, memory_order_acquire);
	     i-- > 0;) {
		const uintptr_t offset = (uintptr_t)addr - pool->chunks[i].base;

		if (offset < pool->chunks[i].length)
			return pool->chunks[i].first_page + (uint32_t)(offset / SMALL_PAGE);
	}
	return POOL_NO_PAGE;
}

/* The buffer that @p page is part of. */
struct pool_buffer *pool_buffer_of(const struct pool *pool, uint32_t page);

struct pool_terms {
	uint32_t tenant;
	uint32_t among; /* it gets this part of the buffers of each size */
};

/* pool_alloc() for a tenant, which gets -EAGAIN beyond its part. */
int pool_lease(struct pool_cache *cache, struct pool_terms terms, uint32_t length, void **buffer);
/*
 * Where the holder of a leased buffer may note what it leaves there, for the next lease. The pool
 * sets it to zero when the memory has any other use.
 */
static inline uint64_t *pool_lease_tag(const struct pool *pool, const void *buffer)
{
	return &pool->buffers[pool_page_at(pool, buffer)].lease_tag;
}

/* On the same worker. */
void pool_end_lease(struct pool_cache *cache, uint32_t tenant, uint32_t length, void *buffer);

void pool_cache_spill(struct pool_cache *cache);
void pool_grow(struct pool *pool);

#endif
