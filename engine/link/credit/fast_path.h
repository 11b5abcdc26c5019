/* The link's way for short messages, which is inlined into the layer above. */
#ifndef WEFT_LINK_CREDIT_FAST_PATH_H
#define WEFT_LINK_CREDIT_FAST_PATH_H

#include "engine/link/credit/credit.h"

static inline uint8_t credit_take_owed(struct credit_link *link)
{
	const uint32_t owed = link->credits.owed;

	link->credits.peer += owed;
	link->credits.owed = 0;
	return (uint8_t)owed;
}

/* Where to write a message, or NULL. credit_commit() is the next call. */
static ALWAYS_INLINE uint8_t *credit_reserve(struct credit_link *link, uint32_t length)
{
	if (UNLIKELY(!link->send_room))
		return NULL;
	return qp_can_stage(link->qp, length) ? link->qp->stage.next->bytes
	                                      : link->driver->data.reserve(link->qp, length);
}

static ALWAYS_INLINE void credit_count_sent(struct credit_link *link)
{
	link->tx_seen = true;
	LINK_COUNT(&link->base, messages_sent, 1);
}

static ALWAYS_INLINE void credit_commit(struct credit_link *link, uint32_t length)
{
	if (qp_can_stage(link->qp, length))
		qp_stage(link->qp, length);
	else
		link->driver->data.commit(link->qp, length);
	credit_count_sent(link);
	if (!link->driver->caps.sends_complete_at_once) {
		link->sends_posted++;
		link->send_room--;
	}
}

/* An IMMEDIATE, whatever is queued. False if it lacks a credit or room. */
static ALWAYS_INLINE bool credit_emit_immediate(struct credit_link *link,
                                                const struct lnet_header *header,
                                                const struct span *payload)
{
	const uint32_t start = link->codec.header_bytes;
	const uint32_t route = codec_route_bytes(&link->codec, header);
	const uint32_t length = start + payload->length + route;
	uint8_t *to = LIKELY(link->credits.send) ? credit_reserve(link, length) : NULL;

	if (UNLIKELY(!to))
		return false;
	link->credits.send--;
	codec_encode_immediate(&link->codec, to, credit_take_owed(link), length, header);
	span_read(to + start, payload);
	if (UNLIKELY(route))
		compact_encode_route(to, length - route, &link->codec.lnet, header);
	codec_seal(&link->codec, to, length);
	credit_commit(link, length);
	LINK_COUNT(&link->base, bytes_sent, payload->length);
	return true;
}

/* Send a short message now, with no transfer to track, unless it would have to wait its turn. */
static ALWAYS_INLINE bool credit_send_short(struct credit_link *link,
                                            const struct lnet_header *header,
                                            const struct span *payload)
{
	const bool request = header->type == LNET_PUT || header->type == LNET_GET;

	return LIKELY(payload->length <= link->short_length && list_empty(&link->answers) &&
	              (!request || list_empty(&link->requests))) &&
	       credit_emit_immediate(link, header, payload);
}

static ALWAYS_INLINE bool is_a_word_or_two(uint64_t length)
{
	return length >= 8 && length <= 16;
}

/*
 * A PUT of a word or two goes into the driver's stage without a single call. Drivers that lend one
 * complete sends at once, and their slots are too short for any encoding but the compact.
 */
static ALWAYS_INLINE bool credit_burst_takes(const struct qp *qp, uint64_t length)
{
	return qp->stage.next != qp->stage.end && is_a_word_or_two(length);
}

/* When a burst has filled the stage. Whether credit_burst_takes() holds again. */
static inline bool credit_renew_stage(const struct credit_link *link, uint64_t length)
{
	struct qp *qp = link->qp;

	return qp->stage.next && is_a_word_or_two(length) &&
	       link->driver->data.reserve(qp, QP_SLOT_BYTES) && credit_burst_takes(qp, length);
}

static ALWAYS_INLINE bool credit_can_stage(const struct credit_link *link, uint64_t length)
{
	return credit_burst_takes(link->qp, length) && link->credits.send && link->send_room &&
	       !credit_has_queued(link);
}

static ALWAYS_INLINE void credit_fill_slot(struct qp *qp, uint8_t credits,
                                           const struct lnet_header *header, const uint8_t *payload)
{
	uint8_t *to = qp->stage.next->bytes;

	compact_encode_header(to, LINK_IMMEDIATE, credits, header);
	copy_bytes(to + COMPACT_HEADER_BYTES, payload, header->length);
	qp_stage(qp, COMPACT_HEADER_BYTES + header->length);
}

