/* Reads a client's NBD requests, validates them, and splits them into subrequests. */
#include "common/alarm.h"
#include "nbd/connection.h"
#include "nbd/wire.h"

#include <sys/param.h>

#define EXTENTS_BYTES 4096U
/* Limit on FLUSH, TRIM and ZERO calls per client, which are slow and hold a slot on the target. */
#define MAX_BUFFERLESS_CALLS 8U
/* Shorter --hold for requests that waited in the socket while earlier ones timed out. */
#define OVERDUE_HOLD_MS 500U

static const struct command {
	uint16_t block_command;
	uint16_t flags;       /* the flags that the command accepts besides FUA */
	uint32_t range_error; /* the error for a range beyond the end of the export */
	bool writes;
	bool has_data;
} commands[] = {
	[NBD_CMD_READ] = {BLOCK_READ, 0, NBD_EINVAL, .has_data = true},
	[NBD_CMD_WRITE] = {BLOCK_WRITE, 0, NBD_ENOSPC, .writes = true, .has_data = true},
	[NBD_CMD_FLUSH] = {.block_command = BLOCK_FLUSH},
	[NBD_CMD_TRIM] = {BLOCK_TRIM, 0, NBD_EINVAL, .writes = true},
	[NBD_CMD_WRITE_ZEROES] = {BLOCK_ZERO, NBD_CMD_FLAG_NO_HOLE, NBD_ENOSPC, .writes = true},
	[NBD_CMD_BLOCK_STATUS] = {BLOCK_EXTENTS, NBD_CMD_FLAG_REQ_ONE, .range_error = NBD_EINVAL},
};

static uint32_t check_request(const struct connection *connection, const struct request *request)
{
	const struct block_opened *const export = &connection->export->volume.export;

	if (connection->worker->loop.drain_until_ms != 0)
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
		return command->range_error;
	/* Skip a request that changes nothing if the client can no longer receive its reply. */
	return !command->writes && connection->output_ended ? NBD_EIO : 0;
}

static enum step read_header(struct connection *connection)
{
	const uint8_t *const header = input_bytes(connection);
	/* A request is always free: there is one more of them than there are subrequests. */
	struct request *const request =
		LIST_FIRST_OF(&connection->free_requests, struct request, link);

	if (connection->stream.request != NULL)
		return STEP_BLOCKED;
	if (input_length(connection) < NBD_REQUEST_BYTES)
		return STEP_NEED_MORE;
	if (get32(header) != NBD_REQUEST_MAGIC) {
		connection_abort(connection);
		return STEP_BLOCKED;
	}
	if (get16(header + 6) == NBD_CMD_DISC) {
		connection_end_input(connection);
		return STEP_BLOCKED;
	}
	list_remove(&request->link);
	*request = (struct request){.flags = get16(header + 4),
	                            .command = get16(header + 6),
	                            .cookie = get64(header + 8),
	                            .offset = get64(header + 16),
	                            .left = get32(header + 24)};
	connection->input_start += NBD_REQUEST_BYTES;
	request->error = check_request(connection, request);
	connection->current = request;
	connection->long_writes = request->command == NBD_CMD_WRITE && request->left >= INPUT_BYTES;
	return STEP_PROGRESS;
}

static void on_done(struct io *io, uint32_t error)
{
	struct subreq *const subreq = (struct subreq *)io;
	struct connection *const connection = subreq->connection;

	connection->calls--;
	connection->bufferless_calls -= subreq->buffer_size == 0;
	connection->writing -= io_writes(io);
	connection->overdue = io->timed_out;
	reply_to_subreq(subreq, error);
}

static void submit(struct connection *connection, struct subreq *subreq)
{
	struct request *const request = subreq->request;
	struct volume *const volume = &connection->export->volume;
	const uint32_t hold_ms = volume->hold_ms;

	request->offset += subreq->io.length;
	request->left -= subreq->io.length;
	request->pending++;
	if (request->left == 0)
		connection->current = NULL;
	connection->calls++;
	connection->bufferless_calls += subreq->buffer_size == 0;
	connection->writing += io_writes(&subreq->io);
	subreq->io.deadline_ms =
		clock_ms() + (connection->overdue ? MIN(hold_ms, OVERDUE_HOLD_MS) : hold_ms);
	volume_submit(volume, &subreq->io);
}

