/*
 * Aborting the transfers of a credit link. A transfer ends only when nothing can reach its memory.
 * On RDMA, a WRITE to a revoked key breaks the connection, and a posted WRITE cannot be recalled.
 * So an aborted transfer takes the first of these that applies:
 *
 * 1. The driver has qp_caps.aborts: revoke its key, and recall its moves.
 * 2. The peer is a kernel, or this engine exits: close the link.
 * 3. The peer has the key of a bounce buffer: leave that to the cookie until the answer comes.
 * 4. Wait for the peer's answer and the driver's completions, which follow without any request.
 *    Close the link if the peer has stopped.
 */
#include <errno.h>

#include "engine/link/credit/credit.h"

/* The longest that an aborted transfer waits for a peer from which nothing comes. */
#define LONGEST_SILENCE_MS 1000U

/* Whether the peer or the driver may be accessing the transfer's memory right now. */
static bool in_reach(const struct xfer *xfer)
{
	const struct credit_xfer *priv = credit_xfer_of(xfer);

	return priv->moves_pending || (priv->exposed && (xfer->waiting & XFER_WAIT_PEER));
}

static uint32_t silence_ms(const struct credit_link *link)
{
	return MIN_OF(link->base.timeout_ms / LINK_TICKS_PER_TIMEOUT, LONGEST_SILENCE_MS);
}

static uint64_t progress_of(const struct credit_link *link)
{
	return link->base.counts.messages_received + link->moves_ended;
}

static void start_abort_timer(struct credit_link *link)
{
	link->progress_seen = progress_of(link);
	reactor_start_timer(link->base.worker->reactor, &link->abort_timer, silence_ms(link));
}

/* A peer that is busy with earlier transfers is waited for, but no longer than the peer timeout. */
void credit_check_aborts(struct timer *timer)
{
	struct credit_link *link = CONTAINER_OF(timer, struct credit_link, abort_timer);
	const bool is_silent = progress_of(link) == link->progress_seen;
	uint32_t most_ticks = 0;

	list_for_each (node, &link->base.live) {
		const struct xfer *xfer = CONTAINER_OF(node, struct xfer, live);

		if (!xfer->status || !in_reach(xfer))
			continue;
		credit_xfer_of(xfer)->abort_ticks++;
		most_ticks = MAX_OF(most_ticks, (uint32_t)credit_xfer_of(xfer)->abort_ticks);
	}
	if (most_ticks && (is_silent || most_ticks * silence_ms(link) >= link->base.timeout_ms))
		link_close(&link->base, -ECONNABORTED);
	else if (most_ticks)
		start_abort_timer(link);
}

/* Let the transfer end before the peer's answer, if the peer then cannot reach its memory. */
static void stop_waiting_for_peer(struct credit_link *link, struct xfer *xfer)
{
	struct credit_xfer *priv = credit_xfer_of(xfer);
	const struct qp_data_ops *ops = &link->driver->data;

	if (priv->exposed && !link->driver->caps.aborts) {
		if (!ops->detach || !ops->detach(link->qp, priv->window))
			return;
		priv->cookie->window = priv->window;
		priv->cookie->holds_window = true;
		priv->exposed = false;
	}
	priv->cookie->xfer = NULL;
	xfer->waiting &= (uint8_t)~XFER_WAIT_PEER;
}

static void leave_queue(struct xfer *xfer)
{
	xfer_dequeue(xfer);
	/*
	 * A peer that knows of this rendezvous waits for a message that ends it. That message must
	 * not overtake READs, so the completion of the last one sends it.
	 */
	if ((xfer->sent || xfer->role == XFER_RENDEZVOUS) &&
	    !(xfer_reads(xfer) && credit_xfer_of(xfer)->moves_pending))
		xfer_report_moved(xfer);
	link_schedule(xfer->link);
}

void credit_abort(struct xfer *xfer, int status)
{
	struct credit_link *link = credit_link_of(xfer->link);
	const bool driver_aborts = link->driver->caps.aborts;

	/* The transfer completed before the abort; only the revocation of its key is pending. */
	if (xfer->waiting & XFER_WAIT_REVOKE)
		return;
	if (!xfer->status)
		credit_xfer_of(xfer)->abort_ticks = 0;
	xfer_fail(xfer, status);
	if (in_reach(xfer) && !driver_aborts &&
	    (status == -ESHUTDOWN || !hello_is_from_weft(&link->base.theirs)))
		link_close(&link->base, status == -ESHUTDOWN ? status : -ECONNABORTED);
	if (link->base.state > LINK_OPEN)
		return;
	if (xfer->waiting & XFER_WAIT_PEER)
		stop_waiting_for_peer(link, xfer);
	else if (xfer->waiting & XFER_WAIT_QUEUE)
		leave_queue(xfer);
	if (in_reach(xfer) && link->base.state == LINK_OPEN) {
		if (driver_aborts)
			link->driver->data.recall(link->qp, xfer);
		else if (!timer_running(&link->abort_timer))
			start_abort_timer(link);
	}
	xfer_settle(xfer);
}
