#include "engine/core/gateway.h"

#include <errno.h>

#include "engine/core/discover.h"
#include "engine/core/peer.h"

/* A kernel router calls a network down after 110 s without a ping from it. */
#define LONGEST_CHECK_MS 60000U
/* A gateway that does not route is asked at each tick, and the others at every fourth. */
#define TICKS_PER_CHECK 4U

bool routes_reach(const struct topology *topology, struct weft_nid nid)
{
	for (uint32_t i = 0; i < topology->route_count; i++)
		if (topology->routes[i].net == nid_net(nid))
			return true;
	return false;
}

bool routes_use(const struct topology *topology, struct weft_process gateway)
{
	for (uint32_t i = 0; i < topology->route_count; i++)
		if (process_equal(route_gateway(&topology->routes[i]), gateway))
			return true;
	return false;
}

static int check_route(const struct weft_engine *engine, const struct topology *topology,
                       const struct weft_route *route, struct weft_error *error)
{
	const int slot = net_iface_for(topology, route_gateway(route), 0);
	const bool is_neighbour = slot >= 0 && !engine->ifaces[slot].driver->caps.local;
	const bool is_in_force =
		topology != &engine->topology && topology_find_route(&engine->topology, route) >= 0;

	if (!route->net || route->net >> 16 == NET_LO)
		return FAIL(error, -EINVAL,
		            "a route leads to no network; set it with weft_route_parse()");
	for (uint32_t i = 0; i < topology->iface_count; i++) {
		const struct iface *iface = topology->ifaces[i];

		if (iface->listens && nid_net(iface->self.nid) == route->net)
			return FAIL(error, -EINVAL,
			            "%s is on %s, which needs no route; remove the route",
			            NID_TEXT(iface->self.nid), NET_TEXT(route->net));
	}
	if (!is_neighbour && is_in_force)
		return FAIL(error, -EINVAL,
		            "the route to %s would lose its gateway %s; delete the route first",
		            NET_TEXT(route->net), NID_TEXT(route->gateway));
	if (!is_neighbour)
		return FAIL(error, -EINVAL,
		            "gateway %s is not a neighbour; give another node's NID on a network "
		            "that this one is on, or remove the route",
		            NID_TEXT(route->gateway));
	if (&topology->routes[topology_find_route(topology, route)] != route)
		return FAIL(error, -EINVAL, "the route to %s by %s is given twice; give it once",
		            NET_TEXT(route->net), NID_TEXT(route->gateway));
	return 0;
}

static bool is_on_several_networks(const struct topology *topology)
{
	for (uint32_t i = 1; i < topology->iface_count; i++)
		if (topology->ifaces[i]->listens && nid_net(topology->ifaces[i]->self.nid) !=
		                                            nid_net(topology->ifaces[0]->self.nid))
			return true;
	return false;
}

int routes_check(const struct weft_engine *engine, const struct topology *topology,
                 struct weft_error *error)
{
	int status = 0;

	if (engine_routes(engine) && !is_on_several_networks(topology))
		return FAIL(error, -EINVAL, "a router joins networks; give it NIDs on two or more");
	for (uint32_t i = 0; i < topology->route_count && !status; i++)
		status = check_route(engine, topology, &topology->routes[i], error);
	return status;
}

/* NULL, or why the gateway is of no use. One that is not on the network is taken to know a way. */
static const char *objection(const struct ping *ping, uint32_t net)
{
	const char *why = NULL;

	if (!ping)
		return "it does not answer pings; check that it runs";
	if (ping->features & PING_NO_ROUTING)
		return "it does not route; make it a router";
	for (const struct weft_rail *rail = ping->rails; rail < ping->rails + ping->count; rail++) {
		if (nid_net(rail->nid) == net && (rail->flags & WEFT_RAIL_UP))
			return NULL;
		if (nid_net(rail->nid) == net)
			why = "its interfaces there are down; check them";
	}
	return why;
}

void gateway_take_ping(struct path *gateway, const struct ping *ping)
{
	struct weft_worker *worker = gateway->worker;

	for (uint32_t i = 0; i < worker->topology.route_count; i++) {
		const struct weft_route *route = &worker->topology.routes[i];
		const uint64_t bit = UINT64_C(1) << i;
		const char *why = objection(ping, route->net);

		if (route->gateway.value != gateway->node.id.nid.value)
			continue;
		if (why && !(worker->routes_down & bit))
			REACTOR_LOG(&worker->reactor, WEFT_LOG_WARNING, "not using %s for %s: %s",
			            NID_TEXT(route->gateway), NET_TEXT(route->net), why);
		worker->routes_down = why ? worker->routes_down | bit : worker->routes_down & ~bit;
	}
	ways_changed(worker);
}

static void check(struct weft_worker *worker, uint32_t index)
{
	const struct weft_process id = route_gateway(&worker->topology.routes[index]);
	const bool due =
		worker->gateway_ticks % TICKS_PER_CHECK == 0 || (worker->routes_down >> index & 1);
	struct path *gateway;

	if (path_get(worker, id, &gateway) != 0 || gateway->checked_at == worker->gateway_ticks)
		return;
	if (!gateway->open && !gateway->relayed) {
		/* Its home keeps in touch even while nothing is sent. */
		if (peer_home(worker->engine, id) == worker->index)
			path_probe(gateway);
	} else if (due) {
		gateway->checked_at = worker->gateway_ticks;
		discover_check(gateway);
	}
}

static void tick(struct timer *timer)
{
	struct weft_worker *worker = CONTAINER_OF(timer, struct weft_worker, gateway_timer);
	const struct weft_engine_opts *opts = &worker->engine->opts;

	if (worker->refusing || !worker->topology.route_count)
		return;
	worker->gateway_ticks++;
	for (uint32_t i = 0; i < worker->topology.route_count; i++)
		check(worker, i);
	reactor_start_timer(&worker->reactor, timer,
	                    MIN_OF(opts->peer_timeout_ms, LONGEST_CHECK_MS) / TICKS_PER_CHECK);
}

void gateways_init(struct weft_worker *worker)
{
	timer_init(&worker->gateway_timer, tick);
}

void gateways_follow(struct weft_worker *worker, const struct topology *before)
{
	uint64_t down = 0;

	for (uint32_t i = 0; i < worker->topology.route_count; i++) {
		const int was = topology_find_route(before, &worker->topology.routes[i]);

		if (was >= 0) {
			down |= (worker->routes_down >> was & 1) << i;
			continue;
		}
		/* The next tick asks every gateway, and comes now. */
		worker->gateway_ticks |= TICKS_PER_CHECK - 1;
		reactor_start_timer(&worker->reactor, &worker->gateway_timer, 0);
	}
	worker->routes_down = down;
}
