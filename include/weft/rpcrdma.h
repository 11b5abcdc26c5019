/*
 * RPC-over-RDMA version 1 (RFC 8166, 8167 and 8797): ONC RPC messages over RDMA or shared memory.
 *
 * The rules of weft.h hold. A connection and its requests belong to one worker's thread. Callbacks
 * run where the event handler does, never within the call that asked for them, and each counts as
 * an event. A message is whole XDR from its XID on, with no record mark.
 *
 * The side that dialled makes calls, and the side that accepted answers them. The same functions
 * used the other way round are the backchannel, whose messages have to fit `send_inline`.
 */
#ifndef WEFT_RPCRDMA_H
#define WEFT_RPCRDMA_H

#include <weft/weft.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WEFT_RPCRDMA_PORT         20049U
#define WEFT_RPCRDMA_MAX_MESSAGE  (WEFT_MAX_MESSAGE + (64U << 10))
#define WEFT_RPCRDMA_MAX_IOV      4U  /* fragments of a caller's message or room */
#define WEFT_RPCRDMA_MAX_CHUNKS   4U  /* read chunks in a peer's call, and write chunks */
#define WEFT_RPCRDMA_MAX_SEGMENTS 64U /* in all of its chunks together */
#define WEFT_RPCRDMA_MAX_CREDITS  255U

struct weft_rpcrdma_conn;

/** The contents of an opaque item in a message: after its length word, and without its padding. */
struct weft_rpcrdma_item {
	uint32_t offset;
	uint32_t length; /* up to WEFT_MAX_MESSAGE */
};

/* ---- Connections ---- */

/** The library's, until it is answered or dropped. Later releases add fields at the end. */
struct weft_rpcrdma_request {
	struct weft_rpcrdma_conn *conn;
	const struct iovec *iov; /* the call, with its read chunks fetched and put back in place */
	uint32_t iov_count;
	uint32_t length; /* at least 8, and a multiple of 4 */
	uint32_t xid;
	uint32_t write_chunks; /* how many results the caller wants placed directly */
};

/** Answer or drop each request once, in this call or at any later time. */
typedef void weft_rpcrdma_request_fn(struct weft_rpcrdma_request *request, void *arg);

/**
 * Zero: the connection is open. Otherwise it has closed or could not be opened, with one of the
 * statuses of struct weft_event. One that was dialled is then dialled again, after 10 ms at first
 * and 2 s at most, until it is closed.
 */
typedef void weft_rpcrdma_state_fn(struct weft_rpcrdma_conn *conn, int status, void *arg);

/**
 * A peer is calling. Return zero to accept it, and leave in @p arg what the connection's other
 * callbacks are to get; it starts as the listener's. The connection is then yours to close, even
 * if it never opens. Any other result refuses the peer, and @p conn is gone.
 */
typedef int weft_rpcrdma_accept_fn(struct weft_worker *worker, struct weft_rpcrdma_conn *conn,
                                   void **arg);

struct weft_rpcrdma_opts {
	uint32_t size;
	uint32_t port; /* default 20049; shared memory has none */
	/* Such as 192.0.2.1@o2ib, or 7@shm. On shared memory, it cannot also be an LNet node's. */
	struct weft_nid nid;
	uint32_t credits;      /* open calls of the side that dials; default 64 */
	uint32_t back_credits; /* open calls of the other side; default 16 */
	uint32_t inline_bytes; /* the longest SEND: 1,024, 2,048, 3,072 or, by default, 4,096 */
	/* While a connection's requests hold this much pool, its calls wait. Default 16 MiB. */
	uint32_t request_max_bytes;
	weft_rpcrdma_accept_fn *on_accept;   /* a listener needs it */
	weft_rpcrdma_state_fn *on_state;     /* a listener needs it */
	weft_rpcrdma_request_fn *on_request; /* without it, the peer's calls are dropped */
	void *arg;
};

/**
 * Listen until the engine is destroyed. Connections are spread over the workers.
 * Thread: any, while no other thread uses the engine or its workers. Ownership: @p opts is copied.
 * Errors, explained in @p error unless that is NULL: -ENOSPC the engine has 8 such listeners;
 *         those of weft_engine_create() for a NID.
 */
WEFT_API int weft_rpcrdma_listen(struct weft_engine *engine, const struct weft_rpcrdma_opts *opts,
                                 struct weft_error *error);

/**
 * Start dialling. Calls may be made at once. A worker's first connection over each kind of network
 * makes system calls here.
 * Errors, explained in @p error unless that is NULL: -EINVAL; -E2BIG; -EPROTONOSUPPORT; -ENOMEM;
 *         -ESHUTDOWN; those of the runtime folder.
 */
WEFT_API int weft_rpcrdma_connect(struct weft_worker *worker, const struct weft_rpcrdma_opts *opts,
                                  struct weft_rpcrdma_conn **conn, struct weft_error *error);

/**
 * Disconnect for good. `on_state` and `on_request` are not called again. The callbacks of calls and
 * of replies still follow, and requests that you hold are still to be answered or dropped.
 * On the side that accepted, replies that have left get about `peer_timeout_ms` to arrive.
 * weft_engine_destroy() closes what is left, with no `on_state`, and frees those requests.
 * @p conn may be NULL.
 */
WEFT_API void weft_rpcrdma_close(struct weft_rpcrdma_conn *conn);

#define WEFT_RPCRDMA_OPEN 0x1U

