/* Checking whether gateways route. Each worker pings the gateways that it uses. */
#include "engine/discovery/discovery.h"
#include "engine/peer/home.h"
#include "engine/router/router.h"
#include "engine/send/op.h"

/* Ping at least this often: a kernel router marks a network down after 110 s without a ping. */
#define LONGEST_CHECK_MS 60000U
/* A gateway whose route is down is pinged at every tick, and the others at every fourth. */
#define TICKS_PER_CHECK 4U

/*
 * Why the gateway cannot route to @p net, or NULL if it can. A gateway with no NI on that network
 * is assumed to have a route of its own.
 */
static const char *why_unusable(const struct ping *ping, uint32_t net)
{
	static const char interfaces_down[] = "its interfaces there are down; check them";
	const char *why = NULL;

	if (!ping)
		return "it does not answer pings; check that it runs";
	if (ping->features & PING_NO_ROUTING)
		return "it does not route; make it a router";
	for (const struct weft_rail *rail = ping->rails; rail < ping->rails + ping->count; rail++) {
		if (nid_net(rail->nid) == net && (rail->flags & WEFT_RAIL_UP))
			return NULL;
		if (nid_net(rail->nid) == net)
			why = interfaces_down;
	}
	return ping->shm_is_down && nid_net(ping->shm.nid) == net ? interfaces_down : why;
}

/* Every worker tracks the route separately, so only the gateway's home worker logs the change. */
static void log_change(const struct peer_ni *gateway, const struct weft_route *route,
                       const char *why)
{
	struct weft_worker *worker = gateway->worker;

	if (home_worker(worker->engine, gateway->node.id) != worker->index)
		return;
	if (why)
		REACTOR_LOG(&worker->reactor, WEFT_LOG_WARNING, "not using %s for %s: %s",
		            NID_TEXT(route->gateway), NET_TEXT(route->net), why);
	else
		REACTOR_LOG(&worker->reactor, WEFT_LOG_NOTICE, "using %s for %s again",
		            NID_TEXT(route->gateway), NET_TEXT(route->net));
}

void gateway_take_ping(struct peer_ni *gateway, const struct ping *ping)
{
	struct weft_worker *worker = gateway->worker;

	for (uint32_t i = 0; i < worker->topology.route_count; i++) {
		const struct weft_route *route = &worker->topology.routes[i];
		const uint64_t bit = UINT64_C(1) << i;
		const char *why = why_unusable(ping, route->net);

		if (route->gateway.value != gateway->node.id.nid.value ||
		    !why == !(worker->routes_down & bit))
			continue;
		log_change(gateway, route, why);
		worker->routes_down ^= bit;
		worker->router->routes_left &= ~bit;
		if (why)
			failover_schedule(worker);
	}
	select_again(worker);
}

static void check(struct weft_worker *worker, uint32_t index)
{
	const struct weft_process id = route_gateway(&worker->topology.routes[index]);
	const bool due = worker->router->gateway_ticks % TICKS_PER_CHECK == 0 ||
	                 (worker->routes_down >> index & 1);
	struct peer_ni *gateway;

	if (peer_ni_get(worker, id, &gateway) != 0 ||
	    gateway->checked_at == worker->router->gateway_ticks)
		return;
	if (!gateway->open && !gateway->relayed) {
		/*
		 * The gateway's home worker keeps a connection to it even while there is no
		 * traffic.
		 */
		if (home_worker(worker->engine, id) == worker->index)
			peer_ni_try_dial(gateway);
	} else if (due) {
		gateway->checked_at = worker->router->gateway_ticks;
		discover_check_gateway(gateway);
	}
}

static void tick(struct timer *timer)
{
	struct weft_worker *worker = CONTAINER_OF(timer, struct router, gateway_timer)->worker;
	const struct weft_engine_opts *opts = &worker->engine->opts;

	if (worker->shutting_down || !worker->topology.route_count)
		return;
	worker->router->gateway_ticks++;
	for (uint32_t i = 0; i < worker->topology.route_count; i++)
		check(worker, i);
	reactor_start_timer(&worker->reactor, timer,
	                    MIN_OF(opts->peer_timeout_ms, LONGEST_CHECK_MS) / TICKS_PER_CHECK);
}

void gateways_init(struct weft_worker *worker)
{
	timer_init(&worker->router->gateway_timer, tick);
}

void gateways_follow(struct weft_worker *worker, const struct topology *before)
{
	uint64_t down = 0;
	uint64_t left = 0;

	for (uint32_t i = 0; i < worker->topology.route_count; i++) {
		const int was = topology_find_route(before, &worker->topology.routes[i]);

		if (was >= 0) {
			down |= (worker->routes_down >> was & 1) << i;
			left |= (worker->router->routes_left >> was & 1) << i;
			continue;
		}
		/* The route is new: check all gateways at once. */
		worker->router->gateway_ticks |= TICKS_PER_CHECK - 1;
		reactor_start_timer(&worker->reactor, &worker->router->gateway_timer, 0);
	}
	worker->routes_down = down;
	worker->router->routes_left = left;
	failover_follow_routes(worker);
}
