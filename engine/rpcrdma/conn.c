/* A connection's life: opening, watching the peer, closing, and dialling again. */
#include <stdlib.h>

#include "engine/abi/sized.h"
#include "engine/rpcrdma/call.h"
#include "engine/rpcrdma/request.h"

#define FIRST_BACKOFF_MS   10U
#define LONGEST_BACKOFF_MS 2000U
#define TICKS_PER_TIMEOUT  4U

static const struct rdma_terms least_terms = {INLINE_UNIT_BYTES, INLINE_UNIT_BYTES, false};

/* ---- Closing ---- */

void rpcrdma_conn_free(struct weft_rpcrdma_conn *conn)
{
	list_remove(&conn->of_worker);
	slab_fini(&conn->requester.calls);
	slab_fini(&conn->responder.requests);
	free(conn);
}

static void free_by_msg(struct thread_msg *msg, struct reactor *here)
{
	(void)here;
	rpcrdma_conn_free(CONTAINER_OF(msg, struct weft_rpcrdma_conn, free_msg));
}

/* By mail, which comes behind its other mail and outlasts the caller's use of it. */
void conn_retire(struct weft_rpcrdma_conn *conn)
{
	if (!conn->closed || conn->retired || conn->qp || conn->requester.calls.in_use ||
	    conn->responder.requests.in_use)
		return;
	conn->retired = true;
	reactor_defer(&conn->worker->reactor, &conn->free_msg, free_by_msg);
}

void conn_break(struct weft_rpcrdma_conn *conn, int status)
{
	if (conn->state == CONN_DOWN || conn->state == CONN_DRAINING)
		return;
	conn->state = CONN_DRAINING;
	conn->epoch++;
	conn->failure = status;
	timer_stop(&conn->timer);
	conn->driver->control.disconnect(conn->qp);
}

void conn_violated(struct weft_rpcrdma_conn *conn, const char *what)
{
	conn->worker->stats.protocol_errors++;
	REACTOR_LOG(&conn->worker->reactor, WEFT_LOG_WARNING,
	            "closing the RPC connection to %s: %s", NID_TEXT(conn->opts.nid), what);
	conn_break(conn, -EPROTO);
}

static void report(struct weft_rpcrdma_conn *conn, int status)
{
	if (conn->parting || !conn->opts.on_state)
		return;
	conn_count_callback(conn);
	conn->opts.on_state(conn, status, conn->opts.arg);
}

/* The next attempt waits for this report, so the reports keep their order. */
static void report_down(struct thread_msg *msg, struct reactor *here)
{
	struct weft_rpcrdma_conn *conn = CONTAINER_OF(msg, struct weft_rpcrdma_conn, down_msg);

	if (conn->dialled && !conn->parting) {
		conn->backoff_ms =
			MIN_OF(MAX_OF(2 * conn->backoff_ms, FIRST_BACKOFF_MS), LONGEST_BACKOFF_MS);
		reactor_start_timer(here, &conn->timer, conn->backoff_ms);
	}
	report(conn, conn->failure);
}

static void go_down(struct weft_rpcrdma_conn *conn)
{
	conn->state = CONN_DOWN;
	reactor_defer(&conn->worker->reactor, &conn->down_msg, report_down);
	requester_reset(conn, conn->parting || conn->dialled ? conn->parting : conn->failure);
	responder_reset(conn);
	conn->terms = least_terms;
	conn_retire(conn);
}

static void watch_peer(struct weft_rpcrdma_conn *conn)
{
	reactor_start_timer(&conn->worker->reactor, &conn->timer,
	                    conn->worker->engine->opts.peer_timeout_ms / TICKS_PER_TIMEOUT);
}

static void part(struct weft_rpcrdma_conn *conn, int status)
{
	if (!conn->parting)
		conn->parting = status;
	timer_stop(&conn->timer);
	if (conn->state == CONN_DOWN)
		requester_reset(conn, conn->parting);
	else
		conn_break(conn, conn->parting);
}

