/* What each unfinished operation and message waits for. */
#include "engine/admin/inspect.h"
#include "engine/portals/rx.h"
#include "engine/rpc/client.h"

static enum wait wait_of_xfer(const struct xfer *xfer)
{
	static const enum wait waits[] = {[LINK_WAITS_FOR_DATA] = WAITS_FOR_DATA,
	                                  [LINK_WAITS_FOR_ROOM] = WAITS_FOR_ROOM,
	                                  [LINK_WAITS_FOR_ANSWER] = WAITS_FOR_ANSWER,
	                                  [LINK_WAITS_FOR_CREDIT] = WAITS_FOR_CREDIT,
	                                  [LINK_WAITS_FOR_BUFFER] = WAITS_FOR_BUFFER};
	const struct link *link = xfer->link;

	if (link->state > LINK_OPEN)
		return WAITS_FOR_CLOSE;
	return link->paused ? WAITS_FOR_RESUME : waits[link->ops->waits_for(xfer)];
}

static enum wait wait_of_op(const struct op *op)
{
	if (op->waiting & OP_WAITS_PROXY)
		return WAITS_FOR_WORKER;
	if (op->waiting & OP_WAITS_CONNECTION)
		return WAITS_FOR_CONNECTION;
	if (op->waiting & OP_WAITS_LINK)
		return wait_of_xfer(&op->xfer);
	return op->waiting & OP_WAITS_ANSWER ? WAITS_FOR_ANSWER : WAITS_FOR_DATA;
}

/* A long transfer waits for whatever one of its pieces does. */
static const struct op *part_in_flight(const struct op *op)
{
	for (uint32_t i = 0; (op->waiting & OP_WAITS_PIECES) && i < PIECES_AT_ONCE; i++)
		if (op->pieces[i] && op->pieces[i]->waiting)
			return op->pieces[i];
	return op;
}

static struct op_row row_for(const struct weft_worker *worker, const struct lnet_header *header,
                             uint64_t since_ns, const struct timer *deadline)
{
	const uint64_t now_ns = worker->reactor.now_ns;

	return (struct op_row){.age_ns = now_ns - since_ns,
	                       .left_ns = timer_running(deadline)
	                                          ? MAX_OF(timer_due_ns(deadline), now_ns) - now_ns
	                                          : NEVER,
	                       .match_bits = header->match_bits,
	                       .length = header->length,
	                       .type = header->type,
	                       .portal = header->portal};
}

static void add(struct slice *slice, struct weft_process peer, const struct op_row *op)
{
	slice_add(slice, &(struct row){.kind = ROW_OP, .peer = peer, .op = *op});
}

void pending_add_op(struct slice *slice, const struct op *op)
{
	const struct op *part;
	struct op_row row;

	if (!op->peer_ni || !op->waiting || op->parent)
		return;
	part = part_in_flight(op);
	row = row_for(op->worker, &op->xfer.header, op->started_ns, &op->timer);
	row.wait = wait_of_op(part);
	row.origin = op->owner       ? ORIGIN_WORKER
	             : op->forwarded ? ORIGIN_ROUTER
	             : op->internal  ? ORIGIN_DISCOVERY
	                             : ORIGIN_HOST;
	row.cookie = op->cookie;
	if (op->next_hop)
		row.via = op->next_hop->node.id.nid;
	else if (op->waiting & (OP_WAITS_LINK | OP_WAITS_ANSWER))
		row.via = conn_of_link(op->xfer.link)->rail.nid;
	add(slice, op->peer_ni->node.id, &row);
}

static void add_call(struct slice *slice, const struct weft_client *client,
                     const struct call_view *call)
{
	const struct lnet_header header = {.match_bits = client->opts.service,
	                                   .length = call->length};
	struct op_row row = row_for(client->worker, &header, call->started_ns, call->deadline);

	row.origin = ORIGIN_CALL;
	row.wait = call->sent           ? WAITS_FOR_ANSWER
	           : client->in_session ? WAITS_FOR_ROOM
	                                : WAITS_FOR_SESSION;
	add(slice, client->opts.server, &row);
}

bool pending_add_calls(struct slice *slice, const struct weft_worker *worker)
{
	struct slice_place *place = &slice->place;
	uint32_t skipped = 0;

	if (!rpc_of(worker))
		return true;
	list_for_each (node, &rpc_of(worker)->clients) {
		const struct weft_client *client = CONTAINER_OF(node, struct weft_client, link);
		struct call_view call;

		if (skipped++ < place->client)
			continue;
		for (uint32_t steps = 0;
		     steps < SLICE_STEPS && place->index < client->calls.touched; steps++)
			if (call_look_at(client, place->index++, &call))
				add_call(slice, client, &call);
		if (place->index >= client->calls.touched) {
			place->client++;
			place->index = 0;
		}
		return false;
	}
	return true;
}

static void add_rx(struct slice *slice, const struct rx *rx, enum wait wait)
{
	const struct lnet_header *header = &rx->xfer.header;
	struct op_row row = row_for(rx->conn->worker, header, rx->since_ns, &rx->timer);

	/* One that is on its way out has become the answer, and has its addresses turned round. */
	const struct weft_process peer = rx->xfer.role == XFER_OUTGOING && lnet_is_routed(header)
	                                         ? lnet_destination(header)
	                                         : rx_source(rx);

	row.via = rx->conn->rail.nid;
	row.origin = ORIGIN_PEER;
	row.wait = wait;
	add(slice, peer, &row);
}

static bool is_an_op(const struct weft_worker *worker, const struct xfer *xfer)
{
	const struct slab *ops = &worker->send->ops;

	return (uintptr_t)xfer - (uintptr_t)ops->objects < (size_t)ops->touched * ops->object_size;
}

void pending_add_rx(struct slice *slice, const struct conn *conn)
{
	list_for_each (node, &conn->link.live) {
		const struct xfer *xfer = CONTAINER_OF(node, struct xfer, live);

		if (!is_an_op(conn->worker, xfer))
			add_rx(slice, CONTAINER_OF(xfer, struct rx, xfer), wait_of_xfer(xfer));
	}
	list_for_each (node, &conn->to_forward)
		add_rx(slice, CONTAINER_OF(node, struct rx, link), WAITS_FOR_FORWARD);
}

static uint32_t add_while_room(struct slice *slice, const struct list *matched_rx, enum wait wait)
{
	uint32_t count = 0;

	for (const struct list *node = matched_rx->next;
	     node != matched_rx && slice->count < SLICE_ROWS; node = node->next, count++)
		add_rx(slice, CONTAINER_OF(node, struct rx, link), wait);
	return count;
}

void pending_add_parked(struct slice *slice, struct weft_worker *worker)
{
	uint32_t listed = add_while_room(slice, &worker->portals->delayed, WAITS_FOR_DELAY);

	for (uint32_t portal = 0; portal < WEFT_PORTALS; portal++)
		listed += add_while_room(slice, &worker->portals->lazy[portal].waiting,
		                         WAITS_FOR_MATCH);
	slice->place.omitted +=
		worker->stats.waiting_puts + worker->portals->delayed_count - listed;
}
