/*
 * The server side of selftest RPCs. Each request is copied from its receive buffer into a job at
 * once. A request that waited on the lazy portal would hold a credit of its connection, and the
 * bulk transfers of earlier requests need those credits.
 */
#include "selftest/responder.h"

#include "common/alarm.h"
#include "selftest/pattern.h"

#include <errno.h>
#include <stdlib.h>

#define MAX_JOBS      8192U
#define BUCKET_JOBS   (MAX_JOBS / 2)
#define RESERVED_JOBS 256U /* within both limits, kept for error replies and console requests */

/* One request that is being served. */
struct st_job {
	struct st_handler handler;
	struct st_waiter waiter; /* its link also keeps an unused job on `free_jobs` */
	struct st_responder *responder;
	struct weft_process client;
	uint64_t deadline_ms;
	struct st_brw bulk; /* the bulk transfer still to do; zero once it is done */
	uint8_t *sink;
	struct st_message request;
	struct st_message reply;
	uint8_t reply_bytes[ST_MESSAGE_BYTES];
};

static bool has_room(const struct st_responder *responder, const struct st_bucket *bucket,
                     uint32_t reserve)
{
	return responder->busy + reserve < MAX_JOBS && bucket->requests + reserve < BUCKET_JOBS;
}

static void end_job(struct st_job *job)
{
	struct st_responder *const responder = job->responder;

	job->waiter.bucket->requests--;
	responder->busy--;
	list_prepend(&responder->free_jobs, &job->waiter.link);
}

static void drop_job(struct st_job *job, int status)
{
	st_count(job->responder->counters, status == -ETIMEDOUT ? ST_RPCS_EXPIRED : ST_RPCS_DROPPED,
	         1);
	end_job(job);
}

static int fetch(struct st_job *job, struct weft_op *op)
{
	struct st_responder *const responder = job->responder;

	job->sink = st_sink_alloc(&responder->queue, job->waiter.bucket, job->bulk.length);
	if (job->sink == NULL)
		return -EAGAIN;
	st_pattern_poison(job->sink, &job->bulk);
	op->addr = job->sink;
	const int rc = weft_get(responder->worker, op, NULL);

	if (rc < 0)
		st_sink_free(&responder->queue, job->waiter.bucket, &job->sink);
	return rc;
}

/* Start the job's next operation: the bulk transfer if there is one to do, else the reply. */
static int start_step(struct st_job *job, uint32_t timeout_ms)
{
	struct st_responder *const responder = job->responder;
	struct weft_op op = {
		.size = sizeof(op),
		.target = job->client,
		.portal = ST_ANSWER_PORTAL,
		.match_bits = job->request.bulk_bits,
		.cookie = st_cookie(&job->handler),
		.addr = responder->pattern,
		.length = job->bulk.length,
		.timeout_ms = timeout_ms,
	};

	if (job->bulk.direction == ST_WRITE)
		return fetch(job, &op);
	if (job->bulk.direction != ST_READ) {
		st_encode(&job->reply, job->reply_bytes);
		op.match_bits = job->request.reply_bits;
		op.addr = job->reply_bytes;
		op.length = sizeof(job->reply_bytes);
	}
	return weft_put(responder->worker, &op, NULL);
}

static bool attempt(struct st_waiter *waiter)
{
	struct st_job *const job = CONTAINER_OF(waiter, struct st_job, waiter);
	const uint64_t now = clock_ms();
	const int rc = now < job->deadline_ms ? start_step(job, (uint32_t)(job->deadline_ms - now))
	                                      : -ETIMEDOUT;

	if (rc < 0 && rc != -EAGAIN)
		drop_job(job, rc);
	return rc != -EAGAIN;
}

