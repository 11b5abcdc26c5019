#include "perf/verify.h"

#include "perf/area.h"
#include "perf/ticks.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define BATCH_BYTES     (16U << 20)
#define BATCH_FRAGMENTS 16384U

struct verifier {
	const struct batch *whole;
	struct content *content;
	uint32_t size;
	uint8_t *expected;
	uint8_t *mirror;
	bool collected; /* the mirror holds what arrived of the last pass */
	struct tally total;
};

uint32_t verify_batch_length(const struct options *options, uint32_t size)
{
	uint64_t messages = BATCH_FRAGMENTS / options->fragments;

	if (messages * size > BATCH_BYTES)
		messages = size < BATCH_BYTES ? BATCH_BYTES / size : 1;
	return (uint32_t)(messages < options->iters ? messages : options->iters);
}

/* A sink starts with every byte wrong, so that none passes without having arrived. */
static void spoil_mirror(const struct verifier *verifier, uint64_t length)
{
	const uint8_t *restrict const expected = verifier->expected;
	uint8_t *restrict const mirror = verifier->mirror;

	for (uint64_t i = 0; i < length; i++)
		mirror[i] = (uint8_t)~expected[i];
}

static bool prepare(const struct verifier *verifier, uint32_t messages, uint64_t length)
{
	const struct batch *const whole = verifier->whole;
	const bool is_get = whole->options->op == OP_GET;

	if (is_get) {
		memcpy(verifier->mirror, verifier->expected, length);
		if (!area_transfer(whole->client, OP_PUT, verifier->mirror, length))
			return false;
	}
	spoil_mirror(verifier, length);
	places_set_length(whole->places, messages - 1,
	                  (uint32_t)(length - (uint64_t)(messages - 1) * verifier->size));
	for (uint32_t i = 0; i < messages; i++)
		places_write(whole->places, i,
		             (is_get ? verifier->mirror : verifier->expected) +
		                     (size_t)i * verifier->size);
	return true;
}

/*
 * Reading again does no harm, so one setback here leaves the area as good as it was. A second
 * stands: the session may be gone.
 */
static bool fetch_area(const struct verifier *verifier, uint64_t length)
{
	struct client *const client = verifier->whole->client;
	const int setback = client->setback;

	for (uint32_t tries = 0; tries < 2 && !client->failed; tries++) {
		client->setback = 0;
		if (length == 0 || area_transfer(client, OP_GET, verifier->mirror, length)) {
			client->setback = setback;
			return true;
		}
	}
	return false;
}

/* Bring what arrived at the sink into the mirror. An echo is there already. */
static bool collect(const struct verifier *verifier, struct tally batch)
{
	const struct batch *const whole = verifier->whole;

	if (whole->options->op == OP_GET) {
		for (uint32_t i = 0; i < batch.messages; i++)
			places_read(whole->places, i,
			            verifier->mirror + (size_t)i * verifier->size);
	} else if (!wants_echo(whole->options)) {
		return fetch_area(verifier, batch.bytes);
	}
	return !whole->client->failed;
}

static void compare(const struct verifier *verifier, struct tally batch)
{
	struct client *const client = verifier->whole->client;

	for (uint32_t i = 0; i < batch.messages; i++) {
		size_t at = (size_t)i * verifier->size;

		if (verifier->whole->places->at[i].doubtful ||
		    memcmp(verifier->mirror + at, verifier->expected + at,
		           verifier->whole->places->at[i].length) == 0)
			continue;
		while (verifier->mirror[at] == verifier->expected[at])
			at++;
		client->errors++;
		client_fail(client,
		            "verification failed: byte %" PRIu64 ", in message %" PRIu64
		            ", arrived as 0x%02x and not 0x%02x; do not trust this path with data",
		            verifier->total.bytes + at, verifier->total.messages + i,
		            verifier->mirror[at], verifier->expected[at]);
	}
}

/* The places that a stream had sent from before its setback: those that it moved, and the rest. */
static struct tally extent_of(const struct places *places, struct tally moved, uint64_t limit)
{
	struct tally extent = {0};

	for (uint64_t sure = 0; sure < moved.messages && extent.messages < limit;
	     extent.messages++) {
		sure += !places->at[extent.messages].doubtful;
		extent.bytes += places->at[extent.messages].length;
	}
	return extent;
}

/*
 * After a setback the whole batch travels again. What was reported as delivered before it is
 * still compared, where the pass says which messages those are.
 */
static struct tally move_and_compare(struct verifier *verifier, const struct batch *batch,
                                     uint64_t length)
{
	struct client *const client = batch->client;
	struct tally moved = {0};

	while (batch_recover(batch)) {
		if (!prepare(verifier, (uint32_t)batch->limit, length))
			continue;
		moved = batch_pass(batch);
		verifier->total.ticks += moved.ticks;

		const bool whole = client->setback == 0;
		const struct tally extent =
			whole ? moved : extent_of(batch->places, moved, batch->limit);

		verifier->collected = !client->failed &&
		                      (whole || !wants_samples(batch->options)) &&
		                      collect(verifier, extent);
		if (verifier->collected)
			compare(verifier, extent);
		if (client->setback == 0) {
			client->setbacks_in_a_row = 0;
			return moved;
		}
	}
	return (struct tally){0};
}

/* Returns the number of messages that it moved, or a negative errno explained in @p error. */
static int64_t run_batch(struct verifier *verifier, struct weft_error *error)
{
	struct batch batch = *verifier->whole;
	const uint64_t left = batch.limit - verifier->total.messages;
	const uint32_t size = verifier->size;

	batch.limit = left < batch.places->count ? left : batch.places->count;
	const int64_t length =
		content_next(verifier->content, verifier->expected, batch.limit * size, error);

	if (length < 0)
		return length;
	if (size > 0)
		batch.limit = ((uint64_t)length + size - 1) / size;
	if (batch.limit == 0)
		return 0;

	const struct tally moved = move_and_compare(verifier, &batch, (uint64_t)length);
	const int rc = verifier->collected ? content_save(verifier->content, verifier->mirror,
	                                                  moved.bytes, error)
	                                   : 0;

	verifier->total.messages += moved.messages;
	verifier->total.bytes += moved.bytes;
	return rc < 0 ? rc : (int64_t)moved.messages;
}

struct tally verify_run(const struct batch *whole, struct content *content, uint8_t *mirror)
{
	struct client *const client = whole->client;
	const uint32_t size = whole->places->at[0].length;
	struct verifier verifier = {
		.whole = whole,
		.content = content,
		.size = size,
		.expected = malloc((size_t)whole->places->count * size + 1),
		.mirror = mirror,
	};
	struct weft_error error;

	if (verifier.expected == NULL) {
		client_fail(client, "out of memory; free some, or lower --size");
		return verifier.total;
	}
	int64_t rc = content_begin(content, &error);

	while (rc >= 0 && !client->failed) {
		rc = run_batch(&verifier, &error);
		/* A batch is cut short only by the end of the file, the count or the time. */
		if (rc < whole->places->count || ticks_now() >= whole->deadline)
			break;
	}
	if (rc < 0)
		client_fail(client, "%s", error.text);
	if (content_end(content, &error) < 0)
		client_fail(client, "%s", error.text);
	free(verifier.expected);
	return verifier.total;
}
