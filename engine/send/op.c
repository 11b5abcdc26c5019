/* The life of an operation: sending, matching its answer, resending, aborting and ending. */
#include "engine/send/op.h"

#include <errno.h>

#include "engine/peer/peer.h"
#include "engine/peer/privilege.h"

static void time_out(struct timer *timer)
{
	struct op *op = CONTAINER_OF(timer, struct op, timer);

	op->worker->stats.timeouts++;
	op_abort(op, -ETIMEDOUT);
}

static void stop_awaiting(struct op *op)
{
	op->waiting &= (uint8_t)~OP_WAITS_ANSWER;
	list_remove(&op->queue);
}

static void link_done(struct xfer *xfer)
{
	struct op *op = CONTAINER_OF(xfer, struct op, xfer);
	const bool get = xfer->header.type == LNET_GET && !op->forwarded;

	op->waiting &= (uint8_t)~OP_WAITS_LINK;
	if (xfer->sent && op->delivery == WEFT_NEVER_SENT)
		op->delivery = WEFT_MAYBE_DELIVERED;
	if (xfer->status && op->delivery != WEFT_DELIVERED) {
		op->status = op->status ? op->status : xfer->status;
		stop_awaiting(op);
	} else if (get && link_get_is_direct(xfer)) {
		op->moved = xfer->moved;
		op->status = 0;
		op->delivery = WEFT_DELIVERED;
	} else if (op->waiting & OP_WAITS_ANSWER) {
		list_append(&conn_of_link(xfer->link)->awaiting, &op->queue);
	} else if (!get && !op->wants_ack) {
		op->moved = xfer->header.length;
		op->status = 0;
	}
	op_finish_if_done(op);
}

COLD void op_init(struct weft_worker *worker, struct op *op)
{
	op->id = id_first(worker, slab_index(&worker->send->ops, op));
	op->worker = worker;
	op->xfer.done = link_done;
	list_init(&op->queue);
	timer_init(&op->timer, time_out);
}

/* Whether @p link can carry a NID of a routed message. If it cannot, this logs why. */
static bool carries_nid(struct link *link, struct weft_nid nid)
{
	const struct conn *conn = conn_of_link(link);
	const enum link_reject reason = hello_check_nid(&link->theirs, nid);

	if (LIKELY(nid_is_classic(nid) || (!reason && !nid_unpack(nid).is_forgotten)))
		return true;
	REACTOR_LOG(
		&conn->worker->reactor, WEFT_LOG_WARNING,
		"cannot send a message that names %s by %s: %s", NID_TEXT(nid),
		NID_TEXT(conn->rail.nid),
		reason ? hello_explain(reason)
		       : "too many other IPv6 addresses have been seen since that one; get its NID from weft_nid_parse()");
	return false;
}

static bool carries_route(struct link *link, const struct lnet_header *header)
{
	return carries_nid(link, header->destination) && carries_nid(link, header->source);
}

void op_send(struct op *op, struct link *link)
{
	struct xfer *xfer = &op->xfer;

	if (UNLIKELY(xfer->header.privilege))
		link = privilege_choose_link(&xfer->header, link);
	if (UNLIKELY(!link ||
	             (lnet_is_routed(&xfer->header) && !carries_route(link, &xfer->header)))) {
		op->status = link ? -ENETUNREACH : -EACCES;
		op_finish_if_done(op);
		return;
	}
	if (xfer->header.length > WEFT_MAX_MESSAGE) {
		op_set_next_hop(op, conn_of_link(link)->peer_ni);
		pieces_start(op, conn_of_link(link));
		return;
	}
	xfer->link = link;
	op->waiting = OP_WAITS_LINK;
	if (LIKELY(!op->forwarded)) {
		const bool get = xfer->header.type == LNET_GET;

		if (get ? !link_get_is_direct(xfer) : op->wants_ack)
			op->waiting |= OP_WAITS_ANSWER;
		if (LIKELY(!xfer->header.piece))
			xfer->header.handle = get || op->wants_ack ? op->id : LNET_NO_HANDLE;
	}
	link_send(link, xfer);
}

void op_stop_waiting(struct op *op)
{
	list_remove(&op->queue);
	op->waiting = 0;
}

/* A ping of a neighbour asks about that very NID, so it does not move to another rail. */
bool op_is_bound_to_nid(const struct op *op)
{
	return op->pinned || (is_ping_or_push(&op->xfer.header) && op->peer_ni->worker_ni);
}

void op_set_next_hop(struct op *op, struct peer_ni *next_hop)
{
	if (op->next_hop)
		return;
	op->next_hop = next_hop;
	next_hop->load++;
}

static void reset_progress(struct op *op)
{
	op->moved = 0;
	op->delivery = WEFT_NEVER_SENT;
	op->resends_left = MAX_RESENDS;
}

void op_start(struct op *op)
{
	reset_progress(op);
	if (UNLIKELY(op_is_bound_to_nid(op)))
		op_send_to_peer_ni(op->peer_ni, op);
	else
		op_route(op->peer_ni, op);
}

/*
 * Resend on another rail if the next hop failed. Only a message that was never sent qualifies,
 * because LNet cannot detect duplicates.
 */
static COLD bool resend(struct op *op, bool detoured)
{
	if (op->delivery != WEFT_NEVER_SENT || !op->resends_left ||
	    !is_next_hop_failure(op->status) || op->parent || op_is_bound_to_nid(op) ||
	    !(detoured || peer_ni_needs_selection(op->peer_ni)))
		return false;
	op->resends_left--;
	op->status = 0;
	op->worker->stats.resent++;
	select_and_send(op->peer_ni, op);
	return true;
}

