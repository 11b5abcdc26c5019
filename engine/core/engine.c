/* Making an engine, and running its workers. */
#include "engine/core/engine.h"

#include <stdlib.h>

#include "engine/admin/admin.h"
#include "engine/config/check.h"
#include "engine/core/options.h"
#include "engine/core/sized.h"
#include "engine/core/worker.h"
#include "engine/eal/eal.h"

#define SERVE_BUDGET 256U

void engine_free(struct weft_engine *engine)
{
	fork_hook_remove(&engine->fork_hook);
	rpcrdma_free(engine);
	admin_free(engine);
	ni_monitor_close(engine);
	engine->topology.iface_count = 0;
	nets_close_unused(engine);
	for (uint32_t i = 0; i < engine->worker_count; i++)
		worker_free(engine->workers[i]);
	pool_fini(&engine->pool);
	region_table_fini(&engine->regions);
	reactor_fini(&engine->control);
	free(engine->runtime_dir);
	free(engine->roster.peers);
	sem_destroy(&engine->call.done);
	free(engine);
}

/*
 * In the child of a fork, the engine has lost its descriptors, its shared memory and its other
 * threads. Make every call fail before it reaches for them.
 */
static void inherit(struct fork_hook *hook)
{
	struct weft_engine *engine = CONTAINER_OF(hook, struct weft_engine, fork_hook);

	engine->is_inherited = true;
	engine->stopped = true;
	engine->phase = ENGINE_CLOSING;
	engine->control_started = false;
	engine->topology_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	/* A signal to a reactor that is awake writes to no descriptor. */
	reactor_disarm(&engine->control);
	for (uint32_t i = 0; i < engine->worker_count; i++) {
		struct weft_worker *worker = engine->workers[i];

		reactor_disarm(&worker->reactor);
		worker->polling = true;
		worker->refusing = true;
		worker->last_path = NULL;
		worker->sent.burst = (struct burst){0};
	}
}

static int build(struct weft_engine *engine, struct weft_error *error)
{
	const struct weft_engine_opts *opts = &engine->opts;
	const bool simulated = engine->environment.simulated_ns;
	/* Workers are the reactors from 0 up. */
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
		status = nets_open(engine, error);
	if (!status)
		status = change_set_up(engine, error);
	if (!status && (opts->flags & WEFT_ENGINE_CONTROL))
		status = admin_open(engine, error);
	/* The caller's strings and arrays were lent for this call only. */
	engine->opts.nids = NULL;
	engine->opts.routes = NULL;
	engine->opts.peers = NULL;
	engine->opts.runtime_dir = NULL;
	if (!status)
		ni_monitor_refresh(engine);
	if (status || simulated)
		return status;
	status = control_start(engine);
	if (status)
		return FAIL(error, status, "cannot start a thread: %s; raise ulimit -u",
		            strerror(-status));
	admin_publish(engine);
	fork_hook_add(&engine->fork_hook, inherit);
	return 0;
}

static int create(const struct weft_engine_opts *given, const struct weft_engine_opts *opts,
                  const struct environment *environment, struct weft_engine **created,
                  struct weft_error *error)
{
	struct weft_engine *engine = aligned_alloc(CACHE_LINE, sizeof(*engine));
	int status;

	if (!engine)
		return FAIL(error, -ENOMEM, "out of memory; free some");
	memset(engine, 0, sizeof(*engine));
	list_init(&engine->fork_hook.link);
	engine->opts = *opts;
	(void)SIZED_READ(&engine->given, given);
	for (uint32_t i = 0; i < opts->route_count; i++)
		engine->topology.routes[engine->topology.route_count++] = opts->routes[i];
	engine->listens = opts->nid_count;
	engine->topology_lock = engine->call.turn = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	(void)sem_init(&engine->call.done, 0, 0);
	engine->environment = *environment;
	status = build(engine, error);
	if (status)
		engine_free(engine);
	else
		*created = engine;
	return status;
}

int weft_engine_create(const struct weft_engine_opts *given, struct weft_engine **engine,
                       struct weft_error *error)
{
	struct weft_engine_opts opts;
	int status = options_read(given, &opts, error);

	if (!status)
		status = config_check_fit(&opts, error);
	if (!status)
		status = eal_adopt_or_start(error);
	if (status)
		return status;
	if (!opts.workers)
		opts.workers = MIN_OF(eal_lcore_count(), WEFT_MAX_WORKERS);
	if (opts.hugepages == WEFT_HUGEPAGES_AUTO && eal_hugepages_refused())
		opts.hugepages = WEFT_HUGEPAGES_NEVER;
	return create(given, &opts, &(struct environment){0}, engine, error);
}

int engine_create_simulated(const struct weft_engine_opts *given,
                            const struct environment *environment, struct weft_engine **engine,
                            struct weft_error *error)
{
	struct weft_engine_opts opts;
	int status = options_read(given, &opts, error);

	if (!status)
		status = config_check_fit(&opts, error);
	if (status)
		return status;
	opts.workers = MAX_OF(opts.workers, 1U);
	opts.hugepages = WEFT_HUGEPAGES_NEVER;
	return create(given, &opts, environment, engine, error);
}

int weft_engine_info(const struct weft_engine *engine, struct weft_info *out)
{
	struct weft_info info = {.workers = engine->worker_count,
	                         .page_size = engine->regions.smallest_page,
	                         .pool_bytes = engine->pool.bytes,
	                         .wait_mode = engine->opts.wait_mode,
	                         .changing = engine->change.stage != CHANGE_NONE};
	pthread_mutex_t *lock = (pthread_mutex_t *)&engine->topology_lock;
	struct qp_device_usage usage = {0};

	pthread_mutex_lock(lock);
	info.self = engine->topology.ifaces[0]->self;
	for (uint32_t i = 0; i < engine->topology.iface_count; i++) {
		const struct iface *iface = engine->topology.ifaces[i];

		if (iface->driver->control.usage)
			iface->driver->control.usage(iface->device, &usage);
	}
	pthread_mutex_unlock(lock);
	info.mailboxes = usage.mailboxes;
	info.spare_mailboxes = usage.spare_mailboxes;
	info.purgatory_mailboxes = usage.purgatory_mailboxes;
	info.callers_dropped = usage.callers_dropped;
	return SIZED_WRITE(out, &info);
}

struct weft_worker *weft_engine_worker(struct weft_engine *engine, uint32_t index)
{
	return index < engine->worker_count ? engine->workers[index] : NULL;
}

void engine_signal_workers(struct weft_engine *engine, uint32_t signals)
{
	for (uint32_t i = 0; i < engine->worker_count; i++)
		reactor_signal(&engine->workers[i]->reactor, signals);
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
