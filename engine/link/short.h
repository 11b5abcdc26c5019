/* The link's way for short messages, which is inlined into the layer above. */
#ifndef WEFT_LINK_SHORT_H
#define WEFT_LINK_SHORT_H

#include "engine/link/codec.h"
#include "engine/link/sock/sock.h"

static inline void link_schedule(struct link *link)
{
	list_enlist(&link->worker->scheduled, &link->scheduled);
}

static inline bool link_has_queued(const struct link *link)
{
	return !list_empty(&link->answers) || !list_empty(&link->requests);
}

static inline bool link_owes_noop(const struct link *link)
{
	const struct link_credits *credits = &link->credits;

	/* With the rest of its credits held here, the peer would never reach the mark. */
	return credits->owed >= credits->high_water ||
	       (credits->peer <= credits->noop_cost && credits->owed > credits->noop_cost);
}

static inline uint8_t link_take_owed(struct link *link)
{
	const uint32_t owed = link->credits.owed;

	link->credits.peer += owed;
	link->credits.owed = 0;
	return (uint8_t)owed;
}

/* Where to write a message, or NULL. link_commit() is the next call. */
static ALWAYS_INLINE uint8_t *link_reserve(struct link *link, uint32_t length)
{
	if (UNLIKELY(!link->send_room))
		return NULL;
	return qp_can_stage(link->qp, length) ? link->qp->stage.next->bytes
	                                      : link->driver->data.reserve(link->qp, length);
}

static ALWAYS_INLINE void link_count_sent(struct link *link)
{
	link->spoke = true;
	LINK_COUNT(link, messages_sent, 1);
}

static ALWAYS_INLINE void link_commit(struct link *link, uint32_t length)
{
	if (qp_can_stage(link->qp, length))
		qp_stage(link->qp, length);
	else
		link->driver->data.commit(link->qp, length);
	link_count_sent(link);
	if (!link->driver->caps.sends_complete_at_once) {
		link->sends_posted++;
		link->send_room--;
	}
}

/* An IMMEDIATE, whatever is queued. False if it lacks a credit or room. */
static ALWAYS_INLINE bool link_emit_immediate(struct link *link, const struct lnet_header *header,
                                              const struct span *payload)
{
	const uint32_t start = link->codec.header_bytes;
	const uint32_t route = codec_route_bytes(&link->codec, header);
	const uint32_t length = start + payload->length + route;
	uint8_t *to = LIKELY(link->credits.send) ? link_reserve(link, length) : NULL;

	if (UNLIKELY(!to))
		return false;
	link->credits.send--;
	codec_encode_immediate(&link->codec, to, link_take_owed(link), length, header);
	span_read(to + start, payload);
	if (UNLIKELY(route))
		compact_encode_route(to, length - route, &link->codec.lnet, header);
	codec_seal(&link->codec, to, length);
	link_commit(link, length);
	LINK_COUNT(link, bytes_sent, payload->length);
	return true;
}

/* Send a short message now, with no transfer to track, unless it would have to wait its turn. */
static ALWAYS_INLINE bool link_try_send(struct link *link, const struct lnet_header *header,
                                        const struct span *payload)
{
	const bool request = header->type == LNET_PUT || header->type == LNET_GET;

	return LIKELY(payload->length <= link->short_length && list_empty(&link->answers) &&
	              (!request || list_empty(&link->requests))) &&
	       link_emit_immediate(link, header, payload);
}

/* The same on any link. It is apart because a call makes the compiler keep @p header in memory. */
static ALWAYS_INLINE bool link_try_send_any(struct link *link, const struct lnet_header *header,
                                            const struct span *payload)
{
	return link->bundle ? sock_try_send(link, header, payload)
	                    : link_try_send(link, header, payload);
}

static ALWAYS_INLINE bool is_a_word_or_two(uint64_t length)
{
	return length >= 8 && length <= 16;
}

/*
 * A PUT of a word or two goes into the driver's stage without a single call. Drivers that lend one
 * complete sends at once, and their slots are too short for any encoding but the compact.
 */
static ALWAYS_INLINE bool link_burst_takes(const struct qp *qp, uint64_t length)
{
	return qp->stage.next != qp->stage.end && is_a_word_or_two(length);
}

/* When a burst has filled the stage. Whether link_burst_takes() holds again. */
static inline bool link_renew_stage(const struct link *link, uint64_t length)
{
	struct qp *qp = link->qp;

	return qp->stage.next && is_a_word_or_two(length) &&
	       link->driver->data.reserve(qp, QP_SLOT_BYTES) && link_burst_takes(qp, length);
}

static ALWAYS_INLINE bool link_can_stage(const struct link *link, uint64_t length)
{
	return link_burst_takes(link->qp, length) && link->credits.send && link->send_room &&
	       !link_has_queued(link);
}

