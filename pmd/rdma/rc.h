/*
 * Reliable connections on an RDMA device, as a data path sees them. pmd/rdma makes, connects,
 * drains and destroys the queues and guards memory; a data path posts to them and polls them.
 *
 * A data path supplies reserve(), commit(), poll() and flush() from the inline parts below, and a
 * struct rc_path for the rest. Its own state follows ours: its objects start with these.
 *
 * The send queue has separate shares for SENDs, transfers and windows, all counted here, so a data
 * path never finds it full. Every READ, WRITE and invalidation is signalled, and the last SEND of a
 * burst; binds and other SENDs are not. A completion gives at most one event.
 */
#ifndef WEFT_PMD_RDMA_RC_H
#define WEFT_PMD_RDMA_RC_H

#include <infiniband/verbs.h>

#include "pmd/inet/inet.h"

#define RC_MESSAGE_BYTES 4096U
#define RC_MAX_GATHER    8U   /* pieces of one READ or WRITE */
#define RC_MAX_INLINE    220U /* with its headers, four of a ConnectX's 64-byte blocks */

struct rc_path;

struct rc_cq {
	struct qp_cq base;
	struct rc_qp *touched; /* have something for flush() */
	bool eventful;         /* poll() has more to do than reap, or no queue to reap */
	const struct rc_path *path;
	/* These exist from adopt_cq() until the last queue pair has been destroyed. */
	struct ibv_cq *verbs;
	struct ibv_td *thread_domain; /* of all its queue pairs; NULL if the device has none */
	uint32_t wakeups;             /* events taken from the completion channel */
	struct rc_worker *worker;
};

/* All counters run freely. */
struct rc_qp {
	struct qp base;
	struct rc_cq *cq;
	struct rc_qp *next_touched;
	bool touched;
	bool flowing; /* an arrival may be reported at once */

	uint32_t sends;
	uint32_t sends_sealed;
	uint32_t sends_done;
	uint32_t send_mask;
	uint32_t *burst_ends; /* by a burst's first SEND */
	uint8_t *send_buffers;

	uint32_t received;
	uint32_t repost_at; /* the count of `received` that makes buffers due back */
	uint32_t receive_mask;
	uint8_t *receive_buffers;

	uint32_t lkey; /* of both kinds of buffer */
	uint32_t receives_posted;
	uint32_t repost_batch;
	bool can_invalidate; /* the device has SEND with invalidation */
	struct ibv_qp *verbs;
	struct ibv_qp_cap cap; /* what pmd/rdma relies on; the device may have granted more */
	struct rc_conn *conn;
};

struct rc_path {
	const struct qp_driver *driver;
	size_t cq_size; /* zeroed, and aligned to a cache line */
	size_t qp_size;
	/* Not zero: the completion queue has this many entries, or the device's most, for good. */
	uint32_t fixed_cq_entries;

	/* Optional, on the control thread, for a queue that is new and idle. A negative errno. */
	int (*adopt_cq)(struct rc_cq *cq);
	int (*adopt_qp)(struct rc_qp *qp);
	/* Optional: free what adopt_qp() allocated, whether or not that succeeded. */
	void (*free_qp)(struct rc_qp *qp);

	/*
	 * Optional, on the worker. Completions for @p qp come only between these two, and its
	 * number is not attached again meanwhile. Its queues may be gone from disconnect() on: from
	 * then, only pass its completions on. After attach(), flush() is due to post every receive.
	 */
	void (*attach)(struct rc_qp *qp);
	void (*detach)(struct rc_qp *qp);
	/* Fewer than @p max events means that the completion queue was found empty. */
	uint32_t (*reap)(struct rc_cq *cq, struct qp_event *events, uint32_t max);
	/* Ask for a channel event at the next completion. False if one is there already. */
	bool (*arm)(struct rc_cq *cq);

