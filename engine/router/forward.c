/*
 * Forwarding: receive a whole message into a pool buffer, and send it on with its header unchanged.
 * A message for which there is no router credit or buffer stays unread, which slows its sender.
 */
#include <assert.h>

#include "engine/router/router.h"
#include "engine/send/op.h"

#define MAX_FORWARDS (MAX_INTERNAL_OPS / 2)
/*
 * A connection's messages are forwarded in order, so a stalled destination would block all that
 * follow. After a stall this long, its messages are buffered without using a router credit.
 */
#define STALL_MS       100U
#define MAX_UNCREDITED (MAX_FORWARDS / 16)

#define TAG_LENGTH_BITS 21U
static_assert(WEFT_MAX_MESSAGE < 1U << TAG_LENGTH_BITS, "a buffer's tag holds any length");

struct forward {
	struct thread_msg msg;
	struct peer_ni *destination;
	struct worker_ni *worker_ni;
	struct conn *conn;     /* the connection whose router credit it holds, or NULL */
	struct list of_worker; /* in `forwards_on_credit` while it holds that credit */
	struct rx *rx;         /* the received message, until its payload is in `buffer` */
	void *buffer;
	uint32_t buffer_bytes;
};

static uint32_t count_nids(const struct weft_worker *worker)
{
	return worker->topology.ni_count - 1;
}

/*
 * Each NI has its own share of the router's buffers. Otherwise two routers could deadlock, each
 * full of messages for the other.
 */
static uint64_t buffer_limit_per_ni(const struct weft_worker *worker)
{
	const struct weft_engine *engine = worker->engine;

	return MAX_OF(engine->opts.router_max_bytes / engine->worker_count / count_nids(worker),
	              WEFT_MAX_MESSAGE);
}

static uint32_t account_of(const struct weft_worker *worker, const struct worker_ni *worker_ni)
{
	static_assert(MAX_NIS <= POOL_ACCOUNTS, "each interface has an account in the pool");
	return (uint32_t)(worker_ni - worker->worker_nis);
}

static void count_drop(struct weft_worker *worker, const struct lnet_header *header,
                       const char *why)
{
	worker->stats.dropped++;
	if (!worker->shutting_down)
		REACTOR_LOG(&worker->reactor, WEFT_LOG_NOTICE,
		            "dropped a message from %s to %s: %s",
		            PROCESS_TEXT(lnet_source(header)),
		            PROCESS_TEXT(lnet_destination(header)), why);
}

static void return_credit(struct forward *forward)
{
	struct conn *conn = forward->conn;

	if (!conn)
		return;
	forward->conn = NULL;
	list_remove(&forward->of_worker);
	conn->forwarding--;
}

static void finish(struct forward *forward, const struct lnet_header *header, int status)
{
	struct peer_ni *destination = forward->destination;
	struct weft_worker *worker = destination->worker;

	if (status) {
		count_drop(worker, header, strerror(-status));
	} else {
		worker->stats.forwarded++;
		destination->forwarded_ns = worker->reactor.now_ns;
	}
	if (forward->buffer)
		pool_free_quota(&worker->buffers, account_of(worker, forward->worker_ni),
		                forward->buffer_bytes, forward->buffer);
	forward->worker_ni->forward_bytes -= forward->buffer_bytes;
	destination->forward_bytes -= forward->buffer_bytes;
	destination->forwards--;
	peer_ni_release(destination);
	return_credit(forward);
	slab_give(&worker->router->forwards, forward);
	forward_resume(worker);
}

static void on_sent(struct thread_msg *msg, struct reactor *here)
{
	struct op *op = CONTAINER_OF(msg, struct op, msg);
	const struct lnet_header header = op->xfer.header;
	const int status = op->status;

	(void)here;
	finish(internal_op_end(op), &header, status);
}

static void send_to_destination(struct thread_msg *msg, struct reactor *here)
{
	struct forward *forward = CONTAINER_OF(msg, struct forward, msg);
	struct xfer *xfer = &forward->rx->xfer;
	const struct lnet_header header = xfer->header;
	const int status = xfer->status;
	struct peer_ni *peer_ni = forward->destination;
	struct op *op = status ? NULL
	                       : internal_op_start(peer_ni, on_sent, forward,
	                                           worker_of(here)->engine->opts.op_timeout_ms);

	link_release(xfer);
	if (!op) {
		finish(forward, &header, status ? status : -ENOBUFS);
		return;
	}
	op->forwarded = true;
	op->wants_ack = false;
	op->xfer.header = header;
	op->xfer.span = span_of(forward->buffer, lnet_payload_length(&header));
	/* Do not use op_route(): a borrowed link leads to a NID that the header does not name. */
	if (peer_ni_needs_selection(peer_ni))
		select_and_send(peer_ni, op);
	else
		op_send_to_peer_ni(peer_ni, op);
}

