#include "engine/worker/broadcast.h"

static void finish(struct thread_msg *msg, struct reactor *here)
{
	struct broadcast *broadcast = CONTAINER_OF(msg, struct broadcast, msg);

	broadcast->done(broadcast, worker_of(here));
	worker_of(here)->engine->cross_thread_work--;
}

static void visit(struct thread_msg *msg, struct reactor *here)
{
	struct broadcast *broadcast = CONTAINER_OF(msg, struct broadcast, msg);

	broadcast->apply(broadcast, worker_of(here));
	if (here->index + 1 < worker_of(here)->engine->worker_count)
		reactor_send(here, here->index + 1, msg, visit);
	else
		reactor_send(here, broadcast->origin->index, msg, finish);
}

void broadcast_start(struct weft_worker *here, struct broadcast *broadcast)
{
	here->engine->cross_thread_work++;
	reactor_send(&here->reactor, 0, &broadcast->msg, visit);
}
