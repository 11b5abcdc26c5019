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

#define OTHER_NID                                                                                  \
	"it asked for another NID; check its address and network number, or listen on the wildcard address if addresses are translated"

/* The device that opened the acceptor, or else the oldest that is left. */
static struct sock_device *first_device(const struct sock_acceptor *acceptor)
{
	return LIST_FIRST_OF(&acceptor->devices, struct sock_device, of_acceptor);
}

/* The device that has @p target as its NID, or else the best that answers to it, or NULL. */
static struct sock_device *find_device(const struct sock_acceptor *acceptor, struct weft_nid target)
{
	struct sock_device *found = NULL;

	list_for_each (node, &acceptor->devices) {
		struct sock_device *device = CONTAINER_OF(node, struct sock_device, of_acceptor);

		if (device->self.nid.value == target.value)
			return device;
		if (nid_answers_to(device->self.nid, target) &&
		    (!found || nid_is_wildcard(found->self.nid)))
			found = device;
	}
	return found;
}

static void count_drop(struct sock_acceptor *acceptor, struct tcp_end from, const char *why)
{
	first_device(acceptor)->dropped++;
	REACTOR_LOG(acceptor->control, WEFT_LOG_WARNING,
	            ip_is_v4(from.address) ? "dropped a connection from %s:%u: %s"
	                                   : "dropped a connection from [%s]:%u: %s",
	            IP_TEXT(from.address), from.port, why);
}

