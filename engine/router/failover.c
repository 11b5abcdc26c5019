/*
 * Failing over the operations that are stuck on a local NI or a route that is down. New operations
 * avoid those at once. Operations in flight get a grace period, and stay if there is no
 * alternative.
 *
 * A gateway that cannot reach this node cannot report that. So a gateway that stays silent while it
 * is sent to is pinged, and counts as stalled until it is heard again. It may only be busy, so it
 * keeps the operations that it has, and merely ranks last in selection.
 */
#include <errno.h>

#include "engine/discovery/discovery.h"
#include "engine/router/router.h"
#include "engine/send/op.h"

/*
 * The grace period is 3 s by default. By then the server has failed over too, so a call that is
 * sent again gets its reply.
 */
#define GRACES_PER_TIMEOUT 10U
/* With the default peer timeout, a silent gateway counts as stalled after 1.5 to 2 s. */
#define STALL_TICKS_PER_TIMEOUT 60U
#define SHORTEST_STALL_TICK_MS  50U
#define TICKS_TO_STALL          4U

static void abort_if_sent_to_net(struct op *op, uint32_t net)
{
	if (lnet_is_routed(&op->xfer.header) && nid_net(op->xfer.header.destination) == net)
		op_abort(op, -ENETUNREACH);
}

/*
 * Abort the unsent operations, which are then resent through another gateway. Aborting one that is
 * partly sent would close the connection, which other routes may use.
 */
static void reroute_unsent(const struct peer_ni *gateway, uint32_t net)
{
	list_for_each (link, &gateway->conns) {
		list_for_each (node, &CONTAINER_OF(link, struct conn, of_peer_ni)->link.live) {
			struct xfer *xfer = CONTAINER_OF(node, struct xfer, live);
			struct op *op;

			if (xfer->role != XFER_OUTGOING || xfer->sent ||
			    lnet_is_answer(&xfer->header))
				continue;
			op = CONTAINER_OF(xfer, struct op, xfer);
			if (op->resends_left && !op->parent && !op->owner)
				abort_if_sent_to_net(op, net);
		}
	}
}

static void abort_unanswered(const struct peer_ni *gateway, uint32_t net)
{
	list_for_each (link, &gateway->conns)
		list_for_each (node, &CONTAINER_OF(link, struct conn, of_peer_ni)->awaiting)
			abort_if_sent_to_net(CONTAINER_OF(node, struct op, queue), net);
}

static void fail_over_routes(struct weft_worker *worker)
{
	worker->router->routes_left &= worker->routes_down;
	for (uint64_t down = worker->routes_down; down; down &= down - 1) {
		const int index = __builtin_ctzll(down);
		const struct weft_route *route = &worker->topology.routes[index];
		const struct peer_ni *gateway = peer_ni_find(worker, route_gateway(route));

		if (!gateway || !select_can_reach_network(worker, route->net))
			continue;
		reroute_unsent(gateway, route->net);
		abort_unanswered(gateway, route->net);
		/* An RPC request or its reply may have been lost at that gateway. */
		if (!(worker->router->routes_left >> index & 1))
			services_report_link_lost(worker, gateway->node.id, 0);
		worker->router->routes_left |= UINT64_C(1) << index;
	}
}

/* Close the connections on NIs that are down, where another rail works. True if any remains. */
static bool fail_over_nis(struct weft_worker *worker)
{
	bool any_left = false;

	list_for_each (node, &worker->peers->conns) {
		struct conn *conn = CONTAINER_OF(node, struct conn, of_worker);

		if (conn->link.state != LINK_OPEN || !ni_is_down(conn->health))
			continue;
		if (select_can_reach_peer(conn->peer_ni))
			link_close(&conn->link, -ENETDOWN);
		else
			any_left = true;
	}
	return any_left;
}

static void fail_over(struct timer *timer)
{
	struct weft_worker *worker = CONTAINER_OF(timer, struct router, failover_timer)->worker;

	if (worker->shutting_down)
		return;
	fail_over_routes(worker);
	if (fail_over_nis(worker) || worker->routes_down)
		failover_schedule(worker);
}

static void watch_gateway(struct peer_ni *gateway)
{
	const struct link_counts now =
		gateway->open ? gateway->open->counts : (struct link_counts){0};

	if (!gateway->open || now.messages_received != gateway->seen_received) {
		gateway->stall_ticks = 0;
	} else if (gateway->stall_ticks || now.messages_sent != gateway->sent_at_ping) {
		gateway->stall_ticks += gateway->stall_ticks < TICKS_TO_STALL;
		/*
		 * The reply will show that the gateway has received every message up to this ping.
		 */
		if (!gateway->probing && discover_probe(gateway))
			gateway->sent_at_ping = now.messages_sent + 1;
	}
	gateway->stalled = gateway->stall_ticks == TICKS_TO_STALL;
	gateway->seen_received = now.messages_received;
}

static bool is_first_route_by(const struct topology *topology, uint32_t index)
{
	for (uint32_t i = 0; i < index; i++)
		if (topology->routes[i].gateway.value == topology->routes[index].gateway.value)
			return false;
	return true;
}

static void watch_gateways(struct timer *timer)
{
	struct weft_worker *worker = CONTAINER_OF(timer, struct router, stall_timer)->worker;
	const struct topology *topology = &worker->topology;

	if (worker->shutting_down)
		return;
	for (uint32_t i = 0; i < topology->route_count; i++) {
		const struct weft_route *route = &topology->routes[i];
		struct peer_ni *gateway = peer_ni_find(worker, route_gateway(route));

		if (gateway && is_first_route_by(topology, i))
			watch_gateway(gateway);
		if (gateway && gateway->stalled && select_can_reach_network(worker, route->net))
			reroute_unsent(gateway, route->net);
	}
	failover_follow_routes(worker);
}

void failover_init(struct weft_worker *worker)
{
	timer_init(&worker->router->failover_timer, fail_over);
	timer_init(&worker->router->stall_timer, watch_gateways);
}

void failover_follow_routes(struct weft_worker *worker)
{
	const uint32_t tick_ms = worker->engine->opts.peer_timeout_ms / STALL_TICKS_PER_TIMEOUT;

	/* With a single route there is no other gateway to fail over to. */
	if (worker->topology.route_count > 1)
		reactor_start_timer(&worker->reactor, &worker->router->stall_timer,
		                    MAX_OF(tick_ms, SHORTEST_STALL_TICK_MS));
}

void failover_schedule(struct weft_worker *worker)
{
	reactor_start_timer(&worker->reactor, &worker->router->failover_timer,
	                    worker->engine->opts.peer_timeout_ms / GRACES_PER_TIMEOUT);
}
