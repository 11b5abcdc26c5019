/*
 * The acceptor: it listens on the control thread and reads each new connection's handshake. A
 * connection is passed to a worker only once its hello is complete.
 */
#include <errno.h>
#include <stdlib.h>

#include "engine/link/socklnd/socklnd.h"

#define MAX_PENDING    256U
#define MAX_UNANSWERED 4096U
#define ACCEPT_BURST   32U
#define RETRY_MS       100U

static void count_drop(struct sock_device *device, struct tcp_end from, const char *why)
{
	device->dropped++;
	REACTOR_LOG(device->control, WEFT_LOG_WARNING, "dropped a connection from %s:%u: %s",
	            ADDRESS_TEXT(from.address), from.port, why);
}

static void remove_pending(struct sock_request *request)
{
	tcp_unwatch(request->device->control, request->fd, &request->watch);
	timer_stop(&request->timer);
	list_remove(&request->node);
	request->device->pending_count--;
}

static void close_pending(struct sock_request *request)
{
	remove_pending(request);
	tcp_close(request->fd);
	free(request);
}

static void drop(struct sock_request *request, const char *why)
{
	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a freed request has left the list */
	count_drop(request->device, request->from, why);
	close_pending(request);
}

/*
 * Send a short final message, which fits any socket's buffer. Unread input is discarded first,
 * because it would turn the close into a reset, and the peer could lose the message.
 */
static void send_before_close(int fd, uint8_t *bytes, uint32_t length)
{
	uint8_t unread[HANDSHAKE_MAX_BYTES];

	(void)tcp_receive(fd, &(struct iovec){unread, sizeof(unread)}, 1);
	(void)tcp_send(fd, &(struct iovec){bytes, length}, 1);
}

static void reject_version(struct sock_request *request, bool of_hello)
{
	struct qp_private ours = {.length = ACCEPTOR_BYTES};

	if (of_hello)
		ours = sock_encode_hello(
			&(struct sock_hello){.base = {.type = HELLO_REJECT,
		                                      .terms.version = SOCK_VERSION,
		                                      .source = request->device->self}});
	else
		acceptor_encode(ours.bytes, (struct weft_nid){0});
	send_before_close(request->fd, ours.bytes, ours.length);
	drop(request, "it speaks another version of LNet; use IPv4 NIDs and socklnd 2 or 3");
}

static void on_worker(struct thread_msg *msg, struct reactor *here)
{
	struct sock_request *request = CONTAINER_OF(msg, struct sock_request, msg);

	list_append(&request->device->cqs[here->index]->requests, &request->node);
}

static void hand_over(struct sock_request *request)
{
	struct sock_device *device = request->device;
	struct qp_private *hello = &request->base.private_data;

	if (device->unanswered >= MAX_UNANSWERED) {
		drop(request,
		     "too many connections wait for a worker to accept them; poll every worker");
		return;
	}
	hello->length = HELLO_BYTES;
	memcpy(hello->bytes, request->bytes + ACCEPTOR_BYTES, HELLO_BYTES);
	sock_set_hello_target(hello, nid_without_port(device->self.nid));
	remove_pending(request);
	device->unanswered++;
	reactor_send(device->control, 0, &request->msg, on_worker);
}

/*
 * Check the handshake so far. Returns the total length to read up to, or zero if the request has
 * been handed over or dropped.
 */
static uint32_t parse_handshake(struct sock_request *request)
{
	struct weft_nid target = {0};
	enum handshake result = acceptor_decode(request->bytes, request->length, &target);
	const bool at_hello = result == HANDSHAKE_WHOLE;
	uint32_t hello_bytes = HELLO_BYTES;

	if (at_hello && target.value != nid_without_port(request->device->self.nid).value) {
		drop(request, "it asked for another NID; check its address and network number");
		return 0;
	}
	if (at_hello)
		result = sock_measure_hello(request->bytes + ACCEPTOR_BYTES,
		                            request->length - ACCEPTOR_BYTES, &hello_bytes);
	if (result == HANDSHAKE_SHORT)
		return ACCEPTOR_BYTES + hello_bytes;
	if (result == HANDSHAKE_WHOLE)
		hand_over(request);
	else if (result == HANDSHAKE_OTHER_VERSION)
		reject_version(request, at_hello);
	else
		drop(request, "it does not speak LNet; check the port that it dials");
	return 0;
}

/* Read the handshake, and no further: any frames after the hello are for the worker to read. */
static void read_handshake(struct fd_handler *watch)
{
	struct sock_request *request = CONTAINER_OF(watch, struct sock_request, watch);

	for (uint32_t wanted; (wanted = parse_handshake(request)) != 0;) {
		struct iovec room = {request->bytes + request->length, wanted - request->length};
		const ssize_t bytes = tcp_receive(request->fd, &room, 1);

		if (bytes < 0)
			drop(request, "it left before its hello");
		if (bytes <= 0)
			return;
		request->length += (uint32_t)bytes;
	}
}

static void hello_timed_out(struct timer *timer)
{
	drop(CONTAINER_OF(timer, struct sock_request, timer), "it sent no hello in time");
}

/* Make room by dropping the oldest pending connection, the least likely to send a hello still. */
static void drop_oldest(struct sock_device *device)
{
	drop(LIST_FIRST_OF(&device->pending, struct sock_request, node),
	     "it had sent no hello, and a newer one needed its place");
}

