/*
 * Connection management on the control thread: reads each connection's socket, detects the peer's
 * close or death there, and releases the connection's resources.
 */
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/fork.h"
#include "pmd/shm/control.h"
#include "pmd/shm/worker.h"

#define REQUEST_TIMEOUT_MS 5000U

static void stop_polling(struct shm_conn *conn)
{
	reactor_remove_fd(conn->device->config.control, conn->cm.fd, &conn->cm.handler);
}

void shm_cm_fail(struct shm_conn *conn, int status)
{
	struct shm_cm *cm = &conn->cm;

	if (cm->state >= CM_LOST)
		return;
	cm->state = CM_LOST;
	timer_stop(&cm->timer);
	conn->lost_status = status;
	if (cm->has_worker)
		shm_msg_worker(conn, &conn->lost_msg, shm_on_lost);
}

static void drop_peer_pages(struct shm_conn *conn)
{
	shm_unmap_peer_regions(conn);
	shm_bounce_free(conn);
	mapping_free(&conn->cm.peer_hints);
	mapping_free(&conn->cm.peer_status);
	fd_close(conn->doorbell_fd);
	conn->doorbell_fd = -1;
}

static void release_resources(struct shm_conn *conn)
{
	struct shm_cm *cm = &conn->cm;

	conn->device->awaiting_request -= cm->state == CM_AWAIT_REQUEST;
	conn->device->purgatory_count -= cm->state == CM_PURGATORY;
	cm->state = CM_ENDED;
	timer_stop(&cm->timer);
	list_remove(&cm->link);
	if (cm->fd >= 0) {
		stop_polling(conn);
		fd_close(cm->fd);
		cm->fd = -1;
	}
	shm_mailbox_free(conn);
	drop_peer_pages(conn);
}

void shm_cm_end(struct shm_conn *conn)
{
	release_resources(conn);
	if (conn->cm.released) {
		key_table_fini(&conn->keys);
		free(conn);
	}
}

static void on_socket_error(struct shm_conn *conn, int status)
{
	struct shm_cm *cm = &conn->cm;
	const bool malformed = status != -ECONNRESET;

	if (cm->state == CM_AWAIT_REQUEST && malformed)
		shm_refuse(conn, status);
	if (cm->state == CM_AWAIT_REQUEST || cm->state == CM_PURGATORY) {
		shm_cm_end(conn);
		return;
	}
	cm->peer_closed = true;
	stop_polling(conn);
	if (cm->state == CM_CONNECTING)
		shm_fail_connect(conn, status);
	else
		shm_cm_fail(conn, malformed ? -EPROTO : status);
}

static void read_socket(struct fd_handler *handler)
{
	struct shm_conn *conn = CONTAINER_OF(handler, struct shm_conn, cm.handler);
	const enum shm_cm_state state = conn->cm.state;
	struct shm_cm_msg cm_msg;
	int status = shm_receive(conn->cm.fd, &cm_msg);

	/* With no descriptor free, a region stays unmapped and the peer uses the data ring. */
	if (status == -EAGAIN || (status == -EMFILE && state >= CM_OPEN))
		return;
	if (status == 0 && state == CM_AWAIT_REQUEST)
		shm_handle_request(conn, &cm_msg);
	else if (status == 0 && state == CM_CONNECTING)
		shm_handle_reply(conn, &cm_msg);
	else if (status == 0 && state == CM_OPEN)
		status = shm_handle_region(conn, &cm_msg);
	shm_cm_msg_close(&cm_msg);
	if (status)
		on_socket_error(conn, status);
}

static void on_timeout(struct timer *timer)
{
	struct shm_conn *conn = CONTAINER_OF(timer, struct shm_conn, cm.timer);

	if (conn->cm.state == CM_CONNECTING)
		shm_cm_fail(conn, -EHOSTDOWN);
	else
		shm_cm_end(conn);
}

struct shm_conn *shm_conn_new(struct shm_device *device)
{
	struct shm_conn *conn = aligned_alloc(CACHE_LINE, ROUND_UP(sizeof(*conn), CACHE_LINE));

	if (!conn)
		return NULL;
	memset(conn, 0, sizeof(*conn));
	conn->device = device;
	conn->doorbell_fd = -1;
	conn->cm.fd = -1;
	list_init(&conn->active_link);
	list_init(&conn->async_link);
	list_init(&conn->cm.link);
	timer_init(&conn->cm.timer, on_timeout);
	return conn;
}

int shm_cm_start(struct shm_conn *conn, int fd, enum shm_cm_state state)
{
	struct shm_device *device = conn->device;
	struct shm_cm *cm = &conn->cm;

	cm->fd = fd;
	cm->state = state;
	device->awaiting_request += state == CM_AWAIT_REQUEST;
	list_append(&device->conns, &cm->link);
	reactor_start_timer(device->config.control, &cm->timer,
	                    state == CM_AWAIT_REQUEST ? REQUEST_TIMEOUT_MS
	                                              : device->config.timeout_ms);
	return reactor_add_fd(device->config.control, fd, &cm->handler, read_socket);
}

void shm_on_close(struct thread_msg *msg, struct reactor *here)
{
	struct shm_conn *conn = CONTAINER_OF(msg, struct shm_conn, end_msg);
	struct shm_cm *cm = &conn->cm;

	if (cm->mailbox.base && !cm->peer_closed) {
		shutdown(cm->fd, SHUT_WR);
		drop_peer_pages(conn);
		shm_purgatory_enter(conn);
	} else {
		release_resources(conn);
	}
	reactor_send(here, conn->cq->reactor->index, msg, shm_on_closed);
}

void shm_on_free(struct thread_msg *msg, struct reactor *here)
{
	struct shm_conn *conn = CONTAINER_OF(msg, struct shm_conn, end_msg);

	(void)here;
	conn->cm.released = true;
	if (conn->cm.state == CM_ENDED)
		shm_cm_end(conn);
}
