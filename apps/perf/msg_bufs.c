/* Allocates the client's message buffers, and prepares the operation for each. */
#include "perf/msg_bufs.h"

#include "perf/area.h"

#include <stdlib.h>
#include <string.h>

#define MAX_GAP 2U /* the most padding before a fragment, in bytes */

static struct iovec *fragments_of(const struct msg_bufs *bufs, uint32_t index)
{
	return &bufs->iov[(size_t)index * bufs->fragments];
}

void msg_bufs_set_length(struct msg_bufs *bufs, uint32_t index, uint32_t length)
{
	struct msg_buf *const buf = &bufs->at[index];
	struct iovec *const iov = fragments_of(bufs, index);
	uint8_t *const base = bufs->memory.bytes + index * bufs->stride;
	uint64_t position = 0;

	buf->length = length;
	if (bufs->fragments == 1) {
		iov[0] = (struct iovec){base, length};
		buf->op.addr = base;
		buf->op.length = length;
		return;
	}
	for (uint64_t i = 0; i < bufs->fragments; i++) {
		const uint64_t share =
			length * (i + 1) / bufs->fragments - length * i / bufs->fragments;

		/* Start each fragment at an odd address after a gap, so that none can be merged. */
		position = (position + 1) | 1;
		iov[i] = (struct iovec){base + position, share};
		position += share;
	}
	buf->op.iov = iov;
	buf->op.iov_count = bufs->fragments;
}

bool msg_bufs_create(struct msg_bufs *bufs, struct client *client, const struct options *options,
                     uint32_t count, uint32_t size)
{
	const uint64_t span = size + (options->fragments == 1 ? 0 : MAX_GAP * options->fragments);

	*bufs = (struct msg_bufs){
		.at = calloc(count, sizeof(*bufs->at)),
		.count = count,
		.fragments = options->fragments,
		.stride = ROUND_UP(span, CACHE_LINE),
		.iov = calloc((size_t)count * options->fragments, sizeof(*bufs->iov)),
	};
	if (bufs->at == NULL || bufs->iov == NULL) {
		client_fail(client, "out of memory; free some");
		return false;
	}
	if (!client_alloc(client, &bufs->memory, options->memory, count * bufs->stride))
		return false;

	for (uint32_t index = 0; index < count; index++) {
		struct weft_op *const op = &bufs->at[index].op;

		*op = area_op(client);
		op->cookie = index;
		op->offset = index * size;
		/*
		 * Ask for an ACK to time a paced PUT, or to know which PUTs --verify must find at
		 * the server when a rail can fail.
		 */
		if (options->op == OP_PUT && !wants_echo(options) &&
		    (options->rate != 0 || (options->verify && client->can_fail_over)))
			op->flags = WEFT_OP_ACK;
		msg_bufs_set_length(bufs, index, size);
	}
	return true;
}

void msg_bufs_retarget(struct msg_bufs *bufs, const struct client *client)
{
	for (uint32_t index = 0; index < bufs->count; index++) {
		bufs->at[index].op.match_bits = area_op(client).match_bits;
		bufs->at[index].failed = false;
	}
}

void msg_bufs_destroy(struct msg_bufs *bufs, struct client *client)
{
	buffer_free(&bufs->memory, client->engine, client->worker);
	free(bufs->at);
	free(bufs->iov);
}

void msg_bufs_rewrite(const struct msg_bufs *bufs, uint32_t index)
{
	const struct iovec *const iov = fragments_of(bufs, index);

	for (uint32_t i = 0; i < bufs->fragments; i++)
		payload_rewrite(iov[i].iov_base, iov[i].iov_len);
}

NOINLINE void msg_bufs_consume(const struct msg_bufs *bufs, uint32_t index)
{
	const struct iovec *const iov = fragments_of(bufs, index);

	for (uint32_t i = 0; i < bufs->fragments; i++)
		payload_read(iov[i].iov_base, iov[i].iov_len);
}

void msg_bufs_write(const struct msg_bufs *bufs, uint32_t index, const uint8_t *from)
{
	const struct iovec *const iov = fragments_of(bufs, index);

	for (uint32_t i = 0; i < bufs->fragments; from += iov[i++].iov_len)
		memcpy(iov[i].iov_base, from, iov[i].iov_len);
}

void msg_bufs_read(const struct msg_bufs *bufs, uint32_t index, uint8_t *to)
{
	const struct iovec *const iov = fragments_of(bufs, index);

	for (uint32_t i = 0; i < bufs->fragments; to += iov[i++].iov_len)
		memcpy(to, iov[i].iov_base, iov[i].iov_len);
}
