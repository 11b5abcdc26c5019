/*
 * One worker's state for one NID and PID of a peer. A peer NI has two roles. As a destination, it
 * counts the operations that are addressed to it. As a next hop, it has the connections to that
 * NID.
 */
#ifndef WEFT_PEER_PEER_NI_H
#define WEFT_PEER_PEER_NI_H

#include "engine/peer/tables.h"

struct peer_ni {
	struct process_node node;
	struct weft_worker *worker;
	/* NULL unless the peer is known to have several NIDs, or is configured */
	struct peer *peer;
	struct timer timer;  /* dials again after the back-off, or frees an unused peer NI */
	uint32_t holds;      /* references by the engine's own work; see peer_ni_release() */
	uint32_t node_flags; /* WEFT_NODE_*, from its latest ping block */
	bool answered;       /* it has been reached at some time */

	/* ---- As a destination ---- */
	struct link *link; /* carries all its operations; NULL if each must select a next hop */
	struct list of_borrowers;
	uint32_t ops;
	bool blocked; /* an operation was refused, so WEFT_EVENT_CAN_SEND is owed */
	struct list blocked_link;
	struct list awaiting_selection; /* operations for which no next hop is ready */
	struct list of_awaiting_selection;
	uint32_t turn;            /* rotates among equally good next hops */
	uint64_t routes_tried_ns; /* when it was last pinged through routes that are down, or 0 */

	/* Discovery of a destination that is behind a router. */
	uint64_t next_discovery_ns; /* zero before the first discovery */
	bool awaits_discovery;      /* operations wait until the first discovery has ended */
	uint8_t discovery_pings;    /* the number of pings sent for that discovery */

	/* Messages that this router is forwarding to it. */
	uint32_t forwards;
	uint64_t forward_bytes;
	uint64_t forwarded_ns; /* when forwarding to it began or last made progress */

	/* ---- As a next hop ---- */
	/* the local NI that reaches it; NULL if it is not a neighbour */
	struct worker_ni *worker_ni;
	struct link *open; /* the link to this very NID that is ready for traffic, or NULL */
	struct list conns;
	struct list waiting;       /* operations that wait for a connection to it */
	struct list borrowers;     /* destinations whose `link` is this peer NI's `open` */
	uint32_t load;             /* unfinished operations that selected it */
	struct link_counts counts; /* totals of its closed connections */
	bool wanted;               /* dial it even though `waiting` is empty */
	bool gateway;              /* some route uses it */
	bool identifying;          /* the `identify` hook has not reported back yet */
	bool relayed; /* it accepts only one link, so operations go through its home worker */
	bool is_weft; /* it is known to be weft, so any worker may dial it */
	bool probing; /* a ping of discover_probe() awaits its reply */

	/* What the peer itself last reported about this NID. */
	bool reported_down;
	uint32_t status_sequence;
	uint64_t status_start; /* incarnation_start() of the process that made the report */

	/* Health checks of a gateway. See router/failover.c and router/gateway.c. */
	bool stalled; /* messages are sent to it, and none comes back */
	uint32_t stall_ticks;
	uint64_t seen_received; /* its link's `messages_received` at the last stall check */
	uint64_t sent_at_ping;  /* its link's `messages_sent`, counting the last stall ping */
	uint32_t checked_at;    /* the router's `gateway_ticks` at the last check */

	/* Dialling. */
	uint32_t local_ni_turn; /* rotates among the local NIs that can reach it */
	uint32_t failures;      /* since it was last ready */
	int failure;            /* the status of the latest failure */
	uint64_t failed_at;     /* the worker's count of failures at that time */
	uint64_t wanted_ns;     /* when the current attempt to connect began */
	uint64_t dialled_ns;
	uint64_t next_probe_ns; /* the earliest time for a dial that no operation waits for */
	uint64_t next_dial_ns;  /* the earliest time for any dial */
	uint32_t backoff_ms;
	uint32_t renegotiations;
	struct link_terms terms; /* what the next connect request asks for */
	uint64_t incarnation;    /* the peer's incarnation in the latest handshake */
};

static inline bool worker_ni_is_loopback(const struct worker_ni *worker_ni)
{
	return worker_ni->ni->driver->caps.local;
}

