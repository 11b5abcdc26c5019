/* One worker's tables of peers and connections, and this layer's calls to the layers above. */
#ifndef WEFT_PEER_TABLES_H
#define WEFT_PEER_TABLES_H

#include "engine/peer/process_table.h"
#include "engine/worker/broadcast.h"

struct conn;

/* control/layers.c implements these. */
struct peer_hooks {
	/* The link has opened. Returns true if discovery has started on it. */
	bool (*conn_opened)(struct conn *conn);
	/* The link has begun to close. */
	void (*conn_closing)(struct conn *conn);
	/* The link has closed, and all its transfers have ended. */
	void (*conn_closed)(struct conn *conn);
	/* The connection is about to be freed. */
	void (*conn_freed)(struct conn *conn);
	/* Send the operations in `peer_ni->waiting`, because a connection is ready. */
	void (*send_waiting)(struct peer_ni *peer_ni);
	/* Fail the operations in `peer_ni->waiting`, because no connection can be made. */
	void (*fail_waiting)(struct peer_ni *peer_ni, int status);
	/* Some peer NI has become usable or unusable as a next hop. */
	void (*next_hops_changed)(struct weft_worker *worker);
	/* Find out whether the peer is weft or a kernel. On true, peer_ni_identified() follows. */
	bool (*identify)(struct peer_ni *peer_ni);
	/* The last connection to an initiator has closed, and its name will not be used again. */
	void (*initiator_left)(struct weft_worker *worker, struct weft_process id);
};

struct peer_tables {
	const struct peer_hooks *hooks;
	struct link_config link_config; /* the part that is the same for every connection */

	/* This worker's connections and peer NIs. */
	struct list conns;
	uint32_t conns_made;
	struct process_table peer_nis;
	uint32_t peer_ni_count;
	uint64_t failures;     /* counts failures of all peer NIs, to put them in order */
	struct list *bookmark; /* the peer NI or connection that a report will look at next */

	/* This worker's copy of what every worker knows. See peer.h and privilege.h. */
	struct process_table nids; /* struct peer_nid */
	struct list discovered;    /* peers, oldest first; the oldest is dropped at the limit */
	struct list configured;    /* peers that are never dropped */
	uint32_t peer_count;
	struct process_table reservations;

	/* State of the NIDs whose home worker this is. See home.h and state.h. */
	struct process_table home_nis;
	struct list idle_home_nis; /* without connections, and kept only to detect a restart */
	uint32_t idle_home_ni_count;
	uint32_t next_acceptor; /* spreads accepted connections over the workers */
	struct process_table states;
	struct list down_states; /* of peers that are down, kept only to detect a restart */
	uint32_t down_state_count;
};

void peer_tables_init(struct peer_tables *tables, const struct peer_hooks *hooks);

static inline void next_hops_changed(struct weft_worker *worker)
{
	worker->peers->hooks->next_hops_changed(worker);
}

/* Call before freeing a peer NI or a connection, so that a report in progress skips it. */
static inline void worker_move_bookmark(struct weft_worker *worker, const struct list *node)
{
	if (worker->peers->bookmark == node)
		worker->peers->bookmark = node->next;
}

#endif