struct weft_rpcrdma_info {
	uint32_t size;
	uint32_t flags; /* WEFT_RPCRDMA_OPEN */
	struct weft_nid peer;
	uint32_t peer_port;
	/* The longest message that needs no chunk, each way. It is 996 until they are agreed. */
	uint32_t send_inline;
	uint32_t receive_inline;
	uint32_t credits; /* this side's calls that may be at the peer at once */
	uint32_t calls;   /* open, whether sent or not */
	uint32_t requests;
};

/** Fill @p info, up to its `size`. Errors: -EINVAL no size. */
WEFT_API int weft_rpcrdma_conn_info(const struct weft_rpcrdma_conn *conn,
                                    struct weft_rpcrdma_info *info);

/* ---- Calling ---- */

/** Valid only during the callback. Later releases add fields at the end. */
struct weft_rpcrdma_outcome {
	/*
	 * Zero: there is a reply. Else -ETIMEDOUT, -ECANCELED, -ESHUTDOWN, why the connection
	 * closed, or:
	 *   -EREMOTEIO        the peer answered ERR_CHUNK, most likely for want of room
	 *   -EPROTONOSUPPORT  the peer answered ERR_VERS
	 *   -EMSGSIZE         the reply came inline, and is longer than its room
	 *   -ENOBUFS          its memory could not be exposed, for the memlock limit
	 */
	int32_t status;
	uint32_t delivery; /* enum weft_delivery: WEFT_NEVER_SENT means that it has not run */
	uint32_t xid;
	uint32_t reply_length;
	uint32_t result_length; /* these bytes and their padding are missing from the reply */
};

typedef void weft_rpcrdma_call_fn(const struct weft_rpcrdma_outcome *outcome, void *arg);

/** If the connection closes, send it again on the next one, with the same XID. */
#define WEFT_RPCRDMA_RETRY 0x1U

struct weft_rpcrdma_call {
	uint32_t size;
	uint32_t flags;                /* WEFT_RPCRDMA_RETRY */
	const struct iovec *iov;       /* the call */
	const struct iovec *reply_iov; /* room for the longest reply, less its result */
	uint32_t iov_count;
	uint32_t reply_iov_count;
	/* Optional: an argument that may go as a read chunk, if the call does not fit inline. */
	struct weft_rpcrdma_item argument;
	/* Optional: a write chunk, for the first result that may be placed directly. */
	void *result;
	uint32_t result_room; /* up to WEFT_MAX_MESSAGE */
	uint32_t timeout_ms;  /* for all attempts together; default: the engine's */
	weft_rpcrdma_call_fn *done;
	void *arg;
};

/**
 * Start a call. Its callback runs exactly once, when the peer can no longer reach its memory. Calls
 * leave in order, as credits allow. The protocol cannot take one back, so if a call times out or
 * is cancelled after it has left, its connection closes with -ECONNABORTED.
 * Ownership: the memory is lent until the callback; the iovec arrays are copied.
 * Errors: -EAGAIN `credits` or `back_credits` calls are open, so try again once a callback has
 *         begun; -EEXIST a call with that XID is open; -ENOTCONN the connection was accepted and
 *         has closed, or is still in `on_accept`; -EMSGSIZE past a limit; -EINVAL; -E2BIG;
 *         -ESHUTDOWN.
 */
WEFT_API int weft_rpcrdma_call_start(struct weft_rpcrdma_conn *conn,
                                     const struct weft_rpcrdma_call *call);

/** End a call early. Its callback still follows. Errors: -ENOENT it has had its callback. */
WEFT_API int weft_rpcrdma_cancel(struct weft_rpcrdma_conn *conn, uint32_t xid);

/* ---- Answering ---- */

/**
 * The reply's memory is the caller's again. Zero says that it has left, not that it has arrived.
 * Else -EMSGSIZE, if it did not fit the peer's chunks and ERR_CHUNK went instead, or -ECONNRESET.
 */
typedef void weft_rpcrdma_sent_fn(int status, void *arg);

struct weft_rpcrdma_reply {
	uint32_t size;
	uint32_t iov_count;
	const struct iovec *iov; /* the whole reply */
	/*
	 * The results that may be placed directly, in order. The n-th goes into the n-th write
	 * chunk, and those beyond the last chunk stay in the reply. One of length zero uses none of
	 * its chunk.
	 */
	const struct weft_rpcrdma_item *results;
	uint32_t result_count;
	uint32_t reserved;
	weft_rpcrdma_sent_fn *done; /* may be NULL if the memory outlives the engine */
	void *arg;
};

/**
 * End the request with a reply, which must not lie in the request's own memory.
 * Ownership: the memory is lent until `done`; the two arrays are copied.
 * Errors, after which the request is still open: -EINVAL, also for another XID; -EMSGSIZE past a
 *         limit; -E2BIG.
 */
WEFT_API int weft_rpcrdma_answer(struct weft_rpcrdma_request *request,
                                 const struct weft_rpcrdma_reply *reply);

/** End the request with ERR_CHUNK, which fails the peer's call. */
WEFT_API void weft_rpcrdma_refuse(struct weft_rpcrdma_request *request);

/** End the request with no answer. The peer lacks that credit until it connects again. */
WEFT_API void weft_rpcrdma_drop(struct weft_rpcrdma_request *request);

/** Give the call's memory back before the request ends, so that later calls need not wait. */
WEFT_API void weft_rpcrdma_release(struct weft_rpcrdma_request *request);

#ifdef __cplusplus
}
#endif

#endif
