/* The per-worker wait queue of selftest RPCs, and the limits on their bulk buffers. */
#include "selftest/queue.h"

void st_queue_init(struct st_queue *queue, struct weft_worker *worker, uint32_t max_sinks)
{
	*queue = (struct st_queue){.worker = worker, .max_sinks = max_sinks};
	for (uint32_t i = 0; i < ST_BUCKETS; i++)
		list_init(&queue->buckets[i].waiting);
}

struct st_bucket *st_queue_bucket(struct st_queue *queue, struct weft_process peer)
{
	/* A plain modulo puts a cluster's consecutive addresses in different buckets. */
	return &queue->buckets[(peer.nid.value + peer.pid) % ST_BUCKETS];
}

void st_queue_submit(struct st_queue *queue, struct st_waiter *waiter)
{
	if (waiter->attempt(waiter))
		return;
	list_append(&waiter->bucket->waiting, &waiter->link);
	queue->waiting++;
}

/* Retry the first waiter of @p bucket. Returns whether it left the queue. */
static bool advance(struct st_queue *queue, struct st_bucket *bucket)
{
	struct st_waiter *const waiter = LIST_POP_OF(&bucket->waiting, struct st_waiter, link);

	if (waiter == NULL)
		return false;
	if (!waiter->attempt(waiter)) {
		list_prepend(&bucket->waiting, &waiter->link);
		return false;
	}
	queue->waiting--;
	return true;
}

/* Retry one waiter of each bucket, round robin, until no bucket makes progress. */
void st_queue_resume(struct st_queue *queue)
{
	uint32_t index = queue->next_bucket;

	for (uint32_t stuck = 0; stuck < ST_BUCKETS && queue->waiting > 0;) {
		const bool moved = advance(queue, &queue->buckets[index]);

		index = (index + 1) % ST_BUCKETS;
		stuck = moved ? 0 : stuck + 1;
		if (moved)
			queue->next_bucket = index;
	}
}

uint8_t *st_sink_alloc(struct st_queue *queue, struct st_bucket *bucket, uint32_t length)
{
	void *sink;

	if (queue->sinks == queue->max_sinks || bucket->sinks == queue->max_sinks / 2 ||
	    weft_buf_alloc(queue->worker, length, &sink) < 0)
		return NULL;
	queue->sinks++;
	bucket->sinks++;
	return sink;
}

void st_sink_free(struct st_queue *queue, struct st_bucket *bucket, uint8_t **sink)
{
	if (*sink == NULL)
		return;
	weft_buf_free(queue->worker, *sink);
	*sink = NULL;
	queue->sinks--;
	bucket->sinks--;
}
