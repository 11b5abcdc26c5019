/* Making a worker, its small accessors, and what other threads signal to it. */
#include "engine/core/worker.h"

#include <stdlib.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/fork.h"
#include "engine/core/arrival.h"
#include "engine/core/forward.h"
#include "engine/core/gateway.h"
#include "engine/core/identity.h"
#include "engine/core/op.h"
#include "engine/core/peer.h"
#include "engine/core/presence.h"
#include "engine/core/privilege.h"
#include "engine/core/sized.h"

static void ignore_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	(void)worker;
	(void)event;
	(void)arg;
}

void weft_worker_set_handler(struct weft_worker *worker, weft_event_fn *on_event, void *arg)
{
	*(worker->layer ? &worker->layer->host_on_event : &worker->on_event) =
		on_event ? on_event : ignore_event;
	worker->event_arg = arg;
}

static void clear_timer_fd(struct watch *watch)
{
	struct weft_worker *worker = CONTAINER_OF(watch, struct weft_worker, timer_watch);
	uint64_t expirations;

	if (read(worker->timer_fd, &expirations, sizeof(expirations)) > 0)
		worker->timer_fd_ns = NEVER;
}

static void init_lists(struct weft_worker *worker)
{
	list_init(&worker->conns);
	list_init(&worker->blocked_paths);
	list_init(&worker->proxies);
	list_init(&worker->guests);
	list_init(&worker->departed);
	list_init(&worker->identities);
	list_init(&worker->configured);
	list_init(&worker->delayed);
	list_init(&worker->absent);
	list_init(&worker->rpcrdma.conns);
	ways_init(worker);
	for (uint32_t portal = 0; portal < WEFT_PORTALS; portal++)
		list_init(&worker->lazy[portal].waiting);
	list_init(&worker->query.entries);
	process_table_init(&worker->paths);
	process_table_init(&worker->peers);
	process_table_init(&worker->presences);
	process_table_init(&worker->reservations);
	process_table_init(&worker->aliases);
	link_worker_init(&worker->links, &worker->reactor, &worker->buffers, &worker->stats,
	                 worker->engine->opts.lazy_max_bytes / worker->engine->opts.workers);
}

