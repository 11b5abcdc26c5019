/* The requester of an RPC-over-RDMA connection. call.c manages calls, and offer.c their chunks. */
#ifndef WEFT_RPCRDMA_CALL_H
#define WEFT_RPCRDMA_CALL_H

#include "engine/rpcrdma/conn.h"

/*
 * The most segments in a call. The message and the reply buffer each have one for each fragment,
 * plus one if a fragment is too long for one key. The result buffer has one.
 */
#define CALL_SEGMENTS (2 * (WEFT_RPCRDMA_MAX_IOV + 1) + 1)

enum call_state {
	CALL_QUEUED,
	CALL_SENT,
	CALL_ENDING,
	CALL_ENDED, /* the callback is queued */
};

enum offer_state {
	OFFER_CLOSED,
	OFFER_PENDING, /* being exposed or revoked */
	OFFER_OPEN,
};

/* One segment of a chunk: memory that a call exposes to the responder under one key. */
struct offer {
	struct rdma_call *call;
	struct span span;
	struct qp_window window;
	void *copy; /* a bounce buffer, if the peer cannot read the original memory */
	enum offer_state state;
};

/*
 * How a call's offers divide into chunks. The read chunk's come first, then the write chunk's, and
 * the rest are the reply chunk's.
 */
struct layout {
	bool made;
	bool is_long; /* a Long Call: the whole message is in the read chunk */
	uint8_t reads;
	uint8_t results;
	uint8_t count;
};

struct rdma_call {
	struct thread_msg msg;
	struct weft_rpcrdma_conn *conn;
	struct list link;
	struct list bucket_link;
	struct timer deadline;
	enum call_state state;
	bool retries;
	bool write_aborted; /* the peer aborted a WRITE, so the reply is incomplete */
	struct weft_rpcrdma_outcome outcome;
	weft_rpcrdma_call_fn *done;
	void *arg;
	struct span message, reply, result;
	struct mem_ref *mem_refs;
	struct weft_rpcrdma_item argument;
	struct layout layout;
	struct iovec iov[WEFT_RPCRDMA_MAX_IOV];
	struct iovec reply_iov[WEFT_RPCRDMA_MAX_IOV];
	struct offer offers[CALL_SEGMENTS];
};

/* ---- call.c ---- */

int requester_init(struct requester *requester, uint32_t depth);
/* Send queued calls in order, as far as credits and the driver's resources allow. */
void requester_progress(struct weft_rpcrdma_conn *conn);
/* Complete the call that a received reply or RDMA_ERROR belongs to. */
void requester_take_reply(struct weft_rpcrdma_conn *conn, const struct rdma_header *header,
                          const struct span *body);
/* Handle a QP_EXPOSED or QP_REVOKED event. */
void requester_take_event(const struct qp_event *event);
/* Requeue or fail the calls once the queue pair is gone. A non-zero @p status fails them all. */
void requester_reset(struct weft_rpcrdma_conn *conn, int status);

/* ---- offer.c ---- */

/*
 * Expose the call's chunks and post its SEND. Returns zero; -EAGAIN to try again after the next
 * event; -EBUSY to try again after a delay, since no event will come; or another errno.
 */
int call_send(struct rdma_call *call);
/*
 * Check the chunks that a reply returns, copy any bounced data to the caller's buffers, and set the
 * outcome's lengths. Returns NULL, or a description of the peer's protocol error.
 */
const char *call_take_chunks(struct rdma_call *call, const struct rdma_header *header);
/* Start invalidating the call's keys. Returns true once they are all invalid. */
bool call_revoke_offers(struct rdma_call *call);
/* Free the call's bounce buffers and reset its layout. None of its keys may still be valid. */
void call_free_offers(struct rdma_call *call);

#endif
