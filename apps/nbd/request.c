#include "nbd/request.h"

#include "common/alarm.h"
#include "common/text.h"
#include "nbd/connection.h"
#include "nbd/reply.h"
#include "nbd/wire.h"

#include <sys/param.h>

#define EXTENTS_BYTES 4096U
/* These can be slow at no cost to their client, and the target has few slots for all clients. */
#define MAX_BARE_CALLS 8U
/* For those that waited in the socket while others timed out: enough to find a target back. */
#define OVERDUE_HOLD_MS 500U

static const struct command {
	uint16_t block_command;
	uint16_t flags;        /* allowed besides FUA */
	uint32_t past_the_end; /* the error */
	bool writes;
	bool has_data;
} commands[] = {
	[NBD_CMD_READ] = {BLOCK_READ, 0, NBD_EINVAL, .has_data = true},
	[NBD_CMD_WRITE] = {BLOCK_WRITE, 0, NBD_ENOSPC, .writes = true, .has_data = true},
	[NBD_CMD_FLUSH] = {.block_command = BLOCK_FLUSH},
	[NBD_CMD_TRIM] = {BLOCK_TRIM, 0, NBD_EINVAL, .writes = true},
	[NBD_CMD_WRITE_ZEROES] = {BLOCK_ZERO, NBD_CMD_FLAG_NO_HOLE, NBD_ENOSPC, .writes = true},
	[NBD_CMD_BLOCK_STATUS] = {BLOCK_EXTENTS, NBD_CMD_FLAG_REQ_ONE, .past_the_end = NBD_EINVAL},
};

static uint32_t check(const struct connection *connection, const struct request *request)
{
	const struct block_opened *const export = &connection->gateway->volume.export;

	if (connection->gateway->loop.drain_until_ms != 0)
		return NBD_ESHUTDOWN;
	if (request->command >= ARRAY_SIZE(commands))
		return NBD_EINVAL;
	const struct command *const command = &commands[request->command];

	if (command->block_command == 0 || (request->flags & ~(command->flags | NBD_CMD_FLAG_FUA)))
		return NBD_EINVAL;
	if (request->command == NBD_CMD_FLUSH)
		return request->offset == 0 && request->left == 0 ? 0 : NBD_EINVAL;
	if (command->writes && (export->flags & BLOCK_READ_ONLY))
		return NBD_EPERM;
	if (command->has_data && request->left > NBD_MAX_PAYLOAD)
		return !command->writes && connection->structured ? NBD_EOVERFLOW : NBD_EINVAL;
	if (request->left == 0 ||
	    (request->command == NBD_CMD_BLOCK_STATUS && !connection->wants_allocation))
		return NBD_EINVAL;
	if (request->offset > export->size || request->left > export->size - request->offset)
		return command->past_the_end;
	/* Nobody would see the answer. */
	return !command->writes && connection->output_ended ? NBD_EIO : 0;
}

static enum step begin(struct connection *connection)
{
	const uint8_t *const header = input_bytes(connection);
	/* There is one more than there are pieces, and each but the current one has a piece. */
	struct request *const request = SLIST_FIRST(&connection->free_requests);

	if (connection->stream.request != NULL)
		return STEP_BLOCKED;
	if (input_length(connection) < NBD_REQUEST_BYTES)
		return STEP_NEEDS_INPUT;
	if (get32(header) != NBD_REQUEST_MAGIC) {
		connection_abort(connection);
		return STEP_BLOCKED;
	}
	if (get16(header + 6) == NBD_CMD_DISC) {
		connection_end_input(connection);
		return STEP_BLOCKED;
	}
	SLIST_REMOVE_HEAD(&connection->free_requests, link);
	*request = (struct request){.flags = get16(header + 4),
	                            .command = get16(header + 6),
	                            .cookie = get64(header + 8),
	                            .offset = get64(header + 16),
	                            .left = get32(header + 24)};
	connection->input_start += NBD_REQUEST_BYTES;
	request->error = check(connection, request);
	connection->current = request;
	connection->long_writes = request->command == NBD_CMD_WRITE && request->left >= INPUT_BYTES;
	return STEP_MADE;
}

static void on_done(struct io *io, uint32_t error)
{
	struct piece *const piece = (struct piece *)io;
	struct connection *const connection = piece->connection;

	connection->calls--;
	connection->bare_calls -= piece->charge == 0;
	connection->writing -= io_writes(io);
	connection->overdue = io->timed_out;
	reply_for(piece, error);
}

