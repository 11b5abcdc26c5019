/* What comes in: credits, the peer's requests, and its answers to ours. */
#include <errno.h>

#include "engine/link/internal.h"

static bool take_credits(struct link *link, uint32_t returned)
{
	struct link_credits *credits = &link->credits;
	const uint32_t total = credits->send + credits->kept + returned;

	if (UNLIKELY(total > link->terms.depth)) {
		link_violation(link, "it returned more credits than it had");
		return false;
	}
	link_note_lowest_credits(link);
	credits->kept = (uint16_t)MIN_OF(total, credits->noop_cost);
	credits->send = total - credits->kept;
	if (UNLIKELY(link_has_queued(link) || link_owes_noop(link) || link->keepalive_due))
		link_schedule(link);
	return true;
}

static bool spend_peer_credit(struct link *link)
{
	if (UNLIKELY(!link->credits.peer)) {
		link_violation(link, "it sent without a credit");
		return false;
	}
	link->credits.peer--;
	return true;
}

/*
 * Through routers, the far end's answers queue behind its requests, as on a stream. If both ends
 * withheld credits while their own answers wait, neither's could pass. Without memory they still
 * do.
 */
static COLD void make_room_for_routed(struct link *link)
{
	(void)slab_init(&link->routed_arrivals, link->most_held, link->arrivals.object_size);
}

static struct xfer *take_arrival(struct link *link, const struct lnet_header *header)
{
	struct xfer *xfer = slab_take(&link->arrivals);

	if (UNLIKELY(lnet_is_routed(header)) && !link->routed_arrivals.capacity)
		make_room_for_routed(link);
	if (UNLIKELY(!xfer)) {
		xfer = slab_take(&link->routed_arrivals);
		xfer->allocated = true;
	}
	return xfer;
}

struct xfer *link_hold(struct link *link, const struct lnet_header *header, const uint8_t *payload)
{
	struct xfer *xfer;

	if (link->bundle)
		return sock_hold(link, header, payload);
	/* The credit that the message spent stands for both of these. */
	xfer = take_arrival(link, header);
	xfer->header = *header;
	xfer->link = link;
	xfer->role = XFER_EAGER;
	xfer->holds_credit = true;
	if (payload && lnet_has_payload(header)) {
		xfer->payload = slab_take(&link->payloads);
		copy_bytes(xfer->payload, payload, header->length);
	}
	if (link_owes_noop(link))
		link_schedule(link);
	return xfer;
}

bool link_read_offer(struct link *link, const struct link_window *offer, const struct span *sink)
{
	const struct qp_window source = {.key = offer->key, .addr = offer->fragments[0].addr};

	return link->driver->data.read(link->qp, sink, source, NULL).bytes == (int32_t)sink->length;
}

/* A block of a few KiB is copied sooner than a transfer could be set up for it. */
static bool take_short_offer(struct link *link, const struct link_message *message)
{
	const struct link_note done = {.type = LINK_PUT_NAK,
	                               .cookie = message->cookie,
	                               .status = (int32_t)message->header.length};
	bool held = false;

	if (message->header.type != LNET_PUT || message->window.count != 1 ||
	    message->header.length - 1 >= QP_SHORT_READ || !link->driver->caps.reads_at_once ||
	    !link_running(link) || !list_empty(&link->moving) ||
	    !link_on_offer(link, message, &held))
		return false;
	if (!held)
		link_return_credit(link);
	LINK_COUNT(link, bytes_received, message->header.length);
	link_note(link, &done);
	return true;
}

static void take_request(struct link *link, const struct link_message *message)
{
	struct xfer *xfer;

	if (!spend_peer_credit(link) || take_short_offer(link, message))
		return;
	xfer = link_hold(link, &message->header, NULL);
	xfer->role = XFER_RENDEZVOUS;
	xfer->peer_cookie = message->cookie;
	xfer->offered = message->window.count;
	if (UNLIKELY(message->stray)) {
		link->worker->stats->dropped++;
		link_decline(xfer, 0);
		link_release(xfer);
		return;
	}
	if (xfer->offered && !xfer_set_remote(xfer, &message->window)) {
		link_release(xfer);
		link_violation(link, "it has more rendezvous open than its credits allow");
		return;
	}
	link_on_rendezvous(xfer);
}

static void take_put_ack(struct link *link, const struct link_message *message, struct xfer *xfer)
{
	if (!xfer) {
		link_note(link, &(struct link_note){.type = LINK_PUT_DONE,
		                                    .cookie = message->sink_cookie,
		                                    .status = -ECANCELED});
		return;
	}
	xfer->peer_cookie = message->sink_cookie;
	if (message->window.length > xfer->span.length || !xfer_set_remote(xfer, &message->window))
		xfer_fail(xfer, -EPROTO);
	xfer_start_moving(xfer, xfer->status ? 0 : message->window.length);
}

/* A peer's errno is only passed on where the API gives it a meaning. */
static int peer_failure(int32_t status)
{
	return status == -ENODATA || status == -EPROTO ? status : -ECANCELED;
}

static void take_completion(struct link *link, const struct link_message *message,
                            struct xfer *xfer)
{
	const uint32_t length = (uint32_t)message->status;