/* Count a finished bulk transfer. Check fetched data, and pass a test's destinations on. */
static void on_bulk_done(struct st_job *job, const struct weft_event *event)
{
	struct st_responder *const responder = job->responder;
	const bool fetched = job->bulk.direction == ST_WRITE;

	st_count(responder->counters, fetched ? ST_BULK_FETCHED : ST_BULK_PUT, event->length);
	if (!fetched)
		return;
	if (event->length != job->bulk.length ||
	    !st_pattern_check(job->sink, &job->bulk, job->request.big_endian)) {
		st_count(responder->counters, ST_RPC_ERRORS, 1);
		job->reply.status = EBADMSG;
	} else if (job->request.type == ST_ADD_TEST) {
		st_framework_add_client(responder->framework, &job->request, job->sink,
		                        &job->reply);
	}
}

static void on_step_done(struct st_handler *handler, const struct weft_event *event)
{
	struct st_job *const job = CONTAINER_OF(handler, struct st_job, handler);
	struct st_responder *const responder = job->responder;

	if (job->bulk.direction == 0) {
		if (event->status == 0)
			end_job(job);
		else
			drop_job(job, event->status);
		return;
	}
	if (event->status == 0) {
		on_bulk_done(job, event);
	} else {
		/*
		 * Reply with an error, so that a client that is still reachable need not time out.
		 */
		st_count(responder->counters, ST_RPC_ERRORS, 1);
		job->reply.status = EIO;
	}
	job->bulk = (struct st_brw){0};
	st_sink_free(&responder->queue, job->waiter.bucket, &job->sink);
	st_queue_submit(&responder->queue, &job->waiter);
	st_queue_resume(&responder->queue);
}

static struct st_job *begin_job(struct st_responder *responder, struct st_bucket *bucket,
                                struct weft_process client)
{
	struct st_job *job = LIST_POP_OF(&responder->free_jobs, struct st_job, waiter.link);

	if (job == NULL)
		job = &responder->jobs[responder->jobs_touched++];
	responder->busy++;
	bucket->requests++;
	job->handler.on_event = on_step_done;
	job->waiter = (struct st_waiter){.bucket = bucket, .attempt = attempt};
	job->responder = responder;
	job->bulk = (struct st_brw){0};
	job->client = client;
	job->deadline_ms = clock_ms() + ST_RPC_TIMEOUT_MS;
	return job;
}

static bool read_request(const struct st_recv_buf *recv_buf, const struct weft_event *event,
                         struct st_message *request)
{
	if (event->requested != ST_MESSAGE_BYTES ||
	    !st_decode(recv_buf->bytes + event->offset, request))
		return false;
	const enum st_service service = st_service_of(request->type);

	return service != ST_NO_SERVICE && service == event->match_bits &&
	       st_portal_of(service) == recv_buf->portal;
}

static bool can_serve(const struct st_brw *brw, uint32_t features)
{
	return (brw->direction == ST_READ || brw->direction == ST_WRITE) &&
	       brw->check >= ST_CHECK_NONE && brw->check <= ST_CHECK_DISCARD && brw->length > 0 &&
	       brw->length <= WEFT_MAX_MESSAGE &&
	       ((features & ST_BYTE_LENGTHS) || brw->length % ST_PAGE_BYTES == 0);
}

/* Serve a ping or brw request. Neither needs a session. */
static void serve_test(struct st_job *job)
{
	const struct st_message *const request = &job->request;

	if (request->type == ST_PING)
		job->reply.ping = request->ping;
	if (request->features & ~ST_BYTE_LENGTHS) {
		job->reply.status = EPROTO;
		return;
	}
	job->reply.features = request->features;
	if (request->type == ST_PING)
		return;
	if (!can_serve(&request->brw, request->features))
		job->reply.status = EINVAL;
	else if (!has_room(job->responder, job->waiter.bucket, RESERVED_JOBS))
		job->reply.status = EBUSY;
	else
		job->bulk = request->brw;
}

