/*
 * The RPCs of one worker that wait for a sink (a buffer to receive bulk data) or for room to send.
 *
 * Peers are hashed into buckets. A bucket may hold only half of the sinks, so a slow or flooding
 * peer cannot starve the others. An RPC never waits here while it holds a sink.
 */
#ifndef APPS_SELFTEST_QUEUE_H
#define APPS_SELFTEST_QUEUE_H

#include "base/list.h"

#include <weft/weft.h>

#define ST_BUCKETS 64U

/** An RPC's entry in the queue. */
struct st_waiter {
	struct list link;
	struct st_bucket *bucket;
	/*
	 * Try to proceed. Returns false to keep waiting; after true the waiter may already be
	 * freed.
	 */
	bool (*attempt)(struct st_waiter *waiter);
};

struct st_bucket {
	struct list waiting;
	/* sinks that this bucket's RPCs hold */
	uint32_t sinks;
	uint32_t requests; /* requests in service, counted by the responder */
};

struct st_queue {
	struct weft_worker *worker;
	uint32_t max_sinks;
	uint32_t sinks;
	uint32_t waiting;
	uint32_t next_bucket;
	struct st_bucket buckets[ST_BUCKETS];
};

void st_queue_init(struct st_queue *queue, struct weft_worker *worker, uint32_t max_sinks);
/** Return the bucket that @p peer hashes to. */
struct st_bucket *st_queue_bucket(struct st_queue *queue, struct weft_process peer);

/** Call the waiter's `attempt` now. If it returns false, queue the waiter for st_queue_resume(). */
void st_queue_submit(struct st_queue *queue, struct st_waiter *waiter);

/** Retry the waiters. Call after freeing a sink, and on WEFT_EVENT_CAN_SEND or _CAN_ALLOC. */
void st_queue_resume(struct st_queue *queue);

/** Allocate a sink from the pool. Returns NULL if the caller must wait for one. */
uint8_t *st_sink_alloc(struct st_queue *queue, struct st_bucket *bucket, uint32_t length);

/** Free *@p sink, unless it is NULL, and set it to NULL. */
void st_sink_free(struct st_queue *queue, struct st_bucket *bucket, uint8_t **sink);

#endif
