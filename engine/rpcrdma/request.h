/* The responder of an RPC-over-RDMA connection: request.c receives calls, and reply.c answers. */
#ifndef WEFT_RPCRDMA_REQUEST_H
#define WEFT_RPCRDMA_REQUEST_H

#include "engine/rpcrdma/conn.h"

/*
 * The base of a call is its message without the items that were moved to read chunks. It arrives
 * inline or in a Position Zero read chunk, which may need two pool buffers.
 */
#define BASE_BUFFERS    2U
#define REQUEST_BUFFERS (BASE_BUFFERS + WEFT_RPCRDMA_MAX_CHUNKS)
#define REQUEST_IOV     (BASE_BUFFERS + 2 * WEFT_RPCRDMA_MAX_CHUNKS)
/* A reply has a transfer for each result, and one for each stretch of the message around them. */
#define REQUEST_TRANSFERS (2 * WEFT_RPCRDMA_MAX_CHUNKS + 1)

/* Local memory that is read from a chunk or written to it, starting at the chunk's offset `at`. */
struct transfer {
	struct span local;
	const struct chunk *chunk; /* NULL if the bytes go inline, in the SEND */
	uint32_t at;
};

struct rdma_request {
	struct thread_msg msg;
	struct weft_rpcrdma_request public;
	struct list link; /* in a list of the responder, while there is something to post */
	uint32_t epoch;
	uint32_t rdma_pending;
	uint32_t buffer_count;
	uint32_t transfer_count;
	uint32_t transfers_posted;
	uint32_t base_length;
	uint32_t invalidated; /* the key for Send With Invalidate, if `invalidates` */
	bool invalidates;
	bool answered;
	bool sent;
	int status;
	weft_rpcrdma_sent_fn *done;
	void *arg;
	struct mem_ref *mem_refs; /* marks the reply's memory as in use */

	/* These fields are not cleared for a new request. The counts say what is valid. */
	struct iovec buffers[REQUEST_BUFFERS];
	struct iovec iov[REQUEST_IOV];
	struct iovec reply_iov[WEFT_RPCRDMA_MAX_IOV];
	struct transfer transfers[REQUEST_TRANSFERS];
	struct rdma_header header; /* the call's header, later changed into the reply's */
	uint8_t bytes[INLINE_MAX_BYTES];
};

static inline struct rdma_request *request_of(struct weft_rpcrdma_request *public)
{
	return CONTAINER_OF(public, struct rdma_request, public);
}

/* Whether the queue pair on which the request arrived is still open. */
static inline bool request_is_live(const struct rdma_request *request)
{
	return request->epoch == request->public.conn->epoch;
}

/* ---- request.c ---- */

int responder_init(struct responder *responder, uint32_t credits);
/* Start a request for a received call. A NULL @p body means that the header is malformed. */
void responder_take_call(struct weft_rpcrdma_conn *conn, const struct rdma_header *header,
                         const struct span *body);
/* Handle QP_MOVED, the completion of a request's RDMA READ or WRITE. */
void responder_take_completion(const struct qp_event *event);
/* Post the waiting replies, and then the READs of the waiting requests. */
void responder_progress(struct weft_rpcrdma_conn *conn);
/* End the requests that still had something to post, once the queue pair has drained. */
void responder_reset(struct weft_rpcrdma_conn *conn);
/* Post the request's remaining READs or WRITEs. Returns true once all have been posted. */
bool request_post_transfers(struct rdma_request *request);
/* Return the buffers that hold the call's read chunks to the pool. */
void request_release(struct rdma_request *request);
void request_free(struct rdma_request *request);

/* ---- reply.c ---- */

/* Queue an RDMA_ERROR message as the request's reply. */
void reply_with_error(struct rdma_request *request, enum rdma_error error);
/* Post the queued replies in order, as far as the driver has room. */
void replies_progress(struct weft_rpcrdma_conn *conn);
/* Free a request whose reply has nothing left to post or complete, and run its callback. */
void reply_finish(struct rdma_request *request);

#endif
