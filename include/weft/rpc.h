/*
 * Calls and their replies, with bulk data that the server moves, deadlines and retry.
 *
 * The rules of weft.h hold. Clients, services and requests belong to their worker's thread, and
 * callbacks run where the event handler does, never within the call that asked for them. Each
 * counts as an event, so weft_wait() returns after it.
 *
 * An attempt that a client has repeated or given up never overtakes that client's later calls: in
 * one server process it has either been replied to before they start, or never starts.
 */
#ifndef WEFT_RPC_H
#define WEFT_RPC_H

#include <weft/weft.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WEFT_RPC_MAX_REQUEST 512U
#define WEFT_RPC_EAGER_DATA  4096U /* data up to this long travels with its request */
#define WEFT_RPC_MAX_DEPTH   256U

/** Leave these portals to this layer. */
#define WEFT_RPC_REQUEST_PORTAL 60U
#define WEFT_RPC_REPLY_PORTAL   61U

/* ---- Calling ---- */

struct weft_client;

struct weft_client_opts {
	uint32_t size;
	uint32_t service;
	struct weft_process server; /* PID 0: the listener */
	uint32_t depth;             /* open calls; default 128 */
	/* Treat a call as lost after this long without its reply, or a confirmation that the server
	 * is working on it. The client asks for one at half this time. Default: `op_timeout_ms`
	 * / 4. */
	uint32_t patience_ms;
};

/**
 * Make a client of one service. The server need not run yet: while there are calls, it is tried at
 * least every 250 ms. Errors: -EINVAL; -E2BIG; -ENETUNREACH; -ENOMEM; -ESHUTDOWN.
 */
WEFT_API int weft_client_open(struct weft_worker *worker, const struct weft_client_opts *opts,
                              struct weft_client **client);

/**
 * Cancel its calls, whose callbacks still follow, and free it after them. @p client may be NULL.
 * weft_engine_destroy() does the same for those that are left.
 */
WEFT_API void weft_client_close(struct weft_client *client);

/**
 * How long the client has waited for the server to reply, or to confirm that it is working on the
 * client's calls. It tells a slow server from a dead one: for a slow one it stays below about
 * `patience_ms`. Idle time after a reply does not count.
 */
WEFT_API uint64_t weft_client_silence_ms(const struct weft_client *client);

/** Valid only during the callback. Later releases add fields at the end. */
struct weft_outcome {
	/*
	 * Zero: the service has replied. -EMSGSIZE: it has replied with more than `reply_length`
	 * bytes; `result` is valid, and the buffer has the first `length` of `full_length` bytes.
	 * Else -ETIMEDOUT, -ECANCELED, -ESHUTDOWN, or -ECONNRESET for a call without
	 * WEFT_CALL_RETRY whose request or reply was lost.
	 */
	int32_t status;
	uint32_t delivery;    /* enum weft_delivery: WEFT_NEVER_SENT means that it has not run */
	int32_t result;       /* the service's own */
	uint32_t length;      /* bytes in the reply buffer */
	uint32_t full_length; /* bytes that the service replied with, at most INT32_MAX */
};

typedef void weft_call_fn(const struct weft_outcome *outcome, void *arg);

/** Running it twice does no harm, so send it again if it may have been lost. */
#define WEFT_CALL_RETRY 0x1U

struct weft_call {
	uint32_t size;
	uint32_t flags;      /* WEFT_CALL_* */
	const void *request; /* copied */
	const void *data;
	void *reply;
	uint32_t request_length; /* up to WEFT_RPC_MAX_REQUEST */
	uint32_t data_length;    /* these two up to WEFT_MAX_MESSAGE */
	uint32_t reply_length;
	uint32_t timeout_ms; /* for all attempts together; default: the engine's */
	weft_call_fn *done;
	void *arg;
};

/** Names a call until its callback, and nothing afterwards. Never zero. */
struct weft_call_id {
	uint64_t value;
};

