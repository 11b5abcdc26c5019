/* Allocates jobs, starts them round-robin across clients, and sends their replies. */
#include "block/worker.h"
#include "common/buffers.h"

#include <endian.h>
#include <stdlib.h>
#include <sys/param.h>

/*
 * Buffer limit of all workers together. It stays well below the size of the pool, which has other
 * users and doubles when it is three quarters full.
 */
#define MAX_BYTES (UINT64_C(80) << 20)
#define SHARES    8U /* one queue gets at most 1/SHARES of the slots and buffers */

void jobs_init(struct jobs *jobs, uint32_t workers)
{
	jobs->max_bytes = MAX(MAX_BYTES / workers, 2 * BLOCK_MAX_IO);
	jobs->max_client_bytes = MAX(jobs->max_bytes / SHARES, BLOCK_MAX_IO);
	list_init(&jobs->queues);
	list_init(&jobs->free_queues);
	list_init(&jobs->free_jobs);
	for (uint32_t i = 0; i < MAX_JOBS; i++) {
		list_append(&jobs->free_jobs, &jobs->all_jobs[i].link);
		list_append(&jobs->free_queues, &jobs->all_queues[i].link);
	}
}

struct job *job_create(struct block_worker *worker, struct block_export *export,
                       struct weft_request *request, const struct block_request *cmd)
{
	struct job *const job = job_pop(&worker->jobs.free_jobs);

	if (job == NULL) {
		reply_with_result(request, BLOCK_STALE);
		return NULL;
	}
	worker->jobs.count++;
	*job = (struct job){.worker = worker,
	                    .export = export,
	                    .users = worker_use_export(worker, export),
	                    .request = request,
	                    .handle = cmd->handle,
	                    .command = cmd->command,
	                    .flags = cmd->flags,
	                    .offset = cmd->offset,
	                    .length = cmd->length};
	/* A write whose data must be pulled enters the barrier later, in on_pulled(). */
	if (block_is_change(cmd->command) && request->data != NULL && !barrier_begin_change(job)) {
		job_end(job, BLOCK_STALE);
		return NULL;
	}
	return job;
}

static struct client_queue *queue_of(struct jobs *jobs, const struct job *job)
{
	const struct weft_process client = job->request->peer;
	struct client_queue *queue;

	list_for_each (node, &jobs->queues) {
		queue = CONTAINER_OF(node, struct client_queue, link);
		if (queue->client.nid.value == client.nid.value &&
		    queue->client.pid == client.pid && queue->export == job->export)
			return queue;
	}
	/* This cannot fail: there are as many client queues as jobs. */
	queue = CONTAINER_OF(list_pop(&jobs->free_queues), struct client_queue, link);
	*queue = (struct client_queue){.client = client, .export = job->export};
	list_init(&queue->waiting);
	list_prepend(&jobs->queues, &queue->link);
	return queue;
}

void job_enqueue(struct job *job, uint32_t buffer_bytes, job_fn *start)
{
	struct jobs *const jobs = &job->worker->jobs;

	job->buffer_bytes = buffer_bytes;
	job->next = start;
	job->queue = queue_of(jobs, job);
	list_append(&job->queue->waiting, &job->link);
	jobs->waiting++;
}

/* Clients may have mapped the pool before the first export was restricted, so avoid it then. */
static bool alloc_buffer(struct block_worker *worker, struct job *job)
{
	job->has_heap_buffer =
		!worker->target->has_private_pool && export_is_restricted(job->export->spec);
	if (!job->has_heap_buffer)
		return weft_buf_alloc(worker->weft_worker, job->buffer_bytes, &job->buffer) == 0;
	job->buffer = malloc(job->buffer_bytes);
	return job->buffer != NULL;
}

/*
 * Check the worker's and the client's limits, and allocate the job's buffer. The last buffer may
 * exceed a byte limit, so that small jobs cannot starve a large one.
 */
static bool reserve_resources(struct block_worker *worker, const struct client_queue *queue,
                              struct job *job)
{
	const struct jobs *const jobs = &worker->jobs;

