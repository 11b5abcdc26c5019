/* Receiving on a credit link: returned credits, the peer's requests, and its answers to ours. */
#include <errno.h>

#include "engine/link/credit/fast_path.h"

static bool add_send_credits(struct credit_link *link, uint32_t returned)
{
	struct credits *credits = &link->credits;
	const uint32_t total = credits->send + credits->kept + returned;

	if (UNLIKELY(total > link->base.terms.depth)) {
		link_violation(&link->base, "it returned more credits than it had");
		return false;
	}
	credit_track_lowest(link);
	credits->kept = (uint16_t)MIN_OF(total, credits->noop_cost);
	credits->send = total - credits->kept;
	if (UNLIKELY(credit_has_queued(link) || credit_owes_noop(link) || link->keepalive_due))
		link_schedule(&link->base);
	return true;
}

static bool spend_peer_credit(struct credit_link *link)
{
	if (UNLIKELY(!link->credits.peer)) {
		link_violation(&link->base, "it sent without a credit");
		return false;
	}
	link->credits.peer--;
	return true;
}

/*
 * Allow more held messages once routed ones arrive. Through a router, the far end's answers queue
 * behind its requests. If both ends withheld credits while their own answers waited, they would
 * deadlock. If this allocation fails, the link goes on with its normal limit.
 */
static COLD void init_routed_rx_slab(struct credit_link *link)
{
	(void)slab_init(&link->routed_rx_slab, link->max_held, link->rx_slab.object_size);
}

static struct xfer *alloc_rx(struct credit_link *link, const struct lnet_header *header)
{
	struct xfer *xfer = slab_take(&link->rx_slab);

	if (UNLIKELY(lnet_is_routed(header)) && !link->routed_rx_slab.capacity)
		init_routed_rx_slab(link);
	if (UNLIKELY(!xfer)) {
		xfer = slab_take(&link->routed_rx_slab);
		xfer->overflow = true;
	}
	return xfer;
}

struct xfer *credit_hold_rx(struct link *base, const struct lnet_header *header,
                            const uint8_t *payload)
{
	struct credit_link *link = credit_link_of(base);
	/* The credit that the message spent guarantees a free rx and a free payload buffer. */
	struct xfer *xfer = alloc_rx(link, header);
	struct credit_xfer *priv = credit_xfer_of(xfer);

	priv->payload = xfer_hold(base, xfer, header, payload, &link->payloads);
	priv->holds_credit = true;
	if (credit_owes_noop(link))
		link_schedule(base);
	return xfer;
}

/*
 * Let the engine READ a short offered PUT at once. Copying a few KiB takes less time than setting
 * up a transfer. Returns false if the PUT must take the general path.
 */
static bool read_short_offer(struct credit_link *link, const struct link_message *message)
{
	const struct control_msg done = {.type = LINK_PUT_NAK,
	                                 .cookie = message->cookie,
	                                 .status = (int32_t)message->header.length};
	bool held = false;

	if (message->header.type != LNET_PUT || message->window.count != 1 ||
	    message->header.length - 1 >= QP_SHORT_READ || !link->driver->caps.reads_at_once ||
	    !link_running(&link->base) || !list_empty(&link->moving) ||
	    !link->base.worker->up.offer(&link->base, &message->header, &message->window, &held))
		return false;
	if (!held)
		credit_return(link);
	LINK_COUNT(&link->base, bytes_received, message->header.length);
	credit_send_control(link, &done);
	return true;
}

static void handle_request(struct credit_link *link, const struct link_message *message)
{
	struct xfer *xfer;

	if (!spend_peer_credit(link) || read_short_offer(link, message))
		return;
	xfer = credit_hold_rx(&link->base, &message->header, NULL);
	xfer->role = XFER_RENDEZVOUS;
	credit_xfer_of(xfer)->peer_cookie = message->cookie;
	credit_xfer_of(xfer)->offered = message->window.count;
	if (UNLIKELY(message->stray)) {
		link->base.worker->stats->dropped++;
		credit_decline(xfer, 0);
		link_release(xfer);
		return;
	}
	if (credit_xfer_of(xfer)->offered && !xfer_set_remote(xfer, &message->window)) {
		link_release(xfer);
		link_violation(&link->base, "it has more rendezvous open than its credits allow");
		return;
	}
	link->base.worker->up.rendezvous(xfer);
}

static void handle_put_ack(struct credit_link *link, const struct link_message *message,
                           struct xfer *xfer)
{
	if (!xfer) {
		credit_send_control(link, &(struct control_msg){.type = LINK_PUT_DONE,
		                                                .cookie = message->sink_cookie,
		                                                .status = -ECANCELED});
		return;
	}
	credit_xfer_of(xfer)->peer_cookie = message->sink_cookie;
	if (message->window.length > xfer->span.length || !xfer_set_remote(xfer, &message->window))
		xfer_fail(xfer, -EPROTO);
	xfer_start_moving(xfer, xfer->status ? 0 : message->window.length);
}

/* Translate a peer's errno. Only those that weft's API documents reach the application. */
static int peer_failure(int32_t status)
{
	return status == -ENODATA || status == -EPROTO ? status : -ECANCELED;
}

static void handle_completion(struct credit_link *link, const struct link_message *message,
                              struct xfer *xfer)
{
	const uint32_t length = (uint32_t)message->status;

