#include "engine/core/gateway.h"

#include <errno.h>

#include "engine/core/discover.h"
#include "engine/core/peer.h"

/* A kernel router calls a network down after 110 s without a ping from it. */
#define LONGEST_CHECK_MS 60000U
/* A gateway that does not route is asked at each tick, and the others at every fourth. */
#define TICKS_PER_CHECK 4U

bool routes_reach(const struct weft_engine *engine, struct weft_nid nid)
{
	for (uint32_t i = 0; i < engine->opts.route_count; i++)
		if (engine->routes[i].net == nid_net(nid))
			return true;
	return false;
}

bool routes_use(const struct weft_engine *engine, struct weft_process gateway)
{
	for (uint32_t i = 0; i < engine->opts.route_count; i++)
		if (process_equal(route_gateway(&engine->routes[i]), gateway))
			return true;
	return false;
}

static int check_route(const struct weft_engine *engine, const struct weft_route *route,
                       struct weft_error *error)
{
	const int iface = net_iface_for(engine, route_gateway(route), 0);

	if (!route->net || route->net >> 16 == NET_LO || route->reserved)
		return FAIL(error, -EINVAL,
		            "a route leads to no network; set it with weft_route_parse()");
	for (uint32_t i = 0; i < engine->iface_count; i++)
		if (engine->ifaces[i].listens && nid_net(engine->ifaces[i].self.nid) == route->net)
			return FAIL(error, -EINVAL,
			            "%s is on %s, which needs no route; remove the route",
			            NID_TEXT(engine->ifaces[i].self.nid), NET_TEXT(route->net));
	if (iface < 0 || engine->ifaces[iface].driver->caps.local)
		return FAIL(error, -EINVAL,
		            "gateway %s is not a neighbour; give another node's NID on a network "
		            "that this one is on",
		            NID_TEXT(route->gateway));
	for (const struct weft_route *other = engine->routes; other < route; other++)
		if (other->net == route->net && other->gateway.value == route->gateway.value)
			return FAIL(error, -EINVAL,
			            "the route to %s by %s is given twice; give it once",
			            NET_TEXT(route->net), NID_TEXT(route->gateway));
	return 0;
}

static bool is_on_several_networks(const struct weft_engine *engine)
{
	for (uint32_t i = 1; i < engine->opts.nid_count; i++)
		if (nid_net(engine->ifaces[i].self.nid) != nid_net(engine->ifaces[0].self.nid))
			return true;
	return false;
}

int routes_check(const struct weft_engine *engine, struct weft_error *error)
{
	int status = 0;

	if (engine_routes(engine) && !is_on_several_networks(engine))
		return FAIL(error, -EINVAL, "a router joins networks; give it NIDs on two or more");
	for (uint32_t i = 0; i < engine->opts.route_count && !status; i++)
		status = check_route(engine, &engine->routes[i], error);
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
	const struct weft_engine *engine = worker->engine;

	for (uint32_t i = 0; i < engine->opts.route_count; i++) {
		const struct weft_route *route = &engine->routes[i];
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
	const struct weft_process id = route_gateway(&worker->engine->routes[index]);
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

	if (worker->refusing)
		return;
	worker->gateway_ticks++;
	for (uint32_t i = 0; i < opts->route_count; i++)
		check(worker, i);
	reactor_start_timer(&worker->reactor, timer,
	                    MIN_OF(opts->peer_timeout_ms, LONGEST_CHECK_MS) / TICKS_PER_CHECK);
}

void gateways_start_checks(struct weft_worker *worker)
{
	timer_init(&worker->gateway_timer, tick);
	if (worker->engine->opts.route_count)
		reactor_start_timer(&worker->reactor, &worker->gateway_timer, 0);
}
