/* Allocates subrequests and their buffers, within a per-connection and a shared limit. */
#include "common/buffers.h"
#include "nbd/connection.h"

#include <errno.h>
#include <sys/param.h>

/*
 * Each connection is guaranteed OWN_BYTES of buffers, so a stalled client cannot stop others. To
 * pipeline large transfers, it can borrow up to MAX_BYTES in total from a shared allowance.
 */
#define OWN_BYTES    (256U << 10)
#define MAX_BYTES    (4U << 20)
#define SHARED_BYTES (64U << 20) /* the shared allowance of all connections */

#define SMALL_BUFFER  (4U << 10)
#define MEDIUM_BUFFER (64U << 10)

static_assert(MAX_CLIENTS * OWN_BYTES + SHARED_BYTES < POOL_MAX_BYTES,
              "the pool has a free buffer of some size for each connection within its limits");

static uint32_t borrowed_part(uint32_t buffer_bytes)
{
	return buffer_bytes > OWN_BYTES ? buffer_bytes - OWN_BYTES : 0;
}

/* Change a connection's total, unless that would exceed the shared allowance. */
static bool set_buffer_bytes(struct connection *connection, uint32_t buffer_bytes)
{
	_Atomic uint32_t *const borrowed = &connection->worker->gateway->borrowed;
	const uint32_t before = borrowed_part(connection->buffer_bytes);
	const uint32_t after = borrowed_part(buffer_bytes);

	if (after < before)
		atomic_fetch_sub(borrowed, before - after);
	if (after > before &&
	    atomic_fetch_add(borrowed, after - before) + (after - before) > SHARED_BYTES) {
		atomic_fetch_sub(borrowed, after - before);
		return false;
	}
	connection->buffer_bytes = buffer_bytes;
	return true;
}

/* Errors: -ENOBUFS a buffer of another size may be available; -EAGAIN wait for one of this size. */
static int take_buffer(struct connection *connection, uint32_t size, void **buffer)
{
	const uint32_t buffer_bytes = connection->buffer_bytes + size;

	if (buffer_bytes > MAX_BYTES)
		return -EAGAIN;
	if (!set_buffer_bytes(connection, buffer_bytes))
		return connection->buffer_bytes < OWN_BYTES ? -ENOBUFS : -EAGAIN;
	const int rc = weft_buf_alloc(connection->worker->loop.worker, size, buffer);

	if (rc < 0)
		set_buffer_bytes(connection, buffer_bytes - size);
	return rc;
}

/*
 * Take the best buffer for @p length bytes, and return its size or zero. Stalled clients may hold
 * the whole shared allowance, or all of the pool's buffers of one size, so other sizes are tried.
 */
static uint32_t choose_buffer(struct connection *connection, uint32_t length, uint32_t min_length,
                              void **buffer)
{
	const uint32_t sizes[] = {pool_buffer_size(length), MEDIUM_BUFFER, SMALL_BUFFER,
	                          BLOCK_MAX_IO};
	int rc = -ENOBUFS;

	for (size_t i = 0; i < ARRAY_SIZE(sizes) && rc == -ENOBUFS; i++) {
		if (sizes[i] < min_length || (i > 0 && sizes[i] == sizes[0]))
			continue;
		rc = take_buffer(connection, sizes[i], buffer);
		if (rc == 0)
			return sizes[i];
	}
	return 0;
}

struct subreq *subreq_alloc(struct connection *connection, uint32_t length, uint32_t min_length)
{
	uint32_t buffer_size = 0;
	void *buffer = NULL;

	if (connection->subreqs_in_use == MAX_SUBREQS)
		return NULL;
	if (length > 0) {
		buffer_size = choose_buffer(connection, length, min_length, &buffer);
		if (buffer_size == 0)
			return NULL;
	}
	struct subreq *const subreq =
		CONTAINER_OF(list_pop(&connection->free_subreqs), struct subreq, link);

	connection->subreqs_in_use++;
	subreq->connection = connection;
	subreq->buffer_size = buffer_size;
	subreq->io.buffer = buffer;
	subreq->io.buffer_length = MIN(length, buffer_size);
	return subreq;
}

void subreq_free(struct subreq *subreq)
{
	struct connection *const connection = subreq->connection;

	if (subreq->io.buffer != NULL)
		weft_buf_free(connection->worker->loop.worker, subreq->io.buffer);
	set_buffer_bytes(connection, connection->buffer_bytes - subreq->buffer_size);
	connection->subreqs_in_use--;
	list_remove(&subreq->link);
	list_prepend(&connection->free_subreqs, &subreq->link);
	connection_wake(connection);
}
