/*
 * A router's work: take a whole message into a pool buffer, and send it on with its header
 * untouched. Without a credit or a buffer it stays unread, which holds its sender back.
 */
#include <errno.h>

#include "engine/core/arrival.h"
#include "engine/core/op.h"

static uint32_t price_of(const struct arrival *arrival)
{
	const uint32_t length = lnet_payload_length(&arrival->xfer.header);

	return length ? pool_buffer_bytes(length) : 0;
}

static void drop(struct arrival *arrival, const char *why)
{
	struct weft_worker *worker = arrival->conn->worker;
	const struct lnet_header *header = &arrival->xfer.header;

	worker->stats.dropped++;
	if (!worker->refusing)
		REACTOR_LOG(&worker->reactor, WEFT_LOG_NOTICE,
		            "dropped a message from %s to %s: %s",
		            PROCESS_TEXT(lnet_source(header)),
		            PROCESS_TEXT(lnet_destination(header)), why);
}

static void finish(struct arrival *arrival, int status)
{
	struct conn *conn = arrival->conn;
	struct weft_worker *worker = conn->worker;

	if (status)
		drop(arrival, strerror(-status));
	else
		worker->stats.forwarded++;
	if (arrival->buffer)
		pool_free(&worker->buffers, arrival->buffer);
	worker->forward_room += price_of(arrival);
	worker->forwarding--;
	conn->forwarding--;
	if (!list_empty(&conn->to_forward))
		list_enlist(&worker->forward_queue, &conn->of_forward_queue);
	link_release(&arrival->xfer);
	forward_resume(worker);
}

static void on_sent(struct mail *mail, struct reactor *here)
{
	struct op *op = CONTAINER_OF(mail, struct op, mail);
	const int status = op->status;

	(void)here;
	finish(errand_give(op), status);
}

static void send_on(struct mail *mail, struct reactor *here)
{
	struct arrival *arrival = CONTAINER_OF(mail, struct arrival, mail);
	struct weft_worker *worker = worker_of(here);
	const struct xfer *xfer = &arrival->xfer;
	struct path *path = NULL;
	const int status = xfer->status ? xfer->status
	                                : path_get(worker, lnet_destination(&xfer->header), &path);
	struct op *op =
		status ? NULL
		       : errand_take(path, on_sent, arrival, worker->engine->opts.op_timeout_ms);

	if (!op) {
		finish(arrival, status ? status : -ENOBUFS);
		return;
	}
	op->forwarded = true;
	op->wants_ack = false;
	op->xfer.header = xfer->header;
	op->xfer.span = xfer->span;
	/* A link that the path has borrowed leads to a NID that the header does not name. */
	if (path_has_ways(path))
		ways_send(path, op);
	else
		path_send_here(path, op);
}

static void on_received(struct xfer *xfer)
{
	struct arrival *arrival = CONTAINER_OF(xfer, struct arrival, xfer);

	timer_stop(&arrival->timer);
	reactor_defer(&arrival->conn->worker->reactor, &arrival->mail, send_on);
}

static bool begin(struct weft_worker *worker, struct arrival *arrival)
{
	struct xfer *xfer = &arrival->xfer;
	const uint32_t length = lnet_payload_length(&xfer->header);

	arrival->buffer = NULL;
	if (price_of(arrival) > worker->forward_room || worker->forwarding == MAX_ERRANDS / 2 ||
	    (length && pool_alloc(&worker->buffers, length, &arrival->buffer) != 0)) {
		worker->stats.buffer_stalls++;
		return false;
	}
	list_remove(&arrival->link);
	worker->forward_room -= price_of(arrival);
	worker->forwarding++;
	arrival->conn->forwarding++;
	if (lnet_has_payload(&xfer->header)) {
		arrival_move(arrival, span_of(arrival->buffer, length), on_received);
		return true;
	}
	link_decline(xfer, 0);
	xfer->status = 0;
	xfer->span = span_of(NULL, 0);
	on_received(xfer);
	return true;
}

/* False if it lacks a buffer. */
static bool take_turn(struct conn *conn)
{
	struct weft_worker *worker = conn->worker;

	while (!list_empty(&conn->to_forward) &&
	       conn->forwarding < worker->engine->opts.router_credits)
		if (!begin(worker, LIST_FIRST_OF(&conn->to_forward, struct arrival, link)))
			return false;
	return true;
}

void forward_resume(struct weft_worker *worker)
{
	list_for_each (node, &worker->forward_queue)
		if (take_turn(CONTAINER_OF(node, struct conn, of_forward_queue)))
			list_remove(node);
}

void forward_drop_waiting(struct conn *conn)
{
	list_remove(&conn->of_forward_queue);
	list_for_each (node, &conn->to_forward) {
		list_remove(node);
		conn->worker->stats.dropped++;
		arrival_dismiss(conn->worker, CONTAINER_OF(node, struct arrival, link));
	}
}

static const char *objection(const struct arrival *arrival)
{
	struct weft_worker *worker = arrival->conn->worker;
	const struct weft_process destination = lnet_destination(&arrival->xfer.header);
	struct path *path;

	if (!engine_routes(worker->engine) || worker->engine->phase == ENGINE_CLOSING)
		return "this node is no router; correct the sender's routes";
	if (nid_net(destination.nid) == nid_net(arrival->conn->link.ours.source.nid))
		return "it came from that very network; correct the sender's routes";
	if (path_get(worker, destination, &path) != 0 ||
	    (path->port && path->port->iface->driver->caps.local))
		return "there is no way to that process; add a route";
	return NULL;
}

void forward_take(struct arrival *arrival)
{
	struct conn *conn = arrival->conn;
	const char *why = objection(arrival);

	if (why) {
		drop(arrival, why);
		arrival_dismiss(conn->worker, arrival);
		return;
	}
	list_append(&conn->to_forward, &arrival->link);
	if (!list_linked(&conn->of_forward_queue) && !take_turn(conn))
		list_append(&conn->worker->forward_queue, &conn->of_forward_queue);
}
