/* Calls that come over TCP and go on over RDMA: a TCP client's, or a TCP server's callbacks. */
#ifndef APPS_NFS_CALLS_H
#define APPS_NFS_CALLS_H

#include "nfs/binding.h"
#include "nfs/outbox.h"
#include "nfs/store.h"

struct session;

enum room {
	ROOM_REPLY,
	ROOM_RESULT,
	ROOMS,
};

struct call {
	struct parcel parcel; /* its reply */
	STAILQ_ENTRY(call) link;
	LIST_ENTRY(call) of_bucket; /* until it has its outcome */
	struct session *session;
	uint32_t xid; /* as the TCP side has it */
	struct call_plan plan;
	struct message record;
	struct message rooms[ROOMS];
	struct iovec pieces[MESSAGE_PIECES + 3]; /* cut in two, with a result and its padding */
	uint32_t failure[RPC_FAILURE_WORDS];
};

/* Some more than any credits, so that callbacks' replies can pass calls that wait. */
#define MAX_CALLS (WEFT_RPCRDMA_MAX_CREDITS + 65U)

#define XID_BUCKETS 64U

struct calls {
	LIST_HEAD(call_bucket, call) by_xid[XID_BUCKETS];
	STAILQ_HEAD(, call) unused;
	STAILQ_HEAD(, call) waiting; /* for a credit, or for room */
	struct account rooms;
	uint32_t count;
	struct call all[MAX_CALLS];
};

void calls_init(struct session *session);

static inline bool calls_are_full(const struct calls *calls)
{
	return calls->count == MAX_CALLS;
}

/** Takes the record. A retransmission of an unanswered call makes the session part. */
void calls_add(struct session *session, uint32_t xid, struct message record);

/** Start those that wait, as far as they can be. Without a connection, they are dropped. */
void calls_start(struct session *session);

#endif
