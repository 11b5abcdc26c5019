/*
 * Remote procedure calls over PUT and GET, with bulk data, deadlines and retries.
 *
 * The rules of weft.h apply. A client, a service or a request may be used only on its worker's
 * thread, except with WEFT_TRANSFER_ANY_THREAD. Callbacks run in the same places as the worker's
 * event handler, and never within the function that they were passed to. Each callback counts as an
 * event, so weft_wait() returns after it.
 *
 * Ordering: an attempt that a client has repeated or abandoned never overtakes a later call of that
 * client with which it conflicts. Within one server process, either the service has replied to the
 * attempt before it gets the later call, or it never gets the attempt.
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
	/*
	 * Spread the calls over up to this many of the server's workers that have the service open.
	 * Calls with the same key go to the same worker. Default 1, at most WEFT_MAX_WORKERS.
	 */
	uint32_t server_workers;
	uint32_t reserved;
};

/**
 * Create a client of one service on one server. The server need not be running yet: while calls are
 * open, the client tries to reach it at least every 250 ms.
 * Errors: -EINVAL no server NID, or `depth` or `server_workers` is above its limit; -ENETUNREACH no
 *         NI or route leads to the server; -E2BIG; -ENOMEM; -ESHUTDOWN.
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
	 *   -ENOSYS      the server has not known the service in 2 s of asking
	 *   -EFBIG       the data is longer than the service's `max_length`
	 *   -EOPNOTSUPP  the data or the reply buffer is above 1 MiB, and the server runs 0.1.0
	 *   -ETIMEDOUT, -ECANCELED, -ESHUTDOWN
	 * With WEFT_CALL_FAIL_FAST it may also be any value of `cause` except -EBUSY.
	 */
	int32_t status;
	uint32_t delivery;    /* enum weft_delivery; WEFT_NEVER_SENT: the call has not run */
	int32_t result;       /* the value that the service gave weft_request_reply() */
	uint32_t length;      /* bytes in the reply buffer */
	uint32_t full_length; /* bytes that the service replied with, at most INT32_MAX */
	/*
	 * After -ETIMEDOUT or -ECANCELED, what had held the call up. Zero if nothing is known but
	 * that the reply had not come. Otherwise one of:
	 *   -ENOSYS        the service is not open
	 *   -EHOSTUNREACH  nothing listens at the server's address
	 *   -ECONNREFUSED  the server has refused the connection; the log says why
	 *   -ECONNRESET    the server has crashed, or the connection has broken
	 *   -ENOTCONN      the server has exited in order
	 *   -EHOSTDOWN     the server has been silent for `patience_ms`
	 *   -EBUSY         the call waited for an abandoned one that it conflicts with
	 *   another status of struct weft_event, with which sending has failed
	 */
	int32_t cause;
};

typedef void weft_call_fn(const struct weft_outcome *outcome, void *arg);

/** The call is idempotent, so the client may send it again even if it may have run already. */
#define WEFT_CALL_RETRY 0x1U
/** Do not wait for a server that cannot be reached: end the call at once, with that status. */
#define WEFT_CALL_FAIL_FAST 0x2U

/**
 * Which of a client's calls must not be reordered. When a call has ended without a reply, the
 * service may still be running it. Later calls wait until that is over if they conflict with it.
 */
enum weft_conflicts {
	WEFT_CONFLICTS_ALL,  /* with every call, except those that conflict with none */
	WEFT_CONFLICTS_KEY,  /* with calls of the same `key`, and those that conflict with all */
	WEFT_CONFLICTS_NONE, /* with no call */
};

struct weft_call {
	uint32_t size;
	uint32_t flags;      /* WEFT_CALL_* */
	const void *request; /* copied by weft_call_start() */
	const void *data;
	void *reply;
	uint32_t request_length; /* up to WEFT_RPC_MAX_REQUEST */
	uint32_t data_length;
	uint32_t reply_length;
	uint32_t timeout_ms; /* covers all attempts; default: `op_timeout_ms` */
	weft_call_fn *done;
	void *arg;
	uint64_t key;       /* must be zero unless `conflicts` is WEFT_CONFLICTS_KEY */
	uint32_t conflicts; /* enum weft_conflicts */
	/* Each part may be an iovec in place of its pointer and length, with less than 4 GiB. */
	uint32_t request_iov_count;
	uint32_t data_iov_count;
	uint32_t reply_iov_count;
	const struct iovec *request_iov;
	const struct iovec *data_iov;
	const struct iovec *reply_iov;
};