static void on_request(const struct st_recv_buf *recv_buf, const struct weft_event *event)
{
	struct st_responder *const responder = recv_buf->responder;
	struct st_bucket *const bucket = st_queue_bucket(&responder->queue, event->peer);

	if (responder->closed || !has_room(responder, bucket, 0)) {
		st_count(responder->counters, ST_RPCS_DROPPED, 1);
		return;
	}
	struct st_job *const job = begin_job(responder, bucket, event->peer);

	if (!read_request(recv_buf, event, &job->request)) {
		drop_job(job, -EPROTO);
		return;
	}
	st_count(responder->counters, ST_RPCS_RECEIVED, 1);
	job->reply = (struct st_message){
		.version = ST_VERSION,
		.type = ST_REPLY_TO(job->request.type),
		.features = ST_BYTE_LENGTHS,
		.session = ST_NO_SESSION,
	};
	if (job->request.version != ST_VERSION) {
		job->reply.status = EPROTO;
	} else if (recv_buf->portal == ST_FRAMEWORK_PORTAL) {
		job->bulk = st_framework_serve(responder->framework, &job->request, &job->reply);
	} else if (job->request.type == ST_BRW || job->request.ping.magic == ST_PING_MAGIC) {
		serve_test(job);
	} else {
		drop_job(job, -EPROTO);
		return;
	}
	st_queue_submit(&responder->queue, &job->waiter);
}

static int post_recv_buf(struct st_recv_buf *recv_buf)
{
	const struct weft_entry entry = {
		.size = sizeof(entry),
		.flags = WEFT_ENTRY_PUT | WEFT_ENTRY_TRUNCATE | WEFT_ENTRY_AUTO_UNLINK,
		.portal = recv_buf->portal,
		.ignore_bits = UINT64_MAX,
		.cookie = st_cookie(&recv_buf->handler),
		.addr = recv_buf->bytes,
		.length = sizeof(recv_buf->bytes),
		.max_size = ST_MESSAGE_BYTES,
	};

	return weft_post(recv_buf->responder->worker, &entry, NULL);
}

static void on_recv_event(struct st_handler *handler, const struct weft_event *event)
{
	struct st_recv_buf *const recv_buf = CONTAINER_OF(handler, struct st_recv_buf, handler);

	if (event->type == WEFT_EVENT_PUT_RECEIVED && event->status == 0)
		on_request(recv_buf, event);
	/*
	 * The new entry reuses the slot of the one just consumed, so this fails only at shutdown.
	 */
	if (event->flags & WEFT_EVENT_FINAL)
		post_recv_buf(recv_buf);
}

static int listen_on(struct st_responder *responder, uint32_t portal)
{
	int rc = 0;

	for (uint32_t i = 0; i < ST_RECV_BUFS && rc == 0; i++) {
		struct st_recv_buf *const recv_buf =
			&responder->recv_bufs[portal - ST_TEST_PORTAL][i];

		recv_buf->handler.on_event = on_recv_event;
		recv_buf->responder = responder;
		recv_buf->portal = portal;
		rc = post_recv_buf(recv_buf);
	}
	return rc;
}

int st_responder_init(struct st_responder *responder, struct weft_worker *worker,
                      struct st_framework *framework, struct st_counters *counters,
                      uint8_t *pattern, uint32_t max_sinks)
{
	responder->worker = worker;
	responder->framework = framework;
	responder->counters = counters;
	responder->pattern = pattern;
	responder->jobs = calloc(MAX_JOBS, sizeof(*responder->jobs));
	list_init(&responder->free_jobs);
	st_queue_init(&responder->queue, worker, max_sinks);
	const int rc = responder->jobs == NULL ? -ENOMEM : listen_on(responder, ST_TEST_PORTAL);

	return rc == 0 && framework != NULL ? listen_on(responder, ST_FRAMEWORK_PORTAL) : rc;
}

void st_responder_fini(struct st_responder *responder)
{
	free(responder->jobs);
}
