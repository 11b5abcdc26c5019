/* The worker's side of opening and closing a queue pair, and the async events that report it. */
#include <errno.h>
#include <stdlib.h>

#include <rte_atomic.h>

#include "pmd/shm/control.h"
#include "pmd/shm/worker.h"

static bool attach(struct shm_conn *conn, struct shm_cq *cq, const struct qp_params *params)
{
	if (cq->conn_count == SHM_HINTS ||
	    key_table_init(&conn->keys, MIN_OF(params->windows + SHM_PENDING_WRITES, SHM_KEYS)) !=
	            0)
		return false;
	while (cq->by_hint[conn->hint])
		conn->hint++;
	cq->by_hint[conn->hint] = conn;
	cq->conn_count++;
	conn->cq = cq;
	conn->qp.owner = params->owner;
	conn->our_private = params->private_data;
	conn->needs_reads = params->windows_together;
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
	conn->channel = params->channel ? params->channel : conn->cq->reactor->index;
	shm_msg_control(conn->cq, &conn->start_msg, shm_on_connect);
	return &conn->qp;
}

struct qp *shm_accept(struct qp_cq *cq, struct qp_request *request, const struct qp_params *params)
{
	struct shm_conn *conn = CONTAINER_OF(request, struct shm_conn, request);

	if (!attach(conn, cq_of(cq), params))
		return NULL;
	shm_msg_control(conn->cq, &conn->start_msg, shm_on_accept);
	return &conn->qp;
}

void shm_reject(struct qp_cq *cq, struct qp_request *request, const struct qp_private *why)
{
	struct shm_conn *conn = CONTAINER_OF(request, struct shm_conn, request);

	conn->our_private = *why;
	shm_msg_control(cq_of(cq), &conn->start_msg, shm_on_reject);
}

static void stop(struct shm_conn *conn)
{
	conn->stopped = true;
	shm_deactivate(conn);
	shm_unwatch_doorbell(conn);
}

void shm_fail(struct shm_conn *conn, int status)
{
	if (conn->stopped)
		return;
	stop(conn);
	conn->failure = status;
	shm_queue_async(conn, ASYNC_DISCONNECTED);
}

void shm_disconnect(struct qp *qp)
{
	struct shm_conn *conn = conn_of(qp);

	if (conn->closing)
		return;
	conn->closing = true;
	conn->async_events &= ASYNC_CANCELLED;
	stop(conn);
	if (conn->ours) {
		shm_publish_tx_batch(conn);
		atomic_store(&conn->ours->closed, 1);
		/* The peer must see `closed` before any new contents of the exposed buffers. */
		rte_wmb();
		shm_cancel_all(conn);
		conn->ours = NULL;
	}
	/* Close at the next flush: until then, received events may point into the mailbox. */
	shm_mark_dirty(conn, FLUSH_CLOSE);
}

void shm_destroy(struct qp *qp)
{
	struct shm_conn *conn = conn_of(qp);

	conn->cq->by_hint[conn->hint] = NULL;
	conn->cq->conn_count--;
	shm_msg_control(conn->cq, &conn->end_msg, shm_on_free);
}

void shm_queue_async(struct shm_conn *conn, enum shm_async_event async_event)
{
	conn->async_events |= async_event;
	list_enlist(&conn->cq->async_conns, &conn->async_link);
}

static struct qp_event event_for(struct shm_conn *conn, uint32_t async_event)
{
	struct qp_event event = {
		.owner = conn->qp.owner, .data = &conn->request.private_data, .type = QP_DRAINED};

	if (async_event == ASYNC_REQUEST)
		return (struct qp_event){.context = &conn->request, .type = QP_REQUEST};
	if (async_event == ASYNC_ESTABLISHED) {
		event.type = QP_ESTABLISHED;
		event.length = conn->timeout_ms;
	} else if (async_event == ASYNC_DISCONNECTED) {
		event.type = conn->failure ? QP_DISCONNECTED : QP_REJECTED;
		event.status = (int16_t)conn->failure;
	}
	return event;
}

uint32_t shm_report_async(struct shm_cq *cq, struct qp_event *events, uint32_t max)
{
	uint32_t count = 0;

	while (count < max && !list_empty(&cq->async_conns)) {
		struct shm_conn *conn =
			LIST_FIRST_OF(&cq->async_conns, struct shm_conn, async_link);
		const uint32_t async_event = conn->async_events & -conn->async_events;

		if (async_event == ASYNC_CANCELLED) {
			count += shm_report_cancelled(conn, events + count, max - count);
			if (count == max)
				break;
		} else if (async_event) {
			events[count++] = event_for(conn, async_event);
		}
		conn->async_events &= ~async_event;
		if (!conn->async_events)
			list_remove(&conn->async_link);
	}
	return count;
}

void shm_on_request(struct thread_msg *msg, struct reactor *here)
{
	struct shm_conn *conn = CONTAINER_OF(msg, struct shm_conn, start_msg);

	conn->cq = conn->device->cqs[here->index];
	shm_queue_async(conn, ASYNC_REQUEST);
}

void shm_on_opened(struct thread_msg *msg, struct reactor *here)
{
	struct shm_conn *conn = CONTAINER_OF(msg, struct shm_conn, opened_msg);
	struct shm_mailbox *mailbox;

	(void)here;
	if (conn->closing)
		return;
	if (shm_watch_doorbell(conn) != 0) {
		shm_fail(conn, -ENOBUFS);
		return;
	}
	mailbox = (void *)conn->cm.mailbox.base;
	conn->ours = conn->cm.is_initiator ? &mailbox->initiator : &mailbox->listener;
	conn->theirs = conn->cm.is_initiator ? &mailbox->listener : &mailbox->initiator;
	shm_activate(conn);
	shm_queue_async(conn, ASYNC_ESTABLISHED);
}

void shm_on_lost(struct thread_msg *msg, struct reactor *here)
{
	struct shm_conn *conn = CONTAINER_OF(msg, struct shm_conn, lost_msg);

	(void)here;
	if (conn->ours && conn->lost_status != -EPROTO) {
		conn->lost = true;
		shm_activate(conn);
	} else {
		shm_fail(conn, conn->lost_status);
	}
}

void shm_on_closed(struct thread_msg *msg, struct reactor *here)
{
	(void)here;
	shm_queue_async(CONTAINER_OF(msg, struct shm_conn, end_msg), ASYNC_DRAINED);
}
