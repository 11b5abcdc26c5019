#include "nfs/session.h"

#include "common/alarm.h"
#include "nfs/dial.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <unistd.h>

/* It lets the server's last replies out, and keeps a client from redialling without a pause. */
#define PARTING_MS 250U

void session_wake(struct session *session)
{
	loop_wake(&session->gateway->loop, &session->task);
}

void session_complain(const struct session *session, const char *format, ...)
{
	char text[sizeof(struct weft_error)];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	complain(&session->gateway->faults, "for %s, %s", session->client, text);
}

bool session_takes_calls(const struct session *session, enum side from)
{
	return session->fd >= 0 && session->conn != NULL &&
	       (from != session->client_side || session->gateway->loop.drain_until_ms == 0);
}

void session_count_call(const struct session *session, enum side from)
{
	if (from == session->client_side)
		session->gateway->counts.calls++;
	else
		session->gateway->counts.callbacks++;
}

void session_send(struct session *session, struct parcel *parcel)
{
	outbox_add(&session->outbox, parcel);
	session_wake(session);
}

/* ---- Closing ---- */

static bool is_open(const struct session *session, enum side side)
{
	return side == SIDE_TCP ? session->fd >= 0 : session->conn != NULL;
}

static bool is_busy(const struct session *session)
{
	return session->calls.count > 0 || session->requests.count > 0;
}

static void close_side(struct session *session, enum side side)
{
	if (side == SIDE_RDMA) {
		weft_rpcrdma_close(session->conn);
		session->conn = NULL;
	} else if (session->fd >= 0) {
		close(session->fd);
		session->fd = -1;
	}
	session_wake(session);
}

void session_end(struct session *session)
{
	close_side(session, SIDE_TCP);
	close_side(session, SIDE_RDMA);
}

static void part(struct session *session)
{
	close_side(session, session->client_side == SIDE_TCP ? SIDE_RDMA : SIDE_TCP);
	session->parting_ms = clock_ms() + PARTING_MS;
	session->gateway->parting++;
}

static void give_up(struct session *session, enum side side)
{
	/* A call of a client that has left must not land after those of its next connection. */
	if (side == session->client_side)
		session_end(session);
	else
		part(session);
}

static bool is_routine(const struct session *session, enum side side, int status)
{
	if (side == session->client_side)
		return status == -ECONNRESET || status == -EPIPE;
	/* Servers hang up on idle clients; one that has never answered is turning this one away. */
	return status == -ECONNRESET && session->server_answered && !session->unsent &&
	       !is_busy(session);
}

void session_lose(struct session *session, enum side side, int status)
{
	const bool is_client = side == session->client_side;

	if (!is_open(session, side))
		return;
	if (!is_routine(session, side, status))
		session_complain(session, "the connection to %s has failed: %s; check the %s",
		                 is_client ? "the client" : session->gateway->options->server.text,
		                 strerror(-status),
		                 is_client ? "client and its network" : "server");
	give_up(session, side);
}

void session_tick(struct session *session)
{
	if (session->parting_ms != 0 && clock_ms() >= session->parting_ms)
		session_end(session);
	else if (session->gateway->loop.drain_until_ms != 0 && session->parting_ms == 0 &&
	         !is_busy(session))
		part(session);
}

static void refuse_record(struct session *session, const char *fault)
{
	session_complain(session, "closing, since a record from the %s %s",
	                 session->client_side == SIDE_TCP ? "client" : "server", fault);
	give_up(session, SIDE_TCP);
}

static void forget_socket(struct session *session)
{
	struct message unfinished = inbox_take(&session->inbox);

	message_give(&session->records, &unfinished);
	outbox_discard(&session->outbox);
	requests_abandon(session);
}

void session_free(struct session *session)
{
	struct gateway *const gateway = session->gateway;

	TAILQ_REMOVE(&gateway->sessions, session, link);
	gateway->clients--;
	gateway->parting -= session->parting_ms != 0;
	free(session);
}

/* ---- Serving ---- */

void session_on_state(struct weft_rpcrdma_conn *conn, int status, void *arg)
{
	struct session *const session = arg;

	(void)conn;
	session->conn_opened |= status == 0;
	/* The gateway cancels no call, so only a timeout aborts a connection. */
	if (status != 0)
		session_lose(session, SIDE_RDMA, status == -ECONNABORTED ? -ETIMEDOUT : status);
	session_wake(session);
}

static int why_hung_up(int fd, uint32_t events)
{
	int error = 0;
	socklen_t length = sizeof(error);

	if (events & EPOLLERR)
		getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &length);
	return error != 0 ? -error : -ECONNRESET;
}

void session_notice(struct task *task, uint32_t events)
{
	struct session *const session = (struct session *)task;

	session->hung_up |= events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR);
	session->readable |= (events & EPOLLIN) || session->hung_up;
	session->writable |= events & EPOLLOUT;
	/* That cannot wait until it is next read, as a server's last replies can. */
	if (session->hung_up && session->client_side == SIDE_TCP && session->fd >= 0)
		session_lose(session, SIDE_TCP, why_hung_up(session->fd, events));
	session_wake(session);
}

/* Returns false if the record has to wait. */
static bool pass_record(struct session *session)
{
	struct xdr xdr = message_xdr(&session->inbox.record);
	const uint32_t xid = xdr_word(&xdr);
	const uint32_t direction = xdr_word(&xdr);

	if (direction > RPC_REPLY) {
		refuse_record(session, "is neither a call nor a reply; check that it speaks NFS");
		return false;
	}
	if (direction == RPC_CALL && calls_are_full(&session->calls))
		return false;
	struct message record = inbox_take(&session->inbox);

	if (direction == RPC_REPLY)
		requests_answer(session, xid, record);
	else if (session_takes_calls(session, SIDE_TCP))
		calls_add(session, record);
	else
		message_give(&session->records, &record);
	return true;
}

