/*
 * The queue-pair cut: what every driver offers the link above it.
 *
 * A driver moves bytes over reliable connections and reports events. It knows nothing of credits
 * and never calls upwards. A device is one interface of one engine; it has a completion queue on
 * each worker; a queue pair belongs to one completion queue, and to that worker's thread.
 *
 * Every driver promises:
 * - Messages arrive once, whole and in order, and never before a WRITE that was posted earlier.
 * - Each accepted request completes once: in the call itself, or by one event.
 * - The peer may not see a request before the next flush().
 * - A call that found no room is followed by an event on that queue pair once there is some.
 * - What the peer sent and flushed before it disconnected comes before QP_DISCONNECTED, provided
 *   that those sends had completed.
 * - After disconnect(), whatever is unfinished completes, and then QP_DRAINED is the last event.
 *   From then on every key of the queue pair is dead, and no memory lent to it is touched.
 */
#ifndef WEFT_PMD_QP_H
#define WEFT_PMD_QP_H

#include <weft/weft.h>

#include "base/reactor.h"
#include "mempool/keys.h"
#include "mempool/span.h"

struct region_table;

#define QP_PRIVATE_MAX 56U

/*
 * What the link tells its peer in a connection request, an acceptance or a rejection. It may
 * arrive padded with zeros.
 */
struct qp_private {
	uint32_t length;
	uint8_t bytes[QP_PRIVATE_MAX];
};

/* Each driver's objects start with these. */
struct qp_device {
	const struct qp_driver *driver;
};

struct qp_cq {
	const struct qp_driver *driver;
};

#define QP_SLOT_BYTES 60U

/* A short message in one cache line. */
struct qp_slot {
	uint8_t bytes[QP_SLOT_BYTES];
	_Atomic uint32_t mark; /* written last: length << 16, and bits of the driver's */
};

/*
 * Slots that a driver may lend until it is next called. Filling one is the same as reserve() and
 * commit(), without the calls. When they are full, a reserve() alone may lend more.
 */
struct qp_stage {
	struct qp_slot *next;
	struct qp_slot *end;
	uint32_t mark; /* the driver's bits */
};

struct qp {
	void *owner;           /* the link's; given to connect() or accept() */
	struct qp_stage stage; /* zero if the driver lends none */
};

static inline bool qp_can_stage(const struct qp *qp, uint32_t length)
{
	return qp->stage.next != qp->stage.end && length <= QP_SLOT_BYTES;
}

/*
 * Start taking the next slot's line from a peer that polls it, while its message is still being
 * made. Only a real store does that: a prefetch is content with a shared copy.
 */
static inline void qp_claim_stage(const struct qp *qp)
{
	if (qp->stage.next != qp->stage.end)
		*(volatile uint8_t *)qp->stage.next->bytes = 0;
}

/* Send what has been written to `stage.next`. */
static inline void qp_stage(struct qp *qp, uint32_t length)
{
	struct qp_slot *slot = qp->stage.next++;

	atomic_store_explicit(&slot->mark, length << 16 | qp->stage.mark, memory_order_release);
}

static inline uint32_t qp_slot_length(const struct qp_slot *slot)
{
	const uint32_t length = atomic_load_explicit(&slot->mark, memory_order_relaxed) >> 16;

	return MIN_OF(length, QP_SLOT_BYTES);
}

/* An incoming connection. It may pass to any worker, which then accepts or rejects it. */
struct qp_request {
	struct qp_private private_data;
	struct weft_nid from; /* as the driver sees it */
	uint16_t from_port;
	bool privileged; /* as `theirs` in struct qp_privileges */
	bool forbidden;  /* by the driver's settings, which has logged why: reject it */
};

/* Which ends of a connection have a port below 1024. */
struct qp_privileges {
	bool ours;
	bool theirs; /* on shared memory: the peer is root, or this process's own user */
};

/* Memory that a peer can reach. The range's bytes have the addresses from `addr` up. */
struct qp_window {
	uint64_t key;
	uint64_t addr;
};

