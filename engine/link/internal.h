/* What the link's own files share. */
#ifndef WEFT_LINK_INTERNAL_H
#define WEFT_LINK_INTERNAL_H

#include "engine/link/short.h"

enum cookie_kind {
	COOKIE_FREE,
	COOKIE_SOURCE, /* sent in a PUT_REQ */
	COOKIE_SINK,   /* sent in a PUT_ACK; it holds the PUT_REQ's credit */
	COOKIE_GET,
};

/* Once its transfer is aborted, a cookie stays as a tombstone for the answer that must come. */
struct link_cookie {
	struct xfer *xfer;
	uint32_t generation;
	uint32_t kind; /* enum cookie_kind */
};

/* A PUT_ACK, PUT_NAK, PUT_DONE or GET_DONE. It outlives the transfer that it is about. */
struct link_note {
	uint64_t cookie;
	uint64_t sink_cookie;
	struct qp_window window;
	int32_t status; /* a PUT_ACK's length */
	uint8_t type;
};

struct link_early {
	struct link_early *next;
	uint32_t length;
	uint8_t bytes[];
};

static inline bool link_running(const struct link *link)
{
	return link->state == LINK_OPEN && !link->paused;
}

/* To o2iblnd the agreed number limits a source's WRITEs, and not a sink's descriptor. */
static inline uint32_t link_most_fragments(const struct link *link)
{
	return link->codec.is_o2ib ? LINK_MAX_FRAGMENTS : link->terms.fragments;
}

/* For requests, for answers, and two for NOOPs. */
static inline uint32_t link_receives(uint32_t depth)
{
	return 2 * depth + 2;
}

/* A credit goes back only with a free arrival to stand behind it. */
static inline void link_return_credit(struct link *link)
{
	struct link_credits *credits = &link->credits;
	const uint32_t promised = credits->peer + credits->owed;

	if (UNLIKELY(slab_room(&link->arrivals) <= promised) &&
	    slab_room(&link->arrivals) + slab_room(&link->routed_arrivals) <= promised) {
		credits->withheld++;
		return;
	}
	credits->owed++;
	if (UNLIKELY(link_owes_noop(link)))
		link_schedule(link);
}

/* connection.c */
void link_violation(struct link *link, const char *what);
void link_update_send_room(struct link *link);
void link_handle_state(struct link *link, const struct qp_event *event);

/* receive.c */
void link_read(struct link *link, const uint8_t *bytes, uint32_t length);

/* send.c */
void link_note(struct link *link, const struct link_note *note);
void link_send_keepalive(struct link *link);

/* bulk.c */
enum prepared {
	PREPARED,
	PREPARE_LATER,
	PREPARE_FAILED
};
/* Expose the transfer's span as a sink. */
enum prepared xfer_prepare_sink(struct xfer *xfer);
bool xfer_offer(struct xfer *xfer);
/* False if the peer has more lists outstanding than it may. */
bool xfer_set_remote(struct xfer *xfer, const struct link_window *window);
void xfer_start_moving(struct xfer *xfer, uint32_t length);
/* Tell the peer how the moving ended. */
void xfer_report_moved(struct xfer *xfer);
void link_expose_sinks(struct link *link);
void link_move(struct link *link);

/* xfer.c */
void xfer_begin(struct link *link, struct xfer *xfer);
void xfer_enqueue(struct xfer *xfer, struct list *queue);
void xfer_dequeue(struct xfer *xfer);
/* The first failure is the one that counts. */
void xfer_fail(struct xfer *xfer, int status);
/* Finish the transfer if it waits for nothing more. */
void xfer_settle(struct xfer *xfer);
void xfer_handle(const struct qp_event *event);
void xfer_drop_credit(struct xfer *xfer);
/* The value for the wire. There is always one free. */
uint64_t cookie_issue(struct xfer *xfer, enum cookie_kind kind);
/* False if the cookie is unknown. @p xfer is NULL for a tombstone. */
bool cookie_redeem(struct link *link, uint64_t value, enum cookie_kind kind, struct xfer **xfer);
void link_fail_transfers(struct link *link);

#endif
