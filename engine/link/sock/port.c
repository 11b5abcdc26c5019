/* The TCP link as an interface, and each worker's loop over its sockets. */
#include <errno.h>
#include <stdlib.h>

#include "engine/link/sock/state.h"

#define PATIENCE_MS 5000U
#define SCAN_EVENTS 64
/* Asking epoll takes longer than a round trip over shared memory, which must not wait for it. */
#define SCAN_EVERY_NS (4 * NS_PER_US)
#define SCAN_BUSY_NS  (16 * NS_PER_US) /* while the hot lane has something each time */
/* epoll costs each packet's sender some time. A lane that is read this often leaves its set. */
#define SPIN_AFTER_READS 32U
#define HOT_NS           (200 * NS_PER_US)

static struct sock_device *device_of(struct qp_device *device)
{
	return CONTAINER_OF(device, struct sock_device, base);
}

static struct sock_port *port_of(struct qp_cq *cq)
{
	return CONTAINER_OF(cq, struct sock_port, base);
}

static int open_device(const struct qp_device_config *config, struct qp_device **opened,
                       struct weft_error *error)
{
	struct sock_device *device = malloc(sizeof(*device));
	int status;

	if (!device)
		return FAIL(error, -ENOMEM, "out of memory; free some");
	*device = (struct sock_device){.base.driver = &sock_driver,
	                               .self = config->self,
	                               .settings = config->inet,
	                               .control = config->control,
	                               .spare = -1,
	                               .patience_ms = MIN_OF(config->timeout_ms, PATIENCE_MS)};
	list_init(&device->callers);
	status = config->listens ? acceptor_open(device, error) : 0;
	if (status)
		free(device);
	else
		*opened = &device->base;
	return status;
}

static void on_wake(struct watch *watch)
{
	CONTAINER_OF(watch, struct sock_port, watch)->next_scan_ns = 0;
}

int port_open_epoll(struct sock_port *port)
{
	int status;

	if (port->epoll_fd >= 0)
		return 0;
	port->epoll_fd = tcp_set_open();
	if (port->epoll_fd < 0)
		return port->epoll_fd;
	status = tcp_watch(port->reactor, port->epoll_fd, &port->watch, on_wake);
	if (status) {
		tcp_close(port->epoll_fd);
		port->epoll_fd = -1;
	}
	return status;
}

static int open_port(struct qp_device *base, struct reactor *reactor, struct qp_cq **cq)
{
	struct sock_device *device = device_of(base);
	struct sock_port *port = malloc(sizeof(*port));

	if (!port)
		return -ENOMEM;
	/* Processes that start at different ports seldom meet on one. */
	*port = (struct sock_port){
		.base.driver = &sock_driver,
		.device = device,
		.reactor = reactor,
		.epoll_fd = -1,
		.dialler = {.turn = (uint32_t)(device->control->now_ns / NS_PER_US) +
	                            reactor->index}};
	list_init(&port->to_read);
	list_init(&port->to_write);
	list_init(&port->changed);
	list_init(&port->callers);
	device->ports[device->port_count++] = port;
	*cq = &port->base;
	return device->listener_count ? port_open_epoll(port) : 0;
}

static void leave_port(struct qp_cq *cq)
{
	struct sock_port *port = port_of(cq);

	if (port->epoll_fd >= 0)
		tcp_unwatch(port->reactor, port->epoll_fd, &port->watch);
}

static void stop_listening(struct qp_device *device)
{
	acceptor_close(device_of(device));
}

static void follow_interfaces(struct qp_device *base)
{
	struct sock_device *device = device_of(base);
	const struct inet_binding former = device->binding;
	const struct inet_binding binding = inet_find_binding(inet_address_of(device->self.nid));
	const bool lacks_listener = binding.index && device->listener_count == 1;

	device->binding = binding;
	if (binding.index != former.index || binding.host_bits != former.host_bits ||
	    lacks_listener)
		acceptor_bind(device, binding);
}

static void close_device(struct qp_device *base)
{
	struct sock_device *device = device_of(base);

	acceptor_close(device);
	for (uint32_t i = 0; i < device->port_count; i++) {
		if (device->ports[i]->epoll_fd >= 0)
			tcp_close(device->ports[i]->epoll_fd);
		free(device->ports[i]);
	}
	free(device);
}

static void add_usage(const struct qp_device *device, struct qp_device_usage *usage)
{
	usage->callers_dropped += ((const struct sock_device *)(const void *)device)->dropped;
}

/* Each link is paused by itself. */
static void pause_port(struct qp_cq *cq, bool paused)
{
	(void)cq;
	(void)paused;
}

static bool has_work(const struct sock_port *port)
{
	return !list_empty(&port->to_read) || !list_empty(&port->to_write) ||
	       !list_empty(&port->changed) || !list_empty(&port->callers);
}

