/* Listening, on the control thread. A caller reaches a worker only once its hello is whole. */
#include <errno.h>
#include <stdlib.h>

#include "engine/link/sock/state.h"

#define MAX_CALLERS      256U
#define MAX_REQUESTS     4096U
#define ACCEPTS_PER_TURN 32U
#define REST_MS          100U

static void count_drop(struct sock_device *device, struct tcp_end from, const char *why)
{
	device->dropped++;
	REACTOR_LOG(device->control, WEFT_LOG_WARNING, "dropped a connection from %s:%u: %s",
	            ADDRESS_TEXT(from.address), from.port, why);
}

static void stop_listening_to(struct caller *caller)
{
	tcp_unwatch(caller->device->control, caller->fd, &caller->watch);
	timer_stop(&caller->timer);
	list_remove(&caller->link);
	caller->device->caller_count--;
}

static void hang_up(struct caller *caller)
{
	stop_listening_to(caller);
	tcp_close(caller->fd);
	free(caller);
}

static void drop(struct caller *caller, const char *why)
{
	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a freed caller has left the list */
	count_drop(caller->device, caller->from, why);
	hang_up(caller);
}

/* Last words fit any socket. Unread bytes would turn the close into a reset, which loses them. */
static void say_last(int fd, uint8_t *bytes, uint32_t length)
{
	uint8_t unread[GREETING_MAX_BYTES];

	(void)tcp_receive(fd, &(struct iovec){unread, sizeof(unread)}, 1);
	(void)tcp_send(fd, &(struct iovec){bytes, length}, 1);
}

static void offer_our_version(struct caller *caller, bool of_hello)
{
	struct qp_private ours = {.length = ACCEPTOR_BYTES};

	if (of_hello)
		ours = sock_encode_hello(&(struct link_hello){.type = HELLO_REJECT,
		                                              .terms.version = SOCK_VERSION,
		                                              .source = caller->device->self});
	else
		acceptor_encode(ours.bytes, (struct weft_nid){0});
	say_last(caller->fd, ours.bytes, ours.length);
	drop(caller, "it speaks another version of LNet; use IPv4 NIDs and socklnd 2 or 3");
}

static void on_worker(struct thread_msg *msg, struct reactor *here)
{
	struct caller *caller = CONTAINER_OF(msg, struct caller, msg);

	list_append(&caller->device->ports[here->index]->callers, &caller->link);
}

static void hand_over(struct caller *caller)
{
	struct sock_device *device = caller->device;
	struct qp_private *hello = &caller->request.private_data;

	if (device->requests >= MAX_REQUESTS) {
		drop(caller, "too many wait for an answer; poll every worker");
		return;
	}
	hello->length = HELLO_BYTES;
	memcpy(hello->bytes, caller->greeting + ACCEPTOR_BYTES, HELLO_BYTES);
	stop_listening_to(caller);
	device->requests++;
	reactor_send(device->control, 0, &caller->msg, on_worker);
}

/* How many bytes the greeting needs, or zero once the caller has been dealt with. */
static uint32_t judge(struct caller *caller)
{
	struct weft_nid target = {0};
	enum greeting verdict = acceptor_decode(caller->greeting, caller->length, &target);
	const bool at_hello = verdict == GREETING_WHOLE;
	uint32_t hello_bytes = HELLO_BYTES;

	if (at_hello && target.value != caller->device->self.nid.value) {
		drop(caller, "it asked for another NID; check its address and network number");
		return 0;
	}
	if (at_hello)
		verdict = sock_measure_hello(caller->greeting + ACCEPTOR_BYTES,
		                             caller->length - ACCEPTOR_BYTES, &hello_bytes);
	if (verdict == GREETING_SHORT)
		return ACCEPTOR_BYTES + hello_bytes;
	if (verdict == GREETING_WHOLE)
		hand_over(caller);
	else if (verdict == GREETING_OTHER_VERSION)
		offer_our_version(caller, at_hello);
	else
		drop(caller, "it does not speak LNet; check the port that it dials");
	return 0;
}

/* Reads no further than the hello: what follows is the worker's. */
static void hear(struct watch *watch)
{
	struct caller *caller = CONTAINER_OF(watch, struct caller, watch);

	for (uint32_t wanted; (wanted = judge(caller)) != 0;) {
		struct iovec room = {caller->greeting + caller->length, wanted - caller->length};
		const ssize_t bytes = tcp_receive(caller->fd, &room, 1);

		if (bytes < 0)
			drop(caller, "it left before its hello");
		if (bytes <= 0)
			return;
		caller->length += (uint32_t)bytes;
	}
}

static void lose_patience(struct timer *timer)
{
	drop(CONTAINER_OF(timer, struct caller, timer), "it sent no hello in time");
}

/* The oldest is the likeliest never to speak. */
static void make_room(struct sock_device *device)
{
	drop(LIST_FIRST_OF(&device->callers, struct caller, link),
	     "it had sent no hello, and a newer one needed its place");
}