enum qp_event_type {
	QP_RECEIVED, /* `data`, `length`. May come before QP_ESTABLISHED on the accepting side */
	QP_RECEIVED_SLOTS, /* the same for `length` slots at `data`, which the peer had staged */
	QP_SENT,           /* `length` more sends have completed */
	QP_MOVED,          /* a pending read() or write() ended: `context`, `status` */
	QP_EXPOSED,        /* a pending expose() ended: `context`, `status` */
	QP_REVOKED,        /* a pending revoke() ended: `context`, `status` */
	QP_WRITABLE,       /* there is room again */
	QP_REQUEST,        /* `context` is a struct qp_request; there is no queue pair yet */
	QP_ESTABLISHED,  /* `length`: the agreed timeout in ms, or 0. When dialled, `data` as below
	                  */
	QP_REJECTED,     /* `data` is the peer's struct qp_private. Call disconnect() */
	QP_DISCONNECTED, /* it broke or never opened: `status`. Call disconnect() */
	QP_DRAINED,      /* call destroy() */
};

struct qp_event {
	void *owner; /* of the queue pair */
	union {
		const void *data; /* lent until flush(); a peer may still be able to change it */
		void *context;
	};
	uint32_t length;
	int16_t status;
	uint16_t type; /* enum qp_event_type */
};

#define QP_SHORT_READ (16U << 10)

/* What protocol code may know of a driver. */
struct qp_caps {
	uint32_t max_message; /* the longest SEND */
	uint32_t
		direct_from; /* from this length, moving data by key beats copying it into a SEND */
	/* If not zero, each connection takes this much of the engine's mailbox_max_bytes. */
	uint32_t mailbox_bytes;
	uint16_t queue_depth;        /* the default */
	bool sends_complete_at_once; /* commit() is the completion: there is no QP_SENT */
	bool exposes_scattered;      /* else expose() takes one contiguous range */
	bool reads;                  /* has read(); exposing for KEY_READ is never pending */
	bool reads_at_once;  /* read() is never pending, and takes QP_SHORT_READ bytes whole */
	bool aborts;         /* has recall(), and a peer's use of a revoked key does no harm */
	bool local;          /* both ends of a connection are on one completion queue */
	bool wide_keys;      /* keys pass 32 bits, and only shared regions can be read */
	bool places_unasked; /* a device places WRITEs, even while this side is paused */
};

/* What one connection costs, for weft_config_estimate(). */
struct qp_cost {
	uint64_t idle_bytes;
	uint64_t extra_busy_bytes; /* added to idle_bytes once the connection has carried traffic */
	uint64_t locked_bytes;     /* the part of both that counts against RLIMIT_MEMLOCK */
	uint32_t descriptors;
	bool locks_pool; /* each device also registers the engine's whole buffer pool */
};

/* weft.h's settings for o2ib and tcp, with their defaults filled in. */
struct qp_inet_config {
	enum weft_exposure exposure;
	uint16_t port;
	uint8_t retries;
	uint8_t rnr_retries;
	uint8_t type_of_service;
	bool use_privileged_port;
	bool require_privileged_port;
	/* On RDMA, READs go only where one side asked to issue them and the other to serve them. */
	bool issues_reads;
	bool serves_reads;
};

struct qp_device_config {
	struct weft_process self;
	bool listens; /* requests come to the completion queue of reactor 0 */
	bool any_user;
	uint32_t timeout_ms;
	uint32_t spare_mailboxes;
	uint64_t mailbox_max_bytes;
	const char *runtime_dir; /* NULL: the default */
	struct reactor *control; /* for slow work */
	struct region_table *regions;
	void *fabric; /* of a simulated driver */
	struct qp_inet_config inet;
};

struct qp_device_usage {
	uint32_t mailboxes;
	uint32_t spare_mailboxes;
	uint32_t purgatory_mailboxes;
	uint64_t callers_dropped;
};

struct qp_params {
	void *owner;
	uint32_t receives; /* messages that the peer may have sent and this side not handed back */
	uint32_t windows;  /* exposed at once */
	/* Not zero: this many must fit whatever their sizes, since none closes before all are open.
	 */
	uint32_t windows_together;
	uint32_t channel; /* not zero: it displaces only a connection with the same number */
	uint16_t port;    /* to dial, if not the device's */
	struct qp_private private_data;
	struct qp_private
		if_revocable;      /* if not empty: in its place, if peers can revoke our keys */
	struct qp_private refusal; /* the rejection, if the driver finds no room after accept() */
};

#define QP_PENDING 1 /* from expose() and revoke(): an event will tell */

/* The result of read() and write(), which take a prefix of what they are given. */
struct qp_progress {
	int32_t bytes; /* zero: no room; negative: an errno, and nothing is pending */
	bool pending;  /* QP_MOVED will tell, and the memory is lent until then */
};

