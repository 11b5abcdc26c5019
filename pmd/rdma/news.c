/* Everything that poll() reports besides plain completions, and the order in which it does. */
#include <errno.h>

#include "pmd/rdma/internal.h"

static void queue_news(struct rc_news *news)
{
	struct rc_worker *worker = news->conn->worker;

	list_append(&worker->fresh_news, &news->queued);
	worker->cq->eventful = true;
}

static void on_news(struct thread_msg *msg, struct reactor *here)
{
	(void)here;
	queue_news(CONTAINER_OF(msg, struct rc_news, msg));
}

void rc_tell(struct rc_conn *conn, struct rc_news *news, rc_news_fn *apply)
{
	news->conn = conn;
	news->apply = apply;
	reactor_send(conn->device->control, conn->worker->reactor->index, &news->msg, on_news);
}

static void on_request(struct thread_msg *msg, struct reactor *here)
{
	struct rc_conn *conn = CONTAINER_OF(msg, struct rc_conn, start);
	struct rc_cq *cq = conn->device->cqs[here->index];

	list_append(&cq->worker->requests, &conn->reporting);
	cq->eventful = true;
}

void rc_tell_request(struct rc_conn *conn)
{
	reactor_send(conn->device->control, 0, &conn->start, on_request);
}

void rc_report_soon(struct rc_conn *conn)
{
	if (!list_linked(&conn->reporting))
		list_append(&conn->worker->reporting, &conn->reporting);
	conn->worker->cq->eventful = true;
}

static bool may_receive(const struct rc_conn *conn)
{
	return conn->established && !conn->worker->paused && !conn->ended && !conn->closing;
}

void rc_update_flowing(struct rc_conn *conn)
{
	conn->qp->flowing = may_receive(conn) && !conn->held;
}

uint8_t *rc_arrival_buffer(const struct rc_qp *qp)
{
	return rc_receive_buffer(qp, qp->received + qp->conn->held);
}

/* Whatever ends the hold has the connection report. */
void rc_hold(struct rc_qp *qp, uint32_t length)
{
	qp->conn->held_lengths[(qp->received + qp->conn->held++) & qp->receive_mask] = length;
}

/* ---- Failures that the worker sees first ---- */

static void fail(struct rc_conn *conn, int status)
{
	if (!conn->failure)
		conn->failure = status;
	rc_report_soon(conn);
}

static void hear_fault(struct rc_conn *conn)
{
	fail(conn, conn->fault);
}

void rc_fault(struct rc_conn *conn, int status)
{
	/* Once it is closing, this news could come after the last. */
	if (conn->fault || conn->closing)
		return;
	conn->fault = status;
	conn->faulted = (struct rc_news){.conn = conn, .apply = hear_fault};
	queue_news(&conn->faulted);
}

void rc_on_error(struct rc_qp *qp, enum ibv_wc_status status)
{
	struct rc_conn *conn = qp->conn;
	/* The peer named memory that it had not exposed, or sent more than a message holds. */
	const bool violation = status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_LOC_LEN_ERR;

	if (status != IBV_WC_WR_FLUSH_ERR && !violation && !conn->fault && !conn->closing)
		REACTOR_LOG(conn->worker->reactor, WEFT_LOG_WARNING,
		            "the RDMA connection to %s failed: %s; check the peer and the fabric",
		            ADDRESS_TEXT(conn->peer_address), ibv_wc_status_str(status));
	rc_fault(conn, violation ? -EPROTO : -ECONNRESET);
}

/* ---- News ---- */

static void on_wake(struct watch *watch)
{
	struct rc_worker *worker = CONTAINER_OF(watch, struct rc_worker, wake);
	struct ibv_cq *verbs;
	void *context;

	if (ibv_get_cq_event(worker->channel, &verbs, &context) == 0) {
		ibv_ack_cq_events(verbs, 1);
		worker->cq->wakeups++;
	}
}

void rc_hear_made(struct rc_conn *conn)
{
	struct rc_worker *worker = conn->worker;

	if (conn->closing)
		return;
	if (!worker->attached_slots &&
	    reactor_watch(worker->reactor, worker->channel->fd, &worker->wake, on_wake) != 0) {
		fail(conn, -ENOBUFS);
		return;
	}
	worker->attached_slots += conn->cq_entries;
	conn->attached = true;
	for (uint32_t i = 0; i < conn->exposure_count; i++)
		list_append(&conn->free_exposures, &conn->exposures[i].link);
	if (worker->cq->path->attach)
		worker->cq->path->attach(conn->qp);
	rc_touch(conn->qp);
	conn->proceed_due = true;
	rc_report_soon(conn);
}

void rc_hear_answered(struct rc_conn *conn)
{
	conn->answer_due = true;
	rc_report_soon(conn);
}

void rc_hear_broke(struct rc_conn *conn)
{
	/* A peer that closes says less than the completion that made it do so. */
	fail(conn, conn->fault && conn->cause == -ECONNRESET ? conn->fault : conn->cause);
}

void rc_hear_chore_done(struct rc_conn *conn)
{
	conn->has_staging |= conn->chore == RC_MAKE_STAGING;
	conn->has_bounce |= conn->chore == RC_MAKE_BOUNCE;
	conn->chore = RC_NO_CHORE;
	rc_made_room(conn);
}

