#include "block/sync.h"

#include "block/job.h"

#include <endian.h>

/* One sync covers all of them, since it begins after they have come. */
static void flush_all(struct block_export *export, struct job_queue *flushes)
{
	const bool is_durable = STAILQ_EMPTY(flushes) || lease_sync(export);
	struct job *job;

	while ((job = job_queue_pop(flushes)) != NULL) {
		if (!is_durable)
			job_thread_return(job, BLOCK_LOST);
		else if (!export_has_handle(export,
		                            job->handle)) /* an earlier sync may have failed */
			job_thread_return(job, BLOCK_STALE);
		else
			job_thread_return(job,
			                  job->command == BLOCK_FLUSH ? lease_flushed(job) : 0);
	}
}

static int32_t report_size(struct job *job)
{
	job->reply.size = htole64(atomic_load(&job->export->size));
	return export_has_handle(job->export, job->handle) ? 0 : BLOCK_STALE;
}

static int32_t serve_query(struct job *job)
{
	if (atomic_load(&job->export->closing))
		return BLOCK_STALE;
	(void)lease_check_size(job->export);
	return job->command == BLOCK_OPEN ? lease_open(job) : report_size(job);
}

void sync_serve(struct job_queue *jobs)
{
	struct block_export *const export = STAILQ_FIRST(jobs)->export;
	struct job_queue queries = STAILQ_HEAD_INITIALIZER(queries);
	struct job_queue flushes = STAILQ_HEAD_INITIALIZER(flushes);
	struct job *job;

	while ((job = job_queue_pop(jobs)) != NULL) {
		const bool is_query = job->command == BLOCK_OPEN || job->command == BLOCK_GET_SIZE;
		struct job_queue *const queue = is_query ? &queries : &flushes;

		STAILQ_INSERT_TAIL(queue, job, link);
	}
	flush_all(export, &flushes);
	while ((job = job_queue_pop(&queries)) != NULL) {
		const int32_t result = serve_query(job);

		if (result == LEASE_TRY_LATER)
			STAILQ_INSERT_TAIL(jobs, job, link);
		else
			job_thread_return(job, result);
	}
}
