#include "nbd/piece.h"

#include "nbd/connection.h"

/*
 * Each connection has a share that no other can take, so one that stalls cannot stop the rest. It
 * borrows beyond that to keep large transfers in a pipeline.
 */
#define OWN_BYTES      BLOCK_MAX_IO
#define MOST_BYTES     (4U << 20)
#define LENDABLE_BYTES (32U << 20) /* to all connections together */

static uint32_t buffer_size(uint32_t length)
{
	if (length <= 4096)
		return length == 0 ? 0 : 4096;
	return length <= 65536 ? 65536 : WEFT_MAX_MESSAGE;
}

static uint32_t loan(uint32_t held)
{
	return held > OWN_BYTES ? held - OWN_BYTES : 0;
}

static uint32_t borrowed_if(const struct connection *connection, uint32_t held)
{
	return connection->gateway->borrowed - loan(connection->held) + loan(held);
}

static void hold(struct connection *connection, uint32_t held)
{
	connection->gateway->borrowed = borrowed_if(connection, held);
	connection->held = held;
}

struct piece *piece_take(struct connection *connection, uint32_t length)
{
	struct piece *const piece = STAILQ_FIRST(&connection->free_pieces);
	const uint32_t charge = buffer_size(length);
	const uint32_t held = connection->held + charge;
	void *buffer = NULL;

	if (piece == NULL || held > MOST_BYTES || borrowed_if(connection, held) > LENDABLE_BYTES ||
	    (length > 0 && weft_buf_alloc(connection->gateway->loop.worker, length, &buffer) < 0))
		return NULL;
	STAILQ_REMOVE_HEAD(&connection->free_pieces, link);
	connection->pieces_taken++;
	hold(connection, held);
	piece->connection = connection;
	piece->charge = charge;
	piece->io.buffer = buffer;
	piece->io.buffer_length = length;
	return piece;
}

void piece_release(struct piece *piece)
{
	struct connection *const connection = piece->connection;

	if (piece->io.buffer != NULL)
		weft_buf_free(connection->gateway->loop.worker, piece->io.buffer);
	hold(connection, connection->held - piece->charge);
	connection->pieces_taken--;
	STAILQ_INSERT_HEAD(&connection->free_pieces, piece, link);
	connection_wake(connection);
}
