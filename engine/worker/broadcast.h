/*
 * Running a function on every worker. A broadcast visits the workers in index order, so all of them
 * apply all broadcasts in the same order.
 */
#ifndef WEFT_WORKER_BROADCAST_H
#define WEFT_WORKER_BROADCAST_H

#include "engine/worker/worker.h"

struct broadcast;
typedef void broadcast_fn(struct broadcast *broadcast, struct weft_worker *here);

struct broadcast {
	broadcast_fn *apply; /* runs on each worker */
	broadcast_fn *done;  /* then runs on `origin`, and may free the broadcast */
	struct weft_worker *origin;
	struct thread_msg msg;
};

/* Start @p broadcast, whose first three fields are set. @p here is the calling thread's worker. */
void broadcast_start(struct weft_worker *here, struct broadcast *broadcast);

#endif
