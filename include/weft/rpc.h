/*
 * Remote procedure calls over PUT and GET, with bulk data, deadlines and retries.
 *
 * The rules of weft.h apply. A client, a service or a request may be used only on its worker's
 * thread. Callbacks run in the same places as the worker's event handler, and never within the
 * function that they were passed to. Each callback counts as an event, so weft_wait() returns after
 * it.
 *
 * Ordering: an attempt that a client has repeated or abandoned never overtakes that client's later
 * calls. Within one server process, either the service has replied to the attempt before it gets
 * the later calls, or it never gets the attempt.
 */
#ifndef WEFT_RPC_H
#define WEFT_RPC_H

#include <weft/weft.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WEFT_RPC_MAX_REQUEST 512U
#define WEFT_RPC_EAGER_DATA  4096U /* data up to this size is sent with the request */
#define WEFT_RPC_MAX_DEPTH   256U

/** The RPC layer uses these two portals, so the application must not. */
#define WEFT_RPC_REQUEST_PORTAL 60U
#define WEFT_RPC_REPLY_PORTAL   61U

/* ---- Calling ---- */

struct weft_client;

struct weft_client_opts {
	uint32_t size;
	uint32_t service;
	struct weft_process server; /* a PID of 0 means WEFT_PID_LISTENER */
	uint32_t depth;             /* the most calls open at once; default 128 */
	/*
	 * Treat a call as lost after this long without a reply or a keepalive from the server. The
	 * client asks for a keepalive after half this time. Default: `op_timeout_ms` / 4.
	 */
	uint32_t patience_ms;
};

/**
 * Create a client of one service on one server. The server need not be running yet: while calls are
 * open, the client tries to reach it at least every 250 ms.
 * Errors: -EINVAL no server NID, or `depth` is above WEFT_RPC_MAX_DEPTH; -ENETUNREACH no NI or
 *         route leads to the server; -E2BIG; -ENOMEM; -ESHUTDOWN.
 */
WEFT_API int weft_client_open(struct weft_worker *worker, const struct weft_client_opts *opts,
                              struct weft_client **client);

/**
 * Cancel the client's calls, and free the client once their callbacks have run. @p client may be
 * NULL. weft_engine_destroy() closes the clients that are still open.
 */
WEFT_API void weft_client_close(struct weft_client *client);

/**
 * Return how long the client has waited without a reply or a keepalive. While the server is slow
 * but alive, this stays below about `patience_ms`; for a dead server it keeps growing. Time between
 * a reply and the next call does not count, if no other call is open.
 */
WEFT_API uint64_t weft_client_silence_ms(const struct weft_client *client);

/** The outcome of a call, valid only during its callback. Later releases add fields at the end. */
struct weft_outcome {
	/*
	 * One of:
	 *   0            the service has replied
	 *   -EMSGSIZE    the reply was longer than `reply_length`. `result` is valid, and the
	 *                reply buffer has the first `length` of `full_length` bytes
	 *   -ECONNRESET  the request or the reply was lost, and the call lacks WEFT_CALL_RETRY
	 *   -ETIMEDOUT, -ECANCELED, -ESHUTDOWN
	 */
	int32_t status;
	uint32_t delivery;    /* enum weft_delivery; WEFT_NEVER_SENT: the call has not run */
	int32_t result;       /* the value that the service gave weft_request_reply() */
	uint32_t length;      /* bytes in the reply buffer */
	uint32_t full_length; /* bytes that the service replied with, at most INT32_MAX */
};

typedef void weft_call_fn(const struct weft_outcome *outcome, void *arg);

/** The call is idempotent, so the client may send it again even if it may have run already. */
#define WEFT_CALL_RETRY 0x1U

struct weft_call {
	uint32_t size;
	uint32_t flags;      /* WEFT_CALL_* */
	const void *request; /* copied by weft_call_start() */
	const void *data;
	void *reply;
	uint32_t request_length; /* up to WEFT_RPC_MAX_REQUEST */
	uint32_t data_length;    /* this and `reply_length`: up to WEFT_MAX_MESSAGE */
	uint32_t reply_length;
	uint32_t timeout_ms; /* covers all attempts; default: `op_timeout_ms` */
	weft_call_fn *done;
	void *arg;
};

/** Identifies a call until its callback runs. The value is never zero. */
struct weft_call_id {
	uint64_t value;
};