/** Identifies a call until its callback runs. The value is never zero. */
struct weft_call_id {
	uint64_t value;
};

/**
 * Start a call. On success, its `done` callback runs exactly once. A call that is known not to have
 * run is resent until its deadline, whatever its flags. Calls that are open at the same time may
 * run in any order. @p id may be NULL.
 * Ownership: the library uses the data, the reply buffer and their iovecs until the callback runs.
 * Errors: -EAGAIN `depth` calls are open, so try again in or after a callback; -EMSGSIZE a length
 *         is above its limit; -EINVAL; -E2BIG; -ESHUTDOWN.
 */
WEFT_API int weft_call_start(struct weft_client *client, const struct weft_call *call,
                             struct weft_call_id *id);

/** Cancel a call. Its callback still runs. Errors: -ENOENT the callback has already run. */
WEFT_API int weft_call_cancel(struct weft_client *client, struct weft_call_id id);

/* ---- Serving ---- */

/** A received request, valid until the service replies. Later releases add fields at the end. */
struct weft_request {
	struct weft_process peer;
	const void *bytes; /* the call's `request`; aligned to 8 bytes, as `data` is */
	const void *data;  /* the call's `data`, or NULL if that must be pulled */
	uint32_t length;
	uint32_t data_length;
	uint32_t reply_room; /* the size of the caller's reply buffer, at most `max_length` */
	uint32_t flags;      /* WEFT_EVENT_PRIVILEGED and WEFT_EVENT_LOCAL, as in an event */
	/*
	 * When the caller will give up, on this host's CLOCK_MONOTONIC. It is late by the time that
	 * the request has travelled. It is WEFT_FOREVER if the caller runs 0.1.0.
	 */
	uint64_t deadline_ns;
	void *context;      /* NULL at first; for the service's own use */
	uint32_t abandoned; /* becomes non-zero, on the worker's thread, when the caller gives up */
	uint32_t reserved;
};

/** Receives a request. The service must reply to it exactly once, in this callback or later. */
typedef void weft_request_fn(struct weft_worker *worker, struct weft_request *request, void *arg);

struct weft_service_opts {
	uint32_t size;
	uint32_t service;
	weft_request_fn *on_request;
	void *arg;
	/*
	 * Optional: the caller has cancelled an open request, or its deadline has passed. The
	 * request's transfers will fail. The service must still reply, and should do so soon, since
	 * calls that conflict with this one wait for that.
	 */
	weft_request_fn *on_abandon;
	uint32_t max_length; /* of a request's data and of its reply; default WEFT_MAX_MESSAGE */
	uint32_t reserved;
};

/**
 * Open a service on this worker. Clients reach it whichever workers have it open. All requests of
 * one client arrive on one worker, until a loss makes the client start a new session, unless the
 * client has asked for more `server_workers`. A worker holds at most 4,096 requests, and from one
 * peer no more than it has room left for. Further calls wait.
 * Errors: -EEXIST the service is already open; -ENOSPC 16 services are open, or `max_entries` is
 *         reached; -EINVAL; -E2BIG; -ENOMEM; -ESHUTDOWN.
 */
WEFT_API int weft_service_open(struct weft_worker *worker, const struct weft_service_opts *opts);

/**
 * Stop passing new requests to a service on this worker. Their clients move to another worker
 * that has it open, or else keep retrying. Open requests still need their replies.
 * Errors: -ENOENT the service is not open.
 */
WEFT_API int weft_service_close(struct weft_worker *worker, uint32_t service);

/**
 * Reports that a transfer or a reply has ended, and that the library no longer uses its memory.
 * @p status is -ECANCELED if the caller has given up.
 */
typedef void weft_moved_fn(int status, void *arg);

