/*
 * A message that could not be dealt with on the spot. It belongs to the worker of its connection,
 * which moves its data. Its entry or operation may be on another, its owner, which reports it.
 */
#ifndef WEFT_CORE_ARRIVAL_H
#define WEFT_CORE_ARRIVAL_H

#include "engine/core/path.h"

struct arrival {
	struct xfer xfer; /* first: the link allocates it */
	struct thread_msg msg;
	struct conn *conn;

	/* While it looks for its entry. */
	uint64_t unvisited; /* workers */
	enum lazy_state lazy_state;
	bool missed_entry; /* one that accepts it was posted while it was LAZY_AWAY */
	struct list in_index[LAZY_INDEXES];

	/* Set by the owner. */
	struct weft_worker *owner;
	struct entry *entry; /* or: */
	struct op *op;
	struct weft_event event;
	bool wants_ack;
	struct list of_entry;
	_Atomic int aborted;

	/* The connection's worker's. */
	struct list link; /* on a lazy portal, among the guests, or waiting to be forwarded */
	void *buffer;     /* where the engine itself takes it */
	struct timer timer;
	uint64_t since_ns;
	const struct fault *delayed_by;
	bool moving;
	uint8_t uses; /* its event and its ACK */
};

/* dispatch.c: finding its entry or operation, on any worker. */
void dispatch_arrival(struct xfer *held);
/* Its sender's primary NID, as far as worker @p here knows. */
struct weft_process dispatch_sender(struct weft_worker *here, const struct arrival *arrival);
/* The same as dispatch_arrival(), past the fault rules. */
void dispatch_admitted(struct arrival *arrival);
/* Give waiting PUTs their chance at a new entry. */
void dispatch_entry_posted(struct weft_worker *worker, struct entry *entry);
void dispatch_retry_everywhere(struct weft_engine *engine);
void dispatch_retry(struct weft_worker *worker);
/* Drop the connection's waiting PUTs: @p all, or those whose data has not come. */
void dispatch_drop_waiting(struct conn *conn, bool all);

/* arrival.c: its transfer and its event. */
struct arrival *arrival_init(struct xfer *held);
/* On the owner, once `xfer.span`, `event` and `entry` or `op` are set. */
void arrival_start(struct weft_worker *owner, struct arrival *arrival);
void arrival_abort(struct arrival *arrival, int status);
void arrivals_take_aborts(struct weft_worker *worker);
/* For the engine itself: serve or receive it. @p done stops the timer. */
void arrival_move(struct arrival *arrival, struct span span, uint32_t timeout_ms, xfer_fn *done);
/* From any worker: it has no data to move and no event. */
void arrival_dismiss(struct weft_worker *here, struct arrival *arrival);
/* Send an ACK in a held message's place, which is released afterwards. */
void arrival_acknowledge(struct arrival *arrival, uint32_t accepted);

/* responder.c */
void responder_take(struct arrival *arrival);

/* Its sender, by the NID that it used. */
static inline struct weft_process arrival_source(const struct arrival *arrival)
{
	const struct lnet_header *header = &arrival->xfer.header;

	return lnet_is_routed(header) ? lnet_source(header) : arrival->conn->rail;
}

static inline bool ack_wanted(const struct lnet_header *header, const struct entry *entry)
{
	return header->handle != LNET_NO_HANDLE && header->type == LNET_PUT &&
	       !(entry->flags & WEFT_ENTRY_NO_ACK);
}

#endif
