/* The workers' side of the buffer pool: allocating and freeing through per-worker caches. */
#include <errno.h>

#include "mempool/pool_store.h"

const struct pool_size pool_sizes[POOL_SIZES] = {
	{4U << 10, POOL_CACHE_SLOTS, 2},
	{64U << 10, 8, 2},
	{WEFT_MAX_MESSAGE, 2, 4},
};

void store_push(struct pool_store *store, uint32_t buffer)
{
	struct pool_buffer *pushed = &store->pool->buffers[buffer];
	uint64_t top = store->top;

	buffer_set_state(pushed, BUFFER_STORED);
	do
		atomic_store_explicit(&pushed->below, (uint32_t)top, memory_order_relaxed);
	while (!atomic_compare_exchange_weak(&store->top, &top, store_next_top(top, buffer)));
	store->free++;
}

static uint32_t store_pop(struct pool_store *store)
{
	struct pool_buffer *buffers = store->pool->buffers;
	uint64_t top = store->top;

	do
		if ((uint32_t)top == NO_BUFFER)
			return NO_BUFFER;
	while (!atomic_compare_exchange_weak(&store->top, &top,
	                                     store_next_top(top, buffers[(uint32_t)top].below)));
	store->free--;
	buffer_set_state(&buffers[(uint32_t)top], BUFFER_CACHED);
	return (uint32_t)top;
}

void pool_wake(const struct pool *pool, _Atomic uint64_t *workers)
{
	if (!*workers)
		return;
	for (uint64_t left = atomic_exchange(workers, 0); left; left &= left - 1)
		reactor_signal(pool->workers[__builtin_ctzll(left)], POOL_SIGNAL_AVAILABLE);
}

static void ask_to_grow(const struct pool *pool, struct pool_store *store)
{
	if (!store->capped && !atomic_exchange(&store->growing, true))
		reactor_signal(pool->control, POOL_SIGNAL_GROW);
}

static void ask_to_rebalance(struct pool *pool)
{
	if (!pool->rebalance_due && !atomic_exchange(&pool->rebalance_due, true))
		reactor_signal(pool->control, POOL_SIGNAL_GROW);
}

static void refill(const struct pool *pool, struct pool_size_cache *size_cache)
{
	struct pool_store *store = size_cache->store;
	const uint32_t wanted = pool->under_pressure ? 1 : store->size->cached / 2;
	uint32_t buffer;

	while (size_cache->count < wanted && (buffer = store_pop(store)) != NO_BUFFER)
		size_cache->buffers[size_cache->count++] = buffer;
	/* Ask to grow early, so that steadily rising demand never has to wait. */
	if (!size_cache->count || store->free < (int32_t)(store->total / 4))
		ask_to_grow(pool, store);
}

static void notify_freed(struct pool_store *store)
{
	pool_wake(store->pool, &store->waiters);
	if (UNLIKELY(store->pool->under_pressure))
		ask_to_rebalance(store->pool);
}

static void spill(struct pool_size_cache *size_cache, uint32_t keep)
{
	if (size_cache->count <= keep)
		return;
	while (size_cache->count > keep)
		store_push(size_cache->store, size_cache->buffers[--size_cache->count]);
	notify_freed(size_cache->store);
}

void pool_cache_spill(struct pool_cache *cache)
{
	for (uint32_t i = 0; i < POOL_SIZES; i++)
		spill(&cache->sizes[i], 0);
}

/* The pool cannot grow, so ask to rebalance. Returns -EAGAIN if that is likely to help. */
static int ask_other_sizes(struct pool_store *store)
{
	const bool is_likely = pool_spare_bytes(store, true) > store->unusable_spare;

	store->ran_out = true;
	if (is_likely)
		store->wake_due = true;
	ask_to_rebalance(store->pool);
	return is_likely ? -EAGAIN : -ENOBUFS;
}

/* The store is empty: register for a wake-up, and have the other workers spill their caches. */
static COLD int wait_for_buffer(struct pool_cache *cache, struct pool_size_cache *size_cache)
{
	const struct pool *pool = cache->pool;
	struct pool_store *store = size_cache->store;
	const uint64_t me = UINT64_C(1) << cache->worker;
	const bool known = atomic_fetch_or(&store->waiters, me) & me;
	/* Read before the retry: if true, the control thread will refill the store and wake us. */
	const bool will_fill = store->is_giving || !(store->capped || pool_at_limit(pool));

	/* Retry, since a buffer that was freed before our bit was set woke nobody. */
	refill(pool, size_cache);
	if (size_cache->count)
		return 0;
	for (uint32_t i = 0; i < pool->worker_count && !known; i++)
		if (i != cache->worker)
			reactor_signal(pool->workers[i], POOL_SIGNAL_SPILL);
	if (will_fill || store->is_giving)
		return -EAGAIN;
	pool_cache_spill(cache);
	return ask_other_sizes(store);
}

/* Make sure that the cache holds a buffer. Returns zero or pool_alloc()'s error. */
static int ensure_cached(struct pool_cache *cache, struct pool_size_cache *size_cache)
{
	if (LIKELY(size_cache->count))
		return 0;
	refill(cache->pool, size_cache);
	return size_cache->count ? 0 : wait_for_buffer(cache, size_cache);
}

static size_t size_for(uint32_t length)
{
	size_t size = 0;

	while (length > pool_sizes[size].bytes)
		size++;
	return size;
}

