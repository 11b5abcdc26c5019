#include "engine/worker/service.h"

#include "engine/worker/worker.h"

void worker_service_add(struct weft_worker *worker, struct worker_service *service,
                        const struct worker_service_ops *ops)
{
	*service = (struct worker_service){.ops = ops, .next = worker->services};
	worker->services = service;
}

void engine_service_add(struct weft_engine *engine, struct engine_service *service,
                        const struct engine_service_ops *ops)
{
	*service = (struct engine_service){.ops = ops, .next = engine->services};
	while (!atomic_compare_exchange_weak(&engine->services, &service->next, service))
		continue;
}

struct worker_service *worker_service_find(const struct weft_worker *worker,
                                           const struct worker_service_ops *ops)
{
	struct worker_service *service = worker->services;

	while (service && service->ops != ops)
		service = service->next;
	return service;
}

struct engine_service *engine_service_find(const struct weft_engine *engine,
                                           const struct engine_service_ops *ops)
{
	struct engine_service *service = engine->services;

	while (service && service->ops != ops)
		service = service->next;
	return service;
}

void services_report_link_lost(struct weft_worker *worker, struct weft_process neighbour,
                               int status)
{
	FOR_EACH_SERVICE (service, worker, link_lost)
		service->ops->link_lost(worker, neighbour, status);
}