static void submit(struct connection *connection, struct piece *piece)
{
	struct request *const request = piece->request;
	struct gateway *const gateway = connection->gateway;
	const uint32_t hold_ms = gateway->options->hold_ms;

	request->offset += piece->io.length;
	request->left -= piece->io.length;
	request->unfinished++;
	if (request->left == 0)
		connection->current = NULL;
	connection->calls++;
	connection->bare_calls += piece->charge == 0;
	connection->writing += io_writes(&piece->io);
	piece->io.deadline_ms =
		clock_ms() + (connection->overdue ? MIN(hold_ms, OVERDUE_HOLD_MS) : hold_ms);
	volume_submit(&gateway->volume, &piece->io);
}

static enum step refuse(struct connection *connection, struct request *request)
{
	if (request->command == NBD_CMD_WRITE && request->left > 0) {
		connection->skip = request->left;
		request->left = 0;
		return STEP_MADE;
	}
	/* The last piece to finish carries the reply. If there is none, one is taken for that. */
	if (request->unfinished > 0) {
		connection->current = NULL;
		return STEP_MADE;
	}
	struct piece *const piece = piece_take(connection, 0);

	if (piece == NULL)
		return STEP_BLOCKED;
	piece->request = request;
	request->unfinished++;
	connection->current = NULL;
	reply_for(piece, request->error);
	return STEP_MADE;
}

static uint32_t buffer_length(const struct request *request)
{
	if (request->command == NBD_CMD_BLOCK_STATUS)
		return request->flags & NBD_CMD_FLAG_REQ_ONE ? sizeof(struct block_extent)
		                                             : EXTENTS_BYTES;
	return commands[request->command].has_data ? MIN(request->left, BLOCK_MAX_IO) : 0;
}

static enum step cut(struct connection *connection, struct request *request)
{
	const struct command *const command = &commands[request->command];

	if (buffer_length(request) == 0 && connection->bare_calls == MAX_BARE_CALLS)
		return STEP_BLOCKED;
	if (request->command == NBD_CMD_READ && request->left > BLOCK_MAX_IO &&
	    !connection->structured && connection->stream.request == NULL) {
		if (connection->calls > 0)
			return STEP_BLOCKED;
		connection->stream = (struct stream){.request = request};
	}
	struct piece *const piece = piece_take(connection, buffer_length(request));

	if (piece == NULL)
		return STEP_BLOCKED;
	piece->request = request;
	piece->io.done = on_done;
	piece->io.command = command->block_command;
	piece->io.flags = (command->writes && (request->flags & NBD_CMD_FLAG_FUA) ? BLOCK_FUA : 0) |
	                  (request->flags & NBD_CMD_FLAG_NO_HOLE ? BLOCK_NO_HOLE : 0);
	piece->io.offset = request->offset;
	piece->io.length = command->has_data ? piece->io.buffer_length : request->left;
	if (request == connection->stream.request)
		connection->stream.pieces[connection->stream.count++] = piece;
	if (request->command == NBD_CMD_WRITE) {
		connection->filling = piece;
		connection->filled = 0;
	} else {
		submit(connection, piece);
	}
	return STEP_MADE;
}

/* With what came along with the header. The socket gives the rest straight to the buffer. */
static enum step fill(struct connection *connection, struct piece *piece)
{
	const uint32_t length =
		MIN(input_length(connection), piece->io.length - connection->filled);

	memcpy((uint8_t *)piece->io.buffer + connection->filled, input_bytes(connection), length);
	connection->input_start += length;
	connection->filled += length;
	if (connection->filled < piece->io.length)
		return STEP_NEEDS_INPUT;
	connection->filling = NULL;
	submit(connection, piece);
	return STEP_MADE;
}

enum step request_step(struct connection *connection)
{
	struct request *const request = connection->current;

	if (request == NULL)
		return begin(connection);
	if (connection->filling != NULL)
		return fill(connection, connection->filling);
	return request->error != 0 ? refuse(connection, request) : cut(connection, request);
}

void request_abandon(struct connection *connection)
{
	if (connection->filling != NULL)
		piece_release(connection->filling);
	connection->filling = NULL;
	/* Its other pieces must not report that all of it was done. */
	if (connection->current != NULL)
		connection->current->error = NBD_EIO;
	connection->current = NULL;
}
