#include "engine/admin/inspect.h"

#include "engine/core/gateway.h"
#include "engine/core/identity.h"

#define LONGEST_COUNT 4096U /* of a queue */

/* Each part returns whether it has reached its end. */
typedef bool part_fn(struct weft_worker *worker, struct slice *slice);

/* Whoever frees the object at the worker's bookmark moves that on. */
static struct list *next_of(struct weft_worker *worker, struct slice *slice, struct list *list)
{
	struct list *node = slice->place.begun ? worker->bookmark : list->next;

	slice->place.begun = true;
	if (node == list)
		node = NULL;
	worker->bookmark = node ? node->next : NULL;
	return node;
}

/* Leaves room for all the rows of one more object. */
static bool may_go_on(const struct slice *slice, uint32_t steps)
{
	return steps < SLICE_STEPS && slice->count < SLICE_STEPS;
}

static enum rail_state state_of(const struct path *path)
{
	if (!path)
		return RAIL_UNUSED;
	if (path->open || path->relayed)
		return path->port && path->port->paused ? RAIL_QUIESCED
		       : path_is_down(path)             ? RAIL_DOWN
		                                        : RAIL_UP;
	if (!path->port)
		return routes_reach(&path->worker->topology, path->node.id.nid) ? RAIL_ROUTED
		                                                                : RAIL_UNUSED;
	if (path->failures)
		return RAIL_DOWN;
	return list_empty(&path->conns) && !path->scouting ? RAIL_UNUSED : RAIL_CONNECTING;
}

static struct link_row describe_link(const struct conn *conn)
{
	const struct link *link = &conn->link;
	const uint32_t lowest = MIN_OF(link->lowest_credits, link->credits.send);

	return (struct link_row){.local = link->ours.source.nid,
	                         .terms = link->terms,
	                         .max_message = link->ours.max_message,
	                         .timeout_ms = link->timeout_ms,
	                         .credits = link->credits.send + link->credits.kept,
	                         .lowest_credits = lowest + link->credits.kept,
	                         .queued = link_count_queued(link, LONGEST_COUNT),
	                         .awaiting = list_count(&conn->awaiting, LONGEST_COUNT),
	                         .has_credits = !link->bundle};
}

static void add_path(struct slice *slice, struct path *path)
{
	const struct identity *identity = path->identity;
	const struct weft_process primary = identity_primary(
		path->worker, path->node.id, path->open ? path->open->theirs.incarnation : 0);
	struct row own = {.kind = ROW_RAIL,
	                  .peer = primary,
	                  .rail_id = path->node.id,
	                  .rail = {.state = state_of(path),
	                           .node_flags = path->node_flags,
	                           .ops = path->ops,
	                           .failures = path->failures,
	                           .failure = path->failure,
	                           .counts = path->counts}};

	for (uint32_t i = 0; identity && i < identity->count; i++)
		slice_add(slice, &(struct row){.kind = ROW_RAIL,
		                               .peer = primary,
		                               .rail_id = identity->rails[i].node.id,
		                               .rail.node_flags = identity->node_flags});
	list_for_each (node, &path->conns) {
		const struct conn *conn = CONTAINER_OF(node, struct conn, of_path);

		link_counts_add(&own.rail.counts, &conn->link.counts);
		if (conn->link.state == LINK_OPEN)
			slice_add(slice, &(struct row){.kind = ROW_LINK,
			                               .peer = primary,
			                               .rail_id = path->node.id,
			                               .link = describe_link(conn)});
	}
	slice_add(slice, &own);
}

/* Each slice also counts queues, so it ends with the first peer that has a long one. */
static bool list_peers(struct weft_worker *worker, struct slice *slice)
{
	for (uint32_t steps = 0; may_go_on(slice, steps); steps++) {
		struct list *node = next_of(worker, slice, &worker->paths.all);
		struct path *path;

		if (!node)
			return true;
		path = CONTAINER_OF(node, struct path, node.all);
		add_path(slice, path);
		steps += path->ops + path->load;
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
				: state_of(path_find(worker, route_gateway(route)));

		slice->rows[slice->count++] =
			(struct row){.kind = ROW_ROUTE, .route = {*route, state}};
	}
	return true;
}

static bool list_ops(struct weft_worker *worker, struct slice *slice)
{
	for (uint32_t steps = 0; steps < SLICE_STEPS; steps++) {
		const struct op *op = slab_find(&worker->ops, slice->place.index++);

		if (!op)
			return true;
		pending_add_op(slice, op);
	}
	return false;
}

static bool list_arrivals(struct weft_worker *worker, struct slice *slice)
{
	for (uint32_t steps = 0; may_go_on(slice, steps); steps++) {
		struct list *node = next_of(worker, slice, &worker->conns);
		const struct conn *conn;

		if (!node)
			return true;
		conn = CONTAINER_OF(node, struct conn, of_worker);
		pending_add_arrivals(slice, conn);
		if (conn->path)
			steps += conn->path->ops + conn->path->load;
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
	{TOPIC_PEERS, list_peers},  {TOPIC_ROUTES, list_routes}, {TOPIC_OPS, list_ops},
	{TOPIC_OPS, list_arrivals}, {TOPIC_OPS, list_parked},    {TOPIC_OPS, list_calls},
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
