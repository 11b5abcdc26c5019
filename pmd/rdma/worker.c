/* The control calls that a worker makes. Each leaves the slow part to the control thread. */
#include <errno.h>
#include <stdlib.h>

#include "pmd/rdma/internal.h"

static void *zeroed_lines(size_t size)
{
	void *object = aligned_alloc(CACHE_LINE, ROUND_UP(size, CACHE_LINE));

	return object ? memset(object, 0, size) : NULL;
}

int rc_open_cq(struct qp_device *base, struct reactor *reactor, struct qp_cq **opened)
{
	struct rc_device *device = rc_device_of(base);
	struct rc_cq *cq = zeroed_lines(device->path->cq_size);
	struct rc_worker *worker = zeroed_lines(sizeof(*worker));

	if (!cq || !worker) {
		free(cq);
		free(worker);
		return -ENOMEM;
	}
	*cq = (struct rc_cq){.base.driver = base->driver,
	                     .eventful = true,
	                     .path = device->path,
	                     .worker = worker};
	*worker = (struct rc_worker){.device = device, .reactor = reactor, .cq = cq};
	list_init(&worker->conns);
	list_init(&worker->fresh_news);
	list_init(&worker->aging_news);
	list_init(&worker->reporting);
	list_init(&worker->requests);
	device->cqs[reactor->index] = cq;
	*opened = &cq->base;
	return 0;
}

void rc_msg_control(struct rc_conn *conn, struct thread_msg *msg, msg_fn *deliver)
{
	reactor_send(conn->worker->reactor, conn->device->control->index, msg, deliver);
}

static struct qp *start(struct rc_cq *cq, struct rc_conn *conn, const struct qp_params *params)
{
	struct rc_qp *qp = zeroed_lines(cq->path->qp_size);

	if (!qp)
		return NULL;
	qp->base.owner = params->owner;
	qp->cq = cq;
	qp->conn = conn;
	conn->qp = qp;
	conn->worker = cq->worker;
	conn->params = *params;
	list_append(&cq->worker->conns, &conn->of_worker);
	rc_msg_control(conn, &conn->start, rc_on_start);
	return &qp->base;
}

struct qp *rc_connect(struct qp_cq *base, struct weft_nid to, const struct qp_params *params)
{
	struct rc_cq *cq = rc_cq_of(base);
	struct rc_conn *conn = rc_conn_new(cq->worker->device);
	struct qp *qp;

	if (!conn)
		return NULL;
	conn->dialled = true;
	conn->peer_address = inet_address_of(to);
	qp = start(cq, conn, params);
	if (!qp)
		free(conn);
	return qp;
}

struct qp *rc_accept(struct qp_cq *cq, struct qp_request *request, const struct qp_params *params)
{
	return start(rc_cq_of(cq), CONTAINER_OF(request, struct rc_conn, request), params);
}

void rc_reject(struct qp_cq *cq, struct qp_request *request, const struct qp_private *why)
{
	struct rc_conn *conn = CONTAINER_OF(request, struct rc_conn, request);

	conn->worker = rc_cq_of(cq)->worker;
	conn->params.refusal = *why;
	rc_msg_control(conn, &conn->start, rc_on_refusal);
}

static void forget_unflushed(struct rc_qp *qp)
{
	struct rc_qp **link = &qp->cq->touched;

	while (*link != qp)
		link = &(*link)->next_touched;
	*link = qp->next_touched;
	qp->touched = false;
}

void rc_disconnect(struct qp *base)
{
	struct rc_qp *qp = rc_qp_of(base);
	struct rc_conn *conn = qp->conn;

	if (qp->touched)
		forget_unflushed(qp);
	conn->closing = true;
	rc_update_flowing(conn);
	rc_msg_control(conn, &conn->stop, rc_on_stop);
}

struct qp_privileges rc_privileges(struct qp *base)
{
	return rc_qp_of(base)->conn->privileges;
}

void rc_destroy(struct qp *base)
{
	struct rc_conn *conn = rc_qp_of(base)->conn;

	list_remove(&conn->of_worker);
	list_remove(&conn->reporting);
	rc_msg_control(conn, &conn->release, rc_on_release);
}

void rc_pause(struct qp_cq *cq, bool paused)
{
	struct rc_worker *worker = rc_cq_of(cq)->worker;

	worker->paused = paused;
	list_for_each (node, &worker->conns) {
		struct rc_conn *conn = CONTAINER_OF(node, struct rc_conn, of_worker);

		rc_update_flowing(conn);
		if (conn->held)
			rc_report_soon(conn);
	}
}

void rc_ask_chore(struct rc_conn *conn, enum rc_chore chore)
{
	conn->starved = true;
	if (conn->chore != RC_NO_CHORE)
		return;
	conn->chore = chore;
	conn->chore_region = conn->worker->last_region;
	rc_msg_control(conn, &conn->chore_msg, rc_on_chore);
}

void rc_made_room(struct rc_conn *conn)
{
	if (!conn->starved)
		return;
	conn->starved = false;
	conn->writable_due = true;
	rc_report_soon(conn);
}