/**
 * Fetch all of the request's data into @p sink, which has room for @p length bytes. Do not reply
 * before @p done is called. If @p done reports a failure, the sink is unchanged, except that data
 * above 1 MiB arrives one whole MiB at a time. The service must still reply, but the reply's
 * content is ignored, and the client treats its call as lost. Ownership: the library uses @p sink
 * until it calls @p done. Errors, which leave the request unchanged: -EMSGSIZE @p length is less
 * than `data_length`; -EALREADY the request has been pulled before; -EINVAL @p sink or @p done is
 * NULL; -ENOMEM.
 */
WEFT_API int weft_request_pull(struct weft_request *request, void *sink, size_t length,
                               weft_moved_fn *done, void *arg);

/**
 * Send the reply, which ends the request. A reply longer than the request's `reply_room` is
 * truncated, and both the call and @p done get -EMSGSIZE. If @p done is NULL, a warning is logged
 * instead.
 * Ownership: the library uses @p reply until it calls @p done. @p done may be NULL if that memory
 *         outlives the engine.
 * Errors, after which the request is still open: -EBUSY a pull is still in progress; -EINVAL
 *         @p reply is NULL and @p length is not zero; -EMSGSIZE it is above WEFT_MAX_TRANSFER.
 */
WEFT_API int weft_request_reply(struct weft_request *request, int32_t result, const void *reply,
                                uint32_t length, weft_moved_fn *done, void *arg);

/* ---- Ranges, iovecs and other threads ---- */

/**
 * Pull without the copy through a staging buffer. After a failure the sink may hold anything, even
 * bytes that the client wrote to its buffer after it abandoned the call, so the service must
 * discard it. A client can also claim to have sent bytes that it has not. Those keep their old
 * contents, so clear a reused sink first.
 */
#define WEFT_TRANSFER_IN_PLACE 0x1U
/**
 * The function is called on any thread, and the request's worker starts the transfer in its next
 * poll. `done` runs on that worker. Until `done` of the reply has run, `on_abandon` still may.
 */
#define WEFT_TRANSFER_ANY_THREAD 0x2U

/** A range of a call's data or of its reply buffer, and the service's memory for it. */
struct weft_transfer {
	uint32_t size;
	uint32_t flags; /* WEFT_TRANSFER_* */
	uint64_t offset;
	/* The memory, up to WEFT_MAX_TRANSFER: either `addr` and `length`, or `iov` and
	 * `iov_count`. */
	void *addr;
	uint64_t length;
	const struct iovec *iov;
	uint32_t iov_count;
	uint32_t reserved;
	weft_moved_fn *done; /* may be NULL if the memory outlives the engine, except in a pull */
	void *arg;
};

/*
 * A request may have any number of pulls and pushes at once, and they may end in any order. After
 * one has failed, the others may fail too, and the client treats its call as lost.
 * Ownership: the library uses the memory and its iovec until it calls `done`.
 * Errors, which leave the request unchanged: -ERANGE the range ends after `data_length` or
 *         `reply_room`; -EOPNOTSUPP the caller runs 0.1.0, which allows only one pull, of all the
 *         data; -EMSGSIZE; -EINVAL; -E2BIG; -ENOMEM.
 */

/** Fetch a range of the request's data. The sink is treated as weft_request_pull() describes. */
WEFT_API int weft_request_pull_range(struct weft_request *request,
                                     const struct weft_transfer *transfer);

/**
 * Write a range of the caller's reply buffer. The length of the reply is the end of the highest
 * range, so leave no gaps below that.
 */
WEFT_API int weft_request_push(struct weft_request *request, const struct weft_transfer *transfer);

/**
 * Like weft_request_reply(), with @p reply as the last range of the reply. The request ends at once
 * for the service, but the reply waits for the pulls and pushes that are in progress. If the range
 * is an iovec that ends after `reply_room`, none of its bytes are sent.
 * Errors, after which the request is still open: -ERANGE the range starts after `reply_room`;
 *         -EOPNOTSUPP it has an offset, and the caller runs 0.1.0; -EMSGSIZE; -EINVAL; -E2BIG.
 */
WEFT_API int weft_request_finish(struct weft_request *request, int32_t result,
                                 const struct weft_transfer *reply);

#ifdef __cplusplus
}
#endif

#endif