/**
 * Start a call. On success, its `done` callback runs exactly once. A call that is known not to have
 * run is resent until its deadline, whatever its flags. Calls that are open at the same time may
 * run in any order. @p id may be NULL.
 * Ownership: the library uses `data` and `reply` until the callback runs.
 * Errors: -EAGAIN `depth` calls are open, so try again in or after a callback; -EMSGSIZE a length
 *         is above its limit; -EINVAL; -E2BIG; -ESHUTDOWN.
 */
WEFT_API int weft_call_start(struct weft_client *client, const struct weft_call *call,
                             struct weft_call_id *id);

/** Cancel a call. Its callback still runs. Errors: -ENOENT the callback has already run. */
WEFT_API int weft_call_cancel(struct weft_client *client, struct weft_call_id id);

/* ---- Serving ---- */

/** A received request, valid until weft_request_reply(). Later releases add fields at the end. */
struct weft_request {
	struct weft_process peer;
	const void *bytes; /* the call's `request`; aligned to 8 bytes, as `data` is */
	const void *data;  /* the call's `data`, or NULL if that must be pulled */
	uint32_t length;
	uint32_t data_length;
	uint32_t reply_room; /* the size of the caller's reply buffer */
	uint32_t flags;      /* WEFT_EVENT_PRIVILEGED and WEFT_EVENT_LOCAL, as in an event */
};

/** Receives a request. The service must reply to it exactly once, in this callback or later. */
typedef void weft_request_fn(struct weft_worker *worker, struct weft_request *request, void *arg);

struct weft_service_opts {
	uint32_t size;
	uint32_t service;
	weft_request_fn *on_request;
	void *arg;
};

/**
 * Open a service on this worker. Open it on every worker that has any service, since a request may
 * arrive on any of them. All requests of one client arrive on one worker, until a loss or a cancel
 * makes the client start a new session. A worker holds at most 4,096 requests, and further clients
 * wait.
 * Errors: -EEXIST the service is already open; -ENOSPC 16 services are open, or `max_entries` is
 *         reached; -EINVAL; -E2BIG; -ENOMEM; -ESHUTDOWN.
 */
WEFT_API int weft_service_open(struct weft_worker *worker, const struct weft_service_opts *opts);

/**
 * Stop passing new requests to a service on this worker. Their clients keep retrying. Open requests
 * still need their replies.
 * Errors: -ENOENT the service is not open.
 */
WEFT_API int weft_service_close(struct weft_worker *worker, uint32_t service);

/** Reports that a pull or a reply has ended, and that the library no longer uses its memory. */
typedef void weft_moved_fn(int status, void *arg);

/**
 * Fetch all of the request's data into @p sink, which has room for @p length bytes. Do not reply
 * before @p done is called. If @p done reports a failure, the sink is unchanged. The service must
 * still reply, but the reply's content is ignored, and the client treats its call as lost.
 * Ownership: the library uses @p sink until it calls @p done.
 * Errors, which leave the request unchanged: -EMSGSIZE @p length is less than `data_length`;
 *         -EALREADY the request has been pulled before; -EINVAL @p sink or @p done is NULL.
 */
WEFT_API int weft_request_pull(struct weft_request *request, void *sink, size_t length,
                               weft_moved_fn *done, void *arg);

/**
 * Like weft_request_pull(), but without the copy through a staging buffer. After a failure the sink
 * may hold anything, even bytes that the client wrote to its buffer after it abandoned the call, so
 * the service must discard it. A client can also claim to have sent bytes that it has not. Those
 * keep their old contents, so clear a reused sink first.
 */
WEFT_API int weft_request_pull_in_place(struct weft_request *request, void *sink, size_t length,
                                        weft_moved_fn *done, void *arg);

/**
 * Send the reply, which ends the request. A reply longer than the request's `reply_room` is
 * truncated, and both the call and @p done get -EMSGSIZE. If @p done is NULL, a warning is logged
 * instead.
 * Ownership: the library uses @p reply until it calls @p done. @p done may be NULL if that memory
 *         outlives the engine.
 * Errors, after which the request is still open: -EBUSY its pull is still in progress; -EINVAL @p
 *         reply is NULL and @p length is not zero.
 */
WEFT_API int weft_request_reply(struct weft_request *request, int32_t result, const void *reply,
                                uint32_t length, weft_moved_fn *done, void *arg);

#ifdef __cplusplus
}
#endif

#endif
