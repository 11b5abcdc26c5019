/*
 * The control thread's side of the buffer pool: creates it, grows it, and moves free blocks between
 * stores. A block keeps its address when it moves, so peers' mappings and MRs stay valid.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "mempool/pool_store.h"

#define RETRY_MS           500U
#define REBALANCE_PAUSE_MS 10U /* limits rebalancing, which every free may request */

static void wake_all(struct pool_store *store)
{
	pool_wake(store->pool, &store->waiters);
	pool_wake(store->pool, &store->quota_waiters);
}

static uint32_t buffers_per_block(const struct pool_store *store)
{
	return BLOCK_BYTES / store->size->bytes;
}

static void assign_block(struct pool_store *store, uint32_t block)
{
	const uint32_t pages = store->size->bytes / SMALL_PAGE;

	store->pool->blocks[block].store = store;
	store->total += buffers_per_block(store);
	for (uint32_t i = buffers_per_block(store); i-- > 0;) {
		store->pool->buffers[block * BLOCK_PAGES + i * pages].tag = 0;
		store_push(store, block * BLOCK_PAGES + i * pages);
	}
}

/* ---- Growing ---- */

static int add_chunk(struct pool_store *store, uint64_t bytes, struct weft_error *error)
{
	struct pool *pool = store->pool;
	const uint32_t first = (uint32_t)(pool->bytes / BLOCK_BYTES);
	const uint32_t count = (uint32_t)(bytes / BLOCK_BYTES);
	void *base;
	const int status = region_alloc(pool->regions, bytes, store->node, true, &base, error);

	if (status)
		return status;
	for (uint32_t i = 0; i < count; i++)
		pool->blocks[first + i] = (struct pool_block){
			.base = (uint8_t *)base + (size_t)i * BLOCK_BYTES, .store = store};
	pool->chunks[pool->chunk_count] = (struct pool_chunk){
		.base = (uintptr_t)base, .length = bytes, .first_page = first * BLOCK_PAGES};
	pool->lowest = MIN_OF(pool->lowest, (uintptr_t)base);
	pool->chunk_count++;
	for (uint32_t i = count; i-- > 0;)
		assign_block(store, first + i);
	/*
	 * Update the size last: a worker that sees the pool at its limit must see all its buffers.
	 */
	pool->bytes += bytes;
	return 0;
}

/* Allow growth again: the shortage of descriptors or hugepages may have passed. */
static void allow_growth(struct timer *timer)
{
	struct pool_store *store = CONTAINER_OF(timer, struct pool_store, retry);

	store->capped = false;
	wake_all(store);
}

/* Double the store, which keeps the number of regions, and so of descriptors, low. */
static void grow_store(struct pool_store *store)
{
	const struct pool *pool = store->pool;
	const uint64_t room = (pool->max_bytes - pool->bytes) / HUGE_PAGE * HUGE_PAGE;
	uint64_t bytes = MIN_OF(ROUND_UP(store_bytes(store), HUGE_PAGE), room);
	struct weft_error error = {{0}};

	while (bytes && add_chunk(store, bytes, &error) != 0)
		bytes = bytes / 2 / HUGE_PAGE * HUGE_PAGE;
	if (room && !bytes) {
		REACTOR_LOG(pool->control, WEFT_LOG_WARNING, "the pool cannot grow: %s",
		            error.text);
		reactor_start_timer(pool->control, &store->retry, RETRY_MS);
	}
	store->capped = bytes == 0;
	store->growing = false;
	wake_all(store);
}

/* ---- Moving blocks ---- */

/*
 * The most blocks that @p giver can spare. If @p taker only wants larger quotas, @p giver keeps
 * three times the taker's size, or two stores with quotas would take from each other for ever.
 */
static uint32_t spare_blocks(const struct pool_store *giver, const struct pool_store *taker,
                             bool ran_out)
{
	const int32_t free = giver->free;
	const uint32_t blocks = (uint32_t)(store_bytes(giver) / BLOCK_BYTES);
	const uint32_t thrice = 3 * (uint32_t)(store_bytes(taker) / BLOCK_BYTES);
	const uint32_t kept = MAX_OF(giver->size->min_blocks, ran_out ? 0 : thrice);

	if (giver == taker || giver->waiters || free <= 0 || blocks <= kept)
		return 0;
	return MIN_OF((uint32_t)((uint64_t)free * giver->size->bytes / BLOCK_BYTES), blocks - kept);
}

