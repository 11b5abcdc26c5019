#include "nbd/reply.h"

#include "nbd/connection.h"
#include "nbd/wire.h"

static void send_message(struct piece *piece, const uint8_t *header_end, uint32_t data_length)
{
	piece->header_length = (uint32_t)(header_end - piece->header);
	piece->data_length = data_length;
	connection_send(piece->connection, piece);
}

static uint8_t *put_simple(struct piece *piece)
{
	const struct request *const request = piece->request;

	return put64(put32(put32(piece->header, NBD_SIMPLE_MAGIC), request->error),
	             request->cookie);
}

static uint8_t *put_chunk(struct piece *piece, bool last, uint16_t type, uint32_t length)
{
	uint8_t *const at = put16(put32(piece->header, NBD_CHUNK_MAGIC), last ? NBD_CHUNK_DONE : 0);

	return put32(put64(put16(at, type), piece->request->cookie), length);
}

static void send_error(struct piece *piece)
{
	if (!piece->connection->structured) {
		send_message(piece, put_simple(piece), 0);
		return;
	}
	uint8_t *const at = put_chunk(piece, true, NBD_CHUNK_ERROR, 6);

	send_message(piece, put16(put32(at, piece->request->error), 0), 0);
}

static void send_data(struct piece *piece, bool last)
{
	const struct io *const io = &piece->io;

	send_message(
		piece,
		piece->connection->structured
			? put64(put_chunk(piece, last, NBD_CHUNK_DATA, 8 + io->length), io->offset)
			: put_simple(piece),
		io->length);
}

/* Rewritten in place, as far as they are sound: a client hangs up on any that is not. */
static void send_extents(struct piece *piece)
{
	uint8_t *const buffer = piece->io.buffer;
	uint32_t left = piece->io.length;
	uint32_t bytes = 0;
	struct block_extent extent;

	for (; bytes + sizeof(extent) <= piece->io.buffer_length; bytes += sizeof(extent)) {
		memcpy(&extent, buffer + bytes, sizeof(extent));
		const uint32_t length = le32toh(extent.length);

		if (length == 0 || length > left)
			break;
		left -= length;
		put32(put32(buffer + bytes, length),
		      le32toh(extent.flags) & BLOCK_HOLE ? NBD_STATE_HOLE | NBD_STATE_ZERO : 0);
	}
	if (bytes == 0) {
		piece->request->error = NBD_EIO;
		send_error(piece);
		return;
	}
	uint8_t *const at = put_chunk(piece, true, NBD_CHUNK_BLOCK_STATUS, 4 + bytes);

	send_message(piece, put32(at, NBD_ALLOCATION_ID), bytes);
}

static void send_reply(struct piece *piece, bool last)
{
	const struct request *const request = piece->request;

	if (request->error == 0 && request->command == NBD_CMD_READ)
		send_data(piece, last);
	else if (!last)
		piece_release(piece);
	else if (request->error != 0)
		send_error(piece);
	else if (request->command == NBD_CMD_BLOCK_STATUS)
		send_extents(piece);
	else
		send_message(piece, put_simple(piece), 0);
}

/* It waits for all that were asked for, so that an early error can still be told. */
static void continue_stream(struct connection *connection, struct piece *latest, bool last)
{
	struct stream *const stream = &connection->stream;
	const struct request *const request = stream->request;

	if (request->unfinished > 0)
		return;
	for (uint32_t i = 0; i < stream->count; i++) {
		struct piece *const piece = stream->pieces[i];

		if (request->error == 0) {
			send_message(piece, stream->begun ? piece->header : put_simple(piece),
			             piece->io.length);
			stream->begun = true;
		} else if (piece != latest) {
			piece_release(piece);
		}
	}
	stream->count = 0;
	if (last || request->error != 0)
		stream->request = NULL;
	if (request->error == 0)
		return;
	/* The header has said "no error", and a simple reply cannot take that back. */
	if (stream->begun)
		connection_abort(connection);
	send_reply(latest, last);
}

void reply_for(struct piece *piece, uint32_t error)
{
	struct connection *const connection = piece->connection;
	struct request *const request = piece->request;
	const bool last = --request->unfinished == 0 && request != connection->current;

	if (request->error == 0)
		request->error = error;
	if (request == connection->stream.request)
		continue_stream(connection, piece, last);
	else
		send_reply(piece, last);
	if (last)
		SLIST_INSERT_HEAD(&connection->free_requests, request, link);
}
