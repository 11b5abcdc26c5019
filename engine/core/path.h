/*
 * One worker's dealings with one (NID, PID): the operations addressed to it, and as a hop, the
 * connections to it and what waits for one.
 */
#ifndef WEFT_CORE_PATH_H
#define WEFT_CORE_PATH_H

#include "engine/core/worker.h"

struct path {
	struct process_node node;
	struct link *link; /* for all that is addressed to it; NULL if each operation must choose */
	uint32_t ops;
	bool blocked; /* it owes WEFT_EVENT_CAN_SEND */
	struct weft_worker *worker;
	struct list blocked_link;
	struct timer timer; /* dials again, or frees an unused path */
	uint32_t holds;     /* by the engine's own work */
	uint32_t node_flags;
	bool answered; /* at some time */

	/* As a router's destination. */
	uint32_t forwards;
	uint64_t forward_bytes;
	uint64_t forwarded_ns; /* when it last took one, or was given the first */

	/* As a choice of ways. */
	struct identity *identity;
	struct list stranded; /* operations, until some way is ready */
	struct list of_stranded;
	uint32_t turn;
	uint64_t next_meeting_ns; /* with a peer behind a router; zero before the first */
	bool meeting_first;
	uint8_t first_pings;      /* that have been sent for that meeting */
	uint64_t routes_tried_ns; /* when it was last pinged through routes that are down, or 0 */
	struct list of_borrowers;

	/* As a hop. */
	struct port *port; /* NULL if it is not a neighbour */
	struct link *open; /* its own, ready for traffic */
	struct list conns;
	struct list waiting;       /* operations that must go by it */
	struct list borrowers;     /* paths whose `link` is its `open` */
	uint32_t load;             /* operations that were given to it by choice */
	struct link_counts counts; /* of its connections that have closed */
	bool wanted;               /* by stranded operations */
	bool gateway;
	bool scouting;
	bool relayed;             /* it is a kernel on tcp, whose one link is on its home worker */
	bool is_weft;             /* so any worker may have a link */
	bool probing;             /* a ping of discover_probe() is waiting for its answer */
	bool said_down;           /* the peer reports this NID as down */
	uint32_t status_sequence; /* of the peer's latest report */
	uint64_t status_start;    /* incarnation_start() of the process that made it */
	bool stalled;             /* a gateway that is sent to, and sends nothing back */
	uint32_t stall_ticks;
	uint64_t seen_received; /* messages, as of the last such tick */
	uint64_t sent_at_ping;
	uint32_t checked_at;
	uint32_t port_turn;
	uint32_t failures; /* since it was last ready */
	int failure;
	uint64_t failed_at;
	uint64_t wanted_ns; /* when the present attempt began */
	uint64_t dialled_ns;
	uint64_t next_probe_ns;
	uint64_t next_dial_ns;
	uint32_t backoff_ms;
	uint32_t renegotiations;
	struct link_terms terms;
	uint64_t incarnation; /* the peer's, as last heard */
};

struct conn {
	struct link link;
	struct weft_process peer; /* by its primary NID */
	struct weft_process rail; /* as the handshake named it */
	uint32_t event_flags;     /* of the messages that it brings from `peer` */
	bool privileged; /* the far end, as in struct qp_privileges; fixed once it is open */
	bool own_port_privileged;
	struct weft_worker *worker;
	struct port *port;
	const struct ni *ni;   /* once it has opened */
	struct path *path;     /* until it is closed */
	struct ticket *ticket; /* the same; a loopback has none */
	struct discovery *discovery;
	struct list of_path;
	struct list of_worker;
	struct list awaiting; /* operations that were sent on it, and want an answer */
	struct timer linger;
	struct timer meeting; /* makes up for one that has failed */
	struct thread_msg msg;
	uint32_t serial;
	uint32_t long_transfers; /* that have more pieces to send on it */
	uint32_t told;           /* the sequence of the NIDs when the peer was last told of them */
	uint32_t heard;          /* the latest that it has acknowledged, or else the first */
	uint32_t told_status;    /* the worker's `status_changes` at the last push */
	bool ready;
	bool meets_again;
	bool leaving;  /* it takes no new operations */
	bool parting;  /* a farewell has been sent */
	bool answered; /* that has ended */
	bool parted;   /* both sides have agreed to its end */

