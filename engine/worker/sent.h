/*
 * The ring of sent PUTs. A PUT on the fast path has no operation object, because it is complete as
 * soon as its link has copied it. Its record waits here until a poll delivers its final event.
 */
#ifndef WEFT_WORKER_SENT_H
#define WEFT_WORKER_SENT_H

#include <weft/weft.h>

#include "base/compiler.h"

#define SENT_PUTS 256U

struct peer_ni;

/* What the final event of a PUT needs. */
struct sent_put {
	uint32_t portal;
	uint32_t offset;
	uint64_t match_bits;
	uint64_t user_data;
	uint64_t cookie;
	struct peer_ni *peer_ni;
	uint32_t length;
};

/* `head` and `tail` only grow. Position N is at index N % SENT_PUTS. */
struct sent_ring {
	uint64_t head;
	uint64_t tail;
	struct sent_put puts[SENT_PUTS];
};

static inline bool sent_is_full(const struct sent_ring *ring)
{
	return ring->tail - ring->head == SENT_PUTS;
}

static inline bool sent_is_empty(const struct sent_ring *ring)
{
	return ring->head == ring->tail;
}

/* How many PUTs can be added before the ring is full or wraps around. */
static inline uint32_t sent_room(const struct sent_ring *ring)
{
	return SENT_PUTS - (uint32_t)MAX_OF(ring->tail - ring->head, ring->tail % SENT_PUTS);
}

/* Record @p count PUTs, for which there must be room. */
static ALWAYS_INLINE void sent_add(struct sent_ring *ring, struct peer_ni *peer_ni,
                                   const struct weft_op *ops, uint32_t count)
{
	struct sent_put *put = &ring->puts[ring->tail % SENT_PUTS];

	ring->tail += count;
	for (const struct weft_op *op = ops; op < ops + count; op++)
		*put++ = (struct sent_put){.portal = op->portal,
		                           .offset = op->offset,
		                           .match_bits = op->match_bits,
		                           .user_data = op->user_data,
		                           .cookie = op->cookie,
		                           .peer_ni = peer_ni,
		                           .length = (uint32_t)op->length};
}

#endif
