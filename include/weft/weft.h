/*
 * weft: a polled-mode fabric engine with LNet's PUT and GET.
 *
 * Rules that hold for every call:
 * - Success is zero or a count; failure is a negative errno. A refused call took nothing.
 * - A struct that starts with `size` grows only at its end. Set `size` to its sizeof and leave
 *   what you do not use zero, which means "default". Unknown non-zero bytes give -E2BIG, and a
 *   size that no release can have had, such as one below the first release's, gives -EINVAL.
 * - Leave `reserved` fields zero. Later releases may use them, so any other value gives -E2BIG,
 *   in every struct. An unknown flag gives -EINVAL.
 * - Later releases may add errors, statuses, enum values and flags to what the library hands out.
 *   Test flags by mask, and take an unknown negative status for a failure.
 * - WEFT_MAX_RAILS and the *_TEXT sizes are part of the layout, and never change.
 * - A call that takes a worker belongs to the one thread that polls that worker, event handler
 *   included, unless it says otherwise.
 * - An engine belongs to the process that created it. In the child of a fork() it has no
 *   descriptors, pool buffers or allocated regions; calls that would poll, start or end work give
 *   -ESHUTDOWN, and weft_engine_destroy() returns at once. The child may create an engine of its
 * own.
 */
#ifndef WEFT_WEFT_H
#define WEFT_WEFT_H

#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WEFT_API __attribute__((visibility("default")))

#define WEFT_VERSION_MAJOR 0
#define WEFT_VERSION_MINOR 2
#define WEFT_VERSION_PATCH 0

/** A number that rises with each release, for `#if` and for weft_version_number(). */
#define WEFT_VERSION_OF(major, minor, patch) (1000000U * (major) + 1000U * (minor) + (patch))
#define WEFT_VERSION_NUMBER                                                                        \
	WEFT_VERSION_OF(WEFT_VERSION_MAJOR, WEFT_VERSION_MINOR, WEFT_VERSION_PATCH)

#define WEFT_PORTALS      64U
#define WEFT_MAX_IOV      256U
#define WEFT_MAX_MESSAGE  (1U << 20) /* longer transfers are cut into pieces of this size */
#define WEFT_MAX_TRANSFER (1U << 30)
#define WEFT_MAX_WORKERS  63U
#define WEFT_MAX_NIDS     8U
#define WEFT_MAX_RAILS    16U /* of one peer; further NIDs are not used */
#define WEFT_MAX_ROUTES   64U
#define WEFT_MAX_PEERS    4096U /* that are configured; discovery finds any number */

/** Beyond `max_ops`, one for each peer with none in flight, so that stuck peers block no other. */
#define WEFT_EXTRA_OPS 256U

struct weft_engine;
struct weft_worker;

/** The library's version, such as "0.2.0". */
WEFT_API const char *weft_version(void);

/**
 * The same as a number. The library may be older than this header: test it before reading a field
 * that a later release added to a struct that the library hands out. Thread: any.
 */
WEFT_API uint32_t weft_version_number(void);

/** Why a set-up call failed: one line with the cause and the fix. */
struct weft_error {
	char text[512];
};

/* ---- Addresses ---- */

/** A network address in LNet's 64-bit layout. Zero is no address. */
struct weft_nid {
	uint64_t value;
};

#define WEFT_PID_LISTENER  12345U      /* every process that has a NID configured */
#define WEFT_PID_INITIATOR 0x80000000U /* set in the PID of a process that has none */

/** One process on a fabric. */
struct weft_process {
	struct weft_nid nid;
	uint32_t pid;
	uint32_t reserved;
};

#define WEFT_NID_TEXT     32U /* holds any NID's text */
#define WEFT_PROCESS_TEXT 48U

/**
 * Read a NID such as "7@shm", "0@lo" or "192.0.2.1@o2ib3", in either letter case.
 * Thread: any. Errors: -EINVAL, explained in @p error unless that is NULL.
 */
WEFT_API int weft_nid_parse(const char *text, struct weft_nid *nid, struct weft_error *error);

/** Write the NID into @p text, and return @p text. Thread: any. */
WEFT_API const char *weft_nid_format(struct weft_nid nid, char text[WEFT_NID_TEXT]);

/** The same for a process: "12345-7@shm", with a leading U for an initiator. */
WEFT_API const char *weft_process_format(struct weft_process process, char text[WEFT_PROCESS_TEXT]);

/** A way to a network that this engine is not on. */
struct weft_route {
	uint32_t net;      /* the top 32 bits of that network's NIDs */
	uint32_t priority; /* the lowest that works is used; equals share the traffic */
	struct weft_nid gateway;
	uint64_t reserved;
};

