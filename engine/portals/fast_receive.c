/*
 * The fast path for receiving: a message goes from the link's buffer to its entry or operation
 * during one upcall, with no state kept. The link holds any message that is refused here, and
 * passes it to the general path in dispatch.c. Both paths give the application the same events.
 */
#include "engine/portals/entry.h"
#include "engine/portals/rx.h"
#include "engine/send/op.h"

/* Whether an event may be delivered now: there is budget, and it would overtake no queued event. */
static ALWAYS_INLINE bool may_emit(const struct weft_worker *worker)
{
	return worker->budget && !worker->queued_events;
}

/*
 * Whether a message may take the fast path. An answer needs no budget, since its event is queued.
 */
static ALWAYS_INLINE bool can_receive_fast(const struct weft_worker *worker,
                                           const struct link *link,
                                           const struct lnet_header *header)
{
	return LIKELY(link->state == LINK_OPEN && !worker->has_faults && !lnet_is_routed(header) &&
	              !header->piece) &&
	       (LIKELY(may_emit(worker)) || lnet_is_answer(header));
}

/* Complete the operation that an ACK or REPLY answers. Returns false if this worker has none. */
static NOINLINE bool take_answer(struct conn *conn, const struct link_rx *rx)
{
	struct op *op = op_take_answer(conn->worker, &rx->header, conn);

	if (!op)
		return false;
	if (rx->header.type == LNET_REPLY) {
		const struct span sink = span_slice(op->xfer.span, 0, rx->header.length);

		span_write(&sink, rx->payload);
	}
	op->delivery = WEFT_DELIVERED;
	op_finish_if_done(op);
	return true;
}

/* Like match_measure(), but false for a message that would be truncated. */
static ALWAYS_INLINE bool fits_whole(const struct entry *entry, bool is_limited,
                                     const struct lnet_header *header, struct claim *claim)
{
	claim->offset = entry->flags & WEFT_ENTRY_REMOTE_OFFSET ? header->offset : entry->offset;
	claim->length = header->length;
	return (uint64_t)claim->offset + claim->length <= entry->span.length &&
	       (!is_limited || !entry->max_size || claim->length <= entry->max_size);
}

static ALWAYS_INLINE bool try_answer(struct link *link, const struct lnet_header *request,
                                     const struct span *payload)
{
	const struct lnet_header answer = lnet_answer(request, request->length);

	return link_try_send(link, &answer, payload);
}

/*
 * Write a PUT's payload to the entry and send its ACK, or send a GET's REPLY. If the link cannot do
 * that now, this returns false, and the general path repeats the work on the same range.
 */
static NOINLINE bool transfer(struct link *link, const struct link_rx *rx,
                              const struct entry *entry, uint32_t offset)
{
	const struct lnet_header *header = &rx->header;
	const struct span memory = span_slice(entry->span, offset, header->length);

	if (header->type == LNET_GET)
		return try_answer(link, header, &memory);
	if (rx->payload)
		span_write(&memory, rx->payload);
	else if (!link->ops->read_payload(link, rx, &memory))
		return false;
	return !ack_wanted(header, entry) || try_answer(link, header, &(struct span){0});
}

/* Whether transfer() would only copy one range of bytes. */
static ALWAYS_INLINE bool is_plain_copy(const struct link_rx *rx, const struct entry *entry)
{
	return LIKELY(rx->header.type == LNET_PUT && rx->header.handle == LNET_NO_HANDLE &&
	              rx->payload && span_contiguous(&entry->span));
}

/*
 * Deliver the first PUT or GET to its entry, and then those after it that have the same portal and
 * match bits. The oldest matching entry wins, so it serves them all. Returns how many were
 * delivered. If @p is_simple, they are plain copies and the entry has no threshold or max_size.
 */
static ALWAYS_INLINE uint32_t deliver_to(struct conn *conn, struct entry *entry, bool is_simple,
                                         const struct link_rx *first, uint32_t count)
{
	struct weft_worker *worker = conn->worker;
	const struct link_rx *rx = first;
	const uint64_t age = entry->age;
	struct claim claim = {0};
	struct weft_event event =
		entry_event(entry, &rx->header, &conn->peer, conn->event_flags, claim);

	while (LIKELY(fits_whole(entry, !is_simple, &rx->header, &claim))) {
		if (is_simple || is_plain_copy(rx, entry))
			copy_bytes(entry->span.base + claim.offset, rx->payload, claim.length);
		else if (!transfer(&conn->link, rx, entry, claim.offset))
			break;
		event.user_data = rx->header.user_data;
		event.offset = claim.offset;
		event.length = event.requested = claim.length;
		if (is_simple) {
			entry->offset = claim.offset + claim.length;
			worker_emit(worker, &event);
		} else {
			match_consume(&worker->portals->matches, entry, claim);
			entry_emit(worker, entry, &event);
		}
		/* The entry's `age` changes when it leaves the match table. */
		if (++rx == first + count || rx->header.match_bits != event.match_bits ||
		    rx->header.portal != event.portal || entry->age != age ||
		    conn->link.state != LINK_OPEN || !may_emit(worker))
			break;
	}
	return (uint32_t)(rx - first);
}

static ALWAYS_INLINE uint32_t deliver(struct conn *conn, const struct link_rx *burst,
                                      uint32_t count)
{
	struct entry *entry =
		match_find(&conn->worker->portals->matches, &burst->header, &conn->peer);

	if (UNLIKELY(!entry))
		return 0;
	return is_plain_copy(burst, entry) && !(entry->threshold | entry->max_size)
	               ? deliver_to(conn, entry, true, burst, count)
	               : deliver_to(conn, entry, false, burst, count);
}

static NOINLINE uint32_t deliver_several(struct conn *conn, const struct link_rx *burst,
                                         uint32_t count)
{
	return deliver(conn, burst, count);
}

uint32_t portals_receive_fast(struct link *link, const struct link_rx *burst, uint32_t count)
{
	struct conn *conn = conn_of_link(link);

	if (UNLIKELY(!can_receive_fast(conn->worker, link, &burst->header)))
		return 0;
	if (LIKELY(count == 1 && burst->header.type == LNET_PUT))
		return deliver(conn, burst, 1);
	return lnet_is_answer(&burst->header) ? take_answer(conn, burst)
	                                      : deliver_several(conn, burst, count);
}
