/*
 * The connection handshake, on the control thread: requests, accepts and rejects. Duplicate
 * connections are resolved by their stamps, as in Lustre's gnilnd.
 */
#include <errno.h>
#include <sys/socket.h>

#include "base/fork.h"
#include "pmd/shm/control.h"
#include "pmd/shm/worker.h"

/* Build an SHM_REQUEST or SHM_ACCEPT. @p last_fd is the doorbell or the mailbox. */
static struct shm_cm_msg make_hello(const struct shm_conn *conn, enum shm_packet_type type,
                                    int last_fd)
{
	const struct shm_device *device = conn->device;

	return (struct shm_cm_msg){
		.packet = {.type = (uint16_t)type,
	                   .source_nid = device->config.self.nid.value,
	                   .source_pid = device->config.self.pid,
	                   .target_nid = conn->target.value,
	                   .peer_stamp = device->peer_stamp,
	                   .connection_stamp = device->connection_stamp,
	                   .channel = conn->channel,
	                   .timeout_ms = device->config.timeout_ms,
	                   .hint = conn->hint,
	                   .private_data = conn->our_private},
		.fds = {conn->cq->hints_file.fd, conn->cq->status_file.fd, last_fd},
		.fd_count = SHM_PACKET_FDS};
}

/* Validate and record the peer's SHM_REQUEST or SHM_ACCEPT, and map its hints and status pages. */
static int read_hello(struct shm_conn *conn, const struct shm_cm_msg *cm_msg)
{
	const struct shm_packet *peer = &cm_msg->packet;
	struct shm_cm *cm = &conn->cm;
	int status;

	if (peer->target_nid != conn->device->config.self.nid.value)
		return -ENXIO;
	if (!peer->peer_stamp || !peer->connection_stamp || peer->hint >= SHM_HINTS ||
	    cm_msg->fd_count != SHM_PACKET_FDS)
		return -EPROTO;
	if (peer->timeout_ms < SHM_MIN_TIMEOUT_MS || peer->timeout_ms > SHM_MAX_TIMEOUT_MS)
		return -ERANGE;
	status = memfd_map_writable(cm_msg->fds[SHM_FD_HINTS], sizeof(struct shm_hints),
	                            &cm->peer_hints);
	if (status)
		return status;
	status = memfd_map_readable(cm_msg->fds[SHM_FD_STATUS], &cm->peer_status);
	if (status)
		return status;
	cm->peer = *peer;
	conn->request.private_data = peer->private_data;
	conn->request.privileged = conn->user.privileged;
	conn->timeout_ms = MAX_OF(peer->timeout_ms, conn->device->config.timeout_ms);
	return 0;
}

static void finish_handshake(struct shm_conn *conn)
{
	conn->cm.state = CM_OPEN;
	timer_stop(&conn->cm.timer);
	shm_purgatory_supersede(conn);
	shm_msg_worker(conn, &conn->opened_msg, shm_on_opened);
}

static const char *explain(int status)
{
	switch (status) {
	case -EACCES:
	case -EPERM:
		return "the peer runs as another user; run both as one user, or set "
		       "WEFT_ENGINE_ANY_USER on both";
	case -ENOBUFS:
		return "one side has no room for a mailbox; raise mailbox_max_bytes";
	case -EMFILE:
	case -ENFILE:
	case -ETOOMANYREFS:
		return "one side is out of descriptors; raise ulimit -n";
	case -EPROTONOSUPPORT:
		return "the sides have different shm versions; run the same release on both";
	case -ESTALE:
	case -EALREADY:
		return "a newer connection has the same NID and PID; give each process its own NID";
	case -EADDRINUSE:
		return "a process of another user is connected under the same NID; give each "
		       "process its own";
	case -ERANGE:
		return "one side's peer timeout is not between 100 ms and 1 hour";
	case -ENXIO:
		return "the handshake was addressed to another NID";
	case -ENOMEM:
		return "one side is out of memory";
	default:
		return "the handshake is malformed";
	}
}

