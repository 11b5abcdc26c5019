/* The serving side. */
#ifndef WEFT_RPC_SERVER_H
#define WEFT_RPC_SERVER_H

#include "engine/rpc/layer.h"
#include "engine/rpc/staging.h"

#define MAX_SERVICES 16U

struct session {
	struct list link; /* least recently used first */
	uint64_t id;      /* zero while the slot is free */
	struct weft_process peer;
	uint64_t key;    /* from its hello; zero if that had none */
	bool is_trusted; /* its hello was, so every request must be: see is_trusted() */
	struct list requests;
	uint32_t request_count;
	uint32_t staged_bytes;
	struct list queued_pulls; /* that wait for `staged_bytes` to fall */
	struct request *hello;    /* it is ending, and this is answered when it has */
};

/* Also the buffer that it is received into. */
struct request {
	struct weft_request shown;
	struct server *server;
	struct list link; /* of all that the server has */
	struct listener listener;
	struct thread_msg msg;
	uint64_t service;
	uint64_t bits;
	uint32_t origin; /* the worker that it came to */
	struct session *session;
	struct list of_session;
	bool counted; /* among the running */
	bool lost;
	bool pull_begun;

	/* Its pull or its reply. */
	struct weft_op transfer;
	bool pulling;
	void *sink;               /* where a staged pull's data goes once it is whole; else NULL */
	void *staged;             /* its staging buffer, once it has one */
	struct mem_ref *mem_refs; /* while no operation has the service's memory */
	struct weft_op_id op;
	struct list of_waiting;
	int status;
	weft_moved_fn *done;
	void *arg;

	alignas(CACHE_LINE) uint8_t bytes[LONGEST_REQUEST];
};

struct server {
	struct weft_worker *worker;
	struct weft_service_opts services[MAX_SERVICES];
	uint32_t service_count;
	struct list requests;
	struct list spare;
	uint32_t spare_count;
	uint32_t posted;
	uint32_t running;
	struct list waiting; /* for the engine to take their transfers */
	struct timer timer;
	struct slab sessions;
	struct list sessions_by_age;
	struct staging staging;
};

/* server.c */
void server_free(struct server *server);
void server_recycle(struct request *request);
/* Go on with the request on that worker. */
void server_pass(struct request *request, uint32_t worker, msg_fn *deliver);
/* In @p deliver: false if this worker serves nothing. */
bool server_adopt(struct weft_worker *worker, struct request *request);

/* sessions.c */
/* The session that the request names, or NULL if there is none or it is another peer's. */
struct session *session_of(const struct request *request);
void session_join(struct session *session, struct request *request);
void session_leave(struct request *request);
void session_take_probe(const struct session *session, struct request *probe);
void sessions_take_hello(struct request *hello, struct session *former);

/* transfer.c */
/* Without the service's word. */
void request_answer(struct request *request, enum verdict verdict, uint32_t length);
void request_stop_pulling(struct request *request);
void server_try_again(struct server *server);

#endif
