/*
 * A short PUT with no ACK is over as soon as the driver has it. All that is left of it is its final
 * event, which waits here for the next poll.
 */
#ifndef WEFT_WORKER_SENT_H
#define WEFT_WORKER_SENT_H

#include "pmd/qp.h"

#define SENT_PUTS 256U

struct sent_put {
	uint64_t cookie;
	uint64_t match_bits;
	uint64_t user_data;
	uint32_t portal;
	uint32_t offset;
	struct peer_ni *peer_ni;
	uint32_t length;
};

/*
 * PUTs that follow each other to one peer, between two polls. The limits are checked and the
 * credits taken for all of them at the start, and burst_end() gives back what was not used.
 */
struct burst {
	struct sent_put *next;
	struct sent_put *end;
	struct qp *qp;
	uint64_t bytes;
	struct credit_link *link;
	uint64_t bound;          /* credit_burst_bound() */
	struct peer_ni *peer_ni; /* NULL: there is no burst */
	uint64_t like[3];        /* the size, flags and target of each struct weft_op in it */
};

struct sent_ring {
	struct burst burst;
	uint64_t head;
	uint64_t tail; /* counts the whole of a burst */
	struct sent_put puts[SENT_PUTS];
};

static inline bool sent_is_empty(const struct sent_ring *ring)
{
	return ring->head == ring->tail;
}

static inline uint32_t sent_room(const struct sent_ring *ring)
{
	return SENT_PUTS - (uint32_t)(ring->tail - ring->head);
}

static inline uint32_t burst_unused(const struct burst *burst)
{
	return (uint32_t)(burst->end - burst->next);
}

/* Call before anything else sends or polls. */
void burst_end(struct weft_worker *worker);

#endif
