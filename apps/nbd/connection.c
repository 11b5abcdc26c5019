#include "nbd/connection.h"

#include "common/alarm.h"
#include "common/text.h"
#include "nbd/handshake.h"
#include "nbd/wire.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#define SEND_BYTES (1U << 20) /* after which other connections have their turn */

/* By edge, so that to stop reading takes no system call. */
static int watch(struct connection *connection, int operation)
{
	const uint32_t events =
		EPOLLET | EPOLLIN | EPOLLRDHUP | (connection->watches_room ? EPOLLOUT : 0);

	return loop_watch(&connection->gateway->loop, operation, connection->fd, events,
	                  &connection->task);
}

int connection_open(struct gateway *gateway, int fd)
{
	struct connection *const connection = calloc(1, sizeof(*connection));

	if (connection != NULL) {
		connection->gateway = gateway;
		connection->fd = fd;
	}
	if (connection == NULL || watch(connection, EPOLL_CTL_ADD) < 0) {
		free(connection);
		close(fd);
		return -ENOMEM;
	}
	connection->accepted_ms = clock_ms();
	STAILQ_INIT(&connection->output);
	STAILQ_INIT(&connection->free_pieces);
	for (uint32_t i = 0; i < ARRAY_SIZE(connection->pieces); i++)
		STAILQ_INSERT_TAIL(&connection->free_pieces, &connection->pieces[i], link);
	for (uint32_t i = 0; i < ARRAY_SIZE(connection->requests); i++)
		SLIST_INSERT_HEAD(&connection->free_requests, &connection->requests[i], link);
	TAILQ_INSERT_TAIL(&gateway->connections, connection, link);
	gateway->clients++;
	handshake_greet(connection);
	connection_wake(connection);
	return 0;
}

static void destroy(struct connection *connection)
{
	struct gateway *const gateway = connection->gateway;

	TAILQ_REMOVE(&gateway->connections, connection, link);
	gateway->clients--;
	/* A handshake or the listener may have waited for this. */
	gateway->loop.tick_ms = 0;
	close(connection->fd);
	free(connection);
}

static void release_first(struct connection *connection)
{
	struct piece *const piece = STAILQ_FIRST(&connection->output);

	STAILQ_REMOVE_HEAD(&connection->output, link);
	piece_release(piece);
}

/* Writes that the client has sent are still carried out, as it may have ended them with DISC. */
static void end_output(struct connection *connection)
{
	connection->output_ended = true;
	connection->hung_up = true;
	connection->answer_length = 0;
	while (!STAILQ_EMPTY(&connection->output))
		release_first(connection);
}

void connection_end_input(struct connection *connection)
{
	connection->input_ended = true;
	connection->hung_up = true;
	request_abandon(connection);
	connection_wake(connection);
}

void connection_abort(struct connection *connection)
{
	shutdown(connection->fd, SHUT_RDWR);
	end_output(connection);
	connection_end_input(connection);
}

void connection_notice(struct task *task, uint32_t events)
{
	struct connection *const connection = (struct connection *)task;

	connection->readable |= (events & ~(uint32_t)EPOLLOUT) != 0;
	connection->hung_up |= (events & EPOLLRDHUP) != 0;
	if (events & EPOLLOUT)
		connection->congested = false;
	if (events & (EPOLLHUP | EPOLLERR))
		end_output(connection);
	connection_wake(connection);
}

void connection_send(struct connection *connection, struct piece *piece)
{
	if (connection->output_ended) {
		piece_release(piece);
		return;
	}
	STAILQ_INSERT_TAIL(&connection->output, piece, link);
	connection_wake(connection);
}

static bool has_output(const struct connection *connection)
{
	return connection->answer_length > 0 || !STAILQ_EMPTY(&connection->output);
}

struct gather {
	struct iovec parts[1 + 2 * MAX_PIECES];
	uint32_t count;
	uint32_t skip;
	uint32_t bytes;
};

static void gather(struct gather *out, void *part, uint32_t length)
{
	const uint32_t skipped = MIN(out->skip, length);

	out->skip -= skipped;
	out->bytes += length - skipped;
	if (length > skipped)
		out->parts[out->count++] =
			(struct iovec){(uint8_t *)part + skipped, length - skipped};
}

static void count_sent(struct connection *connection, uint32_t bytes)
{
	const struct piece *piece;

	connection->sent += bytes;
	if (connection->sent < connection->answer_length)
		return;
	connection->sent -= connection->answer_length;
	connection->answer_length = 0;
	while ((piece = STAILQ_FIRST(&connection->output)) != NULL &&
	       connection->sent >= piece->header_length + piece->data_length) {
		connection->sent -= piece->header_length + piece->data_length;
		release_first(connection);
	}
}

