/*
 * The short way for a small message: from the driver's buffer to its sink and its event, with
 * nothing kept. Whatever does not fit that way is held, and takes the long way through dispatch.c.
 */
#include <assert.h>

#include "engine/link/credit/fast_path.h"
#include "engine/portals/entry.h"
#include "engine/portals/rx.h"
#include "engine/send/op.h"

static NOINLINE bool hold(struct link *link, const struct lnet_header *header,
                          const uint8_t *payload)
{
	dispatch_rx(link_hold_rx(link, header, payload));
	return true;
}

/* Returns whether the message had to be held. */
static NOINLINE bool acknowledge(struct link *link, const struct lnet_header *put,
                                 uint32_t accepted)
{
	const struct lnet_header ack = lnet_answer(put, accepted);
	const struct span nothing = span_of(NULL, 0);
	struct xfer *held;

	if (link_try_send(link, &ack, &nothing))
		return false;
	held = link_hold_rx(link, put, NULL);
	link_decline(held, 0);
	rx_acknowledge(rx_init(held), accepted);
	return true;
}

static NOINLINE void scatter(const struct entry *entry, struct claim claim, const uint8_t *payload)
{
	const struct span sink = span_slice(entry->span, claim.offset, claim.length);

	span_write(&sink, payload);
}

static ALWAYS_INLINE void place(struct weft_worker *worker, struct entry *entry, struct claim claim,
                                const uint8_t *payload)
{
	match_consume(&worker->portals->matches, entry, claim);
	if (LIKELY(span_contiguous(&entry->span)))
		copy_bytes(entry->span.base + claim.offset, payload, claim.length);
	else
		scatter(entry, claim, payload);
}

static ALWAYS_INLINE void announce(const struct conn *conn, struct entry *entry,
                                   const struct lnet_header *header, struct claim claim)
{
	struct weft_event event = entry_event(entry, header, &conn->peer, conn->event_flags, claim);

	entry_emit(conn->worker, entry, &event);
}

static bool take_put(struct conn *conn, const struct lnet_header *header, const uint8_t *payload)
{
	struct entry *entry = match_find(&conn->worker->portals->matches, header, &conn->peer);
	struct claim claim;
	bool held = false;

	if (UNLIKELY(!entry || !match_measure(entry, header, &claim)))
		return hold(&conn->link, header, payload);
	place(conn->worker, entry, claim, payload);
	if (ack_wanted(header, entry))
		held = acknowledge(&conn->link, header, claim.length);
	announce(conn, entry, header, claim);
	return held;
}

static NOINLINE bool take_get(struct conn *conn, const struct lnet_header *header)
{
	struct weft_worker *worker = conn->worker;
	struct entry *entry = match_find(&worker->portals->matches, header, &conn->peer);
	struct lnet_header reply;
	struct claim claim;
	struct span source;

	if (!entry || !match_measure(entry, header, &claim))
		return hold(&conn->link, header, NULL);
	source = span_slice(entry->span, claim.offset, claim.length);
	reply = lnet_answer(header, claim.length);
	if (!link_try_send(&conn->link, &reply, &source))
		return hold(&conn->link, header, NULL);
	match_consume(&worker->portals->matches, entry, claim);
	announce(conn, entry, header, claim);
	return false;
}

static NOINLINE bool take_answer(struct conn *conn, const struct lnet_header *header,
                                 const uint8_t *payload)
{
	struct op *op = UNLIKELY(conn->worker->has_faults)
	                        ? NULL
	                        : op_take_answer(conn->worker, header, conn);

	if (!op)
		return hold(&conn->link, header, payload);
	if (header->type == LNET_REPLY) {
		const struct span sink = span_slice(op->xfer.span, 0, header->length);

		span_write(&sink, payload);
	}
	op->delivery = WEFT_DELIVERED;
	op_finish_if_done(op);
	return false;
}

static ALWAYS_INLINE bool may_emit(const struct weft_worker *worker)
{
	return worker->budget && !worker->queued_events;
}

