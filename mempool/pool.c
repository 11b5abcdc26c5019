/*
 * A store is a lock-free stack of buffer numbers. rte_mempool would keep pointers beside the
 * buffers, where peers read them, and its shared ring stalls everyone behind a preempted worker.
 */
#include "mempool/pool.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#define NO_BUFFER UINT32_MAX
#define RETRY_MS  500U

static const struct pool_size {
	uint32_t bytes;
	uint32_t cached;
	uint32_t first_chunk;
} sizes[POOL_SIZES] = {
	{4U << 10, POOL_CACHE_SLOTS, HUGE_PAGE},
	{64U << 10, 8, HUGE_PAGE},
	{WEFT_MAX_MESSAGE, 2, 2 * HUGE_PAGE},
};

struct pool_buffer {
	void *addr;
	_Atomic uint32_t below; /* on the stack */
	_Atomic bool allocated;
};

struct pool_store {
	/* A buffer number, under a count of changes that keeps an old compare from passing. */
	alignas(CACHE_LINE) _Atomic uint64_t top;
	_Atomic int32_t free;
	alignas(CACHE_LINE) _Atomic uint64_t starving; /* a bit for each worker */
	_Atomic uint32_t total;
	_Atomic bool growing;
	_Atomic bool capped;
	struct timer retry; /* the control thread's */
	const struct pool *pool;
	const struct pool_size *size;
	struct pool_buffer *buffers;
	int node;
	alignas(CACHE_LINE) _Atomic uint32_t leased[POOL_TENANTS];
	_Atomic uint64_t awaiting_lease; /* a bit for each worker */
};

struct pool_chunk {
	struct pool_chunk *next;
	struct pool_store *store;
	uint32_t first;
};

static uint64_t next_top(uint64_t top, uint32_t buffer)
{
	return ((top >> 32) + 1) << 32 | buffer;
}

static void store_push(struct pool_store *store, uint32_t buffer)
{
	uint64_t top = store->top;

	do
		atomic_store_explicit(&store->buffers[buffer].below, (uint32_t)top,
		                      memory_order_relaxed);
	while (!atomic_compare_exchange_weak(&store->top, &top, next_top(top, buffer)));
	store->free++;
}

static uint32_t store_pop(struct pool_store *store)
{
	uint64_t top = store->top;

	do
		if ((uint32_t)top == NO_BUFFER)
			return NO_BUFFER;
	while (!atomic_compare_exchange_weak(&store->top, &top,
	                                     next_top(top, store->buffers[(uint32_t)top].below)));
	store->free--;
	return (uint32_t)top;
}

static void wake(const struct pool *pool, _Atomic uint64_t *workers)
{
	if (!*workers)
		return;
	for (uint64_t left = atomic_exchange(workers, 0); left; left &= left - 1)
		reactor_signal(pool->workers[__builtin_ctzll(left)], POOL_SIGNAL_AVAILABLE);
}

static void wake_all(const struct pool *pool, struct pool_store *store)
{
	wake(pool, &store->starving);
	wake(pool, &store->awaiting_lease);
}

/* What stopped the growth, such as a lack of descriptors or of hugepages, may have passed. */
static void allow_growth(struct timer *timer)
{
	struct pool_store *store = CONTAINER_OF(timer, struct pool_store, retry);

	store->capped = false;
	wake_all(store->pool, store);
}

static int add_chunk(struct pool *pool, struct pool_store *store, uint64_t bytes,
                     struct weft_error *error)
{
	const uint32_t count = (uint32_t)(bytes / store->size->bytes);
	struct pool_chunk *chunk = malloc(sizeof(*chunk));
	void *base;
	int status;

	if (!chunk)
		return FAIL(error, -ENOMEM, "out of memory; free some");
	*chunk = (struct pool_chunk){.next = pool->chunks, .store = store, .first = store->total};
	status = region_alloc(pool->regions, bytes, store->node, chunk, &base, error);
	if (status) {
		free(chunk);
		return status;
	}
	pool->chunks = chunk;
	/* In this order, for pool_may_ever_give(). */
	store->total += count;
	pool->bytes += bytes;
	for (uint32_t i = count; i-- > 0;) {
		store->buffers[chunk->first + i].addr =
			(uint8_t *)base + (size_t)i * store->size->bytes;
		store_push(store, chunk->first + i);
	}
	return 0;
}

void pool_init(struct pool *pool, struct region_table *regions, struct reactor *control,
               uint64_t max_bytes)
{
	*pool = (struct pool){.regions = regions, .control = control, .max_bytes = max_bytes};
}

