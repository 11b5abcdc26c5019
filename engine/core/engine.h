/* What all of an engine's threads share. After creation, only the atomics change. */
#ifndef WEFT_CORE_ENGINE_H
#define WEFT_CORE_ENGINE_H

#include "engine/core/environment.h"
#include "engine/core/nid.h"
#include "engine/link/hello.h"
#include "mempool/pool.h"

/* The configured NIDs, one for a process that has none on shared memory, and the loopback. */
#define MAX_IFACES (WEFT_MAX_NIDS + 2)

/* The control thread's signals. */
#define CONTROL_SIGNAL_EXIT    (1U << 0)
#define CONTROL_SIGNAL_REGIONS (1U << 1)
#define CONTROL_SIGNAL_RESET   (1U << 2)

struct iface {
	struct weft_process self;
	const struct qp_driver *driver;
	struct qp_device *device;
	bool listens;
	_Atomic uint64_t incarnation;
	_Atomic uint32_t changes;
	_Atomic bool paused;
	_Atomic bool reset_wanted;
};

enum engine_phase {
	ENGINE_RUNNING,
	ENGINE_DRAINING, /* no new work and no new peers */
	ENGINE_CLOSING,  /* all that is left is being cancelled */
};

struct weft_engine {
	struct weft_engine_opts opts;
	enum engine_phase phase; /* changes only once one thread is left */
	_Atomic bool stopped;
	_Atomic uint64_t lazy_portals;
	struct weft_worker *workers[WEFT_MAX_WORKERS];
	uint32_t worker_count;
	uint32_t iface_count;
	struct iface ifaces[MAX_IFACES]; /* the loopback is last */
	struct environment environment;
	bool control_started;
	pthread_t control_thread;
	_Atomic uint32_t tickets;
	struct region_table regions;
	struct pool pool;
	struct reactor control;
};

/* engine.c */
void engine_free(struct weft_engine *engine);
void engine_signal_workers(struct weft_engine *engine, uint32_t signals);

/* control.c */
int control_start(struct weft_engine *engine);
void control_join(struct weft_engine *engine);
/* One pass, without waiting. Returns whether there was work. */
bool control_poll(struct weft_engine *engine);

/* net.c */
int nets_open(struct weft_engine *engine, struct weft_error *error);
/* The interface that reaches @p peer, or a negative errno. */
int net_route(const struct weft_engine *engine, struct weft_process peer);
struct link_end net_end(const struct weft_engine *engine, const struct iface *iface);
/* On the control thread. */
void nets_reset(struct weft_engine *engine);

#endif