static ALWAYS_INLINE void credit_stage(struct credit_link *link, const struct lnet_header *header,
                                       const uint8_t *payload)
{
	credit_fill_slot(link->qp, credit_take_owed(link), header, payload);
	link->credits.send--;
	credit_count_sent(link);
	LINK_COUNT(&link->base, bytes_sent, header->length);
}

static ALWAYS_INLINE bool credit_is_plain_o2ib(const struct credit_link *link)
{
	/* credit_commit_in_burst() adds no checksum, and counts every send as unfinished. */
	return link->codec.is_o2ib && !link->codec.checksum &&
	       !link->driver->caps.sends_complete_at_once;
}

static ALWAYS_INLINE bool credit_can_burst(const struct credit_link *link, uint64_t length)
{
	return credit_can_stage(link, length) ||
	       (credit_is_plain_o2ib(link) && !credit_has_queued(link));
}

/* A shorter PUT of a burst may go through the next two calls in place of credit_fill_slot(). */
static inline uint32_t credit_burst_bound(const struct credit_link *link)
{
	return credit_is_plain_o2ib(link) ? link->short_length + 1 : 0;
}

static ALWAYS_INLINE uint8_t *credit_reserve_in_burst(struct credit_link *link, uint32_t length)
{
	if (UNLIKELY(!link->send_room))
		return NULL;
	return link->driver->data.reserve(link->qp, O2IB_HEADER_BYTES + length);
}

static ALWAYS_INLINE void credit_commit_in_burst(struct credit_link *link, uint8_t *to,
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

/* After credit_can_burst(): take the credits for up to @p most PUTs. */
static inline uint32_t credit_begin_burst(struct credit_link *link, uint32_t most)
{
	const uint32_t count = MIN_OF(most, link->credits.send);

	link->credits.send -= count;
	LINK_COUNT(&link->base, messages_sent, count);
	return count;
}

static inline void credit_end_burst(struct credit_link *link, uint32_t unused, uint64_t bytes)
{
	link->credits.send += unused;
	LINK_COUNT(&link->base, messages_sent, -(uint64_t)unused);
	LINK_COUNT(&link->base, bytes_sent, bytes);
	if (credit_has_queued(link))
		link_schedule(&link->base);
}

/*
 * Whether a received message is a PUT that wants no ACK and needs nothing of the link but
 * credit_take_returned() and credit_count_taken(). This changes nothing, so any message can go to
 * credit_handle() instead.
 */
static ALWAYS_INLINE bool credit_peek_put(const struct credit_link *link,
                                          const struct qp_event *event, struct short_put *put)
{
	return link->base.state == LINK_OPEN && link->credits.peer &&
	       codec_peek_put(&link->codec, event->data, event->length, put) &&
	       (!put->credits || link->credits.send + put->credits <= link->base.terms.depth);
}

/* Within link_upcalls.offer(). On false the sink is undefined, and the general path will say why.
 */
static inline bool credit_read_offer(struct credit_link *link, const struct link_window *offer,
                                     const struct span *sink)
{
	const struct qp_window source = {.key = offer->key, .addr = offer->fragments[0].addr};

	return link->driver->data.read(link->qp, sink, source, NULL).bytes == (int32_t)sink->length;
}

/* For @p count messages that were not held: their credits are owed again at once. */
static ALWAYS_INLINE void credit_count_taken(struct credit_link *link, uint32_t count,
                                             uint64_t bytes)
{
	link->base.rx_seen = true;
	LINK_COUNT(&link->base, messages_received, count);
	LINK_COUNT(&link->base, bytes_received, bytes);
	link->credits.peer -= count;
	link->credits.owed += count;
	if (UNLIKELY(credit_owes_noop(link)))
		link_schedule(&link->base);
}

/* Credits only fall until some come back, so that is the one time to look. */
static ALWAYS_INLINE void credit_track_lowest(struct credit_link *link)
{
	if (COUNTING && UNLIKELY(link->credits.send < link->lowest_credits))
		link->lowest_credits = link->credits.send;
}

static ALWAYS_INLINE void credit_take_returned(struct credit_link *link, uint32_t credits)
{
	credit_track_lowest(link);
	link->credits.send += credits;
	if (UNLIKELY(credit_has_queued(link)) && credits)
		link_schedule(&link->base);
}

/* Like credit_peek_put(), for a run of slots that credit_count_taken() will settle together. */
static ALWAYS_INLINE bool credit_peek_slot(const struct credit_link *link,
                                           const struct qp_slot *slot, struct short_put *put)
{
	return link->base.state == LINK_OPEN &&
	       compact_peek_put(slot->bytes, qp_slot_length(slot), put) && !put->credits;
}

#endif