/* Returns whether there is room for more. */
static bool pass_records(struct session *session)
{
	enum inbox_state state;

	do
		state = inbox_advance(&session->inbox, &session->records);
	while (state == INBOX_WHOLE && pass_record(session));
	if (state == INBOX_TOO_LONG)
		refuse_record(session,
		              "is longer than 1088 KiB; use NFS without TLS, and with rsize "
		              "and wsize of 1 MiB at most");
	else if (state == INBOX_MISSHAPEN)
		refuse_record(session, "has a length that no RPC has; check that it speaks NFS");
	return state == INBOX_HUNGRY;
}

static void receive(struct session *session)
{
	bool emptied;

	if (!pass_records(session) || !session->readable)
		return;
	const ssize_t got = inbox_receive(&session->inbox, session->fd, &emptied);

	if (got == 0 || (got < 0 && errno != EAGAIN)) {
		session_lose(session, SIDE_TCP, got == 0 ? -ECONNRESET : -errno);
		return;
	}
	session->readable = got > 0 && (!emptied || session->hung_up);
	if (pass_records(session) && session->readable)
		session_wake(session);
}

/* Replies that the server sent before it closed are still in the socket, ahead of its end. */
static void read_to_end(struct session *session)
{
	session->unsent = session->hung_up = session->readable = true;
	outbox_discard(&session->outbox);
	session_wake(session);
}

static void transmit(struct session *session)
{
	const int rc = outbox_send(&session->outbox, session->fd);

	session->writable = rc != -EAGAIN;
	if ((rc == -ECONNRESET || rc == -EPIPE) && session->client_side == SIDE_RDMA)
		read_to_end(session);
	else if (rc < 0 && rc != -EAGAIN)
		session_lose(session, SIDE_TCP, rc);
	else if (rc == 0 && !outbox_is_empty(&session->outbox))
		session_wake(session);
}

void session_serve(struct task *task)
{
	struct session *const session = (struct session *)task;

	task->ready = false;
	/* Until the RDMA side is open, its inline sizes are not known. */
	if (session->fd >= 0 && session->conn_opened)
		receive(session);
	calls_start(session);
	if (session->fd >= 0 && session->writable && !outbox_is_empty(&session->outbox))
		transmit(session);
	if (session->fd >= 0)
		return;
	forget_socket(session);
	if (session->conn == NULL && !is_busy(session) && !task->ready)
		session_free(session);
}

/* ---- Opening ---- */

static struct session *new_session(struct gateway *gateway, enum side client_side, const char *name)
{
	struct session *const session = calloc(1, sizeof(*session));

	if (session == NULL) {
		complain(&gateway->faults, "refused %s for want of memory; free some", name);
		return NULL;
	}
	session->gateway = gateway;
	session->client_side = client_side;
	session->fd = -1;
	session->records.store = &gateway->store;
	snprintf(session->client, sizeof(session->client), "%s", name);
	outbox_init(&session->outbox);
	calls_init(session);
	requests_init(session);
	TAILQ_INSERT_TAIL(&gateway->sessions, session, link);
	gateway->clients++;
	return session;
}

static void adopt_socket(struct session *session, int fd)
{
	const struct gateway *const gateway = session->gateway;
	const int timeout_ms = (int)fabric_peer_timeout_ms(&gateway->options->fabric);
	const int probe_s = MAX(timeout_ms / 3000, 1);

	session->fd = fd;
	socket_set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	socket_set(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
	socket_set(fd, IPPROTO_TCP, TCP_KEEPIDLE, probe_s);
	socket_set(fd, IPPROTO_TCP, TCP_KEEPINTVL, probe_s);
	socket_set(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, timeout_ms);
	if (loop_watch(&gateway->loop, EPOLL_CTL_ADD, fd, EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET,
	               &session->task) < 0) {
		session_complain(
			session,
			"cannot watch a socket: %s; free some memory, or raise fs.epoll.max_user_watches",
			strerror(errno));
		give_up(session, SIDE_TCP);
	}
}

void session_open_for_tcp(struct gateway *gateway, int fd, const char *name)
{
	struct session *const session = new_session(gateway, SIDE_TCP, name);
	struct weft_rpcrdma_opts opts = gateway_rdma_opts(gateway, &gateway->options->server);
	struct weft_error error;

	if (session == NULL) {
		close(fd);
		return;
	}
	opts.arg = session;
	if (weft_rpcrdma_connect(gateway->store.worker, &opts, &session->conn, &error) < 0) {
		session_complain(session, "%s", error.text);
		session->conn = NULL;
		part(session);
	}
	adopt_socket(session, fd);
}

struct session *session_open_for_rdma(struct gateway *gateway, struct weft_rpcrdma_conn *conn,
                                      const struct client *client, const char *name)
{
	struct session *const session = new_session(gateway, SIDE_RDMA, name);

	if (session == NULL)
		return NULL;
	const int fd = dial_server(&gateway->options->server, client);

	session->conn = conn;
	if (fd >= 0) {
		adopt_socket(session, fd);
		return session;
	}
	session_complain(session, "cannot connect to %s: %s; %s", gateway->options->server.text,
	                 strerror(-fd),
	                 fd == -EADDRINUSE ? "free some ports below 1024"
	                 : fd == -EMFILE   ? "raise ulimit -n"
	                                   : "check the server");
	part(session);
	return session;
}
