/* Sending on a credit link. The order is control messages, answers, requests, and last a NOOP. */
#include <errno.h>

#include "engine/link/credit/fast_path.h"

static uint8_t *reserve(struct credit_link *link, const struct link_message *message)
{
	return credit_reserve(link, codec_size(&link->codec, message));
}

static void commit(struct credit_link *link, uint8_t *to, struct link_message *message)
{
	const uint32_t length = codec_size(&link->codec, message);

	message->credits = credit_take_owed(link);
	codec_encode(&link->codec, to, message);
	codec_seal(&link->codec, to, length);
	credit_commit(link, length);
}

static bool emit(struct credit_link *link, struct link_message *message)
{
	uint8_t *to = reserve(link, message);

	if (to)
		commit(link, to, message);
	return to;
}

static bool emit_control(struct credit_link *link, const struct control_msg *control)
{
	const struct link_fragment sink = {control->window.addr, (uint32_t)control->status};
	struct link_message message = {.type = control->type,
	                               .status = control->status,
	                               .cookie = control->cookie,
	                               .sink_cookie = control->sink_cookie,
	                               .window = {.key = control->window.key,
	                                          .fragments = &sink,
	                                          .count = 1,
	                                          .length = sink.length}};

	return emit(link, &message);
}

/* Each side has at most `depth` rendezvous open, and each has one control message at a time. */
static uint32_t control_capacity(const struct credit_link *link)
{
	return link->cookies.capacity;
}

void credit_send_control(struct credit_link *link, const struct control_msg *control)
{
	if (link->base.state > LINK_OPEN || (!link->control_count && emit_control(link, control)))
		return;
	if (link->control_count == control_capacity(link)) {
		link_violation(&link->base, "it has more rendezvous open than its credits allow");
		return;
	}
	link->controls[(link->first_control + link->control_count++) % control_capacity(link)] =
		*control;
}

static void send_queued_controls(struct credit_link *link)
{
	while (link->control_count && emit_control(link, &link->controls[link->first_control])) {
		link->control_count--;
		link->first_control = (link->first_control + 1) % control_capacity(link);
	}
}

static bool start_eager(struct credit_link *link, struct xfer *xfer)
{
	const struct span payload = xfer_payload(xfer);

	if (!credit_emit_immediate(link, &xfer->header, &payload))
		return false;
	xfer->sent = true;
	xfer->moved = payload.length;
	return true;
}

static bool start_rendezvous(struct credit_link *link, struct xfer *xfer, enum link_type type)
{
	struct credit_xfer *priv = credit_xfer_of(xfer);
	const struct link_fragment ours = {priv->window.addr, xfer->span.length};
	struct link_message message = {.type = (uint8_t)type,
	                               .header = xfer->header,
	                               .window = {.key = priv->window.key,
	                                          .fragments = &ours,
	                                          .count = priv->exposed,
	                                          .length = ours.length}};
	uint8_t *to = reserve(link, &message);

	if (!to)
		return false;
	link->credits.send--;
	link->credits.reserved--;
	message.cookie = cookie_issue(xfer, type == LINK_GET_REQ ? COOKIE_GET : COOKIE_SOURCE);
	commit(link, to, &message);
	xfer->sent = true;
	return true;
}

/*
 * Choose between IMMEDIATE and rendezvous, and send the transfer's first message. Returns false if
 * the transfer must wait for a credit, for room or for its sink.
 */
static bool start(struct credit_link *link, struct xfer *xfer)
{
	const struct lnet_header *header = &xfer->header;
	const bool fits = header->length + codec_route_bytes(&link->codec, header) <=
	                  link->base.ours.max_message - link->codec.header_bytes;

	if (!link->credits.send || !link->send_room)
		return false;
	if (header->type == LNET_ACK || (header->length <= link->short_length && fits) ||
	    (header->type == LNET_GET && !link_get_is_direct(xfer)))
		return start_eager(link, xfer);
	if (header->type != LNET_GET) {
		if (!(link->credits.reserved && xfer_offer(xfer)) && fits)
			return start_eager(link, xfer);
		return link->credits.reserved && start_rendezvous(link, xfer, LINK_PUT_REQ);
	}
	if (!link->credits.reserved)
		return false;
	switch (xfer_prepare_sink(xfer)) {
	case PREPARED:
		return start_rendezvous(link, xfer, LINK_GET_REQ);
	case PREPARE_FAILED:
		return true;
	default:
		return false;
	}
}

