/*
 * A short PUT with no ACK is over as soon as the driver has it. All that is left of it is its final
 * event, which waits here for the next poll.
 */
#ifndef WEFT_CORE_SENT_H
#define WEFT_CORE_SENT_H

#include <stdbool.h>

#include <weft/weft.h>

#define SENT_PUTS 256U

struct sent_put {
	struct weft_event event;
	struct path *path;
};

struct sent_ring {
	uint64_t head;
	uint64_t tail;
	struct sent_put puts[SENT_PUTS];
};

static inline bool sent_is_empty(const struct sent_ring *ring)
{
	return ring->head == ring->tail;
}

/* One place is kept for the event that the handler may be reading. */
static inline bool sent_has_room(const struct sent_ring *ring)
{
	return ring->tail - ring->head < SENT_PUTS - 1;
}

#endif
