#include "engine/net/topology.h"

#include <errno.h>

struct ni *topology_find(const struct topology *topology, struct weft_nid nid)
{
	for (uint32_t i = 0; i + 1 < topology->ni_count; i++)
		if (topology->nis[i]->self.nid.value == nid.value ||
		    topology->nis[i]->given.value == nid.value)
			return topology->nis[i];
	return NULL;
}

const struct ni *topology_network_primary(const struct topology *topology)
{
	for (uint32_t i = 0; i < topology->ni_count; i++)
		if (nid_is_on_network(topology->nis[i]->self.nid))
			return topology->nis[i];
	return NULL;
}

bool topology_has(const struct topology *topology, const struct ni *ni)
{
	for (uint32_t i = 0; i < topology->ni_count; i++)
		if (topology->nis[i] == ni)
			return true;
	return false;
}

int topology_find_route(const struct topology *topology, const struct weft_route *route)
{
	for (uint32_t i = 0; i < topology->route_count; i++)
		if (topology->routes[i].net == route->net &&
		    topology->routes[i].gateway.value == route->gateway.value)
			return (int)i;
	return -1;
}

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

const struct ni *topology_find_own(const struct topology *topology, struct weft_process id)
{
	for (uint32_t i = 0; i < topology->ni_count; i++)
		if (process_equal(topology->nis[i]->self, id))
			return topology->nis[i];
	return NULL;
}

/*
 * How well @p ni reaches @p peer: 4 on the same subnet, 3 on the same LNet network, 2 if it is that
 * network's wildcard, 1 if only the network type is the same and one side is an initiator, and 0 if
 * not at all.
 */
static uint32_t suitability(const struct ni *ni, struct weft_process peer)
{
	const struct weft_nid own = ni->self.nid;

	if (ni->listens && nid_is_ipv6(own) != nid_is_ipv6(peer.nid))
		return 0;
	if (nid_net(own) == nid_net(peer.nid))
		return ni_is_wildcard(ni)                                   ? 2
		       : ni->prefix_bits && !ni_shares_subnet(ni, peer.nid) ? 3
		                                                            : 4;
	/*
	 * An initiator has no network number, so it counts as being on every network of its type.
	 */
	return nid_type(own) == nid_type(peer.nid) &&
	       ((ni->self.pid | peer.pid) & WEFT_PID_INITIATOR);
}

int topology_ni_for(const struct topology *topology, struct weft_process peer, uint32_t turn)
{
	const struct ni *loopback = topology->nis[topology->ni_count - 1];
	uint32_t suited[MAX_NIS];
	uint32_t count = 0;
	uint32_t best = 1;

	if (peer.nid.value == loopback->self.nid.value || topology_find_own(topology, peer))
		return (int)loopback->slot;
	if (peer.pid == WEFT_PID_LISTENER && !nid_is_dialable(peer.nid))
		return -EINVAL;
	/* A peer has either the well-known PID of a listener or the PID of an initiator. */
	if (peer.pid != WEFT_PID_LISTENER && !(peer.pid & WEFT_PID_INITIATOR))
		return -EINVAL;
	for (uint32_t i = 0; i + 1 < topology->ni_count; i++) {
		const uint32_t score = suitability(topology->nis[i], peer);

		if (score > best)
			count = 0;
		if (score >= best)
			suited[count++] = topology->nis[i]->slot;
		best = MAX_OF(best, score);
	}
	return count && !routes_reach(topology, peer.nid) ? (int)suited[turn % count]
	                                                  : -ENETUNREACH;
}

bool topology_has_fault(const struct topology *topology, const struct fault *fault)
{
	for (uint32_t i = 0; i < topology->fault_count; i++)
		if (topology->faults[i] == fault)
			return true;
	return false;
}
