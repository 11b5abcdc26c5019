/*
 * The hooks by which services (RPC, RPC-over-RDMA, the control socket) attach to an engine. A
 * service embeds one of the two structs below in its own state. Every hook but free() is optional.
 */
#ifndef WEFT_WORKER_SERVICE_H
#define WEFT_WORKER_SERVICE_H

#include <stdbool.h>

#include <weft/weft.h>

/* Called on the worker's thread. */
struct worker_service_ops {
	/*
	 * Messages to or from @p neighbour may have been lost. @p status says why a connection has
	 * closed, and is zero for any other cause.
	 */
	void (*link_lost)(struct weft_worker *worker, struct weft_process neighbour, int status);
	/* Some thread has sent SIGNAL_SERVICES to the worker. */
	void (*signalled)(struct weft_worker *worker);
	/* The pool has free buffers again after an allocation failed. */
	void (*buffers_available)(struct weft_worker *worker);
	/* Whether weft_engine_destroy() should use its grace period to wait for this service. */
	bool (*is_busy)(const struct weft_worker *worker);
	/* Cancel all work. Called again and again until it returns false, for nothing left. */
	bool (*abort)(struct weft_worker *worker);
	void (*free)(struct weft_worker *worker);
};

struct worker_service {
	const struct worker_service_ops *ops;
	struct worker_service *next;
};

struct engine_service {
	const struct engine_service_ops *ops;
	struct engine_service *next;
};

struct engine_service_ops {
	/* On the control thread: every worker has applied a change of the topology. */
	void (*change_done)(struct engine_service *service);
	/* On the control thread: a memory region has been released. */
	void (*regions_changed)(struct engine_service *service);
	/* weft_engine_destroy() has been called, and the control thread still runs. */
	void (*close)(struct engine_service *service);
	/* The control thread has exited. Stop accepting connections. */
	void (*stop_listening)(struct engine_service *service);
	void (*free)(struct engine_service *service);
};

/* Register @p service for the rest of the worker's life. Call on the worker's thread. */
void worker_service_add(struct weft_worker *worker, struct worker_service *service,
                        const struct worker_service_ops *ops);
/* Register @p service for the rest of the engine's life. Any thread may call this. */
void engine_service_add(struct weft_engine *engine, struct engine_service *service,
                        const struct engine_service_ops *ops);
/* Each returns the service that was registered with @p ops, or NULL. */
struct worker_service *worker_service_find(const struct weft_worker *worker,
                                           const struct worker_service_ops *ops);
struct engine_service *engine_service_find(const struct weft_engine *engine,
                                           const struct engine_service_ops *ops);

/* Call the link_lost() hook of each of the worker's services. */
void services_report_link_lost(struct weft_worker *worker, struct weft_process neighbour,
                               int status);

/* Loop over the services of a worker or of an engine that implement @p hook. */
/* NOLINTBEGIN(bugprone-macro-parentheses): it declares @p service */
#define FOR_EACH_SERVICE(service, owner, hook)                                                     \
	for (__typeof__(&*(owner)->services) service = (owner)->services; service;                 \
	     service = service->next)                                                              \
		if (service->ops->hook)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
