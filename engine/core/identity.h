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
	bool proven; /* configured, or the list has also come from a privileged port at this NID */
};

struct identity {
	struct list link;
	uint32_t node_flags;
	uint32_t count;
	uint64_t start; /* incarnation_start(): a link that shows another is not to this peer */
	uint64_t made_ns;
	uint32_t met_on;   /* a network; zero for a configured peer that has not been met */
	uint32_t sequence; /* of the ping block that it was made from */
	uint32_t heard;    /* this engine's latest that it is known to have had, or zero */
	bool is_weft;
	bool configured;
	bool privileged; /* a privileged process gave the list */
	struct alias shm;
	struct alias rails[]; /* the primary is first */
};

/* What a node has said of itself, on its way round the workers. */
struct news;
typedef void news_fn(struct news *news);

enum news_kind {
	NEWS_DISCOVERED,
	NEWS_CONFIGURED,
	NEWS_UNCONFIGURED,
};

struct news {
	struct thread_msg msg;
	struct ping ping;
	uint64_t start;
	uint32_t met_on;
	enum news_kind kind;
	uint32_t heard;  /* as in the identity, if it has pushed or has acknowledged a push */
	bool lost;       /* some worker had no memory for it */
	bool dialled;    /* it answers a ping on a connection that this engine has dialled */
	bool pushed;     /* the sender's traffic waits for the acknowledgement */
	bool privileged; /* the sender is */
	struct weft_process sender;
	struct timer timer; /* while it waits for the primary NID to confirm it */
	uint64_t deadline_ns;
	struct weft_worker *origin;
	news_fn *spread; /* on the origin, once every worker knows */
};

/* Learn from `news->ping`, which came from @p sender over a link that shows @p incarnation, or zero
 * through a router. @p spread may run within the call. */
void identity_learn(struct weft_worker *worker, struct weft_process sender, uint64_t incarnation,
                    struct news *news, news_fn *spread);
struct news identity_news_of(const struct weft_peer *peer, enum news_kind kind);
/* All news takes the same road, so every worker hears it in the same order. */
void identity_send_round(struct weft_worker *worker, struct news *news, news_fn *spread);
/* On this worker alone. False if there is no memory, and then nothing has changed. */
bool identity_install(struct weft_worker *worker, const struct news *news);
/* An initiator that has left never comes back under the same name. */
void identity_forget(struct weft_worker *worker, struct weft_process id);
/* On this worker: @p id is now reserved for a privileged process, so others lose it. */
void identity_follow_reservation(struct weft_worker *worker, struct weft_process id,
                                 uint64_t start);
void identities_free(struct weft_worker *worker);

/* By a network NID. */
struct identity *identity_find(struct weft_worker *worker, struct weft_process id);
/* By any of its NIDs, if its list is configured or a privileged process gave it. */
const struct identity *identity_find_trusted(struct weft_worker *worker, struct weft_process id);
/* By any of its NIDs, if it is the process behind a link to @p id that shows @p incarnation. */
const struct identity *identity_find_vouching(struct weft_worker *worker, struct weft_process id,
                                              uint64_t incarnation);
/* The name that events give to @p id, whose link shows @p incarnation. */
struct weft_process identity_primary(struct weft_worker *worker, struct weft_process id,
                                     uint64_t incarnation);
/* Whether @p id is a rail of some peer, and that is the process behind such a link. */
bool identity_vouches(struct weft_worker *worker, struct weft_process id, uint64_t incarnation);
/* The same, whatever the link. */
bool identity_lists(struct weft_worker *worker, struct weft_process id);
bool identity_includes(const struct identity *identity, struct weft_process id);

/* Whether the primary NID is known to be its own. */
static inline bool identity_is_confirmed(const struct identity *identity)
{
	return identity->rails[0].proven;
}

/*
 * The peer's name in events. That is its primary NID, but a privileged peer could have made that
 * up, so it goes by the first NID that it has proven. A privileged list has at least one.
 */
static inline struct weft_process identity_name(const struct identity *identity)
{
	for (uint32_t i = 0; i < identity->count; i++)
		if (identity->rails[i].proven)
			return identity->rails[i].node.id;
	return identity->rails[0].node.id;
}

/* Else it would take this engine for a stranger on shared memory. */
static inline bool identity_knows_our_shm(const struct identity *identity,
                                          const struct weft_worker *worker)
{
	return identity->heard && identity->heard >= worker->follower.shm_sequence;
}

#endif
