/*
 * One connection has a requester and a responder. Whichever belongs to the backchannel has no
 * chunks. Callbacks come from mail alone, so nothing changes under the code that moves messages.
 */
#ifndef WEFT_RPCRDMA_CONN_H
#define WEFT_RPCRDMA_CONN_H

#include <assert.h>
#include <errno.h>

#include "engine/rpcrdma/wire.h"
#include "engine/worker/worker.h"

#define XID_BUCKETS 64U

enum conn_state {
	CONN_DOWN, /* it has no queue pair */
	CONN_OPENING,
	CONN_OPEN,
	CONN_LINGERING, /* closed by its owner, with replies still on their way */
	CONN_DRAINING,
};

struct requester {
	struct slab calls;
	struct list queued; /* only the first has memory exposed */
	struct list sent;
	struct list ending; /* wait for their keys to die */
	uint32_t sent_count;
	uint32_t granted;
	struct timer retry;
	struct list by_xid[XID_BUCKETS];
};

struct responder {
	/* Twice the credits: a credit returns with its reply, whose memory may be lent for longer.
	 */
	struct slab requests;
	struct list arrived; /* wait for buffers, or for the connection to open */
	struct list pulling; /* these two have more to post */
	struct list replying;
	uint32_t credits;
	uint32_t unanswered;
	uint32_t finishing;
	uint32_t transfers; /* pending in the driver */
	uint32_t buffer_bytes;
};

struct weft_rpcrdma_conn {
	struct weft_worker *worker;
	const struct qp_driver *driver;
	struct qp *qp;
	enum conn_state state;
	uint32_t epoch;          /* rises as each queue pair closes */
	struct rdma_terms terms; /* as agreed */
	bool dialled;
	bool closed; /* by its owner */
	bool retired;
	int parting; /* not zero: it is not to open again, and calls end with this */
	int failure;
	uint32_t unfinished_sends;
	uint32_t silent_ticks;
	uint32_t backoff_ms;
	struct weft_rpcrdma_opts opts; /* `nid` and `port` are the peer's */
	struct requester requester;
	struct responder responder;
	struct qp_cq *cq;
	struct list of_worker;
	struct timer timer; /* to dial when down; otherwise the watch on the peer */
	struct thread_msg opened_msg, down_msg, free_msg;
};

/* On a driver with wide keys, a segment's offset carries their upper half above this bit. */
#define WIDE_KEY_SHIFT 40U
static_assert(REGION_SLOTS <= 256, "a key has no more bits than that leaves");

/* conn.c */
#define RPCRDMA_LISTENERS 8U
#define RPCRDMA_DIALLERS  2U /* one device for shared memory, and one for RDMA */

/* RPC-over-RDMA's state on one worker. */
struct rpcrdma_worker {
	struct worker_service service;
	struct list conns;
	struct rpcrdma_device *diallers[RPCRDMA_DIALLERS];
	uint32_t dials;
};

/* Register the service with the worker, unless it is there already. False if there is no memory. */
bool rpcrdma_attach(struct weft_worker *worker);
struct rpcrdma_worker *rpcrdma_of(const struct weft_worker *worker);

/* NULL means no memory. */
struct weft_rpcrdma_conn *rpcrdma_conn_new(struct weft_worker *worker, struct qp_cq *cq,
                                           const struct weft_rpcrdma_opts *opts, bool dialled);
void rpcrdma_conn_free(struct weft_rpcrdma_conn *conn);
void conn_dial_peer(struct weft_rpcrdma_conn *conn);
void conn_accept_peer(struct weft_worker *worker, struct qp_cq *cq, struct qp_request *request,
                      const struct weft_rpcrdma_opts *opts);
void conn_reject_peer(struct weft_worker *worker, struct qp_cq *cq, struct qp_request *request);
void conn_handle(struct weft_rpcrdma_conn *conn, const struct qp_event *event);
/* Post whatever can be posted. */
void conn_pump(struct weft_rpcrdma_conn *conn);
void conn_break(struct weft_rpcrdma_conn *conn, int status);
COLD void conn_violated(struct weft_rpcrdma_conn *conn, const char *what);
/* Free it if nothing needs it any more. */
void conn_retire(struct weft_rpcrdma_conn *conn);

/* receive.c */
void conn_receive(struct weft_rpcrdma_conn *conn, const uint8_t *message, uint32_t length);

static inline bool conn_is_closing(const struct weft_rpcrdma_conn *conn)
{
	return conn->state == CONN_LINGERING || conn->state == CONN_DRAINING;
}

/* Where to write what follows @p header, or NULL if there is no room. */
static inline uint8_t *conn_reserve(struct weft_rpcrdma_conn *conn,
                                    const struct rdma_header *header, uint32_t header_length,
                                    uint32_t body_length)
{
	uint8_t *message = conn->driver->data.reserve(conn->qp, header_length + body_length);

	if (!message)
		return NULL;
	header_encode(header, message);
	conn->unfinished_sends += !conn->driver->caps.sends_complete_at_once;
	conn->worker->stats.messages_sent++;
	return message + header_length;
}

/* A callback stands for its mail's one event. */
static inline void conn_count_callback(const struct weft_rpcrdma_conn *conn)
{
	conn->worker->budget--;
}

#endif
