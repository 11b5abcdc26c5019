/* Opens, serves and closes a client's pair of TCP and RDMA connections. */
#include "nfs/session.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <unistd.h>

/* Delay before the client's side closes: it lets the last replies out, and paces reconnections. */
#define LINGER_MS 250U

void session_wake(struct session *session)
{
	loop_wake(&session->gateway->loop, &session->task);
}

void session_log(const struct session *session, const char *format, ...)
{
	char text[sizeof(struct weft_error)];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	say_limited(&session->gateway->error_log, "for %s, %s", session->client, text);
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

void session_send(struct session *session, struct tx_record *tx)
{
	writer_add(&session->writer, tx);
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
	             clock_ms() + fabric_peer_timeout_ms(&session->gateway->options->node.fabric));
}

/* ---- Closing ---- */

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

void session_close(struct session *session)
{
	close_side(session, SIDE_TCP);
	close_side(session, SIDE_RDMA);
}

void session_close_server(struct session *session)
{
	close_side(session, session->client_side == SIDE_TCP ? SIDE_RDMA : SIDE_TCP);
	session->lingering = true;
	set_deadline(session, clock_ms() + LINGER_MS);
}

static void close_after_failure(struct session *session, enum side side)
{
	/* Close a failed client at once, or its calls could run after those of its reconnection. */
	if (side == session->client_side)
		session_close(session);
	else
		session_close_server(session);
}

/* Whether a closed connection is normal, and so needs no line in the log. */
static bool is_routine(const struct session *session, enum side side, int status)
{
	if (side == session->client_side)
		return status == -ECONNRESET || status == -EPIPE;
	/* Servers close idle connections. But one that never replied is rejecting this client. */
	return status == -ECONNRESET && session->server_answered && !session->unsent &&
	       !is_busy(session);
}

void session_fail(struct session *session, enum side side, int status)
{
	const bool is_client = side == session->client_side;

	if (side == SIDE_TCP ? session->fd < 0 : session->conn == NULL)
		return;
	if (!is_routine(session, side, status))
		session_log(session, "the connection to %s has failed: %s; check the %s",
		            is_client ? "the client" : session->gateway->options->server.text,
		            side == SIDE_TCP ? strerror(-status) : weft_status_text(status),
		            is_client ? "client and its network" : "server");
	close_after_failure(session, side);
}

static void on_deadline(struct session *session)
{
	set_deadline(session, 0);
	if (session->lingering)
		session_close(session);
	else if (!session->server_answered)
		session_fail(session, SIDE_RDMA, -ETIMEDOUT);
}

void session_tick(struct session *session, uint64_t now_ms)
{
	if (session->deadline_ms != 0 && now_ms >= session->deadline_ms)
		on_deadline(session);
	else if (session->gateway->loop.drain_until_ms != 0 && !session->lingering &&
	         !is_busy(session))
		session_close_server(session);
}

static void refuse_record(struct session *session, const char *fault)
{
	session_log(session, "closing, since a record from the %s %s",
	            session->client_side == SIDE_TCP ? "client" : "server", fault);
	close_after_failure(session, SIDE_TCP);
}

static void discard_tcp_state(struct session *session)
{
	struct message unfinished = reader_take(&session->reader);

	message_free(&session->records, &unfinished);
	writer_discard(&session->writer);
	requests_abandon(session);
}

void session_free(struct session *session)
{
	loop_remove_client(&session->gateway->loop, &session->task);
	set_deadline(session, 0);
	free(session);
}

/* ---- Serving ---- */

void session_on_state(struct weft_rpcrdma_conn *conn, int status, void *arg)
{
	struct session *const session = arg;

	(void)conn;
	session->conn_opened |= status == 0;
	/* The gateway never cancels a call, so -ECONNABORTED always means a timeout. */
	if (status != 0)
		session_fail(session, SIDE_RDMA, status == -ECONNABORTED ? -ETIMEDOUT : status);
	session_wake(session);
}

static int hang_up_status(int fd, uint32_t events)
{
	int error = 0;
	socklen_t length = sizeof(error);

	if (events & EPOLLERR)
		getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &length);
	return error != 0 ? -error : -ECONNRESET;
}

