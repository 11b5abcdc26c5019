#include "engine/rpc/layer.h"

#include <stdlib.h>

#include "engine/rpc/client.h"
#include "engine/rpc/server.h"

static void take_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	const uint64_t address = event->cookie ^ COOKIE_MARK;
	struct listener *listener = (struct listener *)(uintptr_t)address;

	if (address >> 56 == 0 &&
	    (event->portal == WEFT_RPC_REQUEST_PORTAL || event->portal == WEFT_RPC_REPLY_PORTAL))
		listener->hear(listener, event);
	else
		worker->app_on_event(worker, event, arg);
}

static void lose_link(struct weft_worker *worker, struct weft_process neighbour)
{
	list_for_each (node, &rpc_of(worker)->clients)
		client_lose_link(CONTAINER_OF(node, struct weft_client, link), neighbour);
}

static bool is_busy(const struct weft_worker *worker)
{
	list_for_each (node, &rpc_of(worker)->clients)
		if (!list_empty(&CONTAINER_OF(node, struct weft_client, link)->sent))
			return true;
	return false;
}

static bool wind_up(struct weft_worker *worker)
{
	struct rpc *rpc = rpc_of(worker);
	bool left = false;

	list_for_each (node, &rpc->clients)
		left |= client_stop(CONTAINER_OF(node, struct weft_client, link));
	if (rpc->server)
		server_try_again(rpc->server);
	return left;
}

static void free_layer(struct weft_worker *worker)
{
	list_for_each (node, &rpc_of(worker)->clients)
		client_free(CONTAINER_OF(node, struct weft_client, link));
	server_free(rpc_of(worker)->server);
	free(rpc_of(worker));
}

static const struct worker_service_ops rpc_ops = {
	.link_lost = lose_link,
	.is_busy = is_busy,
	.abort = wind_up,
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
	rpc = malloc(sizeof(*rpc));
	if (!rpc)
		return NULL;
	*rpc = (struct rpc){0};
	list_init(&rpc->clients);
	worker_service_add(worker, &rpc->service, &rpc_ops);
	worker->on_event = take_event;
	return rpc;
}
