/*
 * RPCs that wait on one worker for a sink or for room to send, and the ration of sinks.
 * Peers are hashed into lanes, and no lane gets more than half of anything, so one peer that is
 * slow or floods leaves room for others. Nothing waits while it holds a sink.
 */
#ifndef APPS_SELFTEST_QUEUE_H
#define APPS_SELFTEST_QUEUE_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>
#include <weft/weft.h>

#define ST_LANES 64U

struct st_turn {
	STAILQ_ENTRY(st_turn) link;
	struct st_lane *lane;
	/* Returns false to go on waiting. After true, the queue does not touch the turn again. */
	bool (*attempt)(struct st_turn *turn);
};

struct st_lane {
	STAILQ_HEAD(, st_turn) waiting;
	uint32_t sinks;
	uint32_t requests; /* for the queue's owner to count */
};

struct st_queue {
	struct weft_worker *worker;
	uint32_t max_sinks;
	uint32_t sinks;
	uint32_t waiting;
	uint32_t next_lane;
	struct st_lane lanes[ST_LANES];
};

void st_queue_init(struct st_queue *queue, struct weft_worker *worker, uint32_t max_sinks);
struct st_lane *st_queue_lane(struct st_queue *queue, struct weft_process peer);

/** Attempt it now, and if that fails, again from st_queue_resume(). */
void st_queue_submit(struct st_queue *queue, struct st_turn *turn);

/** Call after freeing a sink, and on WEFT_EVENT_CAN_SEND and WEFT_EVENT_CAN_ALLOC. */
void st_queue_resume(struct st_queue *queue);

/** NULL means wait. */
uint8_t *st_sink_alloc(struct st_queue *queue, struct st_lane *lane, uint32_t length);

/** Does nothing if there is none, and leaves none. */
void st_sink_free(struct st_queue *queue, struct st_lane *lane, uint8_t **sink);

#endif
