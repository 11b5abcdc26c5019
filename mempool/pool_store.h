/*
 * What the pool's two halves share: pool.c runs on workers, and pool_grow.c on the control thread.
 *
 * A store is a lock-free stack of buffer numbers. rte_mempool would keep pointers beside the
 * buffers, where peers read them, and its shared ring stalls everyone behind a preempted worker.
 */
#ifndef WEFT_MEMPOOL_POOL_STORE_H
#define WEFT_MEMPOOL_POOL_STORE_H

#include "mempool/pool.h"

#define NO_BUFFER UINT32_MAX

/* A block holds buffers of one size, and is what moves between stores. */
#define BLOCK_BYTES WEFT_MAX_MESSAGE
#define BLOCK_PAGES (BLOCK_BYTES / SMALL_PAGE)

struct pool_block {
	uint8_t *base;
	struct pool_store *_Atomic store;
	uint32_t found_free; /* the control thread's count of its buffers on the stack */
};

struct pool_size {
	uint32_t bytes;
	uint32_t cached;
	uint32_t least_blocks; /* a store starts with these, and never has fewer */
};

extern const struct pool_size pool_sizes[POOL_SIZES];

struct pool_store {
	/* A buffer number, under a count of changes that keeps an old compare from passing. */
	alignas(CACHE_LINE) _Atomic uint64_t top;
	_Atomic int32_t free;
	alignas(CACHE_LINE) _Atomic uint64_t starving; /* a bit for each worker */
	_Atomic uint32_t total;
	_Atomic bool growing;
	_Atomic bool capped;
	_Atomic bool ran_out;   /* since the last rebalance, while the pool could not grow */
	_Atomic bool promised;  /* a worker got -EAGAIN, and must hear of the next rebalance */
	_Atomic bool is_giving; /* the control thread has its stack for a moment */
	_Atomic uint64_t
		spare_in_vain; /* pool_spare_bytes() when a rebalance last found no block */
	struct timer retry;    /* the control thread's */
	struct pool *pool;
	const struct pool_size *size;
	int node;
	alignas(CACHE_LINE) _Atomic uint32_t leased[POOL_TENANTS];
	_Atomic uint64_t awaiting_lease; /* a bit for each worker */
};

static inline uint64_t store_next_top(uint64_t top, uint32_t buffer)
{
	return ((top >> 32) + 1) << 32 | buffer;
}

static inline void buffer_set_state(struct pool_buffer *buffer, enum pool_buffer_state state)
{
	atomic_store_explicit(&buffer->state, (uint8_t)state, memory_order_relaxed);
}

static inline enum pool_buffer_state buffer_state(const struct pool_buffer *buffer)
{
	return atomic_load_explicit(&buffer->state, memory_order_relaxed);
}

static inline uint64_t store_bytes(const struct pool_store *store)
{
	return (uint64_t)store->total * store->size->bytes;
}

static inline bool pool_is_at_its_cap(const struct pool *pool)
{
	return pool->max_bytes - pool->bytes < HUGE_PAGE;
}

/* pool.c */
void store_push(struct pool_store *store, uint32_t buffer);
/* Send POOL_SIGNAL_AVAILABLE to the workers in a mask, and clear it. */
void pool_wake(const struct pool *pool, _Atomic uint64_t *workers);

/* pool_grow.c */
/*
 * The free memory that other stores could give @p taker, if it lies in whole blocks. Unless
 * @p ran_out, the taker only wants larger parts for its tenants. Thread: any.
 */
uint64_t pool_spare_bytes(const struct pool_store *taker, bool ran_out);

#endif