void pool_fini(struct pool *pool)
{
	while (pool->chunks) {
		struct pool_chunk *chunk = pool->chunks;

		pool->chunks = chunk->next;
		free(chunk);
	}
	for (uint32_t i = 0; i < pool->store_count; i++) {
		free(pool->stores[i]->buffers);
		free(pool->stores[i]);
	}
}

static int find_store(struct pool *pool, const struct pool_size *size, int node,
                      struct pool_store **found, struct weft_error *error)
{
	struct pool_store *store;

	for (uint32_t i = 0; i < pool->store_count; i++) {
		*found = pool->stores[i];
		if ((*found)->node == node && (*found)->size == size)
			return 0;
	}
	if (pool->bytes + size->first_chunk > pool->max_bytes)
		return FAIL(error, -EINVAL,
		            "pool_max_bytes is %" PRIu64 "; give at least 8 MiB for each NUMA node",
		            pool->max_bytes);
	store = aligned_alloc(CACHE_LINE, sizeof(*store));
	if (!store)
		return FAIL(error, -ENOMEM, "out of memory; free some");
	*store = (struct pool_store){.top = NO_BUFFER, .pool = pool, .size = size, .node = node};
	timer_init(&store->retry, allow_growth);
	*found = pool->stores[pool->store_count++] = store;
	store->buffers = calloc(pool->max_bytes / size->bytes, sizeof(*store->buffers));
	if (!store->buffers)
		return FAIL(error, -ENOMEM, "out of memory; lower pool_max_bytes");
	return add_chunk(pool, store, size->first_chunk, error);
}

int pool_cache_init(struct pool_cache *cache, struct pool *pool, struct reactor *reactor, int node,
                    struct weft_error *error)
{
	int status = 0;

	*cache = (struct pool_cache){.pool = pool, .worker = pool->worker_count};
	pool->workers[pool->worker_count++] = reactor;
	for (uint32_t i = 0; i < POOL_SIZES && !status; i++)
		status = find_store(pool, &sizes[i], node, &cache->shelves[i].store, error);
	return status;
}

/* Doubling keeps the regions, each of which holds a descriptor, few. */
static void grow_store(struct pool *pool, struct pool_store *store)
{
	const uint64_t room = (pool->max_bytes - pool->bytes) / HUGE_PAGE * HUGE_PAGE;
	uint64_t bytes = MIN_OF((uint64_t)store->total * store->size->bytes, room);
	struct weft_error error = {{0}};

	while (bytes && add_chunk(pool, store, bytes, &error) != 0)
		bytes = bytes / 2 / HUGE_PAGE * HUGE_PAGE;
	if (room && !bytes) {
		REACTOR_LOG(pool->control, WEFT_LOG_WARNING, "the pool cannot grow: %s",
		            error.text);
		reactor_start_timer(pool->control, &store->retry, RETRY_MS);
	}
	store->capped = bytes == 0;
	store->growing = false;
	wake_all(pool, store);
}

void pool_grow(struct pool *pool)
{
	for (uint32_t i = 0; i < pool->store_count; i++)
		if (pool->stores[i]->growing)
			grow_store(pool, pool->stores[i]);
}

static void ask_to_grow(const struct pool *pool, struct pool_store *store)
{
	if (!store->capped && !atomic_exchange(&store->growing, true))
		reactor_signal(pool->control, POOL_SIGNAL_GROW);
}

static void refill(const struct pool *pool, struct pool_shelf *shelf)
{
	struct pool_store *store = shelf->store;
	uint32_t buffer;

	while (shelf->count < store->size->cached / 2 && (buffer = store_pop(store)) != NO_BUFFER)
		shelf->buffers[shelf->count++] = buffer;
	/* Start early, so that a steady rise in use never has to wait. */
	if (!shelf->count || store->free < (int32_t)(store->total / 4))
		ask_to_grow(pool, store);
}

static bool is_at_its_cap(const struct pool *pool)
{
	return pool->max_bytes - pool->bytes < HUGE_PAGE;
}

static COLD int starve(const struct pool_cache *cache, struct pool_shelf *shelf)
{
	const struct pool *pool = cache->pool;
	const uint64_t me = UINT64_C(1) << cache->worker;
	const bool known = atomic_fetch_or(&shelf->store->starving, me) & me;

	/* A buffer that came back before the bit was set woke nobody. */
	refill(pool, shelf);
	if (shelf->count)
		return 0;
	for (uint32_t i = 0; i < pool->worker_count && !known; i++)
		if (i != cache->worker)
			reactor_signal(pool->workers[i], POOL_SIGNAL_SPILL);
	return shelf->store->capped || is_at_its_cap(pool) ? -ENOBUFS : -EAGAIN;
}

/* Zero if the shelf has a buffer now. */
static int stock(const struct pool_cache *cache, struct pool_shelf *shelf)
{
	if (LIKELY(shelf->count))
		return 0;
	refill(cache->pool, shelf);
	return shelf->count ? 0 : starve(cache, shelf);
}

