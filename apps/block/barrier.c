/*
 * The OPEN barrier: an OPEN is answered only when all changes that arrived before it have
 * completed, on every worker. Otherwise a dead gateway's write could overwrite its successor's.
 *
 * As in SRCU, changes are counted in two counters, selected by the parity of the export's epoch.
 * The epoch advances when the previous epoch's counter is zero. So after two advances, all earlier
 * changes have completed.
 */
#include "block/worker.h"

static void wake_other_workers(const struct block_worker *worker)
{
	const struct block_target *const target = worker->target;

	for (uint32_t i = 0; i < target->worker_count; i++) {
		if (&target->workers[i] != worker)
			weft_wake(target->workers[i].weft_worker);
	}
}

bool barrier_begin_change(struct job *job)
{
	struct block_export *const export = job->export;

	job->epoch = atomic_load(&export->epoch);
	job->is_change = true;
	/*
	 * Count before checking the handle. A thread that revokes the handle then either sees this
	 * change in the counter, or this change sees that the handle is revoked.
	 */
	atomic_fetch_add(&export->changes[job->epoch % 2], 1);
	return job->handle == atomic_load(&export->write_handle);
}

void barrier_end_change(struct job *job)
{
	struct block_export *const export = job->export;

	if (job->is_change && atomic_fetch_sub(&export->changes[job->epoch % 2], 1) == 1 &&
	    atomic_load(&export->waiting_opens) > 0)
		wake_other_workers(job->worker);
	job->is_change = false;
}

bool barrier_has_changes(const struct block_export *export)
{
	return atomic_load(&export->changes[0]) > 0 || atomic_load(&export->changes[1]) > 0;
}

void barrier_wait(struct job *job, job_fn *next)
{
	job->next = next;
	atomic_fetch_add(&job->export->waiting_opens, 1);
	job->epoch = atomic_load(&job->export->epoch);
	list_append(&job->worker->waiting_opens, &job->link);
}

static bool earlier_changes_are_done(const struct job *job)
{
	struct block_export *const export = job->export;
	uint32_t epoch = atomic_load(&export->epoch);

	while (epoch - job->epoch < 2) {
		if (atomic_load(&export->changes[(epoch + 1) % 2]) > 0 &&
		    epoch == atomic_load(&export->epoch))
			return false;
		if (atomic_compare_exchange_strong(&export->epoch, &epoch, epoch + 1)) {
			epoch++;
			if (atomic_load(&export->waiting_opens) > 1)
				wake_other_workers(job->worker);
		}
	}
	return true;
}

bool barrier_poll(struct block_worker *worker)
{
	bool busy = false;

	list_for_each (node, &worker->waiting_opens) {
		struct job *const job = CONTAINER_OF(node, struct job, link);

		if (!earlier_changes_are_done(job))
			continue;
		list_remove(node);
		atomic_fetch_sub(&job->export->waiting_opens, 1);
		job->next(job);
		busy = true;
	}
	return busy;
}
