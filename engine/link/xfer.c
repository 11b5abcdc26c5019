/* How a transfer ends: one exit, taken when neither the peer nor the driver can touch its memory.
 */
#include <errno.h>

#include "engine/link/internal.h"

void xfer_begin(struct link *link, struct xfer *xfer)
{
	xfer->link = link;
	xfer->status = 0;
	xfer->moved = 0;
	xfer->sent = false;
	xfer->reported = false;
	list_append(&link->live, &xfer->live);
}

void xfer_enqueue(struct xfer *xfer, struct list *queue)
{
	xfer->waiting |= WAIT_TURN;
	list_append(queue, &xfer->turn);
}

void xfer_dequeue(struct xfer *xfer)
{
	if (xfer->waiting & WAIT_TURN)
		list_remove(&xfer->turn);
	xfer->waiting &= (uint8_t)~WAIT_TURN;
}

void xfer_fail(struct xfer *xfer, int status)
{
	if (!xfer->status)
		xfer->status = status;
}

void xfer_drop_credit(struct xfer *xfer)
{
	struct link *link = xfer->link;

	if (xfer->payload)
		slab_give(&link->payloads, xfer->payload);
	if (xfer->remote_list)
		slab_give(&link->fragment_lists, xfer->remote_list);
	if (xfer->holds_credit)
		link_return_credit(link);
	xfer->payload = NULL;
	xfer->remote_list = NULL;
	xfer->holds_credit = false;
}

static void empty_bounce(struct xfer *xfer)
{
	const struct span filled = span_slice(xfer->span, 0, xfer->status ? 0 : xfer->moved);

	span_write(&filled, xfer->bounce);
	pool_free(xfer->link->worker->buffers, xfer->bounce);
	xfer->bounce = NULL;
	xfer->link->bounces--;
	link_schedule(xfer->link);
}

static void window_closed(struct xfer *xfer, int status)
{
	xfer_fail(xfer, status);
	xfer->exposed = false;
	xfer->link->windows--;
	link_schedule(xfer->link);
}

static int revoke_window(struct xfer *xfer)
{
	const struct link *link = xfer->link;
	const struct qp_data_ops *ops = &link->driver->data;

	/* On a closing link, draining is what kills the key. */
	if (link->state != LINK_OPEN)
		return QP_PENDING;
	if (ops->collect)
		ops->collect(link->qp, xfer->window, xfer->status ? 0 : xfer->moved);
	return ops->revoke(link->qp, xfer->window, xfer);
}

void xfer_settle(struct xfer *xfer)
{
	if (xfer->waiting || xfer->moves_pending)
		return;
	if (xfer->exposed) {
		const int status = revoke_window(xfer);

		if (status == QP_PENDING) {
			xfer->waiting = WAIT_REVOKE;
			return;
		}
		window_closed(xfer, status);
	}
	if (xfer->bounce)
		empty_bounce(xfer);
	if (xfer->status)
		xfer->moved = 0;
	list_remove(&xfer->live);
	xfer_drop_credit(xfer);
	xfer->done(xfer);
}

static void move_ended(struct xfer *xfer, int status)
{
	struct link *link = xfer->link;
	/* It was recalled, or the peer took its source back. */
	const bool withdrawn = status == -ECANCELED && link->driver->caps.aborts;

	xfer->moves_pending--;
	if (status && !withdrawn)
		link_close(link, -ECONNRESET);
	if (status)
		xfer_fail(xfer, withdrawn ? status : link->failure);
	if (xfer->header.type != LNET_GET && xfer->role == XFER_RENDEZVOUS &&
	    !xfer->moves_pending && !(xfer->waiting & WAIT_TURN))
		xfer_report_moved(xfer);
}

void xfer_handle(const struct qp_event *event)
{
	struct xfer *xfer = event->context;
	struct link *link = xfer->link;

	if (event->type == QP_MOVED) {
		move_ended(xfer, event->status);
	} else if (event->type == QP_EXPOSED) {
		xfer->waiting &= (uint8_t)~WAIT_EXPOSE;
		if (event->status)
			window_closed(xfer, -ENOBUFS);
	} else {
		xfer->waiting &= (uint8_t)~WAIT_REVOKE;
		window_closed(xfer, event->status);
	}
	link_schedule(link);
	xfer_settle(xfer);
}

uint64_t cookie_issue(struct xfer *xfer, enum cookie_kind kind)
{
	struct slab *cookies = &xfer->link->cookies;
	struct link_cookie *cookie = slab_take(cookies);

	cookie->xfer = xfer;
	cookie->kind = kind;
	cookie->generation++;
	xfer->cookie = cookie;
	xfer->waiting |= WAIT_ANSWER;
	return (uint64_t)cookie->generation << 32 |
	       (uint32_t)(cookie - (struct link_cookie *)(void *)cookies->objects);
}

bool cookie_redeem(struct link *link, uint64_t value, enum cookie_kind kind, struct xfer **xfer)
{
	struct link_cookie *cookie = slab_find(&link->cookies, (uint32_t)value);

	if (!cookie || cookie->kind != kind || cookie->generation != value >> 32)
		return false;
	*xfer = cookie->xfer;
	if (*xfer)
		(*xfer)->waiting &= (uint8_t)~WAIT_ANSWER;
	cookie->kind = COOKIE_FREE;
	slab_give(&link->cookies, cookie);
	return true;
}

/* Whether the peer or the driver may be using the memory right now. */
static bool in_reach(const struct xfer *xfer)
{
	return xfer->moves_pending || (xfer->exposed && (xfer->waiting & WAIT_ANSWER));
}

void link_abort(struct xfer *xfer, int status)
{
	struct link *link = xfer->link;

	if (link->bundle) {
		sock_abort(xfer, status);
		return;
	}
	/* Only its key is left to die: it has finished first. */
	if (xfer->waiting & WAIT_REVOKE)
		return;
	xfer_fail(xfer, status);
	if (in_reach(xfer) && !link->driver->caps.aborts)
		link_close(link, -ECONNABORTED);
	if (link->state > LINK_OPEN)
		return;
	if (xfer->waiting & WAIT_ANSWER) {
		xfer->cookie->xfer = NULL;
		xfer->waiting &= (uint8_t)~WAIT_ANSWER;
	} else if (xfer->waiting & WAIT_TURN) {
		xfer_dequeue(xfer);
		/* Otherwise the peer has heard of nothing, and is owed nothing. */
		if (xfer->sent || xfer->role == XFER_RENDEZVOUS)
			xfer_report_moved(xfer);
		link_schedule(link);
	}
	if (xfer->moves_pending && link->state == LINK_OPEN)
		link->driver->data.recall(link->qp, xfer);
	xfer_settle(xfer);
}

void link_fail_transfers(struct link *link)
{
	while (!list_empty(&link->live)) {
		struct xfer *xfer = LIST_FIRST_OF(&link->live, struct xfer, live);

		/* One that had its answer needed only its key to die, unless it could be spoiled.
		 */
		if (xfer->waiting != WAIT_REVOKE || link->driver->caps.aborts)
			xfer_fail(xfer, link->failure);
		xfer_dequeue(xfer);
		xfer->waiting = 0;
		xfer->moves_pending = 0;
		xfer->exposed = false;
		xfer_settle(xfer);
	}
}
