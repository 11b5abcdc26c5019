/* What all of an engine's threads share. After creation, workers write only the atomics. */
#ifndef WEFT_CORE_ENGINE_H
#define WEFT_CORE_ENGINE_H

#include <semaphore.h>

#include "base/fork.h"
#include "engine/core/change.h"
#include "engine/core/environment.h"
#include "engine/core/fault.h"
#include "engine/core/ni_status.h"
#include "engine/core/nid.h"
#include "engine/core/reach.h"
#include "engine/core/roster.h"
#include "engine/link/hello.h"
#include "mempool/pool.h"

/* The control thread's signals. */
#define CONTROL_SIGNAL_EXIT    (1U << 0)
#define CONTROL_SIGNAL_REGIONS (1U << 1)
#define CONTROL_SIGNAL_RESET   (1U << 2)
#define CONTROL_SIGNAL_CALL    (1U << 3)
#define CONTROL_SIGNAL_STATUS  (1U << 4) /* call ni_monitor_refresh() */

struct iface {
	struct weft_process self;
	const struct qp_driver *driver;
	struct qp_device *device; /* NULL: the slot is free */
	struct qp_cq *cqs[WEFT_MAX_WORKERS];
	uint32_t slot; /* of its port on each worker, too */
	bool listens;
	bool must_dial; /* to show its privilege: it has privileged ports, but listens on another */
	uint32_t netmask;
	_Atomic uint64_t incarnation;
	_Atomic uint32_t changes;
	_Atomic bool paused;
	struct ni ni;
	struct reach reach;
	_Atomic bool reset_wanted;
	_Atomic uint32_t requests; /* to connect, on their way between workers */
};

enum engine_phase {
	ENGINE_RUNNING,
	ENGINE_DRAINING, /* no new work and no new peers */
	ENGINE_CLOSING,  /* all that is left is being cancelled */
};

typedef int control_fn(struct weft_engine *engine, void *arg);

/* Another thread's call on the control thread. */
struct control_call {
	pthread_mutex_t turn;
	control_fn *body;
	void *arg;
	int result;
	sem_t done;
};

struct weft_engine {
	struct weft_engine_opts opts;
	struct weft_engine_opts given; /* without the defaults. Of the pointers, `host` is valid */
	enum engine_phase phase;       /* changes only once one thread is left */
	_Atomic bool stopped;
	_Atomic uint64_t lazy_portals;
	struct weft_worker *workers[WEFT_MAX_WORKERS];
	uint32_t worker_count;
	bool listens;
	struct iface ifaces[MAX_IFACES];
	struct fault faults[MAX_FAULTS];

	/* The control thread's. It writes `topology` under the lock, for the calls of any thread.
	 */
	struct topology topology;
	pthread_mutex_t topology_lock;
	struct roster roster;
	struct change change;
	uint32_t last_fault_id;
	struct admin *admin; /* with WEFT_ENGINE_CONTROL */
	struct control_call call;

	struct rpcrdma_device *_Atomic rpcrdma_devices;
	char *runtime_dir; /* a copy of the option's, for devices that open later */
	uint64_t host;     /* the same for all processes under one kernel */
	uint64_t started_ns;
	struct ni_monitor monitor;
	struct environment environment;
	struct fork_hook fork_hook;
	bool is_inherited; /* this is a child's copy after fork(), which can do nothing */
	bool control_started;
	pthread_t control_thread;
	_Atomic uint32_t tickets; /* and all else that travels between workers by itself */
	struct region_table regions;
	struct pool pool;
	struct reactor control;
};

static inline bool engine_discovers(const struct weft_engine *engine)
{
	return !(engine->opts.flags & WEFT_ENGINE_NO_DISCOVERY);
}

static inline bool engine_routes(const struct weft_engine *engine)
{
	return engine->opts.flags & WEFT_ENGINE_ROUTER;
}

/* engine.c */
void engine_free(struct weft_engine *engine);
void engine_signal_workers(struct weft_engine *engine, uint32_t signals);

/* control.c */
int control_start(struct weft_engine *engine);
void control_join(struct weft_engine *engine);
/* One pass, without waiting. Returns whether there was work. */
bool control_poll(struct weft_engine *engine);
/* From any other thread: run @p body there, and wait for its result. */
int control_call(struct weft_engine *engine, control_fn *body, void *arg);

/* net.c */
int nets_open(struct weft_engine *engine, struct weft_error *error);
/* What an initiator goes by. */
struct weft_process net_invent_identity(const struct weft_engine *engine);
struct qp_device_config net_device_config(struct weft_engine *engine, struct weft_process self);
/* With the driver for its NID. @p here is the calling thread's, for the log. */
int net_open_device(struct weft_engine *engine, struct reactor *here,
                    const struct qp_device_config *config, struct qp_device **device,
                    struct weft_error *error);
/* Open a listener, and put it into @p topology. */
int net_add(struct weft_engine *engine, struct topology *topology, struct weft_nid nid,
            struct weft_error *error);
void net_stop_listening(const struct iface *iface);
/* Those that are not in the engine's topology. No worker has them. */
void nets_close_unused(struct weft_engine *engine);
/* The slot of the interface for a neighbour, or a negative errno. @p turn picks among several. */
int net_iface_for(const struct topology *topology, struct weft_process peer, uint32_t turn);
/* The interface that goes by that name, or NULL. */
const struct iface *net_find_own(const struct topology *topology, struct weft_process id);
/* The NID by which @p to knows the interface. */
struct weft_nid net_source(const struct iface *iface, struct weft_nid to);
struct link_end net_end(const struct weft_engine *engine, const struct iface *iface);

/* net_control.c, on the control thread */
void nets_reset(struct weft_engine *engine);

#endif
