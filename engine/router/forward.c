#include <assert.h>

#include "engine/router/router.h"
#include "engine/send/op.h"

#define MAX_FORWARDS (MAX_INTERNAL_OPS / 2)
/*
 * A connection's messages come in one line, so those for a destination that has stopped taking any
 * would hold up all the rest. After this long they need no credit, and are put aside.
 */
#define STALL_MS       100U
#define MOST_PUT_ASIDE (MAX_FORWARDS / 16)

#define TAG_LENGTH_BITS 21U
static_assert(WEFT_MAX_MESSAGE < 1U << TAG_LENGTH_BITS, "a buffer's tag holds any length");

struct forward {
	struct thread_msg msg;
	struct peer_ni *destination;
	struct worker_ni *worker_ni;
	struct conn *conn;     /* while it holds one of that one's credits */
	struct list of_worker; /* the same */
	struct rx *rx;         /* until its payload is here */
	void *buffer;
	uint32_t price;
};

static uint32_t price_of(const struct lnet_header *header)
{
	const uint32_t length = lnet_payload_length(header);

	return length ? pool_buffer_bytes(length) : 0;
}

static uint32_t count_nids(const struct weft_worker *worker)
{
	return worker->topology.ni_count - 1;
}

/*
 * Each interface has its own room, and its own part of each size of buffer. Otherwise two routers
 * could each fill up with messages for the other.
 */
static uint64_t buffer_limit_per_ni(const struct weft_worker *worker)
{
	const struct weft_engine *engine = worker->engine;

	return MAX_OF(engine->opts.router_max_bytes / engine->worker_count / count_nids(worker),
	              WEFT_MAX_MESSAGE);
}

static uint32_t tenant_of(const struct weft_worker *worker, const struct worker_ni *worker_ni)
{
	static_assert(MAX_NIS <= POOL_TENANTS, "each interface is a tenant of the pool");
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
		pool_end_lease(&worker->buffers, tenant_of(worker, forward->worker_ni),
		               forward->price, forward->buffer);
	forward->worker_ni->forward_bytes -= forward->price;
	destination->forward_bytes -= forward->price;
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

static void send_on(struct thread_msg *msg, struct reactor *here)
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
	/* A link that the path has borrowed leads to a NID that the header does not name. */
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
	reactor_defer(&rx->conn->worker->reactor, &forward->msg, send_on);
}

/*
 * Bytes that the sender reports and does not write would go to a destination of its choice. So it
 * is given a buffer that holds only zeros and what its own connection has brought. The buffer's tag
 * names that connection, and how long a prefix this is true of.
 */
static void clear_others_bytes(const struct rx *rx, uint8_t *buffer)
{
	const struct conn *conn = rx->conn;
	const uint32_t length = rx->xfer.header.length;
	const uint64_t writer = (uint64_t)conn->worker->index << 32 | conn->serial;
	uint64_t *tag = pool_lease_tag(conn->worker->buffers.pool, buffer);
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
		clear_others_bytes(rx, forward->buffer);
	if (lnet_has_payload(&xfer->header)) {
		rx_transfer(rx, span_of(forward->buffer, xfer->header.length),
		            rx->conn->worker->engine->opts.op_timeout_ms, on_received);
		return;
	}
	link_decline(xfer, 0);
	xfer->status = 0;
	on_received(xfer);
}

/* False if there is no buffer for it. */
static bool begin(struct rx *rx, struct peer_ni *destination, bool on_credit)
{
	struct conn *conn = rx->conn;
	struct weft_worker *worker = conn->worker;
	const uint32_t price = price_of(&rx->xfer.header);
	/* What is put aside leaves half of the interface's part to the rest. */
	const struct pool_terms terms = {.tenant = tenant_of(worker, conn->worker_ni),
	                                 .among = count_nids(worker) * (on_credit ? 1 : 2)};
	struct forward *forward;
	void *buffer = NULL;

	if (conn->worker_ni->forward_bytes + price > buffer_limit_per_ni(worker) ||
	    worker->router->forwards.in_use == MAX_FORWARDS ||
	    (price && pool_lease(&worker->buffers, terms, price, &buffer) != 0)) {
		worker->stats.buffer_stalls++;
		return false;
	}
	forward = slab_take(&worker->router->forwards);
	*forward = (struct forward){.destination = destination,
	                            .worker_ni = conn->worker_ni,
	                            .conn = on_credit ? conn : NULL,
	                            .rx = rx,
	                            .buffer = buffer,
	                            .price = price};
	if (on_credit) {
		conn->forwarding++;
		list_append(&worker->router->forwards_on_credit, &forward->of_worker);
	}
	conn->worker_ni->forward_bytes += price;
	destination->forward_bytes += price;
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

static bool may_put_aside(const struct peer_ni *destination)
{
	return destination->forwards < MOST_PUT_ASIDE &&
	       destination->forward_bytes < buffer_limit_per_ni(destination->worker) / 2;
}

static bool refuse(struct rx *rx, const char *why)
{
	list_remove(&rx->link);
	count_drop(rx->conn->worker, &rx->xfer.header, why);
	rx_discard(rx->conn->worker, rx);
	return true;
}

/* Whether it has left the head of its connection's line. */
static bool admit(struct rx *rx)
{
	const struct conn *conn = rx->conn;
	const struct weft_engine *engine = conn->worker->engine;
	const struct weft_process to = lnet_destination(&rx->xfer.header);
	const struct weft_nid from = rx->xfer.header.source;
	struct peer_ni *destination;

	if (!engine_routes(engine) || engine->phase == ENGINE_CLOSING)
		return refuse(rx, "this node is no router; correct the sender's routes");
	if (nid_net(to.nid) == nid_net(conn->link.ours.source.nid))
		return refuse(rx, "it came from that very network; correct the sender's routes");
	/* Whatever its PID, the destination would take it for this router's own word. */
	if (nid_net(from) == nid_net(to.nid) && topology_find(&conn->worker->topology, from))
		return refuse(rx, "its source is this router's own NID; check the sender");
	if (peer_ni_get(conn->worker, to, &destination) != 0 ||
	    (destination->worker_ni && destination->worker_ni->ni->driver->caps.local))
		return refuse(rx, "there is no way to that process; add a route");
	if (stalled_ms(destination) < STALL_MS)
		return conn->forwarding < engine->opts.router_credits &&
		       begin(rx, destination, true);
	if (may_put_aside(destination) && begin(rx, destination, false))
		return true;
	return stalled_ms(destination) >= engine->opts.peer_timeout_ms / 4 &&
	       refuse(rx, "it takes nothing, and its share of the buffers is full; check it");
}

static void watch_for_stalls(struct weft_worker *worker)
{
	if (worker->router->forwards.in_use && !timer_running(&worker->router->forward_timer))
		reactor_start_timer(&worker->reactor, &worker->router->forward_timer, STALL_MS / 2);
}

/* Whether its line is empty now. */
static bool take_turn(struct conn *conn)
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
		if (take_turn(CONTAINER_OF(node, struct conn, of_forward_queue)))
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
	if (!list_linked(&conn->of_forward_queue) && !take_turn(conn))
		list_append(&conn->worker->router->forward_queue, &conn->of_forward_queue);
}

void forward_drop_waiting(struct conn *conn)
{
	list_remove(&conn->of_forward_queue);
	list_for_each (node, &conn->to_forward)
		(void)refuse(CONTAINER_OF(node, struct rx, link), "its interface is closing");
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
