/*
 * The pool's internals, shared by pool.c on the workers and pool_grow.c on the control thread.
 *
 * A store is a lock-free stack of buffer numbers. rte_mempool does not fit: it keeps pointers next
 * to the buffers, where peers could read them, and a preempted worker stalls its shared ring.
 */
#ifndef WEFT_MEMPOOL_POOL_STORE_H
#define WEFT_MEMPOOL_POOL_STORE_H

#include "mempool/pool.h"

#define NO_BUFFER UINT32_MAX

/* A block holds buffers of one size, and is the unit that moves between stores. */
#define BLOCK_BYTES WEFT_MAX_MESSAGE
#define BLOCK_PAGES (BLOCK_BYTES / SMALL_PAGE)

struct pool_block {
	uint8_t *base;
	struct pool_store *_Atomic store;
	uint32_t found_free; /* free buffers counted while rebalancing */
};

struct pool_size {
	uint32_t bytes;
	uint32_t cached;
	uint32_t min_blocks; /* a store's initial and minimum size */
};

extern const struct pool_size pool_sizes[POOL_SIZES];

struct pool_store {
	/* The top of the free stack: a change count (against ABA) << 32 | a buffer number. */
	alignas(CACHE_LINE) _Atomic uint64_t top;
	_Atomic int32_t free;
	alignas(CACHE_LINE) _Atomic uint64_t waiters; /* bitmap of waiting workers */
	_Atomic uint32_t total;
	_Atomic bool growing;
	_Atomic bool capped;
	_Atomic bool ran_out;   /* an allocation failed at the limit since the last rebalance */
	_Atomic bool wake_due;  /* a worker got -EAGAIN, and waits for the next rebalance */
	_Atomic bool is_giving; /* the control thread has briefly taken the free stack */
	_Atomic uint64_t unusable_spare; /* spare bytes that held no whole block last time */
	struct timer retry;              /* re-enables growth after a failure */
	struct pool *pool;
	const struct pool_size *size;
	int node;
	alignas(CACHE_LINE) _Atomic uint32_t quota_used[POOL_ACCOUNTS];
	_Atomic uint64_t quota_waiters; /* bitmap of workers that wait for quota */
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

static inline bool pool_at_limit(const struct pool *pool)
{
	return pool->max_bytes - pool->bytes < HUGE_PAGE;
}

/* Push a buffer on the store's free stack. */
void store_push(struct pool_store *store, uint32_t buffer);
/* Send POOL_SIGNAL_AVAILABLE to the workers in a bitmap, and clear the bitmap. */
void pool_wake(const struct pool *pool, _Atomic uint64_t *workers);

/*
 * The free bytes that other stores could give @p taker, if those lie in whole blocks. @p ran_out is
 * false if the taker only wants larger quotas. Any thread may call this.
 */
uint64_t pool_spare_bytes(const struct pool_store *taker, bool ran_out);

#endif
