/*
 * The timed part of a run. A batch is a number of messages, or as many as fit before a deadline. A
 * pass is one attempt to send them, which a transient error ends early.
 */
#ifndef APPS_PERF_BATCH_H
#define APPS_PERF_BATCH_H

#include "perf/calls.h"
#include "perf/client.h"
#include "perf/content.h"
#include "perf/msg_bufs.h"
#include "perf/samples.h"

#include <stdint.h>

#define NO_DEADLINE UINT64_MAX

struct batch {
	struct client *client;
	const struct options *options;
	struct msg_bufs *bufs;
	/* with --selftest, the RPCs to send in place of `bufs`; else NULL */
	struct calls *calls;
	uint32_t depth; /* the most messages in flight */
	uint64_t limit; /* the most messages to send */
	/* in ticks; after it no message is started, except the batch's first */
	uint64_t deadline;
	double interval;         /* ticks from one message's due time to the next; 0: no pacing */
	struct samples *samples; /* receives each round-trip time in ticks; may be NULL */
};

/** What a pass or batch has delivered, and how long that took. */
struct totals {
	uint64_t messages;
	uint64_t bytes;
	uint64_t ticks;
};

static inline void totals_add(struct totals *total, struct totals part)
{
	total->messages += part.messages;
	total->bytes += part.bytes;
	total->ticks += part.ticks;
}

/** Run a pass that keeps `depth` operations in flight, and time it as a whole. */
struct totals stream_run(const struct batch *batch);

/** Run a pass that times each message until its echo, ACK, GET data or RPC reply arrives. */
struct totals exchange_run(const struct batch *batch);

/**
 * Run one pass, with exchange_run() if messages are timed singly or are RPCs, else stream_run().
 */
struct totals batch_pass(const struct batch *batch);

/**
 * If the last pass had a transient error, prepare for another. Returns false if the run has
 * failed.
 */
bool batch_recover(const struct batch *batch);

/** Run passes until the batch is complete or the run has failed. */
struct totals batch_run(const struct batch *batch);

/** Return the number of messages of @p size in one batch of a verified run. */
uint32_t verify_batch_length(const struct options *options, uint32_t size);

/** Like batch_run(), but check every byte. @p mirror is local memory as large as the area. */
struct totals verify_run(const struct batch *whole, struct content *content, uint8_t *mirror);

#endif
