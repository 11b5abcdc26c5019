/* The responder: request.c takes calls in, and reply.c answers them. */
#ifndef WEFT_RPCRDMA_REQUEST_H
#define WEFT_RPCRDMA_REQUEST_H

#include "engine/rpcrdma/conn.h"

/* The base is the call without its ordinary read chunks. It may be too long for one buffer. */
#define BASE_BUFFERS    2U
#define REQUEST_BUFFERS (BASE_BUFFERS + WEFT_RPCRDMA_MAX_CHUNKS)
#define REQUEST_IOV     (BASE_BUFFERS + 2 * WEFT_RPCRDMA_MAX_CHUNKS)
/* Each result, and the runs between them. */
#define REQUEST_MOVES (2 * WEFT_RPCRDMA_MAX_CHUNKS + 1)

/* Bytes to read from a chunk or to write to it, from @p at on. */
struct move {
	struct span local;
	const struct chunk *chunk; /* NULL: they go in the SEND */
	uint32_t at;
};

struct request {
	struct thread_msg msg;
	struct weft_rpcrdma_request public;
	struct list link; /* on one of the responder's, while it has something to post */
	uint32_t epoch;
	uint32_t transfers;
	uint32_t buffer_count;
	uint32_t move_count;
	uint32_t moves_posted;
	uint32_t base_length;
	uint32_t invalidated; /* the key that its reply revokes, if `invalidates` */
	bool invalidates;
	bool answered;
	bool sent;
	int status;
	weft_rpcrdma_sent_fn *done;
	void *arg;
	struct mem_ref *mem_refs; /* of its reply */

	/* Valid only as far as the counts say. */
	struct iovec buffers[REQUEST_BUFFERS];
	struct iovec iov[REQUEST_IOV];
	struct iovec reply_iov[WEFT_RPCRDMA_MAX_IOV];
	struct move moves[REQUEST_MOVES];
	struct rdma_header header; /* the call's, and then the reply's */
	uint8_t bytes[INLINE_MOST_BYTES];
};

static inline struct request *request_of(struct weft_rpcrdma_request *public)
{
	return CONTAINER_OF(public, struct request, public);
}

/* Whether the queue pair that it came by is still open. */
static inline bool request_is_live(const struct request *request)
{
	return request->epoch == request->public.conn->epoch;
}

/* request.c */
int responder_init(struct responder *responder, uint32_t credits);
/* With no @p body, the header is malformed. */
void responder_take_call(struct weft_rpcrdma_conn *conn, const struct rdma_header *header,
                         const struct span *body);
void responder_take_moved(const struct qp_event *event);
void responder_pump(struct weft_rpcrdma_conn *conn);
/* The queue pair has drained. */
void responder_reset(struct weft_rpcrdma_conn *conn);
/* READ or WRITE what is left of the moves that have a chunk. True once all of it is posted. */
bool request_post_moves(struct request *request);
void request_release(struct request *request);
void request_free(struct request *request);

/* reply.c */
void reply_with_error(struct request *request, enum rdma_error error);
void replies_pump(struct weft_rpcrdma_conn *conn);
/* It has nothing more to post, and no transfer. */
void reply_finish(struct request *request);

#endif
