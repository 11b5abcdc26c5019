/* The hooks that attach the RPC layer to a worker: its event filter, link loss and shutdown. */
#include "engine/rpc/layer.h"

#include <stdlib.h>

#include "engine/rpc/client.h"
#include "engine/rpc/server.h"

static void filter_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	const uint64_t address = event->cookie ^ COOKIE_MARK;
	struct rpc_handler *handler = (struct rpc_handler *)(uintptr_t)address;

	if (address >> 56 == 0 &&
	    (event->portal == WEFT_RPC_REQUEST_PORTAL || event->portal == WEFT_RPC_REPLY_PORTAL))
		handler->on_event(handler, event);
	else
		worker->app_on_event(worker, event, arg);
}

static void on_link_lost(struct weft_worker *worker, struct weft_process neighbour, int status)
{
	list_for_each (node, &rpc_of(worker)->clients)
		client_lose_link(CONTAINER_OF(node, struct weft_client, link), neighbour, status);
}

static void on_signal(struct weft_worker *worker)
{
	struct rpc_server *server = rpc_of(worker)->server;

	if (!server)
		return;
	server_start_posted(server);
	server_replace_busy_buffers(server);
}

static bool is_busy(const struct weft_worker *worker)
{
	list_for_each (node, &rpc_of(worker)->clients)
		if (client_is_busy(CONTAINER_OF(node, struct weft_client, link)))
			return true;
	return false;
}

static bool abort_all(struct weft_worker *worker)
{
	struct rpc *rpc = rpc_of(worker);
	bool unfinished = false;

	list_for_each (node, &rpc->clients)
		unfinished |= client_stop(CONTAINER_OF(node, struct weft_client, link));
	if (rpc->server) {
		server_start_posted(rpc->server);
		server_retry_transfers(rpc->server);
	}
	return unfinished;
}

static void free_layer(struct weft_worker *worker)
{
	struct rpc *rpc = rpc_of(worker);

	list_for_each (node, &rpc->clients)
		client_free(CONTAINER_OF(node, struct weft_client, link));
	server_free(rpc->server);
	free(rpc);
}

static const struct worker_service_ops rpc_ops = {
	.link_lost = on_link_lost,
	.signalled = on_signal,
	.is_busy = is_busy,
	.abort = abort_all,
	.free = free_layer,
};

struct rpc *rpc_of(const struct weft_worker *worker)
{
	struct worker_service *service = worker_service_find(worker, &rpc_ops);

	return service ? CONTAINER_OF(service, struct rpc, service) : NULL;
}

struct rpc *rpc_attach(struct weft_worker *worker)
{
	struct rpc *rpc = rpc_of(worker);

	if (rpc)
		return rpc;
	rpc = calloc(1, sizeof(*rpc));
	if (!rpc)
		return NULL;
	list_init(&rpc->clients);
	worker_service_add(worker, &rpc->service, &rpc_ops);
	worker->on_event = filter_event;
	return rpc;
}
