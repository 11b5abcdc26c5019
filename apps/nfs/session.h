/*
 * One client: a TCP connection and an RDMA connection, which live and die together. So NFSv4
 * sessions and callbacks need no translation, and only the client ever sends a call again.
 */
#ifndef APPS_NFS_SESSION_H
#define APPS_NFS_SESSION_H

#include "common/text.h"
#include "nfs/calls.h"
#include "nfs/gateway.h"
#include "nfs/inbox.h"
#include "nfs/requests.h"

enum side {
	SIDE_TCP,
	SIDE_RDMA,
};

struct session {
	struct task task;
	struct gateway *gateway;
	TAILQ_ENTRY(session) link;
	enum side client_side;
	char client[INET6_ADDRSTRLEN];
	int fd;                         /* -1 once that side has closed */
	struct weft_rpcrdma_conn *conn; /* likewise NULL */
	bool conn_opened;
	bool server_answered;
	bool readable;
	bool writable;
	bool hung_up;
	bool unsent;  /* the server had gone before it took all that was for it */
	bool parting; /* the server's side has closed, and the client's will at the deadline */
	uint64_t deadline_ms;  /* or zero */
	uint32_t address;      /* an RDMA client's, in the host's byte order */
	uint32_t xid_mask;     /* XORed into the XIDs of a TCP client's calls */
	struct port_use *port; /* toward a TCP server, from dialling until the socket closes */
	struct account records;
	struct outbox outbox;
	struct inbox inbox;
	struct calls calls;
	struct requests requests;
};

/** Takes @p fd, even if it fails. */
void session_open_for_tcp(struct gateway *gateway, int fd, const struct client *client,
                          const char *name);

/** Returns NULL if there is no memory. The result is the argument of the connection's callbacks. */
struct session *session_open_for_rdma(struct gateway *gateway, struct weft_rpcrdma_conn *conn,
                                      const struct client *client, const char *name);

weft_rpcrdma_state_fn session_on_state;

/** What epoll said of its socket. */
void session_notice(struct task *task, uint32_t events);

void session_wake(struct session *session);

/** One turn: a system call each way at most. It may free the session. */
void session_serve(struct task *task);

/** That side has failed. Nothing that the session holds is freed before its next turn. */
void session_lose(struct session *session, enum side side, int status);

/** Close the server's side, and soon after the client's, which then reconnects and retransmits. */
void session_part(struct session *session);

/** An RDMA client has made a call. The first dials the server, and may fail the session. */
void session_note_xid(struct session *session, uint32_t xid);

/** Close both sides now. */
void session_end(struct session *session);

/** For one that has outlasted the engine, and with it its buffers. */
void session_free(struct session *session);

/** Call it often while the session has a deadline, or the gateway is draining. */
void session_tick(struct session *session);

void session_send(struct session *session, struct parcel *parcel);

bool session_takes_calls(const struct session *session, enum side from);

void session_count_call(const struct session *session, enum side from);

void session_complain(const struct session *session, const char *format, ...) PRINTF(2, 3);

#endif