	if (message->status < 0) {
		xfer_fail(xfer, peer_failure(message->status));
	} else if (length > xfer->span.length ||
	           (message->type == LINK_PUT_DONE && length != xfer->span.length)) {
		xfer_fail(xfer, -EPROTO);
		link_violation(&link->base, "it reported a length that it cannot have moved");
	} else if (message->type == LINK_PUT_NAK) {
		LINK_COUNT(&link->base, bytes_sent, length);
	} else {
		LINK_COUNT(&link->base, bytes_received, length);
	}
	xfer->moved = length;
	xfer_settle(xfer);
}

static void handle_answer(struct credit_link *link, const struct link_message *message)
{
	const enum cookie_kind kind = message->type == LINK_PUT_DONE   ? COOKIE_SINK
	                              : message->type == LINK_GET_DONE ? COOKIE_GET
	                                                               : COOKIE_SOURCE;
	struct xfer *xfer;

	if (!cookie_redeem(link, message->cookie, kind, &xfer)) {
		link_violation(&link->base, "it answered with an unknown cookie");
		return;
	}
	if (kind == COOKIE_SINK)
		credit_return(link);
	else
		link->credits.reserved++;
	if (message->type == LINK_PUT_ACK)
		handle_put_ack(link, message, xfer);
	else if (xfer)
		handle_completion(link, message, xfer);
}

static void handle_immediate(struct credit_link *link, const struct link_message *message)
{
	if (!spend_peer_credit(link))
		return;
	LINK_COUNT(&link->base, bytes_received, lnet_payload_length(&message->header));
	if (UNLIKELY(message->stray))
		link->base.worker->stats->dropped++;
	else if (link->base.worker->up.eager(&link->base, &message->header, message->payload))
		return;
	credit_return(link);
}

void credit_read(struct credit_link *link, const uint8_t *bytes, uint32_t length)
{
	struct link_fragment fragments[LINK_MAX_FRAGMENTS];
	struct link_message message;
	const char *fault = codec_decode(&link->codec, bytes, length, &message, fragments);

	link->base.rx_seen = true;
	LINK_COUNT(&link->base, messages_received, 1);
	if (!fault && message.window.count > credit_max_fragments(link))
		fault = "it sent more fragments than were agreed";
	if (UNLIKELY(fault)) {
		link_violation(&link->base, fault);
		return;
	}
	if (!add_send_credits(link, message.credits))
		return;
	if (message.type == LINK_IMMEDIATE)
		handle_immediate(link, &message);
	else if (message.type == LINK_PUT_REQ || message.type == LINK_GET_REQ)
		handle_request(link, &message);
	else if (message.type != LINK_NOOP)
		handle_answer(link, &message);
	else if (link->credits.noop_cost && spend_peer_credit(link))
		credit_return(link);
}

void credit_handle(struct link *base, const struct qp_event *event)
{
	struct credit_link *link = credit_link_of(base);

	if (LIKELY(event->type == QP_RECEIVED && base->state == LINK_OPEN))
		credit_read(link, event->data, event->length);
	else
		credit_handle_state(link, event);
}

/* Start the transfer of a held rendezvous. If the link has closed, fail it and return false. */
static bool begin_rendezvous(struct xfer *xfer)
{
	xfer_begin(xfer->link, xfer);
	credit_xfer_of(xfer)->reported = false;
	if (xfer->link->state != LINK_CLOSED)
		return true;
	xfer_fail(xfer, xfer->link->failure);
	xfer_settle(xfer);
	return false;
}

bool credit_peer_writes(const struct xfer *xfer)
{
	const struct credit_link *link = credit_link_of(xfer->link);

	return xfer->role == XFER_RENDEZVOUS &&
	       !(credit_xfer_of(xfer)->offered && link->driver->caps.reads);
}

void credit_receive(struct xfer *xfer)
{
	struct credit_link *link = credit_link_of(xfer->link);

	if (xfer->role == XFER_EAGER) {
		xfer_begin(&link->base, xfer);
		span_write(&xfer->span, credit_xfer_of(xfer)->payload);
		xfer->moved = xfer->span.length;
		xfer_settle(xfer);
	} else if (!begin_rendezvous(xfer)) {
		return;
	} else if (xfer->span.length == 0 || !credit_peer_writes(xfer)) {
		xfer_start_moving(xfer, xfer->span.length);
	} else {
		xfer_enqueue(xfer, &link->sinks);
		link_schedule(&link->base);
	}
}

void credit_serve(struct xfer *xfer)
{
	if (begin_rendezvous(xfer))
		xfer_start_moving(xfer, xfer->span.length);
}

void credit_decline(struct xfer *xfer, int status)
{
	const bool get = xfer->header.type == LNET_GET;

	xfer_drop_credit(xfer);
	if (xfer->role == XFER_RENDEZVOUS)
		credit_send_control(
			credit_link_of(xfer->link),
			&(struct control_msg){.type = get ? LINK_GET_DONE : LINK_PUT_NAK,
		                              .cookie = credit_xfer_of(xfer)->peer_cookie,
		                              .status = get && !status ? -ENODATA : status});
}

void credit_release(struct xfer *xfer)
{
	struct credit_link *link = credit_link_of(xfer->link);

	xfer_drop_credit(xfer);
	slab_give(UNLIKELY(xfer->overflow) ? &link->routed_rx_slab : &link->rx_slab, xfer);
	if (UNLIKELY(link->credits.withheld)) {
		link->credits.withheld--;
		credit_return(link);
	}
}
