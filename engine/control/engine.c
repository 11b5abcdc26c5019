/* Building and freeing an engine, and running its workers on EAL's lcores. */

#include <stdlib.h>

#include "engine/abi/sized.h"
#include "engine/control/control.h"
#include "engine/eal/eal.h"

#define SERVE_BUDGET 256U

/* Services on workers come first, since their connections use the devices of the others. */
static void free_services(struct weft_engine *engine)
{
	for (uint32_t i = 0; i < engine->worker_count; i++)
		for (struct weft_worker *worker = engine->workers[i]; worker->services;) {
			struct worker_service *next = worker->services->next;

			worker->services->ops->free(worker);
			worker->services = next;
		}
	while (engine->services) {
		struct engine_service *next = engine->services->next;

		engine->services->ops->free(engine->services);
		engine->services = next;
	}
}

void engine_free(struct weft_engine *engine)
{
	fork_hook_remove(&control_of(engine)->fork_hook);
	free_services(engine);
	ni_monitor_close(engine);
	engine->topology.ni_count = 0;
	nis_close_unused(engine);
	for (uint32_t i = 0; i < engine->worker_count; i++)
		worker_free(engine->workers[i]);
	pool_fini(&engine->pool);
	region_table_fini(&engine->regions);
	reactor_fini(&engine->control);
	free(engine->runtime_dir);
	free(control_of(engine)->configured.peers);
	sem_destroy(&control_of(engine)->call.done);
	free(control_of(engine));
}

/*
 * In the child of a fork(), the engine has lost its descriptors, shared memory and threads. Set the
 * flags that make every call fail before it uses any of them.
 */
static void disable_after_fork(struct fork_hook *hook)
{
	struct weft_engine *engine = &CONTAINER_OF(hook, struct control_plane, fork_hook)->engine;

	engine->is_inherited = true;
	engine->stopped = true;
	engine->phase = ENGINE_CLOSING;
	control_of(engine)->thread_started = false;
	engine->topology_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	/* Mark the reactors as awake, so that signalling them writes to no descriptor. */
	reactor_disarm(&engine->control);
	for (uint32_t i = 0; i < engine->worker_count; i++) {
		struct weft_worker *worker = engine->workers[i];

		reactor_disarm(&worker->reactor);
		worker->polling = true;
		worker->shutting_down = true;
	}
}

static int build(struct weft_engine *engine, struct weft_error *error)
{
	const struct weft_engine_opts *opts = &engine->opts;
	const bool simulated = engine->environment.simulated_ns;
	/* Workers have the reactor indexes from 0 up, and the control thread has the next one. */
	int status =
		reactor_init(&engine->control, opts->workers, engine->environment.simulated_ns);

	engine->control.log = (struct log){.sink = opts->on_log, .arg = opts->log_arg};
	region_table_init(&engine->regions, opts->hugepages);
	engine->regions.private_pool = opts->flags & WEFT_ENGINE_PRIVATE_POOL;
	pool_init(&engine->pool, &engine->regions, &engine->control, opts->pool_max_bytes);
	if (status)
		return FAIL(error, status, "cannot make an engine: %s; raise ulimit -n",
		            strerror(-status));
	engine->runtime_dir = opts->runtime_dir ? strdup(opts->runtime_dir) : NULL;
	if (opts->runtime_dir && !engine->runtime_dir)
		return FAIL(error, -ENOMEM, "out of memory; free some");
	for (uint32_t i = 0; i < opts->workers && !status; i++)
		status = worker_create(engine, simulated ? ANY_NODE : eal_lcore_node(i), error);
	if (!status)
		status = nis_open(engine, error);
	if (!status)
		status = change_set_up(engine, error);
	/* The caller's strings and arrays are valid only during this call. */
	engine->opts.nids = NULL;
	engine->opts.routes = NULL;
	engine->opts.peers = NULL;
	engine->opts.runtime_dir = NULL;
	return status;
}

int engine_new(const struct weft_engine_opts *given, const struct weft_engine_opts *opts,
               const struct environment *environment, struct weft_engine **created,
               struct weft_error *error)
{
	struct control_plane *control = aligned_alloc(CACHE_LINE, sizeof(*control));
	struct weft_engine *engine;
	int status;