static ALWAYS_INLINE void link_fill_slot(struct qp *qp, uint8_t credits,
                                         const struct lnet_header *header, const uint8_t *payload)
{
	uint8_t *to = qp->stage.next->bytes;

	compact_encode_header(to, LINK_IMMEDIATE, credits, header);
	copy_bytes(to + COMPACT_HEADER_BYTES, payload, header->length);
	qp_stage(qp, COMPACT_HEADER_BYTES + header->length);
}

static ALWAYS_INLINE void link_stage(struct link *link, const struct lnet_header *header,
                                     const uint8_t *payload)
{
	link_fill_slot(link->qp, link_take_owed(link), header, payload);
	link->credits.send--;
	link_count_sent(link);
	LINK_COUNT(link, bytes_sent, header->length);
}

static ALWAYS_INLINE bool link_is_plain_o2ib(const struct link *link)
{
	/* link_commit_in_burst() adds no checksum, and counts every send as unfinished. */
	return link->codec.is_o2ib && !link->codec.checksum &&
	       !link->driver->caps.sends_complete_at_once;
}

static ALWAYS_INLINE bool link_can_burst(const struct link *link, uint64_t length)
{
	return link_can_stage(link, length) || (link_is_plain_o2ib(link) && !link_has_queued(link));
}

/* A shorter PUT of a burst may go through the next two calls in place of link_fill_slot(). */
static inline uint32_t link_burst_bound(const struct link *link)
{
	return link_is_plain_o2ib(link) ? link->short_length + 1 : 0;
}

static ALWAYS_INLINE uint8_t *link_reserve_in_burst(struct link *link, uint32_t length)
{
	if (UNLIKELY(!link->send_room))
		return NULL;
	return link->driver->data.reserve(link->qp, O2IB_HEADER_BYTES + length);
}

static ALWAYS_INLINE void link_commit_in_burst(struct link *link, uint8_t *to,
                                               const struct lnet_header *header,
                                               const uint8_t *payload)
{
	const uint32_t length = O2IB_HEADER_BYTES + header->length;

	o2ib_encode_header(to, &link->codec.o2ib, LINK_IMMEDIATE, 0, length, header);
	copy_bytes(to + O2IB_HEADER_BYTES, payload, header->length);
	link->sends_posted++;
	link->send_room--;
	link->driver->data.commit(link->qp, length);
}

/* After link_can_burst(): take the credits for up to @p most PUTs. */
static inline uint32_t link_begin_burst(struct link *link, uint32_t most)
{
	const uint32_t count = MIN_OF(most, link->credits.send);

	link->credits.send -= count;
	LINK_COUNT(link, messages_sent, count);
	return count;
}

static inline void link_end_burst(struct link *link, uint32_t unused, uint64_t bytes)
{
	link->credits.send += unused;
	LINK_COUNT(link, messages_sent, -(uint64_t)unused);
	LINK_COUNT(link, bytes_sent, bytes);
	if (link_has_queued(link))
		link_schedule(link);
}

/*
 * Whether a received message is a PUT that wants no ACK and needs nothing of the link but
 * link_take_returned() and link_count_taken(). This changes nothing, so any message can go to
 * link_handle() instead.
 */
static ALWAYS_INLINE bool link_peek_put(const struct link *link, const struct qp_event *event,
                                        struct short_put *put)
{
	return link->state == LINK_OPEN && link->credits.peer &&
	       codec_peek_put(&link->codec, event->data, event->length, put) &&
	       (!put->credits || link->credits.send + put->credits <= link->terms.depth);
}

/* For @p count messages that were not held: their credits are owed again at once. */
static ALWAYS_INLINE void link_count_taken(struct link *link, uint32_t count, uint64_t bytes)
{
	link->heard = true;
	LINK_COUNT(link, messages_received, count);
	LINK_COUNT(link, bytes_received, bytes);
	link->credits.peer -= count;
	link->credits.owed += count;
	if (UNLIKELY(link_owes_noop(link)))
		link_schedule(link);
}

/* Credits only fall until some come back, so that is the one time to look. */
static ALWAYS_INLINE void link_note_lowest_credits(struct link *link)
{
	if (COUNTING && UNLIKELY(link->credits.send < link->lowest_credits))
		link->lowest_credits = link->credits.send;
}

static ALWAYS_INLINE void link_take_returned(struct link *link, uint32_t credits)
{
	link_note_lowest_credits(link);
	link->credits.send += credits;
	if (UNLIKELY(link_has_queued(link)) && credits)
		link_schedule(link);
}

/* Like link_peek_put(), for a run of slots that link_count_taken() will settle together. */
static ALWAYS_INLINE bool link_peek_slot(const struct link *link, const struct qp_slot *slot,
                                         struct short_put *put)
{
	return link->state == LINK_OPEN &&
	       compact_peek_put(slot->bytes, qp_slot_length(slot), put) && !put->credits;
}

#endif
