/* Opening and closing RPC services, and finding the workers that have one. */
#include <stdlib.h>

#include "engine/abi/sized.h"
#include "engine/rpc/server.h"

/* A slot of a directory is zero, or a service's number with one of these bits. */
#define SLOT_OPEN   (UINT64_C(1) << 32)
#define SLOT_CLOSED (UINT64_C(1) << 33)

/* The numbers of one worker's `services`, for the other workers to read. */
struct service_directory {
	struct engine_service base;
	uint32_t worker;
	_Atomic uint64_t slots[MAX_SERVICES];
};

static void free_directory(struct engine_service *service)
{
	free(CONTAINER_OF(service, struct service_directory, base));
}

static const struct engine_service_ops directory_ops = {.free = free_directory};

struct service_workers service_find_workers(const struct weft_engine *engine, uint32_t number)
{
	struct service_workers found = {0};

	for (struct engine_service *other = engine->services; other; other = other->next) {
		const struct service_directory *directory =
			CONTAINER_OF(other, struct service_directory, base);

		for (uint32_t i = 0; other->ops == &directory_ops && i < MAX_SERVICES; i++) {
			const uint64_t slot = directory->slots[i];

			found.open |= (uint64_t)(slot == (SLOT_OPEN | number)) << directory->worker;
			found.closed |= (uint64_t)(slot == (SLOT_CLOSED | number))
			                << directory->worker;
		}
	}
	return found;
}

const struct weft_service_opts *service_find(const struct rpc_server *server, uint32_t number)
{
	for (uint32_t i = 0; i < MAX_SERVICES; i++)
		if (server->services[i].service == number && server->services[i].on_request)
			return &server->services[i];
	return NULL;
}

/* The slot that the service had before, or else an unused one, or else that of a closed service. */
static uint32_t choose_slot(const struct service_directory *directory, uint32_t number)
{
	uint32_t chosen = MAX_SERVICES;

	for (uint32_t i = 0; i < MAX_SERVICES; i++) {
		if (directory->slots[i] == (SLOT_CLOSED | number) || !directory->slots[i])
			return i;
		if (directory->slots[i] & SLOT_CLOSED)
			chosen = i;
	}
	return chosen;
}

/* Return the worker's server, which the first call creates. Returns NULL if out of memory. */
static struct rpc_server *attach_server(struct weft_worker *worker)
{
	struct rpc *rpc = rpc_attach(worker);
	struct service_directory *directory;

	if (!rpc || rpc->server)
		return rpc ? rpc->server : NULL;
	directory = calloc(1, sizeof(*directory));
	rpc->server = directory ? server_new(worker) : NULL;
	if (!rpc->server) {
		free(directory);
		return NULL;
	}
	directory->worker = worker->index;
	rpc->server->directory = directory;
	engine_service_add(worker->engine, &directory->base, &directory_ops);
	return rpc->server;
}

int weft_service_open(struct weft_worker *worker, const struct weft_service_opts *given)
{
	struct weft_service_opts opts;
	struct rpc_server *server;
	uint32_t slot;
	int status = worker->shutting_down ? -ESHUTDOWN : SIZED_READ(&opts, given);

	if (status || !opts.on_request)
		return status ? status : -EINVAL;
	if (opts.reserved)
		return -E2BIG;
	server = attach_server(worker);
	if (!server)
		return -ENOMEM;
	if (service_find(server, opts.service))
		return -EEXIST;
	slot = choose_slot(server->directory, opts.service);
	status = slot == MAX_SERVICES ? -ENOSPC : server_refill(server);
	if (status)
		return status;
	if (!opts.max_length)
		opts.max_length = WEFT_MAX_MESSAGE;
	server->services[slot] = opts;
	server->directory->slots[slot] = SLOT_OPEN | opts.service;
	return weft_portal_set_lazy(worker->engine, WEFT_RPC_REQUEST_PORTAL, 1);
}

int weft_service_close(struct weft_worker *worker, uint32_t service)
{
	struct rpc_server *server = rpc_of(worker) ? rpc_of(worker)->server : NULL;
	const struct weft_service_opts *found = server ? service_find(server, service) : NULL;

	if (!found)
		return -ENOENT;

	const size_t slot = (size_t)(found - server->services);

	server->services[slot].on_request = NULL;
	server->directory->slots[slot] = SLOT_CLOSED | service;
	return 0;
}
