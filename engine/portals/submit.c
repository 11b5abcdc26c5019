/* weft_put() and weft_get(): checks, limits, and the short way for a small PUT. */
#include <assert.h>

#include "engine/abi/iov.h"
#include "engine/abi/sized.h"
#include "engine/link/credit/fast_path.h"
#include "engine/portals/portals.h"
#include "engine/send/op.h"

static ALWAYS_INLINE struct weft_process target_of(const struct weft_op *given)
{
	return (struct weft_process){.nid = given->target.nid,
	                             .pid = given->target.pid ? given->target.pid
	                                                      : WEFT_PID_LISTENER};
}

static ALWAYS_INLINE struct lnet_header header_of(const struct weft_op *given, enum lnet_type type,
                                                  uint32_t length)
{
	return (struct lnet_header){.match_bits = given->match_bits,
	                            .user_data = type == LNET_PUT ? given->user_data : 0,
	                            .handle = LNET_NO_HANDLE,
	                            .offset = given->offset,
	                            .length = length,
	                            .type = (uint8_t)type,
	                            .portal = (uint8_t)given->portal,
	                            .handle_owner = 0,
	                            .piece = false,
	                            .privilege = 0,
	                            .destination_pid = 0,
	                            .destination = {0},
	                            .source = {0},
	                            .source_pid = 0};
}

/* Out of line, so that telling the causes apart costs accepted work nothing. */
static COLD int refusal_of(const struct weft_op *given)
{
	return given->target.reserved ? -E2BIG : -EINVAL;
}

static ALWAYS_INLINE int check(const struct weft_op *given, struct span *span)
{
	const int status = span_from_args(given->addr, given->length, given->iov, given->iov_count,
	                                  WEFT_MAX_TRANSFER, span);

	if (status)
		return status;
	if ((given->flags & ~(WEFT_OP_ACK | WEFT_OP_PRIVILEGED)) || given->portal >= WEFT_PORTALS ||
	    given->target.reserved || !given->target.nid.value)
		return refusal_of(given);
	/* A piece's offset has 32 bits. */
	return span->length > WEFT_MAX_MESSAGE && span->length > UINT32_MAX - given->offset
	               ? -EMSGSIZE
	               : 0;
}

static NOINLINE int submit(struct weft_worker *worker, const struct weft_op *given,
                           enum lnet_type type, struct weft_op_id *id)
{
	struct peer_ni *peer_ni = worker->last_peer_ni;
	struct weft_op resized;
	struct span span;
	struct op *op;
	int status;

	if (UNLIKELY(!given || given->size != sizeof(*given))) {
		status = SIZED_READ(&resized, given);
		if (status)
			return status;
		given = &resized;
	}
	status = worker->shutting_down ? -ESHUTDOWN : check(given, &span);
	if (!status && (!peer_ni || !process_equal(peer_ni->node.id, target_of(given))))
		status = peer_ni_get(worker, target_of(given), &peer_ni);
	if (status)
		return status;
	worker->last_peer_ni = peer_ni;
	if (UNLIKELY(!op_has_room(worker, peer_ni)))
		return op_push_back(worker, peer_ni);
	op = op_admit(worker, peer_ni, op_emit_final);
	op->cookie = given->cookie;
	/* Field by field: a copy of the whole would wait for the stores that built it. */
	op->xfer.header = header_of(given, type, span.length);
	op->xfer.header.privilege = given->flags & WEFT_OP_PRIVILEGED ? LNET_TO_PRIVILEGED : 0;
	op->xfer.span.base = span.base;
	op->xfer.span.rest = span.rest;
	op->xfer.span.head = span.head;
	op->xfer.span.length = span.length;
	op->wants_ack = given->flags & WEFT_OP_ACK;
	if (id)
		id->value = op->id;
	op_start(op);
	/* Both can wait until the message is on its way. */
	if (op->waiting)
		op_start_timer(op, given->timeout_ms ? given->timeout_ms
		                                     : worker->engine->opts.op_timeout_ms);
	/* A short PUT that waits only for its ACK has been copied, and is never sent again. */
	if (op->waiting & ~(type == LNET_PUT ? OP_WAITS_ANSWER : 0))
		mem_ref_add(&worker->mem_refs, &op->mem_refs, &span);
	return 0;
}

