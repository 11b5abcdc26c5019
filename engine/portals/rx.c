/* A received message after it has matched: moving its data, sending its ACK, and its event. */
#include "engine/portals/rx.h"

#include <errno.h>

#include "engine/portals/assembly.h"
#include "engine/portals/entry.h"
#include "engine/send/op.h"

static void drop_reference(struct rx *rx)
{
	if (--rx->uses == 0)
		link_release(&rx->xfer);
}

static void on_event_delivered(struct thread_msg *msg, struct reactor *here)
{
	(void)here;
	drop_reference(CONTAINER_OF(msg, struct rx, msg));
}

static void on_ack_due(struct thread_msg *msg, struct reactor *here)
{
	struct rx *rx = CONTAINER_OF(msg, struct rx, msg);

	(void)here;
	rx_acknowledge(rx, rx->event.length);
}

static void run_on_conn_worker(struct weft_worker *here, struct rx *rx, msg_fn *deliver)
{
	if (here == rx->conn->worker)
		deliver(&rx->msg, &here->reactor);
	else
		reactor_send(&here->reactor, rx->conn->worker->index, &rx->msg, deliver);
}

void rx_release(struct weft_worker *owner, struct rx *rx, bool acknowledges)
{
	run_on_conn_worker(owner, rx, acknowledges ? on_ack_due : on_event_delivered);
}

static void finish_reply(struct op *op, int status)
{
	op->waiting &= (uint8_t)~OP_WAITS_REPLY_DATA;
	op->status = op->status && status ? op->status : status;
	op->delivery = status ? WEFT_MAYBE_DELIVERED : WEFT_DELIVERED;
	op_finish_if_done(op);
}

static void deliver_event(struct thread_msg *msg, struct reactor *here)
{
	struct rx *rx = CONTAINER_OF(msg, struct rx, msg);
	struct weft_worker *owner = worker_of(here);
	struct weft_event event = rx->event;
	struct entry *entry = rx->entry;

	owner->queued_events -= owner == rx->conn->worker;
	if (entry)
		list_remove(&rx->of_entry);
	else
		finish_reply(rx->op, event.status);
	if (UNLIKELY(rx->assembly)) {
		assembly_piece_done(rx);
		return;
	}
	rx_release(owner, rx, false);
	if (entry)
		entry_emit(owner, entry, &event);
}

static void ack_done(struct xfer *xfer)
{
	drop_reference(CONTAINER_OF(xfer, struct rx, xfer));
}

void rx_acknowledge(struct rx *rx, uint32_t accepted)
{
	struct xfer *xfer = &rx->xfer;

	xfer->header = lnet_answer(&xfer->header, accepted);
	xfer->done = ack_done;
	link_send(xfer->link, xfer);
}

static void finish(struct rx *rx, int status)
{
	struct weft_worker *worker = rx->conn->worker;

	rx->moving = false;
	timer_stop(&rx->timer);
	list_remove(&rx->link);
	rx->event.status = status;
	if (status) {
		rx->event.length = 0;
	} else if (rx->wants_ack) {
		rx->uses++;
		rx_acknowledge(rx, rx->event.length);
	}
	worker->queued_events += rx->owner == worker;
	reactor_send(&worker->reactor, rx->owner->index, &rx->msg, deliver_event);
}

static void transfer_done(struct xfer *xfer)
{
	finish(CONTAINER_OF(xfer, struct rx, xfer), xfer->status);
}

static void time_out(struct timer *timer)
{
	struct rx *rx = CONTAINER_OF(timer, struct rx, timer);

	rx->conn->worker->stats.timeouts++;
	link_abort(&rx->xfer, -ETIMEDOUT);
}

struct rx *rx_init(struct xfer *held)
{
	struct rx *rx = CONTAINER_OF(held, struct rx, xfer);

	rx->conn = conn_of_link(held->link);
	rx->entry = NULL;
	rx->assembly = NULL;
	rx->lazy_state = LAZY_ABSENT;
	rx->since_ns = rx->conn->worker->reactor.now_ns;
	rx->wants_ack = false;
	rx->uses = 1;
	atomic_store_explicit(&rx->aborted, 0, memory_order_relaxed);
	list_init(&rx->link);
	timer_init(&rx->timer, time_out);
	held->done = transfer_done;
	return rx;
}

static void start_transfer(struct thread_msg *msg, struct reactor *here)
{
	struct rx *rx = CONTAINER_OF(msg, struct rx, msg);
	struct weft_worker *worker = worker_of(here);
	struct xfer *xfer = &rx->xfer;
	const bool get = xfer->header.type == LNET_GET;
	const int aborted = rx->aborted;

	if (rx->lazy_state != LAZY_ABSENT)
		lazy_remove(rx);
	/* A payload that arrived before the abort is still delivered. */
	if (aborted && (get || xfer->role != XFER_EAGER)) {
		link_decline(xfer, -ECANCELED);
		finish(rx, aborted);
		return;
	}
	rx->moving = true;
	if (rx->owner != worker)
		list_append(&worker->portals->foreign_rx, &rx->link);
	if (get)
		link_serve(xfer);
	else
		link_receive(xfer);
	if (rx->moving)
		reactor_start_timer(here, &rx->timer, worker->engine->opts.op_timeout_ms);
}

void rx_transfer(struct rx *rx, struct span span, uint32_t timeout_ms, xfer_fn *done)
{
	struct xfer *xfer = &rx->xfer;

	xfer->span = span;
	xfer->done = done;
	reactor_start_timer(&rx->conn->worker->reactor, &rx->timer, timeout_ms);
	if (xfer->header.type == LNET_GET)
		link_serve(xfer);
	else
		link_receive(xfer);
}

void rx_start(struct weft_worker *owner, struct rx *rx)
{
	rx->owner = owner;
	run_on_conn_worker(owner, rx, start_transfer);
}

void rx_abort(struct rx *rx, int status)
{
	const struct weft_worker *worker = rx->conn->worker;

	if (rx->owner != worker) {
		/*
		 * Set a flag and signal, since the message's own `msg` may be in either worker's
		 * inbox.
		 */
		rx->aborted = status;
		worker_signal(rx->owner, worker->index, SIGNAL_ABORTS);
	} else if (rx->moving) {
		link_abort(&rx->xfer, status);
	}
}

void rx_apply_aborts(struct weft_worker *worker)
{
	list_for_each (node, &worker->portals->foreign_rx) {
		struct rx *rx = CONTAINER_OF(node, struct rx, link);
		const int status = rx->aborted;

		if (status)
			link_abort(&rx->xfer, status);
	}
}

static void on_discarded(struct thread_msg *msg, struct reactor *here)
{
	struct rx *rx = CONTAINER_OF(msg, struct rx, msg);

	(void)here;
	if (rx->lazy_state != LAZY_ABSENT)
		lazy_remove(rx);
	link_decline(&rx->xfer, 0);
	drop_reference(rx);
}

void rx_discard(struct weft_worker *here, struct rx *rx)
{
	run_on_conn_worker(here, rx, on_discarded);
}