/**
 * Read a route such as "o2ib1=192.0.2.9@tcp", or with a priority, "tcp2=192.0.2.9@tcp:1".
 * Thread: any. Errors: -EINVAL, explained in @p error unless that is NULL.
 */
WEFT_API int weft_route_parse(const char *text, struct weft_route *route, struct weft_error *error);

/** NIDs that are one peer, whatever discovery says of them. All are on tcp or o2ib. */
struct weft_peer {
	struct weft_nid nids[WEFT_MAX_RAILS]; /* the primary is first, and zeros are last */
	uint64_t reserved;
};

/* ---- Events ---- */

/**
 * Later releases add types: ignore those you do not know. A peer's three PEER events all come on
 * one worker, which need not be one that talks to it. The engine itself has none, and neither has
 * a peer behind a router. A peer with several NIDs goes by its primary one, except in the events
 * of an operation, which repeat its target. A privileged peer goes by the first NID from which it
 * has connected, for as long as the primary has not.
 */
enum weft_event_type {
	WEFT_EVENT_PUT_DONE = 1,   /* a weft_put() ended */
	WEFT_EVENT_GET_DONE,       /* a weft_get() ended */
	WEFT_EVENT_PUT_RECEIVED,   /* a peer wrote into an entry */
	WEFT_EVENT_GET_SERVED,     /* a peer read from an entry */
	WEFT_EVENT_UNLINKED,       /* an entry ended by weft_unlink(), its deadline or shutdown */
	WEFT_EVENT_PEER_UP,        /* the first connection to a peer opened */
	WEFT_EVENT_PEER_DOWN,      /* its last one closed; `status` says why */
	WEFT_EVENT_PEER_RESTARTED, /* it came back without its state; PEER_UP follows */
	WEFT_EVENT_CAN_SEND,       /* after -EAGAIN: `peer` takes operations again */
	WEFT_EVENT_CAN_ALLOC,      /* after weft_buf_alloc() failed: it may now succeed */
	WEFT_EVENT_WAKE,           /* weft_wake() was called at least once */
	WEFT_EVENT_NET_CHANGED,    /* this worker has followed a change to its own `peer.nid` */
};

/** The last event of its operation or entry: the memory is the caller's again. */
#define WEFT_EVENT_FINAL 0x1U
/**
 * On PUT_RECEIVED and GET_SERVED: `peer` has connected over tcp or o2ib from a port below 1024, at
 * the address in its NID. The message came that way, by that peer's shared-memory rail, or through
 * gateways that are privileged too. Answer with WEFT_OP_PRIVILEGED.
 */
#define WEFT_EVENT_PRIVILEGED 0x2U
/** On the same: it came straight over shared memory, or from this engine, and through no router. */
#define WEFT_EVENT_LOCAL 0x4U

/** What is known of a finished PUT or GET. */
enum weft_delivery {
	WEFT_NEVER_SENT = 1,  /* failed, and the peer saw nothing: safe to send again */
	WEFT_MAYBE_DELIVERED, /* failed after it left, or a PUT that asked for no ACK */
	WEFT_DELIVERED,       /* the peer acknowledged or answered it */
};

/**
 * Valid only during the handler. Later releases add fields at the end.
 *
 * `status` is zero, or:
 *   -ETIMEDOUT     the deadline passed; LNet has no refusal, so also when no entry matched
 *   -ECANCELED     cancelled, unlinked, or withdrawn by the peer
 *   -ESHUTDOWN     the engine is being destroyed
 *   -EHOSTUNREACH  nothing listens at that address, or that initiator is not connected
 *   -ECONNREFUSED  the peer refused the connection; the log says why
 *   -ECONNRESET    the peer died, closed or restarted
 *   -EHOSTDOWN     the peer was silent for the peer timeout
 *   -ECONNABORTED  the connection was closed to cancel another operation
 *   -ENETDOWN      the RDMA device is missing, down or unusable, and the log says why; or the
 *                  interface was deleted
 *   -ENETRESET     weft_net_reset()
 *   -ENETUNREACH   the gateways answer, but none of them routes to that network now
 *   -EREMCHG       for PEER_DOWN: the peer is still there, and now goes by another of its NIDs
 *   -ENODATA       the peer had no entry for a long GET
 *   -ENOBUFS       a configured limit left no room for the connection or the operation
 *   -EPROTO        the peer broke the protocol
 * After a failure, the bytes of a sink are undefined. On o2ib and shm a peer can report bytes that
 * it has not written, and the sink then keeps what it held: zero it first if that is a secret from
 * the peer. See docs/rdma.md.
 */
