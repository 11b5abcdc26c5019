/*
 * Handing an operation to a peer NI's connection. While there is no connection, operations wait on
 * the peer NI's queue.
 */
#include <errno.h>

#include "engine/peer/peer.h"
#include "engine/peer/privilege.h"
#include "engine/send/op.h"

/*
 * Whether a proxy's next hop belongs to another peer than its destination. The worker that selected
 * it may not yet have seen the discovery that shows this.
 */
static bool is_wrong_peer(const struct peer_ni *peer_ni, const struct op *proxy)
{
	const struct weft_process addressed_to = proxy->owner->addressed_to;

	return !lnet_is_routed(&proxy->xfer.header) &&
	       !process_equal(addressed_to, peer_ni->node.id) &&
	       !peer_has_nid(peer_find(peer_ni->worker, addressed_to), peer_ni->node.id);
}

void op_send_to_peer_ni(struct peer_ni *peer_ni, struct op *op)
{
	struct link *link = peer_ni->open;

	/* WEFT_OP_PRIVILEGED needs only a privileged far end, so an accepted connection will do. */
	if (!link && (op->xfer.header.privilege & LNET_TO_PRIVILEGED))
		link = privilege_find_link(peer_ni);
	if (link && op->owner && is_wrong_peer(peer_ni, op)) {
		op->status = -EHOSTUNREACH;
		op_finish_if_done(op);
	} else if (link) {
		op_send(op, link);
	} else if (!op->owner && (peer_ni->relayed || (!peer_ni_is_dialable(peer_ni) &&
	                                               !peer_ni_is_connecting(peer_ni)))) {
		relay_send(op, peer_ni);
	} else {
		peer_ni->relayed = false;
		op->waiting = OP_WAITS_CONNECTION;
		list_append(&peer_ni->waiting, &op->queue);
		peer_ni_connect_if_needed(peer_ni);
	}
}

void op_route(struct peer_ni *peer_ni, struct op *op)
{
	if (LIKELY(peer_ni->link))
		op_send(op, peer_ni->link);
	else if (peer_ni_needs_selection(peer_ni))
		select_and_send(peer_ni, op);
	else
		op_send_to_peer_ni(peer_ni, op);
}

void ops_send_waiting(struct peer_ni *peer_ni)
{
	struct list waiting;

	list_take_all(&waiting, &peer_ni->waiting);
	while (!list_empty(&waiting)) {
		struct op *op = LIST_FIRST_OF(&waiting, struct op, queue);

		op_stop_waiting(op);
		/* Discovery may have found a better rail for an operation that is free to move. */
		if (op_is_bound_to_nid(op) || op->forwarded || op->next_hop)
			op_send_to_peer_ni(peer_ni, op);
		else
			op_route(peer_ni, op);
	}
}

void ops_fail_waiting(struct peer_ni *peer_ni, int status)
{
	while (!list_empty(&peer_ni->waiting))
		op_abort(LIST_FIRST_OF(&peer_ni->waiting, struct op, queue), status);
}