	/* On a router. */
	struct list to_forward; /* arrivals */
	struct list of_forward_queue;
	uint32_t forwarding;
};

static inline struct conn *conn_of_link(struct link *link)
{
	return CONTAINER_OF(link, struct conn, link);
}

static inline bool port_is_local(const struct port *port)
{
	return port->iface->driver->caps.local;
}

static inline bool path_has_ways(const struct path *path)
{
	return path->identity || !path->port;
}

static inline bool path_is_dialable(const struct path *path)
{
	return !(path->node.id.pid & WEFT_PID_INITIATOR) ||
	       (path->port && port_is_local(path->port));
}

/* path.c */
struct path *path_find(struct weft_worker *worker, struct weft_process id);
/* Find or make the path. It lasts until the next poll, and as long as it is used. */
int path_get(struct weft_worker *worker, struct weft_process id, struct path **found);
/* Call when it may have no operation and no connection left. */
void path_retire(struct path *path);
/* Undo one of `holds`. */
void path_release(struct path *path);
/* The interface to dial it from, so that the peer's rails on one network use different ones. */
struct port *path_spread(const struct path *path);
void path_borrow_link(struct path *path, struct path *hop);
/* Set `link` from what the path itself has. */
void path_reset_link(struct path *path);
void path_recall_link(struct path *hop);
void path_follow_identity(struct weft_worker *worker, struct weft_process id);
/* Send a new operation to the peer, by whichever way is best. */
struct op;
void path_send(struct path *path, struct op *op);
void paths_free(struct weft_worker *worker);

/* hop.c */
/* Choose the interface, if it is a neighbour, and start from its best terms. */
void path_aim(struct path *path);
/* Send to this very NID, or keep the operation until there is a connection. */
void path_send_here(struct path *path, struct op *op);
void path_connect_if_needed(struct path *path);
/* Dial as soon as the back-off allows. */
void path_want(struct path *path);
/* Dial unless it has failed lately. Returns whether a connection is being made. */
bool path_probe(struct path *path);
void path_failed(struct path *path, int status);
void path_scouted(struct path *path, int status, bool is_weft);
void path_conn_opened(struct conn *conn);
void path_conn_ready(struct conn *conn);
void path_conn_closing(struct conn *conn);
/* Whether the worker's topology lets the path be reached by that interface. */
bool path_may_use(const struct path *path, const struct port *port);
void path_conn_leaves(struct conn *conn);
void path_follow_topology(struct path *path);
/* A local interface has lost its carrier or its address, or has got it back. */
void path_follow_status(struct path *path);
/* Whether either end reports the interface that the hop uses as down. */
bool path_is_down(const struct path *hop);

/* ways.c */
void ways_init(struct weft_worker *worker);
void ways_send(struct path *path, struct op *op);
/* Some hop has become ready or has failed. */
void ways_changed(struct weft_worker *worker);
/* Whether there is a way that is connected and not down: to that peer, or to that network. */
bool ways_reach_peer(const struct path *path);
bool ways_reach_network(struct weft_worker *worker, uint32_t net);

/* conn.c */
int conn_dial(struct path *path);
/* Accept or reject. Without a @p ticket the request is the loopback's. */
void conn_accept(struct weft_worker *worker, struct port *port, struct qp_request *request,
                 const struct link_hello *hello, struct ticket *ticket);
void conn_reject(struct weft_worker *worker, const struct port *port, struct qp_request *request,
                 const struct link_hello *hello, enum link_reject reason);
void conn_take_request(struct weft_worker *worker, struct port *port, struct qp_request *request);
/* Set `peer` and `event_flags` from the worker's identities. */
void conn_follow_identity(struct conn *conn);
/* Close it and drop what it holds. Repeat that until it has been freed. */
void conn_end(struct conn *conn, int status);
void conns_evict(struct weft_worker *worker);

#endif
