/*
 * Buffers of a few sizes in shared regions. Each NUMA node has a store of each size, and each
 * worker a cache in front of its node's stores. The control thread does the growing.
 */
#ifndef WEFT_MEMPOOL_POOL_H
#define WEFT_MEMPOOL_POOL_H

#include "mempool/base/reactor.h"
#include "mempool/region.h"

#define POOL_SIZES       3U
#define POOL_CACHE_SLOTS 64U
#define POOL_TENANTS     32U
#define POOL_NODE_BYTES  (8U << 20) /* what each node starts with */

/* Reactor signals. The lower bits are the engine's. */
#define POOL_SIGNAL_GROW      (1U << 29) /* to the control thread: call pool_grow() */
#define POOL_SIGNAL_SPILL     (1U << 30) /* to a worker: call pool_cache_spill() */
#define POOL_SIGNAL_AVAILABLE (1U << 31) /* to a worker whose pool_alloc() failed */

struct pool_store;
struct pool_chunk;

struct pool {
	struct region_table *regions;
	struct reactor *control;
	uint64_t max_bytes;
	_Atomic uint64_t bytes;
	struct pool_chunk *chunks;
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
	struct region_view last_freed;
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

/* -EAGAIN while growing, -ENOBUFS at the cap: POOL_SIGNAL_AVAILABLE follows both. */
int pool_alloc(struct pool_cache *cache, uint64_t length, void **buffer);
int pool_free(struct pool_cache *cache, void *buffer);

struct pool_terms {
	uint32_t tenant;
	uint32_t among; /* it gets this part of the buffers of each size */
};

/* The same for a tenant, which gets -EAGAIN beyond its part. */
int pool_lease(struct pool_cache *cache, struct pool_terms terms, uint32_t length, void **buffer);
/* On the same worker. */
void pool_end_lease(struct pool_cache *cache, uint32_t tenant, uint32_t length, void *buffer);

void pool_cache_spill(struct pool_cache *cache);
void pool_grow(struct pool *pool);

#endif
