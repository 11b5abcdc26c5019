/*
 * The state that all of an engine's threads share. After creation, workers write only its atomics.
 */
#ifndef WEFT_WORKER_ENGINE_H
#define WEFT_WORKER_ENGINE_H

#include <pthread.h>

#include "engine/net/topology.h"
#include "engine/worker/environment.h"
#include "engine/worker/service.h"
#include "mempool/pool.h"

/* Signals to the control thread. */
#define CONTROL_SIGNAL_EXIT    (1U << 0)
#define CONTROL_SIGNAL_REGIONS (1U << 1) /* a region has been released */
#define CONTROL_SIGNAL_RESET   (1U << 2) /* an NI has `reset_wanted` set */
#define CONTROL_SIGNAL_CALL    (1U << 3) /* control_call() is waiting */
#define CONTROL_SIGNAL_STATUS  (1U << 4) /* the status of an NI may have changed */

#define LONGEST_PEER_TIMEOUT_MS 3600000U
/* An initiator tracks the health of this many local addresses. Further ones count as always up. */
#define MAX_SOURCES 32U

/* A local IP address that an initiator has dialled from. */
struct ni_source {
	/* The value of its NID on tcp. Zero until a worker claims this slot, which is never freed.
	 */
	_Atomic uint64_t address;
	struct ni_health health;
};

enum engine_phase {
	ENGINE_RUNNING,
	ENGINE_DRAINING, /* weft_engine_destroy() waits for work in flight, and refuses new work */
	ENGINE_CLOSING,  /* the remaining work is being cancelled */
};

struct weft_engine {
	struct weft_engine_opts opts;
	/*
	 * The options as the caller gave them, without defaults. The only valid pointer is `host`.
	 */
	struct weft_engine_opts given;
	enum engine_phase phase; /* changes only after all other threads have stopped */
	_Atomic bool stopped;
	_Atomic uint64_t lazy_portals; /* a bit for each portal on which unmatched PUTs wait */
	struct weft_worker *workers[WEFT_MAX_WORKERS];
	uint32_t worker_count;
	bool listens; /* false for an initiator, which has no configured NID and only dials */
	struct ni nis[MAX_NIS];
	struct ni_source source_addresses[MAX_SOURCES];
	_Atomic uint32_t ni_status_changes; /* incremented after the status of any NI has changed */

	/* The control thread writes `topology` under the lock, so that any thread can read it. */
	struct topology topology;
	pthread_mutex_t topology_lock;

	struct list aliased_conns; /* see peer/alias.h */
	pthread_mutex_t alias_lock;

	struct engine_service *_Atomic services;
	char *runtime_dir; /* a copy of the option, for devices that are opened later */
	uint64_t host;     /* equal for all processes under one kernel */
	uint64_t started_ns;
	struct environment environment;
	bool is_inherited; /* this is a child's copy after fork(), on which every call fails */
	/* Counts objects that pass between threads. Shutdown waits until none is left. */
	_Atomic uint32_t cross_thread_work;
	struct region_table regions;
	struct pool pool;
	struct reactor control; /* the control thread's reactor */
};

static inline bool engine_discovers(const struct weft_engine *engine)
{
	return !(engine->opts.flags & WEFT_ENGINE_NO_DISCOVERY);
}

static inline bool engine_routes(const struct weft_engine *engine)
{
	return engine->opts.flags & WEFT_ENGINE_ROUTER;
}

/* The status that pings, pushes and reports show for @p ni. Any thread may call this. */
static inline enum ni_status ni_status_of(const struct weft_engine *engine, const struct ni *ni)
{
	const enum ni_status status = ni->health.status;

	if (status != NI_UP)
		return status;
	if (ni->paused)
		return NI_QUIESCED;
	return reach_is_cut_off(&ni->reach, engine->worker_count) ? NI_CUT_OFF : NI_UP;
}

void engine_signal_workers(struct weft_engine *engine, uint32_t signals);

#endif