static ALWAYS_INLINE void record(struct sent_put *put, struct peer_ni *peer_ni,
                                 const struct weft_op *given)
{
	put->cookie = given->cookie;
	put->match_bits = given->match_bits;
	put->user_data = given->user_data;
	put->portal = given->portal;
	put->offset = given->offset;
	put->peer_ni = peer_ni;
	put->length = (uint32_t)given->length;
}

static ALWAYS_INLINE uint64_t id_of_sent(const struct weft_worker *worker, uint64_t position)
{
	return id_first(worker, ID_SENT) + position * ID_GENERATION;
}

static NOINLINE void burst_begin(struct weft_worker *worker, const struct weft_op *like)
{
	struct sent_ring *ring = &worker->sent;
	struct peer_ni *peer_ni = worker->last_peer_ni;
	struct credit_link *link = credit_link_of(peer_ni->link);
	const uint32_t first = ring->tail % SENT_PUTS;
	uint32_t count = MIN_OF(sent_room(ring), SENT_PUTS - first);

	if (worker->stats.ops >= worker->max_ops)
		return;
	count = MIN_OF(count, worker->max_ops - worker->stats.ops);
	count = credit_begin_burst(link, MIN_OF(count, worker->max_peer_ops - peer_ni->ops));
	ring->burst = (struct burst){.next = &ring->puts[first],
	                             .end = &ring->puts[first + count],
	                             .qp = link->qp,
	                             .peer_ni = peer_ni,
	                             .link = link,
	                             .bound = credit_burst_bound(link)};
	memcpy(ring->burst.like, like, sizeof(ring->burst.like));
	ring->tail += count;
	peer_ni->ops += count;
	worker->stats.ops += count;
}

void burst_end(struct weft_worker *worker)
{
	struct burst *burst = &worker->sent.burst;
	const uint32_t unused = burst_unused(burst);

	if (!burst->peer_ni)
		return;
	credit_end_burst(burst->link, unused, burst->bytes);
	worker->sent.tail -= unused;
	burst->peer_ni->ops -= unused;
	worker->stats.ops -= unused;
	burst->end = burst->next;
	burst->peer_ni = NULL;
}

static ALWAYS_INLINE int keep_sent(struct weft_worker *worker, const struct weft_op *given,
                                   struct weft_op_id *id)
{
	const uint64_t position = worker->sent.tail++;

	record(&worker->sent.puts[position % SENT_PUTS], worker->last_peer_ni, given);
	op_count(worker, worker->last_peer_ni);
	if (id)
		id->value = id_of_sent(worker, position);
	return 0;
}

static NOINLINE int put_by_other_means(struct weft_worker *worker, const struct weft_op *given,
                                       struct weft_op_id *id)
{
	const struct span span = span_of(given->addr, (uint32_t)given->length);
	const struct lnet_header header = header_of(given, LNET_PUT, span.length);
	struct link *link = worker->last_peer_ni->link;

	if (given->length <= WEFT_MAX_MESSAGE && link_try_send(link, &header, &span))
		return keep_sent(worker, given, id);
	return submit(worker, given, LNET_PUT, id);
}

static NOINLINE int put_by_driver(struct weft_worker *worker, const struct weft_op *given,
                                  struct weft_op_id *id)
{
	const struct span span = span_of(given->addr, (uint32_t)given->length);
	const struct lnet_header header = header_of(given, LNET_PUT, span.length);
	struct credit_link *link = credit_link_of(worker->last_peer_ni->link);

	if (UNLIKELY(given->length > WEFT_MAX_MESSAGE || !credit_send_short(link, &header, &span)))
		return submit(worker, given, LNET_PUT, id);
	keep_sent(worker, given, id);
	/* A handler's PUTs alternate with the engine's own work, which would end a burst at once.
	 */
	if (!worker->polling && credit_can_burst(link, span.length))
		burst_begin(worker, given);
	return 0;
}

/* From one buffer, to a portal that exists. */
static ALWAYS_INLINE bool is_plain(const struct weft_op *given)
{
	return given->portal < WEFT_PORTALS && !(given->iov_count | (uintptr_t)given->iov) &&
	       given->addr;
}

/* With no ACK, to the peer last used. */
static ALWAYS_INLINE bool may_be_short(const struct weft_op *given, const struct peer_ni *peer_ni)
{
	return given && given->size == sizeof(*given) && peer_ni && peer_ni->link &&
	       !(given->flags | given->target.reserved) && is_plain(given) &&
	       process_equal(peer_ni->node.id, target_of(given));
}