static enum step fail_request(struct connection *connection, struct request *request)
{
	if (request->command == NBD_CMD_WRITE && request->left > 0) {
		connection->skip = request->left;
		request->left = 0;
		return STEP_PROGRESS;
	}
	/* The last subrequest to complete sends the error. If none is in flight, allocate one. */
	if (request->pending > 0) {
		connection->current = NULL;
		return STEP_PROGRESS;
	}
	struct subreq *const subreq = subreq_alloc(connection, 0, 0);

	if (subreq == NULL)
		return STEP_BLOCKED;
	subreq->request = request;
	request->pending++;
	connection->current = NULL;
	reply_to_subreq(subreq, request->error);
	return STEP_PROGRESS;
}

static uint32_t buffer_length(const struct request *request)
{
	if (request->command == NBD_CMD_BLOCK_STATUS)
		return request->flags & NBD_CMD_FLAG_REQ_ONE ? sizeof(struct block_extent)
		                                             : EXTENTS_BYTES;
	return commands[request->command].has_data ? MIN(request->left, BLOCK_MAX_IO) : 0;
}

static enum step submit_next_subreq(struct connection *connection, struct request *request)
{
	const struct command *const command = &commands[request->command];
	const uint32_t length = buffer_length(request);
	/* Without structured replies a read can be split only as a stream, which must run alone. */
	const bool splits_as_stream = request->command == NBD_CMD_READ && !connection->structured &&
	                              connection->stream.request == NULL;
	const bool must_fit = splits_as_stream && connection->calls > 0;

	if ((length == 0 && connection->bufferless_calls == MAX_BUFFERLESS_CALLS) ||
	    (must_fit && request->left > length))
		return STEP_BLOCKED;
	struct subreq *const subreq = subreq_alloc(connection, length, must_fit ? length : 0);

	if (subreq == NULL)
		return STEP_BLOCKED;
	if (splits_as_stream && request->left > subreq->io.buffer_length)
		connection->stream = (struct stream){.request = request};
	subreq->request = request;
	subreq->io.done = on_done;
	subreq->io.command = command->block_command;
	subreq->io.flags =
		(command->writes && (request->flags & NBD_CMD_FLAG_FUA) ? BLOCK_FUA : 0) |
		(request->flags & NBD_CMD_FLAG_NO_HOLE ? BLOCK_NO_HOLE : 0);
	subreq->io.offset = request->offset;
	subreq->io.length = command->has_data ? subreq->io.buffer_length : request->left;
	if (request == connection->stream.request)
		connection->stream.subreqs[connection->stream.count++] = subreq;
	if (request->command == NBD_CMD_WRITE) {
		connection->filling = subreq;
		connection->filled = 0;
	} else {
		submit(connection, subreq);
	}
	return STEP_PROGRESS;
}

/* Copy the write data that was read with the header. receive() reads the rest in place. */
static enum step copy_write_data(struct connection *connection, struct subreq *subreq)
{
	const uint32_t length =
		MIN(input_length(connection), subreq->io.length - connection->filled);

	memcpy((uint8_t *)subreq->io.buffer + connection->filled, input_bytes(connection), length);
	connection->input_start += length;
	connection->filled += length;
	if (connection->filled < subreq->io.length)
		return STEP_NEED_MORE;
	connection->filling = NULL;
	submit(connection, subreq);
	return STEP_PROGRESS;
}

enum step request_step(struct connection *connection)
{
	struct request *const request = connection->current;

	if (request == NULL)
		return read_header(connection);
	if (connection->filling != NULL)
		return copy_write_data(connection, connection->filling);
	return request->error != 0 ? fail_request(connection, request)
	                           : submit_next_subreq(connection, request);
}

void request_abandon(struct connection *connection)
{
	if (connection->filling != NULL)
		subreq_free(connection->filling);
	connection->filling = NULL;
	/* Fail the request, so that its submitted part is not reported as a full success. */
	if (connection->current != NULL)
		connection->current->error = NBD_EIO;
	connection->current = NULL;
}
