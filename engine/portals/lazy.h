/*
 * The PUTs that wait on one lazy portal of one worker, and finding those that a new entry accepts
 * without looking at the others.
 */
#ifndef WEFT_PORTALS_LAZY_H
#define WEFT_PORTALS_LAZY_H

#include "engine/portals/match.h"

#define LAZY_INDEXES 4U

struct rx;

/* The parts of a PUT that an entry compares. */
struct lazy_mask {
	uint64_t bits;
	bool nid;
	bool pid;
};

/* A hash table of the waiting PUTs by the parts in its mask. Each chain has the oldest first. */
struct lazy_index {
	struct list *buckets; /* NULL: the index is not in use */
	struct lazy_mask mask;
};

struct lazy_portal {
	struct list waiting; /* arrivals, oldest first */
	uint64_t wanted_by;  /* workers whose waiting PUTs found no entry here */
	uint32_t count;
	uint32_t bucket_bits;
	uint32_t next_replaced;
	bool is_visited;
	/* The first is by all match bits. The others are built for the masks that entries have. */
	struct lazy_index indexes[LAZY_INDEXES];
};

enum lazy_state {
	LAZY_ABSENT,
	LAZY_PARKED,
	LAZY_AWAY, /* it keeps its place in the queue while other workers try their entries */
};

/* A worker tells other workers of its new entries one at a time, with this one message. */
struct lazy_query {
	struct thread_msg msg;
	struct weft_worker *origin;
	struct entry copy; /* the asked worker uses it up as it picks PUTs */
	bool found;        /* it has sent some */
	bool has_waiting;  /* it still has PUTs on that portal */

	/* The origin's alone. */
	struct list entries; /* whose turn has not come */
	const struct entry *entry;
	uint64_t entry_id;
	uint64_t unasked; /* workers */
	uint32_t asked;
	uint32_t portal;
	bool is_away;
};

void lazy_add(struct rx *rx, enum lazy_state state);
void lazy_remove(struct rx *rx);
/* Whether a recent PUT with the same sender and bits is parked, so that no entry accepts either. */
bool lazy_has_parked_twin(const struct rx *rx);
/* Forget the indexes by sender, as a peer may now go by another NID. */
void lazy_drop_indexes(struct lazy_portal *portal);

enum lazy_step {
	LAZY_MISS, /* the entry does not accept it */
	LAZY_NEXT,
	LAZY_STOP,
};

/* It may remove @p rx, and no other. */
typedef enum lazy_step lazy_visit_fn(struct rx *rx, struct entry *entry);

/* Offer the waiting PUTs that @p entry may accept, oldest first, on `entry->worker`. */
void lazy_visit(struct entry *entry, lazy_visit_fn *visit);

#endif