void shm_fail_connect(struct shm_conn *conn, int status)
{
	if (status == -ENOENT || status == -ECONNREFUSED || status == -ENOTDIR) {
		shm_cm_fail(conn, -EHOSTUNREACH);
	} else if (status == -EAGAIN || status == -EPIPE || status == -ECONNRESET) {
		shm_cm_fail(conn, status == -EAGAIN ? -EHOSTDOWN : -ECONNRESET);
	} else {
		REACTOR_LOG(conn->device->config.control, WEFT_LOG_WARNING,
		            "shm: no connection to %u@shm: %s", (uint32_t)conn->target.value,
		            explain(status));
		shm_cm_fail(conn,
		            status == -ENOBUFS || status == -EMFILE ? -ENOBUFS : -ECONNREFUSED);
	}
}

static int send_request(struct shm_conn *conn)
{
	const int fd = shm_connect_socket(conn->device, conn->target, &conn->user);
	struct shm_cm_msg request;
	int doorbell[2];
	int status;

	status = fd < 0 ? fd : shm_cm_start(conn, fd, CM_CONNECTING);
	if (!status && conn->needs_reads &&
	    (conn->user.trust != SHM_SAME_USER || conn->device->config.regions->private_pool))
		status = shm_bounce_make(conn);
	if (status)
		return status;
	fork_block();
	status = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, doorbell);
	for (uint32_t i = 0; i < 2 && !status; i++)
		fd_track(doorbell[i]);
	fork_unblock();
	if (status)
		return -errno;
	conn->doorbell_fd = doorbell[0];
	conn->device->connection_stamp++;
	request = make_hello(conn, SHM_REQUEST, doorbell[1]);
	status = shm_send(fd, &request);
	fd_close(doorbell[1]);
	/* EPIPE: the listener refused our user and closed. Its NAK, still queued, says why. */
	return status == -EPIPE ? 0 : status;
}

void shm_on_connect(struct thread_msg *msg, struct reactor *here)
{
	struct shm_conn *conn = CONTAINER_OF(msg, struct shm_conn, start_msg);
	int status;

	(void)here;
	conn->cm.is_initiator = true;
	conn->cm.has_worker = true;
	status = send_request(conn);
	if (status)
		shm_fail_connect(conn, status);
}

void shm_handle_reply(struct shm_conn *conn, struct shm_cm_msg *cm_msg)
{
	const struct shm_packet *reply = &cm_msg->packet;
	int status = -EPROTO;

	if (reply->type == SHM_REJECT) {
		conn->request.private_data = reply->private_data;
		shm_cm_fail(conn, 0);
		return;
	}
	if (reply->type == SHM_NAK && reply->error < 0)
		status = reply->error;
	if (reply->type == SHM_ACCEPT && reply->source_nid == conn->target.value)
		status = read_hello(conn, cm_msg);
	if (status == 0)
		status = shm_mailbox_adopt(conn, cm_msg->fds[SHM_FD_DOORBELL_OR_MAILBOX]);
	if (status)
		shm_fail_connect(conn, status);
	else
		finish_handshake(conn);
}

void shm_refuse(const struct shm_conn *conn, int status)
{
	struct shm_cm_msg nak = {.packet = {.type = SHM_NAK, .error = status}};

	REACTOR_LOG(conn->device->config.control, WEFT_LOG_WARNING, "shm: refused a connection: %s",
	            explain(status));
	(void)shm_send(conn->cm.fd, &nak);
}

/* Whether these are two users, and not one process that dropped privileges after listen(). */
static bool is_another_user(struct shm_user a, struct shm_user b)
{
	return a.uid != b.uid && (a.pid != b.pid || !a.pid);
}

/*
 * Compare a new request with an existing connection. Returns 1 if @p request replaces @p other, 0
 * if both may exist, or a negative errno if @p request must be refused.
 */