void rc_hear_stopped(struct rc_conn *conn)
{
	struct rc_worker *worker = conn->worker;

	conn->drained = true;
	rc_report_soon(conn);
	if (!conn->attached)
		return;
	if (worker->cq->path->detach)
		worker->cq->path->detach(conn->qp);
	worker->attached_slots -= conn->cq_entries;
	if (!worker->attached_slots)
		reactor_unwatch(worker->reactor, worker->channel->fd, &worker->wake);
}

/* ---- Reporting. Each gives one event, or false if there is none ---- */

static bool report_end(struct rc_conn *conn, struct qp_event *event)
{
	struct rc_qp *qp = conn->qp;

	if (!conn->drained)
		return false;
	if (qp->sends != qp->sends_done) {
		event->type = QP_SENT;
		event->length = qp->sends - qp->sends_done;
		qp->sends_done = qp->sends;
		return true;
	}
	while (conn->works_done != conn->works_posted)
		if (rc_finish_work(conn, -ECONNRESET, event))
			return true;
	if (!list_empty(&conn->stuck_exposures)) {
		event->type = QP_REVOKED;
		event->context =
			LIST_FIRST_OF(&conn->stuck_exposures, struct rc_exposure, link)->context;
		list_remove(conn->stuck_exposures.next);
		return true;
	}
	event->type = QP_DRAINED;
	list_remove(&conn->reporting);
	return true;
}

static bool report(struct rc_conn *conn, struct qp_event *event)
{
	*event = (struct qp_event){.owner = conn->qp->base.owner};
	if (conn->closing)
		return report_end(conn, event);
	if (conn->ended)
		return false;
	if (conn->answer_due) {
		conn->answer_due = false;
		conn->ended = conn->was_rejected;
		conn->established = !conn->was_rejected;
		event->type = conn->established ? QP_ESTABLISHED : QP_REJECTED;
		event->data = &conn->answer;
	} else if (conn->held && may_receive(conn)) {
		conn->held--;
		rc_lend(conn->qp, conn->held_lengths[conn->qp->received & conn->qp->receive_mask],
		        event);
	} else if (conn->writable_due) {
		conn->writable_due = false;
		event->type = QP_WRITABLE;
	} else if (conn->failure && !(conn->held && conn->established)) {
		conn->ended = true;
		event->type = QP_DISCONNECTED;
		event->status = (int16_t)conn->failure;
	} else {
		return false;
	}
	rc_update_flowing(conn);
	return true;
}

static uint32_t report_all(struct rc_worker *worker, struct qp_event *events, uint32_t max)
{
	uint32_t count = 0;

	while (count < max && !list_empty(&worker->requests)) {
		struct rc_conn *conn = LIST_FIRST_OF(&worker->requests, struct rc_conn, reporting);

		list_remove(&conn->reporting);
		events[count++] = (struct qp_event){.context = &conn->request, .type = QP_REQUEST};
	}
	while (count < max && !list_empty(&worker->reporting)) {
		struct rc_conn *conn = LIST_FIRST_OF(&worker->reporting, struct rc_conn, reporting);

		if (conn->proceed_due && !conn->closing)
			rc_msg_control(conn, &conn->proceed, rc_on_proceed);
		conn->proceed_due = false;
		if (report(conn, &events[count]))
			count++;
		else
			list_remove(&conn->reporting);
	}
	return count;
}

static void apply_aged_news(struct rc_worker *worker)
{
	while (!list_empty(&worker->aging_news)) {
		struct rc_news *news = LIST_FIRST_OF(&worker->aging_news, struct rc_news, queued);

		list_remove(&news->queued);
		news->apply(news->conn);
	}
}

static bool has_news(const struct rc_worker *worker)
{
	return !list_empty(&worker->fresh_news) || !list_empty(&worker->aging_news) ||
	       !list_empty(&worker->reporting) || !list_empty(&worker->requests);
}

/*
 * News that is applied here is reported by the next call. The flush() between the two posts a new
 * queue pair's receives before it proceeds.
 */
uint32_t rc_poll_eventful(struct rc_cq *cq, struct qp_event *events, uint32_t max, bool *busy)
{
	struct rc_worker *worker = cq->worker;
	uint32_t count;
	uint32_t reaped = 0;

	if (!has_news(worker) && !worker->attached_slots)
		return 0;
	*busy = true;
	count = report_all(worker, events, max);
	if (count == max)
		return count;
	if (list_empty(&worker->aging_news)) {
		list_take_all(&worker->aging_news, &worker->fresh_news);
		worker->completions_ahead = worker->attached_slots;
	}
	if (worker->attached_slots)
		reaped = cq->path->reap(cq, events + count, max - count);
	count += reaped;
	if (count < max || reaped >= worker->completions_ahead)
		apply_aged_news(worker);
	else
		worker->completions_ahead -= reaped;
	cq->eventful = has_news(worker) || !worker->attached_slots;
	return count;
}

bool rc_arm(struct qp_cq *base)
{
	struct rc_cq *cq = rc_cq_of(base);

	return !has_news(cq->worker) && (!cq->worker->attached_slots || cq->path->arm(cq));
}
