/*
 * The work of an export's sync thread. The kernel reports a writeback error to only one of several
 * concurrent syncs, so this thread makes all of them. It also owns the write lease.
 */
#include "block/job.h"

#include <endian.h>

/* One sync serves all queued flushes, because it starts after all of them have arrived. */
static void flush_all(struct block_export *export, struct list *flushes)
{
	const bool is_durable = list_empty(flushes) || lease_sync(export);
	struct job *job;

	while ((job = job_pop(flushes)) != NULL) {
		if (!is_durable)
			job_thread_return(job, BLOCK_LOST);
		else if (!export_has_handle(export, job->handle)) /* an earlier sync failed */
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

void sync_thread_serve(struct list *jobs)
{
	struct block_export *const export = LIST_FIRST_OF(jobs, struct job, link)->export;
	struct list queries = {&queries, &queries};
	struct list flushes = {&flushes, &flushes};
	struct job *job;

	while ((job = job_pop(jobs)) != NULL) {
		const bool is_query = job->command == BLOCK_OPEN || job->command == BLOCK_GET_SIZE;

		list_append(is_query ? &queries : &flushes, &job->link);
	}
	flush_all(export, &flushes);
	while ((job = job_pop(&queries)) != NULL) {
		const int32_t result = serve_query(job);

		if (result == LEASE_TRY_LATER)
			list_append(jobs, &job->link);
		else
			job_thread_return(job, result);
	}
}
