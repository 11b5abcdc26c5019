/* One worker's way to one peer: its connections, and the operations that wait for one. */
#ifndef WEFT_CORE_PATH_H
#define WEFT_CORE_PATH_H

#include "engine/core/worker.h"

struct path {
	struct process_node node;
	struct link *link; /* an open one, for all that is sent */
	uint32_t ops;
	uint32_t links_lost;
	bool blocked; /* it owes WEFT_EVENT_CAN_SEND */
	struct weft_worker *worker;
	struct port *port;
	struct list conns;
	struct list waiting; /* operations */
	struct list blocked_link;
	struct timer timer; /* dials again, or frees an unused path */
	uint64_t next_dial_ns;
	uint32_t backoff_ms;
	uint32_t renegotiations;
	struct link_terms terms;
	uint64_t incarnation; /* the peer's, as last heard */
};

struct conn {
	struct link link;
	struct weft_process peer;
	struct weft_worker *worker;
	struct port *port;
	struct path *path;     /* until it is closed */
	struct ticket *ticket; /* the same; a loopback has none */
	struct list of_path;
	struct list of_worker;
	struct list awaiting; /* operations that were sent on it, and want an answer */
	struct timer linger;
	struct mail mail;
	bool opened;
};

static inline struct conn *conn_of_link(struct link *link)
{
	return CONTAINER_OF(link, struct conn, link);
}

/* path.c */
/* Find or make the path. It lasts until the next poll, and as long as it is used. */
int path_get(struct weft_worker *worker, struct weft_process id, struct path **found);
/* Call when it may have no operation and no connection left. */
void path_retire(struct path *path);
/* Send a new operation, or keep it until there is a connection. */
struct op;
void path_send(struct path *path, struct op *op);
void path_conn_opened(struct conn *conn);
void path_conn_closing(struct conn *conn);
void paths_free(struct weft_worker *worker);

/* conn.c */
int conn_dial(struct path *path);
/* Accept or reject. Without a @p ticket the request is the loopback's. */
void conn_accept(struct weft_worker *worker, struct port *port, struct qp_request *request,
                 const struct link_hello *hello, struct ticket *ticket);
void conn_reject(struct weft_worker *worker, const struct port *port, struct qp_request *request,
                 const struct link_hello *hello, enum link_reject reason);
void conn_take_request(struct weft_worker *worker, struct port *port, struct qp_request *request);
void conns_evict(struct weft_worker *worker);

#endif
