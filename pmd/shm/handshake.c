/* Connection requests and their answers, by gnilnd's rules. */
#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fork.h"
#include "pmd/shm/control.h"
#include "pmd/shm/worker.h"

static struct shm_parcel introduction(const struct shm_conn *conn, enum shm_packet_type type,
                                      int last_fd)
{
	const struct shm_device *device = conn->device;

	return (struct shm_parcel){
		.packet = {.type = (uint16_t)type,
	                   .source_nid = device->config.self.nid.value,
	                   .source_pid = device->config.self.pid,
	                   .target_nid = conn->target.value,
	                   .peer_stamp = device->peer_stamp,
	                   .connection_stamp = device->connection_stamp,
	                   .lane = conn->lane,
	                   .timeout_ms = device->config.timeout_ms,
	                   .hint = conn->hint,
	                   .private_data = conn->our_private},
		.fds = {conn->cq->hints_file.fd, conn->cq->status_file.fd, last_fd},
		.fd_count = SHM_PACKET_FDS};
}

static bool is_root_or_own_user(int fd)
{
	struct ucred peer;
	socklen_t length = sizeof(peer);

	return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
	       (peer.uid == 0 || peer.uid == geteuid());
}

/* What both a request and an acceptance must satisfy. */
static int meet(struct shm_conn *conn, const struct shm_parcel *parcel)
{
	const struct shm_packet *peer = &parcel->packet;
	struct shm_session *session = &conn->session;
	int status;

	if (peer->target_nid != conn->device->config.self.nid.value)
		return -ENXIO;
	if (!peer->peer_stamp || !peer->connection_stamp || peer->hint >= SHM_HINTS ||
	    parcel->fd_count != SHM_PACKET_FDS)
		return -EPROTO;
	if (peer->timeout_ms < SHM_MIN_TIMEOUT_MS || peer->timeout_ms > SHM_MAX_TIMEOUT_MS)
		return -ERANGE;
	status = memfd_map_writable(parcel->fds[SHM_FD_HINTS], sizeof(struct shm_hints),
	                            &session->peer_hints);
	if (status)
		return status;
	status = memfd_map_readable(parcel->fds[SHM_FD_STATUS], &session->peer_status);
	if (status)
		return status;
	session->peer = *peer;
	conn->request.private_data = peer->private_data;
	conn->request.privileged =
		!conn->device->config.any_user || is_root_or_own_user(session->fd);
	conn->timeout_ms = MAX_OF(peer->timeout_ms, conn->device->config.timeout_ms);
	return 0;
}

static void open_session(struct shm_conn *conn)
{
	conn->session.state = SESSION_OPEN;
	timer_stop(&conn->session.timer);
	shm_purgatory_supersede(conn);
	reactor_send(conn->device->config.control, conn->cq->reactor->index, &conn->opened_msg,
	             shm_on_opened);
}

static const char *explain(int status)
{
	switch (status) {
	case -EACCES:
	case -EPERM:
		return "it belongs to another user; run both as one user, or set "
		       "WEFT_ENGINE_ANY_USER on both";
	case -ENOBUFS:
		return "a side has no room for a mailbox; raise mailbox_max_bytes";
	case -EMFILE:
	case -ENFILE:
	case -ETOOMANYREFS:
		return "a side is out of descriptors; raise ulimit -n";
	case -EPROTONOSUPPORT:
		return "the sides have different shm versions; run the same release on both";
	case -ESTALE:
	case -EALREADY:
		return "a newer connection has the same identity; give each process its own NID";
	case -EADDRINUSE:
		return "a process of another user is connected under the same NID; give each "
		       "process its own";
	case -ERANGE:
		return "its peer timeout is out of range";
	case -ENXIO:
		return "it was meant for another NID";
	case -ENOMEM:
		return "a side is out of memory";
	default:
		return "the handshake is malformed";
	}
}

void shm_fail_dial(struct shm_conn *conn, int status)
{
	if (status == -ENOENT || status == -ECONNREFUSED || status == -ENOTDIR) {
		shm_session_lose(conn, -EHOSTUNREACH);
	} else if (status == -EAGAIN || status == -EPIPE || status == -ECONNRESET) {
		shm_session_lose(conn, status == -EAGAIN ? -EHOSTDOWN : -ECONNRESET);
	} else {
		REACTOR_LOG(conn->device->config.control, WEFT_LOG_WARNING,
		            "shm: no connection to %u@shm: %s", (uint32_t)conn->target.value,
		            explain(status));
		shm_session_lose(conn, status == -ENOBUFS || status == -EMFILE ? -ENOBUFS
		                                                               : -ECONNREFUSED);
	}
}

static int make_bell(int ends[2])
{
	int status;

	fork_block();
	status = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0 ? 0 : -errno;
	for (uint32_t i = 0; i < 2 && !status; i++)
		fd_track(ends[i]);
	fork_unblock();
	return status;
}

static int send_request(struct shm_conn *conn)
{
	const int fd = shm_dial(conn->device, conn->target, &conn->user);
	struct shm_parcel request;
	int bell[2];
	int status;

	status = fd < 0 ? fd : shm_session_start(conn, fd, SESSION_DIALLING);
	if (!status && conn->must_lend &&
	    (conn->user.trust != SHM_SAME_USER || conn->device->config.regions->private_pool))
		status = shm_bounce_make(conn);
	if (status)
		return status;
	status = make_bell(bell);
	if (status)
		return status;
	conn->bell_fd = bell[0];
	conn->device->connection_stamp++;
	request = introduction(conn, SHM_REQUEST, bell[1]);
	status = shm_send(fd, &request);
	fd_close(bell[1]);
	/* A listener that refuses us at sight has left its reason to be read. */
	return status == -EPIPE ? 0 : status;
}