static void add_request(struct sock_device *device, int fd, struct tcp_end from)
{
	const bool forbidden =
		device->settings.require_privileged_port && !inet_port_is_privileged(from.port);
	struct sock_request *request = forbidden ? NULL : calloc(1, sizeof(*request));

	if (!request || tcp_watch(device->control, fd, &request->watch, read_handshake) != 0) {
		count_drop(device, from,
		           forbidden ? "its port is not privileged; have it use one below 1024"
		                     : "out of memory; free some");
		free(request);
		tcp_close(fd);
		return;
	}
	if (device->pending_count == MAX_PENDING)
		drop_oldest(device);
	request->device = device;
	request->from = from;
	request->base.from.value = inet_nid_near(device->self.nid, from.address).value;
	request->base.from_port = from.port;
	request->base.privileged = inet_port_is_privileged(from.port);
	request->fd = fd;
	timer_init(&request->timer, hello_timed_out);
	reactor_start_timer(device->control, &request->timer, device->hello_timeout_ms);
	list_append(&device->pending, &request->node);
	device->pending_count++;
	read_handshake(&request->watch);
}

static void open_spare_fd(struct sock_device *device)
{
	if (device->spare_fd < 0)
		device->spare_fd = tcp_reserve(device->listeners[0].fd);
}

/*
 * Accept when the process is out of descriptors. accept() then fails whether or not a connection is
 * waiting, so close the spare descriptor and try again.
 */
static int accept_without_descriptors(const struct sock_listener *listener, struct tcp_end *from)
{
	struct sock_device *device = listener->device;
	int fd;

	if (device->spare_fd < 0)
		return -EMFILE;
	tcp_close(device->spare_fd);
	device->spare_fd = -1;
	fd = tcp_accept(listener->fd, from);
	if (fd >= 0 && device->pending_count) {
		drop_oldest(device);
	} else if (fd >= 0) {
		count_drop(device, *from, "out of descriptors; raise ulimit -n");
		tcp_close(fd);
		fd = -ECONNABORTED;
	}
	open_spare_fd(device);
	return fd;
}

static void accept_conns(struct fd_handler *watch)
{
	struct sock_listener *listener = CONTAINER_OF(watch, struct sock_listener, watch);
	struct sock_device *device = listener->device;

	for (uint32_t i = 0; i < ACCEPT_BURST; i++) {
		struct tcp_end from;
		int fd = tcp_accept(listener->fd, &from);

		if (fd == -EMFILE || fd == -ENFILE)
			fd = accept_without_descriptors(listener, &from);
		if (fd >= 0) {
			add_request(device, fd, from);
		} else if (fd == -EAGAIN) {
			return;
		} else if (fd != -ECONNABORTED) {
			/*
			 * The listener stays readable after such an error, so stop watching it for
			 * a while.
			 */
			tcp_unwatch(device->control, listener->fd, watch);
			reactor_start_timer(device->control, &listener->retry, RETRY_MS);
			return;
		}
	}
}

static void watch_listener(struct timer *timer)
{
	struct sock_listener *listener = CONTAINER_OF(timer, struct sock_listener, retry);
	struct sock_device *device = listener->device;

	open_spare_fd(device);
	if (tcp_watch(device->control, listener->fd, &listener->watch, accept_conns) != 0)
		reactor_start_timer(device->control, timer, RETRY_MS);
}

static void add_listener(struct sock_device *device, int fd)
{
	struct sock_listener *listener = &device->listeners[device->listener_count++];

	*listener = (struct sock_listener){.device = device, .fd = fd};
	timer_init(&listener->retry, watch_listener);
	watch_listener(&listener->retry);
}

static void close_last_listener(struct sock_device *device)
{
	struct sock_listener *listener = &device->listeners[--device->listener_count];

	timer_stop(&listener->retry);
	tcp_unwatch(device->control, listener->fd, &listener->watch);
	tcp_close(listener->fd);
}

static struct tcp_end end_of(const struct sock_device *device)
{
	return (struct tcp_end){inet_address_of(device->self.nid), device->base.port};
}

int acceptor_open(struct sock_device *device, struct weft_error *error)
{
	struct tcp_end at = {inet_address_of(device->self.nid),
	                     nid_port(device->self.nid, device->settings.port)};
	const int fd = tcp_listen(&at, error);

	if (fd < 0)
		return fd;
	device->base.port = at.port;
	add_listener(device, fd);
	return 0;
}

/* Moving a bound socket to another interface needs CAP_NET_RAW, so a new listener is opened. */
void acceptor_bind(struct sock_device *device, struct inet_binding binding)
{
	int fd;

	if (device->listener_count == 2) {
		accept_conns(&device->listeners[1].watch);
		close_last_listener(device);
	}
	if (!device->listener_count || !binding.index)
		return;
	fd = tcp_listen_bound(device->listeners[0].fd, end_of(device), binding);
	if (fd >= 0)
		add_listener(device, fd);
	else
		REACTOR_LOG(
			device->control, WEFT_LOG_WARNING,
			"cannot bind the connections that %s accepts to its interface: %s; raise "
			"ulimit -n, or keep CAP_NET_BIND_SERVICE",
			ADDRESS_TEXT(end_of(device).address), strerror(-fd));
}

void acceptor_close(struct sock_device *device)
{
	list_for_each (node, &device->pending)
		close_pending(CONTAINER_OF(node, struct sock_request, node));
	if (device->spare_fd >= 0)
		tcp_close(device->spare_fd);
	device->spare_fd = -1;
	while (device->listener_count)
		close_last_listener(device);
}

int sock_request_take(struct qp_request *base)
{
	struct sock_request *request = CONTAINER_OF(base, struct sock_request, base);
	const int fd = request->fd;

	request->device->unanswered--;
	free(request);
	return fd;
}

void sock_request_reject(struct qp_cq *cq, struct qp_request *request, const struct qp_private *why)
{
	struct qp_private refusal = *why;
	const int fd = sock_request_take(request);

	(void)cq;
	send_before_close(fd, refusal.bytes, refusal.length);
	tcp_close(fd);
}