/* Disconnecting would discard replies that their callbacks have said have left. */
static void linger(struct weft_rpcrdma_conn *conn)
{
	conn->state = CONN_LINGERING;
	conn->parting = -ECANCELED;
	conn->epoch++;
	conn->silent_ticks = 0;
	watch_peer(conn);
}

void weft_rpcrdma_close(struct weft_rpcrdma_conn *conn)
{
	if (!conn || conn->worker->engine->is_inherited)
		return;
	conn->closed = true;
	if (!conn->dialled && conn->state == CONN_OPEN && conn->unfinished_sends)
		linger(conn);
	else
		part(conn, -ECANCELED);
	conn_retire(conn);
}

static bool rpcrdma_wind_up(struct weft_worker *worker)
{
	list_for_each (node, &rpcrdma_of(worker)->conns)
		part(CONTAINER_OF(node, struct weft_rpcrdma_conn, of_worker), -ESHUTDOWN);
	return false;
}

/* ---- Watching. A call has its deadline; this is for what the responder has begun ---- */

static bool responder_waits(const struct responder *responder)
{
	return responder->transfers || !list_empty(&responder->pulling) ||
	       !list_empty(&responder->replying);
}

/* Counting ticks, a process that was itself stopped does not blame its peer. */
static void on_timer(struct timer *timer)
{
	struct weft_rpcrdma_conn *conn = CONTAINER_OF(timer, struct weft_rpcrdma_conn, timer);

	if (conn->state == CONN_DOWN)
		conn_dial_peer(conn);
	else if (conn->state == CONN_OPEN && !responder_waits(&conn->responder))
		conn->silent_ticks = 0;
	else if (conn->silent_ticks++ < TICKS_PER_TIMEOUT)
		watch_peer(conn);
	else
		conn_break(conn, -EHOSTDOWN);
}

void conn_pump(struct weft_rpcrdma_conn *conn)
{
	if (UNLIKELY(conn->worker->shutting_down) && conn->worker->engine->is_inherited)
		return;
	responder_pump(conn);
	/* Fetching a call may have refused it. */
	replies_pump(conn);
	requester_pump(conn);
	if (conn->state == CONN_OPEN && responder_waits(&conn->responder) &&
	    !timer_running(&conn->timer))
		watch_peer(conn);
}

static void rpcrdma_buffers_available(struct weft_worker *worker)
{
	list_for_each (node, &rpcrdma_of(worker)->conns)
		conn_pump(CONTAINER_OF(node, struct weft_rpcrdma_conn, of_worker));
}

static bool rpcrdma_is_busy(const struct weft_worker *worker)
{
	list_for_each (node, &rpcrdma_of(worker)->conns) {
		const struct weft_rpcrdma_conn *conn =
			CONTAINER_OF(node, struct weft_rpcrdma_conn, of_worker);

		if (conn->requester.calls.in_use || responder_waits(&conn->responder) ||
		    conn->unfinished_sends)
			return true;
	}
	return false;
}

static void rpcrdma_worker_free(struct weft_worker *worker)
{
	list_for_each (node, &rpcrdma_of(worker)->conns)
		rpcrdma_conn_free(CONTAINER_OF(node, struct weft_rpcrdma_conn, of_worker));
	free(rpcrdma_of(worker));
}

static const struct worker_service_ops worker_ops = {
	.buffers_available = rpcrdma_buffers_available,
	.is_busy = rpcrdma_is_busy,
	.abort = rpcrdma_wind_up,
	.free = rpcrdma_worker_free,
};

struct rpcrdma_worker *rpcrdma_of(const struct weft_worker *worker)
{
	struct worker_service *service = worker_service_find(worker, &worker_ops);

	return service ? CONTAINER_OF(service, struct rpcrdma_worker, service) : NULL;
}

