/* One CPU partition. Only its own thread touches it, apart from its reactor's mail and signals. */
#ifndef WEFT_CORE_WORKER_H
#define WEFT_CORE_WORKER_H

#include "engine/core/engine.h"
#include "engine/core/lazy.h"
#include "engine/core/match.h"
#include "engine/core/process_table.h"
#include "engine/core/sent.h"
#include "engine/link/short.h"
#include "engine/rpcrdma/hooks.h"
#include "mempool/loan.h"

#define SIGNAL_WAKE   (1U << 0)
#define SIGNAL_STOP   (1U << 1)
#define SIGNAL_NETS   (1U << 2) /* an interface has changed */
#define SIGNAL_ABORTS (1U << 3) /* work held for another worker is to be aborted */
#define SIGNAL_EVICT  (1U << 4) /* a connection is to a peer's former incarnation */
#define SIGNAL_RETRY  (1U << 5) /* see `retry_portals` */

/*
 * The id of an operation or an entry: a generation, the worker's index plus one, and a slab index.
 * An operation's id is also its handle on the wire.
 */
#define ID_INDEX_BITS  24U
#define ID_WORKER_BITS 6U
#define ID_GENERATION  (UINT64_C(1) << (ID_INDEX_BITS + ID_WORKER_BITS))
/* No slab has this index. With it, the generation is a position in the ring of sent PUTs. */
#define ID_SENT ((1U << ID_INDEX_BITS) - 1)

/* Unique match bits: a mark in the top byte, then the worker's index, then a count. */
#define UNIQUE_WORKER_SHIFT 50U

/* Fragments that a worker can record as lent. Beyond that, it refuses to release any region. */
#define LOAN_SLOTS(opts) (2 * ((opts)->max_ops + (opts)->max_entries) + 65536U)

/* An event that is not about any one operation or entry. It is queued at most once. */
struct notice {
	struct thread_msg msg;
	bool queued;
};

/* An interface as one worker has it. */
struct port {
	struct iface *iface; /* NULL: it is RPC-over-RDMA's */
	struct qp_cq *cq;
	uint32_t changes_seen;
	bool polled;
	bool paused;
	bool accepts; /* requests to connect: every worker has the interface */
	bool leaving; /* it has been deleted */
	struct notice changed;
	uint64_t forward_bytes; /* that came in by it */
	struct reach_port reach;
};

/* What is built on the public calls, and puts a handler of its own before the host's. */
struct layer {
	weft_event_fn *host_on_event;
	/* A link that has carried traffic has closed, and what was on it may be lost. */
	void (*lose_link)(struct weft_worker *worker, struct weft_process neighbour);
	/* While the engine is being destroyed: whether to wait, and then whether anything is left.
	 */
	bool (*is_busy)(const struct weft_worker *worker);
	bool (*wind_up)(struct weft_worker *worker);
	void (*free)(struct weft_worker *worker);
};

struct weft_worker {
	weft_event_fn *on_event;
	void *event_arg;
	struct weft_engine *engine;
	struct path *last_path;
	uint32_t index;
	uint32_t budget;        /* events that this poll may still deliver */
	uint32_t queued_events; /* that a newer message's event must not overtake */
	uint32_t max_ops;
	uint32_t max_peer_ops;
	bool polling;
	bool refusing; /* the engine is being destroyed */
	bool armed;
	bool was_busy; /* since weft_rest() */
	bool ops_ran_out;
	bool has_faults;
	bool worked;         /* since `counted_ns` */
	uint64_t counted_ns; /* as busy or as idle */
	uint32_t polled_count;
	struct port *polled[MAX_IFACES + RPCRDMA_PORTS];
	struct weft_stats stats;
	struct slab ops;
	struct slab entries;
	struct loan_table loans;
	struct match_table matches;
	struct reactor reactor;
	struct link_worker links;
	struct sent_ring sent;

