/* The timed part: messages sent from the places in turn, until all are delivered. */
#ifndef APPS_PERF_BATCH_H
#define APPS_PERF_BATCH_H

#include "perf/client.h"
#include "perf/options.h"
#include "perf/places.h"
#include "perf/samples.h"

#include <stdint.h>

#define NO_DEADLINE UINT64_MAX

struct batch {
	struct client *client;
	const struct options *options;
	struct places *places;
	uint64_t limit;          /* messages */
	uint64_t deadline;       /* in ticks; after it, no message but the first is started */
	double interval;         /* ticks from one message's due time to the next; 0: no pacing */
	struct samples *samples; /* of round trips in ticks, or NULL */
};

struct tally {
	uint64_t messages;
	uint64_t bytes;
	uint64_t ticks;
};

/** Keep `depth` operations in flight, and time them as a whole. */
struct tally stream_run(const struct batch *batch);

/** Time each message until its answer: an echo, an ACK or a GET's data. */
struct tally exchange_run(const struct batch *batch);

static inline struct tally batch_run(const struct batch *batch)
{
	return wants_samples(batch->options) ? exchange_run(batch) : stream_run(batch);
}

#endif
