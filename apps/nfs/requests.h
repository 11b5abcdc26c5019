/* Calls that come over RDMA and go on over TCP: an RDMA client's, or an RDMA server's callbacks. */
#ifndef APPS_NFS_REQUESTS_H
#define APPS_NFS_REQUESTS_H

#include "nfs/binding.h"
#include "nfs/outbox.h"
#include "nfs/store.h"

struct session;

struct request {
	struct parcel parcel; /* the call */
	TAILQ_ENTRY(request) link;
	struct session *session;
	struct weft_rpcrdma_request *origin;
	struct rpc_procedure procedure;
	struct message reply;
};

/* The library holds no more: a credit is the peer's again while its reply may still be on loan. */
#define MAX_REQUESTS (2 * WEFT_RPCRDMA_MAX_CREDITS)

struct requests {
	TAILQ_HEAD(, request) unused;
	TAILQ_HEAD(, request) unanswered; /* sent, oldest first */
	uint32_t count;
	struct request all[MAX_REQUESTS];
};

void requests_init(struct session *session);

/** Its argument is the session. */
weft_rpcrdma_request_fn requests_add;

/** Takes the record, whether or not it answers one. */
void requests_answer(struct session *session, uint32_t xid, struct message record);

/** No reply will come over TCP. */
void requests_abandon(struct session *session);

#endif