struct weft_event {
	uint32_t type; /* enum weft_event_type */
	int32_t status;
	uint64_t cookie;          /* of the operation or entry */
	struct weft_process peer; /* the other side */
	uint64_t match_bits;
	uint64_t user_data; /* of a PUT */
	uint32_t portal;
	uint32_t offset;    /* where in the entry; for an operation, the offset it asked for */
	uint32_t length;    /* bytes moved; for a PUT without ACK, bytes sent */
	uint32_t requested; /* bytes the initiator asked to move */
	uint32_t flags;     /* WEFT_EVENT_FINAL, WEFT_EVENT_PRIVILEGED */
	uint32_t delivery;  /* enum weft_delivery, for PUT_DONE and GET_DONE */
};

/**
 * Runs only inside weft_poll(), weft_wait() and weft_engine_destroy(). It may call anything
 * but those three, weft_arm() and weft_rest().
 */
typedef void weft_event_fn(struct weft_worker *worker, const struct weft_event *event, void *arg);

enum weft_log_level {
	WEFT_LOG_ERROR = 1,
	WEFT_LOG_WARNING,
	WEFT_LOG_NOTICE,
	WEFT_LOG_DEBUG,
};

/** Takes one line without its newline. Any of the engine's threads may call it, at once. */
typedef void weft_log_fn(enum weft_log_level level, const char *line, void *arg);

/* ---- Engine ---- */

/**
 * Start DPDK's EAL with @p args (no program name, no closing "--"), adding what they leave open.
 * Only needed to pass arguments: weft_engine_create() adopts a running EAL or starts a small one.
 * The caller's affinity is restored. DPDK itself prints if it cannot parse an argument.
 * Thread: any. Errors: -EALREADY EAL runs; -EINVAL a wrong argument; -ENOMEM too few hugepages;
 *         -EMFILE too few descriptors for the lcores.
 */
WEFT_API int weft_eal_start(const char *const *args, uint32_t count, struct weft_error *error);

enum weft_wait_mode {
	WEFT_WAIT_ADAPTIVE, /* spin briefly, then sleep */
	WEFT_WAIT_SPIN,
	WEFT_WAIT_SLEEP,
};

enum weft_hugepages {
	WEFT_HUGEPAGES_AUTO, /* while there are some, unless EAL was given --no-huge */
	WEFT_HUGEPAGES_REQUIRE,
	WEFT_HUGEPAGES_NEVER,
};

/**
 * Let processes of other users connect over shared memory, and connect to them. Such a peer never
 * maps this engine's pool or regions, so a transfer to it costs two copies.
 */
#define WEFT_ENGINE_ANY_USER 0x1U
/** Put a checksum in each o2ib message. One that a peer sends is verified regardless. */
#define WEFT_ENGINE_CHECKSUM 0x2U
/** Connect only from ports below 1024, which takes CAP_NET_BIND_SERVICE. tcp always tries to. */
#define WEFT_ENGINE_USE_PRIVILEGED_PORT 0x4U
/** Refuse peers that do not. */
#define WEFT_ENGINE_REQUIRE_PRIVILEGED_PORT 0x8U
/** Take each NID for a peer of its own, and ask peers to do the same with this engine's. */
#define WEFT_ENGINE_NO_DISCOVERY 0x10U
/** Forward messages between the engine's networks, as an LNet router. */
#define WEFT_ENGINE_ROUTER 0x20U
/** Answer weftctl on a socket in the runtime folder, and DPDK's telemetry if EAL has that on. */
#define WEFT_ENGINE_CONTROL 0x40U
/**
 * Never let a shm peer map the pool, not even one of the same user. Set it when peers must not see
 * each other's data. A transfer from a pool buffer then costs two copies, as from plain memory.
 */
#define WEFT_ENGINE_PRIVATE_POOL 0x80U

enum weft_rdma_driver {
	WEFT_RDMA_VERBS,
	WEFT_RDMA_MLX5, /* falls back to verbs, with a line in the log, if it fails its own check */
};

/** How an RDMA peer is let into a sink. docs/rdma.md compares them. */
enum weft_exposure {
	WEFT_EXPOSE_AUTO,     /* a window where they work, else (as on Soft-RoCE) bounce buffers */
	WEFT_EXPOSE_WINDOW,   /* a type 2 memory window for each transfer */
	WEFT_EXPOSE_REGISTER, /* a registration for each transfer */
	WEFT_EXPOSE_BOUNCE,   /* a copy out of buffers that belong to one connection */
	WEFT_EXPOSE_POOL, /* standing keys: any peer can write all of the pool and the regions */
};

