/* Scans of a worker's peer NIs, routes and connections, and the order in which all scans run. */
#include "engine/admin/inspect.h"

#include "engine/peer/peer.h"

#define LONGEST_COUNT 4096U /* longer queues are reported as this long */

/*
 * Return the next node of @p list, or NULL at its end. Between batches the position is kept in the
 * worker's bookmark, which is advanced if the object that it points to is freed.
 */
static struct list *next_node(struct weft_worker *worker, struct row_batch *batch,
                              struct list *list)
{
	struct list *node = batch->cursor.begun ? worker->peers->bookmark : list->next;

	batch->cursor.begun = true;
	if (node == list)
		node = NULL;
	worker->peers->bookmark = node ? node->next : NULL;
	return node;
}

/* Whether to visit another object. The low row limit leaves room for all the rows of that one. */
static bool has_budget(const struct row_batch *batch, uint32_t steps)
{
	return steps < BATCH_STEPS && batch->count < BATCH_STEPS;
}

static enum rail_state state_of(const struct peer_ni *peer_ni)
{
	if (!peer_ni)
		return RAIL_UNUSED;
	if (peer_ni->open || peer_ni->relayed)
		return peer_ni->worker_ni && peer_ni->worker_ni->paused ? RAIL_QUIESCED
		       : peer_ni_is_down(peer_ni)                       ? RAIL_DOWN
		                                                        : RAIL_UP;
	if (!peer_ni->worker_ni)
		return routes_reach(&peer_ni->worker->topology, peer_ni->node.id.nid) ? RAIL_ROUTED
		                                                                      : RAIL_UNUSED;
	if (peer_ni->failures)
		return RAIL_DOWN;
	return list_empty(&peer_ni->conns) && !peer_ni->identifying ? RAIL_UNUSED : RAIL_CONNECTING;
}

static struct link_row describe_link(const struct conn *conn)
{
	const struct link *link = &conn->link;

	return (struct link_row){.local = link->ours.source.nid,
	                         .terms = link->terms,
	                         .max_message = link->ours.max_message,
	                         .timeout_ms = link->timeout_ms,
	                         .status = link->ops->status(link, LONGEST_COUNT),
	                         .awaiting = list_count(&conn->awaiting, LONGEST_COUNT),
	                         .has_credits = link->ops->has_credits};
}

static void add_peer_ni(struct row_batch *batch, struct peer_ni *peer_ni)
{
	const struct peer *peer = peer_ni->peer;
	const struct weft_process primary =
		peer_primary(peer_ni->worker, peer_ni->node.id,
	                     peer_ni->open ? peer_ni->open->theirs.incarnation : 0);
	struct row own = {.kind = ROW_RAIL,
	                  .peer = primary,
	                  .rail_id = peer_ni->node.id,
	                  .rail = {.state = state_of(peer_ni),
	                           .node_flags = peer_ni->node_flags,
	                           .ops = peer_ni->ops,
	                           .failures = peer_ni->failures,
	                           .failure = peer_ni->failure,
	                           .counts = peer_ni->counts}};

	for (uint32_t i = 0; peer && i < peer->count; i++)
		batch_add(batch, &(struct row){.kind = ROW_RAIL,
		                               .peer = primary,
		                               .rail_id = peer->nids[i].node.id,
		                               .rail.node_flags = peer->node_flags});
	list_for_each (node, &peer_ni->conns) {
		const struct conn *conn = CONTAINER_OF(node, struct conn, of_peer_ni);

		link_counts_add(&own.rail.counts, &conn->link.counts);
		if (conn->link.state == LINK_OPEN)
			batch_add(batch, &(struct row){.kind = ROW_LINK,
			                               .peer = primary,
			                               .rail_id = peer_ni->node.id,
			                               .link = describe_link(conn)});
	}
	batch_add(batch, &own);
}

/* Counting a peer NI's queues takes time, so its queued work counts against the step budget. */
static bool scan_peers(struct weft_worker *worker, struct row_batch *batch)
{
	for (uint32_t steps = 0; has_budget(batch, steps); steps++) {
		struct list *node = next_node(worker, batch, &worker->peers->peer_nis.all);
		struct peer_ni *peer_ni;

		if (!node)
			return true;
		peer_ni = CONTAINER_OF(node, struct peer_ni, node.all);
		add_peer_ni(batch, peer_ni);
		steps += peer_ni->ops + peer_ni->load;
	}
	return false;
}

static bool scan_routes(struct weft_worker *worker, struct row_batch *batch)
{
	for (uint32_t i = 0; i < worker->topology.route_count; i++) {
		const struct weft_route *route = &worker->topology.routes[i];
		const enum rail_state state =
			worker->routes_down >> i & 1
				? RAIL_DOWN
				: state_of(peer_ni_find(worker, route_gateway(route)));

		batch->rows[batch->count++] =
			(struct row){.kind = ROW_ROUTE, .route = {*route, state}};
	}
	return true;
}

static bool scan_rx(struct weft_worker *worker, struct row_batch *batch)
{
	for (uint32_t steps = 0; has_budget(batch, steps); steps++) {
		struct list *node = next_node(worker, batch, &worker->peers->conns);
		const struct conn *conn;

		if (!node)
			return true;
		conn = CONTAINER_OF(node, struct conn, of_worker);
		pending_add_rx(batch, conn);
		if (conn->peer_ni)
			steps += conn->peer_ni->ops + conn->peer_ni->load;
	}
	return false;
}

static const struct {
	enum topic topic;
	scan_fn *run;
} scans[] = {
	{TOPIC_PEERS, scan_peers}, {TOPIC_ROUTES, scan_routes}, {TOPIC_OPS, scan_ops},
	{TOPIC_OPS, scan_rx},      {TOPIC_OPS, scan_unmatched}, {TOPIC_OPS, scan_calls},
};

/* Skip the scans whose topic was not requested. Returns false if no scan is left. */
static bool find_scan(struct scan_cursor *cursor)
{
	while (cursor->scan < ARRAY_SIZE(scans) && !(scans[cursor->scan].topic & cursor->topics))
		cursor->scan++;
	return cursor->scan < ARRAY_SIZE(scans);
}

void inspect_worker(struct weft_worker *worker, struct row_batch *batch)
{
	struct scan_cursor *cursor = &batch->cursor;

	batch->count = 0;
	if (find_scan(cursor) && scans[cursor->scan].run(worker, batch)) {
		cursor->scan++;
		cursor->begun = false;
		cursor->index = 0;
	}
	cursor->done = !find_scan(cursor);
	if (cursor->done)
		batch->stats = worker_read_stats(worker);
}