static void set_hot(struct sock_port *port, struct lane *lane)
{
	struct lane *former = port->hot;

	port->hot = lane;
	port->hot_reads = 0;
	if (former && former->spun_on) {
		former->spun_on = false;
		lane_watch(former);
	}
}

static void count_read(struct sock_port *port, struct lane *lane, uint64_t now_ns)
{
	if (lane != port->hot)
		set_hot(port, lane);
	port->hot_until_ns = now_ns + HOT_NS;
	if (++port->hot_reads == SPIN_AFTER_READS) {
		lane->spun_on = true;
		lane_watch(lane);
	}
}

static bool arm(struct qp_cq *cq)
{
	set_hot(port_of(cq), port_of(cq)->hot);
	return !has_work(port_of(cq));
}

static void take_readiness(struct sock_port *port, struct lane *lane, uint32_t events)
{
	if (lane->blocked && (events & ~(uint32_t)EPOLLIN)) {
		lane->blocked = false;
		list_enlist(&port->to_write, &lane->to_write);
	}
	if (lane->stalled)
		lane_watch(lane);
	else if (lane->state != LANE_OPEN || events != EPOLLOUT)
		list_enlist(&port->to_read, &lane->to_read);
}

static void scan(struct sock_port *port, uint64_t now_ns)
{
	struct epoll_event events[SCAN_EVENTS];
	const int count = tcp_set_scan(port->epoll_fd, events, SCAN_EVENTS);

	for (int i = 0; i < count; i++)
		take_readiness(port, events[i].data.ptr, events[i].events);
	port->next_scan_ns =
		count > 0 && events[0].data.ptr != port->hot ? 0 : now_ns + SCAN_EVERY_NS;
}

static bool read_lanes(struct sock_port *port, uint64_t now_ns)
{
	bool busy = false;
	struct list turns;

	list_take_all(&turns, &port->to_read);
	while (!list_empty(&turns) && port->quota) {
		struct lane *lane = LIST_FIRST_OF(&turns, struct lane, to_read);

		list_remove(&lane->to_read);
		if (lane->state != LANE_OPEN) {
			lane_greet(lane);
			busy = true;
		} else if (lane_read(lane)) {
			if (lane->state == LANE_OPEN)
				count_read(port, lane, now_ns);
			busy = true;
		}
	}
	/* Those that had no turn go first. */
	while (!list_empty(&turns)) {
		struct list *last = turns.prev;

		list_remove(last);
		list_append(port->to_read.next, last);
	}
	return busy;
}

static uint32_t report_callers(struct sock_port *port, struct qp_event *events, uint32_t max)
{
	uint32_t count = 0;

	for (; count < max && !list_empty(&port->callers); count++) {
		struct caller *caller = LIST_FIRST_OF(&port->callers, struct caller, link);

		list_remove(&caller->link);
		events[count] = (struct qp_event){.type = QP_REQUEST, .context = &caller->request};
	}
	return count;
}

static uint32_t poll_port(struct qp_cq *cq, struct qp_event *events, uint32_t max, bool *busy)
{
	struct sock_port *port = port_of(cq);
	const uint64_t now_ns = reactor_tick(port->reactor);
	bool read;

	*busy = has_work(port);
	while (!list_empty(&port->changed))
		bundle_follow_change(LIST_FIRST_OF(&port->changed, struct bundle, changed));
	if (port->hot && (port->hot->stalled || now_ns > port->hot_until_ns))
		set_hot(port, NULL);
	if (port->hot)
		list_enlist(&port->to_read, &port->hot->to_read);
	port->quota = max;
	/* The answer to what the hot lane has brought should not wait for epoll. */
	read = port->hot && read_lanes(port, now_ns);
	if (now_ns >= port->next_scan_ns + (read ? SCAN_BUSY_NS : 0))
		scan(port, now_ns);
	*busy |= read_lanes(port, now_ns) || read || has_work(port);
	return report_callers(port, events, max);
}

static void flush_port(struct qp_cq *cq)
{
	struct list turns;

	list_take_all(&turns, &port_of(cq)->to_write);
	while (!list_empty(&turns)) {
		struct lane *lane = LIST_FIRST_OF(&turns, struct lane, to_write);

		list_remove(&lane->to_write);
		lane_write(lane);
	}
}

const struct qp_driver sock_driver = {
	.data = {.poll = poll_port, .flush = flush_port},
	.control = {.open = open_device,
                    .open_cq = open_port,
                    .leave_cq = leave_port,
                    .close = close_device,
                    .stop_listening = stop_listening,
                    .follow_interfaces = follow_interfaces,
                    .usage = add_usage,
                    .source = inet_source,
                    .privileges = bundle_privileges,
                    .reject = caller_reject,
                    .disconnect = bundle_disconnect,
                    .pause = pause_port,
                    .arm = arm},
	.caps = {.queue_depth = LINK_MIN_DEPTH},
};
