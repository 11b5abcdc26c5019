/* The end of the application's PUTs and GETs: their final events, and weft_cancel(). */
#include <errno.h>

#include "engine/portals/portals.h"
#include "engine/send/op.h"

void deliver_sent(struct weft_worker *worker)
{
	struct sent_ring *ring = &worker->sent;
	struct weft_event event = {.type = WEFT_EVENT_PUT_DONE,
	                           .flags = WEFT_EVENT_FINAL,
	                           .delivery = WEFT_MAYBE_DELIVERED};

	while (!sent_is_empty(ring) && worker->budget) {
		const struct sent_put *put = &ring->puts[ring->head++ % SENT_PUTS];
		struct peer_ni *peer_ni = put->peer_ni;

		event.cookie = put->cookie;
		event.peer = peer_ni->node.id;
		event.match_bits = put->match_bits;
		event.user_data = put->user_data;
		event.portal = put->portal;
		event.offset = put->offset;
		event.length = event.requested = put->length;
		op_uncount(worker, peer_ni);
		worker_emit(worker, &event);
	}
}

void op_emit_final(struct thread_msg *msg, struct reactor *here)
{
	struct op *op = CONTAINER_OF(msg, struct op, msg);
	const struct lnet_header *header = &op->xfer.header;
	const struct weft_event event = {.type = header->type == LNET_PUT ? WEFT_EVENT_PUT_DONE
	                                                                  : WEFT_EVENT_GET_DONE,
	                                 .status = op->status,
	                                 .cookie = op->cookie,
	                                 .peer = op->peer_ni->node.id,
	                                 .match_bits = header->match_bits,
	                                 .user_data = header->user_data,
	                                 .portal = header->portal,
	                                 .offset = header->offset,
	                                 .length = op->status ? 0 : op->moved,
	                                 .requested = header->length,
	                                 .flags = WEFT_EVENT_FINAL,
	                                 .delivery = op->delivery};

	mem_ref_release(&worker_of(here)->mem_refs, &op->mem_refs);
	op_release(worker_of(here), op);
	worker_emit(worker_of(here), &event);
}

static bool is_in_sent_ring(const struct weft_worker *worker, uint64_t id)
{
	const uint64_t oldest = id_of_sent(worker, worker->sent.head);

	return (id - oldest) % ID_GENERATION == 0 &&
	       (id - oldest) / ID_GENERATION < worker->sent.tail - worker->sent.head;
}

int weft_cancel(struct weft_worker *worker, struct weft_op_id id)
{
	struct op *op = slab_find(&worker->send->ops, id_index(id.value));

	if (UNLIKELY(worker->engine->is_inherited))
		return -ESHUTDOWN;
	if (is_in_sent_ring(worker, id.value))
		return 0;
	if (!op || op->id != id.value || !op->peer_ni || op->parent || op->owner || op->internal)
		return -ENOENT;
	op_abort(op, -ECANCELED);
	return 0;
}
