/* A connection's socket, from first to last. It also reveals the peer's death. */
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fork.h"
#include "pmd/shm/control.h"
#include "pmd/shm/worker.h"

#define SILENT_MS 5000U

static void unwatch(struct shm_conn *conn)
{
	reactor_unwatch(conn->device->config.control, conn->session.fd, &conn->session.watch);
}

void shm_session_lose(struct shm_conn *conn, int status)
{
	struct shm_session *session = &conn->session;

	if (session->state >= SESSION_LOST)
		return;
	session->state = SESSION_LOST;
	timer_stop(&session->timer);
	conn->lost_status = status;
	if (session->has_worker)
		reactor_send(conn->device->config.control, conn->cq->reactor->index,
		             &conn->lost_msg, shm_on_lost);
}

static void drop_peer_pages(struct shm_conn *conn)
{
	shm_unmap_remotes(conn);
	shm_bounce_free(conn);
	mapping_free(&conn->session.peer_hints);
	mapping_free(&conn->session.peer_status);
	if (conn->bell_fd >= 0)
		fd_close(conn->bell_fd);
	conn->bell_fd = -1;
}

static void let_go(struct shm_conn *conn)
{
	struct shm_session *session = &conn->session;

	conn->device->silent_sessions -= session->state == SESSION_SILENT;
	conn->device->purgatory_count -= session->state == SESSION_PURGATORY;
	session->state = SESSION_ENDED;
	timer_stop(&session->timer);
	list_remove(&session->link);
	if (session->fd >= 0) {
		unwatch(conn);
		fd_close(session->fd);
		session->fd = -1;
	}
	shm_mailbox_free(conn);
	drop_peer_pages(conn);
}

void shm_session_end(struct shm_conn *conn)
{
	let_go(conn);
	if (conn->session.released) {
		key_table_fini(&conn->keys);
		free(conn);
	}
}

static void fail(struct shm_conn *conn, int status)
{
	struct shm_session *session = &conn->session;
	const bool malformed = status != -ECONNRESET;

	if (session->state == SESSION_SILENT && malformed)
		shm_refuse(conn, status);
	if (session->state == SESSION_SILENT || session->state == SESSION_PURGATORY) {
		shm_session_end(conn);
		return;
	}
	session->peer_closed = true;
	unwatch(conn);
	if (session->state == SESSION_DIALLING)
		shm_fail_dial(conn, status);
	else
		shm_session_lose(conn, malformed ? -EPROTO : status);
}

static void read_socket(struct watch *watch)
{
	struct shm_conn *conn = CONTAINER_OF(watch, struct shm_conn, session.watch);
	const enum session_state state = conn->session.state;
	struct shm_parcel parcel;
	int status = shm_receive(conn->session.fd, &parcel);

	/* A region that finds no descriptor free stays unmapped, and its bytes are carried. */
	if (status == -EAGAIN || (status == -EMFILE && state >= SESSION_OPEN))
		return;
	if (status == 0 && state == SESSION_SILENT)
		shm_take_request(conn, &parcel);
	else if (status == 0 && state == SESSION_DIALLING)
		shm_take_answer(conn, &parcel);
	else if (status == 0 && state == SESSION_OPEN)
		status = shm_take_region(conn, &parcel);
	shm_parcel_close(&parcel);
	if (status)
		fail(conn, status);
}

static void time_out(struct timer *timer)
{
	struct shm_conn *conn = CONTAINER_OF(timer, struct shm_conn, session.timer);

	if (conn->session.state == SESSION_DIALLING)
		shm_session_lose(conn, -EHOSTDOWN);
	else
		shm_session_end(conn);
}

struct shm_conn *shm_conn_new(struct shm_device *device)
{
	struct shm_conn *conn = aligned_alloc(CACHE_LINE, ROUND_UP(sizeof(*conn), CACHE_LINE));

	if (!conn)
		return NULL;
	memset(conn, 0, sizeof(*conn));
	conn->device = device;
	conn->bell_fd = -1;
	conn->session.fd = -1;
	list_init(&conn->active_link);
	list_init(&conn->notice_link);
	list_init(&conn->session.link);
	timer_init(&conn->session.timer, time_out);
	return conn;
}

int shm_session_start(struct shm_conn *conn, int fd, enum session_state state)
{
	struct shm_device *device = conn->device;
	struct shm_session *session = &conn->session;

	session->fd = fd;
	session->state = state;
	device->silent_sessions += state == SESSION_SILENT;
	list_append(&device->sessions, &session->link);
	reactor_start_timer(device->config.control, &session->timer,
	                    state == SESSION_SILENT ? SILENT_MS : device->config.timeout_ms);
	return reactor_watch(device->config.control, fd, &session->watch, read_socket);
}

void shm_on_close(struct thread_msg *msg, struct reactor *here)
{
	struct shm_conn *conn = CONTAINER_OF(msg, struct shm_conn, end_msg);
	struct shm_session *session = &conn->session;

	if (session->mailbox.base && !session->peer_closed) {
		shutdown(session->fd, SHUT_WR);
		drop_peer_pages(conn);
		shm_purgatory_enter(conn);
	} else {
		let_go(conn);
	}
	reactor_send(here, conn->cq->reactor->index, msg, shm_on_closed);
}

void shm_on_free(struct thread_msg *msg, struct reactor *here)
{
	struct shm_conn *conn = CONTAINER_OF(msg, struct shm_conn, end_msg);

	(void)here;
	conn->session.released = true;
	if (conn->session.state == SESSION_ENDED)
		shm_session_end(conn);
}
