/*
 * The table of configured peers, and of discovered peers that have several NIDs. Each worker has
 * its own copy, so it finds a peer's primary NID and its other NIDs without a lock.
 */
#ifndef WEFT_PEER_PEER_H
#define WEFT_PEER_PEER_H

#include "engine/net/ping_block.h"
#include "engine/peer/tables.h"

struct peer_nid {
	struct process_node node;
	struct peer *peer; /* NULL while the NID is not in the worker's table */
	/* The NID is configured, or a privileged process at this NID has sent the same list. */
	bool proven;
};

struct peer {
	struct list link;
	uint32_t node_flags;
	uint32_t count;
	uint64_t start; /* incarnation_start(); a link with another start is to another process */
	uint64_t made_ns;
	uint32_t discovered_on;  /* the network on which it was discovered, or zero if it was not */
	uint32_t sequence;       /* of the ping block that it was made from */
	uint32_t acked_sequence; /* this engine's latest topology that the peer has seen, or zero */
	bool is_weft;
	bool configured;
	bool privileged; /* the list of NIDs came from a privileged process */
	struct peer_nid shm;
	struct peer_nid nids[]; /* the primary NID is first */
};

enum peer_update_kind {
	PEER_DISCOVERED,
	PEER_CONFIGURED,
	PEER_UNCONFIGURED,
};

struct peer_update;
typedef void peer_update_fn(struct peer_update *update);

/* A new list of NIDs for one peer, which discovery/peer_update.c passes to every worker. */
struct peer_update {
	struct broadcast broadcast;
	struct ping ping;
	uint64_t start;
	uint32_t discovered_on;
	enum peer_update_kind kind;
	uint32_t acked_sequence; /* as in struct peer, if the peer has pushed or acked a push */
	bool lost;               /* some worker had no memory to apply it */
	bool dialled;    /* it is the reply to a ping on a connection that this side dialled */
	bool pushed;     /* it came in a push, whose ACK the sender is waiting for */
	bool privileged; /* the sender has a privileged port */
	struct weft_process sender;
	struct timer timer; /* runs while a push waits for the primary NID to confirm it */
	uint64_t deadline_ns;
	peer_update_fn *done; /* runs on the worker that started it, once all have applied it */
};

struct peer_update peer_update_from_config(const struct weft_peer *peer,
                                           enum peer_update_kind kind);
/* Apply @p update on this worker only. False if there is no memory, and then nothing changes. */
bool peer_apply_update(struct weft_worker *worker, const struct peer_update *update);
/* @p id has been reserved for a privileged process: remove it from unprivileged peers. */
void peer_follow_reservation(struct weft_worker *worker, struct weft_process id, uint64_t start);
void peers_free(struct weft_worker *worker);

/* Look up any NID of any peer, a shared-memory NID included. */
struct peer_nid *peer_nid_find(struct weft_worker *worker, struct weft_process id);
/* The peer that has the network NID @p id, or NULL. */
struct peer *peer_find(struct weft_worker *worker, struct weft_process id);
/* The peer that has @p id, if its NIDs are configured or came from a privileged process. */
const struct peer *peer_find_trusted(struct weft_worker *worker, struct weft_process id);
/*
 * The peer that has @p id, unless @p incarnation, from the handshake of a link to that NID, shows
 * that the link leads to another process. A zero @p incarnation skips that check.
 */
const struct peer *peer_find_by_link(struct weft_worker *worker, struct weft_process id,
                                     uint64_t incarnation);
/* The name that events use for @p id: that of the peer from peer_find_by_link(), or @p id. */
struct weft_process peer_primary(struct weft_worker *worker, struct weft_process id,
                                 uint64_t incarnation);
/* @p peer may be NULL. A zero PID in @p id matches any PID. */
bool peer_has_nid(const struct peer *peer, struct weft_process id);

/* Whether the peer has proven that it owns its primary NID. */
static inline bool peer_is_confirmed(const struct peer *peer)
{
	return peer->nids[0].proven;
}

/*
 * The peer's name in events, which is normally its primary NID. A privileged peer could claim
 * another host's NID as its primary, so it is named by the first NID that it has proven.
 */
static inline struct weft_process peer_event_name(const struct peer *peer)
{
	for (uint32_t i = 0; i < peer->count; i++)
		if (peer->nids[i].proven)
			return peer->nids[i].node.id;
	return peer->nids[0].node.id;
}

/* Until the peer knows our shared-memory NID, it would take messages from it for another node's. */
static inline bool peer_knows_our_shm(const struct peer *peer, const struct weft_worker *worker)
{
	return peer->acked_sequence && peer->acked_sequence >= worker->own_nids.shm_sequence;
}

#endif
