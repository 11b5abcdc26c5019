#include "engine/admin/inspect.h"

#include "engine/peer/peer.h"

#define LONGEST_COUNT 4096U /* of a queue */

/* Each part returns whether it has reached its end. */
typedef bool part_fn(struct weft_worker *worker, struct slice *slice);

/* Whoever frees the object at the worker's bookmark moves that on. */
static struct list *next_of(struct weft_worker *worker, struct slice *slice, struct list *list)
{
	struct list *node = slice->place.begun ? worker->peers->bookmark : list->next;

	slice->place.begun = true;
	if (node == list)
		node = NULL;
	worker->peers->bookmark = node ? node->next : NULL;
	return node;
}

/* Leaves room for all the rows of one more object. */
static bool may_go_on(const struct slice *slice, uint32_t steps)
{
	return steps < SLICE_STEPS && slice->count < SLICE_STEPS;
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
	const struct link_status status = link->ops->status(link, LONGEST_COUNT);

	return (struct link_row){.local = link->ours.source.nid,
	                         .terms = link->terms,
	                         .max_message = link->ours.max_message,
	                         .timeout_ms = link->timeout_ms,
	                         .credits = status.credits,
	                         .lowest_credits = status.lowest_credits,
	                         .queued = status.queued,
	                         .awaiting = list_count(&conn->awaiting, LONGEST_COUNT),
	                         .has_credits = link->ops->has_credits};
}

static void add_peer_ni(struct slice *slice, struct peer_ni *peer_ni)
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
		slice_add(slice, &(struct row){.kind = ROW_RAIL,
		                               .peer = primary,
		                               .rail_id = peer->nids[i].node.id,
		                               .rail.node_flags = peer->node_flags});
	list_for_each (node, &peer_ni->conns) {
		const struct conn *conn = CONTAINER_OF(node, struct conn, of_peer_ni);

		link_counts_add(&own.rail.counts, &conn->link.counts);
		if (conn->link.state == LINK_OPEN)
			slice_add(slice, &(struct row){.kind = ROW_LINK,
			                               .peer = primary,
			                               .rail_id = peer_ni->node.id,
			                               .link = describe_link(conn)});
	}
	slice_add(slice, &own);
}

/* Each slice also counts queues, so it ends with the first peer that has a long one. */
static bool list_peers(struct weft_worker *worker, struct slice *slice)
{
	for (uint32_t steps = 0; may_go_on(slice, steps); steps++) {
		struct list *node = next_of(worker, slice, &worker->peers->peer_nis.all);
		struct peer_ni *peer_ni;

		if (!node)
			return true;
		peer_ni = CONTAINER_OF(node, struct peer_ni, node.all);
		add_peer_ni(slice, peer_ni);
		steps += peer_ni->ops + peer_ni->load;
	}
	return false;
}

static bool list_routes(struct weft_worker *worker, struct slice *slice)
{
	for (uint32_t i = 0; i < worker->topology.route_count; i++) {
		const struct weft_route *route = &worker->topology.routes[i];
		const enum rail_state state =
			worker->routes_down >> i & 1
				? RAIL_DOWN
				: state_of(peer_ni_find(worker, route_gateway(route)));

		slice->rows[slice->count++] =
			(struct row){.kind = ROW_ROUTE, .route = {*route, state}};
	}
	return true;
}

static bool list_ops(struct weft_worker *worker, struct slice *slice)
{
	for (uint32_t steps = 0; steps < SLICE_STEPS; steps++) {
		const struct op *op = slab_find(&worker->send->ops, slice->place.index++);

		if (!op)
			return true;
		pending_add_op(slice, op);
	}
	return false;
}

static bool list_rx(struct weft_worker *worker, struct slice *slice)
{
	for (uint32_t steps = 0; may_go_on(slice, steps); steps++) {
		struct list *node = next_of(worker, slice, &worker->peers->conns);
		const struct conn *conn;

		if (!node)
			return true;
		conn = CONTAINER_OF(node, struct conn, of_worker);
		pending_add_rx(slice, conn);
		if (conn->peer_ni)
			steps += conn->peer_ni->ops + conn->peer_ni->load;
	}
	return false;
}

static bool list_calls(struct weft_worker *worker, struct slice *slice)
{
	return pending_add_calls(slice, worker);
}

static bool list_parked(struct weft_worker *worker, struct slice *slice)
{
	pending_add_parked(slice, worker);
	return true;
}

static const struct part {
	enum topic topic;
	part_fn *run;
} parts[] = {
	{TOPIC_PEERS, list_peers}, {TOPIC_ROUTES, list_routes}, {TOPIC_OPS, list_ops},
	{TOPIC_OPS, list_rx},      {TOPIC_OPS, list_parked},    {TOPIC_OPS, list_calls},
};

static void skip_unwanted(struct slice *slice)
{
	while (slice->place.part < ARRAY_SIZE(parts) &&
	       !(parts[slice->place.part].topic & slice->place.topics))
		slice->place.part++;
}

void inspect_slice(struct weft_worker *worker, struct slice *slice)
{
	slice->count = 0;
	skip_unwanted(slice);
	if (slice->place.part < ARRAY_SIZE(parts) && !parts[slice->place.part].run(worker, slice))
		return;
	slice->place.part++;
	slice->place.begun = false;
	slice->place.index = 0;
	skip_unwanted(slice);
	slice->place.done = slice->place.part >= ARRAY_SIZE(parts);
	if (slice->place.done)
		slice->stats = worker_read_stats(worker);
}