bool portals_take_eager(struct link *link, const struct lnet_header *header, const uint8_t *payload)
{
	struct conn *conn = conn_of_link(link);

	if (UNLIKELY(lnet_is_routed(header)))
		return hold(link, header, payload);
	if (lnet_is_answer(header))
		return take_answer(conn, header, payload);
	if (!may_emit(conn->worker))
		return hold(link, header, payload);
	return header->type == LNET_PUT ? take_put(conn, header, payload) : take_get(conn, header);
}

/* match_measure() for the message that needs no cutting, whose length then waits for no load. */
static ALWAYS_INLINE bool fits_whole(const struct entry *entry, const struct lnet_header *header,
                                     struct claim *claim)
{
	claim->offset = entry->flags & WEFT_ENTRY_REMOTE_OFFSET ? header->offset : entry->offset;
	claim->length = header->length;
	return (uint64_t)claim->offset + claim->length <= entry->span.length &&
	       (!entry->max_size || claim->length <= entry->max_size);
}

bool portals_take_offer(struct link *link, const struct lnet_header *header,
                        const struct link_window *source, bool *held)
{
	struct conn *conn = conn_of_link(link);
	struct entry *entry = match_find(&conn->worker->portals->matches, header, &conn->peer);
	struct claim claim;

	if (!may_emit(conn->worker) || !entry || header->piece || lnet_is_routed(header) ||
	    !fits_whole(entry, header, &claim))
		return false;

	const struct span sink = span_slice(entry->span, claim.offset, claim.length);

	if (!credit_read_offer(credit_link_of(link), source, &sink))
		return false;
	match_consume(&conn->worker->portals->matches, entry, claim);
	*held = ack_wanted(header, entry) && acknowledge(link, header, claim.length);
	qp_claim_stage(credit_link_of(link)->qp);
	announce(conn, entry, header, claim);
	return true;
}

/* The shortest way of all. On false, nothing has changed. */
static ALWAYS_INLINE bool take_short_put(struct weft_worker *worker, const struct qp_event *event)
{
	struct conn *conn = conn_of_link(event->owner);
	struct credit_link *link = credit_link_of(event->owner);
	struct short_put put;
	struct entry *entry;
	struct claim claim;

	if (UNLIKELY(!may_emit(worker) || !credit_peek_put(link, event, &put)))
		return false;
	entry = match_find(&worker->portals->matches, &put.header, &conn->peer);
	if (UNLIKELY(!entry || !fits_whole(entry, &put.header, &claim)))
		return false;
	credit_take_returned(link, put.credits);
	place(worker, entry, claim, put.payload);
	qp_claim_stage(link->qp);
	announce(conn, entry, &put.header, claim);
	credit_count_taken(link, 1, claim.length);
	return true;
}

/*
 * Messages in a burst mostly go to one entry, which is then looked up once. A newer entry never
 * takes its place, so it stays the right one while it is posted. Returns the first slot not taken.
 */
static NOINLINE const struct qp_slot *take_like_puts(struct conn *conn, const struct qp_slot *first,
                                                     const struct qp_slot *end)
{
	struct weft_worker *worker = conn->worker;
	struct credit_link *link = credit_link_of(&conn->link);
	const struct qp_slot *slot = first;
	struct short_put put;
	struct claim claim = {0};
	uint32_t bytes = 0;

	if (end - first > link->credits.peer || !credit_peek_slot(link, slot, &put))
		return first;

	struct entry *entry = match_find(&worker->portals->matches, &put.header, &conn->peer);

	if (!entry)
		return first;

	const uint64_t age = entry->age;
	struct weft_event event =
		entry_event(entry, &put.header, &conn->peer, conn->event_flags, claim);

	while (LIKELY(may_emit(worker) && fits_whole(entry, &put.header, &claim))) {
		place(worker, entry, claim, put.payload);
		event.user_data = put.header.user_data;
		event.offset = claim.offset;
		event.length = event.requested = claim.length;
		bytes += claim.length;
		entry_emit(worker, entry, &event);
		if (UNLIKELY(++slot == end || entry->state != ENTRY_POSTED || entry->age != age ||
		             !credit_peek_slot(link, slot, &put) ||
		             put.header.match_bits != event.match_bits ||
		             put.header.portal != event.portal))
			break;
	}
	credit_count_taken(link, (uint32_t)(slot - first), bytes);
	return slot;
}

