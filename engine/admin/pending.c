/* Rows for the unfinished operations, RPC calls and received messages, with what each waits for. */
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

/* An operation that was split into pieces waits for what its first unfinished piece waits for. */
static const struct op *piece_in_flight(const struct op *op)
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

static void add_op(struct row_batch *batch, const struct op *op)
{
	const struct op *piece;
	struct op_row row;

	if (!op->peer_ni || !op->waiting || op->parent)
		return;
	piece = piece_in_flight(op);
	row = row_for(op->worker, &op->xfer.header, op->started_ns, &op->timer);
	row.wait = wait_of_op(piece);
	row.origin = op->owner       ? ORIGIN_WORKER
	             : op->forwarded ? ORIGIN_ROUTER
	             : op->internal  ? ORIGIN_DISCOVERY
	                             : ORIGIN_APPLICATION;
	row.cookie = op->cookie;
	if (op->next_hop)
		row.via = op->next_hop->node.id.nid;
	else if (op->waiting & (OP_WAITS_LINK | OP_WAITS_ANSWER))
		row.via = conn_of_link(op->xfer.link)->rail.nid;
	batch_add(batch, &(struct row){.kind = ROW_OP, .peer = op->peer_ni->node.id, .op = row});
}

bool scan_ops(struct weft_worker *worker, struct row_batch *batch)
{
	for (uint32_t steps = 0; steps < BATCH_STEPS; steps++) {
		const struct op *op = slab_find(&worker->send->ops, batch->cursor.index++);

		if (!op)
			return true;
		add_op(batch, op);
	}
	return false;
}

static void add_call(struct row_batch *batch, const struct rpc_call *call)
{
	const struct weft_client *client = call->client;
	const struct lnet_header header = {.match_bits = client->opts.service,
	                                   .length = call->given.request_length +
	                                             call->given.data_length};
	struct op_row row;

	if (call->state != CALL_OPEN)
		return;
	row = row_for(client->worker, &header, call->started_ns, &call->deadline);
	row.origin = ORIGIN_CALL;
	row.wait = call->pending               ? WAITS_FOR_ANSWER
	           : call->channel->in_session ? WAITS_FOR_ROOM
	                                       : WAITS_FOR_SESSION;
	batch_add(batch, &(struct row){.kind = ROW_OP, .peer = client->opts.server, .op = row});
}

/* Each batch has the calls of one client, which are at most WEFT_RPC_MAX_DEPTH. */
bool scan_calls(struct weft_worker *worker, struct row_batch *batch)
{
	const struct rpc *rpc = rpc_of(worker);
	uint32_t skipped = 0;

	if (!rpc)
		return true;
	list_for_each (node, &rpc->clients) {
		const struct slab *calls = &CONTAINER_OF(node, struct weft_client, link)->calls;

		if (skipped++ < batch->cursor.index)
			continue;
		for (uint32_t i = 0; i < calls->touched; i++)
			add_call(batch, slab_at(calls, i));
		batch->cursor.index++;
		return false;
	}
	return true;
}

static void add_rx(struct row_batch *batch, const struct rx *rx, enum wait wait)
{
	const struct lnet_header *header = &rx->xfer.header;
	struct op_row row = row_for(rx->conn->worker, header, rx->since_ns, &rx->timer);

	/* While a GET is answered, its header is the REPLY's: the peer is the destination. */
	const struct weft_process peer = rx->xfer.role == XFER_OUTGOING && lnet_is_routed(header)
	                                         ? lnet_destination(header)
	                                         : rx_source(rx);

	row.via = rx->conn->rail.nid;
	row.origin = ORIGIN_PEER;
	row.wait = wait;
	batch_add(batch, &(struct row){.kind = ROW_OP, .peer = peer, .op = row});
}

/* Whether @p xfer is part of a struct op, which scan_ops() lists, and not of a struct rx. */
static bool is_an_op(const struct weft_worker *worker, const struct xfer *xfer)
{
	const struct slab *ops = &worker->send->ops;

	return (uintptr_t)xfer - (uintptr_t)ops->objects < (size_t)ops->touched * ops->object_size;
}

void pending_add_rx(struct row_batch *batch, const struct conn *conn)
{
	list_for_each (node, &conn->link.live) {
		const struct xfer *xfer = CONTAINER_OF(node, struct xfer, live);

		if (!is_an_op(conn->worker, xfer))
			add_rx(batch, CONTAINER_OF(xfer, struct rx, xfer), wait_of_xfer(xfer));
	}
	list_for_each (node, &conn->to_forward)
		add_rx(batch, CONTAINER_OF(node, struct rx, link), WAITS_FOR_FORWARD);
}

/* Add rows for as many messages of a list as fit in the batch, and return their number. */
static uint32_t add_rx_list(struct row_batch *batch, const struct list *list, enum wait wait)
{
	uint32_t count = 0;

	for (const struct list *node = list->next; node != list && batch->count < BATCH_ROWS;
	     node = node->next, count++)
		add_rx(batch, CONTAINER_OF(node, struct rx, link), wait);
	return count;
}

bool scan_unmatched(struct weft_worker *worker, struct row_batch *batch)
{
	uint32_t listed = add_rx_list(batch, &worker->portals->delayed, WAITS_FOR_DELAY);

	for (uint32_t portal = 0; portal < WEFT_PORTALS; portal++)
		listed +=
			add_rx_list(batch, &worker->portals->lazy[portal].waiting, WAITS_FOR_MATCH);
	batch->cursor.omitted +=
		worker->stats.waiting_puts + worker->portals->delayed_count - listed;
	return true;
}