static NOINLINE int put_alone(struct weft_worker *worker, const struct weft_op *given,
                              struct weft_op_id *id)
{
	const struct peer_ni *peer_ni = worker->last_peer_ni;

	/* The ring's events come before any mail, so they must not be younger than any. */
	if (UNLIKELY(!may_be_short(given, peer_ni) || !op_has_room(worker, peer_ni) ||
	             worker->reactor.inbox.head || !sent_room(&worker->sent)))
		return submit(worker, given, LNET_PUT, id);
	if (!peer_ni->link->ops->has_credits)
		return put_by_other_means(worker, given, id);

	struct credit_link *link = credit_link_of(peer_ni->link);

	if (!worker->polling || !credit_can_stage(link, given->length))
		return put_by_driver(worker, given, id);

	const struct lnet_header header = header_of(given, LNET_PUT, (uint32_t)given->length);

	credit_stage(link, &header, given->addr);
	return keep_sent(worker, given, id);
}

static NOINLINE int put_after_burst(struct weft_worker *worker, const struct weft_op *given,
                                    struct weft_op_id *id)
{
	burst_end(worker);
	return put_alone(worker, given, id);
}

static ALWAYS_INLINE bool joins(const struct burst *burst, const struct weft_op *given)
{
	uint64_t words[ARRAY_SIZE(burst->like)];

	static_assert(sizeof(words) == offsetof(struct weft_op, portal), "size, flags and target");
	if (burst->next == burst->end || !given)
		return false;
	/* The first word has the size, which says whether there are others. */
	memcpy(&words[0], given, sizeof(words[0]));
	if (words[0] != burst->like[0])
		return false;
	memcpy(&words[1], &given->target, sizeof(given->target));
	return words[1] == burst->like[1] && words[2] == burst->like[2] && is_plain(given);
}

static ALWAYS_INLINE int keep_in_burst(struct weft_worker *worker, const struct weft_op *given,
                                       struct weft_op_id *id)
{
	struct burst *burst = &worker->sent.burst;

	if (id)
		id->value = id_of_sent(worker, worker->sent.tail - burst_unused(burst));
	burst->bytes += COUNTING ? given->length : 0;
	record(burst->next++, burst->peer_ni, given);
	return 0;
}

static ALWAYS_INLINE int put_in_stage(struct weft_worker *worker, const struct weft_op *given,
                                      struct weft_op_id *id)
{
	const struct lnet_header header = header_of(given, LNET_PUT, (uint32_t)given->length);

	credit_fill_slot(worker->sent.burst.qp, 0, &header, given->addr);
	return keep_in_burst(worker, given, id);
}

static NOINLINE int put_in_next_stage(struct weft_worker *worker, const struct weft_op *given,
                                      struct weft_op_id *id)
{
	return credit_renew_stage(worker->sent.burst.link, given->length)
	               ? put_in_stage(worker, given, id)
	               : put_after_burst(worker, given, id);
}

/* An o2ib burst never has a stage. Any other has filled its own, or this PUT does not suit it. */
static NOINLINE int put_without_stage(struct weft_worker *worker, const struct weft_op *given,
                                      struct weft_op_id *id)
{
	struct credit_link *link = worker->sent.burst.link;
	uint8_t *to = given->length < worker->sent.burst.bound
	                      ? credit_reserve_in_burst(link, (uint32_t)given->length)
	                      : NULL;

	if (UNLIKELY(!to))
		return put_in_next_stage(worker, given, id);

	const struct lnet_header header = header_of(given, LNET_PUT, (uint32_t)given->length);
	const void *payload = given->addr;

	keep_in_burst(worker, given, id);
	credit_commit_in_burst(link, to, &header, payload);
	return 0;
}

int weft_put(struct weft_worker *worker, const struct weft_op *given, struct weft_op_id *id)
{
	struct burst *burst = &worker->sent.burst;

	if (!joins(burst, given))
		return burst->peer_ni ? put_after_burst(worker, given, id)
		                      : put_alone(worker, given, id);
	return credit_burst_takes(burst->qp, given->length) ? put_in_stage(worker, given, id)
	                                                    : put_without_stage(worker, given, id);
}

int weft_get(struct weft_worker *worker, const struct weft_op *given, struct weft_op_id *id)
{
	burst_end(worker);
	return submit(worker, given, LNET_GET, id);
}
