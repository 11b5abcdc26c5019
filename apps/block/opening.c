/*
 * Changes are counted by the parity of their export's era. An era gives way to the next when the
 * one before it has no change left, so two eras later all that came earlier have ended.
 */
#include "block/opening.h"

#include "block/station.h"

static void wake_others(const struct station *station)
{
	const struct block_target *const target = station->target;

	for (uint32_t i = 0; i < target->station_count; i++) {
		if (&target->stations[i] != station)
			weft_wake(target->stations[i].worker);
	}
}

bool opening_begin_change(struct job *job)
{
	struct block_export *const export = job->export;

	job->era = atomic_load(&export->era);
	job->is_change = true;
	/* Counted first: whoever takes the right to write away then either sees it, or is seen. */
	atomic_fetch_add(&export->changes[job->era % 2], 1);
	return job->handle == atomic_load(&export->write_handle);
}

void opening_end_change(struct job *job)
{
	struct block_export *const export = job->export;

	if (job->is_change && atomic_fetch_sub(&export->changes[job->era % 2], 1) == 1 &&
	    atomic_load(&export->openings) > 0)
		wake_others(job->station);
	job->is_change = false;
}

bool opening_has_changes(const struct block_export *export)
{
	return atomic_load(&export->changes[0]) > 0 || atomic_load(&export->changes[1]) > 0;
}

void opening_begin(struct job *job)
{
	atomic_fetch_add(&job->export->openings, 1);
	job->era = atomic_load(&job->export->era);
	STAILQ_INSERT_TAIL(&job->station->opening, job, link);
}

static bool has_waited(const struct job *job)
{
	struct block_export *const export = job->export;
	uint32_t era = atomic_load(&export->era);

	while (era - job->era < 2) {
		if (atomic_load(&export->changes[(era + 1) % 2]) > 0 &&
		    era == atomic_load(&export->era))
			return false;
		if (atomic_compare_exchange_strong(&export->era, &era, era + 1)) {
			era++;
			if (atomic_load(&export->openings) > 1)
				wake_others(job->station);
		}
	}
	return true;
}

bool opening_work(struct station *station)
{
	struct job_queue waiting = STAILQ_HEAD_INITIALIZER(waiting);
	bool busy = false;

	STAILQ_CONCAT(&waiting, &station->opening);
	for (struct job *job; (job = job_queue_pop(&waiting)) != NULL;) {
		if (!has_waited(job)) {
			STAILQ_INSERT_TAIL(&station->opening, job, link);
			continue;
		}
		atomic_fetch_sub(&job->export->openings, 1);
		job->next(job);
		busy = true;
	}
	return busy;
}