void session_on_epoll(struct task *task, uint32_t events)
{
	struct session *const session = (struct session *)task;

	session->hung_up |= events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR);
	session->readable |= (events & EPOLLIN) || session->hung_up;
	session->writable |= events & EPOLLOUT;
	/* Act on a client's hang-up at once. A server's socket is first read to its end. */
	if (session->hung_up && session->client_side == SIDE_TCP && session->fd >= 0)
		session_fail(session, SIDE_TCP, hang_up_status(session->fd, events));
	session_wake(session);
}

/* Dispatch the received record. Returns false if it is invalid or must wait for a free call. */
static bool dispatch_record(struct session *session)
{
	struct xdr xdr = message_xdr(&session->reader.record);
	const uint32_t xid = xdr_word(&xdr);
	const uint32_t direction = xdr_word(&xdr);

	if (direction > RPC_REPLY) {
		refuse_record(session, "is neither a call nor a reply; check that it speaks NFS");
		return false;
	}
	if (direction == RPC_CALL && session->calls.count == MAX_CALLS)
		return false;
	struct message record = reader_take(&session->reader);

	if (direction == RPC_REPLY)
		requests_answer(session, xid, record);
	else if (session_takes_calls(session, SIDE_TCP))
		calls_add(session, xid, record);
	else
		message_free(&session->records, &record);
	return true;
}

/* Dispatch all complete records. Returns whether the socket should be read again. */
static bool dispatch_records(struct session *session)
{
	enum reader_state state;

	do
		state = reader_advance(&session->reader, &session->records);
	while (state == READER_COMPLETE && dispatch_record(session));
	if (state == READER_TOO_LONG)
		refuse_record(session,
		              "is longer than 1088 KiB; use NFS without TLS, and with rsize "
		              "and wsize of 1 MiB at most");
	else if (state == READER_BAD_LENGTH)
		refuse_record(session,
		              "has an invalid length for an RPC message; check that it speaks NFS");
	/*
	 * A new RDMA connection has one credit. If the server ignores the first call, later calls
	 * fill the session and the client's retransmission is never read. A timeout breaks that
	 * deadlock.
	 */
	else if (state != READER_NEED_MORE && session->client_side == SIDE_TCP &&
	         !session->server_answered && session->deadline_ms == 0)
		start_peer_timeout(session);
	return state == READER_NEED_MORE;
}

static void receive(struct session *session)
{
	bool emptied;

	if (!dispatch_records(session) || !session->readable)
		return;
	const ssize_t got = reader_receive(&session->reader, session->fd, &emptied);

	if (got == 0 || (got < 0 && errno != EAGAIN)) {
		session_fail(session, SIDE_TCP, got == 0 ? -ECONNRESET : -errno);
		return;
	}
	session->readable = got > 0 && (!emptied || session->hung_up);
	if (dispatch_records(session) && session->readable)
		session_wake(session);
}

/* The server has closed. Stop sending, but read the replies that are still in the socket. */
static void read_to_end(struct session *session)
{
	session->unsent = session->hung_up = session->readable = true;
	writer_discard(&session->writer);
	session_wake(session);
}

static void transmit(struct session *session)
{
	const int rc = writer_send(&session->writer, session->fd);

	session->writable = rc != -EAGAIN;
	if ((rc == -ECONNRESET || rc == -EPIPE) && session->client_side == SIDE_RDMA)
		read_to_end(session);
	else if (rc < 0 && rc != -EAGAIN)
		session_fail(session, SIDE_TCP, rc);
	else if (rc == 0 && !list_empty(&session->writer.queue))
		session_wake(session);
}

void session_serve(struct task *task)
{
	struct session *const session = (struct session *)task;

	task->ready = false;
	/* Read only once the RDMA connection is open, since calls need its inline thresholds. */
	if (session->fd >= 0 && session->conn_opened)
		receive(session);
	calls_start(session);
	if (session->fd >= 0 && session->writable && !list_empty(&session->writer.queue))
		transmit(session);
	if (session->fd >= 0)
		return;
	discard_tcp_state(session);
	if (session->conn == NULL && !is_busy(session) && !task->ready)
		session_free(session);
}

/* ---- Opening ---- */

static struct session *new_session(struct gateway *gateway, enum side client_side,
                                   const struct client *client, const char *name)
{
	struct session *const session = calloc(1, sizeof(*session));

	if (session == NULL) {
		say_limited(&gateway->error_log, "refused %s because memory has run out; free some",
		            name);
		return NULL;
	}
	session->gateway = gateway;
	session->client_side = client_side;
	session->remote = *client;
	session->fd = -1;
	session->records.memory = &gateway->memory;
	snprintf(session->client, sizeof(session->client), "%s", name);
	list_init(&session->writer.queue);
	calls_init(session);
	requests_init(session);
	loop_add_client(&gateway->loop, &session->task);
	return session;
}