/* Whether operations must choose among several rails or gateways to reach this destination. */
static inline bool peer_ni_needs_selection(const struct peer_ni *peer_ni)
{
	return peer_ni->peer || !peer_ni->worker_ni;
}

/* An initiator does not listen, so it can be dialled only if it is this engine itself. */
static inline bool peer_ni_is_dialable(const struct peer_ni *peer_ni)
{
	return !(peer_ni->node.id.pid & WEFT_PID_INITIATOR) ||
	       (peer_ni->worker_ni && worker_ni_is_loopback(peer_ni->worker_ni));
}

/* ---- peer_ni.c: the life of a peer NI ---- */

struct peer_ni *peer_ni_find(struct weft_worker *worker, struct weft_process id);
/* Find or create the peer NI. It stays valid until the next poll, and longer while it is in use. */
int peer_ni_get(struct weft_worker *worker, struct weft_process id, struct peer_ni **found);
/* If nothing uses the peer NI any more, start the timer that frees it. */
void peer_ni_free_if_unused(struct peer_ni *peer_ni);
/* Drop one of the references in `holds`. */
void peer_ni_release(struct peer_ni *peer_ni);
/* Choose the local NI to dial from, so that a peer's NIDs on one network use different ones. */
struct worker_ni *peer_ni_spread_rails(const struct peer_ni *peer_ni);
/* Send all operations for @p peer_ni on the open link of @p next_hop, without selecting again. */
void peer_ni_borrow_link(struct peer_ni *peer_ni, struct peer_ni *next_hop);
/* Stop borrowing a link, and use the peer NI's own if no selection is needed. */
void peer_ni_reset_link(struct peer_ni *peer_ni);
/* Call peer_ni_reset_link() on every destination that has borrowed the link of @p next_hop. */
void peer_ni_reset_borrowers(struct peer_ni *next_hop);
/* The peer that @p id belongs to has changed: update its peer NI and connections, if any. */
void peer_ni_follow_peer(struct weft_worker *worker, struct weft_process id);
void peer_nis_free(struct weft_worker *worker);

/* ---- connect.c: keeping a connection to a next hop ---- */

/* Set `worker_ni` if the peer NI is a neighbour, and reset `terms` to that NI's best. */
void peer_ni_choose_local_ni(struct peer_ni *peer_ni);
/* Whether a connection is being made, or is waiting for discovery to finish. */
bool peer_ni_is_connecting(const struct peer_ni *peer_ni);
/* Dial if operations wait or `wanted` is set, now or when the back-off ends. */
void peer_ni_connect_if_needed(struct peer_ni *peer_ni);
/* Set `wanted`, and dial as soon as the back-off allows. */
void peer_ni_want_conn(struct peer_ni *peer_ni);
/* Dial unless it has failed recently. Returns whether a connection is being made. */
bool peer_ni_try_dial(struct peer_ni *peer_ni);
/* Record a failure to reach the peer NI, so that selection avoids it for a while. */
void peer_ni_failed(struct peer_ni *peer_ni, int status);
/* Report the result of the `identify` hook. */
void peer_ni_identified(struct peer_ni *peer_ni, int status, bool is_weft);
void peer_ni_conn_opened(struct conn *conn);
/* Let an open connection carry traffic, once any discovery that it waits for has ended. */
void peer_ni_conn_ready(struct conn *conn);
/* Give the connection no new operations. */
void peer_ni_conn_draining(struct conn *conn);
void peer_ni_conn_closing(struct conn *conn);
/* Whether the worker's topology allows reaching the peer NI through @p worker_ni. */
bool peer_ni_may_use(const struct peer_ni *peer_ni, const struct worker_ni *worker_ni);
/* The worker has adopted a new topology. */
void peer_ni_follow_topology(struct peer_ni *peer_ni);
/* A local NI has lost or regained its carrier or its address. */
void peer_ni_follow_status(struct peer_ni *peer_ni);
/* Whether the local NI that reaches @p next_hop is down, or the peer reports that NID as down. */
bool peer_ni_is_down(const struct peer_ni *next_hop);

#endif
