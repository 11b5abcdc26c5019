/*
 * Whether a router can reach anyone on each of its networks. A carrier does not show that: a switch
 * port may be in the wrong VLAN, or its uplink may have failed.
 *
 * While messages arrive from a network, nothing is sent. After a short silence each worker pings
 * one peer there. If that stays unanswered, or a connection fails, the network is suspect: the
 * workers ping every connected peer and dial those that they know of. The network is cut off once
 * every worker has done so in vain, and the first answer ends that. A network where the router has
 * nobody to ask, and nothing has failed, is idle and stays up.
 */
#ifndef WEFT_CORE_REACH_H
#define WEFT_CORE_REACH_H

#include <stdatomic.h>
#include <stdbool.h>

#include <weft/weft.h>

#define REMEMBERED_PEERS 16U

struct conn;

/* What the workers share about the network of one interface. */
struct reach {
	_Atomic uint32_t answers; /* rises when a worker has heard from the network; zero before */
	_Atomic bool suspect;
	_Atomic uint64_t silent_workers; /* a bit for each that has asked in vain */
};

/* The latest NIDs that were added. */
struct nid_ring {
	uint32_t added;
	struct weft_nid nids[REMEMBERED_PEERS];
};

/* One worker's part in that. */
struct reach_port {
	uint32_t answers_seen;
	uint32_t age_ticks;
	uint32_t quiet_ticks;       /* since the last answer */
	uint32_t suspect_ticks;     /* the same, while the network was suspect */
	uint64_t received;          /* messages, as of the last tick */
	uint64_t received_closed;   /* on connections that have closed */
	bool has_failure;           /* a connection has failed since the last answer */
	struct nid_ring known;      /* peers that have been connected */
	struct nid_ring initiators; /* those of them that do not listen */
	struct nid_ring wanted;     /* peers that could not be dialled since the last answer */
};

static inline bool reach_is_cut_off(const struct reach *reach, uint32_t workers)
{
	return reach->silent_workers == (UINT64_C(1) << workers) - 1;
}

/* These do nothing unless the engine is a router. */
void reach_start(struct weft_worker *worker);
/* The peer has just been heard from on this connection. */
void reach_heard(const struct conn *conn);
void reach_conn_closing(const struct conn *conn);

#endif
