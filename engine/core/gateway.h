/* Routes, and whether their gateways will route. Each worker checks the gateways that it uses. */
#ifndef WEFT_CORE_GATEWAY_H
#define WEFT_CORE_GATEWAY_H

#include "engine/core/ping.h"

struct path;

bool routes_reach(const struct topology *topology, struct weft_nid nid);
bool routes_use(const struct topology *topology, struct weft_process gateway);

static inline struct weft_process route_gateway(const struct weft_route *route)
{
	return (struct weft_process){.nid = route->gateway, .pid = WEFT_PID_LISTENER};
}

void gateways_init(struct weft_worker *worker);
/* The worker has taken a new topology. */
void gateways_follow(struct weft_worker *worker, const struct topology *before);
/* Follow the gateway's answer or its push. NULL: it gave no answer. */
void gateway_take_ping(struct path *gateway, const struct ping *ping);

#endif
