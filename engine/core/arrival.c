/* A matched message: its data, its ACK and its event. */
#include "engine/core/arrival.h"

#include <errno.h>

#include "engine/core/entry.h"
#include "engine/core/op.h"

static void unuse(struct arrival *arrival)
{
	if (--arrival->uses == 0)
		link_release(&arrival->xfer);
}

static void on_reported(struct thread_msg *msg, struct reactor *here)
{
	(void)here;
	unuse(CONTAINER_OF(msg, struct arrival, msg));
}

static void return_home(struct weft_worker *here, struct arrival *arrival, msg_fn *deliver)
{
	if (here == arrival->conn->worker)
		deliver(&arrival->msg, &here->reactor);
	else
		reactor_send(&here->reactor, arrival->conn->worker->index, &arrival->msg, deliver);
}

static void finish_reply(struct op *op, int status)
{
	op->waiting &= (uint8_t)~OP_WAITS_REPLY_DATA;
	op->status = op->status && status ? op->status : status;
	op->delivery = status ? WEFT_MAYBE_DELIVERED : WEFT_DELIVERED;
	op_settle(op);
}

static void on_finished(struct thread_msg *msg, struct reactor *here)
{
	struct arrival *arrival = CONTAINER_OF(msg, struct arrival, msg);
	struct weft_worker *owner = worker_of(here);
	struct weft_event event = arrival->event;
	struct entry *entry = arrival->entry;

	owner->queued_events -= owner == arrival->conn->worker;
	if (entry)
		list_remove(&arrival->of_entry);
	else
		finish_reply(arrival->op, event.status);
	return_home(owner, arrival, on_reported);
	if (entry)
		entry_emit(owner, entry, &event);
}

static void ack_done(struct xfer *xfer)
{
	unuse(CONTAINER_OF(xfer, struct arrival, xfer));
}

void arrival_acknowledge(struct arrival *arrival, uint32_t accepted)
{
	struct xfer *xfer = &arrival->xfer;

	xfer->header = lnet_answer(&xfer->header, accepted);
	xfer->done = ack_done;
	link_send(xfer->link, xfer);
}

static void finish(struct arrival *arrival, int status)
{
	struct weft_worker *worker = arrival->conn->worker;

	arrival->moving = false;
	timer_stop(&arrival->timer);
	list_remove(&arrival->link);
	arrival->event.status = status;
	if (status) {
		arrival->event.length = 0;
	} else if (arrival->wants_ack) {
		arrival->uses++;
		arrival_acknowledge(arrival, arrival->event.length);
	}
	worker->queued_events += arrival->owner == worker;
	reactor_send(&worker->reactor, arrival->owner->index, &arrival->msg, on_finished);
}

static void link_done(struct xfer *xfer)
{
	finish(CONTAINER_OF(xfer, struct arrival, xfer), xfer->status);
}

static void time_out(struct timer *timer)
{
	struct arrival *arrival = CONTAINER_OF(timer, struct arrival, timer);

	arrival->conn->worker->stats.timeouts++;
	link_abort(&arrival->xfer, -ETIMEDOUT);
}

struct arrival *arrival_init(struct xfer *held)
{
	struct arrival *arrival = CONTAINER_OF(held, struct arrival, xfer);

	arrival->conn = conn_of_link(held->link);
	arrival->entry = NULL;
	arrival->lazy_state = LAZY_ABSENT;
	arrival->since_ns = arrival->conn->worker->reactor.now_ns;
	arrival->wants_ack = false;
	arrival->uses = 1;
	atomic_store_explicit(&arrival->aborted, 0, memory_order_relaxed);
	list_init(&arrival->link);
	timer_init(&arrival->timer, time_out);
	held->done = link_done;
	return arrival;
}

static void on_matched(struct thread_msg *msg, struct reactor *here)
{
	struct arrival *arrival = CONTAINER_OF(msg, struct arrival, msg);
	struct weft_worker *worker = worker_of(here);
	struct xfer *xfer = &arrival->xfer;
	const bool get = xfer->header.type == LNET_GET;
	const int aborted = arrival->aborted;

	if (arrival->lazy_state != LAZY_ABSENT)
		lazy_remove(arrival);
	/* A payload that is here already is still delivered: it has finished first. */
	if (aborted && (get || xfer->role != XFER_EAGER)) {
		link_decline(xfer, -ECANCELED);
		finish(arrival, aborted);
		return;
	}
	arrival->moving = true;
	if (arrival->owner != worker)
		list_append(&worker->guests, &arrival->link);
	if (get)
		link_serve(xfer);
	else
		link_receive(xfer);
	if (arrival->moving)
		reactor_start_timer(here, &arrival->timer, worker->engine->opts.op_timeout_ms);
}

void arrival_move(struct arrival *arrival, struct span span, uint32_t timeout_ms, xfer_fn *done)
{
	struct xfer *xfer = &arrival->xfer;

	xfer->span = span;
	xfer->done = done;
	reactor_start_timer(&arrival->conn->worker->reactor, &arrival->timer, timeout_ms);
	if (xfer->header.type == LNET_GET)
		link_serve(xfer);
	else
		link_receive(xfer);
}

void arrival_start(struct weft_worker *owner, struct arrival *arrival)
{
	arrival->owner = owner;
	return_home(owner, arrival, on_matched);
}

void arrival_abort(struct arrival *arrival, int status)
{
	const struct weft_worker *worker = arrival->conn->worker;

	if (arrival->owner != worker) {
		/* A flag, and not mail: the arrival itself may be in the mail, either way. */
		arrival->aborted = status;
		worker_signal(arrival->owner, worker->index, SIGNAL_ABORTS);
	} else if (arrival->moving) {
		link_abort(&arrival->xfer, status);
	}
}

void arrivals_take_aborts(struct weft_worker *worker)
{
	list_for_each (node, &worker->guests) {
		struct arrival *arrival = CONTAINER_OF(node, struct arrival, link);
		const int status = arrival->aborted;

		if (status)
			link_abort(&arrival->xfer, status);
	}
}

static void on_dismissed(struct thread_msg *msg, struct reactor *here)
{
	struct arrival *arrival = CONTAINER_OF(msg, struct arrival, msg);

	(void)here;
	if (arrival->lazy_state != LAZY_ABSENT)
		lazy_remove(arrival);
	link_decline(&arrival->xfer, 0);
	unuse(arrival);
}

void arrival_dismiss(struct weft_worker *here, struct arrival *arrival)
{
	return_home(here, arrival, on_dismissed);
}
