/*
 * What an administrator can change while the engine runs. The control thread has the newest
 * topology, and each worker a copy of its own, so reading one takes no lock.
 */
#ifndef WEFT_CORE_TOPOLOGY_H
#define WEFT_CORE_TOPOLOGY_H

#include <stdbool.h>

#include <weft/weft.h>

/* The configured NIDs, or an initiator's one of each kind, and the loopback. */
#define MAX_IFACES (WEFT_MAX_NIDS + 1)
#define MAX_FAULTS 16U

struct topology {
	uint32_t iface_count;
	uint32_t route_count;
	uint32_t fault_count;
	uint32_t sequence;                /* rises when the NIDs change */
	struct iface *ifaces[MAX_IFACES]; /* the primary is first, and the loopback last */
	struct fault *faults[MAX_FAULTS];
	struct weft_route routes[WEFT_MAX_ROUTES];
};

/* Each leaves @p topology half edited if it fails. */
int topology_edit_routes(struct topology *topology, const struct weft_change *change,
                         struct weft_error *error);
int topology_remove_nets(struct topology *topology, const struct weft_change *change,
                         struct weft_error *error);

/* Not the loopback. NULL if there is none. */
struct iface *topology_find(const struct topology *topology, struct weft_nid nid);
bool topology_has(const struct topology *topology, const struct iface *iface);
/* The index of the route with that network and gateway, or -1. */
int topology_find_route(const struct topology *topology, const struct weft_route *route);

#endif
