/*
 * A snapshot is the rows and counters that the control thread collects from all workers for one
 * request. It is collected by cross-thread messages, so no thread ever blocks on another.
 */
#ifndef WEFT_ADMIN_SNAPSHOT_H
#define WEFT_ADMIN_SNAPSHOT_H

#include "engine/admin/inspect.h"

#define SNAPSHOT_TIMEOUT_MS 2000U /* for a worker to return one batch */

struct snapshot {
	struct weft_engine *engine;
	void (*done)(struct snapshot *snapshot); /* never called from within snapshot_begin() */
	uint32_t topics;
	bool verbose; /* for the report that is made from this snapshot */
	struct timer timer;
	struct worker_query *queries[WEFT_MAX_WORKERS];

	/* The result, which is valid until snapshot_end(). */
	uint64_t missing; /* a bit for each worker that has not returned its last batch */
	struct row *rows;
	size_t count;
	size_t capacity;
	uint64_t omitted; /* pending operations that have no row */
	bool out_of_memory;
	/* A missing worker keeps the counters of an earlier snapshot, so that sums do not fall. */
	struct weft_stats stats[WEFT_MAX_WORKERS];
};

typedef int row_order_fn(const void *a, const void *b);

void snapshot_init(struct snapshot *snapshot, struct weft_engine *engine,
                   void (*done)(struct snapshot *snapshot));
/* Query every worker. `done` is called when each has answered or timed out. */
void snapshot_begin(struct snapshot *snapshot, uint32_t topics);
/* Append a copy of @p row. If that fails, `out_of_memory` is set. */
void snapshot_add_row(struct snapshot *snapshot, const struct row *row);
void snapshot_sort(struct snapshot *snapshot, row_order_fn *order);
/* Free the rows. If workers have yet to answer, `done` is not called. */
void snapshot_end(struct snapshot *snapshot);
/* Free the queries. Call this only when no cross-thread message can be delivered any more. */
void snapshot_fini(struct snapshot *snapshot);

#endif