static NOINLINE void take_slots(const struct qp_event *run)
{
	const struct qp_slot *slot = run->data;
	const struct qp_slot *end = slot + run->length;

	while (slot != end) {
		const struct qp_slot *next = take_like_puts(conn_of_link(run->owner), slot, end);

		if (next == slot) {
			const struct qp_event one = {.owner = run->owner,
			                             .data = slot->bytes,
			                             .length = qp_slot_length(slot),
			                             .type = QP_RECEIVED};

			credit_handle(one.owner, &one);
			next++;
		}
		slot = next;
	}
}

/* An event's length and type, for one comparison. */
static ALWAYS_INLINE uint64_t shape_of(const struct qp_event *event)
{
	uint64_t shape;

	static_assert(offsetof(struct qp_event, length) + sizeof(shape) == sizeof(*event), "last");
	memcpy(&shape, (const uint8_t *)event + offsetof(struct qp_event, length), sizeof(shape));
	return shape;
}

/* take_like_puts() for o2ib, where each message is an event. Returns how many it took. */
static NOINLINE uint32_t take_like_o2ib_puts(const struct qp_event *first, uint32_t count)
{
	struct conn *conn = conn_of_link(first->owner);
	struct credit_link *link = credit_link_of(first->owner);
	struct weft_worker *worker = conn->worker;
	const struct qp_event *end = first + MIN_OF(count, link->credits.peer);
	const struct qp_event *next = first;
	struct o2ib_model_put model;
	struct claim claim = {0};
	struct short_put put;

	if (!may_emit(worker) || !link->codec.is_o2ib || !credit_peek_put(link, first, &put))
		return 0;

	struct entry *entry = match_find(&worker->portals->matches, &put.header, &conn->peer);

	if (!entry || !fits_whole(entry, &put.header, &claim))
		return 0;

	const uint64_t age = entry->age;
	const uint64_t shape = shape_of(first);
	struct weft_event event =
		entry_event(entry, &put.header, &conn->peer, conn->event_flags, claim);

	o2ib_take_as_model(&model, first->data);
	credit_take_returned(link, put.credits);
	do {
		place(worker, entry, claim, put.payload);
		event.user_data = put.header.user_data;
		event.offset = claim.offset;
		entry_emit(worker, entry, &event);
		if (UNLIKELY(++next == end || shape_of(next) != shape ||
		             next->owner != &conn->link || conn->link.state != LINK_OPEN ||
		             !o2ib_follows_model(&model, next->data)))
			break;
		o2ib_peek_follower(next->data, &put);
	} while (LIKELY(entry->state == ENTRY_POSTED && entry->age == age && may_emit(worker) &&
	                fits_whole(entry, &put.header, &claim)));
	credit_count_taken(link, (uint32_t)(next - first), (uint64_t)(next - first) * event.length);
	return (uint32_t)(next - first);
}

static ALWAYS_INLINE bool starts_o2ib_run(const struct qp_event *event, const struct qp_event *end)
{
	return event + 1 < end && event[1].owner == event->owner && event->type == QP_RECEIVED &&
	       credit_link_of(event->owner)->codec.is_o2ib;
}

NOINLINE void portals_handle_events(struct weft_worker *worker, struct poller *poller,
                                    const struct qp_event *events, uint32_t count)
{
	for (const struct qp_event *event = events; event < events + count; event++) {
		const uint32_t taken =
			starts_o2ib_run(event, events + count)
				? take_like_o2ib_puts(event, (uint32_t)(events + count - event))
				: 0;

		if (taken) {
			event += taken - 1;
			continue;
		}
		if (LIKELY(event->type == QP_RECEIVED && take_short_put(worker, event)))
			continue;
		if (event->type == QP_RECEIVED_SLOTS)
			take_slots(event);
		else if (event->type == QP_REQUEST)
			conn_take_request(worker, CONTAINER_OF(poller, struct worker_ni, poller),
			                  event->context);
		else
			credit_handle(event->owner, event);
	}
}
