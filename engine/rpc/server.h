/*
 * The RPC server of one worker. server.c receives and dispatches requests, services.c keeps the
 * services, and sessions.c the sessions. request.c has the calls by which a service acts on a
 * request, and transfer.c carries them out.
 */
#ifndef WEFT_RPC_SERVER_H
#define WEFT_RPC_SERVER_H

#include "engine/peer/process_table.h"
#include "engine/rpc/layer.h"
#include "engine/rpc/staging.h"

#define MAX_SERVICES 16U

struct session {
	struct list link; /* in `sessions_by_age`, least recently used first */
	uint64_t id;      /* zero while the slot is free */
	struct weft_process peer;
	uint64_t key;    /* the key in its hello; zero if that had none */
	bool is_trusted; /* its hello passed is_trusted(), so each request must too */
	uint32_t epoch;  /* requests of earlier epochs are refused */
	struct list requests;
	uint32_t request_count;
	/* If set, the session is ending, and this hello is answered afterwards. */
	struct rpc_request *hello;
};

/* The requests of one peer that are running. */
struct peer_share {
	struct process_node node;
	uint32_t running;
	uint32_t staged_bytes;
	struct list queued_pulls; /* transfers that wait for `staged_bytes` to fall */
};

enum transfer_kind {
	TRANSFER_PULL,        /* GETs into staging buffers, one MiB after the other */
	TRANSFER_PULL_DIRECT, /* one GET into the service's memory */
	TRANSFER_PUSH,
	TRANSFER_REPLY,
};

struct rpc_transfer {
	struct thread_msg msg;
	struct rpc_request *request;
	enum transfer_kind kind;
	int status;
	uint64_t user_data; /* of a reply: its status and result */
	uint32_t offset;    /* into the caller's buffer, of the start of `memory` */
	struct span memory; /* the service's memory that is still to be moved */
	const struct iovec *iov;
	uint32_t iov_count;
	weft_moved_fn *done;
	void *arg;

	struct rpc_handler handler;
	struct weft_op_id op;
	void *staged;             /* the staging buffer, while the pull has one */
	struct mem_ref *mem_refs; /* marks the service's memory as in use while no operation does */
	struct list link;         /* in the request's `transfers` */
	struct list wait_link;    /* in the server's `waiting`, or the peer's `queued_pulls` */
	struct rpc_transfer *next_posted;
};

/* A request, together with the buffer that it is received into. */
struct rpc_request {
	struct weft_request public;
	struct rpc_server *server;
	struct list link; /* in the server's `requests` or `spare` */
	struct rpc_handler handler;
	struct thread_msg msg;
	uint32_t service;
	uint32_t upper_bits; /* of the match bits: a call's remaining time, or a hello's worker */
	uint64_t bits;
	uint32_t origin; /* the worker that received the request */
	struct session *session;
	struct list session_link;
	struct peer_share *share; /* set while the request counts in the server's `running` */
	weft_request_fn *on_abandon;
	void *service_arg;
	int failure; /* of its first transfer that has failed; the reply is then REPLY_LOST */
	bool pull_begun;
	bool replied;          /* the service has replied, and `reply` may wait for `transfers` */
	struct list transfers; /* the pulls and pushes in progress */
	struct rpc_transfer reply;

	alignas(CACHE_LINE) uint8_t bytes[LONGEST_REQUEST];
};

struct rpc_server {
	struct weft_worker *worker;
	struct weft_service_opts
		services[MAX_SERVICES]; /* `on_request` is NULL unless it is open */
	struct service_directory *directory;
	struct list requests;
	struct list spare;
	uint32_t spare_count;
	uint32_t posted;
	uint32_t running;
	struct list waiting; /* transfers that must be retried */
	struct timer timer;
	struct slab sessions;
	struct list sessions_by_age;
	struct staging staging;
	struct slab shares;
	struct process_table shares_by_peer;
	/* Transfers that other threads have asked for, newest first. */
	struct rpc_transfer *_Atomic posted_transfers;
};

static inline struct rpc_request *request_of(struct weft_request *public)
{
	return CONTAINER_OF(public, struct rpc_request, public);
}

/* Whether a call comes from a client of release 0.1.0. */
static inline bool caller_is_old(const struct rpc_request *request)
{
	return !request->upper_bits;
}

/* ---- server.c ---- */

/* Create the worker's server. Returns NULL if out of memory. */
struct rpc_server *server_new(struct weft_worker *worker);
/* Free the server and all its requests. Accepts NULL. */
void server_free(struct rpc_server *server);
/* Post buffers for requests. Returns a negative errno if not even one is posted. */
int server_refill(struct rpc_server *server);
/* Post more buffers if all are taken by requests that have yet to arrive, as from a frozen peer. */
void server_replace_busy_buffers(struct rpc_server *server);
/* Keep a finished request's buffer for a later request, or free it. */
void server_recycle(struct rpc_request *request);
/* Move @p request to another worker, where @p deliver must call server_adopt(). */
void server_hand_over(struct rpc_request *request, uint32_t worker, msg_fn *deliver);
/* Take in a request that was handed over. Returns false if this worker has no server. */
bool server_adopt(struct weft_worker *worker, struct rpc_request *request);

/* ---- services.c ---- */

/* Which of an engine's workers have a service, as bitmaps. */
struct service_workers {
	uint64_t open;
	uint64_t closed; /* it has been open there */
};

/* The service that is open on this worker under @p number, or NULL. */
const struct weft_service_opts *service_find(const struct rpc_server *server, uint32_t number);
struct service_workers service_find_workers(const struct weft_engine *engine, uint32_t number);

/* ---- sessions.c ---- */

/* The session that the request names, or NULL if there is none or it is another peer's. */
struct session *session_of(const struct rpc_request *request);
/* Whether the request was sent before an abandon message that has arrived since. */
bool session_has_moved_on(const struct session *session, const struct rpc_request *request);
/* Add a request to its session, or remove it. The last to leave an ending session frees that. */
void session_join(struct session *session, struct rpc_request *request);
void session_leave(struct rpc_request *request);
/* Answer a probe with a keepalive, which lists those of its calls that are running. */
void session_take_probe(const struct session *session, struct rpc_request *probe);
/* Keep the call that @p message names from starting, or tell the service if it is running. */
void session_take_abandon(struct session *session, struct rpc_request *message);
/* Grant a new session, once @p former, which may be NULL, has no request running. */
void sessions_take_hello(struct rpc_request *hello, struct session *former);

/* ---- request.c ---- */

/* Reply on the service's behalf, with @p status and @p length bytes of the request's buffer. */
void request_reply_status(struct rpc_request *request, enum reply_status status, uint32_t length);
/* Start the transfers that other threads have asked for. */
void server_start_posted(struct rpc_server *server);

/* ---- transfer.c ---- */

/* Start a transfer whose fields up to `arg` are set. It is freed when it has ended. */
void transfer_start(struct rpc_transfer *transfer);
/* Make the request's pulls fail with @p status, and with @p all its other transfers too. */
void request_cancel_transfers(struct rpc_request *request, int status, bool all);
/* Try again to start the transfers that lacked an operation or a staging buffer. */
void server_retry_transfers(struct rpc_server *server);

#endif
