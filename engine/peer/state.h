/*
 * Whether a peer is up, which it is while any of its NIDs is connected. The home worker of the
 * peer's primary NID counts those NIDs, and delivers the up, down and restart events.
 */
#ifndef WEFT_PEER_STATE_H
#define WEFT_PEER_STATE_H

#include "engine/peer/tables.h"

/* What is known about a NID at the moment when it connects. */
struct ni_up_report {
	struct weft_process primary;
	uint64_t incarnation;
	uint64_t start; /* incarnation_start() */
	bool has_rails; /* the peer has several NIDs, so a reset of this one is not a restart */
	/*
	 * If the incarnation is new: when the old one last connected on this NID. Otherwise zero.
	 */
	uint64_t restarted_after_ns;
};

/* The time during which one NID is connected, from peer_state_ni_up() to peer_state_ni_down(). */
struct up_period {
	struct ni_up_report seen;
	uint64_t since_ns;
	int status;
	bool counted;      /* the peer's state includes it */
	bool holds_events; /* it is included in the worker's `queued_events` */
	struct thread_msg up_msg;
	struct thread_msg down_msg;
};

/* Call both only from a thread message. The first returns NULL if there is no memory. */
struct up_period *peer_state_ni_up(struct weft_worker *worker, struct ni_up_report seen);
/* Takes ownership of @p up_period, which may be NULL. */
void peer_state_ni_down(struct weft_worker *worker, struct up_period *up_period, int status);
void peer_states_free(struct weft_worker *worker);

#endif