static void on_received(struct xfer *xfer)
{
	struct rx *rx = CONTAINER_OF(xfer, struct rx, xfer);
	struct forward *forward = rx->buffer;

	timer_stop(&rx->timer);
	reactor_defer(&rx->conn->worker->reactor, &forward->msg, send_to_destination);
}

/*
 * A sender could report a WRITE without making it, and so have the buffer's old bytes forwarded to
 * itself. So zero whatever another connection wrote there. The buffer's tag records the last
 * connection that used it, and the length of the prefix that holds only its bytes or zeros.
 */
static void clear_stale_bytes(const struct rx *rx, uint8_t *buffer)
{
	const struct conn *conn = rx->conn;
	const uint32_t length = rx->xfer.header.length;
	const uint64_t writer = (uint64_t)conn->worker->index << 32 | conn->serial;
	uint64_t *tag = pool_buffer_tag(conn->worker->buffers.pool, buffer);
	uint32_t own = *tag >> TAG_LENGTH_BITS == writer ? *tag & ((1U << TAG_LENGTH_BITS) - 1) : 0;

	if (own < length && link_peer_writes(&rx->xfer)) {
		memset(buffer + own, 0, length - own);
		own = length;
	}
	*tag = writer << TAG_LENGTH_BITS | own;
}

static void receive(struct rx *rx, struct forward *forward)
{
	struct xfer *xfer = &rx->xfer;

	list_remove(&rx->link);
	rx->buffer = forward;
	if (forward->buffer)
		clear_stale_bytes(rx, forward->buffer);
	if (lnet_has_payload(&xfer->header)) {
		rx_transfer(rx, span_of(forward->buffer, xfer->header.length),
		            rx->conn->worker->engine->opts.op_timeout_ms, on_received);
		return;
	}
	link_decline(xfer, 0);
	xfer->status = 0;
	on_received(xfer);
}

/* Take a buffer and start receiving. Returns false if there is no buffer. */
static bool start_forward(struct rx *rx, struct peer_ni *destination, bool on_credit)
{
	struct conn *conn = rx->conn;
	struct weft_worker *worker = conn->worker;
	const uint32_t length = lnet_payload_length(&rx->xfer.header);
	const uint32_t buffer_bytes = length ? pool_buffer_bytes(length) : 0;
	/* Messages without a credit may use only half of the NI's share of buffers. */
	const struct pool_quota quota = {.account = account_of(worker, conn->worker_ni),
	                                 .divisor = count_nids(worker) * (on_credit ? 1 : 2)};
	struct forward *forward;
	void *buffer = NULL;

	if (conn->worker_ni->forward_bytes + buffer_bytes > buffer_limit_per_ni(worker) ||
	    worker->router->forwards.in_use == MAX_FORWARDS ||
	    (buffer_bytes &&
	     pool_alloc_quota(&worker->buffers, quota, buffer_bytes, &buffer) != 0)) {
		worker->stats.buffer_stalls++;
		return false;
	}
	forward = slab_take(&worker->router->forwards);
	*forward = (struct forward){.destination = destination,
	                            .worker_ni = conn->worker_ni,
	                            .conn = on_credit ? conn : NULL,
	                            .rx = rx,
	                            .buffer = buffer,
	                            .buffer_bytes = buffer_bytes};
	if (on_credit) {
		conn->forwarding++;
		list_append(&worker->router->forwards_on_credit, &forward->of_worker);
	}
	conn->worker_ni->forward_bytes += buffer_bytes;
	destination->forward_bytes += buffer_bytes;
	if (destination->forwards++ == 0)
		destination->forwarded_ns = worker->reactor.now_ns;
	destination->holds++;
	receive(rx, forward);
	return true;
}

static uint64_t stalled_ms(const struct peer_ni *destination)
{
	return destination->forwards
	               ? (destination->worker->reactor.now_ns - destination->forwarded_ns) /
	                         NS_PER_MS
	               : 0;
}