	/* Each adds one request for the next flush(). */
	void (*transfer)(struct rc_qp *qp, enum ibv_wr_opcode opcode, const struct ibv_sge *pieces,
	                 uint32_t count, struct qp_window remote);
	/* Both NULL if the path cannot bind windows. */
	void (*bind)(struct rc_qp *qp, struct ibv_mw *window, uint32_t key,
	             const struct ibv_mw_bind_info *range);
	void (*invalidate)(struct rc_qp *qp, uint32_t key);
};

static inline struct rc_qp *rc_qp_of(struct qp *qp)
{
	return CONTAINER_OF(qp, struct rc_qp, base);
}

static inline struct rc_cq *rc_cq_of(struct qp_cq *cq)
{
	return CONTAINER_OF(cq, struct rc_cq, base);
}

static ALWAYS_INLINE void rc_touch(struct rc_qp *qp)
{
	if (qp->touched)
		return;
	qp->touched = true;
	qp->next_touched = qp->cq->touched;
	qp->cq->touched = qp;
}

/* ---- reserve() and commit() ---- */

static ALWAYS_INLINE bool rc_can_send(const struct rc_qp *qp)
{
	return qp->sends - qp->sends_done <= qp->send_mask;
}

/* Registered room for the next SEND. One that goes inline need not use it. */
static ALWAYS_INLINE uint8_t *rc_send_buffer(const struct rc_qp *qp)
{
	return qp->send_buffers + (size_t)(qp->sends & qp->send_mask) * RC_MESSAGE_BYTES;
}

static ALWAYS_INLINE void rc_count_send(struct rc_qp *qp)
{
	qp->sends++;
	rc_touch(qp);
}

/* ---- flush(): for each touched queue pair, post receives, seal, and ring ---- */

static ALWAYS_INLINE struct rc_qp *rc_take_touched(struct rc_cq *cq)
{
	struct rc_qp *qp = cq->touched;

	if (qp) {
		cq->touched = qp->next_touched;
		qp->touched = false;
	}
	return qp;
}

/* The buffer of the receive with this count. The ring has `receive_mask` + 1 of them. */
static ALWAYS_INLINE uint8_t *rc_receive_buffer(const struct rc_qp *qp, uint32_t count)
{
	return qp->receive_buffers + (size_t)(count & qp->receive_mask) * RC_MESSAGE_BYTES;
}

static ALWAYS_INLINE bool rc_receives_due(const struct rc_qp *qp)
{
	return (int32_t)(qp->received - qp->repost_at) >= 0;
}

/* Once they are due: how many receives to post, the last of them being `receives_posted` - 1. */
static ALWAYS_INLINE uint32_t rc_take_receives(struct rc_qp *qp)
{
	const uint32_t before = qp->receives_posted;

	qp->receives_posted = qp->received + qp->receive_mask + 1;
	qp->repost_at = qp->received + qp->repost_batch;
	return qp->receives_posted - before;
}

/* True if SENDs were added since the last call: signal the last of them. */
static ALWAYS_INLINE bool rc_seal_sends(struct rc_qp *qp)
{
	if (qp->sends == qp->sends_sealed)
		return false;
	qp->burst_ends[qp->sends_sealed & qp->send_mask] = qp->sends;
	qp->sends_sealed = qp->sends;
	return true;
}

/* ---- reap(): one call for each completion. Each returns how many events it wrote ---- */

/* The buffer that the next receive completion is about, for payloads scattered to a CQE. */
uint8_t *rc_arrival_buffer(const struct rc_qp *qp);
void rc_hold(struct rc_qp *qp, uint32_t length);

static ALWAYS_INLINE void rc_lend(struct rc_qp *qp, uint32_t length, struct qp_event *event)
{
	*event = (struct qp_event){.owner = qp->base.owner,
	                           .data = rc_receive_buffer(qp, qp->received),
	                           .length = length,
	                           .type = QP_RECEIVED};
	if (UNLIKELY(++qp->received == qp->repost_at))
		rc_touch(qp);
}

