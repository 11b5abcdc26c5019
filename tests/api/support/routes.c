/* Starts the nodes for the fixtures in routes.h. */
#include "routes.h"

static int route_setup(void **state, bool two_nodes, const char *target)
{
	struct route *route;

	if (rig_setup(state) != 0)
		return -1;
	*state = route = rig_keep(malloc(sizeof(*route)), free);
	route->to = node_start(1, NULL);
	route->from = two_nodes ? node_start(2, NULL) : route->to;
	route->target = process_at(target);
	return 0;
}

int route_over_shm(void **state)
{
	return route_setup(state, true, "1@shm");
}

int route_over_lo(void **state)
{
	return route_setup(state, false, "0@lo");
}

int route_to_self(void **state)
{
	return route_setup(state, false, "1@shm");
}
