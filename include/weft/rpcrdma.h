/*
 * RPC-over-RDMA version 1 (RFC 8166, 8167 and 8797): ONC RPC messages over RDMA or shared memory.
 *
 * The rules of weft.h apply. A connection and its requests may be used only on their worker's
 * thread. Callbacks run in the same places as the worker's event handler, and never within the
 * function that they were passed to. Each callback counts as an event. A message is a complete
 * XDR-encoded RPC, starting with its XID and without a record mark.
 *
 * The client, which opened the connection, makes calls, and the server, which accepted it, answers
 * them. The server may also call the client with the same functions. That is the backchannel, which
 * uses no chunks, so its messages must fit in `send_inline` bytes.
 */
#ifndef WEFT_RPCRDMA_H
#define WEFT_RPCRDMA_H

#include <weft/weft.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WEFT_RPCRDMA_PORT         20049U
#define WEFT_RPCRDMA_MAX_MESSAGE  (WEFT_MAX_MESSAGE + (64U << 10))
#define WEFT_RPCRDMA_MAX_IOV      4U  /* fragments in a message or reply buffer */
#define WEFT_RPCRDMA_MAX_CHUNKS   4U  /* read, or write, chunks in a received call */
#define WEFT_RPCRDMA_MAX_SEGMENTS 64U /* segments in all chunks of a received call */
#define WEFT_RPCRDMA_MAX_CREDITS  255U

struct weft_rpcrdma_conn;

/** Locates the bytes of an XDR opaque item in a message, without its length word and padding. */
struct weft_rpcrdma_item {
	uint32_t offset;
	uint32_t length; /* up to WEFT_MAX_MESSAGE */
};

/* ---- Connections ---- */

/**
 * A received call, valid until it is answered, refused or dropped. Later releases add fields at the
 * end.
 */
struct weft_rpcrdma_request {
	struct weft_rpcrdma_conn *conn;
	const struct iovec *iov; /* the whole message, with its read chunks put in place */
	uint32_t iov_count;
	uint32_t length; /* at least 8, and a multiple of 4 */
	uint32_t xid;
	uint32_t write_chunks; /* the number of write chunks that the caller offers */
};

/** Receives a call. Answer, refuse or drop it exactly once, in this callback or later. */
typedef void weft_rpcrdma_request_fn(struct weft_rpcrdma_request *request, void *arg);

/**
 * Reports that the connection has opened, if @p status is zero. Otherwise it has closed or failed
 * to open, and @p status is one of those of struct weft_event. A client then reconnects, after a
 * delay that doubles from 10 ms up to 2 s, until weft_rpcrdma_close().
 */
typedef void weft_rpcrdma_state_fn(struct weft_rpcrdma_conn *conn, int status, void *arg);

/**
 * Reports a connect request. Return zero to accept it; you must then close @p conn later, even if
 * it never opens. Any other result rejects the request and frees @p conn. `*arg` starts as the
 * listener's `arg`, and what you store there is passed to the connection's other callbacks.
 */
typedef int weft_rpcrdma_accept_fn(struct weft_worker *worker, struct weft_rpcrdma_conn *conn,
                                   void **arg);

struct weft_rpcrdma_opts {
	uint32_t size;
	uint32_t port; /* default 20049; not used on shared memory */
	/*
	 * The address to listen on or connect to, such as 192.0.2.1@o2ib or 7@shm. A shared-memory
	 * NID cannot be used for LNet and for RPC-over-RDMA at the same time.
	 */
	struct weft_nid nid;
	uint32_t credits;      /* the client's most open calls; default 64 */
	uint32_t back_credits; /* the server's most open calls; default 16 */
	uint32_t inline_bytes; /* the longest SEND: 1,024, 2,048, 3,072 or, by default, 4,096 */
	/*
	 * Fetch no more read chunks while the connection's requests hold this many bytes of pool
	 * buffers. Default 16 MiB.
	 */
	uint32_t request_max_bytes;
	weft_rpcrdma_accept_fn *on_accept;   /* required for a listener */
	weft_rpcrdma_state_fn *on_state;     /* required for a listener */
	weft_rpcrdma_request_fn *on_request; /* if NULL, the peer's calls are dropped */
	void *arg;
};

