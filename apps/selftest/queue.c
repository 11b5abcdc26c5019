#include "selftest/queue.h"

#include <stddef.h>

void st_queue_init(struct st_queue *queue, struct weft_worker *worker, uint32_t max_sinks)
{
	*queue = (struct st_queue){.worker = worker, .max_sinks = max_sinks};
	for (uint32_t i = 0; i < ST_LANES; i++)
		STAILQ_INIT(&queue->lanes[i].waiting);
}

struct st_lane *st_queue_lane(struct st_queue *queue, struct weft_process peer)
{
	/* Neighbouring addresses, which is what a cluster has, never share a lane. */
	return &queue->lanes[(peer.nid.value + peer.pid) % ST_LANES];
}

void st_queue_submit(struct st_queue *queue, struct st_turn *turn)
{
	if (turn->attempt(turn))
		return;
	STAILQ_INSERT_TAIL(&turn->lane->waiting, turn, link);
	queue->waiting++;
}

static bool advance(struct st_queue *queue, struct st_lane *lane)
{
	struct st_turn *const turn = STAILQ_FIRST(&lane->waiting);

	if (turn == NULL)
		return false;
	STAILQ_REMOVE_HEAD(&lane->waiting, link);
	if (!turn->attempt(turn)) {
		STAILQ_INSERT_HEAD(&lane->waiting, turn, link);
		return false;
	}
	queue->waiting--;
	return true;
}

/* One from each lane in turn, starting after the last that had its turn, until none can move. */
void st_queue_resume(struct st_queue *queue)
{
	uint32_t index = queue->next_lane;

	for (uint32_t stuck = 0; stuck < ST_LANES && queue->waiting > 0;) {
		const bool moved = advance(queue, &queue->lanes[index]);

		index = (index + 1) % ST_LANES;
		stuck = moved ? 0 : stuck + 1;
		if (moved)
			queue->next_lane = index;
	}
}

uint8_t *st_sink_alloc(struct st_queue *queue, struct st_lane *lane, uint32_t length)
{
	void *sink;

	if (queue->sinks == queue->max_sinks || lane->sinks == queue->max_sinks / 2 ||
	    weft_buf_alloc(queue->worker, length, &sink) < 0)
		return NULL;
	queue->sinks++;
	lane->sinks++;
	return sink;
}

void st_sink_free(struct st_queue *queue, struct st_lane *lane, uint8_t **sink)
{
	if (*sink == NULL)
		return;
	weft_buf_free(queue->worker, *sink);
	*sink = NULL;
	queue->sinks--;
	lane->sinks--;
}
