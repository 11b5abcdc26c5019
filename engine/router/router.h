/* Routing: forwarding other nodes' messages, and watching the gateways that this node uses. */
#ifndef WEFT_ROUTER_ROUTER_H
#define WEFT_ROUTER_ROUTER_H

#include "engine/net/ping_block.h"
#include "engine/portals/rx.h"

#define REMEMBERED_PEERS 16U

/* The most recently added NIDs. */
struct nid_ring {
	uint32_t added;
	struct weft_nid nids[REMEMBERED_PEERS];
};

/* What one worker of a router knows about the network of one NI. See reachability.c. */
struct worker_reach {
	uint32_t answers_seen; /* the NI's `reach.answers` at the last tick */
	uint32_t age_ticks;
	uint32_t quiet_ticks;       /* ticks since the last answer */
	uint32_t suspect_ticks;     /* those of them in which the network was suspect */
	uint64_t received;          /* messages received up to the last tick */
	uint64_t received_closed;   /* messages received on connections that have closed */
	bool has_failure;           /* a connection has failed since the last answer */
	struct nid_ring known;      /* peers that have been connected */
	struct nid_ring initiators; /* those of them that do not listen */
	struct nid_ring wanted;     /* peers that could not be dialled since the last answer */
};

/* One worker's state in this layer. */
struct router {
	struct weft_worker *worker;

	struct list forward_queue; /* connections whose next message waits for a credit or buffer */
	struct slab forwards;
	struct list forwards_on_credit;
	struct timer forward_timer;

	struct timer gateway_timer;
	uint32_t gateway_ticks;
	uint64_t routes_left; /* routes that are down and have been reported to the services */
	struct timer failover_timer;
	struct timer stall_timer;

	struct timer reach_timer;
	struct worker_reach reach[MAX_NIS];
};

/* ---- forward.c ---- */

int forward_init(struct weft_worker *worker);
/* Forward a message that is addressed to another node, or drop it if this node cannot. */
void forward_take(struct rx *rx);
/* Try the waiting messages again, because credits or buffers may have become free. */
void forward_resume(struct weft_worker *worker);
void forward_drop_waiting(struct conn *conn);
/* Detach the messages that are being forwarded from @p conn, which is about to be freed. */
void forward_forget_conn(struct conn *conn);

/* ---- gateway.c ---- */

void gateways_init(struct weft_worker *worker);
/* The worker has adopted a new topology in place of @p before. */
void gateways_follow(struct weft_worker *worker, const struct topology *before);
/* Mark a gateway's routes as up or down from its ping block. NULL means that it did not answer. */
void gateway_take_ping(struct peer_ni *gateway, const struct ping *ping);

/* ---- failover.c ---- */

void failover_init(struct weft_worker *worker);
/* Start watching for stalled gateways, if the worker's topology has more than one route. */
void failover_follow_routes(struct weft_worker *worker);
/* An NI or a route has gone down: move its traffic elsewhere after a grace period. */
void failover_schedule(struct weft_worker *worker);

/* ---- reachability.c. These do nothing unless the engine is a router. ---- */

void reach_start(struct weft_worker *worker);
/* The peer has just been heard from on this connection. */
void reach_heard(const struct conn *conn);
void reach_conn_closing(const struct conn *conn);

#endif