	struct layer *layer;
	struct rpcrdma_worker rpcrdma;
	struct port ports[MAX_IFACES];
	struct topology topology;
	struct follower follower;
	struct list *bookmark; /* the next path or connection that an inspection will look at */
	struct list conns;
	uint32_t conns_made;
	struct list delayed; /* arrivals, by fault rules */
	uint32_t delayed_count;
	struct list blocked_paths;
	struct list proxies; /* operations sent for other workers */
	struct list guests;  /* arrivals moving to or from other workers' memory */
	struct notice room;
	struct notice woken;
	struct notice buffers_back;
	bool buffer_wanted;
	uint64_t unique_bits;
	uint32_t next_acceptor;
	struct lazy_portal lazy[WEFT_PORTALS];
	struct lazy_query query;
	_Atomic uint64_t retry_portals; /* set by any thread */
	struct pool_cache buffers;
	struct process_table paths;
	uint32_t path_count;
	struct process_table peers; /* those whose home this is */
	struct list departed;       /* peers kept only to notice a restart */
	uint32_t departed_count;
	struct process_table presences; /* of peers whose primary NID's home this is */
	struct list absent;             /* presences kept only to notice a restart */
	uint32_t absent_count;
	struct process_table reservations; /* the names of privileged peers */
	struct process_table aliases;
	struct list identities; /* oldest first */
	struct list configured; /* further ones, which are never forgotten */
	uint32_t identity_count;
	uint32_t errands; /* operations of the engine's own */

	struct list stranded; /* paths */
	struct notice ways_changed;
	struct timer ways_timer;
	uint64_t failures;    /* of hops, ever */
	uint64_t routes_down; /* a bit for each route whose gateway will not serve it */
	struct timer gateway_timer;
	uint32_t gateway_ticks;
	uint64_t routes_left; /* of `routes_down`, those whose calls have been told */
	struct timer failover_timer;
	struct timer stall_timer;
	struct timer reach_timer;
	uint32_t status_changes; /* of the engine's interfaces, that it has followed */

	struct list forward_queue; /* connections whose next message has to wait */
	struct slab forwards;
	struct list forwards_on_credit;
	struct timer forward_timer;

	int timer_fd;
	uint64_t timer_fd_ns;
	struct watch timer_watch;
	uint64_t idle_since_ns; /* for weft_rest() */
	uint64_t no_yield_ns;
	uint64_t no_yield_until_ns;
};

static inline struct weft_worker *worker_of(struct reactor *reactor)
{
	return CONTAINER_OF(reactor, struct weft_worker, reactor);
}

static inline uint64_t id_first(const struct weft_worker *worker, uint32_t index)
{
	return (uint64_t)(worker->index + 1) << ID_INDEX_BITS | index;
}

static inline uint32_t id_index(uint64_t id)
{
	return (uint32_t)id % (1U << ID_INDEX_BITS);
}

/* Past the last worker if the id is not one of ours. */
static inline uint32_t id_worker(uint64_t id)
{
	return (uint32_t)(id >> ID_INDEX_BITS) % (1U << ID_WORKER_BITS) - 1;
}

/* The same for match bits. */
static inline uint32_t unique_bits_worker(uint64_t bits)
{
	return (bits & WEFT_UNIQUE_BITS_MASK) == WEFT_UNIQUE_BITS_MARK
	               ? (uint32_t)(bits >> UNIQUE_WORKER_SHIFT) % MAX_REACTORS
	               : MAX_REACTORS - 1;
}

/* The only way into the handler: at most once for each piece of mail, or while there is budget. */
static inline void worker_emit(struct weft_worker *worker, const struct weft_event *event)
{
	worker->budget--;
	worker->on_event(worker, event, worker->event_arg);
}

static inline void worker_notify(struct weft_worker *worker, struct notice *notice, msg_fn *emit)
{
	if (notice->queued)
		return;
	notice->queued = true;
	reactor_defer(&worker->reactor, &notice->msg, emit);
}

static inline void worker_signal(const struct weft_worker *from, uint32_t to, uint32_t signals)
{
	reactor_signal(&from->engine->workers[to]->reactor, signals);
}

/* For a path or a connection that is being freed. */
static inline void worker_move_bookmark(struct weft_worker *worker, const struct list *node)
{
	if (worker->bookmark == node)
		worker->bookmark = node->next;
}

/* worker.c */
int worker_create(struct weft_engine *engine, int node, struct weft_error *error);
void worker_free(struct weft_worker *worker);
void worker_use_port(struct weft_worker *worker, struct port *port);
void worker_drop_port(struct weft_worker *worker, struct port *port);
/* As weft_worker_stats(). */
struct weft_stats worker_read_stats(const struct weft_worker *worker);
void worker_take_signals(struct weft_worker *worker, uint32_t signals);

/* poll.c: one pass with no limit on events. Returns whether there was work. */
bool worker_step(struct weft_worker *worker);

/* immediate.c: what a driver's poll gave. */
void port_handle(struct weft_worker *worker, struct port *port, const struct qp_event *events,
                 uint32_t count);

/* net_control.c */
void port_report_change(struct weft_worker *worker, struct port *port);
void worker_follow_nets(struct weft_worker *worker);

#endif
