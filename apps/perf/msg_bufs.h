/*
 * The client's message buffers, each with a prepared PUT or GET. Each buffer has its own place in
 * the server's area. There is a buffer for each message in flight, or with --verify for each
 * message of a batch. With --same-bytes all messages share one.
 */
#ifndef APPS_PERF_MSG_BUFS_H
#define APPS_PERF_MSG_BUFS_H

#include "bench/buffer.h"
#include "perf/client.h"
#include "perf/options.h"

#include <stdbool.h>
#include <stdint.h>

struct msg_buf {
	struct weft_op op; /* op.cookie is the index of this buffer */
	uint32_t length;
	/* a stream's operation is using the buffer; not tracked with --same-bytes */
	bool in_flight;
	bool failed; /* the buffer's last operation failed */
};

struct msg_bufs {
	struct msg_buf *at;
	uint32_t count;
	uint32_t fragments;
	uint64_t stride;
	struct buffer memory;
	struct iovec *iov; /* `fragments` elements for each buffer */
};

/** Allocate @p count buffers, after area_open(). Call msg_bufs_destroy() even if this fails. */
bool msg_bufs_create(struct msg_bufs *bufs, struct client *client, const struct options *options,
                     uint32_t count, uint32_t size);
void msg_bufs_destroy(struct msg_bufs *bufs, struct client *client);

/** Point the operations at the area of the client's new session, and clear the `failed` flags. */
void msg_bufs_retarget(struct msg_bufs *bufs, const struct client *client);

/** Set the length of a buffer's message, up to the size that the buffer was created with. */
void msg_bufs_set_length(struct msg_bufs *bufs, uint32_t index, uint32_t length);

/** Write new bytes into a buffer's message. */
void msg_bufs_rewrite(const struct msg_bufs *bufs, uint32_t index);
/** Read every byte of a buffer's message. */
void msg_bufs_consume(const struct msg_bufs *bufs, uint32_t index);
/** Scatter @p from into a buffer's fragments. */
void msg_bufs_write(const struct msg_bufs *bufs, uint32_t index, const uint8_t *from);
/** Gather a buffer's fragments into @p to. */
void msg_bufs_read(const struct msg_bufs *bufs, uint32_t index, uint8_t *to);

#endif
