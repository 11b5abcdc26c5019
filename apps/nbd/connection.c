/* Socket I/O for one NBD client: buffers its input, gathers its replies, and closes it. */
#include "nbd/connection.h"

#include "common/alarm.h"
#include "nbd/wire.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#define SEND_BYTES (1U << 20) /* gather no more replies for one sendmsg(), for fairness */

/* The socket is edge-triggered, so pausing input for back-pressure needs no epoll_ctl(). */
static int watch(struct connection *connection, int operation)
{
	const uint32_t events =
		EPOLLET | EPOLLIN | EPOLLRDHUP | (connection->watches_output ? EPOLLOUT : 0);

	return loop_watch(&connection->worker->loop, operation, connection->fd, events,
	                  &connection->task);
}

int connection_open(struct nbd_worker *worker, int fd, const struct client *client)
{
	struct connection *const connection = calloc(1, sizeof(*connection));

	if (connection != NULL) {
		connection->worker = worker;
		connection->fd = fd;
		connection->client = *client;
	}
	if (connection == NULL || watch(connection, EPOLL_CTL_ADD) < 0) {
		free(connection);
		close(fd);
		return -ENOMEM;
	}
	connection->accepted_ms = clock_ms();
	list_init(&connection->output);
	list_init(&connection->free_subreqs);
	list_init(&connection->free_requests);
	for (uint32_t i = 0; i < ARRAY_SIZE(connection->subreqs); i++)
		list_append(&connection->free_subreqs, &connection->subreqs[i].link);
	for (uint32_t i = 0; i < ARRAY_SIZE(connection->requests); i++)
		list_prepend(&connection->free_requests, &connection->requests[i].link);
	atomic_fetch_add(&worker->gateway->client_count, 1);
	loop_add_client(&worker->loop, &connection->task);
	handshake_greet(connection);
	connection_wake(connection);
	return 0;
}

/* Pass a connection that is in its handshake, and so has no subrequests, to its `destination`. */
static void hand_over(struct connection *connection)
{
	struct nbd_worker *const destination = connection->destination;
	struct gateway *const gateway = destination->gateway;

	watch(connection, EPOLL_CTL_DEL);
	loop_remove_client(&connection->worker->loop, &connection->task);
	connection->worker = destination;
	connection->destination = NULL;
	pthread_mutex_lock(&gateway->lock);
	list_append(&destination->arrivals, &connection->task.client_link);
	pthread_mutex_unlock(&gateway->lock);
	worker_notify(destination, NOTICE_ARRIVALS);
}

void connections_adopt(struct nbd_worker *worker)
{
	struct list arrivals = {&arrivals, &arrivals};

	pthread_mutex_lock(&worker->gateway->lock);
	list_splice(&arrivals, &worker->arrivals);
	pthread_mutex_unlock(&worker->gateway->lock);
	while (!list_empty(&arrivals)) {
		struct connection *const connection = connection_of(list_pop(&arrivals));

		loop_add_client(&worker->loop, &connection->task);
		if (watch(connection, EPOLL_CTL_ADD) < 0)
			connection_abort(connection);
		connection_wake(connection);
	}
}

static void destroy(struct connection *connection)
{
	struct nbd_worker *const worker = connection->worker;

	loop_remove_client(&worker->loop, &connection->task);
	atomic_fetch_sub(&worker->gateway->client_count, 1);
	if (connection->export != NULL)
		connection->export->connections--;
	/* Tick at once: a handshake or the paused listener may be waiting for this client to go. */
	worker->loop.tick_ms = 0;
	close(connection->fd);
	free(connection);
}