/**
 * Start a call. Its callback runs exactly once. One that is known not to have run is sent again
 * until its deadline, whatever its flags. Calls that are open together may run in any order.
 * Ownership: `data` and `reply` are lent until the callback. @p id may be NULL.
 * Errors: -EAGAIN `depth` calls are open, so try again once a callback has begun; -EMSGSIZE;
 *         -EINVAL; -E2BIG; -ESHUTDOWN.
 */
WEFT_API int weft_call_start(struct weft_client *client, const struct weft_call *call,
                             struct weft_call_id *id);

/** End a call early. Its callback still follows. Errors: -ENOENT it has had its callback. */
WEFT_API int weft_call_cancel(struct weft_client *client, struct weft_call_id id);

/* ---- Serving ---- */

/** The library's, until weft_request_reply(). Later releases add fields at the end. */
struct weft_request {
	struct weft_process peer;
	const void *bytes; /* aligned to 8, like `data` */
	const void *data;  /* NULL if it has to be pulled */
	uint32_t length;
	uint32_t data_length;
	uint32_t reply_room;
	uint32_t flags; /* WEFT_EVENT_PRIVILEGED and WEFT_EVENT_LOCAL, of the message that brought
	                   it */
};

/** Reply to each request once, in this call or at any later time. */
typedef void weft_request_fn(struct weft_worker *worker, struct weft_request *request, void *arg);

struct weft_service_opts {
	uint32_t size;
	uint32_t service;
	weft_request_fn *on_request;
	void *arg;
};

/**
 * Serve on this worker; do the same on every worker that serves anything. All requests of a client
 * come on one worker for as long as nothing is lost. A worker holds at most 4,096, and makes
 * clients wait beyond that.
 * Errors: -EEXIST; -ENOSPC 16 services are open, or `max_entries` is reached; -EINVAL; -E2BIG;
 *         -ENOMEM; -ESHUTDOWN.
 */
WEFT_API int weft_service_open(struct weft_worker *worker, const struct weft_service_opts *opts);

/** Take no new requests: their clients keep trying. Errors: -ENOENT it is not open. */
WEFT_API int weft_service_close(struct weft_worker *worker, uint32_t service);

/** The memory is the caller's again. */
typedef void weft_moved_fn(int status, void *arg);

/**
 * Fetch all of the request's data into @p sink, which has room for @p length bytes, and reply only
 * after @p done. If that reports a failure, the sink is unchanged; reply all the same,
 * with anything, and the client takes its call for lost.
 * Ownership: @p sink is lent until @p done.
 * Errors, after which the request is as it was: -EMSGSIZE @p length is less than `data_length`;
 *         -EALREADY it has had its one pull; -EINVAL no sink or no @p done.
 */
WEFT_API int weft_request_pull(struct weft_request *request, void *sink, size_t length,
                               weft_moved_fn *done, void *arg);

/**
 * The same with one copy less, for a sink that the service throws away after a failure. The sink
 * may then hold anything, even what the caller has put into its buffer since it gave up the call.
 * Bytes that the caller reports and does not write stay as they were, so clear a reused sink first.
 */
WEFT_API int weft_request_pull_in_place(struct weft_request *request, void *sink, size_t length,
                                        weft_moved_fn *done, void *arg);

/**
 * End the request. A reply that is longer than its `reply_room` fails the call with -EMSGSIZE, and
 * @p done gets that status too; without @p done, a warning is logged.
 * Ownership: @p reply is lent until @p done, which may be NULL if the memory outlives the engine.
 * Errors, after which the request is still open: -EBUSY its pull has not ended; -EINVAL a length
 *         without memory.
 */
WEFT_API int weft_request_reply(struct weft_request *request, int32_t result, const void *reply,
                                uint32_t length, weft_moved_fn *done, void *arg);

#ifdef __cplusplus
}
#endif

#endif
