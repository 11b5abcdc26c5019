/*
 * The NIs, routes and fault rules that an administrator can change while the engine runs. The
 * control thread has the newest topology. Each worker has its own copy, so reading takes no lock.
 */
#ifndef WEFT_NET_TOPOLOGY_H
#define WEFT_NET_TOPOLOGY_H

#include "engine/net/ni.h"

#define MAX_NIS    (WEFT_MAX_NIDS + 1) /* the configured NIDs and the loopback */
#define MAX_FAULTS 16U

struct topology {
	uint32_t ni_count;
	uint32_t route_count;
	uint32_t fault_count;
	uint32_t sequence;       /* incremented when the set of NIDs changes */
	struct ni *nis[MAX_NIS]; /* the primary NI is first, and the loopback last */
	struct fault *faults[MAX_FAULTS];
	struct weft_route routes[WEFT_MAX_ROUTES];
};

/* The NI that has @p nid or was configured with it, or NULL. The loopback is not searched. */
struct ni *topology_find(const struct topology *topology, struct weft_nid nid);
/* The NI whose NID and PID are both those of @p id, or NULL. The loopback is searched too. */
const struct ni *topology_find_own(const struct topology *topology, struct weft_process id);
/* The first NI that is on a network, by whose NID peers know this engine. NULL if there is none. */
const struct ni *topology_network_primary(const struct topology *topology);
bool topology_has(const struct topology *topology, const struct ni *ni);
bool topology_has_fault(const struct topology *topology, const struct fault *fault);
/*
 * The slot of the NI that reaches @p peer without a router, or a negative errno. If several NIs
 * suit equally well, @p turn picks among them round robin.
 */
int topology_ni_for(const struct topology *topology, struct weft_process peer, uint32_t turn);

/* The index of the route that has the same network and gateway as @p route, or -1. */
int topology_find_route(const struct topology *topology, const struct weft_route *route);
/* Whether some route leads to the network of @p nid. */
bool routes_reach(const struct topology *topology, struct weft_nid nid);
/* Whether some route has this gateway. */
bool routes_use(const struct topology *topology, struct weft_process gateway);

static inline struct weft_process route_gateway(const struct weft_route *route)
{
	return (struct weft_process){.nid = route->gateway, .pid = WEFT_PID_LISTENER};
}

/* The number of NIDs of a configured peer, whose list ends at the first zero. */
static inline uint32_t peer_nid_count(const struct weft_peer *peer)
{
	uint32_t count = 0;

	while (count < WEFT_MAX_RAILS && peer->nids[count].value)
		count++;
	return count;
}

#endif