	if (!control)
		return FAIL(error, -ENOMEM, "out of memory; free some");
	memset(control, 0, sizeof(*control));
	engine = &control->engine;
	list_init(&control->fork_hook.link);
	engine->opts = *opts;
	(void)SIZED_READ(&engine->given, given);
	for (uint32_t i = 0; i < opts->route_count; i++)
		engine->topology.routes[engine->topology.route_count++] = opts->routes[i];
	engine->listens = opts->nid_count;
	engine->topology_lock = control->call.turn = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	engine->alias_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	list_init(&engine->aliased_conns);
	(void)sem_init(&control->call.done, 0, 0);
	engine->environment = *environment;
	status = build(engine, error);
	if (status)
		engine_free(engine);
	else
		*created = engine;
	return status;
}

int engine_start(struct weft_engine *engine, struct weft_error *error)
{
	ni_monitor_refresh(engine);
	if (engine->environment.simulated_ns)
		return 0;
	fork_hook_add(&control_of(engine)->fork_hook, disable_after_fork);
	return control_start(engine, error);
}

int weft_engine_info(const struct weft_engine *engine, struct weft_info *out)
{
	struct weft_info info = {.workers = engine->worker_count,
	                         .page_size = engine->regions.smallest_page,
	                         .pool_bytes = engine->pool.bytes,
	                         .wait_mode = engine->opts.wait_mode,
	                         .changing = control_of(engine)->change.stage != CHANGE_NONE};
	pthread_mutex_t *lock = (pthread_mutex_t *)&engine->topology_lock;
	struct qp_device_usage usage = {0};

	pthread_mutex_lock(lock);
	info.self = engine->topology.nis[0]->self;
	for (uint32_t i = 0; i < engine->topology.ni_count; i++) {
		const struct ni *ni = engine->topology.nis[i];

		if (ni->driver->control.usage)
			ni->driver->control.usage(ni->device, &usage);
	}
	pthread_mutex_unlock(lock);
	info.mailboxes = usage.mailboxes;
	info.spare_mailboxes = usage.spare_mailboxes;
	info.purgatory_mailboxes = usage.purgatory_mailboxes;
	info.callers_dropped = usage.callers_dropped;
	return SIZED_WRITE(out, &info);
}

int weft_engine_limits(const struct weft_engine *engine, struct weft_limits *out)
{
	const struct weft_engine_opts *opts = &engine->opts;
	const struct weft_limits limits = {.max_ops = opts->max_ops,
	                                   .max_peer_ops = opts->max_peer_ops,
	                                   .max_entries = opts->max_entries,
	                                   .max_connections = opts->max_connections,
	                                   .op_timeout_ms = opts->op_timeout_ms,
	                                   .peer_timeout_ms = opts->peer_timeout_ms,
	                                   .router_credits = opts->router_credits,
	                                   .pool_max_bytes = opts->pool_max_bytes,
	                                   .mailbox_max_bytes = opts->mailbox_max_bytes,
	                                   .router_max_bytes = opts->router_max_bytes,
	                                   .lazy_max_bytes = opts->lazy_max_bytes,
	                                   .max_transfer = WEFT_MAX_TRANSFER,
	                                   .max_iov = WEFT_MAX_IOV};

	return SIZED_WRITE(out, &limits);
}

struct weft_nid weft_engine_nid(const struct weft_engine *engine, uint32_t index)
{
	pthread_mutex_t *lock = (pthread_mutex_t *)&engine->topology_lock;
	struct weft_nid nid = {0};

	pthread_mutex_lock(lock);
	if (index < engine->topology.ni_count && engine->topology.nis[index]->listens)
		nid = engine->topology.nis[index]->self.nid;
	pthread_mutex_unlock(lock);
	return nid;
}

struct weft_worker *weft_engine_worker(struct weft_engine *engine, uint32_t index)
{
	return index < engine->worker_count ? engine->workers[index] : NULL;
}

void weft_engine_stop(struct weft_engine *engine)
{
	engine->stopped = true;
	engine_signal_workers(engine, SIGNAL_STOP);
}

struct launch {
	struct weft_engine *engine;
	weft_worker_fn *body;
	void *arg;
};

static int run_worker(uint32_t index, void *arg)
{
	const struct launch *launch = arg;
	struct weft_worker *worker = launch->engine->workers[index];

	if (launch->body)
		return launch->body(worker, launch->arg);
	while (weft_wait(worker, SERVE_BUDGET, WEFT_FOREVER) >= 0)
		continue;
	return 0;
}

int weft_engine_run(struct weft_engine *engine, weft_worker_fn *body, void *arg)
{
	struct launch launch = {.engine = engine, .body = body, .arg = arg};

	return engine->is_inherited ? -ESHUTDOWN
	                            : eal_run(engine->worker_count, run_worker, &launch);
}