static size_t size_for(uint32_t length)
{
	size_t size = 0;

	while (length > sizes[size].bytes)
		size++;
	return size;
}

uint32_t pool_buffer_bytes(uint32_t length)
{
	return sizes[size_for(length)].bytes;
}

bool pool_may_ever_give(const struct pool_cache *cache, uint32_t count, uint32_t length)
{
	return !is_at_its_cap(cache->pool) ||
	       count <= cache->shelves[size_for(length)].store->total;
}

int pool_alloc(struct pool_cache *cache, uint64_t length, void **buffer)
{
	struct pool_shelf *shelf;
	struct pool_buffer *taken;
	int status;

	if (length > WEFT_MAX_MESSAGE)
		return -EMSGSIZE;
	shelf = &cache->shelves[size_for((uint32_t)length)];
	status = stock(cache, shelf);
	if (status)
		return status;
	taken = &shelf->store->buffers[shelf->buffers[--shelf->count]];
	atomic_store_explicit(&taken->allocated, true, memory_order_relaxed);
	cache->taken++;
	*buffer = taken->addr;
	return 0;
}

static void spill(const struct pool *pool, struct pool_shelf *shelf, uint32_t keep)
{
	if (shelf->count <= keep)
		return;
	while (shelf->count > keep)
		store_push(shelf->store, shelf->buffers[--shelf->count]);
	wake(pool, &shelf->store->starving);
}

void pool_cache_spill(struct pool_cache *cache)
{
	for (uint32_t i = 0; i < POOL_SIZES; i++)
		spill(cache->pool, &cache->shelves[i], 0);
}

int pool_free(struct pool_cache *cache, void *buffer)
{
	struct region_view *view = &cache->last_freed;
	const struct pool_chunk *chunk;
	struct pool_store *store;
	struct pool_shelf *shelf;
	uint32_t number;

	if (!region_find(cache->pool->regions, buffer, 1, view) || !view->pool_chunk)
		return -EINVAL;
	chunk = view->pool_chunk;
	store = chunk->store;
	number = chunk->first +
	         (uint32_t)(((uintptr_t)buffer - view->base) >> __builtin_ctz(store->size->bytes));
	if (!atomic_load_explicit(&store->buffers[number].allocated, memory_order_relaxed) ||
	    store->buffers[number].addr != buffer)
		return -EINVAL;
	atomic_store_explicit(&store->buffers[number].allocated, false, memory_order_relaxed);
	cache->taken--;
	shelf = &cache->shelves[store->size - sizes];
	if (UNLIKELY(shelf->store != store)) {
		store_push(store, number);
		wake(cache->pool, &store->starving);
		return 0;
	}
	shelf->buffers[shelf->count++] = number;
	if (UNLIKELY(store->starving))
		spill(cache->pool, shelf, 0);
	else if (UNLIKELY(shelf->count == store->size->cached))
		spill(cache->pool, shelf, shelf->count / 2);
	return 0;
}

static bool take_part(struct pool_store *store, struct pool_terms terms)
{
	const uint32_t part = MAX_OF(store->total / terms.among, 1U);
	uint32_t leased = store->leased[terms.tenant];

	do
		if (leased >= part)
			return false;
	while (!atomic_compare_exchange_weak(&store->leased[terms.tenant], &leased, leased + 1));
	return true;
}

/* Most of what is added for a larger part stays unused, and no size ever gives memory back. */
static bool may_grow_for_a_part(const struct pool *pool, const struct pool_store *store)
{
	return pool->bytes + (uint64_t)store->total * store->size->bytes <= pool->max_bytes / 4 * 3;
}

int pool_lease(struct pool_cache *cache, struct pool_terms terms, uint32_t length, void **buffer)
{
	struct pool_shelf *shelf = &cache->shelves[size_for(length)];
	struct pool_store *store = shelf->store;
	const int status = stock(cache, shelf);

	if (status)
		return status;
	if (!take_part(store, terms)) {
		store->awaiting_lease |= UINT64_C(1) << cache->worker;
		if (may_grow_for_a_part(cache->pool, store))
			ask_to_grow(cache->pool, store);
		/* A lease that ended before the bit was set woke nobody. */
		if (!take_part(store, terms))
			return -EAGAIN;
	}
	return pool_alloc(cache, length, buffer);
}

void pool_end_lease(struct pool_cache *cache, uint32_t tenant, uint32_t length, void *buffer)
{
	struct pool_store *store = cache->shelves[size_for(length)].store;

	store->leased[tenant]--;
	(void)pool_free(cache, buffer);
	wake(cache->pool, &store->awaiting_lease);
}
