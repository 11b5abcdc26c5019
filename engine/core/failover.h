/*
 * Ending what is caught on a local interface without a carrier, or on a route that is down. New
 * operations avoid those at once. The others get a short while in case the fault passes, and are
 * left alone if there is no other way.
 *
 * A gateway that is cut off from this node cannot push that news. So one that is sent to and stays
 * silent is pinged, and counts as stalled until it is heard again. As it may only be busy, it
 * merely ranks last among the routes, and keeps what it has been given.
 */
#ifndef WEFT_CORE_FAILOVER_H
#define WEFT_CORE_FAILOVER_H

#include "engine/core/path.h"

void failover_init(struct weft_worker *worker);
/* The worker has taken a new topology. */
void failover_follow_routes(struct weft_worker *worker);
/* An interface or a route has gone down. */
void failover_schedule(struct weft_worker *worker);

#endif
