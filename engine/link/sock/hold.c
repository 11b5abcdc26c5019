/*
 * Messages that the layer above holds. A long one stops its lane until it has a sink. A PUT that
 * is parked on a lazy portal is read aside instead, as long as the worker's allowance lasts.
 */
#include <stdlib.h>

#include "engine/link/sock/state.h"

struct xfer *sock_hold(struct link *link, const struct lnet_header *header, const uint8_t *payload)
{
	struct bundle *bundle = link->bundle;
	struct xfer *xfer = slab_take(&link->arrivals);

	if (!xfer) {
		xfer = bundle->spare;
		xfer->allocated = true;
		bundle->spare = NULL;
	}
	bundle->held++;
	xfer->header = *header;
	xfer->link = link;
	xfer->role = XFER_EAGER;
	if (payload && lnet_has_payload(header)) {
		xfer->payload = slab_take(&link->payloads);
		copy_bytes(xfer->payload, payload, header->length);
	}
	return xfer;
}

static uint64_t price_of(const struct xfer *xfer)
{
	return xfer->header.length + xfer->link->bundle->arrival_size;
}

/*
 * A peer gets no more than it leaves for the others. One that has left may have all the room, since
 * what it has sent cannot wait in its sockets.
 */
static bool take_spool(struct xfer *xfer)
{
	struct link_worker *worker = xfer->link->worker;
	struct bundle *bundle = xfer->link->bundle;
	const uint64_t price = price_of(xfer);

	if ((bundle->ending ? 0 : bundle->spooled_bytes) + price <= worker->spool_room)
		xfer->spool = malloc(MAX_OF(xfer->header.length, 1U));
	if (!xfer->spool) {
		list_enlist(&worker->spool_waiters, &bundle->spool_wait);
		return false;
	}
	worker->spool_room -= price;
	bundle->spooled_bytes += price;
	bundle->parked++;
	return true;
}

static void give_spool(struct xfer *xfer)
{
	struct link_worker *worker = xfer->link->worker;
	struct bundle *bundle = xfer->link->bundle;

	free(xfer->spool);
	xfer->spool = NULL;
	worker->spool_room += price_of(xfer);
	bundle->spooled_bytes -= price_of(xfer);
	bundle->parked--;
	list_for_each (node, &worker->spool_waiters) {
		list_remove(node);
		bundle_resume(CONTAINER_OF(node, struct bundle, spool_wait));
	}
}

/* A short PUT that waits gives up its place among the few payloads that a link can hold. */
static void spool_payload(struct xfer *xfer)
{
	if (!take_spool(xfer))
		return;
	memcpy(xfer->spool, xfer->payload, xfer->header.length);
	slab_give(&xfer->link->payloads, xfer->payload);
	xfer->payload = NULL;
	list_remove(&xfer->turn);
}

/* Holding cannot fail, so this comes before each message is read. */
bool bundle_can_hold(struct bundle *bundle)
{
	const struct link *link = bundle->link;

	if (UNLIKELY(!slab_room(&link->arrivals)) && !bundle->spare) {
		bundle->spare = calloc(1, bundle->arrival_size);
		if (!bundle->spare)
			return false;
	}
	if (UNLIKELY(!slab_room(&link->payloads)) && !list_empty(&bundle->unspooled))
		spool_payload(LIST_FIRST_OF(&bundle->unspooled, struct xfer, turn));
	return slab_room(&link->payloads) && bundle->held - bundle->parked < link->most_held;
}

static void drop_payload(struct xfer *xfer)
{
	if (xfer->payload && xfer->parked)
		list_remove(&xfer->turn);
	if (xfer->payload)
		slab_give(&xfer->link->payloads, xfer->payload);
	if (xfer->spool)
		give_spool(xfer);
	xfer->payload = NULL;
	xfer->parked = false;
	bundle_resume(xfer->link->bundle);
}

bool lane_spool(struct lane *lane)
{
	struct xfer *xfer = lane->incoming;

	if (!xfer->parked || !take_spool(xfer))
		return false;
	lane_aim(lane, xfer, span_of(xfer->spool, xfer->header.length));
	return true;
}

void sock_park(struct xfer *xfer)
{
	if (xfer->payload && !xfer->parked) {
		list_append(&xfer->link->bundle->unspooled, &xfer->turn);
		spool_payload(xfer);
	}
	xfer->parked = true;
	bundle_resume(xfer->link->bundle);
}

static void finish(struct xfer *xfer)
{
	xfer->waiting = 0;
	xfer->moved = xfer->span.length;
	xfer_settle(xfer);
}

void lane_finish_incoming(struct lane *lane)
{
	struct xfer *xfer = lane->incoming;

	if (!xfer)
		return;
	lane_lose_incoming(lane);
	if (xfer->spool)
		xfer->role = XFER_EAGER;
	else
		finish(xfer);
}

void lane_lose_incoming(struct lane *lane)
{
	if (lane->incoming)
		lane->incoming->lane = NULL;
	lane_aim(lane, NULL, span_of(NULL, 0));
}

/* What has been read aside moves to the sink, and the rest goes there straight. */
static void redirect(struct xfer *xfer)
{
	struct lane *lane = xfer->lane;
	const uint32_t read = xfer->header.length - lane->payload_left;
	const struct span first = span_slice(xfer->span, 0, MIN_OF(read, xfer->span.length));

	span_write(&first, xfer->spool);
	lane_aim(lane, xfer,
	         span_slice(xfer->span, first.length, xfer->span.length - first.length));
	xfer->waiting = WAIT_ANSWER;
}

void sock_receive(struct xfer *xfer)
{
	xfer_begin(xfer->link, xfer);
	if (xfer->role == XFER_EAGER)
		span_write(&xfer->span, xfer->payload ? xfer->payload : xfer->spool);
	else if (xfer->lane)
		redirect(xfer);
	else
		xfer_fail(xfer, xfer->link->failure);
	drop_payload(xfer);
	if (!xfer->waiting)
		finish(xfer);
}

void sock_decline(struct xfer *xfer)
{
	if (xfer->role == XFER_RENDEZVOUS && xfer->lane)
		lane_lose_incoming(xfer->lane);
	drop_payload(xfer);
}

void sock_abort(struct xfer *xfer, int status)
{
	struct lane *lane = xfer->lane;

	xfer_fail(xfer, status);
	/* A stream has no abort, but either side can finish a frame without the caller's memory. */
	if (lane && lane->incoming == xfer)
		lane_lose_incoming(lane);
	else if (lane && lane->outgoing == xfer)
		lane_abort_outgoing(lane);
	xfer_dequeue(xfer);
	xfer->waiting = 0;
	xfer_settle(xfer);
}

void sock_release(struct xfer *xfer)
{
	struct link *link = xfer->link;

	sock_decline(xfer);
	if (xfer->allocated)
		free(xfer);
	else
		slab_give(&link->arrivals, xfer);
	if (--link->bundle->held == 0 && link->state == LINK_CLOSED)
		link_on_unused(link);
}