struct weft_engine_opts {
	uint32_t size;
	uint32_t flags;              /* WEFT_ENGINE_* */
	const struct weft_nid *nids; /* to listen on; with none, the process only initiates */
	uint32_t nid_count;
	uint32_t workers; /* default: one for each EAL lcore */
	weft_event_fn *on_event;
	void *event_arg;
	weft_log_fn *on_log;
	void *log_arg;
	const char *runtime_dir;    /* default: see weft_runtime_dir() */
	uint64_t pool_max_bytes;    /* all pool buffers together; default 256 MiB, 8 MiB to 1 TiB */
	uint64_t mailbox_max_bytes; /* shm mailboxes of one interface; default 256 MiB */
	uint32_t wait_mode;         /* enum weft_wait_mode */
	uint32_t hugepages;         /* enum weft_hugepages */
	uint32_t op_timeout_ms;     /* default 30,000 */
	uint32_t peer_timeout_ms; /* silence that makes a peer down; default 30,000, at least 100 */
	uint32_t max_ops;      /* in flight on each worker, plus WEFT_EXTRA_OPS; default 16,384 */
	uint32_t max_peer_ops; /* of those, to one peer; default 1,024 */
	uint32_t max_entries;  /* posted on each worker; default 131,072 */
	uint32_t max_connections;  /* on each worker; default 2,048, at most 4,096 */
	uint32_t queue_depth;      /* credits, 2 to 255; default 255 on shm, 32 on o2ib */
	uint32_t concurrent_sends; /* unfinished sends of a connection; default: the queue depth */
	uint32_t max_fragments;    /* of a peer's sink, 1 to 257; default 257 */
	uint32_t spare_mailboxes;  /* shm mailboxes a listener keeps ready; default 2 */
	uint32_t port;             /* to listen on and to dial; default 987 on o2ib, 988 on tcp */
	uint32_t rdma_driver;      /* enum weft_rdma_driver */
	uint32_t rdma_exposure;    /* enum weft_exposure */
	uint32_t rdma_retries;     /* of a packet with no acknowledgement, 1 to 7; default 5 */
	uint32_t rdma_rnr_retries; /* of a message with no receive, 1 to 7 (for ever); default 6 */
	uint32_t rdma_tos;         /* type of service, up to 255; default: the system's */
	const struct weft_route *routes;
	uint32_t route_count;
	uint32_t router_credits;       /* messages of one connection being forwarded; default 8 */
	uint64_t router_max_bytes;     /* pool buffers for forwarding; default half of the pool */
	uint64_t lazy_max_bytes;       /* PUTs from tcp that wait for an entry; default 64 MiB */
	const struct weft_peer *peers; /* no NID may be given twice */
	uint32_t peer_count;
	uint32_t reserved;
	/* The program's own settings, for `weftctl export`; lent until the engine is destroyed. */
	const struct weft_host_opts *host; /* see config.h; may be NULL */
};

/**
 * Make an engine and start listening. It has one thread of its own, which sleeps except for
 * connection set-up and pool growth, and takes no signals. Poll every worker from then on.
 * Thread: any. Ownership: @p opts is copied.
 * Errors, explained in @p error unless that is NULL: -EINVAL; -E2BIG; -EADDRINUSE a NID is taken;
 *         -EPROTONOSUPPORT no driver for a NID; -ENOMEM; those of the runtime folder;
 *         -EADDRNOTAVAIL no interface has the address; -EACCES a privileged port. For o2ib:
 *         -ENODEV; -ENETDOWN; -ENOBUFS the memlock limit; -ENOTSUP the exposure mode.
 */
WEFT_API int weft_engine_create(const struct weft_engine_opts *opts, struct weft_engine **engine,
                                struct weft_error *error);

/**
 * Refuse new work, give what is in flight up to @p grace_ms to finish, cancel the rest, and free
 * everything, pool buffers and regions included. Every final event is delivered first, here.
 * Thread: any, once no other thread uses the engine or its workers. @p engine may be NULL.
 */
WEFT_API void weft_engine_destroy(struct weft_engine *engine, uint32_t grace_ms);

struct weft_info {
	uint32_t size;
	uint32_t workers;
	struct weft_process self; /* the first NID, or the identity that an initiator took */
	uint64_t page_size;       /* the smallest behind any pool buffer or allocated region */
	uint64_t pool_bytes;
	uint32_t wait_mode;
	uint32_t mailboxes;           /* in use by connections */
	uint32_t spare_mailboxes;     /* ready for new ones */
	uint32_t purgatory_mailboxes; /* closed, but their peer may still write to them */
	uint64_t callers_dropped;     /* tcp connections that were closed before their hello */
	uint32_t changing;            /* non-zero until every worker has followed the last change */
	uint32_t reserved;
};

/** Fill @p info, up to its `size`. Thread: any. Errors: -EINVAL no size. */
WEFT_API int weft_engine_info(const struct weft_engine *engine, struct weft_info *info);