/* Discard all replies. Input is still processed: the client may have sent writes and then DISC. */
static void end_output(struct connection *connection)
{
	connection->output_ended = true;
	connection->hung_up = true;
	connection->option_reply_length = 0;
	list_for_each (node, &connection->output)
		subreq_free(CONTAINER_OF(node, struct subreq, link));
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

void connection_on_epoll(struct task *task, uint32_t events)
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

void connection_send(struct connection *connection, struct subreq *subreq)
{
	if (connection->output_ended) {
		subreq_free(subreq);
		return;
	}
	list_append(&connection->output, &subreq->link);
	connection_wake(connection);
}

static bool has_output(const struct connection *connection)
{
	return connection->option_reply_length > 0 || !list_empty(&connection->output);
}

/* The iovecs for one sendmsg(). The first `skip` bytes were sent earlier and are left out. */
struct gather {
	struct iovec parts[1 + 2 * MAX_SUBREQS];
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

static void advance_output(struct connection *connection, uint32_t bytes)
{
	connection->sent += bytes;
	if (connection->sent < connection->option_reply_length)
		return;
	connection->sent -= connection->option_reply_length;
	connection->option_reply_length = 0;
	list_for_each (node, &connection->output) {
		struct subreq *const subreq = CONTAINER_OF(node, struct subreq, link);

		if (connection->sent < subreq->header_length + subreq->data_length)
			break;
		connection->sent -= subreq->header_length + subreq->data_length;
		subreq_free(subreq);
	}
}

static void send_output(struct connection *connection)
{
	struct gather out;

	out.count = out.bytes = 0;
	out.skip = connection->sent;
	gather(&out, connection->option_reply, connection->option_reply_length);
	list_for_each (node, &connection->output) {
		struct subreq *const subreq = CONTAINER_OF(node, struct subreq, link);

		gather(&out, subreq->header, subreq->header_length);
		gather(&out, subreq->io.buffer, subreq->data_length);
		if (out.bytes >= SEND_BYTES)
			break;
	}
	const struct msghdr message = {.msg_iov = out.parts, .msg_iovlen = out.count};
	const ssize_t sent = sendmsg(connection->fd, &message, MSG_NOSIGNAL);

	if (sent < 0 && errno != EAGAIN) {
		end_output(connection);
		return;
	}
	advance_output(connection, (uint32_t)MAX(sent, 0));
	connection->congested = sent < (ssize_t)out.bytes;
	/* Watch EPOLLOUT only while congested: a Unix socket raises it on every client read. */
	if (connection->congested != connection->watches_output) {
		connection->watches_output = connection->congested;
		if (watch(connection, EPOLL_CTL_MOD) < 0)
			connection_abort(connection);
	}
}

static void receive(struct connection *connection)
{
	const struct subreq *const subreq = connection->filling;
	const uint32_t kept = input_length(connection);
	const uint32_t direct = subreq != NULL ? subreq->io.length - connection->filled : 0;
	uint32_t room = INPUT_BYTES - kept;

	/* After a long write, read only the next header, so that its data avoids a copy. */
	if (connection->long_writes && connection->skip == 0)
		room = NBD_REQUEST_BYTES - kept;
	memmove(connection->input, input_bytes(connection), kept);
	connection->input_start = 0;
	connection->input_end = kept;

	struct iovec parts[] = {
		{subreq != NULL ? (uint8_t *)subreq->io.buffer + connection->filled : NULL, direct},
		{connection->input + kept, room},
	};
	struct msghdr message = {.msg_iov = parts, .msg_iovlen = ARRAY_SIZE(parts)};
	const ssize_t got = subreq != NULL ? recvmsg(connection->fd, &message, 0)
	                                   : recv(connection->fd, parts[1].iov_base, room, 0);

	if (got > 0) {
		connection->filled += MIN((uint32_t)got, direct);
		connection->input_end += (uint32_t)got - MIN((uint32_t)got, direct);
		/* A short read has emptied the socket. After a hang-up, read on to see the EOF. */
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
			return STEP_NEED_MORE;
	}
	return connection->phase == PHASE_TRANSMISSION ? request_step(connection)
	                                               : handshake_step(connection);
}

/* Called when the socket has no more input. During a drain, this closes an idle connection. */
static void on_input_empty(struct connection *connection)
{
	if (connection->current != NULL)
		return;
	connection->overdue = false;
	if (connection->worker->loop.drain_until_ms != 0 && connection->subreqs_in_use == 0)
		connection_end_input(connection);
}

static void process_input(struct connection *connection)
{
	bool has_read = false;

	while (!connection->input_ended) {
		const enum step result = step(connection);

		if (result == STEP_PROGRESS)
			continue;
		if (result == STEP_BLOCKED)
			return;
		if (!connection->readable) {
			on_input_empty(connection);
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

	/* `ready` stays set while sending, so freeing a subrequest does not requeue the task. */
	if (has_output(connection) && !connection->congested)
		send_output(connection);
	task->ready = false;
	process_input(connection);
	if (has_output(connection) && !connection->congested)
		connection_wake(connection);
	if (task->ready)
		return;
	if (connection->input_ended && connection->subreqs_in_use == 0 && !has_output(connection))
		destroy(connection);
	else if (connection->destination != NULL)
		hand_over(connection);
}