static ALWAYS_INLINE uint32_t rc_on_receive(struct rc_qp *qp, uint32_t length,
                                            struct qp_event *event)
{
	if (UNLIKELY(!qp->flowing)) {
		rc_hold(qp, length);
		return 0;
	}
	rc_lend(qp, length, event);
	return 1;
}

static ALWAYS_INLINE uint32_t rc_on_send(struct rc_qp *qp, struct qp_event *event)
{
	const uint32_t end = qp->burst_ends[qp->sends_done & qp->send_mask];

	*event = (struct qp_event){
		.owner = qp->base.owner, .length = end - qp->sends_done, .type = QP_SENT};
	qp->sends_done = end;
	return 1;
}

/* The message that is about to be reported has invalidated one of our keys. */
void rc_on_invalidated(struct rc_qp *qp, uint32_t key);
/* A READ, a WRITE or an invalidation. */
uint32_t rc_on_work(struct rc_qp *qp, struct qp_event *event);
/* Any completion that failed, and any post. It gives no event at once. */
COLD void rc_on_error(struct rc_qp *qp, enum ibv_wc_status status);

/* ---- poll() ---- */

uint32_t rc_poll_eventful(struct rc_cq *cq, struct qp_event *events, uint32_t max, bool *busy);

static ALWAYS_INLINE uint32_t rc_poll(struct rc_cq *cq, struct qp_event *events, uint32_t max,
                                      bool *busy,
                                      uint32_t (*reap)(struct rc_cq *cq, struct qp_event *events,
                                                       uint32_t max))
{
	return UNLIKELY(cq->eventful) ? rc_poll_eventful(cq, events, max, busy)
	                              : reap(cq, events, max);
}

/* ---- The rest of a struct qp_driver ---- */

int rc_open(const struct rc_path *path, const struct qp_device_config *config,
            struct qp_device **opened, struct weft_error *error);
int rc_open_cq(struct qp_device *base, struct reactor *reactor, struct qp_cq **opened);
void rc_close(struct qp_device *base);
void rc_stop_listening(struct qp_device *base);
void rc_regions_changed(struct qp_device *device);
struct qp *rc_connect(struct qp_cq *base, struct weft_nid to, const struct qp_params *params);
struct qp *rc_accept(struct qp_cq *cq, struct qp_request *request, const struct qp_params *params);
void rc_reject(struct qp_cq *cq, struct qp_request *request, const struct qp_private *why);
void rc_disconnect(struct qp *base);
void rc_destroy(struct qp *base);
struct qp_privileges rc_privileges(struct qp *base);
void rc_pause(struct qp_cq *cq, bool paused);
bool rc_arm(struct qp_cq *cq);
struct qp_progress rc_write(struct qp *base, const struct span *local, struct qp_window remote,
                            void *context);
struct qp_progress rc_read(struct qp *base, const struct span *local, struct qp_window remote,
                           void *context);
int rc_expose(struct qp *qp, const struct span *span, enum key_access access,
              struct qp_window *window, void *context);
void rc_collect(struct qp *qp, struct qp_window window, uint32_t length);
int rc_revoke(struct qp *qp, struct qp_window window, void *context);

/* All but open(), which calls rc_open(). */
#define RC_CONTROL_OPS                                                                             \
	.open_cq = rc_open_cq, .close = rc_close, .stop_listening = rc_stop_listening,             \
	.regions_changed = rc_regions_changed, .source = inet_source, .connect = rc_connect,       \
	.accept = rc_accept, .reject = rc_reject, .disconnect = rc_disconnect,                     \
	.destroy = rc_destroy, .pause = rc_pause, .arm = rc_arm, .privileges = rc_privileges

#define RC_MEMORY_OPS                                                                              \
	.write = rc_write, .read = rc_read, .expose = rc_expose, .collect = rc_collect,            \
	.revoke = rc_revoke

#define RC_CAPS                                                                                    \
	.max_message = RC_MESSAGE_BYTES, .direct_from = RC_MESSAGE_BYTES, .queue_depth = 32,       \
	.exposes_scattered = true, .reads = true, .places_unasked = true

#endif