#define WEFT_RUNTIME_DIR_TEXT  32U
#define WEFT_RUNTIME_PATH_TEXT 108U

/**
 * The default runtime folder, where this process would listen: WEFT_RUNTIME_DIR; else `weft` in
 * XDG_RUNTIME_DIR, if that belongs to this user; else /tmp/weft-UID. It need not exist. Use the
 * result and not @p text: a name that does not fit there lasts until this thread's next call.
 * Thread: any.
 */
WEFT_API const char *weft_runtime_dir(char text[WEFT_RUNTIME_DIR_TEXT]);

/**
 * Folder @p index of those where this process looks for others by default, or NULL past the last.
 * With WEFT_RUNTIME_DIR there is only that one. Else they are the two above and /run/user/UID/weft,
 * less any that another user could write to. The name may be written into @p text. Thread: any.
 */
WEFT_API const char *weft_runtime_search_dir(uint32_t index, char text[WEFT_RUNTIME_PATH_TEXT]);

/** Worker @p index, or NULL past the last. Thread: any. */
WEFT_API struct weft_worker *weft_engine_worker(struct weft_engine *engine, uint32_t index);

typedef int weft_worker_fn(struct weft_worker *worker, void *arg);

/**
 * Run @p body for every worker, each on its own EAL lcore, and wait for them all. Worker 0 runs
 * on the calling thread, pinned meanwhile if EAL was given cores. With NULL, workers serve until
 * weft_engine_stop(). Returns the first non-zero result of @p body, else zero.
 * Thread: the one that started EAL. Errors: -ENODEV fewer idle lcores than workers.
 */
WEFT_API int weft_engine_run(struct weft_engine *engine, weft_worker_fn *body, void *arg);

/** From now on weft_wait() gives -ESHUTDOWN. Thread: any, or a signal handler. */
WEFT_API void weft_engine_stop(struct weft_engine *engine);

/*
 * Control of one of the engine's own interfaces. Each worker reports WEFT_EVENT_NET_CHANGED once
 * it has followed; changes made in quick succession may share one event.
 * Thread: any. Errors: -ENODEV @p nid is not one of them.
 */

/** Stop moving messages and data. Operations queue, and connections stay open. */
WEFT_API int weft_net_quiesce(struct weft_engine *engine, struct weft_nid nid);
WEFT_API int weft_net_resume(struct weft_engine *engine, struct weft_nid nid);
/** Close every connection and resume as a new incarnation. Entries stay posted. */
WEFT_API int weft_net_reset(struct weft_engine *engine, struct weft_nid nid);

/** Delete what is listed; else add it. A peer that is given by its primary NID alone goes whole. */
#define WEFT_CHANGE_DELETE 0x1U
/** Pass over what is so already, and let a route that exists take the new priority. */
#define WEFT_CHANGE_IF_NEEDED 0x2U

struct weft_change {
	uint32_t size;
	uint32_t flags; /* WEFT_CHANGE_* */
	const struct weft_nid *nids;
	const struct weft_route *routes;
	const struct weft_peer *peers; /* one that is configured gains or loses the further NIDs */
	uint32_t nid_count;
	uint32_t route_count;
	uint32_t peer_count;
	uint32_t reserved;
};

/**
 * Add or delete NIDs, routes and configured peers: all of them, or on failure none. It waits for
 * the engine's own thread, but not for the workers, which follow as they are polled; see `changing`
 * in weft_engine_info(). Each reports WEFT_EVENT_NET_CHANGED for each NID. What is in flight on a
 * deleted NID has 5 s to finish, or the peer timeout if that is shorter.
 * Thread: any, but not in the log function. Ownership: @p change is copied.
 * Errors, explained in @p error unless that is NULL: -EBUSY the last change is being followed;
 *         -EEXIST; -ENOENT; -ENOSPC past a limit; -EINVAL, also for the last NID, or any of an
 *         engine that only initiates; -E2BIG; -ESHUTDOWN; those of weft_engine_create() for a NID.
 */
WEFT_API int weft_engine_change(struct weft_engine *engine, const struct weft_change *change,
                                struct weft_error *error);

/* ---- Workers ---- */

/** Thread: any. */
WEFT_API uint32_t weft_worker_index(const struct weft_worker *worker);

/** Replace the handler that the engine's options gave this worker. */
WEFT_API void weft_worker_set_handler(struct weft_worker *worker, weft_event_fn *on_event,
                                      void *arg);

/**
 * Do a bounded amount of work and deliver at most @p budget events. Never blocks.
 * Returns the number delivered. Errors: -EDEADLK called from the handler; -EINVAL no budget.
 */
WEFT_API int weft_poll(struct weft_worker *worker, uint32_t budget);