uint64_t pool_spare_bytes(const struct pool_store *taker, bool ran_out)
{
	uint64_t blocks = 0;

	for (uint32_t i = 0; i < taker->pool->store_count; i++)
		blocks += spare_blocks(taker->pool->stores[i], taker, ran_out);
	return blocks * BLOCK_BYTES;
}

/* Whether some block seems entirely free. This avoids emptying the store's stack for nothing. */
static bool has_free_block(const struct pool_store *store)
{
	const struct pool *pool = store->pool;
	const uint32_t pages = store->size->bytes / SMALL_PAGE;

	for (uint32_t block = 0; block < pool->bytes / BLOCK_BYTES; block++) {
		const struct pool_buffer *buffers = &pool->buffers[(size_t)block * BLOCK_PAGES];
		uint32_t page = 0;

		if (pool->blocks[block].store != store)
			continue;
		while (page < BLOCK_PAGES && buffer_state(&buffers[page]) == BUFFER_STORED)
			page += pages;
		if (page == BLOCK_PAGES)
			return true;
	}
	return false;
}

/* Take the whole free stack, count its buffers by block, and return its top buffer. */
static uint32_t take_stack(struct pool_store *store)
{
	const struct pool *pool = store->pool;
	uint64_t top = store->top;
	int32_t count = 0;

	while (!atomic_compare_exchange_weak(&store->top, &top, store_next_top(top, NO_BUFFER)))
		continue;
	for (uint32_t at = (uint32_t)top; at != NO_BUFFER; at = pool->buffers[at].below, count++)
		pool->blocks[at / BLOCK_PAGES].found_free++;
	store->free -= count;
	return (uint32_t)top;
}

/* Move blocks whose buffers are all free to another store, at most @p most. Returns how many. */
static uint32_t move_blocks(struct pool_store *giver, struct pool_store *taker, uint32_t most)
{
	const struct pool *pool = giver->pool;
	const uint32_t block_count = (uint32_t)(pool->bytes / BLOCK_BYTES);
	uint32_t moved = 0;
	uint32_t next;

	giver->is_giving = true;
	next = take_stack(giver);
	/* Clear `found_free` in every block that stays. */
	for (struct pool_block *block = pool->blocks; block < pool->blocks + block_count; block++)
		if (block->found_free == buffers_per_block(giver) && moved < most)
			moved++;
		else
			block->found_free = 0;
	for (uint32_t at = next; at != NO_BUFFER; at = next) {
		next = pool->buffers[at].below;
		if (pool->blocks[at / BLOCK_PAGES].found_free)
			buffer_set_state(&pool->buffers[at], BUFFER_ABSENT);
		else
			store_push(giver, at);
	}
	giver->total -= moved * buffers_per_block(giver);
	giver->is_giving = false;
	wake_all(giver);
	for (uint32_t block = 0; block < block_count; block++) {
		if (pool->blocks[block].found_free)
			assign_block(taker, block);
		pool->blocks[block].found_free = 0;
	}
	return moved;
}

/* Take up to @p most blocks from stores on the taker's NUMA node, or else on the other nodes. */
static uint32_t take_blocks(struct pool_store *taker, bool ran_out, bool is_local, uint32_t most)
{
	const struct pool *pool = taker->pool;
	uint32_t gained = 0;

	for (uint32_t i = 0; i < pool->store_count && gained < most; i++) {
		struct pool_store *giver = pool->stores[i];
		const uint32_t spare = spare_blocks(giver, taker, ran_out);

		if ((giver->node == taker->node) == is_local && spare && has_free_block(giver))
			gained += move_blocks(giver, taker, MIN_OF(spare, most - gained));
	}
	return gained;
}

/* Take blocks from other stores, at most doubling @p taker. Returns whether it gained any. */
static bool take_from_others(struct pool_store *taker, bool ran_out)
{
	const uint32_t most = (uint32_t)(store_bytes(taker) / BLOCK_BYTES);

	return take_blocks(taker, ran_out, true, most) || take_blocks(taker, ran_out, false, most);
}

static void set_pressure(struct pool *pool, bool under_pressure)
{
	if (atomic_exchange(&pool->under_pressure, under_pressure) || !under_pressure)
		return;
	for (uint32_t i = 0; i < pool->worker_count; i++)
		reactor_signal(pool->workers[i], POOL_SIGNAL_SPILL);
}

/* Whether any other store is above its minimum size, so could give blocks once they are free. */
static bool others_could_give(const struct pool_store *taker)
{
	for (uint32_t i = 0; i < taker->pool->store_count; i++) {
		const struct pool_store *giver = taker->pool->stores[i];

		if (giver != taker && store_bytes(giver) / BLOCK_BYTES > giver->size->min_blocks)
			return true;
	}
	return false;
}

