#include "perf/places.h"

#include "perf/area.h"

#include <stdlib.h>
#include <string.h>

#define PLACE_ALIGNMENT 64U
#define MAX_GAP         2U /* before each fragment */

static struct iovec *fragments_of(const struct places *places, uint32_t index)
{
	return &places->iov[(size_t)index * places->fragments];
}

void places_set_length(struct places *places, uint32_t index, uint32_t length)
{
	struct place *const place = &places->at[index];
	struct iovec *const iov = fragments_of(places, index);
	uint8_t *const base = places->memory.bytes + index * places->stride;
	uint64_t position = 0;

	place->length = length;
	if (places->fragments == 1) {
		iov[0] = (struct iovec){base, length};
		place->op.addr = base;
		place->op.length = length;
		return;
	}
	for (uint64_t i = 0; i < places->fragments; i++) {
		const uint64_t share =
			length * (i + 1) / places->fragments - length * i / places->fragments;

		/* An odd address, and a gap so that no two fragments can be merged. */
		position = (position + 1) | 1;
		iov[i] = (struct iovec){base + position, share};
		position += share;
	}
	place->op.iov = iov;
	place->op.iov_count = places->fragments;
}

bool places_create(struct places *places, struct client *client, const struct options *options,
                   uint32_t count, uint32_t size)
{
	const uint64_t span = size + (options->fragments == 1 ? 0 : MAX_GAP * options->fragments);

	*places = (struct places){
		.at = calloc(count, sizeof(*places->at)),
		.count = count,
		.fragments = options->fragments,
		.stride = (span + PLACE_ALIGNMENT - 1) / PLACE_ALIGNMENT * PLACE_ALIGNMENT,
		.iov = calloc((size_t)count * options->fragments, sizeof(*places->iov)),
	};
	if (places->at == NULL || places->iov == NULL) {
		client_fail(client, "out of memory; free some");
		return false;
	}
	if (!client_alloc(client, &places->memory, options->memory, count * places->stride))
		return false;

	for (uint32_t index = 0; index < count; index++) {
		struct weft_op *const op = &places->at[index].op;

		*op = area_op(client);
		op->cookie = index;
		if (options->verify)
			op->offset = index * size;
		/* Where messages can be lost, only an ACK says whose bytes have to be right. */
		if (options->op == OP_PUT && !wants_echo(options) &&
		    (options->rate != 0 || (options->verify && client->resilient)))
			op->flags = WEFT_OP_ACK;
		places_set_length(places, index, size);
	}
	return true;
}

void places_aim(struct places *places, const struct client *client)
{
	for (uint32_t index = 0; index < places->count; index++) {
		places->at[index].op.match_bits = area_op(client).match_bits;
		places->at[index].doubtful = false;
	}
}

void places_destroy(struct places *places, struct client *client)
{
	buffer_free(&places->memory, client->engine, client->worker);
	free(places->at);
	free(places->iov);
}

void places_fill(const struct places *places, uint32_t index, uint8_t value)
{
	const struct iovec *const iov = fragments_of(places, index);

	for (uint32_t i = 0; i < places->fragments; i++)
		memset(iov[i].iov_base, value, iov[i].iov_len);
}

void places_write(const struct places *places, uint32_t index, const uint8_t *from)
{
	const struct iovec *const iov = fragments_of(places, index);

	for (uint32_t i = 0; i < places->fragments; from += iov[i++].iov_len)
		memcpy(iov[i].iov_base, from, iov[i].iov_len);
}

void places_read(const struct places *places, uint32_t index, uint8_t *to)
{
	const struct iovec *const iov = fragments_of(places, index);

	for (uint32_t i = 0; i < places->fragments; to += iov[i++].iov_len)
		memcpy(to, iov[i].iov_base, iov[i].iov_len);
}