/**
 * Listen for connections until the engine is destroyed. They are spread over the workers.
 * Thread: any, but no other thread may use the engine or its workers meanwhile.
 * Ownership: @p opts is copied.
 * Errors, explained in @p error unless that is NULL: -ENOSPC the engine already has 8 RPC-over-RDMA
 *         listeners; -EINVAL; -E2BIG; -ESHUTDOWN; those that weft_engine_create() returns for a
 *         NID.
 */
WEFT_API int weft_rpcrdma_listen(struct weft_engine *engine, const struct weft_rpcrdma_opts *opts,
                                 struct weft_error *error);

/**
 * Start connecting to a server. Calls may be started at once, and are sent when the connection
 * opens. A worker's first connection over shared memory, and its first over RDMA, open a device and
 * so make system calls.
 * Errors, explained in @p error unless that is NULL: -EPROTONOSUPPORT the NID is neither o2ib nor
 *         shm; -EINVAL; -E2BIG; -ENOMEM; -ESHUTDOWN; errors from opening the runtime folder.
 */
WEFT_API int weft_rpcrdma_connect(struct weft_worker *worker, const struct weft_rpcrdma_opts *opts,
                                  struct weft_rpcrdma_conn **conn, struct weft_error *error);

/**
 * Close a connection permanently. `on_state` and `on_request` are not called again, but the
 * callbacks of its calls and replies still run, and you must still answer or drop the requests that
 * you hold. On a server, replies that were already sent get about `peer_timeout_ms` to arrive. @p
 * conn may be NULL.
 * weft_engine_destroy() closes the remaining connections without calling `on_state`, and frees
 * their requests.
 */
WEFT_API void weft_rpcrdma_close(struct weft_rpcrdma_conn *conn);

#define WEFT_RPCRDMA_OPEN 0x1U

struct weft_rpcrdma_info {
	uint32_t size;
	uint32_t flags; /* WEFT_RPCRDMA_OPEN */
	struct weft_nid peer;
	uint32_t peer_port;
	/*
	 * The longest message that fits inline, in each direction; 996 until the sizes are
	 * negotiated.
	 */
	uint32_t send_inline;
	uint32_t receive_inline;
	uint32_t credits;  /* the credits that the peer has granted this side */
	uint32_t calls;    /* this side's open calls, sent or not */
	uint32_t requests; /* the peer's calls that have not been freed yet */
};

/** Fill @p info, up to its `size`. Errors: -EINVAL `size` is not set or is too small. */
WEFT_API int weft_rpcrdma_conn_info(const struct weft_rpcrdma_conn *conn,
                                    struct weft_rpcrdma_info *info);

/* ---- Calling ---- */

/** The outcome of a call, valid only during its callback. Later releases add fields at the end. */
struct weft_rpcrdma_outcome {
	/*
	 * Zero if a reply has arrived. Otherwise -ETIMEDOUT, -ECANCELED, -ESHUTDOWN, the status
	 * with which the connection closed, or:
	 *   -EREMOTEIO        the peer answered ERR_CHUNK, usually for a reply too long
	 *   -EPROTONOSUPPORT  the peer answered ERR_VERS
	 *   -EMSGSIZE         the reply arrived inline, and is longer than `reply_iov`
	 *   -ENOBUFS          the call's memory could not be exposed within RLIMIT_MEMLOCK
	 */
	int32_t status;
	uint32_t delivery; /* enum weft_delivery; WEFT_NEVER_SENT: the call has not run */
	uint32_t xid;
	uint32_t reply_length;
	uint32_t result_length; /* bytes in `result`; the reply omits them and their padding */
};

typedef void weft_rpcrdma_call_fn(const struct weft_rpcrdma_outcome *outcome, void *arg);

/**
 * If the connection closes before the reply, resend the call after reconnecting, with the same XID.
 */