#define WEFT_FOREVER UINT64_MAX

/**
 * Poll, waiting in the engine's wait mode, until there are events or @p timeout_ns has passed.
 * Errors: those of weft_poll(); -ESHUTDOWN after weft_engine_stop().
 */
WEFT_API int weft_wait(struct weft_worker *worker, uint32_t budget, uint64_t timeout_ns);

/**
 * Push out what was started since the last poll: until then a peer may not see it. weft_poll(),
 * weft_wait() and weft_arm() do so too. In the handler it does nothing: what is started there may
 * not leave until that poll ends, even if its final event comes first.
 */
WEFT_API void weft_flush(struct weft_worker *worker);

/** The descriptor for the host's epoll set. Do not read or close it. Thread: any. */
WEFT_API int weft_worker_fd(const struct weft_worker *worker);

/**
 * Call last before sleeping. On zero, the descriptor becomes readable when there is work or a
 * deadline is due; the next weft_poll() clears it. It may also be readable for nothing.
 * Errors: -EAGAIN there is work now, so poll instead; -EDEADLK called from the handler.
 */
WEFT_API int weft_arm(struct weft_worker *worker);

/**
 * weft_arm() for a loop that is to wait in the engine's wait mode. Call it on each turn, saying
 * whether the host had work of its own. It gives -EAGAIN, perhaps after yielding the core, until
 * both have been idle for long enough to sleep.
 */
WEFT_API int weft_rest(struct weft_worker *worker, int had_work);

/** Make the worker deliver WEFT_EVENT_WAKE. Thread: any, or a signal handler. */
WEFT_API void weft_wake(struct weft_worker *worker);

struct weft_stats {
	uint32_t size;
	/* Now. */
	uint32_t ops;
	uint32_t entries;
	uint32_t connections;
	uint32_t waiting_puts; /* on lazy portals */
	int32_t buffers;       /* allocated less freed here; the sum over workers is in use */
	/* Since the start. */
	uint64_t messages_sent;
	uint64_t messages_received;
	uint64_t dropped;       /* no entry matched, too long, or a stale answer */
	uint64_t handed_over;   /* messages and operations passed to another worker */
	uint64_t credit_stalls; /* messages that had to queue */
	uint64_t buffer_stalls; /* transfers that waited for a bounce buffer */
	uint64_t noops_sent;
	uint64_t timeouts;
	uint64_t connect_attempts;
	uint64_t rejects_sent;
	uint64_t protocol_errors;
	uint64_t sleeps;
	uint64_t resent;     /* never left by one rail or gateway, and were given to another */
	uint64_t forwarded;  /* as a router */
	uint64_t bytes_sent; /* of payload */
	uint64_t bytes_received;
	/* The time from one poll's end to the next one's is busy if that poll found work. */
	uint64_t busy_ns;
	uint64_t idle_ns; /* the rest, and all sleep in the engine's own ways of waiting */
};

/** Fill @p stats, up to its `size`. Errors: -EINVAL no size. */
WEFT_API int weft_worker_stats(const struct weft_worker *worker, struct weft_stats *stats);

/* ---- Memory ----
 *
 * Operations and entries take any memory, and weft finds out by address what it is. Peers of the
 * same user on shared memory read pool buffers and shared regions in place, so a transfer from them
 * is one copy. Other sources, and other users, cost a second one. A sink is equally fast anywhere.
 */

/**
 * Take a page-aligned pool buffer of at least @p length bytes, up to WEFT_MAX_MESSAGE.
 * Errors: -EAGAIN the pool is growing, or moving free memory to this size; -ENOBUFS it is at its
 *         cap; WEFT_EVENT_CAN_ALLOC follows both. -EMSGSIZE too long: use a region.
 */
WEFT_API int weft_buf_alloc(struct weft_worker *worker, size_t length, void **buffer);

/**
 * Give a buffer back, on any worker. Errors: -EINVAL not an allocated pool buffer; -EBUSY an
 * operation, an entry or a call still uses it, so free it after the final event.
 */
WEFT_API int weft_buf_free(struct weft_worker *worker, void *buffer);

/**
 * Make a zeroed shared region, on hugepages where the engine uses them.
 * Thread: any; it makes system calls.
 * Errors: -ENOMEM; -EMFILE; -ENOSPC 256 regions exist, the pool's chunks among them; -EINVAL.
 */
WEFT_API int weft_region_alloc(struct weft_engine *engine, size_t length, void **addr,
                               struct weft_error *error);

/** Let shm peers of the same user read it in place: `fd` and `fd_offset` say what is mapped there.
 */
#define WEFT_REGION_SHARED 0x1U