static void send_output(struct connection *connection)
{
	struct gather out;
	struct piece *piece;

	out.count = out.bytes = 0;
	out.skip = connection->sent;
	gather(&out, connection->answer, connection->answer_length);
	for (piece = STAILQ_FIRST(&connection->output); piece != NULL;
	     piece = STAILQ_NEXT(piece, link)) {
		gather(&out, piece->header, piece->header_length);
		gather(&out, piece->io.buffer, piece->data_length);
		if (out.bytes >= SEND_BYTES)
			break;
	}
	const struct msghdr message = {.msg_iov = out.parts, .msg_iovlen = out.count};
	const ssize_t sent = sendmsg(connection->fd, &message, MSG_NOSIGNAL);

	if (sent < 0 && errno != EAGAIN) {
		end_output(connection);
		return;
	}
	count_sent(connection, (uint32_t)MAX(sent, 0));
	connection->congested = sent < (ssize_t)out.bytes;
	/* Only when needed: a Unix socket reports room each time that the client reads. */
	if (connection->congested != connection->watches_room) {
		connection->watches_room = connection->congested;
		if (watch(connection, EPOLL_CTL_MOD) < 0)
			connection_abort(connection);
	}
}

static void receive(struct connection *connection)
{
	const struct piece *const piece = connection->filling;
	const uint32_t kept = input_length(connection);
	const uint32_t direct = piece != NULL ? piece->io.length - connection->filled : 0;
	uint32_t room = INPUT_BYTES - kept;

	/* One long write is likely to be followed by another, whose data should not land here. */
	if (connection->long_writes && connection->skip == 0)
		room = NBD_REQUEST_BYTES - kept;
	memmove(connection->input, input_bytes(connection), kept);
	connection->input_start = 0;
	connection->input_end = kept;

	struct iovec parts[] = {
		{piece != NULL ? (uint8_t *)piece->io.buffer + connection->filled : NULL, direct},
		{connection->input + kept, room},
	};
	struct msghdr message = {.msg_iov = parts, .msg_iovlen = ARRAY_SIZE(parts)};
	const ssize_t got = piece != NULL ? recvmsg(connection->fd, &message, 0)
	                                  : recv(connection->fd, parts[1].iov_base, room, 0);

	if (got > 0) {
		connection->filled += MIN((uint32_t)got, direct);
		connection->input_end += (uint32_t)got - MIN((uint32_t)got, direct);
		/* A short read has emptied the socket, of all but its end. */
		connection->readable = got == (ssize_t)direct + room || connection->hung_up;
	} else if (got == 0) {
		connection_end_input(connection);
	} else if (errno == EAGAIN) {
		connection->readable = false;
	} else {
		connection_abort(connection);
	}
}

static enum step step(struct connection *connection)
{
	if (connection->skip > 0) {
		const uint32_t skipped = MIN(connection->skip, input_length(connection));

		connection->input_start += skipped;
		connection->skip -= skipped;
		if (connection->skip > 0)
			return STEP_NEEDS_INPUT;
	}
	return connection->phase == PHASE_TRANSMISSION ? request_step(connection)
	                                               : handshake_step(connection);
}

static void note_silence(struct connection *connection)
{
	if (connection->current != NULL)
		return;
	connection->overdue = false;
	if (connection->gateway->loop.drain_until_ms != 0 && connection->pieces_taken == 0)
		connection_end_input(connection);
}

static void take_input(struct connection *connection)
{
	bool has_read = false;

	while (!connection->input_ended) {
		const enum step result = step(connection);

		if (result == STEP_MADE)
			continue;
		if (result == STEP_BLOCKED)
			return;
		if (!connection->readable) {
			note_silence(connection);
			return;
		}
		if (has_read) {
			connection_wake(connection);
			return;
		}
		receive(connection);
		has_read = true;
	}
}

void connection_serve(struct task *task)
{
	struct connection *const connection = (struct connection *)task;

	/* It still counts as ready, since the pieces that this frees are used right below. */
	if (has_output(connection) && !connection->congested)
		send_output(connection);
	task->ready = false;
	take_input(connection);
	if (has_output(connection) && !connection->congested)
		connection_wake(connection);
	if (connection->input_ended && !task->ready && connection->pieces_taken == 0 &&
	    !has_output(connection))
		destroy(connection);
}