static void watch_socket(struct session *session, int fd)
{
	const struct gateway *const gateway = session->gateway;
	const int timeout_ms = (int)fabric_peer_timeout_ms(&gateway->options->node.fabric);
	const int probe_s = MAX(timeout_ms / 3000, 1);

	session->fd = fd;
	socket_set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	socket_set(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
	socket_set(fd, IPPROTO_TCP, TCP_KEEPIDLE, probe_s);
	socket_set(fd, IPPROTO_TCP, TCP_KEEPINTVL, probe_s);
	socket_set(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, timeout_ms);
	if (loop_watch(&gateway->loop, EPOLL_CTL_ADD, fd, EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET,
	               &session->task) < 0) {
		session_log(
			session,
			"cannot watch a socket: %s; free some memory, or raise fs.epoll.max_user_watches",
			strerror(errno));
		close_after_failure(session, SIDE_TCP);
	}
}

/*
 * Returns the mask to XOR into a client's XIDs. Linux's RDMA server keys its reply cache by address
 * and XID, so it would mistake two clients' calls with the same XID for a retransmission. The mask
 * depends only on the client's address, so true retransmissions still match after a reconnection.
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
	struct session *const session = new_session(gateway, SIDE_TCP, client, name);
	struct weft_rpcrdma_opts opts = gateway_rdma_opts(gateway, &gateway->options->server);
	struct weft_error error;

	if (session == NULL) {
		close(fd);
		return;
	}
	if (gateway->options->server.scheme == SCHEME_RDMA)
		session->xid_mask = xid_mask_of(client);
	opts.arg = session;
	if (weft_rpcrdma_connect(gateway->loop.worker, &opts, &session->conn, &error) < 0) {
		session_log(session, "%s", error.text);
		session->conn = NULL;
		session_close_server(session);
	}
	watch_socket(session, fd);
}

static void on_dial_failure(struct session *session, int status)
{
	session_log(session, "cannot connect to %s: %s; %s", session->gateway->options->server.text,
	            strerror(-status),
	            status == -EADDRINUSE ? "all source ports are in use, so free some"
	            : status == -EMFILE   ? "raise ulimit -n"
	                                  : "check the server");
	session_close_server(session);
}

static int bind_index(struct session *session, uint32_t index, uint32_t xid)
{
	struct gateway *const gateway = session->gateway;
	struct port_use *const use = &gateway->ports.uses[index];

	if (use->session != NULL)
		session_close(use->session);
	const int rc =
		dial_bind(session->fd, &gateway->options->server, gateway->first_port + index);

	if (rc == 0) {
		port_take(use, session, session->address, xid);
		session->port = use;
	}
	return rc;
}

/* Bind a source port and connect. @p earlier is the index of the port to try first, or -1. */
static void dial(struct session *session, int earlier, uint32_t xid)
{
	const struct gateway *const gateway = session->gateway;
	const struct url *const server = &gateway->options->server;
	uint16_t indexes[PORT_COUNT];
	const uint32_t count =
		ports_list_free(&gateway->ports, session->address, clock_ms(), indexes);
	int rc = earlier >= 0 ? bind_index(session, (uint32_t)earlier, xid) : -EADDRINUSE;

	for (uint32_t i = 0; i < count && rc == -EADDRINUSE; i++)
		rc = bind_index(session, indexes[i], xid);
	if (rc == 0 && connect(session->fd, (const struct sockaddr *)&server->socket_address,
	                       server->socket_length) < 0)
		rc = -errno;
	if (rc == 0 || rc == -EINPROGRESS)
		watch_socket(session, session->fd);
	else
		on_dial_failure(session, rc);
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
	struct session *const session = new_session(gateway, SIDE_RDMA, client, name);

	if (session == NULL)
		return NULL;
	const int fd = dial_open_socket(&gateway->options->server);

	session->conn = conn;
	session->address = ntohl(client->address.s6_addr32[3]);
	if (fd < 0) {
		on_dial_failure(session, fd);
		return session;
	}
	session->fd = fd;
	/* For an RDMA client, connect at its first call, whose XID selects the source port. */
	if (gateway->options->listen.scheme == SCHEME_RDMA)
		start_peer_timeout(session);
	else
		dial(session, -1, 0);
	return session;
}
