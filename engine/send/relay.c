/*
 * A peer that only initiates cannot be dialled, and a kernel on tcp takes one link only. A worker
 * with none hands the operation, by way of the peer's home, to one where a proxy carries it out.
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

static void give_back(struct reactor *here, struct op *op, int status)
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
	give_back(here, op, proxy->status);
	list_remove(&proxy->of_proxies);
	proxy->owner = NULL;
	proxy->pinned = false;
	proxy->forwarded = false;
	op_release(worker_of(here), proxy);
}

static void on_carrier(struct thread_msg *msg, struct reactor *here)
{
	struct op *op = CONTAINER_OF(msg, struct op, msg);
	struct weft_worker *worker = worker_of(here);
	struct peer_ni *peer_ni = NULL;
	struct op *proxy;
	int status = op->cancelled;

	/* Half of the reserve stays for this worker's own operations, and for discovery. */
	if (!status && (peer_ni_get(worker, op->target, &peer_ni) != 0 ||
	                worker->stats.ops >= worker->max_ops + (op->pinned ? WEFT_EXTRA_OPS
	                                                                   : WEFT_EXTRA_OPS / 2)))
		status = -ENOBUFS;
	if (status) {
		give_back(here, op, status);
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

static void on_home(struct thread_msg *msg, struct reactor *here)
{
	struct op *op = CONTAINER_OF(msg, struct op, msg);
	const bool dialable = !(op->target.pid & WEFT_PID_INITIATOR);
	const int carrier = dialable ? -1 : home_find_connected_worker(worker_of(here), op->target);

	if (dialable)
		on_carrier(msg, here);
	else if (carrier < 0)
		give_back(here, op, -EHOSTUNREACH);
	else
		reactor_send(here, (uint32_t)carrier, msg, on_carrier);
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
	reactor_send(&worker->reactor, home_worker(worker->engine, op->target), &op->msg, on_home);
}

/* A flag, and not mail: the operation may be on its way back, or not have arrived yet. */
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