static int compare_stamps(const struct shm_conn *request, const struct shm_conn *other)
{
	const struct shm_packet *ours = &request->cm.peer;
	const struct shm_packet *theirs = &other->cm.peer;

	if (other == request || ours->source_nid != theirs->source_nid ||
	    (other->cm.state != CM_OPEN && other->cm.state != CM_AWAIT_ACCEPT))
		return 0;
	/* A second user with the same NID would receive messages meant for the first. */
	if (is_another_user(request->user, other->user))
		return -EADDRINUSE;
	if (ours->source_pid != theirs->source_pid)
		return 0;
	if (ours->peer_stamp != theirs->peer_stamp)
		return ours->peer_stamp > theirs->peer_stamp ? 1 : -ESTALE;
	if (other->cm.is_initiator || ours->channel != theirs->channel)
		return 0;
	return ours->connection_stamp > theirs->connection_stamp ? 1 : -EALREADY;
}

static int resolve_duplicates(const struct shm_conn *conn)
{
	list_for_each (link, &conn->device->conns) {
		const int order = compare_stamps(conn, conn_of_link(link));

		if (order < 0)
			return order;
	}
	list_for_each (link, &conn->device->conns)
		if (compare_stamps(conn, conn_of_link(link)) > 0)
			shm_cm_fail(conn_of_link(link), -ECONNRESET);
	return 0;
}

static bool is_doorbell(int fd)
{
	int domain = 0;
	int type = 0;
	socklen_t length = sizeof(int);

	return getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &length) == 0 && domain == AF_UNIX &&
	       getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &length) == 0 && type == SOCK_STREAM;
}

void shm_handle_request(struct shm_conn *conn, struct shm_cm_msg *cm_msg)
{
	int *doorbell = &cm_msg->fds[SHM_FD_DOORBELL_OR_MAILBOX];
	int status = cm_msg->packet.type == SHM_REQUEST ? read_hello(conn, cm_msg) : -EPROTO;

	if (status == 0)
		status = is_doorbell(*doorbell) ? resolve_duplicates(conn) : -EPROTO;
	if (status) {
		shm_refuse(conn, status);
		shm_cm_end(conn);
		return;
	}
	conn->doorbell_fd = *doorbell;
	*doorbell = -1;
	conn->target.value = cm_msg->packet.source_nid;
	conn->request.from = conn->target;
	conn->device->awaiting_request--;
	conn->cm.state = CM_AWAIT_ACCEPT;
	conn->cm.released = false;
	timer_stop(&conn->cm.timer);
	reactor_send(conn->device->config.control, 0, &conn->start_msg, shm_on_request);
}

static int send_accept(struct shm_conn *conn)
{
	const int mailbox = shm_mailbox_take(conn);
	struct shm_cm_msg acceptance = make_hello(conn, SHM_ACCEPT, mailbox);
	int status;

	if (mailbox < 0) {
		shm_refuse(conn, mailbox);
		return -ENOBUFS;
	}
	status = shm_send(conn->cm.fd, &acceptance);
	fd_close(mailbox);
	if (status)
		shm_mailbox_free(conn);
	return status ? -ECONNRESET : 0;
}

void shm_on_accept(struct thread_msg *msg, struct reactor *here)
{
	struct shm_conn *conn = CONTAINER_OF(msg, struct shm_conn, start_msg);
	int status;

	conn->cm.has_worker = true;
	if (conn->cm.state == CM_LOST) {
		reactor_send(here, conn->cq->reactor->index, &conn->lost_msg, shm_on_lost);
		return;
	}
	status = send_accept(conn);
	if (status)
		shm_cm_fail(conn, status);
	else
		finish_handshake(conn);
	shm_make_spares(conn->device);
}

void shm_on_reject(struct thread_msg *msg, struct reactor *here)
{
	struct shm_conn *conn = CONTAINER_OF(msg, struct shm_conn, start_msg);
	struct shm_cm_msg rejection = {
		.packet = {.type = SHM_REJECT, .private_data = conn->our_private}};

	(void)here;
	(void)shm_send(conn->cm.fd, &rejection);
	conn->cm.released = true;
	shm_cm_end(conn);
}
