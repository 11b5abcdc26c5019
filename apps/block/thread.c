#include "block/thread.h"

#include "block/station.h"

#include <unistd.h>

#define RETRY_US 1000U

static void *run(void *arg)
{
	struct job_thread *const thread = arg;
	struct job_queue batch = STAILQ_HEAD_INITIALIZER(batch);

	for (;;) {
		if (!STAILQ_EMPTY(&batch))
			usleep(RETRY_US);
		pthread_mutex_lock(&thread->lock);
		while (thread->running && STAILQ_EMPTY(&thread->jobs) && STAILQ_EMPTY(&batch))
			pthread_cond_wait(&thread->has_work, &thread->lock);
		STAILQ_CONCAT(&batch, &thread->jobs);
		pthread_mutex_unlock(&thread->lock);
		if (STAILQ_EMPTY(&batch))
			return NULL;
		thread->serve(&batch);
	}
}

int job_thread_start(struct job_thread *thread, job_batch_fn *serve)
{
	*thread = (struct job_thread){.lock = PTHREAD_MUTEX_INITIALIZER,
	                              .has_work = PTHREAD_COND_INITIALIZER,
	                              .serve = serve,
	                              .running = true};
	STAILQ_INIT(&thread->jobs);
	const int code = pthread_create(&thread->thread, NULL, run, thread);

	if (code != 0)
		thread->running = false;
	return -code;
}

void job_thread_stop(struct job_thread *thread)
{
	if (!thread->running)
		return;
	pthread_mutex_lock(&thread->lock);
	thread->running = false;
	pthread_mutex_unlock(&thread->lock);
	pthread_cond_signal(&thread->has_work);
	pthread_join(thread->thread, NULL);
}

void job_thread_submit(struct job_thread *thread, struct job *job)
{
	pthread_mutex_lock(&thread->lock);
	STAILQ_INSERT_TAIL(&thread->jobs, job, link);
	pthread_mutex_unlock(&thread->lock);
	pthread_cond_signal(&thread->has_work);
}

void job_thread_return(struct job *job, int32_t result)
{
	struct station *const station = job->station;
	struct job_returns *const returns = &station->returns;

	job->result = result;
	pthread_mutex_lock(&returns->lock);
	STAILQ_INSERT_TAIL(&returns->jobs, job, link);
	const bool is_woken = atomic_exchange(&returns->has_jobs, true);

	pthread_mutex_unlock(&returns->lock);
	if (!is_woken)
		weft_wake(station->worker);
}

void job_returns_init(struct job_returns *returns)
{
	*returns = (struct job_returns){.lock = PTHREAD_MUTEX_INITIALIZER};
	STAILQ_INIT(&returns->jobs);
}

bool job_returns_collect(struct job_returns *returns)
{
	struct job_queue returned = STAILQ_HEAD_INITIALIZER(returned);
	struct job *job;

	if (!atomic_load(&returns->has_jobs))
		return false;
	pthread_mutex_lock(&returns->lock);
	STAILQ_CONCAT(&returned, &returns->jobs);
	atomic_store(&returns->has_jobs, false);
	pthread_mutex_unlock(&returns->lock);
	while ((job = job_queue_pop(&returned)) != NULL)
		job->next(job);
	return true;
}
