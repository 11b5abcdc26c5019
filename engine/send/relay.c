/*
 * Sending an operation through another worker. An initiator cannot be dialled, and a kernel on tcp
 * accepts only one link, so a worker may have no connection of its own. It then passes the
 * operation, through the peer's home worker, to a worker that has one. A proxy operation there
 * sends it.
 */
#include <errno.h>

#include "engine/peer/home.h"
#include "engine/send/op.h"

static void on_result(struct thread_msg *msg, struct reactor *here)
{
	struct op *op = CONTAINER_OF(msg, struct op, msg);

	(void)here;
	op->status = op->by_proxy.status;
	op->moved = op->by_proxy.moved;
	op->delivery = op->by_proxy.delivery;
	op->waiting = 0;
	if (is_next_hop_failure(op->status) && !op->next_hop->identifying)
		peer_ni_failed(op->next_hop, op->status);
	op_finish_if_done(op);
}

static void return_result(struct reactor *here, struct op *op, int status)
{
	op->by_proxy.status = status;
	reactor_send(here, op->worker->index, &op->msg, on_result);
}

static void relay_proxy_done(struct thread_msg *msg, struct reactor *here)
{
	struct op *proxy = CONTAINER_OF(msg, struct op, msg);
	struct op *op = proxy->owner;

	op->by_proxy.moved = proxy->moved;
	op->by_proxy.delivery = proxy->delivery;
	return_result(here, op, proxy->status);
	list_remove(&proxy->of_proxies);
	proxy->owner = NULL;
	proxy->pinned = false;
	proxy->forwarded = false;
	op_release(worker_of(here), proxy);
}

static void start_proxy(struct thread_msg *msg, struct reactor *here)
{
	struct op *op = CONTAINER_OF(msg, struct op, msg);
	struct weft_worker *worker = worker_of(here);
	struct peer_ni *peer_ni = NULL;
	struct op *proxy;
	int status = op->cancelled;

	/*
	 * Proxies may use only half of the extra operations. Discovery's are pinned, and may use
	 * all.
	 */
	if (!status && (peer_ni_get(worker, op->target, &peer_ni) != 0 ||
	                worker->stats.ops >= worker->max_ops + (op->pinned ? WEFT_EXTRA_OPS
	                                                                   : WEFT_EXTRA_OPS / 2)))
		status = -ENOBUFS;
	if (status) {
		return_result(here, op, status);
		return;
	}
	proxy = op_admit(worker, peer_ni, relay_proxy_done);
	proxy->owner = op;
	proxy->xfer.header = op->xfer.header;
	proxy->xfer.span = op->xfer.span;
	proxy->pinned = true;
	proxy->started_ns = here->now_ns;
	proxy->forwarded = op->forwarded;
	proxy->wants_ack = op->wants_ack;
	list_append(&worker->send->proxies, &proxy->of_proxies);
	op_start(proxy);
}

static void forward_from_home(struct thread_msg *msg, struct reactor *here)
{
	struct op *op = CONTAINER_OF(msg, struct op, msg);
	const bool dialable = !(op->target.pid & WEFT_PID_INITIATOR);
	const int connected =
		dialable ? -1 : home_find_connected_worker(worker_of(here), op->target);

	if (dialable)
		start_proxy(msg, here);
	else if (connected < 0)
		return_result(here, op, -EHOSTUNREACH);
	else
		reactor_send(here, (uint32_t)connected, msg, start_proxy);
}

void relay_send(struct op *op, struct peer_ni *next_hop)
{
	struct weft_worker *worker = op->worker;

	op->waiting = OP_WAITS_PROXY;
	op_set_next_hop(op, next_hop);
	op->target = next_hop->node.id;
	op->addressed_to = op->peer_ni->node.id;
	op->cancelled = 0;
	op->by_proxy.moved = 0;
	op->by_proxy.delivery = WEFT_NEVER_SENT;
	worker->stats.handed_over += worker->engine->worker_count > 1;
	reactor_send(&worker->reactor, home_worker(worker->engine, op->target), &op->msg,
	             forward_from_home);
}

/* Set a flag and signal all workers, since the operation may be in any worker's inbox. */
void relay_cancel(struct op *op, int status)
{
	if (op->cancelled)
		return;
	op->cancelled = status;
	engine_signal_workers(op->worker->engine, SIGNAL_ABORTS);
}

void relay_take_cancels(struct weft_worker *worker)
{
	list_for_each (node, &worker->send->proxies) {
		struct op *proxy = CONTAINER_OF(node, struct op, of_proxies);
		const int status = proxy->owner->cancelled;

		if (status)
			op_abort(proxy, status);
	}
}
