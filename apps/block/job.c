#include "block/job.h"

#include "block/opening.h"
#include "block/station.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

/* The requests that the library lets a worker hold, and the replies that are on their way. */
#define MAX_JOBS (4096U + JOB_SLOTS)
/* For all workers. The pool doubles once three quarters are in use, and has other users. */
#define MAX_BYTES (UINT64_C(80) << 20)
#define SHARES    8U /* it takes this many stuck clients to hold up another */

struct account {
	TAILQ_ENTRY(account) link;
	struct weft_process client;
	struct job_queue waiting;
	uint32_t started;
	uint64_t bytes;
};

int jobs_init(struct jobs *jobs, uint32_t workers)
{
	*jobs = (struct jobs){
		.max_bytes = MAX(MAX_BYTES / workers, 2 * BLOCK_MAX_IO),
		.all_jobs = calloc(MAX_JOBS, sizeof(struct job)),
		.all_accounts = calloc(MAX_JOBS, sizeof(struct account)),
	};
	jobs->max_client_bytes = MAX(jobs->max_bytes / SHARES, BLOCK_MAX_IO);
	TAILQ_INIT(&jobs->accounts);
	TAILQ_INIT(&jobs->free_accounts);
	STAILQ_INIT(&jobs->free_jobs);
	if (jobs->all_jobs == NULL || jobs->all_accounts == NULL)
		return -ENOMEM;
	for (uint32_t i = 0; i < MAX_JOBS; i++) {
		STAILQ_INSERT_TAIL(&jobs->free_jobs, &jobs->all_jobs[i], link);
		TAILQ_INSERT_TAIL(&jobs->free_accounts, &jobs->all_accounts[i], link);
	}
	return 0;
}

void jobs_fini(struct jobs *jobs)
{
	free(jobs->all_jobs);
	free(jobs->all_accounts);
}

struct job *job_create(struct station *station, struct block_export *export,
                       struct weft_request *request, const struct block_request *asked)
{
	struct job *const job = job_queue_pop(&station->jobs.free_jobs);

	if (job == NULL) {
		request_end(request, BLOCK_STALE);
		return NULL;
	}
	station->jobs.count++;
	*job = (struct job){.station = station,
	                    .export = export,
	                    .request = request,
	                    .handle = asked->handle,
	                    .command = asked->command,
	                    .flags = asked->flags,
	                    .offset = asked->offset,
	                    .length = asked->length};
	/* A write whose data has to be pulled begins to count as a change after that. */
	if (block_is_change(asked->command) && request->data != NULL &&
	    !opening_begin_change(job)) {
		job_end(job, BLOCK_STALE);
		return NULL;
	}
	return job;
}

static struct account *account_of(struct jobs *jobs, struct weft_process client)
{
	struct account *account = TAILQ_FIRST(&jobs->accounts);

	for (; account != NULL; account = TAILQ_NEXT(account, link)) {
		if (account->client.nid.value == client.nid.value &&
		    account->client.pid == client.pid)
			return account;
	}
	/* There are as many accounts as jobs. */
	account = TAILQ_FIRST(&jobs->free_accounts);
	TAILQ_REMOVE(&jobs->free_accounts, account, link);
	*account = (struct account){.client = client};
	STAILQ_INIT(&account->waiting);
	TAILQ_INSERT_HEAD(&jobs->accounts, account, link);
	return account;
}

void job_enqueue(struct job *job, uint32_t buffer_bytes, job_fn *start)
{
	struct jobs *const jobs = &job->station->jobs;

	job->buffer_bytes = buffer_bytes;
	job->next = start;
	job->account = account_of(jobs, job->request->peer);
	STAILQ_INSERT_TAIL(&job->account->waiting, job, link);
	jobs->waiting++;
}

/* What the pool really gives up for it. */
static uint32_t cost(const struct job *job)
{
	uint32_t bytes = 4096;

	while (bytes < job->buffer_bytes)
		bytes *= 16;
	return job->buffer_bytes == 0 ? 0 : bytes;
}

/* The last buffer may overshoot a limit, so that short jobs cannot starve a long one. */
static bool take_share(struct station *station, const struct account *account, struct job *job)
{
	const struct jobs *const jobs = &station->jobs;

	if (jobs->started >= JOB_SLOTS || account->started >= JOB_SLOTS / SHARES)
		return false;
	/* If the pool refuses, WEFT_EVENT_CAN_ALLOC brings the worker back here. */
	return job->buffer_bytes == 0 ||
	       (jobs->bytes < jobs->max_bytes && account->bytes < jobs->max_client_bytes &&
	        weft_buf_alloc(station->worker, job->buffer_bytes, &job->buffer) == 0);
}