bool rpcrdma_attach(struct weft_worker *worker)
{
	struct rpcrdma_worker *state;

	if (rpcrdma_of(worker))
		return true;
	state = calloc(1, sizeof(*state));
	if (!state)
		return false;
	list_init(&state->conns);
	worker_service_add(worker, &state->service, &worker_ops);
	return true;
}

/* ---- Opening ---- */

struct weft_rpcrdma_conn *rpcrdma_conn_new(struct weft_worker *worker, struct qp_cq *cq,
                                           const struct weft_rpcrdma_opts *opts, bool dialled)
{
	struct weft_rpcrdma_conn *conn = malloc(sizeof(*conn));

	if (!conn)
		return NULL;
	*conn = (struct weft_rpcrdma_conn){.worker = worker,
	                                   .driver = cq->driver,
	                                   .terms = least_terms,
	                                   .dialled = dialled,
	                                   .opts = *opts,
	                                   .cq = cq};
	timer_init(&conn->timer, on_timer);
	list_append(&rpcrdma_of(worker)->conns, &conn->of_worker);
	if (requester_init(&conn->requester, dialled ? opts->credits : opts->back_credits) == 0 &&
	    responder_init(&conn->responder, dialled ? opts->back_credits : opts->credits) == 0)
		return conn;
	rpcrdma_conn_free(conn);
	return NULL;
}

static struct qp_private offer_terms(const struct weft_rpcrdma_opts *opts, bool invalidation)
{
	return terms_encode(
		(struct rdma_terms){opts->inline_bytes, opts->inline_bytes, invalidation});
}

static void agree(struct weft_rpcrdma_conn *conn, const struct qp_private *data)
{
	const struct rdma_terms theirs = terms_decode(data);

	conn->terms = (struct rdma_terms){
		.send_bytes = MIN_OF(conn->opts.inline_bytes, theirs.receive_bytes),
		.receive_bytes = MIN_OF(conn->opts.inline_bytes, theirs.send_bytes),
		.invalidation = !conn->dialled && theirs.invalidation &&
	                        conn->driver->data.commit_revoking};
}

/* Receives for every credit of both directions are posted before the connection opens. */
static struct qp_params params_for(struct weft_rpcrdma_conn *conn)
{
	const struct weft_rpcrdma_opts *opts = &conn->opts;

	return (struct qp_params){.owner = conn,
	                          .receives = opts->credits + opts->back_credits,
	                          .windows = conn->dialled ? opts->credits * CALL_SEGMENTS : 0,
	                          .private_data = offer_terms(opts, conn->terms.invalidation),
	                          .refusal = offer_terms(opts, false)};
}

static bool has_room(struct weft_worker *worker)
{
	if (worker->stats.connections < worker->engine->opts.max_connections)
		return true;
	REACTOR_LOG(&worker->reactor, WEFT_LOG_WARNING,
	            "worker %u has no room for an RPC connection; raise max_connections",
	            worker->index);
	return false;
}

static void start_opening(struct weft_rpcrdma_conn *conn)
{
	if (!conn->qp) {
		conn->failure = -ENOBUFS;
		go_down(conn);
		return;
	}
	conn->worker->stats.connections++;
	conn->state = CONN_OPENING;
	conn->silent_ticks = 0;
	watch_peer(conn);
}

void conn_dial_peer(struct weft_rpcrdma_conn *conn)
{
	struct weft_worker *worker = conn->worker;
	struct qp_params params = params_for(conn);

	params.port = (uint16_t)conn->opts.port;
	params.channel = ++rpcrdma_of(worker)->dials;
	params.windows_together = CALL_SEGMENTS;
	params.if_revocable = offer_terms(&conn->opts, true);
	worker->stats.connect_attempts++;
	conn->qp = has_room(worker)
	                   ? conn->driver->control.connect(conn->cq, conn->opts.nid, &params)
	                   : NULL;
	start_opening(conn);
}