/*
 * Send queued messages. No request starts while an answer waits. That bounds the answers that two
 * saturated sides can owe each other, so neither withholds the other's credits forever.
 */
static void send_queued(struct credit_link *link)
{
	for (;;) {
		struct list *queue = list_empty(&link->answers) ? &link->requests : &link->answers;
		struct xfer *xfer;

		if (list_empty(queue))
			return;
		xfer = LIST_FIRST_OF(queue, struct xfer, queue_node);
		if (!start(link, xfer))
			return;
		xfer_dequeue(xfer);
		xfer_settle(xfer);
	}
}

void credit_send(struct link *base, struct xfer *xfer)
{
	struct credit_link *link = credit_link_of(base);
	const bool request = xfer->header.type == LNET_PUT || xfer->header.type == LNET_GET;
	const bool first = list_empty(&link->answers) && (!request || list_empty(&link->requests));

	/* An operation is reused, and its last transfer may have been on another type of link. */
	memset(xfer->priv, 0, offsetof(struct credit_xfer, cookie));
	xfer_begin(base, xfer);
	xfer->role = XFER_OUTGOING;
	if (base->state == LINK_CLOSED) {
		xfer_fail(xfer, base->failure);
	} else if (!first || !start(link, xfer)) {
		LINK_COUNT(base, credit_stalls, 1);
		xfer_enqueue(xfer, request ? &link->requests : &link->answers);
	}
	xfer_settle(xfer);
}

bool credit_try_send(struct link *base, const struct lnet_header *header,
                     const struct span *payload)
{
	return credit_send_short(credit_link_of(base), header, payload);
}

static bool may_send_noop(const struct credit_link *link)
{
	const struct credits *credits = &link->credits;
	const uint32_t until_older_ends = link->noop_ends[0] - link->sends_completed;

	/*
	 * In version 0x11 the last credit may pay only for a NOOP that returns credits. Otherwise
	 * both sides could run out for good.
	 */
	if (credits->noop_cost)
		return credits->send || (credits->kept && credits->owed);
	/*
	 * The peer reserves two receives for NOOPs, so the second-to-last NOOP must have completed.
	 */
	return until_older_ends == 0 || until_older_ends > link->concurrent_sends;
}

static void send_noop(struct credit_link *link)
{
	struct credits *credits = &link->credits;
	struct link_message noop = {.type = LINK_NOOP};

	if (!may_send_noop(link) || !emit(link, &noop))
		return;
	if (credits->send)
		credits->send -= credits->noop_cost;
	else
		credits->kept = 0;
	link->noop_ends[0] = link->noop_ends[1];
	link->noop_ends[1] = link->sends_posted;
	link->keepalive_due = false;
	link->base.worker->stats->noops_sent++;
}

void credit_send_keepalive(struct credit_link *link)
{
	link->keepalive_due = true;
	if (!link->base.paused) {
		link_schedule(&link->base);
		return;
	}
	/* A paused link has no send room, so allow one SEND just for this keepalive. */
	link->send_room = link->sends_posted == link->sends_completed;
	send_noop(link);
	link->send_room = 0;
}

void credit_progress(struct link *base)
{
	struct credit_link *link = credit_link_of(base);

	send_queued_controls(link);
	credit_expose_sinks(link);
	send_queued(link);
	credit_move(link);
	if (credit_owes_noop(link) || (link->keepalive_due && !link->tx_seen))
		send_noop(link);
}