	if (jobs->started >= JOB_SLOTS || queue->started >= JOB_SLOTS / SHARES)
		return false;
	/* If the pool is empty, WEFT_EVENT_CAN_ALLOC later wakes the worker to try again. */
	return job->buffer_bytes == 0 ||
	       (jobs->bytes < jobs->max_bytes && queue->bytes < jobs->max_client_bytes &&
	        alloc_buffer(worker, job));
}

static bool start_one(struct block_worker *worker, struct client_queue *queue)
{
	struct jobs *const jobs = &worker->jobs;

	if (list_empty(&queue->waiting))
		return false;
	struct job *const job = LIST_FIRST_OF(&queue->waiting, struct job, link);

	if (!worker->closing && !reserve_resources(worker, queue, job))
		return false;
	list_remove(&job->link);
	list_remove(&queue->link);
	list_append(&jobs->queues, &queue->link);
	jobs->waiting--;
	jobs->started++;
	jobs->bytes += pool_buffer_size(job->buffer_bytes);
	queue->started++;
	queue->bytes += pool_buffer_size(job->buffer_bytes);
	if (worker->closing)
		job_end(job, BLOCK_STALE);
	else
		job->next(job);
	return true;
}

bool jobs_start(struct block_worker *worker)
{
	struct jobs *const jobs = &worker->jobs;
	const uint32_t waiting = jobs->waiting;
	struct list *node = jobs->queues.next;

	/* A client that starts a job moves to the end of the list, so this loop visits it again. */
	while (node != &jobs->queues && jobs->waiting > 0) {
		struct list *const next = node->next;
		const bool started =
			start_one(worker, CONTAINER_OF(node, struct client_queue, link));

		node = started && next == &jobs->queues ? jobs->queues.next : next;
	}
	return jobs->waiting != waiting;
}

static void release_resources(struct jobs *jobs, const struct job *job)
{
	struct client_queue *const queue = job->queue;

	jobs->started--;
	jobs->bytes -= pool_buffer_size(job->buffer_bytes);
	queue->started--;
	queue->bytes -= pool_buffer_size(job->buffer_bytes);
	if (queue->started == 0 && list_empty(&queue->waiting)) {
		list_remove(&queue->link);
		list_prepend(&jobs->free_queues, &queue->link);
	}
}

static void release(struct job *job)
{
	struct jobs *const jobs = &job->worker->jobs;

	barrier_end_change(job);
	lease_note_end(job);
	if (job->has_heap_buffer)
		free(job->buffer);
	else if (job->buffer != NULL)
		weft_buf_free(job->worker->weft_worker, job->buffer);
	if (job->queue != NULL)
		release_resources(jobs, job);
	(*job->users)--;
	jobs->count--;
	list_prepend(&jobs->free_jobs, &job->link);
}

static void on_pulled(int status, void *arg)
{
	struct job *const job = arg;

	job->worker->jobs.in_transfer--;
	job->result = status == 0 && barrier_begin_change(job) ? 0 : BLOCK_STALE;
	job->next(job);
}

void job_pull(struct job *job, void *sink, job_fn *pulled)
{
	const struct weft_transfer all = {.size = sizeof(all),
	                                  .flags = sink == job->buffer ? WEFT_TRANSFER_IN_PLACE : 0,
	                                  .addr = sink,
	                                  .length = job->length,
	                                  .done = on_pulled,
	                                  .arg = job};
	const int rc = weft_request_pull_range(job->request, &all);

	job->next = pulled;
	job->worker->jobs.in_transfer++;
	if (rc != 0)
		on_pulled(rc, job);
}

void job_end(struct job *job, int32_t result)
{
	reply_with_result(job->request, result);
	release(job);
}

static void on_sent(int status, void *arg)
{
	struct job *const job = arg;

	(void)status;
	job->worker->jobs.in_transfer--;
	release(job);
}

static void send_bytes(struct job *job, const void *bytes, uint32_t length)
{
	job->worker->jobs.in_transfer++;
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
