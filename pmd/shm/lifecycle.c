/* A queue pair's opening and closing, as its worker sees them. */
#include <errno.h>
#include <stdlib.h>

#include <rte_atomic.h>

#include "pmd/shm/control.h"
#include "pmd/shm/worker.h"

static void msg_control(const struct shm_cq *cq, struct thread_msg *msg, msg_fn *deliver)
{
	reactor_send(cq->reactor, cq->device->config.control->index, msg, deliver);
}

static bool attach(struct shm_conn *conn, struct shm_cq *cq, const struct qp_params *params)
{
	if (cq->conn_count == SHM_HINTS ||
	    key_table_init(&conn->keys, MIN_OF(params->windows + SHM_LOANS, SHM_KEYS)) != 0)
		return false;
	while (cq->by_hint[conn->hint])
		conn->hint++;
	cq->by_hint[conn->hint] = conn;
	cq->conn_count++;
	conn->cq = cq;
	conn->qp.owner = params->owner;
	conn->our_private = params->private_data;
	conn->must_lend = params->windows_together;
	return true;
}

struct qp *shm_connect(struct qp_cq *cq, struct weft_nid to, const struct qp_params *params)
{
	struct shm_conn *conn = shm_conn_new(cq_of(cq)->device);

	if (!conn || !attach(conn, cq_of(cq), params)) {
		free(conn);
		return NULL;
	}
	conn->target = to;
	conn->lane = params->lane ? params->lane : conn->cq->reactor->index;
	msg_control(conn->cq, &conn->start_msg, shm_on_connect);
	return &conn->qp;
}

struct qp *shm_accept(struct qp_cq *cq, struct qp_request *request, const struct qp_params *params)
{
	struct shm_conn *conn = CONTAINER_OF(request, struct shm_conn, request);

	if (!attach(conn, cq_of(cq), params))
		return NULL;
	msg_control(conn->cq, &conn->start_msg, shm_on_accept);
	return &conn->qp;
}

void shm_reject(struct qp_cq *cq, struct qp_request *request, const struct qp_private *why)
{
	struct shm_conn *conn = CONTAINER_OF(request, struct shm_conn, request);

	conn->our_private = *why;
	msg_control(cq_of(cq), &conn->start_msg, shm_on_reject);
}

static void stop(struct shm_conn *conn)
{
	conn->stopped = true;
	shm_deactivate(conn);
	shm_unwatch_bell(conn);
}

void shm_break(struct shm_conn *conn, int status)
{
	if (conn->stopped)
		return;
	stop(conn);
	conn->failure = status;
	shm_notify(conn, status ? NOTICE_DISCONNECTED : NOTICE_REJECTED);
}

void shm_disconnect(struct qp *qp)
{
	struct shm_conn *conn = conn_of(qp);

	if (conn->closing)
		return;
	conn->closing = true;
	conn->notices &= NOTICE_RECALLED;
	stop(conn);
	if (conn->ours) {
		shm_end_stage(conn);
		atomic_store(&conn->ours->closed, 1);
		/* As for any revocation: it must be seen before the memory's next contents. */
		rte_wmb();
		shm_recall_all(conn);
		conn->ours = NULL;
	}
	/* The mailbox stays mapped until the flush, since slots of it may be lent. */
	shm_soil(conn, DIRT_CLOSE);
}

void shm_destroy(struct qp *qp)
{
	struct shm_conn *conn = conn_of(qp);

	conn->cq->by_hint[conn->hint] = NULL;
	conn->cq->conn_count--;
	if (conn->cq->batch.last == conn)
		conn->cq->batch.last = NULL;
	msg_control(conn->cq, &conn->end_msg, shm_on_free);
}

void shm_notify(struct shm_conn *conn, enum shm_notice notice)
{
	conn->notices |= notice;
	if (!list_linked(&conn->notice_link))
		list_append(&conn->cq->noticed, &conn->notice_link);
}

static struct qp_event event_for(struct shm_conn *conn, uint32_t notice)
{
	struct qp_event event = {.owner = conn->qp.owner, .data = &conn->request.private_data};

	switch (notice) {
	case NOTICE_REQUEST:
		return (struct qp_event){.context = &conn->request, .type = QP_REQUEST};
	case NOTICE_ESTABLISHED:
		event.type = QP_ESTABLISHED;
		event.length = conn->timeout_ms;
		return event;
	case NOTICE_REJECTED:
		event.type = QP_REJECTED;
		return event;
	case NOTICE_DISCONNECTED:
		event.type = QP_DISCONNECTED;
		event.status = (int16_t)conn->failure;
		return event;
	default:
		event.type = QP_DRAINED;
		return event;
	}
}

uint32_t shm_report_notices(struct shm_cq *cq, struct qp_event *events, uint32_t max)
{
	uint32_t count = 0;

	while (count < max && !list_empty(&cq->noticed)) {
		struct shm_conn *conn = LIST_FIRST_OF(&cq->noticed, struct shm_conn, notice_link);
		const uint32_t notice = conn->notices & -conn->notices;

		if (notice == NOTICE_RECALLED) {
			count += shm_report_recalled(conn, events + count, max - count);
			if (count == max)
				break;
		} else if (notice) {
			events[count++] = event_for(conn, notice);
		}
		conn->notices &= ~notice;
		if (!conn->notices)
			list_remove(&conn->notice_link);
	}
	return count;
}

void shm_on_request(struct thread_msg *msg, struct reactor *here)
{
	struct shm_conn *conn = CONTAINER_OF(msg, struct shm_conn, start_msg);

	conn->cq = conn->device->cqs[here->index];
	shm_notify(conn, NOTICE_REQUEST);
}

void shm_on_opened(struct thread_msg *msg, struct reactor *here)
{
	struct shm_conn *conn = CONTAINER_OF(msg, struct shm_conn, opened_msg);
	struct shm_mailbox *mailbox;

	(void)here;
	if (conn->closing)
		return;
	if (shm_watch_bell(conn) != 0) {
		shm_break(conn, -ENOBUFS);
		return;
	}
	mailbox = (void *)conn->session.mailbox.base;
	conn->ours = conn->session.dialled ? &mailbox->dialler : &mailbox->listener;
	conn->theirs = conn->session.dialled ? &mailbox->listener : &mailbox->dialler;
	shm_activate(conn);
	shm_notify(conn, NOTICE_ESTABLISHED);
}

void shm_on_lost(struct thread_msg *msg, struct reactor *here)
{
	struct shm_conn *conn = CONTAINER_OF(msg, struct shm_conn, lost_msg);

	(void)here;
	if (conn->ours && conn->lost_status != -EPROTO) {
		conn->lost = true;
		shm_activate(conn);
	} else {
		shm_break(conn, conn->lost_status);
	}
}

void shm_on_closed(struct thread_msg *msg, struct reactor *here)
{
	(void)here;
	shm_notify(CONTAINER_OF(msg, struct shm_conn, end_msg), NOTICE_DRAINED);
}