void shm_on_connect(struct thread_msg *msg, struct reactor *here)
{
	struct shm_conn *conn = CONTAINER_OF(msg, struct shm_conn, start_msg);
	int status;

	(void)here;
	conn->session.dialled = true;
	conn->session.has_worker = true;
	status = send_request(conn);
	if (status)
		shm_fail_dial(conn, status);
}

void shm_take_answer(struct shm_conn *conn, struct shm_parcel *parcel)
{
	const struct shm_packet *answer = &parcel->packet;
	int status = -EPROTO;

	if (answer->type == SHM_REJECT) {
		conn->request.private_data = answer->private_data;
		shm_session_lose(conn, 0);
		return;
	}
	if (answer->type == SHM_NAK && answer->error < 0)
		status = answer->error;
	if (answer->type == SHM_ACCEPT && answer->source_nid == conn->target.value)
		status = meet(conn, parcel);
	if (status == 0)
		status = shm_mailbox_adopt(conn, parcel->fds[SHM_FD_BELL_OR_MAILBOX]);
	if (status)
		shm_fail_dial(conn, status);
	else
		open_session(conn);
}

void shm_refuse(const struct shm_conn *conn, int status)
{
	struct shm_parcel nak = {.packet = {.type = SHM_NAK, .error = status}};

	REACTOR_LOG(conn->device->config.control, WEFT_LOG_WARNING, "shm: refused a connection: %s",
	            explain(status));
	(void)shm_send(conn->session.fd, &nak);
}

/* One process shows two users if it drops its privileges after it has begun to listen. */
static bool is_another_user(struct shm_user a, struct shm_user b)
{
	return a.uid != b.uid && (a.pid != b.pid || !a.pid);
}

/* Above zero if @p request replaces @p other, below if it is stale, zero if both may stand. */
static int compare_stamps(const struct shm_conn *request, const struct shm_conn *other)
{
	const struct shm_packet *ours = &request->session.peer;
	const struct shm_packet *theirs = &other->session.peer;

	if (other == request || ours->source_nid != theirs->source_nid ||
	    (other->session.state != SESSION_OPEN && other->session.state != SESSION_DECIDING))
		return 0;
	/* It would be sent what is meant for the other. */
	if (is_another_user(request->user, other->user))
		return -EADDRINUSE;
	if (!shm_same_peer(request, other))
		return 0;
	if (ours->peer_stamp != theirs->peer_stamp)
		return ours->peer_stamp > theirs->peer_stamp ? 1 : -ESTALE;
	if (other->session.dialled || ours->lane != theirs->lane)
		return 0;
	return ours->connection_stamp > theirs->connection_stamp ? 1 : -EALREADY;
}

static int resolve_duplicates(const struct shm_conn *conn)
{
	list_for_each (link, &conn->device->sessions) {
		const int order = compare_stamps(conn, conn_of_link(link));

		if (order < 0)
			return order;
	}
	list_for_each (link, &conn->device->sessions)
		if (compare_stamps(conn, conn_of_link(link)) > 0)
			shm_session_lose(conn_of_link(link), -ECONNRESET);
	return 0;
}

static bool is_bell(int fd)
{
	int domain = 0;
	int type = 0;
	socklen_t length = sizeof(int);

	return getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &length) == 0 && domain == AF_UNIX &&
	       getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &length) == 0 && type == SOCK_STREAM;
}

void shm_take_request(struct shm_conn *conn, struct shm_parcel *parcel)
{
	int *bell = &parcel->fds[SHM_FD_BELL_OR_MAILBOX];
	int status = parcel->packet.type == SHM_REQUEST ? meet(conn, parcel) : -EPROTO;

	if (status == 0)
		status = is_bell(*bell) ? resolve_duplicates(conn) : -EPROTO;
	if (status) {
		shm_refuse(conn, status);
		shm_session_end(conn);
		return;
	}
	conn->bell_fd = *bell;
	*bell = -1;
	conn->target.value = parcel->packet.source_nid;
	conn->request.from = conn->target;
	conn->device->silent_sessions--;
	conn->session.state = SESSION_DECIDING;
	conn->session.released = false;
	timer_stop(&conn->session.timer);
	reactor_send(conn->device->config.control, 0, &conn->start_msg, shm_on_request);
}

static int send_acceptance(struct shm_conn *conn)
{
	const int mailbox = shm_mailbox_take(conn);
	struct shm_parcel acceptance = introduction(conn, SHM_ACCEPT, mailbox);
	int status;

	if (mailbox < 0) {
		shm_refuse(conn, mailbox);
		return -ENOBUFS;
	}
	status = shm_send(conn->session.fd, &acceptance);
	fd_close(mailbox);
	if (status)
		shm_mailbox_free(conn);
	return status ? -ECONNRESET : 0;
}

void shm_on_accept(struct thread_msg *msg, struct reactor *here)
{
	struct shm_conn *conn = CONTAINER_OF(msg, struct shm_conn, start_msg);
	int status;

	conn->session.has_worker = true;
	if (conn->session.state == SESSION_LOST) {
		reactor_send(here, conn->cq->reactor->index, &conn->lost_msg, shm_on_lost);
		return;
	}
	status = send_acceptance(conn);
	if (status)
		shm_session_lose(conn, status);
	else
		open_session(conn);
	shm_make_spares(conn->device);
}

void shm_on_reject(struct thread_msg *msg, struct reactor *here)
{
	struct shm_conn *conn = CONTAINER_OF(msg, struct shm_conn, start_msg);
	struct shm_parcel rejection = {
		.packet = {.type = SHM_REJECT, .private_data = conn->our_private}};

	(void)here;
	(void)shm_send(conn->session.fd, &rejection);
	conn->session.released = true;
	shm_session_end(conn);
}