static bool may_skip_credit(const struct peer_ni *destination)
{
	return destination->forwards < MAX_UNCREDITED &&
	       destination->forward_bytes < buffer_limit_per_ni(destination->worker) / 2;
}

static bool drop(struct rx *rx, const char *why)
{
	list_remove(&rx->link);
	count_drop(rx->conn->worker, &rx->xfer.header, why);
	rx_discard(rx->conn->worker, rx);
	return true;
}

/* Forward or drop the connection's first waiting message. False if it must go on waiting. */
static bool admit(struct rx *rx)
{
	const struct conn *conn = rx->conn;
	const struct weft_engine *engine = conn->worker->engine;
	const struct weft_process to = lnet_destination(&rx->xfer.header);
	const struct weft_nid from = rx->xfer.header.source;
	struct peer_ni *destination;

	if (!engine_routes(engine) || engine->phase == ENGINE_CLOSING)
		return drop(rx, "this node is no router; correct the sender's routes");
	if (nid_net(to.nid) == nid_net(conn->link.ours.source.nid))
		return drop(rx, "it came from that very network; correct the sender's routes");
	/* Drop a message that forges this router's own NID: the destination would trust it. */
	if (nid_net(from) == nid_net(to.nid) && topology_find(&conn->worker->topology, from))
		return drop(rx, "its source is this router's own NID; check the sender");
	if (peer_ni_get(conn->worker, to, &destination) != 0 ||
	    (destination->worker_ni && destination->worker_ni->ni->driver->caps.local))
		return drop(rx, "there is no way to that process; add a route");
	if (stalled_ms(destination) < STALL_MS)
		return conn->forwarding < engine->opts.router_credits &&
		       start_forward(rx, destination, true);
	if (may_skip_credit(destination) && start_forward(rx, destination, false))
		return true;
	return stalled_ms(destination) >= engine->opts.peer_timeout_ms / 4 &&
	       drop(rx, "it takes nothing, and its share of the buffers is full; check it");
}

static void watch_for_stalls(struct weft_worker *worker)
{
	if (worker->router->forwards.in_use && !timer_running(&worker->router->forward_timer))
		reactor_start_timer(&worker->reactor, &worker->router->forward_timer, STALL_MS / 2);
}

/* Returns whether the connection has no more messages waiting. */
static bool forward_queued(struct conn *conn)
{
	while (!list_empty(&conn->to_forward) &&
	       admit(LIST_FIRST_OF(&conn->to_forward, struct rx, link)))
		continue;
	watch_for_stalls(conn->worker);
	return list_empty(&conn->to_forward);
}

void forward_resume(struct weft_worker *worker)
{
	list_for_each (node, &worker->router->forward_queue)
		if (forward_queued(CONTAINER_OF(node, struct conn, of_forward_queue)))
			list_remove(node);
}

static void check_stalls(struct timer *timer)
{
	struct weft_worker *worker = CONTAINER_OF(timer, struct router, forward_timer)->worker;

	list_for_each (node, &worker->router->forwards_on_credit) {
		struct forward *forward = CONTAINER_OF(node, struct forward, of_worker);

		if (stalled_ms(forward->destination) >= STALL_MS)
			return_credit(forward);
	}
	forward_resume(worker);
	watch_for_stalls(worker);
}

void forward_take(struct rx *rx)
{
	struct conn *conn = rx->conn;

	list_append(&conn->to_forward, &rx->link);
	if (!list_linked(&conn->of_forward_queue) && !forward_queued(conn))
		list_append(&conn->worker->router->forward_queue, &conn->of_forward_queue);
}

void forward_drop_waiting(struct conn *conn)
{
	list_remove(&conn->of_forward_queue);
	list_for_each (node, &conn->to_forward)
		(void)drop(CONTAINER_OF(node, struct rx, link), "its interface is closing");
}

void forward_forget_conn(struct conn *conn)
{
	if (!conn->forwarding)
		return;
	list_for_each (node, &conn->worker->router->forwards_on_credit)
		if (CONTAINER_OF(node, struct forward, of_worker)->conn == conn)
			return_credit(CONTAINER_OF(node, struct forward, of_worker));
}

int forward_init(struct weft_worker *worker)
{
	list_init(&worker->router->forward_queue);
	list_init(&worker->router->forwards_on_credit);
	timer_init(&worker->router->forward_timer, check_stalls);
	return engine_routes(worker->engine)
	               ? slab_init(&worker->router->forwards, MAX_FORWARDS, sizeof(struct forward))
	               : 0;
}
