/* Runs a function on a worker's thread, for another thread that waits for the result. */
#ifndef APPS_COMMON_WORKER_CALL_H
#define APPS_COMMON_WORKER_CALL_H

#include <semaphore.h>
#include <stdatomic.h>
#include <stddef.h>
#include <weft/weft.h>

typedef int worker_call_fn(void *arg);

/** One worker's slot for a call. Only one thread at a time may make calls through it. */
struct worker_call {
	worker_call_fn *_Atomic body; /* NULL unless a call is waiting */
	void *arg;
	int result;
	sem_t done;
};

static inline void worker_call_init(struct worker_call *call)
{
	atomic_init(&call->body, NULL);
	sem_init(&call->done, 0, 0);
}

/** Wake @p worker, wait until its worker_call_serve() has run @p body, and return the result. */
static inline int worker_call_make(struct worker_call *call, struct weft_worker *worker,
                                   worker_call_fn *body, void *arg)
{
	call->arg = arg;
	atomic_store(&call->body, body);
	weft_wake(worker);
	while (sem_wait(&call->done) != 0)
		continue;
	return call->result;
}

/** On the worker: run the waiting call, if there is one. */
static inline void worker_call_serve(struct worker_call *call)
{
	if (atomic_load_explicit(&call->body, memory_order_relaxed) == NULL)
		return;
	worker_call_fn *const body = atomic_exchange(&call->body, NULL);

	call->result = body(call->arg);
	sem_post(&call->done);
}

#endif
