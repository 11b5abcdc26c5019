/* The RPC layer on one worker. It uses the public calls, and takes its events ahead of the host. */
#ifndef WEFT_RPC_LAYER_H
#define WEFT_RPC_LAYER_H

#include <errno.h>

#include "engine/core/worker.h"
#include "engine/rpc/wire.h"

/* What each of its cookies points to. */
struct listener;
typedef void listener_fn(struct listener *listener, const struct weft_event *event);

struct listener {
	listener_fn *hear;
};

struct rpc {
	struct layer layer;
	struct list clients;
	struct server *server; /* once a service has been opened */
};

static inline struct rpc *rpc_of(const struct weft_worker *worker)
{
	return worker->layer ? CONTAINER_OF(worker->layer, struct rpc, layer) : NULL;
}

/* NULL means no memory. */
struct rpc *rpc_attach(struct weft_worker *worker);

/* A callback that comes from mail stands for that mail's one event. */
static inline void rpc_count_callback(struct weft_worker *worker)
{
	worker->budget--;
}

#endif