static int open_reactor(struct weft_worker *worker)
{
	struct weft_engine *engine = worker->engine;
	int status =
		reactor_init(&worker->reactor, worker->index, engine->environment.simulated_ns);

	worker->reactor.log = engine->control.log;
	if (status)
		return status;
	worker->timer_fd = FD_OPEN(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
	if (worker->timer_fd < 0)
		return -errno;
	status = reactor_watch(&worker->reactor, worker->timer_fd, &worker->timer_watch,
	                       clear_timer_fd);
	for (uint32_t i = 0; i < worker->index && !status; i++)
		status = reactor_join(&worker->reactor, &engine->workers[i]->reactor);
	return status ? status : reactor_join(&worker->reactor, &engine->control);
}

/* The tables are touched only as they are used, which puts them on the worker's own node. */
static int open_tables(struct weft_worker *worker)
{
	const struct weft_engine_opts *opts = &worker->engine->opts;
	const uint32_t ops = OP_SLOTS(opts->max_ops);

	if (forward_init(worker) ||
	    slab_init(&worker->ops, ops, ROUND_UP(sizeof(struct op), CACHE_LINE)) ||
	    slab_init(&worker->entries, opts->max_entries,
	              ROUND_UP(sizeof(struct entry), CACHE_LINE)))
		return -ENOMEM;
	if (loan_table_init(&worker->loans, &worker->engine->pool, worker->index, LOAN_SLOTS(opts)))
		return -ENOMEM;
	return match_table_init(&worker->matches, opts->max_entries);
}

int worker_create(struct weft_engine *engine, int node, struct weft_error *error)
{
	struct weft_worker *worker = aligned_alloc(CACHE_LINE, sizeof(*worker));
	int status;

	if (!worker)
		return FAIL(error, -ENOMEM, "out of memory; use fewer workers");
	memset(worker, 0, sizeof(*worker));
	worker->engine = engine;
	worker->index = engine->worker_count;
	worker->max_ops = engine->opts.max_ops;
	worker->max_peer_ops = engine->opts.max_peer_ops;
	worker->timer_fd = -1;
	worker->timer_fd_ns = NEVER;
	weft_worker_set_handler(worker, engine->opts.on_event, engine->opts.event_arg);
	init_lists(worker);
	engine->workers[engine->worker_count++] = worker;
	status = open_reactor(worker);
	if (status)
		return FAIL(error, status,
		            "cannot make worker %u: %s; raise ulimit -n or use fewer",
		            worker->index, strerror(-status));
	/* A late message for an earlier start of this process must not match. */
	worker->unique_bits = worker->reactor.now_ns;
	worker->counted_ns = worker->reactor.now_ns;
	gateways_init(worker);
	if (open_tables(worker) != 0)
		return FAIL(error, -ENOMEM, "out of memory; lower max_ops or max_entries");
	return pool_cache_init(&worker->buffers, &engine->pool, &worker->reactor, node, error);
}

void worker_free(struct weft_worker *worker)
{
	if (worker->layer)
		worker->layer->free(worker);
	paths_free(worker);
	peers_free(worker);
	presences_free(worker);
	reservations_free(worker);
	identities_free(worker);
	loan_table_fini(&worker->loans);
	match_table_fini(&worker->matches);
	slab_fini(&worker->entries);
	slab_fini(&worker->ops);
	slab_fini(&worker->forwards);
	if (worker->timer_fd >= 0)
		fd_close(worker->timer_fd);
	reactor_fini(&worker->reactor);
	free(worker);
}

void worker_use_port(struct weft_worker *worker, struct port *port)
{
	if (!port->polled)
		worker->polled[worker->polled_count++] = port;
	port->polled = true;
}

void worker_drop_port(struct weft_worker *worker, struct port *port)
{
	uint32_t kept = 0;

	for (uint32_t i = 0; i < worker->polled_count; i++)
		if (worker->polled[i] != port)
			worker->polled[kept++] = worker->polled[i];
	worker->polled_count = kept;
	port->polled = false;
}

static void emit_wake(struct thread_msg *msg, struct reactor *here)
{
	CONTAINER_OF(msg, struct notice, msg)->queued = false;
	worker_emit(worker_of(here), &(struct weft_event){.type = WEFT_EVENT_WAKE});
}

static void emit_can_alloc(struct thread_msg *msg, struct reactor *here)
{
	CONTAINER_OF(msg, struct notice, msg)->queued = false;
	worker_emit(worker_of(here), &(struct weft_event){.type = WEFT_EVENT_CAN_ALLOC});
}

COLD void worker_take_signals(struct weft_worker *worker, uint32_t signals)
{
	/* A handler that wakes itself again would keep the engine from ever being destroyed. */
	if ((signals & SIGNAL_WAKE) && !worker->refusing)
		worker_notify(worker, &worker->woken, emit_wake);
	if (signals & SIGNAL_NETS)
		worker_follow_nets(worker);
	if (signals & SIGNAL_ABORTS) {
		relay_take_cancels(worker);
		arrivals_take_aborts(worker);
	}
	if (signals & SIGNAL_EVICT)
		conns_evict(worker);
	if (signals & SIGNAL_RETRY)
		dispatch_retry(worker);
	if (signals & POOL_SIGNAL_SPILL)
		pool_cache_spill(&worker->buffers);
	if (signals & POOL_SIGNAL_AVAILABLE) {
		link_worker_buffers_available(&worker->links);
		forward_resume(worker);
		rpcrdma_buffers_available(worker);
		if (worker->buffer_wanted)
			worker_notify(worker, &worker->buffers_back, emit_can_alloc);
		worker->buffer_wanted = false;
	}
}

void weft_wake(struct weft_worker *worker)
{
	reactor_signal(&worker->reactor, SIGNAL_WAKE);
}

uint32_t weft_worker_index(const struct weft_worker *worker)
{
	return worker->index;
}

int weft_worker_fd(const struct weft_worker *worker)
{
	return worker->reactor.epoll_fd;
}

struct weft_stats worker_read_stats(const struct weft_worker *worker)
{
	struct weft_stats stats = worker->stats;

	stats.ops -= burst_unused(&worker->sent.burst);
	stats.messages_sent -= burst_unused(&worker->sent.burst);
	stats.bytes_sent += worker->sent.burst.path ? worker->sent.burst.bytes : 0;
	stats.entries = worker->entries.in_use;
	stats.buffers = worker->buffers.taken;
	return stats;
}

int weft_worker_stats(const struct weft_worker *worker, struct weft_stats *out)
{
	const struct weft_stats stats = worker_read_stats(worker);

	return SIZED_WRITE(out, &stats);
}