struct qp_control_ops {
	/* On the control thread if that runs. A reactor's own thread may be running too. */
	int (*open)(const struct qp_device_config *config, struct qp_device **device,
	            struct weft_error *error);
	int (*open_cq)(struct qp_device *device, struct reactor *reactor, struct qp_cq **cq);
	/* Frees the completion queues too. Every queue pair and request has been ended. */
	void (*close)(struct qp_device *device);

	/* Optional, on a worker that will outlive the device: its last call. It has no queue pair.
	 */
	void (*leave_cq)(struct qp_cq *cq);

	/* Optional, on the control thread. */
	void (*stop_listening)(struct qp_device *device);
	void (*reset)(struct qp_device *device);
	void (*regions_changed)(struct qp_device *device);
	/* For a listener, after open() and whenever the host's interfaces may have changed. */
	void (*follow_interfaces)(struct qp_device *device);
	/* Optional, on any thread: add to @p usage. */
	void (*usage)(const struct qp_device *device, struct qp_device_usage *usage);

	/* Optional, without a device: the cost of a connection that has @p receives receive
	 * buffers. */
	struct qp_cost (*estimate)(uint32_t receives);

	/* Optional, on any thread: the NID by which a device that has none is known to @p to. */
	struct weft_nid (*source)(const struct qp_device *device, struct weft_nid to);

	/* Optional, on the worker, once the queue pair is established. */
	struct qp_privileges (*privileges)(struct qp *qp);

	/*
	 * On the worker, and never slow. NULL means no memory; other failures are events. A second
	 * connection from one completion queue to one peer may displace the first.
	 */
	struct qp *(*connect)(struct qp_cq *cq, struct weft_nid to, const struct qp_params *params);
	/* Takes the request unless it returns NULL. */
	struct qp *(*accept)(struct qp_cq *cq, struct qp_request *request,
	                     const struct qp_params *params);
	void (*reject)(struct qp_cq *cq, struct qp_request *request, const struct qp_private *why);
	void (*disconnect)(struct qp *qp);
	void (*destroy)(struct qp *qp);
	/* While paused, nothing from peers is received or placed. Other events still come. */
	void (*pause)(struct qp_cq *cq, bool paused);
	/* True: nothing is waiting, and what comes will wake the reactor. poll() disarms. */
	bool (*arm)(struct qp_cq *cq);
};

/* For an established queue pair, until disconnect(). */
struct qp_data_ops {
	/* Where to write a message of @p length bytes, or NULL if there is no room. */
	uint8_t *(*reserve)(struct qp *qp, uint32_t length);
	/* Send it. No other call comes between the two. */
	void (*commit)(struct qp *qp, uint32_t length);
	/* Optional: the same, and it may revoke @p key of a peer that has said that it can be. */
	void (*commit_revoking)(struct qp *qp, uint32_t length, uint32_t key);

	/* @p local is not empty. Its iovec is lent like the memory; the span itself is copied. */
	struct qp_progress (*write)(struct qp *qp, const struct span *local,
	                            struct qp_window remote, void *context);
	struct qp_progress (*read)(struct qp *qp, const struct span *local, struct qp_window remote,
	                           void *context);
	/* Complete what is pending for @p context soon, whatever the peer does. */
	void (*recall)(struct qp *qp, void *context);

	/*
	 * Zero, QP_PENDING, -EAGAIN if there is no room, or -ENOTSUP if peers cannot read this
	 * memory. @p window is set by the time of success, and opens no later than the next message
	 * leaves. With `windows_together`, only the caller knows whether a window will close and
	 * make room, so a lack that nothing else can end is -ENOBUFS.
	 */
	int (*expose)(struct qp *qp, const struct span *span, enum key_access access,
	              struct qp_window *window, void *context);
	/* Optional, just before revoke(): a driver that bounces brings the first bytes home. */
	void (*collect)(struct qp *qp, struct qp_window window, uint32_t length);
	/* Zero, QP_PENDING, or -ECANCELED: done, but a recalled WRITE left the memory undefined. */
	int (*revoke)(struct qp *qp, struct qp_window window, void *context);

	/* Sets @p busy if it did work that has no event. Each call is followed by flush(). */
	uint32_t (*poll)(struct qp_cq *cq, struct qp_event *events, uint32_t max, bool *busy);
	/* Take back the buffers that poll() lent, and only then publish what was posted. */
	void (*flush)(struct qp_cq *cq);
};

struct qp_driver {
	struct qp_data_ops data;
	struct qp_control_ops control;
	struct qp_caps caps;
};

#endif
