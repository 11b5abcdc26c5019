/* The RPC layer on one worker. It uses the public calls, and takes its events ahead of the host. */
#ifndef WEFT_RPC_LAYER_H
#define WEFT_RPC_LAYER_H

#include <errno.h>

#include "engine/rpc/wire.h"
#include "engine/worker/worker.h"

/* What each of its cookies points to. */
struct listener;
typedef void listener_fn(struct listener *listener, const struct weft_event *event);

struct listener {
	listener_fn *hear;
};

/* No address has these bits, and they keep a host that strays onto its portals from a crash. */
#define COOKIE_MARK (UINT64_C(0xa7) << 56)

static inline uint64_t cookie_of(const struct listener *listener)
{
	return COOKIE_MARK | (uintptr_t)listener;
}

struct rpc {
	struct worker_service service;
	struct list clients;
	struct server *server; /* once a service has been opened */
};

/* NULL until the worker has opened a client or a service. */
struct rpc *rpc_of(const struct weft_worker *worker);

/* NULL means no memory. */
struct rpc *rpc_attach(struct weft_worker *worker);

/* A callback that comes from mail stands for that mail's one event. */
static inline void rpc_count_callback(struct weft_worker *worker)
{
	worker->budget--;
}

#endif
