/* Implements pmd/tcp/tcp.h on simulated streams. */
#include "tests/fabric/socket.h"

#include <errno.h>
#include <stdlib.h>

#define HANG_UP (EPOLLERR | EPOLLHUP)

static void require(bool kept, const char *rule)
{
	if (!kept)
		streams.fabric->on_violation(rule, streams.fabric->violation_arg);
}

static struct socket *socket_of(int fd)
{
	struct socket *socket = fd >= 0 && fd < MAX_DESCRIPTORS ? streams.descriptors[fd] : NULL;

	require(socket, "a call on a descriptor that is not open");
	if (!socket)
		abort();
	return socket;
}

/* Use the lowest free descriptor, as Linux does, so a stale one soon names another socket. */
static int give_descriptor(struct socket *socket)
{
	int fd = 0;

	while (streams.descriptors[fd])
		if (++fd == MAX_DESCRIPTORS)
			abort();
	streams.descriptors[fd] = socket;
	return fd;
}

static int open_as(enum socket_kind kind, struct tcp_end own)
{
	struct socket *socket = sim_allocate(sizeof(*socket));

	socket_init(socket, kind, own);
	if (kind == SOCKET_LISTENER)
		list_append(&streams.listeners, &socket->link);
	return give_descriptor(socket);
}

static bool lacks_resources(void)
{
	return sim_chance(&streams.fabric->random, streams.fabric->tuning.failure_percent);
}

/* ---- Opening and closing ---- */

int tcp_listen(struct tcp_end *at, struct weft_error *error)
{
	if (!at->port)
		for (at->port = INET_FIRST_FREE_PORT; find_listener(*at);)
			at->port++;
	return find_listener(*at)
	               ? FAIL(error, -EADDRINUSE, "a simulated node has this NID; choose another")
	               : open_as(SOCKET_LISTENER, *at);
}

/* A simulated host has no interfaces. */
int tcp_listen_bound(int first, struct tcp_end at, struct inet_binding binding)
{
	(void)first;
	(void)at;
	(void)binding;
	return -ENODEV;
}

int tcp_accept(int listener, struct tcp_end *caller)
{
	struct list *waiting = &socket_of(listener)->members;
	struct socket *accepted;

	*caller = (struct tcp_end){0};
	if (lacks_resources())
		return -EMFILE;
	if (list_empty(waiting))
		return -EAGAIN;
	accepted = LIST_FIRST_OF(waiting, struct socket, link);
	list_remove(&accepted->link);
	*caller = accepted->peer->own;
	return give_descriptor(accepted);
}

int tcp_dial(struct tcp_dialler *dialler, struct in6_addr from, uint32_t interface,
             struct tcp_end to, enum tcp_ports ports, bool *privileged)
{
	const uint16_t port = (uint16_t)(1 + streams.ports_used++ % (INET_FIRST_FREE_PORT - 1));

	(void)dialler;
	(void)interface;
	(void)ports;
	*privileged = true;
	return lacks_resources() ? -EMFILE
	                         : give_descriptor(stream_dial((struct tcp_end){from, port}, to));
}

int tcp_reserve(int listener)
{
	return open_as(SOCKET_RESERVE, socket_of(listener)->own);
}

void tcp_close(int fd)
{
	struct socket *socket = socket_of(fd);

	streams.descriptors[fd] = NULL;
	require(!socket->set && (socket->kind == SOCKET_SET || !socket->watch),
	        "a socket was closed while it was watched");
	if (socket->kind == SOCKET_STREAM) {
		socket->closed = true;
		if (socket->peer->out.read < socket->peer->out.arrived)
			stream_reset(socket);
		return;
	}
	if (socket->kind == SOCKET_LISTENER)
		listener_stop(socket);
	require(list_empty(&socket->members), "a set was closed before its sockets");
	free(socket);
}

void tcp_abort(int fd)
{
	stream_reset(socket_of(fd));
	tcp_close(fd);
}

/* ---- Bytes ---- */

void tcp_set_timeout(int fd, uint32_t timeout_ms)
{
	socket_of(fd)->timeout_ms = timeout_ms;
}

/* Copy between @p parts and the ring at @p position, which advances. Returns the bytes copied. */
static ssize_t copy(const struct pipe *pipe, uint64_t *position, uint64_t end,
                    const struct iovec *parts, uint32_t count)
{
	const uint64_t start = *position;

	for (const struct iovec *part = parts; part < parts + count; part++) {
		for (size_t done = 0; done < part->iov_len && *position < end;) {
			const size_t at = *position % RING_BYTES;
			const size_t bytes = MIN_OF(MIN_OF(part->iov_len - done, end - *position),
			                            RING_BYTES - at);

			if (position == &pipe->written)
				memcpy(pipe->ring + at, (uint8_t *)part->iov_base + done, bytes);
			else
				memcpy((uint8_t *)part->iov_base + done, pipe->ring + at, bytes);
			done += bytes;
			*position += bytes;
		}
	}
	return (ssize_t)(*position - start);
}

