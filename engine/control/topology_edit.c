/* Applying a change's routes and deleted NIDs to a copy of the topology. */
#include <errno.h>

#include "engine/control/control.h"

static int add_route(struct topology *topology, const struct weft_route *route, bool if_needed,
                     struct weft_error *error)
{
	const int found = topology_find_route(topology, route);

	if (found >= 0 && !if_needed)
		return FAIL(error, -EEXIST,
		            "there is a route to %s by %s already; delete it first to change it",
		            NET_TEXT(route->net), NID_TEXT(route->gateway));
	if (found < 0 && topology->route_count == WEFT_MAX_ROUTES)
		return FAIL(error, -ENOSPC, "an engine has at most %u routes; delete one",
		            WEFT_MAX_ROUTES);
	topology->routes[found < 0 ? topology->route_count++ : (uint32_t)found] = *route;
	return 0;
}

static int remove_route(struct topology *topology, const struct weft_route *route, bool if_needed,
                        struct weft_error *error)
{
	const int found = topology_find_route(topology, route);

	if (found < 0)
		return if_needed ? 0
		                 : FAIL(error, -ENOENT,
		                        "there is no route to %s by %s; see weftctl route show",
		                        NET_TEXT(route->net), NID_TEXT(route->gateway));
	topology->route_count--;
	for (uint32_t i = (uint32_t)found; i < topology->route_count; i++)
		topology->routes[i] = topology->routes[i + 1];
	return 0;
}

int topology_edit_routes(struct topology *topology, const struct weft_change *change,
                         struct weft_error *error)
{
	int status = 0;

	for (uint32_t i = 0; i < change->route_count && !status; i++)
		status = (change->flags & WEFT_CHANGE_DELETE ? remove_route : add_route)(
			topology, &change->routes[i], change->flags & WEFT_CHANGE_IF_NEEDED, error);
	return status;
}

/*
 * Refuse to delete the last NI on a gateway's network. The general check would catch that too, but
 * its message would blame the route.
 */
static int check_gateways_stay(const struct topology *topology, struct weft_nid deleted,
                               struct weft_error *error)
{
	for (uint32_t i = 0; i < topology->ni_count; i++)
		if (nid_net(topology->nis[i]->self.nid) == nid_net(deleted))
			return 0;
	for (uint32_t i = 0; i < topology->route_count; i++) {
		const struct weft_route *route = &topology->routes[i];

		if (nid_net(route->gateway) == nid_net(deleted))
			return FAIL(
				error, -EINVAL,
				"the route to %s would lose its gateway %s; delete the route first",
				NET_TEXT(route->net), NID_TEXT(route->gateway));
	}
	return 0;
}

int topology_remove_nets(struct topology *topology, const struct weft_change *change,
                         struct weft_error *error)
{
	for (uint32_t given = 0; given < change->nid_count; given++) {
		const struct weft_nid *nid = &change->nids[given];
		const struct ni *deleted = topology_find(topology, *nid);
		uint32_t kept = 0;

		if (!deleted && !(change->flags & WEFT_CHANGE_IF_NEEDED))
			return FAIL(error, -ENOENT,
			            "%s is not a NID of this engine; see weftctl net show",
			            NID_TEXT(*nid));
		for (uint32_t i = 0; i < topology->ni_count; i++)
			if (topology->nis[i] != deleted)
				topology->nis[kept++] = topology->nis[i];
		topology->ni_count = kept;
		if (kept == 1)
			return FAIL(error, -EINVAL,
			            "%s is the engine's last NID; add another before deleting it",
			            NID_TEXT(*nid));
		if (check_gateways_stay(topology, *nid, error))
			return -EINVAL;
	}
	return 0;
}