static bool start_one(struct station *station, struct account *account)
{
	struct jobs *const jobs = &station->jobs;
	struct job *const job = STAILQ_FIRST(&account->waiting);

	if (job == NULL || (!station->closing && !take_share(station, account, job)))
		return false;
	STAILQ_REMOVE_HEAD(&account->waiting, link);
	TAILQ_REMOVE(&jobs->accounts, account, link);
	TAILQ_INSERT_TAIL(&jobs->accounts, account, link);
	jobs->waiting--;
	jobs->started++;
	jobs->bytes += cost(job);
	account->started++;
	account->bytes += cost(job);
	if (station->closing)
		job_end(job, BLOCK_STALE);
	else
		job->next(job);
	return true;
}

bool jobs_start(struct station *station)
{
	struct jobs *const jobs = &station->jobs;
	const uint32_t waiting = jobs->waiting;
	struct account *account = TAILQ_FIRST(&jobs->accounts);

	/* An account that starts a job goes to the back, where this loop meets it again. */
	while (account != NULL && jobs->waiting > 0) {
		struct account *const next = TAILQ_NEXT(account, link);

		if (start_one(station, account) && next == NULL)
			account = TAILQ_FIRST(&jobs->accounts);
		else
			account = next;
	}
	return jobs->waiting != waiting;
}

static void return_share(struct jobs *jobs, const struct job *job)
{
	struct account *const account = job->account;

	jobs->started--;
	jobs->bytes -= cost(job);
	account->started--;
	account->bytes -= cost(job);
	if (account->started == 0 && STAILQ_EMPTY(&account->waiting)) {
		TAILQ_REMOVE(&jobs->accounts, account, link);
		TAILQ_INSERT_HEAD(&jobs->free_accounts, account, link);
	}
}

static void release(struct job *job)
{
	struct jobs *const jobs = &job->station->jobs;

	opening_end_change(job);
	lease_note_end(job);
	if (job->buffer != NULL)
		weft_buf_free(job->station->worker, job->buffer);
	if (job->account != NULL)
		return_share(jobs, job);
	jobs->count--;
	STAILQ_INSERT_HEAD(&jobs->free_jobs, job, link);
}

static void on_pulled(int status, void *arg)
{
	struct job *const job = arg;

	job->station->jobs.lent--;
	job->result = status == 0 && opening_begin_change(job) ? 0 : BLOCK_STALE;
	job->next(job);
}

void job_pull(struct job *job, void *sink, job_fn *pulled)
{
	const int rc = sink == job->buffer
	                       ? weft_request_pull_in_place(job->request, sink, job->length,
	                                                    on_pulled, job)
	                       : weft_request_pull(job->request, sink, job->length, on_pulled, job);

	job->next = pulled;
	job->station->jobs.lent++;
	if (rc != 0)
		on_pulled(rc, job);
}

void job_end(struct job *job, int32_t result)
{
	request_end(job->request, result);
	release(job);
}

static void on_sent(int status, void *arg)
{
	struct job *const job = arg;

	(void)status;
	job->station->jobs.lent--;
	release(job);
}

static void send_bytes(struct job *job, const void *bytes, uint32_t length)
{
	job->station->jobs.lent++;
	weft_request_reply(job->request, 0, bytes, length, on_sent, job);
}

void job_send(struct job *job)
{
	if (job->result != 0)
		job_end(job, job->result);
	else if (job->command == BLOCK_OPEN)
		send_bytes(job, &job->reply.opened, sizeof(job->reply.opened));
	else if (job->command == BLOCK_GET_SIZE)
		send_bytes(job, &job->reply.size, sizeof(job->reply.size));
	else
		send_bytes(job, job->buffer, job->done);
}

void job_enqueue_extents(struct job *job, job_fn *start)
{
	const uint32_t each = sizeof(struct block_extent);

	job_enqueue(job, MIN(job->request->reply_room / each, JOB_MAX_EXTENTS) * each, start);
}

bool job_add_extent(struct job *job, uint64_t length, bool is_hole)
{
	struct block_extent *const extents = job->buffer;

	extents[job->done / sizeof(*extents)] = (struct block_extent){
		.length = htole32((uint32_t)length), .flags = htole32(is_hole ? BLOCK_HOLE : 0)};
	job->done += (uint32_t)sizeof(*extents);
	return job->done < job->buffer_bytes;
}