ssize_t tcp_send(int fd, struct iovec *parts, uint32_t count)
{
	struct socket *socket = socket_of(fd);
	struct pipe *pipe = &socket->out;

	if (socket->failure || socket->stream->connecting)
		return socket->failure;
	if (pipe->arrived == pipe->written)
		socket->due_ns = sim_soon(streams.fabric);
	return copy(pipe, &pipe->written, pipe->arrived + pipe_window(pipe), parts, count);
}

/* As on Linux, data that arrived before a reset can still be read. */
ssize_t tcp_receive(int fd, struct iovec *parts, uint32_t count)
{
	const struct socket *socket = socket_of(fd);
	struct pipe *pipe = &socket->peer->out;

	if (pipe->read < pipe->arrived)
		return copy(pipe, &pipe->read, pipe->arrived, parts, count);
	return socket->failure ? socket->failure : socket->at_end ? -ECONNRESET : 0;
}

bool tcp_is_drained(int fd)
{
	const struct socket *socket = socket_of(fd);

	return socket->failure || socket->out.arrived == socket->out.written;
}

/* ---- Readiness ---- */

static uint32_t readiness(const struct socket *socket)
{
	const struct pipe *out = &socket->out;

	if (socket->kind != SOCKET_STREAM)
		return list_empty(&socket->members) ? 0 : EPOLLIN;
	if (socket->failure)
		return EPOLLIN | EPOLLOUT | HANG_UP;
	if (socket->stream->connecting)
		return 0;
	return (socket->peer->out.read < socket->peer->out.arrived || socket->at_end ? EPOLLIN
	                                                                             : 0) |
	       (out->written - out->arrived < pipe_window(out) * 2 / 3 ? EPOLLOUT : 0);
}

/* A simulated worker never sleeps, so its epoll set need not wake it. */
int tcp_watch(struct reactor *reactor, int fd, struct fd_handler *watch, fd_handler_fn *ready)
{
	struct socket *socket = socket_of(fd);

	require(!socket->watch, "a socket was watched twice");
	if (lacks_resources())
		return -ENOMEM;
	watch->ready = ready;
	socket->reactor = reactor;
	socket->watch = watch;
	if (socket->kind != SOCKET_SET)
		list_append(&streams.watched, &socket->watched);
	return 0;
}

void tcp_unwatch(struct reactor *reactor, int fd, struct fd_handler *watch)
{
	struct socket *socket = socket_of(fd);

	require(!socket->watch || (socket->watch == watch && socket->reactor == reactor),
	        "a socket was unwatched by a stranger");
	socket->watch = NULL;
	list_remove(&socket->watched);
}

void streams_serve(const struct reactor *reactor)
{
	struct list turns;

	/* A handler may remove any other handler. */
	list_take_all(&turns, &streams.watched);
	while (!list_empty(&turns)) {
		struct socket *socket = LIST_FIRST_OF(&turns, struct socket, watched);

		list_remove(&socket->watched);
		list_append(&streams.watched, &socket->watched);
		if (socket->reactor == reactor && (readiness(socket) & EPOLLIN))
			socket->watch->ready(socket->watch);
	}
}

int tcp_set_open(void)
{
	return open_as(SOCKET_SET, (struct tcp_end){0});
}

int tcp_set_change(int set, int fd, uint32_t events_before, struct epoll_event wanted)
{
	struct socket *socket = socket_of(fd);

	require(socket->set == (events_before ? socket_of(set) : NULL),
	        "a socket is not in the set that its owner thinks");
	if (!events_before && lacks_resources())
		return -ENOMEM;
	socket->wanted = wanted;
	socket->set = wanted.events ? socket_of(set) : NULL;
	list_remove(&socket->of_set);
	if (socket->set)
		list_append(&socket->set->members, &socket->of_set);
	return 0;
}

int tcp_set_scan(int set, struct epoll_event *events, int most)
{
	int count = 0;

	if (set < 0)
		return -EBADF;
	list_for_each (link, &socket_of(set)->members) {
		const struct socket *socket = CONTAINER_OF(link, struct socket, of_set);
		const uint32_t ready = readiness(socket) & (socket->wanted.events | HANG_UP);

		if (ready && count < most)
			events[count++] = (struct epoll_event){ready, socket->wanted.data};
	}
	return count;
}
