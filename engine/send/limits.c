/* Back-pressure: refusing operations beyond the limits, and reporting WEFT_EVENT_CAN_SEND later. */
#include <errno.h>

#include "engine/send/op.h"

/* Deliver WEFT_EVENT_CAN_SEND for the first blocked peer NI that has room again. */
static void emit_room(struct thread_msg *msg, struct reactor *here)
{
	struct weft_worker *worker = worker_of(here);

	worker->send->room.queued = false;
	worker->ops_ran_out = false;
	list_for_each (node, &worker->send->blocked_peer_nis) {
		struct peer_ni *peer_ni = CONTAINER_OF(node, struct peer_ni, blocked_link);

		if (!op_has_room(worker, peer_ni)) {
			worker->ops_ran_out |= peer_ni->ops < worker->max_peer_ops;
			continue;
		}
		peer_ni->blocked = false;
		list_remove(node);
		peer_ni_free_if_unused(peer_ni);
		if (!list_empty(&worker->send->blocked_peer_nis))
			worker_notify(worker, CONTAINER_OF(msg, struct coalesced_msg, msg),
			              emit_room);
		worker_emit(worker, &(struct weft_event){.type = WEFT_EVENT_CAN_SEND,
		                                         .peer = peer_ni->node.id});
		return;
	}
}

void op_announce_room(struct weft_worker *worker)
{
	worker_notify(worker, &worker->send->room, emit_room);
}

COLD int op_push_back(struct weft_worker *worker, struct peer_ni *peer_ni)
{
	worker->ops_ran_out |= peer_ni->ops < worker->max_peer_ops;
	if (!peer_ni->blocked)
		list_append(&worker->send->blocked_peer_nis, &peer_ni->blocked_link);
	peer_ni->blocked = true;
	return -EAGAIN;
}