static void rebalance(struct timer *pause)
{
	struct pool *pool = CONTAINER_OF(pause, struct pool, rebalance_pause);
	bool under_pressure = false;
	bool gained_any = false;

	if (!atomic_exchange(&pool->rebalance_due, false))
		return;
	/* No block is taken from a store that has waiters, so first wake those who can go on. */
	for (uint32_t i = 0; i < pool->store_count; i++)
		if (pool->stores[i]->free > 0)
			pool_wake(pool, &pool->stores[i]->waiters);
	for (uint32_t i = 0; i < pool->store_count; i++) {
		struct pool_store *store = pool->stores[i];
		const bool wake_due = atomic_exchange(&store->wake_due, false);
		const bool ran_out = (atomic_exchange(&store->ran_out, false) || store->waiters) &&
		                     (store->capped || pool_at_limit(pool));
		const bool gained =
			(ran_out || store->quota_waiters) && take_from_others(store, ran_out);

		store->unusable_spare = ran_out && !gained ? pool_spare_bytes(store, true) : 0;
		under_pressure |= ran_out && !gained && others_could_give(store);
		gained_any |= gained;
		if (gained || wake_due)
			wake_all(store);
	}
	/* Run again: a block freed during this pass did not request a rebalance. */
	if (under_pressure && !pool->under_pressure)
		pool->rebalance_due = true;
	set_pressure(pool, under_pressure);
	if (!gained_any || pool->rebalance_due)
		reactor_start_timer(pool->control, pause, REBALANCE_PAUSE_MS);
}

void pool_grow(struct pool *pool)
{
	for (uint32_t i = 0; i < pool->store_count; i++)
		if (pool->stores[i]->growing)
			grow_store(pool->stores[i]);
	if (!timer_running(&pool->rebalance_pause))
		rebalance(&pool->rebalance_pause);
}

/* ---- Set-up ---- */

void pool_init(struct pool *pool, struct region_table *regions, struct reactor *control,
               uint64_t max_bytes)
{
	*pool = (struct pool){.blocks = calloc(max_bytes / BLOCK_BYTES, sizeof(*pool->blocks)),
	                      .buffers = calloc(max_bytes / SMALL_PAGE, sizeof(*pool->buffers)),
	                      .lowest = UINTPTR_MAX,
	                      .regions = regions,
	                      .control = control,
	                      .max_bytes = max_bytes};
	timer_init(&pool->rebalance_pause, rebalance);
}

void pool_fini(struct pool *pool)
{
	for (uint32_t i = 0; i < pool->store_count; i++)
		free(pool->stores[i]);
	free(pool->buffers);
	free(pool->blocks);
}

static int find_store(struct pool *pool, const struct pool_size *size, int node,
                      struct pool_store **found, struct weft_error *error)
{
	const uint64_t first_bytes = (uint64_t)size->min_blocks * BLOCK_BYTES;
	struct pool_store *store;

	for (uint32_t i = 0; i < pool->store_count; i++) {
		*found = pool->stores[i];
		if ((*found)->node == node && (*found)->size == size)
			return 0;
	}
	if (pool->bytes + first_bytes > pool->max_bytes)
		return FAIL(error, -EINVAL,
		            "pool_max_bytes is %" PRIu64 "; give at least 8 MiB for each NUMA node",
		            pool->max_bytes);
	store = aligned_alloc(CACHE_LINE, sizeof(*store));
	if (!store)
		return FAIL(error, -ENOMEM, "out of memory for the buffer pool");
	*store = (struct pool_store){.top = NO_BUFFER, .pool = pool, .size = size, .node = node};
	timer_init(&store->retry, allow_growth);
	*found = pool->stores[pool->store_count++] = store;
	return add_chunk(store, first_bytes, error);
}

int pool_cache_init(struct pool_cache *cache, struct pool *pool, struct reactor *reactor, int node,
                    struct weft_error *error)
{
	int status = 0;

	if (!pool->blocks || !pool->buffers)
		return FAIL(error, -ENOMEM, "out of memory; lower pool_max_bytes");
	*cache = (struct pool_cache){.pool = pool, .worker = pool->worker_count};
	pool->workers[pool->worker_count++] = reactor;
	for (uint32_t i = 0; i < POOL_SIZES && !status; i++)
		status = find_store(pool, &pool_sizes[i], node, &cache->sizes[i].store, error);
	return status;
}