struct weft_region_opts {
	uint32_t size;
	uint32_t flags; /* WEFT_REGION_* */
	void *addr;
	uint64_t length;
	uint64_t fd_offset;
	int32_t fd; /* a memfd made with MFD_ALLOW_SEALING, mapped MAP_SHARED at `addr` */
	uint32_t reserved;
};

/**
 * Register the caller's own memory. A shared region's file is allocated in full and sealed
 * against shrinking and against new writers; such peers can read all of that file. A refused one is
 * left unsealed.
 * Thread: any. Ownership: the memory stays mapped until released; the descriptor is duplicated.
 * Errors: -EINVAL; -E2BIG; -EEXIST it overlaps a region; -ENOMEM the file cannot be allocated;
 *         -EMFILE; -ENOSPC 256 regions exist, the pool's chunks among them.
 */
WEFT_API int weft_region_register(struct weft_engine *engine, const struct weft_region_opts *opts,
                                  struct weft_error *error);

/**
 * Free an allocated region or forget a registered one.
 * Thread: any. Errors: -ENOENT no such region starts at @p addr; -EBUSY an operation, an entry or a
 *         call still uses it, so release it after the final event.
 */
WEFT_API int weft_region_release(struct weft_engine *engine, void *addr);

/* ---- Operations: the initiator's side ---- */

/** A PUT is done only when the target has acknowledged it. A GET ignores this. */
#define WEFT_OP_ACK 0x1U
/**
 * Only for a target whose messages have WEFT_EVENT_PRIVILEGED. If that process has gone and an
 * unprivileged one has its NID, nothing is sent, and the operation ends with -EACCES.
 */
#define WEFT_OP_PRIVILEGED 0x2U

struct weft_op {
	uint32_t size;
	uint32_t flags;             /* WEFT_OP_* */
	struct weft_process target; /* PID 0: the listener */
	uint32_t portal;
	uint32_t offset; /* into an entry with WEFT_ENTRY_REMOTE_OFFSET */
	uint64_t match_bits;
	uint64_t user_data; /* a PUT carries it to the target's event */
	uint64_t cookie;    /* comes back in the final event */
	/* The memory: either `addr` and `length`, or `iov` and `iov_count`. */
	void *addr;
	uint64_t length;
	const struct iovec *iov;
	uint32_t iov_count;
	uint32_t timeout_ms; /* default: the engine's */
};

/** Names an operation until its final event, and nothing afterwards. Never zero. */
struct weft_op_id {
	uint64_t value;
};

/**
 * Start a PUT, connecting if need be. Exactly one WEFT_EVENT_PUT_DONE follows. Never blocks.
 * Above WEFT_MAX_MESSAGE it goes as acknowledged pieces, which need an entry with
 * WEFT_ENTRY_REMOTE_OFFSET, no threshold and no `max_size`.
 * Ownership: the memory and the `iov` array are lent until the final event. @p id may be NULL.
 * Errors: -EAGAIN back-pressure, WEFT_EVENT_CAN_SEND follows; -ENETUNREACH no interface or route
 *         for it; -EMSGSIZE past a limit; -EINVAL, also for a PID that is neither a listener's
 *         nor an initiator's; -E2BIG; -ENOMEM; -ESHUTDOWN.
 */
WEFT_API int weft_put(struct weft_worker *worker, const struct weft_op *op, struct weft_op_id *id);

/** The same for a GET into the memory, which ends with WEFT_EVENT_GET_DONE. */
WEFT_API int weft_get(struct weft_worker *worker, const struct weft_op *op, struct weft_op_id *id);

/**
 * End an operation early. Its final event still follows, once the peer can no longer reach the
 * memory, and reports success if the operation finished first.
 * Errors: -ENOENT it has had its final event, or is another worker's.
 */
WEFT_API int weft_cancel(struct weft_worker *worker, struct weft_op_id id);

/* ---- Entries: the target's side ---- */

#define WEFT_ENTRY_PUT 0x01U /* peers may write */
#define WEFT_ENTRY_GET 0x02U /* peers may read */
#define WEFT_ENTRY_REMOTE_OFFSET                                                                   \
	0x04U /* the initiator gives the offset; else each follows the last */
#define WEFT_ENTRY_TRUNCATE    0x08U /* cut what is too long; else drop it */
#define WEFT_ENTRY_AUTO_UNLINK 0x10U /* end when used up: the last event is WEFT_EVENT_FINAL */
#define WEFT_ENTRY_NO_ACK      0x20U /* never acknowledge a PUT */