	if (message->status < 0) {
		xfer_fail(xfer, peer_failure(message->status));
	} else if (length > xfer->span.length ||
	           (message->type == LINK_PUT_DONE && length != xfer->span.length)) {
		xfer_fail(xfer, -EPROTO);
		link_violation(link, "it reported a length that it cannot have moved");
	} else if (message->type == LINK_PUT_NAK) {
		LINK_COUNT(link, bytes_sent, length);
	} else {
		LINK_COUNT(link, bytes_received, length);
	}
	xfer->moved = length;
	xfer_settle(xfer);
}

static void take_answer(struct link *link, const struct link_message *message)
{
	const enum cookie_kind kind = message->type == LINK_PUT_DONE   ? COOKIE_SINK
	                              : message->type == LINK_GET_DONE ? COOKIE_GET
	                                                               : COOKIE_SOURCE;
	struct xfer *xfer;

	if (!cookie_redeem(link, message->cookie, kind, &xfer)) {
		link_violation(link, "it answered with an unknown cookie");
		return;
	}
	if (kind == COOKIE_SINK)
		link_return_credit(link);
	else
		link->credits.reserved++;
	if (message->type == LINK_PUT_ACK)
		take_put_ack(link, message, xfer);
	else if (xfer)
		take_completion(link, message, xfer);
}

static void take_immediate(struct link *link, const struct link_message *message)
{
	if (!spend_peer_credit(link))
		return;
	LINK_COUNT(link, bytes_received, lnet_payload_length(&message->header));
	if (UNLIKELY(message->stray))
		link->worker->stats->dropped++;
	else if (link_on_immediate(link, &message->header, message->payload))
		return;
	link_return_credit(link);
}

void link_read(struct link *link, const uint8_t *bytes, uint32_t length)
{
	struct link_message message;
	const char *fault =
		codec_decode(&link->codec, bytes, length, &message, link->worker->fragments);

	link->heard = true;
	LINK_COUNT(link, messages_received, 1);
	if (!fault && message.window.count > link_most_fragments(link))
		fault = "it sent more fragments than were agreed";
	if (UNLIKELY(fault)) {
		link_violation(link, fault);
		return;
	}
	if (!take_credits(link, message.credits))
		return;
	if (message.type == LINK_IMMEDIATE)
		take_immediate(link, &message);
	else if (message.type == LINK_PUT_REQ || message.type == LINK_GET_REQ)
		take_request(link, &message);
	else if (message.type != LINK_NOOP)
		take_answer(link, &message);
	else if (link->credits.noop_cost && spend_peer_credit(link))
		link_return_credit(link);
}

NOINLINE void link_handle(struct link *link, const struct qp_event *event)
{
	if (LIKELY(event->type == QP_RECEIVED && link->state == LINK_OPEN))
		link_read(link, event->data, event->length);
	else
		link_handle_state(link, event);
}

/* False if the message's connection has gone, which ends it. */
static bool begin_rendezvous(struct xfer *xfer)
{
	xfer_begin(xfer->link, xfer);
	if (xfer->link->state != LINK_CLOSED)
		return true;
	xfer_fail(xfer, xfer->link->failure);
	xfer_settle(xfer);
	return false;
}

void link_park(struct xfer *xfer)
{
	/* Elsewhere it holds one credit of many. */
	if (xfer->link->bundle)
		sock_park(xfer);
}

bool link_peer_writes(const struct xfer *xfer)
{
	const struct link *link = xfer->link;

	return !link->bundle && xfer->role == XFER_RENDEZVOUS &&
	       !(xfer->offered && link->driver->caps.reads);
}

void link_receive(struct xfer *xfer)
{
	struct link *link = xfer->link;

	if (link->bundle) {
		sock_receive(xfer);
	} else if (xfer->role == XFER_EAGER) {
		xfer_begin(link, xfer);
		span_write(&xfer->span, xfer->payload);
		xfer->moved = xfer->span.length;
		xfer_settle(xfer);
	} else if (!begin_rendezvous(xfer)) {
		return;
	} else if (xfer->span.length == 0 || !link_peer_writes(xfer)) {
		xfer_start_moving(xfer, xfer->span.length);
	} else {
		xfer_enqueue(xfer, &link->sinks);
		link_schedule(link);
	}
}

void link_serve(struct xfer *xfer)
{
	if (xfer->role == XFER_EAGER) {
		xfer_drop_credit(xfer);
		xfer->header = lnet_answer(&xfer->header, xfer->span.length);
		link_send(xfer->link, xfer);
	} else if (begin_rendezvous(xfer)) {
		xfer_start_moving(xfer, xfer->span.length);
	}
}

void link_decline(struct xfer *xfer, int status)
{
	const bool get = xfer->header.type == LNET_GET;

	if (xfer->link->bundle) {
		sock_decline(xfer);
		return;
	}
	xfer_drop_credit(xfer);
	if (xfer->role == XFER_RENDEZVOUS)
		link_note(xfer->link,
		          &(struct link_note){.type = get ? LINK_GET_DONE : LINK_PUT_NAK,
		                              .cookie = xfer->peer_cookie,
		                              .status = get && !status ? -ENODATA : status});
}

void link_release(struct xfer *xfer)
{
	struct link *link = xfer->link;

	if (link->bundle) {
		sock_release(xfer);
		return;
	}
	xfer_drop_credit(xfer);
	slab_give(UNLIKELY(xfer->allocated) ? &link->routed_arrivals : &link->arrivals, xfer);
	if (UNLIKELY(link->credits.withheld)) {
		link->credits.withheld--;
		link_return_credit(link);
	}
	if (UNLIKELY(link->state == LINK_CLOSED) && !link_held(link))
		link_on_unused(link);
}
