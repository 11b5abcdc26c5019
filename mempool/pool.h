/*
 * The buffer pool: buffers of three sizes, in regions that peers can map. Each NUMA node has a
 * store for each size, and each worker has a cache in front of its node's stores. The control
 * thread grows the stores, and moves free memory between them once the pool is at its limit.
 */
#ifndef WEFT_MEMPOOL_POOL_H
#define WEFT_MEMPOOL_POOL_H

#include "base/reactor.h"
#include "mempool/region.h"

#define POOL_SIZES       3U
#define POOL_CACHE_SLOTS 64U
#define POOL_ACCOUNTS    32U
#define POOL_NODE_BYTES  (8U << 20) /* each NUMA node's initial and minimum memory */

/* Bits for reactor_signal(). The engine uses the lower ones. */
#define POOL_SIGNAL_GROW      (1U << 29) /* to the control thread: call pool_grow() */
#define POOL_SIGNAL_SPILL     (1U << 30) /* to a worker: call pool_cache_spill() */
#define POOL_SIGNAL_AVAILABLE (1U << 31) /* to a worker: retry a failed allocation */

struct pool_store;
struct pool_block;

enum pool_buffer_state {
	BUFFER_ABSENT, /* no buffer starts at this page */
	BUFFER_STORED,
	BUFFER_CACHED,
	BUFFER_ALLOCATED,
};

/* Metadata for each 4 KiB page of the pool. A buffer's number is that of its first page. */
struct pool_buffer {
	_Atomic uint32_t below; /* the next buffer on its store's free stack */
	_Atomic uint8_t state;  /* enum pool_buffer_state */
	_Atomic uint8_t owner;  /* the worker that allocated it */
	/*
	 * References from operations in flight. The owner's own count needs no locked instruction.
	 */
	_Atomic uint32_t owner_uses;
	_Atomic uint32_t other_uses;
	uint64_t tag; /* see pool_buffer_tag() */
};

/* One region of the pool. It is never released, though its blocks may change buffer size. */
struct pool_chunk {
	uintptr_t base;
	uint64_t length;
	uint32_t first_page;
};

struct pool {
	struct pool_block *blocks;
	struct pool_buffer *buffers;
	_Atomic bool under_pressure; /* a store needs another's memory, so workers cache nothing */
	_Atomic uintptr_t lowest;    /* lowest chunk address, to reject heap pointers quickly */
	_Atomic uint32_t chunk_count;
	struct pool_chunk chunks[REGION_SLOTS];

	struct region_table *regions;
	struct reactor *control;
	uint64_t max_bytes;
	_Atomic uint64_t bytes;
	_Atomic bool rebalance_due;
	struct timer rebalance_pause; /* used only by the control thread */
	struct pool_store *stores[MAX_REACTORS * POOL_SIZES];
	uint32_t store_count;
	struct reactor *workers[MAX_REACTORS];
	uint32_t worker_count;
};

/* A worker's cached free buffers of one size. */
struct pool_size_cache {
	struct pool_store *store;
	uint32_t count;
	uint32_t buffers[POOL_CACHE_SLOTS];
};

struct pool_cache {
	struct pool *pool;
	uint32_t worker;
	int32_t taken; /* buffers allocated minus buffers freed on this worker */
	struct pool_size_cache sizes[POOL_SIZES];
};

void pool_init(struct pool *pool, struct region_table *regions, struct reactor *control,
               uint64_t max_bytes);
/* Free the pool's metadata. The buffers themselves are freed with the region table. */
void pool_fini(struct pool *pool);

/* Add a worker, and allocate its NUMA node's first buffers. Call this before any thread starts. */
int pool_cache_init(struct pool_cache *cache, struct pool *pool, struct reactor *reactor, int node,
                    struct weft_error *error);

/* The size of the buffer that pool_alloc() returns for a valid @p length. */
uint32_t pool_buffer_bytes(uint32_t length);
/* Whether the pool, at its limit and with all buffers free, could supply @p count such buffers. */
bool pool_may_ever_give(const struct pool_cache *cache, uint32_t count, uint32_t length);

/* Fails with -EAGAIN if memory is on its way, else -ENOBUFS. POOL_SIGNAL_AVAILABLE follows both. */
int pool_alloc(struct pool_cache *cache, uint64_t length, void **buffer);
/* Fails with -EINVAL if @p buffer is not allocated, or -EBUSY if an operation refers to it. */
int pool_free(struct pool_cache *cache, void *buffer);

#define POOL_NO_PAGE UINT32_MAX

/* The number of the pool page that holds @p addr, or POOL_NO_PAGE. Any thread may call this. */
static inline uint32_t pool_page_at(const struct pool *pool, const void *addr)
{
	if ((uintptr_t)addr < atomic_load_explicit(&pool->lowest, memory_order_relaxed))
		return POOL_NO_PAGE;
	/* Pairs with the increment in add_chunk(). Search the newest, largest chunks first. */
	for (uint32_t i = atomic_load_explicit(&pool->chunk_count, memory_order_acquire);
	     i-- > 0;) {
		const uintptr_t offset = (uintptr_t)addr - pool->chunks[i].base;

		if (offset < pool->chunks[i].length)
			return pool->chunks[i].first_page + (uint32_t)(offset / SMALL_PAGE);
	}
	return POOL_NO_PAGE;
}

/* The buffer that contains @p page. */
struct pool_buffer *pool_buffer_of(const struct pool *pool, uint32_t page);

struct pool_quota {
	uint32_t account;
	uint32_t divisor; /* the account may hold 1/`divisor` of the buffers of each size */
};

/* Like pool_alloc(), but charged to an account. Fails with -EAGAIN if that is over its quota. */
int pool_alloc_quota(struct pool_cache *cache, struct pool_quota quota, uint32_t length,
                     void **buffer);
/*
 * A word in which the user of a pool_alloc_quota() buffer can describe the contents that it leaves
 * for the next such user. The pool zeroes the word if the memory is used in any other way.
 */
static inline uint64_t *pool_buffer_tag(const struct pool *pool, const void *buffer)
{
	return &pool->buffers[pool_page_at(pool, buffer)].tag;
}

/* Free a pool_alloc_quota() buffer, on the worker that allocated it. */
void pool_free_quota(struct pool_cache *cache, uint32_t account, uint32_t length, void *buffer);

/* Return all of a worker's cached buffers to their stores. */
void pool_cache_spill(struct pool_cache *cache);
/* On the control thread: grow or rebalance the stores that have asked for memory. */
void pool_grow(struct pool *pool);

#endif
