/*
 * A request leaves its inbox at once, for a job. It must never stay on the lazy portal for long:
 * there it holds a credit of its connection, which the bulk of earlier requests needs.
 */
#include "selftest/responder.h"

#include "common/alarm.h"
#include "selftest/pattern.h"

#include <errno.h>
#include <stdlib.h>

#define MAX_JOBS      8192U
#define LANE_JOBS     (MAX_JOBS / 2)
#define RESERVED_JOBS 256U /* of either number, for refusals and the console */

struct st_job {
	struct st_handler handler;
	struct st_turn turn;
	struct st_job *next_free;
	const struct st_inbox *inbox;
	struct weft_process client;
	uint64_t deadline_ms;
	struct st_brw bulk; /* zero once it has moved */
	uint8_t *sink;
	struct st_message request;
	struct st_message reply;
	uint8_t reply_bytes[ST_MESSAGE_BYTES];
};

static bool has_room(const struct st_responder *responder, const struct st_lane *lane,
                     uint32_t reserve)
{
	return responder->busy + reserve < MAX_JOBS && lane->requests + reserve < LANE_JOBS;
}

static void end_job(struct st_job *job)
{
	struct st_responder *const responder = job->inbox->responder;

	job->turn.lane->requests--;
	responder->busy--;
	job->next_free = responder->free_jobs;
	responder->free_jobs = job;
}

static void abandon(struct st_job *job, int status)
{
	st_count(job->inbox->responder->counters,
	         status == -ETIMEDOUT ? ST_RPCS_EXPIRED : ST_RPCS_DROPPED, 1);
	end_job(job);
}

static int fetch(struct st_job *job, struct weft_op *op)
{
	struct st_responder *const responder = job->inbox->responder;

	job->sink = st_sink_alloc(&responder->queue, job->turn.lane, job->bulk.length);
	if (job->sink == NULL)
		return -EAGAIN;
	st_pattern_spoil(job->sink, &job->bulk);
	op->addr = job->sink;
	const int rc = weft_get(responder->worker, op, NULL);

	if (rc < 0)
		st_sink_free(&responder->queue, job->turn.lane, &job->sink);
	return rc;
}

