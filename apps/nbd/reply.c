/* Turns completed subrequests into simple or structured NBD replies. */
#include "nbd/connection.h"
#include "nbd/wire.h"

static void send_message(struct subreq *subreq, const uint8_t *header_end, uint32_t data_length)
{
	subreq->header_length = (uint32_t)(header_end - subreq->header);
	subreq->data_length = data_length;
	connection_send(subreq->connection, subreq);
}

static uint8_t *put_simple(struct subreq *subreq)
{
	const struct request *const request = subreq->request;

	return put64(put32(put32(subreq->header, NBD_SIMPLE_MAGIC), request->error),
	             request->cookie);
}

static uint8_t *put_chunk(struct subreq *subreq, bool last, uint16_t type, uint32_t length)
{
	uint8_t *const at =
		put16(put32(subreq->header, NBD_CHUNK_MAGIC), last ? NBD_CHUNK_DONE : 0);

	return put32(put64(put16(at, type), subreq->request->cookie), length);
}

static void send_error(struct subreq *subreq)
{
	if (!subreq->connection->structured) {
		send_message(subreq, put_simple(subreq), 0);
		return;
	}
	uint8_t *const at = put_chunk(subreq, true, NBD_CHUNK_ERROR, 6);

	send_message(subreq, put16(put32(at, subreq->request->error), 0), 0);
}

static void send_data(struct subreq *subreq, bool last)
{
	const struct io *const io = &subreq->io;

	send_message(
		subreq,
		subreq->connection->structured
			? put64(put_chunk(subreq, last, NBD_CHUNK_DATA, 8 + io->length), io->offset)
			: put_simple(subreq),
		io->length);
}

/* Convert extents to NBD's format in place. Stop at an invalid one, as a client would hang up. */
static void send_extents(struct subreq *subreq)
{
	uint8_t *const buffer = subreq->io.buffer;
	uint32_t left = subreq->io.length;
	uint32_t bytes = 0;
	struct block_extent extent;

	for (; bytes + sizeof(extent) <= subreq->io.buffer_length; bytes += sizeof(extent)) {
		memcpy(&extent, buffer + bytes, sizeof(extent));
		const uint32_t length = le32toh(extent.length);

		if (length == 0 || length > left)
			break;
		left -= length;
		put32(put32(buffer + bytes, length),
		      le32toh(extent.flags) & BLOCK_HOLE ? NBD_STATE_HOLE | NBD_STATE_ZERO : 0);
	}
	if (bytes == 0) {
		subreq->request->error = NBD_EIO;
		send_error(subreq);
		return;
	}
	uint8_t *const at = put_chunk(subreq, true, NBD_CHUNK_BLOCK_STATUS, 4 + bytes);

	send_message(subreq, put32(at, NBD_ALLOCATION_ID), bytes);
}

static void send_reply(struct subreq *subreq, bool last)
{
	const struct request *const request = subreq->request;

	if (request->error == 0 && request->command == NBD_CMD_READ)
		send_data(subreq, last);
	else if (!last)
		subreq_free(subreq);
	else if (request->error != 0)
		send_error(subreq);
	else if (request->command == NBD_CMD_BLOCK_STATUS)
		send_extents(subreq);
	else
		send_message(subreq, put_simple(subreq), 0);
}

/* Send a stream's data once no subrequest is in flight, so an early error can still be reported. */
static void continue_stream(struct connection *connection, struct subreq *latest, bool last)
{
	struct stream *const stream = &connection->stream;
	const struct request *const request = stream->request;

	if (request->pending > 0)
		return;
	for (uint32_t i = 0; i < stream->count; i++) {
		struct subreq *const subreq = stream->subreqs[i];

		if (request->error == 0) {
			send_message(subreq, stream->begun ? subreq->header : put_simple(subreq),
			             subreq->io.length);
			stream->begun = true;
		} else if (subreq != latest) {
			subreq_free(subreq);
		}
	}
	stream->count = 0;
	if (last || request->error != 0)
		stream->request = NULL;
	if (request->error == 0)
		return;
	/* A simple reply cannot report an error after its header has been sent, so hang up. */
	if (stream->begun)
		connection_abort(connection);
	send_reply(latest, last);
}

void reply_to_subreq(struct subreq *subreq, uint32_t error)
{
	struct connection *const connection = subreq->connection;
	struct request *const request = subreq->request;
	const bool last = --request->pending == 0 && request != connection->current;

	if (request->error == 0)
		request->error = error;
	if (request == connection->stream.request)
		continue_stream(connection, subreq, last);
	else
		send_reply(subreq, last);
	if (last)
		list_prepend(&connection->free_requests, &request->link);
}
