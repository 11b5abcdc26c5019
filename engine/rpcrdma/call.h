/* The requester: call.c has a call's life, and offer.c its chunks. */
#ifndef WEFT_RPCRDMA_CALL_H
#define WEFT_RPCRDMA_CALL_H

#include "engine/rpcrdma/conn.h"

/* A segment is a fragment, of which one may be too long for a key. Then there is the result. */
#define CALL_SEGMENTS (2 * (WEFT_RPCRDMA_MAX_IOV + 1) + 1)

enum call_state {
	CALL_QUEUED,
	CALL_SENT,
	CALL_ENDING,
	CALL_ENDED, /* its callback is in the mail */
};

enum offer_state {
	OFFER_CLOSED,
	OFFER_PENDING, /* being exposed or revoked */
	OFFER_OPEN,
};

struct offer {
	struct call *call;
	struct span span;
	struct qp_window window;
	void *copy; /* a pool buffer, in place of memory that the peer cannot read */
	enum offer_state state;
};

/* Its offers are the read chunk's, then the result's, then the reply chunk's. */
struct layout {
	bool made;
	bool whole; /* the read chunk is the whole call */
	uint8_t reads;
	uint8_t results;
	uint8_t count;
};

struct call {
	struct thread_msg msg;
	struct weft_rpcrdma_conn *conn;
	struct list link;
	struct list of_bucket;
	struct timer deadline;
	enum call_state state;
	bool retries;
	bool spoiled; /* the peer withdrew a WRITE, as it does when it closes */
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

/* call.c */
int requester_init(struct requester *requester, uint32_t depth);
void requester_pump(struct weft_rpcrdma_conn *conn);
void requester_take_reply(struct weft_rpcrdma_conn *conn, const struct rdma_header *header,
                          const struct span *body);
/* QP_EXPOSED or QP_REVOKED. */
void requester_take_event(const struct qp_event *event);
/* There is no queue pair. With @p status, no other will come. */
void requester_reset(struct weft_rpcrdma_conn *conn, int status);

/* offer.c */
/* Zero once it has left; -EAGAIN if an event will follow, -EBUSY if none will; or an errno. */
int call_send(struct call *call);
/* Check the echoed chunks, bring their bytes home, and set the lengths. Else what is wrong. */
const char *call_take_chunks(struct call *call, const struct rdma_header *header);
/* Start revoking. True once no key is left. */
bool call_withdraw(struct call *call);
/* After that, or once the queue pair has drained. */
void call_forget_offers(struct call *call);

#endif