#define WEFT_RPCRDMA_RETRY 0x1U

struct weft_rpcrdma_call {
	uint32_t size;
	uint32_t flags;                /* WEFT_RPCRDMA_RETRY */
	const struct iovec *iov;       /* the call message */
	const struct iovec *reply_iov; /* the buffer for the reply, without its result */
	uint32_t iov_count;
	uint32_t reply_iov_count;
	/* Optional: an item that may be sent as a read chunk, if the call does not fit inline. */
	struct weft_rpcrdma_item argument;
	/* Optional: a buffer to offer as a write chunk, for the reply's first DDP-eligible item. */
	void *result;
	uint32_t result_room; /* up to WEFT_MAX_MESSAGE */
	uint32_t timeout_ms;  /* covers all attempts; default: `op_timeout_ms` */
	weft_rpcrdma_call_fn *done;
	void *arg;
};

/**
 * Start a call. On success, its `done` callback runs exactly once, when the peer can no longer
 * access the call's memory. Calls are sent in order, as credits allow. The protocol cannot withdraw
 * a call, so if one times out or is cancelled after it was sent, its connection closes with
 * -ECONNABORTED.
 * Ownership: the library uses the memory until the callback runs. The iovec arrays are copied.
 * Errors: -EAGAIN `credits` calls are open, or `back_credits` on a server, so try again in or after
 *         a callback; -EEXIST a call with that XID is open; -ENOTCONN a server's connection has
 *         closed, or is still in `on_accept`; -EMSGSIZE a length or a count is above its limit;
 *         -EINVAL; -E2BIG; -ESHUTDOWN.
 */
WEFT_API int weft_rpcrdma_call_start(struct weft_rpcrdma_conn *conn,
                                     const struct weft_rpcrdma_call *call);

/** Cancel a call. Its callback still runs. Errors: -ENOENT no open call has that XID. */
WEFT_API int weft_rpcrdma_cancel(struct weft_rpcrdma_conn *conn, uint32_t xid);

/* ---- Answering ---- */

/**
 * Reports that the library no longer uses a reply's memory. A @p status of zero means that the
 * reply was sent, not that it has arrived. -EMSGSIZE means that it did not fit the peer's chunks,
 * and ERR_CHUNK was sent instead. -ECONNRESET means that the connection closed first.
 */
typedef void weft_rpcrdma_sent_fn(int status, void *arg);

struct weft_rpcrdma_reply {
	uint32_t size;
	uint32_t iov_count;
	const struct iovec *iov; /* the whole reply */
	/*
	 * The reply's DDP-eligible items, in order. The n-th is written to the call's n-th write
	 * chunk, and items beyond the last chunk stay in the message. An item of length zero leaves
	 * its chunk empty.
	 */
	const struct weft_rpcrdma_item *results;
	uint32_t result_count;
	uint32_t reserved;
	weft_rpcrdma_sent_fn *done; /* may be NULL if the memory outlives the engine */
	void *arg;
};

/**
 * Send a reply, which ends the request. The reply must not be in the request's own memory.
 * Ownership: the library uses the memory until it calls `done`. The two arrays are copied.
 * Errors, after which the request is still open: -EINVAL, also if the reply's XID is not the
 *         call's; -EMSGSIZE a length or a count is above its limit; -E2BIG.
 */
WEFT_API int weft_rpcrdma_answer(struct weft_rpcrdma_request *request,
                                 const struct weft_rpcrdma_reply *reply);

/** End the request by answering ERR_CHUNK, which fails the peer's call. */
WEFT_API void weft_rpcrdma_refuse(struct weft_rpcrdma_request *request);

/** End the request without an answer. The peer loses one credit until it reconnects. */
WEFT_API void weft_rpcrdma_drop(struct weft_rpcrdma_request *request);

/**
 * Free the buffers that hold the call before the request ends, so that later calls can be fetched.
 * The request's `iov` must not be used afterwards.
 */
WEFT_API void weft_rpcrdma_release(struct weft_rpcrdma_request *request);

#ifdef __cplusplus
}
#endif

#endif