void op_finish_if_done(struct op *op)
{
	bool detoured = false;

	if (op->waiting)
		return;
	if (UNLIKELY(op->next_hop)) {
		detoured = op->next_hop != op->peer_ni;
		op->next_hop->load--;
		peer_ni_free_if_unused(op->next_hop);
		op->next_hop = NULL;
	}
	if (UNLIKELY(op->status)) {
		/* It is the gateway that has exited in order. The target may still be running. */
		if (op->status == -ENOTCONN && lnet_is_routed(&op->xfer.header))
			op->status = -ECONNRESET;
		if (resend(op, detoured))
			return;
	}
	timer_stop(&op->timer);
	reactor_defer(&op->worker->reactor, &op->msg, op->done);
}

struct op *internal_op_start(struct peer_ni *peer_ni, msg_fn *done, void *arg, uint32_t timeout_ms)
{
	struct weft_worker *worker = peer_ni->worker;
	struct op *op;

	if (worker->send->internal_ops == MAX_INTERNAL_OPS ||
	    worker->engine->phase == ENGINE_CLOSING)
		return NULL;
	worker->send->internal_ops++;
	peer_ni->holds++;
	op = op_take(worker, peer_ni, done);
	op->internal = true;
	op->internal_arg = arg;
	reset_progress(op);
	op_start_timer(op, timeout_ms);
	return op;
}

void *internal_op_end(struct op *op)
{
	op->worker->send->internal_ops--;
	peer_ni_release(op->peer_ni);
	op->internal = false;
	op->pinned = false;
	op->forwarded = false;
	op_give(op->worker, op);
	return op->internal_arg;
}

/* Every case ends in op_finish_if_done(), either now or once the memory has been revoked. */
void op_abort(struct op *op, int status)
{
	const uint32_t waiting = op->waiting;

	if (!waiting)
		return;
	if (!is_next_hop_failure(status))
		op->resends_left = 0;
	if (waiting & OP_WAITS_PROXY) {
		relay_cancel(op, status);
		return;
	}
	if (!op->status && op->delivery != WEFT_DELIVERED)
		op->status = status;
	op->waiting &= (uint8_t)~OP_WAITS_CONNECTION;
	stop_awaiting(op);
	if (waiting & OP_WAITS_REPLY_DATA)
		op->worker->send->hooks->abort_reply(op->reply, status);
	if (waiting & OP_WAITS_PIECES)
		pieces_abort(op);
	if (waiting & OP_WAITS_LINK)
		link_abort(&op->xfer, status);
	else
		op_finish_if_done(op);
}

/*
 * Whether @p source may answer the operation. Through a router any source may, because the router
 * can choose NIDs of the target that are unknown here.
 */
static bool may_answer(const struct op *op, const struct lnet_header *answer,
                       const struct weft_process *source)
{
	if (UNLIKELY(lnet_is_routed(&op->xfer.header) || lnet_is_routed(answer)))
		return lnet_is_routed(&op->xfer.header) && lnet_is_routed(answer);
	return process_equal(op->peer_ni->node.id, *source) ||
	       process_equal(conn_of_link(op->xfer.link)->rail, *source) ||
	       peer_has_nid(op->peer_ni->peer, *source);
}

/* Check that a privileged process sent the answer, since any process could guess the handle. */
static COLD bool is_privileged_answer(const struct op *op, const struct lnet_header *answer,
                                      const struct conn *conn)
{
	if (!lnet_is_routed(answer))
		return conn->privileged || &conn->link == op->xfer.link;
	return !(answer->privilege & LNET_FROM_UNPRIVILEGED) &&
	       (answer->source.value == op->xfer.header.destination.value ||
	        peer_has_nid(op->peer_ni->peer, lnet_source(answer)));
}

struct op *op_take_answer(struct weft_worker *worker, const struct lnet_header *header,
                          const struct conn *conn)
{
	struct op *op = slab_find(&worker->send->ops, id_index(header->handle));

	if (UNLIKELY(!op))
		op = pieces_find(worker, header->handle);
	if (!op || op->xfer.header.handle != header->handle || !(op->waiting & OP_WAITS_ANSWER) ||
	    !op->xfer.sent || (op->xfer.header.type == LNET_GET) != (header->type == LNET_REPLY) ||
	    header->length > op->xfer.header.length || !may_answer(op, header, &conn->rail))
		return NULL;
	if (UNLIKELY(op->xfer.header.privilege) && !is_privileged_answer(op, header, conn))
		return NULL;
	if (UNLIKELY(lnet_is_routed(header)))
		op->answer_privileged = !(header->privilege & LNET_FROM_UNPRIVILEGED) &&
		                        header->source.value == op->xfer.header.destination.value;
	stop_awaiting(op);
	op->moved = header->length;
	op->target_start = header->user_data;
	return op;
}

void op_release(struct weft_worker *worker, struct op *op)
{
	struct peer_ni *peer_ni = op->peer_ni;

	op_give(worker, op);
	op_uncount(worker, peer_ni);
}

void ops_abort_all(struct weft_worker *worker)
{
	for (uint32_t i = 0; i < worker->send->ops.touched; i++)
		op_abort(slab_at(&worker->send->ops, i), -ESHUTDOWN);
}

int send_init(struct weft_worker *worker, const struct send_hooks *hooks)
{
	struct send_state *send = worker->send;

	send->worker = worker;
	send->hooks = hooks;
	list_init(&send->blocked_peer_nis);
	list_init(&send->proxies);
	list_init(&send->in_pieces);
	/* Starting from the clock keeps a target from mixing up the pieces of two processes. */
	send->pieces_serial = worker->reactor.now_ns;
	select_init(send);
	return slab_init(&send->ops, OP_SLOTS(worker->max_ops),
	                 ROUND_UP(sizeof(struct op), CACHE_LINE));
}
