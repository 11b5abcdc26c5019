/* Destroying an engine. The caller's thread stands in for every worker and the control thread. */
#include <errno.h>
#include <unistd.h>

#include "engine/admin/admin.h"
#include "engine/core/entry.h"
#include "engine/core/op.h"

#define NAP_US 50U

/* Returns whether anyone had work. */
static bool step(struct weft_engine *engine)
{
	bool busy = false;

	for (uint32_t i = 0; i < engine->worker_count; i++)
		busy |= worker_step(engine->workers[i]);
	busy |= control_poll(engine);
	for (uint32_t i = 0; i < engine->worker_count; i++)
		busy |= engine->workers[i]->reactor.senders ||
		        engine->workers[i]->reactor.backlogged;
	return busy;
}

static void nap(const struct weft_engine *engine)
{
	if (engine->environment.pass_time)
		engine->environment.pass_time(engine->environment.fabric);
	else
		usleep(NAP_US);
}

static bool in_flight(const struct weft_engine *engine)
{
	for (uint32_t i = 0; i < engine->worker_count; i++) {
		const struct weft_worker *worker = engine->workers[i];

		if (worker->stats.ops || worker->forwards.in_use || rpcrdma_is_busy(worker) ||
		    (worker->layer && worker->layer->is_busy(worker)))
			return true;
		list_for_each (node, &worker->conns)
			if (!link_idle(&CONTAINER_OF(node, struct conn, of_worker)->link))
				return true;
	}
	return false;
}

static void drain(struct weft_engine *engine, uint32_t grace_ms)
{
	const uint64_t deadline_ns = reactor_tick(&engine->control) + grace_ms * NS_PER_MS;

	while (reactor_tick(&engine->control) < deadline_ns) {
		const bool busy = step(engine);

		if (!busy && !in_flight(engine))
			return;
		if (!busy || engine->environment.pass_time)
			nap(engine);
	}
}

static void cancel_all(struct weft_engine *engine)
{
	bool left;

	engine->phase = ENGINE_CLOSING;
	for (uint32_t i = 0; i < engine->worker_count; i++) {
		weft_flush(engine->workers[i]);
		if (engine->workers[i]->layer)
			(void)engine->workers[i]->layer->wind_up(engine->workers[i]);
		rpcrdma_wind_up(engine->workers[i]);
		ops_abort_all(engine->workers[i]);
		entries_unlink_all(engine->workers[i]);
	}
	do {
		left = engine->tickets;
		for (uint32_t i = 0; i < engine->worker_count; i++) {
			struct weft_worker *worker = engine->workers[i];

			list_for_each (node, &worker->conns)
				conn_end(CONTAINER_OF(node, struct conn, of_worker), -ESHUTDOWN);
			left |= worker->layer && worker->layer->wind_up(worker);
			left |= worker->stats.ops || worker->errands || worker->forwards.in_use ||
			        worker->entries.in_use || worker->stats.connections;
		}
		if (step(engine))
			left = true;
		else if (left)
			nap(engine);
	} while (left);
}

void weft_engine_destroy(struct weft_engine *engine, uint32_t grace_ms)
{
	/* A child's copy may be in any state, and all that it could end is the parent's. */
	if (!engine || engine->is_inherited)
		return;
	admin_close(engine);
	control_join(engine);
	engine->phase = ENGINE_DRAINING;
	for (uint32_t i = 0; i < engine->worker_count; i++) {
		engine->workers[i]->refusing = true;
		/* The short way of weft_put() checks nothing else. */
		engine->workers[i]->last_path = NULL;
	}
	for (uint32_t i = 0; i < engine->topology.iface_count; i++)
		net_stop_listening(engine->topology.ifaces[i]);
	rpcrdma_stop_listening(engine);
	drain(engine, grace_ms);
	cancel_all(engine);
	engine_free(engine);
}