uint32_t pool_buffer_bytes(uint32_t length)
{
	return pool_sizes[size_for(length)].bytes;
}

bool pool_may_ever_give(const struct pool_cache *cache, uint32_t count, uint32_t length)
{
	const struct pool *pool = cache->pool;
	const struct pool_store *store = cache->sizes[size_for(length)].store;
	uint64_t most = pool->max_bytes / HUGE_PAGE * HUGE_PAGE;

	for (uint32_t i = 0; i < pool->store_count; i++)
		if (pool->stores[i] != store)
			most -= (uint64_t)pool->stores[i]->size->min_blocks * BLOCK_BYTES;
	return count <= most / store->size->bytes;
}

static uint8_t *address_of(const struct pool *pool, uint32_t page)
{
	return pool->blocks[page / BLOCK_PAGES].base + (size_t)(page % BLOCK_PAGES) * SMALL_PAGE;
}

static struct pool_store *store_of(const struct pool *pool, uint32_t page)
{
	return atomic_load_explicit(&pool->blocks[page / BLOCK_PAGES].store, memory_order_relaxed);
}

struct pool_buffer *pool_buffer_of(const struct pool *pool, uint32_t page)
{
	return &pool->buffers[page & ~(store_of(pool, page)->size->bytes / SMALL_PAGE - 1)];
}

static ALWAYS_INLINE struct pool_buffer *take(struct pool_cache *cache,
                                              struct pool_size_cache *size_cache, void **buffer)
{
	const uint32_t number = size_cache->buffers[--size_cache->count];
	struct pool_buffer *taken = &cache->pool->buffers[number];

	buffer_set_state(taken, BUFFER_ALLOCATED);
	atomic_store_explicit(&taken->owner, (uint8_t)cache->worker, memory_order_relaxed);
	cache->taken++;
	*buffer = address_of(cache->pool, number);
	return taken;
}

int pool_alloc(struct pool_cache *cache, uint64_t length, void **buffer)
{
	struct pool_size_cache *size_cache;
	int status;

	if (length > WEFT_MAX_MESSAGE)
		return -EMSGSIZE;
	size_cache = &cache->sizes[size_for((uint32_t)length)];
	status = ensure_cached(cache, size_cache);
	if (status)
		return status;
	take(cache, size_cache, buffer)->tag = 0;
	return 0;
}

int pool_free(struct pool_cache *cache, void *buffer)
{
	const struct pool *pool = cache->pool;
	const uint32_t number = pool_page_at(pool, buffer);
	struct pool_buffer *freed;
	struct pool_store *store;
	struct pool_size_cache *size_cache;

	if (number == POOL_NO_PAGE || (uintptr_t)buffer % SMALL_PAGE)
		return -EINVAL;
	freed = &pool->buffers[number];
	if (buffer_state(freed) != BUFFER_ALLOCATED)
		return -EINVAL;
	/* These loads pair with the release stores in mem_ref.c. */
	if (UNLIKELY(freed->owner_uses | freed->other_uses))
		return -EBUSY;
	buffer_set_state(freed, BUFFER_CACHED);
	cache->taken--;
	store = store_of(pool, number);
	size_cache = &cache->sizes[store->size - pool_sizes];
	if (UNLIKELY(size_cache->store != store)) {
		store_push(store, number);
		notify_freed(store);
		return 0;
	}
	size_cache->buffers[size_cache->count++] = number;
	if (UNLIKELY(store->waiters || pool->under_pressure))
		spill(size_cache, 0);
	else if (UNLIKELY(size_cache->count == store->size->cached))
		spill(size_cache, size_cache->count / 2);
	return 0;
}

static bool charge_quota(struct pool_store *store, struct pool_quota quota)
{
	const uint32_t part = MAX_OF(store->total / quota.divisor, 1U);
	uint32_t quota_used = store->quota_used[quota.account];

	do
		if (quota_used >= part)
			return false;
	while (!atomic_compare_exchange_weak(&store->quota_used[quota.account], &quota_used,
	                                     quota_used + 1));
	return true;
}

/* Quotas grow with the store. Most such growth stays unused, so it stops at 3/4 of the limit. */
static void ask_for_larger_quotas(struct pool *pool, struct pool_store *store)
{
	if (pool->bytes + store_bytes(store) <= pool->max_bytes / 4 * 3)
		ask_to_grow(pool, store);
	else if (pool_spare_bytes(store, false))
		ask_to_rebalance(pool);
}

int pool_alloc_quota(struct pool_cache *cache, struct pool_quota quota, uint32_t length,
                     void **buffer)
{
	struct pool_size_cache *size_cache = &cache->sizes[size_for(length)];
	struct pool_store *store = size_cache->store;
	const int status = ensure_cached(cache, size_cache);

	if (status)
		return status;
	if (!charge_quota(store, quota)) {
		store->quota_waiters |= UINT64_C(1) << cache->worker;
		ask_for_larger_quotas(cache->pool, store);
		/* Retry, since a buffer that was freed before our bit was set woke nobody. */
		if (!charge_quota(store, quota))
			return -EAGAIN;
	}
	(void)take(cache, size_cache, buffer);
	return 0;
}

void pool_free_quota(struct pool_cache *cache, uint32_t account, uint32_t length, void *buffer)
{
	struct pool_store *store = cache->sizes[size_for(length)].store;

	store->quota_used[account]--;
	(void)pool_free(cache, buffer);
	pool_wake(cache->pool, &store->quota_waiters);
}
