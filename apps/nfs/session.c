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

static void set_deadline(struct session *session, uint64_t deadline_ms)
{
	session->gateway->timed -= session->deadline_ms != 0;
	session->gateway->timed += deadline_ms != 0;
	session->deadline_ms = deadline_ms;
}

static void start_peer_timeout(struct session *session)
{
	set_deadline(session,
	             clock_ms() + fabric_peer_timeout_ms(&session->gateway->options->fabric));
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
		if (session->port != NULL)
			port_release(session->port, clock_ms());
		session->port = NULL;
	}
	session_wake(session);
}

void session_end(struct session *session)
{
	close_side(session, SIDE_TCP);
	close_side(session, SIDE_RDMA);
}

void session_part(struct session *session)
{
	close_side(session, session->client_side == SIDE_TCP ? SIDE_RDMA : SIDE_TCP);
	session->parting = true;
	set_deadline(session, clock_ms() + PARTING_MS);
}

static void give_up(struct session *session, enum side side)
{
	/* A call of a client that has left must not land after those of its next connection. */
	if (side == session->client_side)
		session_end(session);
	else
		session_part(session);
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

static void meet_deadline(struct session *session)
{
	set_deadline(session, 0);
	if (session->parting)
		session_end(session);
	else if (!session->server_answered)
		session_lose(session, SIDE_RDMA, -ETIMEDOUT);
}

void session_tick(struct session *session)
{
	if (session->deadline_ms != 0 && clock_ms() >= session->deadline_ms)
		meet_deadline(session);
	else if (session->gateway->loop.drain_until_ms != 0 && !session->parting &&
	         !is_busy(session))
		session_part(session);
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
	set_deadline(session, 0);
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
		calls_add(session, xid, record);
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
	/*
	 * A new RDMA connection has one credit. If the server ignores its first call, later ones
	 * fill the session, and the retransmission that would end the wait is never read.
	 */
	else if (state != INBOX_HUNGRY && session->client_side == SIDE_TCP &&
	         !session->server_answered && session->deadline_ms == 0)
		start_peer_timeout(session);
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

/*
 * Linux's RDMA server keys its reply cache by address and XID, with no port, so it would take two
 * clients' calls with one XID for a retransmission. Each address gets XIDs of its own. The mask is
 * the same after a reconnection or a restart, so true retransmissions are still recognised.
 */
static uint32_t xid_mask_of(const struct client *client)
{
	const uint32_t golden_ratio = 0x9e3779b1U;
	uint32_t mask = 0;

	for (uint32_t i = 0; i < ARRAY_SIZE(client->address.s6_addr32); i++)
		mask = (mask ^ ntohl(client->address.s6_addr32[i])) * golden_ratio;
	return mask;
}

void session_open_for_tcp(struct gateway *gateway, int fd, const struct client *client,
                          const char *name)
{
	struct session *const session = new_session(gateway, SIDE_TCP, name);
	struct weft_rpcrdma_opts opts = gateway_rdma_opts(gateway, &gateway->options->server);
	struct weft_error error;

	if (session == NULL) {
		close(fd);
		return;
	}
	if (gateway->options->server.scheme == SCHEME_RDMA)
		session->xid_mask = xid_mask_of(client);
	opts.arg = session;
	if (weft_rpcrdma_connect(gateway->store.worker, &opts, &session->conn, &error) < 0) {
		session_complain(session, "%s", error.text);
		session->conn = NULL;
		session_part(session);
	}
	adopt_socket(session, fd);
}

static void fail_to_dial(struct session *session, int status)
{
	session_complain(session, "cannot connect to %s: %s; %s",
	                 session->gateway->options->server.text, strerror(-status),
	                 status == -EADDRINUSE ? "free some of the ports that it dials from"
	                 : status == -EMFILE   ? "raise ulimit -n"
	                                       : "check the server");
	session_part(session);
}

static int bind_index(struct session *session, uint32_t index, uint32_t xid)
{
	struct gateway *const gateway = session->gateway;
	struct port_use *const use = &gateway->ports.uses[index];

	if (use->session != NULL)
		session_end(use->session);
	const int rc =
		dial_bind(session->fd, &gateway->options->server, gateway->first_port + index);

	if (rc == 0) {
		port_take(use, session, session->address, xid);
		session->port = use;
	}
	return rc;
}

/* @p earlier is the index of the port to try first, or -1. */
static void dial(struct session *session, int earlier, uint32_t xid)
{
	const struct gateway *const gateway = session->gateway;
	uint16_t indexes[PORT_COUNT];
	const uint32_t count =
		ports_list_free(&gateway->ports, session->address, clock_ms(), indexes);
	int rc = earlier >= 0 ? bind_index(session, (uint32_t)earlier, xid) : -EADDRINUSE;

	for (uint32_t i = 0; i < count && rc == -EADDRINUSE; i++)
		rc = bind_index(session, indexes[i], xid);
	if (rc == 0)
		rc = dial_server(session->fd, &gateway->options->server);
	if (rc == 0)
		adopt_socket(session, session->fd);
	else
		fail_to_dial(session, rc);
}

void session_note_xid(struct session *session, uint32_t xid)
{
	if (session->port != NULL) {
		port_note_call(session->port, xid);
		return;
	}
	set_deadline(session, 0);
	dial(session, ports_find_earlier(&session->gateway->ports, session->address, xid), xid);
}

struct session *session_open_for_rdma(struct gateway *gateway, struct weft_rpcrdma_conn *conn,
                                      const struct client *client, const char *name)
{
	struct session *const session = new_session(gateway, SIDE_RDMA, name);

	if (session == NULL)
		return NULL;
	const int fd = dial_open_socket(&gateway->options->server);

	session->conn = conn;
	session->address = ntohl(client->address.s6_addr32[3]);
	if (fd < 0) {
		fail_to_dial(session, fd);
		return session;
	}
	session->fd = fd;
	/* An RDMA client's port depends on its first call. On shared memory there is no address. */
	if (gateway->options->listen.scheme == SCHEME_RDMA)
		start_peer_timeout(session);
	else
		dial(session, -1, 0);
	return session;
}