static void remove_pending(struct sock_request *request)
{
	tcp_unwatch(request->acceptor->control, request->fd, &request->watch);
	timer_stop(&request->timer);
	list_remove(&request->node);
	request->acceptor->pending_count--;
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
	count_drop(request->acceptor, request->from, why);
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

static void send_hello_before_close(int fd, const struct qp_private *hello)
{
	uint8_t bytes[HELLO_LARGE_BYTES];

	send_before_close(fd, bytes, sock_write_hello(bytes, hello));
}

static void reject_version(struct sock_request *request, bool of_hello)
{
	const struct weft_process self = first_device(request->acceptor)->self;
	const struct qp_private hello = sock_encode_hello(&(struct sock_hello){
		.base = {.type = HELLO_REJECT,
	                 .terms.version = nid_is_ipv6(self.nid) ? SOCK_LARGE_VERSION : SOCK_VERSION,
	                 .source = self}});
	uint8_t bytes[ACCEPTOR_LARGE_BYTES];

	if (of_hello)
		send_hello_before_close(request->fd, &hello);
	else
		send_before_close(request->fd, bytes, acceptor_encode(bytes, (struct weft_nid){0}));
	drop(request, "it speaks another version of LNet; use socklnd 2, 3 or 4");
}

static void on_worker(struct thread_msg *msg, struct reactor *here)
{
	struct sock_request *request = CONTAINER_OF(msg, struct sock_request, msg);

	list_append(&request->device->cqs[here->index]->requests, &request->node);
}

static void hand_over(struct sock_request *request, const uint8_t *hello, struct weft_nid target)
{
	struct sock_device *device;

	request->base.private_data = sock_read_hello(hello);
	device = find_device(request->acceptor,
	                     sock_set_hello_target(&request->base.private_data, target));
	if (!device || device->unanswered >= MAX_UNANSWERED) {
		drop(request,
		     !device ? OTHER_NID
		             : "too many connections wait for a worker to accept them; poll every worker");
		return;
	}
	request->device = device;
	request->base.from = nid_near(device->self.nid, request->from.address);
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
	uint32_t hello_at;
	enum handshake result =
		acceptor_decode(request->bytes, request->length, &hello_at, &target);
	const bool at_hello = result == HANDSHAKE_WHOLE;
	uint32_t hello_bytes = HELLO_BYTES;

	if (at_hello && !find_device(request->acceptor, target)) {
		drop(request, OTHER_NID);
		return 0;
	}
	if (at_hello)
		result = sock_measure_hello(request->bytes + hello_at, request->length - hello_at,
		                            &hello_bytes);
	if (result == HANDSHAKE_SHORT)
		return hello_at + hello_bytes;
	if (result == HANDSHAKE_WHOLE)
		hand_over(request, request->bytes + hello_at, target);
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
static void drop_oldest(struct sock_acceptor *acceptor)
{
	drop(LIST_FIRST_OF(&acceptor->pending, struct sock_request, node),
	     "it had sent no hello, and a newer one needed its place");
}

static void add_request(struct sock_acceptor *acceptor, int fd, struct tcp_end from)
{
	const bool forbidden = first_device(acceptor)->settings.require_privileged_port &&
	                       !inet_port_is_privileged(from.port);
	struct sock_request *request = forbidden ? NULL : calloc(1, sizeof(*request));

	if (!request || tcp_watch(acceptor->control, fd, &request->watch, read_handshake) != 0) {
		count_drop(acceptor, from,
		           forbidden ? "its port is not privileged; have it use one below 1024"
		                     : "out of memory; free some");
		free(request);
		tcp_close(fd);
		return;
	}
	if (acceptor->pending_count == MAX_PENDING)
		drop_oldest(acceptor);
	request->acceptor = acceptor;
	request->from = from;
	request->base.from_port = from.port;
	request->base.privileged = inet_port_is_privileged(from.port);
	request->fd = fd;
	timer_init(&request->timer, hello_timed_out);
	reactor_start_timer(acceptor->control, &request->timer, acceptor->hello_timeout_ms);
	list_append(&acceptor->pending, &request->node);
	acceptor->pending_count++;
	read_handshake(&request->watch);
}

static void open_spare_fd(struct sock_acceptor *acceptor)
{
	if (acceptor->spare_fd < 0)
		acceptor->spare_fd = tcp_reserve(acceptor->listeners[0].fd);
}

/*
 * Accept when the process is out of descriptors. accept() then fails whether or not a connection is
 * waiting, so close the spare descriptor and try again.
 */
static int accept_without_descriptors(const struct sock_listener *listener, struct tcp_end *from)
{
	struct sock_acceptor *acceptor = listener->acceptor;
	int fd;

	if (acceptor->spare_fd < 0)
		return -EMFILE;
	tcp_close(acceptor->spare_fd);
	acceptor->spare_fd = -1;
	fd = tcp_accept(listener->fd, from);
	if (fd >= 0 && acceptor->pending_count) {
		drop_oldest(acceptor);
	} else if (fd >= 0) {
		count_drop(acceptor, *from, "out of descriptors; raise ulimit -n");
		tcp_close(fd);
		fd = -ECONNABORTED;
	}
	open_spare_fd(acceptor);
	return fd;
}

static void accept_conns(struct fd_handler *watch)
{
	struct sock_listener *listener = CONTAINER_OF(watch, struct sock_listener, watch);
	struct sock_acceptor *acceptor = listener->acceptor;

	for (uint32_t i = 0; i < ACCEPT_BURST; i++) {
		struct tcp_end from;
		int fd = tcp_accept(listener->fd, &from);

		if (fd == -EMFILE || fd == -ENFILE)
			fd = accept_without_descriptors(listener, &from);
		if (fd >= 0) {
			add_request(acceptor, fd, from);
		} else if (fd == -EAGAIN) {
			return;
		} else if (fd != -ECONNABORTED) {
			/*
			 * The listener stays readable after such an error, so stop watching it for
			 * a while.
			 */
			tcp_unwatch(acceptor->control, listener->fd, watch);
			reactor_start_timer(acceptor->control, &listener->retry, RETRY_MS);
			return;
		}
	}
}

static void watch_listener(struct timer *timer)
{
	struct sock_listener *listener = CONTAINER_OF(timer, struct sock_listener, retry);
	struct sock_acceptor *acceptor = listener->acceptor;

	open_spare_fd(acceptor);
	if (tcp_watch(acceptor->control, listener->fd, &listener->watch, accept_conns) != 0)
		reactor_start_timer(acceptor->control, timer, RETRY_MS);
}

static void add_listener(struct sock_acceptor *acceptor, int fd)
{
	struct sock_listener *listener = &acceptor->listeners[acceptor->listener_count++];

	*listener = (struct sock_listener){.acceptor = acceptor, .fd = fd};
	timer_init(&listener->retry, watch_listener);
	watch_listener(&listener->retry);
}

static void close_last_listener(struct sock_acceptor *acceptor)
{
	struct sock_listener *listener = &acceptor->listeners[--acceptor->listener_count];

	timer_stop(&listener->retry);
	tcp_unwatch(acceptor->control, listener->fd, &listener->watch);
	tcp_close(listener->fd);
}

static void attach(struct sock_device *device, struct sock_acceptor *acceptor)
{
	device->acceptor = acceptor;
	device->base.port = acceptor->at.port;
	list_append(&acceptor->devices, &device->of_acceptor);
	/* find_device() needs the port that the engine is about to put into the NID. */
	if (nid_port(device->self.nid, 1) == 0)
		device->self.nid = nid_with_port(device->self.nid, acceptor->at.port);
}

int acceptor_open(struct sock_device *device, uint32_t hello_timeout_ms, struct weft_error *error)
{
	struct tcp_end at = {nid_ip(device->self.nid),
	                     nid_port(device->self.nid, device->settings.port)};
	struct sock_acceptor *acceptor;
	int fd;

	if (device->settings.shares_with) {
		attach(device, CONTAINER_OF(device->settings.shares_with, struct sock_device, base)
		                       ->acceptor);
		return 0;
	}
	fd = tcp_listen(&at, error);
	if (fd < 0)
		return fd;
	acceptor = malloc(sizeof(*acceptor));
	if (!acceptor) {
		tcp_close(fd);
		return FAIL(error, -ENOMEM, "out of memory; free some");
	}
	*acceptor = (struct sock_acceptor){.control = device->control,
	                                   .at = at,
	                                   .spare_fd = -1,
	                                   .hello_timeout_ms = hello_timeout_ms};
	list_init(&acceptor->devices);
	list_init(&acceptor->pending);
	attach(device, acceptor);
	add_listener(acceptor, fd);
	return 0;
}

/* Moving a bound socket to another interface needs CAP_NET_RAW, so a new listener is opened. */
void acceptor_bind(struct sock_device *device, struct inet_binding binding)
{
	struct sock_acceptor *acceptor = device->acceptor;
	int fd;

	if (!acceptor || device != first_device(acceptor) || ip_is_wildcard(acceptor->at.address))
		return;
	if (acceptor->listener_count == 2) {
		if (binding.index == acceptor->binding.index &&
		    binding.host_bits == acceptor->binding.host_bits)
			return;
		accept_conns(&acceptor->listeners[1].watch);
		close_last_listener(acceptor);
	}
	if (!binding.index)
		return;
	acceptor->binding = binding;
	fd = tcp_listen_bound(acceptor->listeners[0].fd, acceptor->at, binding);
	if (fd >= 0)
		add_listener(acceptor, fd);
	else
		REACTOR_LOG(
			acceptor->control, WEFT_LOG_WARNING,
			"cannot bind the connections that %s accepts to its interface: %s; raise "
			"ulimit -n, or keep CAP_NET_BIND_SERVICE",
			IP_TEXT(acceptor->at.address), strerror(-fd));
}

void acceptor_close(struct sock_device *device)
{
	struct sock_acceptor *acceptor = device->acceptor;

	if (!acceptor)
		return;
	device->acceptor = NULL;
	list_remove(&device->of_acceptor);
	if (!list_empty(&acceptor->devices))
		return;
	list_for_each (node, &acceptor->pending)
		close_pending(CONTAINER_OF(node, struct sock_request, node));
	if (acceptor->spare_fd >= 0)
		tcp_close(acceptor->spare_fd);
	while (acceptor->listener_count)
		close_last_listener(acceptor);
	free(acceptor);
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
	const int fd = sock_request_take(request);

	(void)cq;
	send_hello_before_close(fd, why);
	tcp_close(fd);
}
