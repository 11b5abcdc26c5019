/* A thread that finds the holes of files: lseek() may wait for the disk, and io_uring lacks it. */
#ifndef APPS_BLOCK_SEEKER_H
#define APPS_BLOCK_SEEKER_H

#include "block/job.h"

#include <pthread.h>

struct seeker {
	pthread_t thread;
	pthread_mutex_t lock; /* never held while seeking */
	pthread_cond_t has_work;
	struct job_queue jobs;
	bool running;
};

/* One worker's jobs there. */
struct sought {
	struct job_queue ended; /* under the seeker's lock */
	_Atomic bool has_ended;
};

/** The thread inherits the caller's signal mask. Errors: those of pthread_create(). */
int seeker_start(struct seeker *seeker);

/** Once it has no jobs. Does nothing if it was never started. */
void seeker_stop(struct seeker *seeker);

/** Hand over an EXTENTS job. Its worker is woken when it has ended. */
void seeker_take(struct job *job);

/** Reply to those that have. Returns whether there were any. */
bool seeker_collect(struct station *station);

#endif
