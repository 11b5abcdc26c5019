/* Allocates subrequests and their buffers, within a per-connection and a shared limit. */
#include "common/buffers.h"
#include "nbd/connection.h"

/*
 * Each connection is guaranteed OWN_BYTES of buffers, so a stalled client cannot stop others. To
 * pipeline large transfers, it can borrow up to MAX_BYTES in total from a shared allowance.
 */
#define OWN_BYTES    BLOCK_MAX_IO
#define MAX_BYTES    (4U << 20)
#define SHARED_BYTES (32U << 20) /* the shared allowance of all connections */

static uint32_t borrowed_part(uint32_t buffer_bytes)
{
	return buffer_bytes > OWN_BYTES ? buffer_bytes - OWN_BYTES : 0;
}

static uint32_t borrowed_if(const struct connection *connection, uint32_t buffer_bytes)
{
	return connection->gateway->borrowed - borrowed_part(connection->buffer_bytes) +
	       borrowed_part(buffer_bytes);
}

static void set_buffer_bytes(struct connection *connection, uint32_t buffer_bytes)
{
	connection->gateway->borrowed = borrowed_if(connection, buffer_bytes);
	connection->buffer_bytes = buffer_bytes;
}

struct subreq *subreq_alloc(struct connection *connection, uint32_t length)
{
	const uint32_t buffer_size = pool_buffer_size(length);
	const uint32_t buffer_bytes = connection->buffer_bytes + buffer_size;
	void *buffer = NULL;

	if (connection->subreqs_in_use == MAX_SUBREQS || buffer_bytes > MAX_BYTES ||
	    borrowed_if(connection, buffer_bytes) > SHARED_BYTES ||
	    (length > 0 && weft_buf_alloc(connection->gateway->loop.worker, length, &buffer) < 0))
		return NULL;
	struct subreq *const subreq =
		CONTAINER_OF(list_pop(&connection->free_subreqs), struct subreq, link);

	connection->subreqs_in_use++;
	set_buffer_bytes(connection, buffer_bytes);
	subreq->connection = connection;
	subreq->buffer_size = buffer_size;
	subreq->io.buffer = buffer;
	subreq->io.buffer_length = length;
	return subreq;
}

void subreq_free(struct subreq *subreq)
{
	struct connection *const connection = subreq->connection;

	if (subreq->io.buffer != NULL)
		weft_buf_free(connection->gateway->loop.worker, subreq->io.buffer);
	set_buffer_bytes(connection, connection->buffer_bytes - subreq->buffer_size);
	connection->subreqs_in_use--;
	list_remove(&subreq->link);
	list_prepend(&connection->free_subreqs, &subreq->link);
	connection_wake(connection);
}