static int start_step(struct st_job *job, uint32_t timeout_ms)
{
	struct st_responder *const responder = job->inbox->responder;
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

static bool attempt(struct st_turn *turn)
{
	struct st_job *const job = OWNER_OF(turn, struct st_job, turn);
	const uint64_t now = clock_ms();
	const int rc = now < job->deadline_ms ? start_step(job, (uint32_t)(job->deadline_ms - now))
	                                      : -ETIMEDOUT;

	if (rc < 0 && rc != -EAGAIN)
		abandon(job, rc);
	return rc != -EAGAIN;
}

static void judge_bulk(struct st_job *job, const struct weft_event *event)
{
	const struct st_inbox *const inbox = job->inbox;
	const bool fetched = job->bulk.direction == ST_WRITE;

	st_count(inbox->responder->counters, fetched ? ST_BULK_FETCHED : ST_BULK_PUT,
	         event->length);
	if (!fetched)
		return;
	if (event->length != job->bulk.length ||
	    !st_pattern_holds(job->sink, &job->bulk, job->request.big_endian)) {
		st_count(inbox->responder->counters, ST_RPC_ERRORS, 1);
		job->reply.status = EBADMSG;
	} else if (inbox->ops->fetched != NULL) {
		inbox->ops->fetched(inbox->arg, &job->request, job->sink, event->length,
		                    &job->reply);
	}
}

static void take_step_end(struct st_handler *handler, const struct weft_event *event)
{
	struct st_job *const job = OWNER_OF(handler, struct st_job, handler);
	struct st_responder *const responder = job->inbox->responder;

	if (job->bulk.direction == 0) {
		if (event->status == 0)
			end_job(job);
		else
			abandon(job, event->status);
		return;
	}
	if (event->status == 0) {
		judge_bulk(job, event);
	} else {
		/* If the client can still be reached, this spares it the wait for its deadline. */
		st_count(responder->counters, ST_RPC_ERRORS, 1);
		job->reply.status = EIO;
	}
	job->bulk = (struct st_brw){0};
	st_sink_free(&responder->queue, job->turn.lane, &job->sink);
	st_queue_submit(&responder->queue, &job->turn);
	st_queue_resume(&responder->queue);
}

static struct st_job *begin_job(const struct st_inbox *inbox, struct st_lane *lane,
                                struct weft_process client)
{
	struct st_responder *const responder = inbox->responder;
	struct st_job *job = responder->free_jobs;

	if (job != NULL)
		responder->free_jobs = job->next_free;
	else
		job = &responder->jobs[responder->jobs_touched++];
	responder->busy++;
	lane->requests++;
	job->handler.take = take_step_end;
	job->turn = (struct st_turn){.lane = lane, .attempt = attempt};
	job->inbox = inbox;
	job->client = client;
	job->deadline_ms = clock_ms() + ST_RPC_TIMEOUT_MS;
	return job;
}

static bool read_request(const struct st_inbox *inbox, const struct weft_event *event,
                         struct st_message *request)
{
	if (event->requested != ST_MESSAGE_BYTES ||
	    !st_decode(inbox->bytes + event->offset, request))
		return false;
	const enum st_service service = st_service_of(request->type);

	return service != ST_NO_SERVICE && service == event->match_bits &&
	       st_portal_of(service) == inbox->portal;
}

static void take_request(const struct st_inbox *inbox, const struct weft_event *event)
{
	struct st_responder *const responder = inbox->responder;
	struct st_lane *const lane = st_queue_lane(&responder->queue, event->peer);
	struct st_job *const job = !responder->closed && has_room(responder, lane, 0)
	                                   ? begin_job(inbox, lane, event->peer)
	                                   : NULL;
	struct st_plan plan = {0};

	if (job == NULL) {
		st_count(responder->counters, ST_RPCS_DROPPED, 1);
		return;
	}
	if (!read_request(inbox, event, &job->request)) {
		abandon(job, -EPROTO);
		return;
	}
	st_count(responder->counters, ST_RPCS_RECEIVED, 1);
	job->reply = (struct st_message){
		.version = ST_VERSION,
		.type = ST_REPLY_TO(job->request.type),
		.features = ST_BYTE_LENGTHS,
		.session = ST_NO_SESSION,
	};
	if (job->request.version != ST_VERSION)
		job->reply.status = EPROTO;
	else
		plan = inbox->ops->begin(inbox->arg, &job->request, &job->reply);
	if (plan.bulk.direction != 0 && inbox->portal == ST_TEST_PORTAL &&
	    !has_room(responder, lane, RESERVED_JOBS)) {
		job->reply.status = EBUSY;
		plan.bulk = (struct st_brw){0};
	}
	job->bulk = plan.bulk;
	if (plan.silence)
		abandon(job, -EPROTO);
	else
		st_queue_submit(&responder->queue, &job->turn);
}

static int post_inbox(struct st_inbox *inbox)
{
	const struct weft_entry entry = {
		.size = sizeof(entry),
		.flags = WEFT_ENTRY_PUT | WEFT_ENTRY_TRUNCATE | WEFT_ENTRY_AUTO_UNLINK,
		.portal = inbox->portal,
		.ignore_bits = UINT64_MAX,
		.cookie = st_cookie(&inbox->handler),
		.addr = inbox->bytes,
		.length = sizeof(inbox->bytes),
		.max_size = ST_MESSAGE_BYTES,
	};

	return weft_post(inbox->responder->worker, &entry, NULL);
}

static void take_inbox_event(struct st_handler *handler, const struct weft_event *event)
{
	struct st_inbox *const inbox = OWNER_OF(handler, struct st_inbox, handler);

	if (event->type == WEFT_EVENT_PUT_RECEIVED && event->status == 0)
		take_request(inbox, event);
	/* This takes the place of the entry that has just ended, so it fails only at shutdown. */
	if (event->flags & WEFT_EVENT_FINAL)
		post_inbox(inbox);
}

int st_responder_listen(struct st_responder *responder, uint32_t portal,
                        const struct st_service_ops *ops, void *arg)
{
	int rc = 0;

	for (uint32_t i = 0; i < ST_INBOXES && rc == 0; i++) {
		struct st_inbox *const inbox = &responder->inboxes[portal - ST_TEST_PORTAL][i];

		inbox->handler.take = take_inbox_event;
		inbox->responder = responder;
		inbox->portal = portal;
		inbox->ops = ops;
		inbox->arg = arg;
		rc = post_inbox(inbox);
	}
	return rc;
}

int st_responder_init(struct st_responder *responder, struct weft_worker *worker,
                      struct st_counters *counters, uint8_t *pattern, uint32_t max_sinks)
{
	responder->worker = worker;
	responder->counters = counters;
	responder->pattern = pattern;
	responder->jobs = calloc(MAX_JOBS, sizeof(*responder->jobs));
	st_queue_init(&responder->queue, worker, max_sinks);
	return responder->jobs == NULL ? -ENOMEM : 0;
}

void st_responder_fini(struct st_responder *responder)
{
	free(responder->jobs);
}
