/*
 * A run that checks every byte (--verify, --data). It works in batches, in which each message has
 * its own buffer at both ends, and times only the batches. Untimed, one transfer writes the
 * server's area before GETs, or reads it back after PUTs that have no echo.
 */
#include "perf/area.h"
#include "perf/batch.h"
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
	bool collected; /* `mirror` holds the bytes that the last pass delivered */
	struct totals total;
};

uint32_t verify_batch_length(const struct options *options, uint32_t size)
{
	uint64_t messages = BATCH_FRAGMENTS / options->fragments;

	if (messages * size > BATCH_BYTES)
		messages = size < BATCH_BYTES ? BATCH_BYTES / size : 1;
	return (uint32_t)(messages < options->iters ? messages : options->iters);
}

/*
 * Fill the mirror with the inverse of the expected bytes, so that a byte that never arrives fails.
 */
static void poison_mirror(const struct verifier *verifier, uint64_t length)
{
	const uint8_t *restrict const expected = verifier->expected;
	uint8_t *restrict const mirror = verifier->mirror;

	for (uint64_t i = 0; i < length; i++)
		mirror[i] = (uint8_t)~expected[i];
}

/* Put the expected bytes in the source, and their inverse in a local sink. */
static bool prepare(const struct verifier *verifier, uint32_t messages, uint64_t length)
{
	const struct batch *const whole = verifier->whole;
	const bool is_get = whole->options->op == OP_GET;

	if (is_get) {
		memcpy(verifier->mirror, verifier->expected, length);
		if (!area_transfer(whole->client, OP_PUT, verifier->mirror, length))
			return false;
	}
	poison_mirror(verifier, length);
	msg_bufs_set_length(whole->bufs, messages - 1,
	                    (uint32_t)(length - (uint64_t)(messages - 1) * verifier->size));
	for (uint32_t i = 0; i < messages; i++)
		msg_bufs_write(whole->bufs, i,
		               (is_get ? verifier->mirror : verifier->expected) +
		                       (size_t)i * verifier->size);
	return true;
}

/*
 * GET the server's area into the mirror. A GET can safely be repeated, so try again after one
 * transient error. A second one is left set, because the session may be gone.
 */
static bool fetch_area(const struct verifier *verifier, uint64_t length)
{
	struct client *const client = verifier->whole->client;
	const int transient_error = client->transient_error;

	for (uint32_t tries = 0; tries < 2 && !client->failed; tries++) {
		client->transient_error = 0;
		if (length == 0 || area_transfer(client, OP_GET, verifier->mirror, length)) {
			client->transient_error = transient_error;
			return true;
		}
	}
	return false;
}

/* Copy the delivered bytes from the sink into the mirror. Echoes arrive there directly. */
static bool collect(const struct verifier *verifier, struct totals batch)
{
	const struct batch *const whole = verifier->whole;

	if (whole->options->op == OP_GET) {
		for (uint32_t i = 0; i < batch.messages; i++)
			msg_bufs_read(whole->bufs, i,
			              verifier->mirror + (size_t)i * verifier->size);
	} else if (!wants_echo(whole->options)) {
		return fetch_area(verifier, batch.bytes);
	}
	return !whole->client->failed;
}

static void compare(const struct verifier *verifier, struct totals batch)
{
	struct client *const client = verifier->whole->client;

	for (uint32_t i = 0; i < batch.messages; i++) {
		size_t at = (size_t)i * verifier->size;

		if (verifier->whole->bufs->at[i].failed ||
		    memcmp(verifier->mirror + at, verifier->expected + at,
		           verifier->whole->bufs->at[i].length) == 0)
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

/* The messages and bytes of an interrupted pass up to its last success, failed ones included. */
static struct totals extent_of(const struct msg_bufs *bufs, struct totals moved, uint64_t limit)
{
	struct totals extent = {0};

	for (uint64_t succeeded = 0; succeeded < moved.messages && extent.messages < limit;
	     extent.messages++) {
		succeeded += !bufs->at[extent.messages].failed;
		extent.bytes += bufs->at[extent.messages].length;
	}
	return extent;
}

/*
 * Send one batch and compare what arrived. After a transient error the whole batch is sent again.
 * What a stream had reported as delivered before the error is compared too.
 */
static struct totals move_and_compare(struct verifier *verifier, const struct batch *batch,
                                      uint64_t length)
{
	struct client *const client = batch->client;
	struct totals moved = {0};

	while (batch_recover(batch)) {
		if (!prepare(verifier, (uint32_t)batch->limit, length))
			continue;
		moved = batch_pass(batch);
		verifier->total.ticks += moved.ticks;

		const bool whole = client->transient_error == 0;
		const struct totals extent =
			whole ? moved : extent_of(batch->bufs, moved, batch->limit);

		verifier->collected = !client->failed &&
		                      (whole || !wants_samples(batch->options)) &&
		                      collect(verifier, extent);
		if (verifier->collected)
			compare(verifier, extent);
		if (client->transient_error == 0) {
			client->retries = 0;
			return moved;
		}
	}
	return (struct totals){0};
}

/* Run one batch. Returns the messages delivered. */
static uint64_t run_batch(struct verifier *verifier)
{
	struct batch batch = *verifier->whole;
	const uint64_t left = batch.limit - verifier->total.messages;
	const uint32_t size = verifier->size;

	batch.limit = left < batch.bufs->count ? left : batch.bufs->count;
	const uint64_t length =
		content_next(verifier->content, verifier->expected, batch.limit * size);

	if (size > 0)
		batch.limit = (length + size - 1) / size;
	if (batch.limit == 0)
		return 0;

	const struct totals moved = move_and_compare(verifier, &batch, length);

	if (verifier->collected)
		content_save(verifier->content, verifier->mirror, moved.bytes);
	verifier->total.messages += moved.messages;
	verifier->total.bytes += moved.bytes;
	return moved.messages;
}

struct totals verify_run(const struct batch *whole, struct content *content, uint8_t *mirror)
{
	struct client *const client = whole->client;
	const uint32_t size = whole->bufs->at[0].length;
	struct verifier verifier = {
		.whole = whole,
		.content = content,
		.size = size,
		.expected = malloc((size_t)whole->bufs->count * size + 1),
		.mirror = mirror,
	};

	if (verifier.expected == NULL) {
		client_fail(client, "out of memory; free some, or lower --size");
		return verifier.total;
	}
	content_begin(content);
	while (!content->failed && !client->failed) {
		/* A short batch means that the file, --iters or --duration has run out. */
		if (run_batch(&verifier) < whole->bufs->count || ticks_now() >= whole->deadline)
			break;
	}
	content_end(content);
	if (content->failed)
		client_fail(client, "%s", content->error.text);
	free(verifier.expected);
	return verifier.total;
}
