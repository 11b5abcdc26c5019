/*
 * A received message that could not be completed at once. It belongs to the worker of its
 * connection, which moves its data. The entry or operation that it matches may be on another
 * worker, its owner, which delivers its event.
 */
#ifndef WEFT_PORTALS_RX_H
#define WEFT_PORTALS_RX_H

#include "engine/peer/conn.h"
#include "engine/portals/portals.h"

struct rx {
	struct xfer xfer; /* must be first, because the link allocates the whole struct */
	struct thread_msg msg;
	struct conn *conn;

	/* Used while it searches the workers for a matching entry. */
	uint64_t unvisited; /* a bit for each worker that it has yet to try */
	enum lazy_state lazy_state;
	bool missed_entry; /* a matching entry was posted while it was LAZY_AWAY */
	struct list in_index[LAZY_INDEXES];

	/* Set by the owner. */
	struct weft_worker *owner;
	struct entry *entry;       /* for a PUT or a GET; NULL for a REPLY */
	struct op *op;             /* for a REPLY */
	struct assembly *assembly; /* for a piece of a PUT that gets one event; else NULL */
	struct weft_event event;
	bool wants_ack;
	bool defers_ack; /* in an assembly: only rx_release() acknowledges this piece */
	struct list of_entry;
	_Atomic int aborted; /* the status with which the owner wants the transfer ended */

	/* Used by the connection's worker. */
	struct list link; /* on a lazy portal, `foreign_rx`, `delayed` or `to_forward` */
	void *buffer;     /* the state of the router or the ping responder, if one has taken it */
	struct timer timer;
	uint64_t since_ns;
	const struct fault *delayed_by;
	bool moving;
	uint8_t uses; /* one reference for its event, and one for its ACK */
};

/* ---- dispatch.c: finding the entry or operation for a message, on any worker ---- */

/* Take a message that a link is holding: apply the fault rules, then dispatch_admitted(). */
void dispatch_rx(struct xfer *held);
/* Pass the message to its entry, its operation, the router or the ping responder. */
void dispatch_admitted(struct rx *rx);
/* The sender's primary NID, as far as worker @p here knows it. */
struct weft_process dispatch_sender(struct weft_worker *here, const struct rx *rx);
/* Offer a new entry to the PUTs that wait on its lazy portal, on any worker. */
void dispatch_entry_posted(struct weft_worker *worker, struct entry *entry);
/* Ask every worker to match its waiting PUTs again. Any thread may call this. */
void dispatch_retry_everywhere(struct weft_engine *engine);
/* Match the waiting PUTs of the portals in `retry_portals` again. */
void dispatch_retry(struct weft_worker *worker);
/* Drop the connection's waiting PUTs: @p all of them, or those whose payload has not arrived. */
void dispatch_drop_waiting(struct conn *conn, bool all);
/* Keep a closed connection's complete PUTs waiting for the operation timeout; drop the rest. */
void dispatch_conn_closed(struct conn *conn);

/* ---- rx.c: the transfer, ACK and event of a matched message ---- */

struct rx *rx_init(struct xfer *held);
/* Start the transfer. The owner calls this once it has set `xfer.span`, `event` and its match. */
void rx_start(struct weft_worker *owner, struct rx *rx);
/* On the owner: end the transfer early with @p status. */
void rx_abort(struct rx *rx, int status);
/* Abort the transfers on this worker that their owners have marked as `aborted`. */
void rx_apply_aborts(struct weft_worker *worker);
/* Receive a PUT into, or serve a GET from, the engine's own memory. @p done must stop the timer. */
void rx_transfer(struct rx *rx, struct span span, uint32_t timeout_ms, xfer_fn *done);
/* Release the message without moving data and without an event. Any worker may call this. */
void rx_discard(struct weft_worker *here, struct rx *rx);
/* On the owner: release a message whose transfer has ended, after an ACK if @p acknowledges. */
void rx_release(struct weft_worker *owner, struct rx *rx, bool acknowledges);
/* Send an ACK for the message, and release the message once the ACK has been sent. */
void rx_acknowledge(struct rx *rx, uint32_t accepted);

/* The NID and PID that the message was sent from, which may not be the sender's primary NID. */
static inline struct weft_process rx_source(const struct rx *rx)
{
	const struct lnet_header *header = &rx->xfer.header;

	return lnet_is_routed(header) ? lnet_source(header) : rx->conn->rail;
}

static inline bool ack_wanted(const struct lnet_header *header, const struct entry *entry)
{
	return header->handle != LNET_NO_HANDLE && header->type == LNET_PUT &&
	       !(entry->flags & WEFT_ENTRY_NO_ACK);
}

#endif
