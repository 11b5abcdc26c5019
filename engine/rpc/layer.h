/*
 * The RPC layer's state on one worker. The layer is built on PUT and GET. It filters the worker's
 * events, so that the application does not see those of the layer's own operations and entries.
 */
#ifndef WEFT_RPC_LAYER_H
#define WEFT_RPC_LAYER_H

#include <errno.h>

#include "engine/rpc/wire.h"
#include "engine/worker/worker.h"

/* The cookie of each of the layer's operations and entries points to one of these handlers. */
struct rpc_handler {
	void (*on_event)(struct rpc_handler *handler, const struct weft_event *event);
};

/* Tags the layer's cookies, so that an application's cookie is not taken for a handler. */
#define COOKIE_MARK (UINT64_C(0xa7) << 56)

static inline uint64_t cookie_of(const struct rpc_handler *handler)
{
	return COOKIE_MARK | (uintptr_t)handler;
}

struct rpc {
	struct worker_service service;
	struct list clients;
	struct rpc_server *server; /* NULL until a service is opened */
};

/* Look up the worker's RPC state. Returns NULL until a client or a service has been opened. */
struct rpc *rpc_of(const struct weft_worker *worker);

/* Return the worker's RPC state, which the first call creates. Returns NULL if out of memory. */
struct rpc *rpc_attach(struct weft_worker *worker);

#endif