static void greet(struct sock_device *device, int fd, struct tcp_end from)
{
	const bool forbidden =
		device->settings.require_privileged_port && !inet_port_is_privileged(from.port);
	struct caller *caller = forbidden ? NULL : calloc(1, sizeof(*caller));

	if (!caller || tcp_watch(device->control, fd, &caller->watch, hear) != 0) {
		count_drop(device, from,
		           forbidden ? "its port is not privileged; have it use one below 1024"
		                     : "out of memory; free some");
		free(caller);
		tcp_close(fd);
		return;
	}
	if (device->caller_count == MAX_CALLERS)
		make_room(device);
	caller->device = device;
	caller->from = from;
	caller->request.from.value = device->self.nid.value >> 32 << 32 | from.address;
	caller->request.from_port = from.port;
	caller->request.privileged = inet_port_is_privileged(from.port);
	caller->fd = fd;
	timer_init(&caller->timer, lose_patience);
	reactor_start_timer(device->control, &caller->timer, device->patience_ms);
	list_append(&device->callers, &caller->link);
	device->caller_count++;
	hear(&caller->watch);
}

static void take_spare(struct sock_device *device)
{
	if (device->spare < 0)
		device->spare = tcp_reserve(device->listeners[0].fd);
}

/* Out of descriptors, accept() fails whether or not anyone calls. The spare one finds out. */
static int accept_without_descriptors(const struct sock_listener *listener, struct tcp_end *from)
{
	struct sock_device *device = listener->device;
	int fd;

	if (device->spare < 0)
		return -EMFILE;
	tcp_close(device->spare);
	device->spare = -1;
	fd = tcp_accept(listener->fd, from);
	if (fd >= 0 && device->caller_count) {
		make_room(device);
	} else if (fd >= 0) {
		count_drop(device, *from, "out of descriptors; raise ulimit -n");
		tcp_close(fd);
		fd = -ECONNABORTED;
	}
	take_spare(device);
	return fd;
}

static void accept_callers(struct watch *watch)
{
	struct sock_listener *listener = CONTAINER_OF(watch, struct sock_listener, watch);
	struct sock_device *device = listener->device;

	for (uint32_t i = 0; i < ACCEPTS_PER_TURN; i++) {
		struct tcp_end from;
		int fd = tcp_accept(listener->fd, &from);

		if (fd == -EMFILE || fd == -ENFILE)
			fd = accept_without_descriptors(listener, &from);
		if (fd >= 0) {
			greet(device, fd, from);
		} else if (fd == -EAGAIN) {
			return;
		} else if (fd != -ECONNABORTED) {
			/* The listener stays readable, so it must not be watched for now. */
			tcp_unwatch(device->control, listener->fd, watch);
			reactor_start_timer(device->control, &listener->rest, REST_MS);
			return;
		}
	}
}

static void end_rest(struct timer *timer)
{
	struct sock_listener *listener = CONTAINER_OF(timer, struct sock_listener, rest);
	struct sock_device *device = listener->device;

	take_spare(device);
	if (tcp_watch(device->control, listener->fd, &listener->watch, accept_callers) != 0)
		reactor_start_timer(device->control, timer, REST_MS);
}

static void add_listener(struct sock_device *device, int fd)
{
	struct sock_listener *listener = &device->listeners[device->listener_count++];

	*listener = (struct sock_listener){.device = device, .fd = fd};
	timer_init(&listener->rest, end_rest);
	end_rest(&listener->rest);
}

static void close_last_listener(struct sock_device *device)
{
	struct sock_listener *listener = &device->listeners[--device->listener_count];

	timer_stop(&listener->rest);
	tcp_unwatch(device->control, listener->fd, &listener->watch);
	tcp_close(listener->fd);
}

static struct tcp_end end_of(const struct sock_device *device)
{
	return (struct tcp_end){inet_address_of(device->self.nid), device->settings.port};
}

int acceptor_open(struct sock_device *device, struct weft_error *error)
{
	const int fd = tcp_listen(end_of(device), error);

	if (fd < 0)
		return fd;
	add_listener(device, fd);
	return 0;
}

/* Changing a socket's interface takes CAP_NET_RAW, so the bound listener is opened anew. */
void acceptor_bind(struct sock_device *device, struct inet_binding binding)
{
	int fd;

	if (device->listener_count == 2) {
		accept_callers(&device->listeners[1].watch);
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
	list_for_each (node, &device->callers)
		hang_up(CONTAINER_OF(node, struct caller, link));
	if (device->spare >= 0)
		tcp_close(device->spare);
	device->spare = -1;
	while (device->listener_count)
		close_last_listener(device);
}

int caller_take(struct qp_request *request)
{
	struct caller *caller = CONTAINER_OF(request, struct caller, request);
	const int fd = caller->fd;

	caller->device->requests--;
	free(caller);
	return fd;
}

void caller_reject(struct qp_cq *cq, struct qp_request *request, const struct qp_private *why)
{
	struct qp_private refusal = *why;
	const int fd = caller_take(request);

	(void)cq;
	say_last(fd, refusal.bytes, refusal.length);
	tcp_close(fd);
}
