/*
 * A session serves one client. It has a TCP connection and an RDMA connection, which open and close
 * together. So NFSv4 sessions and callbacks need no translation, and only the client retransmits.
 */
#ifndef APPS_NFS_SESSION_H
#define APPS_NFS_SESSION_H

#include "nfs/binding.h"
#include "nfs/gateway.h"

/* More than the credit limit, so that a callback's reply can be read while calls wait. */
#define MAX_CALLS   (WEFT_RPCRDMA_MAX_CREDITS + 65U)
#define XID_BUCKETS 64U
/* libweft keeps two requests open for each credit, as a credit returns before its reply is done. */
#define MAX_REQUESTS (2 * WEFT_RPCRDMA_MAX_CREDITS)

/* The buffers that receive a reply over RDMA. */
enum sink {
	SINK_REPLY,
	SINK_RESULT, /* the write chunk for a READ's data */
	SINKS,
};

/* A call that arrived over TCP and is relayed over RDMA. */
struct call {
	struct tx_record tx; /* the reply; must be first */
	struct list link;
	struct list bucket_link; /* in `by_xid` while the call is unanswered */
	struct session *session;
	uint32_t xid; /* the XID on the TCP side, without `xid_mask` */
	struct call_plan plan;
	struct message record;
	struct message sinks[SINKS];
	struct iovec iov[MESSAGE_IOVS + 3]; /* the reply, split around READ data and padding */
	uint32_t failure[RPC_FAILURE_WORDS];
};

struct calls {
	struct list by_xid[XID_BUCKETS];
	struct list unused;
	struct list waiting; /* calls that wait for a credit or for reply buffers */
	struct quota sinks;
	uint32_t count;
	struct call all[MAX_CALLS];
};

/* A call that arrived over RDMA and is relayed over TCP. */
struct request {
	struct tx_record tx; /* the call; must be first */
	struct list link;
	struct session *session;
	struct weft_rpcrdma_request *origin;
	struct rpc_procedure procedure;
	struct message reply;
};

struct requests {
	struct list unused;
	struct list unanswered; /* sent over TCP, oldest first */
	uint32_t count;
	struct request all[MAX_REQUESTS];
};

enum side {
	SIDE_TCP,
	SIDE_RDMA,
};

struct session {
	struct task task; /* must be first: the loop's hooks cast it to this struct */
	struct gateway *gateway;
	enum side client_side;
	struct client remote; /* all zero on shared memory */
	char client[INET6_ADDRSTRLEN];
	int fd;                         /* -1 once the TCP side has closed */
	struct weft_rpcrdma_conn *conn; /* NULL once the RDMA side has closed */
	bool conn_opened;
	bool server_answered;
	bool readable;
	bool writable;
	bool hung_up;
	bool unsent;          /* the server closed while records for it were still queued */
	bool lingering;       /* the server's side is closed; the client's closes at the deadline */
	uint64_t deadline_ms; /* zero if no timer is running */
	uint32_t address;     /* an RDMA client's IPv4 address, in host byte order */
	uint32_t xid_mask;    /* XORed into the XIDs of a TCP client's calls */
	struct port_use *port; /* the source port toward a TCP server, or NULL */
	struct quota records;
	struct record_writer writer;
	struct record_reader reader;
	struct calls calls;
	struct requests requests;
};

/** Returns the session of a node on the loop's list of clients. */
static inline struct session *session_of(struct list *node)
{
	return CONTAINER_OF(node, struct session, task.client_link);
}

/** Start a session for an accepted TCP client. Closes @p fd on failure. */
void session_open_for_tcp(struct gateway *gateway, int fd, const struct client *client,
                          const char *name);

/** Start a session for an accepted RDMA client. Returns NULL if memory has run out. */
struct session *session_open_for_rdma(struct gateway *gateway, struct weft_rpcrdma_conn *conn,
                                      const struct client *client, const char *name);

/** Called when a session's RDMA connection opens or fails. Its argument is the session. */
weft_rpcrdma_state_fn session_on_state;

/** Record the epoll events of a session's socket, and wake the session. */
void session_on_epoll(struct task *task, uint32_t events);

/** Make the event loop call session_serve(). */
void session_wake(struct session *session);

/** Receive and send at most once each. Frees a session that has closed and has no calls left. */
void session_serve(struct task *task);

/** Log that @p side has failed, and close the session. Nothing is freed until session_serve(). */
void session_fail(struct session *session, enum side side, int status);

/** Close the server's side now and the client's shortly after, so that the client reconnects. */
void session_close_server(struct session *session);

/** Record the XID of an RDMA client's call. The first one connects to the server. */
void session_note_xid(struct session *session, uint32_t xid);

/** Close both sides now. */
void session_close(struct session *session);

/** Free a session, but not its pool buffers: they must have been freed, or gone with the engine. */
void session_free(struct session *session);

/** Periodic work: act on the session's deadline, and close an idle session during a drain. */
void session_tick(struct session *session, uint64_t now_ms);

/** Queue a record on the TCP side. */
void session_send(struct session *session, struct tx_record *tx);

/** Whether a call from side @p from is relayed. During a drain, only callbacks are. */
bool session_takes_calls(const struct session *session, enum side from);

/** Count a relayed call or callback for the SIGUSR1 report. */
void session_count_call(const struct session *session, enum side from);

/** Write a rate-limited log line that names the session's client. */
void session_log(const struct session *session, const char *format, ...) PRINTF(2, 3);

/** Initialise `session->calls` and `session->requests`. */
void calls_init(struct session *session);
void requests_init(struct session *session);

/** Queue a call from TCP, taking over @p record. A retransmission closes the session. */
void calls_add(struct session *session, uint32_t xid, struct message record);

/** Send waiting calls over RDMA as credits and buffers allow; drop them if that side is closed. */
void calls_start(struct session *session);

/** Relay a call that has arrived over RDMA. Its argument is the session. */
weft_rpcrdma_request_fn requests_add;

/** Relay a reply from TCP, taking over @p record. A reply to no known call is dropped. */
void requests_answer(struct session *session, uint32_t xid, struct message record);

/** Drop all unanswered requests, because the TCP side has closed. */
void requests_abandon(struct session *session);

#endif
