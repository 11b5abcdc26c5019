/*
 * The short way for a small message: from the driver's buffer to its sink and its event, with
 * nothing kept. Whatever does not fit that way is held, and takes the long way through route.c.
 */
#include "engine/core/arrival.h"
#include "engine/core/entry.h"
#include "engine/core/op.h"

static NOINLINE bool hold(struct link *link, const struct lnet_header *header,
                          const uint8_t *payload)
{
	route_arrival(link_hold(link, header, payload));
	return true;
}

/* Returns whether the message had to be held. */
static NOINLINE bool acknowledge(struct link *link, const struct lnet_header *put,
                                 uint32_t accepted)
{
	const struct lnet_header ack = ack_for(put, accepted);
	const struct span nothing = span_of(NULL, 0);
	struct xfer *held;

	if (link_try_send(link, &ack, &nothing))
		return false;
	held = link_hold(link, put, NULL);
	link_decline(held, 0);
	arrival_acknowledge(arrival_init(held), accepted);
	return true;
}

static ALWAYS_INLINE bool take_put(struct conn *conn, const struct lnet_header *header,
                                   const uint8_t *payload)
{
	struct weft_worker *worker = conn->worker;
	struct entry *entry = match_find(&worker->matches, header, &conn->peer);
	struct weft_event event;
	struct claim claim;
	struct span sink;
	bool held = false;

	if (UNLIKELY(!entry || !match_measure(entry, header, &claim)))
		return hold(&conn->link, header, payload);
	match_consume(&worker->matches, entry, claim);
	sink = span_slice(entry->span, claim.offset, claim.length);
	span_write(&sink, payload);
	if (UNLIKELY(ack_wanted(header, entry)))
		held = acknowledge(&conn->link, header, claim.length);
	event = entry_event(entry, header, &conn->peer, claim);
	entry_emit(worker, entry, &event);
	return held;
}

static NOINLINE bool take_get(struct conn *conn, const struct lnet_header *header)
{
	struct weft_worker *worker = conn->worker;
	struct entry *entry = match_find(&worker->matches, header, &conn->peer);
	struct lnet_header reply = {.type = LNET_REPLY, .handle = header->handle};
	struct weft_event event;
	struct claim claim;
	struct span source;

	if (!entry || !match_measure(entry, header, &claim))
		return hold(&conn->link, header, NULL);
	source = span_slice(entry->span, claim.offset, claim.length);
	reply.length = claim.length;
	if (!link_try_send(&conn->link, &reply, &source))
		return hold(&conn->link, header, NULL);
	match_consume(&worker->matches, entry, claim);
	event = entry_event(entry, header, &conn->peer, claim);
	entry_emit(worker, entry, &event);
	return false;
}

static NOINLINE bool take_answer(struct conn *conn, const struct lnet_header *header,
                                 const uint8_t *payload)
{
	struct op *op = op_take_answer(conn->worker, header, &conn->peer);

	if (!op)
		return hold(&conn->link, header, payload);
	if (header->type == LNET_REPLY) {
		const struct span sink = span_slice(op->xfer.span, 0, header->length);

		span_write(&sink, payload);
	}
	op->delivery = WEFT_DELIVERED;
	op_settle(op);
	return false;
}

bool link_on_immediate(struct link *link, const struct lnet_header *header, const uint8_t *payload)
{
	struct conn *conn = conn_of_link(link);
	const bool may_emit = conn->worker->budget && !conn->worker->queued_events;

	if (LIKELY(header->type == LNET_PUT && may_emit))
		return take_put(conn, header, payload);
	if (header->type == LNET_ACK || header->type == LNET_REPLY)
		return take_answer(conn, header, payload);
	return may_emit ? take_get(conn, header) : hold(link, header, payload);
}