void conn_reject_peer(struct weft_worker *worker, struct qp_cq *cq, struct qp_request *request)
{
	const struct qp_private why = terms_encode(least_terms);

	worker->stats.rejects_sent++;
	cq->driver->control.reject(cq, request, &why);
}

void conn_accept_peer(struct weft_worker *worker, struct qp_cq *cq, struct qp_request *request,
                      const struct weft_rpcrdma_opts *opts)
{
	struct weft_rpcrdma_conn *conn =
		!worker->shutting_down && !request->forbidden && has_room(worker)
			? rpcrdma_conn_new(worker, cq, opts, false)
			: NULL;

	if (!conn) {
		conn_reject_peer(worker, cq, request);
		return;
	}
	conn->opts.nid = request->from;
	conn->opts.port = request->from_port;
	agree(conn, &request->private_data);
	conn_count_callback(conn);
	if (opts->on_accept(worker, conn, &conn->opts.arg) != 0)
		weft_rpcrdma_close(conn);

	const struct qp_params params = params_for(conn);

	conn->qp = conn->closed ? NULL : cq->driver->control.accept(cq, request, &params);
	if (!conn->qp)
		conn_reject_peer(worker, cq, request);
	if (!conn->closed)
		start_opening(conn);
}

static void report_opened(struct thread_msg *msg, struct reactor *here)
{
	(void)here;
	report(CONTAINER_OF(msg, struct weft_rpcrdma_conn, opened_msg), 0);
}

static void take_established(struct weft_rpcrdma_conn *conn, const struct qp_event *event)
{
	if (conn->state != CONN_OPENING)
		return;
	if (conn->dialled)
		agree(conn, event->data);
	conn->state = CONN_OPEN;
	conn->silent_ticks = 0;
	reactor_defer(&conn->worker->reactor, &conn->opened_msg, report_opened);
}

/* ---- Events ---- */

void conn_handle(struct weft_rpcrdma_conn *conn, const struct qp_event *event)
{
	const struct qp_slot *slots = event->data;

	switch (event->type) {
	case QP_RECEIVED:
		conn_receive(conn, event->data, event->length);
		break;
	case QP_RECEIVED_SLOTS:
		for (uint32_t i = 0; i < event->length; i++)
			conn_receive(conn, slots[i].bytes, qp_slot_length(&slots[i]));
		break;
	case QP_SENT:
		conn->unfinished_sends -= event->length;
		if (conn->state == CONN_LINGERING && !conn->unfinished_sends)
			conn_break(conn, conn->parting);
		break;
	case QP_MOVED:
		conn->silent_ticks = 0;
		responder_take_moved(event);
		break;
	case QP_EXPOSED:
	case QP_REVOKED:
		requester_take_event(event);
		break;
	case QP_ESTABLISHED:
		take_established(conn, event);
		break;
	case QP_REJECTED:
		conn_break(conn, -ECONNREFUSED);
		break;
	case QP_DISCONNECTED:
		conn_break(conn, event->status);
		break;
	case QP_DRAINED:
		conn->driver->control.destroy(conn->qp);
		conn->qp = NULL;
		conn->worker->stats.connections--;
		go_down(conn);
		break;
	default:
		break;
	}
	conn_pump(conn);
}

int weft_rpcrdma_conn_info(const struct weft_rpcrdma_conn *conn, struct weft_rpcrdma_info *out)
{
	const struct weft_rpcrdma_info info = {
		.flags = conn->state == CONN_OPEN ? WEFT_RPCRDMA_OPEN : 0,
		.peer = conn->opts.nid,
		.peer_port = conn->opts.port,
		.send_inline = conn->terms.send_bytes - HEADER_PLAIN_BYTES,
		.receive_inline = conn->terms.receive_bytes - HEADER_PLAIN_BYTES,
		.credits = conn->requester.granted,
		.calls = conn->requester.calls.in_use,
		.requests = conn->responder.requests.in_use};

	return SIZED_WRITE(out, &info);
}
