/* A thread for the system calls of an export that may block, and that io_uring cannot make. */
#ifndef APPS_BLOCK_THREAD_H
#define APPS_BLOCK_THREAD_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

struct job;
struct station;

STAILQ_HEAD(job_queue, job);

/**
 * Runs on the thread, with all jobs that have come. It passes each that it finishes to
 * job_thread_return(). Those that it leaves in @p jobs are offered again after a millisecond.
 */
typedef void job_batch_fn(struct job_queue *jobs);

struct job_thread {
	pthread_t thread;
	pthread_mutex_t lock; /* never held while serving */
	pthread_cond_t has_work;
	struct job_queue jobs;
	job_batch_fn *serve;
	bool running;
};

/* The jobs that threads have returned to one worker. */
struct job_returns {
	pthread_mutex_t lock;
	struct job_queue jobs;
	_Atomic bool has_jobs;
};

/** The thread inherits the caller's signal mask. Errors: those of pthread_create(). */
int job_thread_start(struct job_thread *thread, job_batch_fn *serve);

/** Call once it has no jobs. Does nothing if it was never started. */
void job_thread_stop(struct job_thread *thread);

/** Hand a job over. When it has returned, its `next` function runs on its worker. */
void job_thread_submit(struct job_thread *thread, struct job *job);

/** Set the job's `result`, and wake its worker. */
void job_thread_return(struct job *job, int32_t result);

void job_returns_init(struct job_returns *returns);

/** Continue the jobs that have returned. Returns whether there were any. */
bool job_returns_collect(struct job_returns *returns);

#endif
