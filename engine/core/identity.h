/*
 * Peers that have more than one rail. Each worker has its own copy of what is known, so that it
 * finds a peer's primary NID and its other rails without asking anyone.
 */
#ifndef WEFT_CORE_IDENTITY_H
#define WEFT_CORE_IDENTITY_H

#include "engine/core/ping.h"
#include "engine/core/worker.h"

struct alias {
	struct process_node node;
	struct identity *identity; /* NULL while it is not in the worker's table */
};

struct identity {
	struct list link;
	uint32_t node_flags;
	uint32_t count;
	/* The process at that shm NID is this peer only if its handshake shows this incarnation. */
	uint64_t shm_incarnation;
	struct alias shm;
	struct alias rails[]; /* the primary is first */
};

/* What a node has said of itself, on its way round the workers. */
struct news;
typedef void news_fn(struct news *news);

struct news {
	struct mail mail;
	struct ping ping;
	uint32_t origin;
	news_fn *spread; /* on the origin, once every worker knows */
};

/* Learn from `news->ping`, which came from @p sender. @p spread may run within the call. */
void identity_learn(struct weft_worker *worker, struct weft_process sender, struct news *news,
                    news_fn *spread);
/* An initiator that has left never comes back under the same name. */
void identity_forget(struct weft_worker *worker, struct weft_process id);
void identities_free(struct weft_worker *worker);

/* By a network NID. */
struct identity *identity_find(struct weft_worker *worker, struct weft_process id);
/* The name that events give to @p id, whose link shows @p incarnation. */
struct weft_process identity_primary(struct weft_worker *worker, struct weft_process id,
                                     uint64_t incarnation);
bool identity_includes(const struct identity *identity, struct weft_process id);

#endif
