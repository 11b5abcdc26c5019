/*
 * On a lazy portal, a PUT that matches no entry waits for one. Each worker queues its own waiting
 * PUTs, and indexes them so that a new entry need not look at all of them.
 */
#ifndef WEFT_PORTALS_LAZY_H
#define WEFT_PORTALS_LAZY_H

#include "engine/portals/match.h"

#define LAZY_INDEXES 4U

struct rx;

/* Which parts of a PUT an entry compares. */
struct lazy_mask {
	uint64_t bits;
	bool nid;
	bool pid;
};

/* A hash table of the waiting PUTs, keyed by the parts in `mask`. Each chain is oldest first. */
struct lazy_index {
	struct list *buckets; /* NULL if the index is not in use */
	struct lazy_mask mask;
};

struct lazy_portal {
	struct list waiting; /* struct rx, oldest first */
	uint64_t wanted_by;  /* a bit for each worker whose waiting PUTs found no entry here */
	uint32_t count;
	uint32_t bucket_bits;
	uint32_t next_replaced;
	bool is_visited;
	/*
	 * The first index is keyed by all match bits. The others are built for entries' masks on
	 * demand.
	 */
	struct lazy_index indexes[LAZY_INDEXES];
};

enum lazy_state {
	LAZY_ABSENT,
	LAZY_PARKED,
	LAZY_AWAY, /* it is trying other workers' entries, and keeps its place in the queue */
};

/* The message with which a worker offers a new entry to the PUTs that wait on another worker. */
struct lazy_query {
	struct thread_msg msg;
	struct weft_worker *origin;
	struct entry copy; /* the other worker consumes this copy as it picks PUTs */
	bool found;        /* the other worker has sent at least one PUT */
	bool has_waiting;  /* the other worker still has waiting PUTs on that portal */

	/* Only the origin uses the rest. */
	struct list entries; /* new entries that have not been offered yet */
	const struct entry *entry;
	uint64_t entry_id;
	uint64_t unasked; /* a bit for each worker that has yet to be asked */
	uint32_t asked;
	uint32_t portal;
	bool is_away;
};

void lazy_add(struct rx *rx, enum lazy_state state);
void lazy_remove(struct rx *rx);
/* Whether a recent PUT with the same sender and match bits is parked. */
bool lazy_has_parked_twin(const struct rx *rx);
/* Drop the indexes that are keyed by sender, because a peer's primary NID may have changed. */
void lazy_drop_indexes(struct lazy_portal *portal);

enum lazy_step {
	LAZY_MISS, /* the entry does not accept this PUT */
	LAZY_NEXT,
	LAZY_STOP,
};

/* The callback may remove @p rx from the queue, but no other PUT. */
typedef enum lazy_step lazy_visit_fn(struct rx *rx, struct entry *entry);

/* Call @p visit for the waiting PUTs on `entry->worker` that may match, oldest first. */
void lazy_visit(struct entry *entry, lazy_visit_fn *visit);

#endif
