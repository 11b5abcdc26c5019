/* Passes jobs from workers to an export's helper threads, and back. */
#include "block/worker.h"

#include <unistd.h>

#define RETRY_US 1000U

static void *run(void *arg)
{
	struct job_thread *const thread = arg;
	struct list batch = {&batch, &batch};

	for (;;) {
		if (!list_empty(&batch))
			usleep(RETRY_US);
		pthread_mutex_lock(&thread->lock);
		while (thread->running && list_empty(&thread->jobs) && list_empty(&batch))
			pthread_cond_wait(&thread->has_work, &thread->lock);
		list_splice(&batch, &thread->jobs);
		pthread_mutex_unlock(&thread->lock);
		if (list_empty(&batch))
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
	list_init(&thread->jobs);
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

void job_thread_submit(struct job_thread *thread, struct job *job, job_fn *next)
{
	job->next = next;
	pthread_mutex_lock(&thread->lock);
	list_append(&thread->jobs, &job->link);
	pthread_mutex_unlock(&thread->lock);
	pthread_cond_signal(&thread->has_work);
}

void job_thread_return(struct job *job, int32_t result)
{
	struct block_worker *const worker = job->worker;
	struct job_returns *const returns = &worker->returns;

	job->result = result;
	pthread_mutex_lock(&returns->lock);
	list_append(&returns->jobs, &job->link);
	const bool is_woken = atomic_exchange(&returns->has_jobs, true);

	pthread_mutex_unlock(&returns->lock);
	if (!is_woken)
		weft_wake(worker->weft_worker);
}

bool job_returns_collect(struct job_returns *returns)
{
	struct list returned = {&returned, &returned};
	struct job *job;

	if (!atomic_load(&returns->has_jobs))
		return false;
	pthread_mutex_lock(&returns->lock);
	list_splice(&returned, &returns->jobs);
	atomic_store(&returns->has_jobs, false);
	pthread_mutex_unlock(&returns->lock);
	while ((job = job_pop(&returned)) != NULL)
		job->next(job);
	return true;
}