struct weft_entry {
	uint32_t size;
	uint32_t flags;             /* WEFT_ENTRY_* */
	struct weft_process source; /* only this initiator; a zero NID or PID is any */
	uint32_t portal;
	uint32_t threshold; /* used up after this many messages; default: no limit */
	uint64_t match_bits;
	uint64_t ignore_bits;
	uint64_t cookie; /* comes back in each event */
	/* The memory, less than 4 GiB: either `addr` and `length`, or `iov` and `iov_count`. */
	void *addr;
	uint64_t length;
	const struct iovec *iov;
	uint32_t iov_count;
	uint32_t timeout_ms; /* unlinked after this long; default: never */
	uint32_t max_size;   /* room for each message; used up when less is left */
	uint32_t reserved;
};

/** Names an entry until its final event, and nothing afterwards. Never zero. */
struct weft_entry_id {
	uint64_t value;
};

/**
 * Post an entry. A message goes to the oldest entry that matches it on the worker where it
 * arrives, and failing that to the other workers. The entry's events come on @p worker, and
 * exactly one of them is WEFT_EVENT_FINAL.
 * Ownership: the memory and the `iov` array are lent until that event. @p id may be NULL.
 * Errors: -ENOSPC `max_entries` are posted; -EMSGSIZE past a limit; -EINVAL; -E2BIG; -ESHUTDOWN.
 */
WEFT_API int weft_post(struct weft_worker *worker, const struct weft_entry *entry,
                       struct weft_entry_id *id);

/**
 * Stop matching, and cancel the entry's transfers. Its final event follows theirs.
 * Errors: -ENOENT it has had its final event, or is another worker's.
 */
WEFT_API int weft_unlink(struct weft_worker *worker, struct weft_entry_id id);

/** Bits with this top byte are weft_unique_bits()'s to give out: choose your own outside them. */
#define WEFT_UNIQUE_BITS_MASK UINT64_C(0xff00000000000000)
#define WEFT_UNIQUE_BITS_MARK UINT64_C(0x7700000000000000)

/**
 * Match bits that this engine gives out once. They name the worker, so a message that arrives
 * elsewhere goes straight to it.
 */
WEFT_API uint64_t weft_unique_bits(struct weft_worker *worker);

/**
 * On a lazy portal, a PUT that matches nothing waits for an entry and holds its sender's credit,
 * or on tcp a part of `lazy_max_bytes`. Turning that off drops those that wait. One that has come
 * whole outlives its connection by `op_timeout_ms`. Thread: any. Errors: -EINVAL no such portal.
 */
WEFT_API int weft_portal_set_lazy(struct weft_engine *engine, uint32_t portal, int lazy);

/* ---- Nodes ----
 *
 * A ping is a GET of WEFT_PING_BYTES from these bits of portal 0. Every LNet node answers it. The
 * engine does so by itself, and messages with these bits reach no entry there.
 */

#define WEFT_PING_PORTAL 0U
#define WEFT_PING_BITS   UINT64_C(0x8000000000000000)
#define WEFT_PING_BYTES  3960U

#define WEFT_NODE_MULTI_RAIL 0x1U /* its NIDs are one peer */
#define WEFT_NODE_ROUTER     0x2U

#define WEFT_RAIL_UP 0x1U

struct weft_rail {
	struct weft_nid nid;
	uint32_t flags; /* WEFT_RAIL_UP */
	uint32_t reserved;
};

struct weft_node {
	uint32_t size;
	uint32_t flags; /* WEFT_NODE_* */
	uint32_t pid;
	uint32_t rail_count; /* zero if it names none, as on shm without discovery */
	struct weft_rail rails[WEFT_MAX_RAILS]; /* the primary is first */
};

/**
 * Fill @p node, up to its `size`, from the @p length bytes that a ping brought. A rail is up if
 * the node says so. Thread: any. Errors: -EPROTO they are no ping block; -EINVAL no size.
 */
WEFT_API int weft_ping_read(const void *block, size_t length, struct weft_node *node);

/**
 * The same from what discovery has learned of @p peer (PID 0: the listener), with its rail over
 * shared memory if it has one. A rail is up if this worker has a link to it, or a gateway, and
 * neither end reports its interface as down.
 * Errors: -ENOENT this worker has not heard from the peer of late; -EINVAL no size; -E2BIG.
 */
WEFT_API int weft_peer_info(struct weft_worker *worker, struct weft_process peer,
                            struct weft_node *node);

/**
 * Whether @p peer has shown that @p nid is its own, by a privileged port at that address, or is
 * configured with it. Use it for access checks: weft_peer_info() lists whatever the peer claims.
 * Errors: -EACCES it has not; -EINPROGRESS not yet, and it is being asked; -E2BIG.
 */
WEFT_API int weft_peer_check_rail(struct weft_worker *worker, struct weft_process peer,
                                  struct weft_nid nid);

#ifdef __cplusplus
}
#endif

#endif
