/*
 * The RPC server of one worker. server.c receives and dispatches requests, sessions.c keeps the
 * sessions, and transfer.c pulls data and sends replies.
 */
#ifndef WEFT_RPC_SERVER_H
#define WEFT_RPC_SERVER_H

#include "engine/rpc/layer.h"
#include "engine/rpc/staging.h"

#define MAX_SERVICES 16U

struct session {
	struct list link; /* in `sessions_by_age`, least recently used first */
	uint64_t id;      /* zero while the slot is free */
	struct weft_process peer;
	uint64_t key;    /* the key in its hello; zero if that had none */
	bool is_trusted; /* its hello passed is_trusted(), so each request must too */
	struct list requests;
	uint32_t request_count;
	uint32_t staged_bytes;
	struct list queued_pulls; /* requests that wait for `staged_bytes` to fall */
	/* If set, the session is ending, and this hello is answered afterwards. */
	struct rpc_request *hello;
};

/* A request, together with the buffer that it is received into. */
struct rpc_request {
	struct weft_request public;
	struct rpc_server *server;
	struct list link; /* in the server's `requests` or `spare` */
	struct rpc_handler handler;
	struct thread_msg msg;
	uint64_t service;
	uint64_t bits;
	uint32_t origin; /* the worker that received the request */
	struct session *session;
	struct list session_link;
	bool is_running; /* the request counts in the server's `running` */
	bool lost;       /* the pull has failed, so the reply will be REPLY_LOST */
	bool pull_begun;

	/* The transfer in progress: the GET of a pull, or the PUT of the reply. */
	struct weft_op transfer;
	bool pulling;
	void *sink;               /* the service's buffer in a staged pull; otherwise NULL */
	void *staged;             /* the staging buffer, once the pull has one */
	struct mem_ref *mem_refs; /* marks the service's memory as in use while no operation does */
	struct weft_op_id op;
	struct list wait_link;
	int status;
	weft_moved_fn *done;
	void *arg;

	alignas(CACHE_LINE) uint8_t bytes[LONGEST_REQUEST];
};

struct rpc_server {
	struct weft_worker *worker;
	struct weft_service_opts services[MAX_SERVICES];
	uint32_t service_count;
	struct list requests;
	struct list spare;
	uint32_t spare_count;
	uint32_t posted;
	uint32_t running;
	struct list waiting; /* requests whose transfer must be retried */
	struct timer timer;
	struct slab sessions;
	struct list sessions_by_age;
	struct staging staging;
};

/* ---- server.c ---- */

/* Free the server and all its requests. Accepts NULL. */
void server_free(struct rpc_server *server);
/* Keep a finished request's buffer for a later request, or free it. */
void server_recycle(struct rpc_request *request);
/* Move @p request to another worker, where @p deliver must call server_adopt(). */
void server_hand_over(struct rpc_request *request, uint32_t worker, msg_fn *deliver);
/* Take in a request that was handed over. Returns false if this worker has no server. */
bool server_adopt(struct weft_worker *worker, struct rpc_request *request);

/* ---- sessions.c ---- */

/* The session that the request names, or NULL if there is none or it is another peer's. */
struct session *session_of(const struct rpc_request *request);
/* Add a request to its session, or remove it. The last to leave an ending session frees that. */
void session_join(struct session *session, struct rpc_request *request);
void session_leave(struct rpc_request *request);
/* Answer a probe with a keepalive, which lists those of its calls that are running. */
void session_take_probe(const struct session *session, struct rpc_request *probe);
/* Grant a new session, once @p former, which may be NULL, has no request running. */
void sessions_take_hello(struct rpc_request *hello, struct session *former);

/* ---- transfer.c ---- */

/* Reply on the service's behalf, with @p status and @p length bytes of the request's buffer. */
void request_reply_status(struct rpc_request *request, enum reply_status status, uint32_t length);
/* Make the request's pull fail, if one is in progress. */
void request_cancel_pull(struct rpc_request *request);
/* Try again to start the transfers that lacked an operation or a staging buffer. */
void server_retry_transfers(struct rpc_server *server);

#endif
