#include "block/seeker.h"

#include "block/station.h"

#include <errno.h>
#include <sys/param.h>
#include <unistd.h>

/* Where a hole, or data, that may start at @p from ends; negative on failure. */
static off_t run_end(int fd, off_t from, bool is_hole)
{
	const off_t to = lseek(fd, from, is_hole ? SEEK_DATA : SEEK_HOLE);

	if (to >= 0 || errno != ENXIO)
		return to;
	/* No more data; but what has been cut off the file is no hole. */
	const off_t size = lseek(fd, 0, SEEK_END);

	return is_hole && size > from ? size : -1;
}

static void list_extents(struct job *job)
{
	const off_t end = (off_t)(job->offset + job->length);
	off_t from = (off_t)job->offset;
	bool has_room = true;

	/* Counted, since a file that changes meanwhile can give runs of no length. */
	for (uint32_t i = 0; i <= JOB_MAX_EXTENTS && from < end && has_room; i++) {
		const bool is_hole = i % 2 == 0;
		const off_t found = run_end(job->export->fd, from, is_hole);
		const off_t to = MIN(found, end);

		if (to < from) {
			job->broken = true;
			return;
		}
		if (to > from)
			has_room = job_add_extent(job, (uint64_t)(to - from), is_hole);
		from = to;
	}
	if (job->done == 0)
		job_add_extent(job, job->length, false);
}

static void *run(void *arg)
{
	struct seeker *const seeker = arg;

	pthread_mutex_lock(&seeker->lock);
	while (seeker->running) {
		struct job *const job = job_queue_pop(&seeker->jobs);

		if (job == NULL) {
			pthread_cond_wait(&seeker->has_work, &seeker->lock);
			continue;
		}
		struct station *const station = job->station;

		pthread_mutex_unlock(&seeker->lock);
		list_extents(job);
		pthread_mutex_lock(&seeker->lock);
		STAILQ_INSERT_TAIL(&station->sought.ended, job, link);
		atomic_store(&station->sought.has_ended, true);
		pthread_mutex_unlock(&seeker->lock);
		weft_wake(station->worker);
		pthread_mutex_lock(&seeker->lock);
	}
	pthread_mutex_unlock(&seeker->lock);
	return NULL;
}

int seeker_start(struct seeker *seeker)
{
	*seeker = (struct seeker){.lock = PTHREAD_MUTEX_INITIALIZER,
	                          .has_work = PTHREAD_COND_INITIALIZER,
	                          .running = true};
	STAILQ_INIT(&seeker->jobs);
	const int code = pthread_create(&seeker->thread, NULL, run, seeker);

	if (code != 0)
		seeker->running = false;
	return -code;
}

void seeker_stop(struct seeker *seeker)
{
	if (!seeker->running)
		return;
	pthread_mutex_lock(&seeker->lock);
	seeker->running = false;
	pthread_mutex_unlock(&seeker->lock);
	pthread_cond_signal(&seeker->has_work);
	pthread_join(seeker->thread, NULL);
}

void seeker_take(struct job *job)
{
	struct seeker *const seeker = &job->station->target->seeker;

	pthread_mutex_lock(&seeker->lock);
	STAILQ_INSERT_TAIL(&seeker->jobs, job, link);
	pthread_mutex_unlock(&seeker->lock);
	pthread_cond_signal(&seeker->has_work);
}

bool seeker_collect(struct station *station)
{
	struct seeker *const seeker = &station->target->seeker;
	struct job_queue ended = STAILQ_HEAD_INITIALIZER(ended);
	struct job *job;

	if (!atomic_load(&station->sought.has_ended))
		return false;
	pthread_mutex_lock(&seeker->lock);
	STAILQ_CONCAT(&ended, &station->sought.ended);
	atomic_store(&station->sought.has_ended, false);
	pthread_mutex_unlock(&seeker->lock);
	while ((job = job_queue_pop(&ended)) != NULL) {
		if (job->broken)
			job_end(job, BLOCK_IO_ERROR);
		else
			job_send(job);
	}
	return true;
}
