/* The timed part: messages sent from the places in turn, until all are delivered. */
#ifndef APPS_PERF_BATCH_H
#define APPS_PERF_BATCH_H

#include "perf/calls.h"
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
	struct calls *calls;     /* in their stead, or NULL */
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

static inline void tally_add(struct tally *total, struct tally part)
{
	total->messages += part.messages;
	total->bytes += part.bytes;
	total->ticks += part.ticks;
}

/** Keep `depth` operations in flight, and time them as a whole. */
struct tally stream_run(const struct batch *batch);

/** Time each message until its answer: an echo, an ACK, a GET's data or an RPC's reply. */
struct tally exchange_run(const struct batch *batch);

/** Whichever of the two suits the options. A setback ends it early. */
struct tally batch_pass(const struct batch *batch);

/** Get ready for another pass, if the last had a setback. Returns false after a failure. */
bool batch_recover(const struct batch *batch);

/** As many passes as it takes. */
struct tally batch_run(const struct batch *batch);

#endif
