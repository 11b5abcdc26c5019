/* A PUT or a GET on the initiator's side. */
#ifndef WEFT_CORE_OP_H
#define WEFT_CORE_OP_H

#include <errno.h>

#include "engine/core/path.h"

#define PIECES_AT_ONCE 4U
/* The engine's own operations, which count against no limit of the host's. */
#define MAX_ERRANDS       16384U
#define OP_SLOTS(max_ops) (((max_ops) + WEFT_EXTRA_OPS) * (1 + PIECES_AT_ONCE) + MAX_ERRANDS)
/* More than there are ways, most of the time, but two sides that keep closing must not loop. */
#define MAX_RESENDS 4U

enum op_wait {
	OP_WAITS_CONNECTION = 1U << 0, /* on a path's queue */
	OP_WAITS_LINK = 1U << 1,
	OP_WAITS_ANSWER = 1U << 2, /* on its connection's queue, once the link is done */
	OP_WAITS_REPLY_DATA = 1U << 3,
	OP_WAITS_PIECES = 1U << 4,
	OP_WAITS_PROXY = 1U << 5, /* another worker has it, and only `cancelled` may be touched */
};

struct op {
	struct thread_msg msg;
	uint64_t id;
	uint64_t cookie;
	struct path *path; /* NULL while it is free */
	int status;
	uint32_t moved;
	uint8_t delivery; /* enum weft_delivery, so far */
	uint8_t waiting;  /* enum op_wait */
	struct xfer xfer; /* its header and span are the operation's own, whole */

	bool wants_ack;
	bool pinned;            /* to its path's own NID */
	bool forwarded;         /* its header is another node's, and so is any answer */
	bool answer_privileged; /* routed: its answer came from the very NID, and a privileged one
	                         */
	uint8_t resends_left;
	uint64_t stranded_at; /* its worker's count of failures when it began to wait for a way */
	struct path *hop;     /* where it counts as load, if anywhere */
	msg_fn *errand;       /* in place of the final event */
	void *errand_arg;
	struct weft_worker *worker;
	struct list queue;
	struct timer timer;
	uint64_t started_ns;
	struct loan *loans; /* only of the host's own operation, and only if it had to wait */
	struct arrival *reply;
	/* A piece has a `whole`, which has `pieces` and what they have not covered yet. */
	struct op *whole;
	struct op *pieces[PIECES_AT_ONCE];
	uint64_t target_start; /* as its answers show it behind a router, or zero */
	uint32_t cut;
	uint32_t conn_serial; /* of the connection that its pieces keep to */
	/* A proxy has an `owner` on another worker. */
	struct op *owner;
	struct list of_proxies;
	struct weft_process target;
	struct weft_process meant; /* of which `target` was a rail when it set out */
	_Atomic int cancelled;
	struct {
		int status;
		uint32_t moved;
		uint8_t delivery;
	} by_proxy;
};

void op_init(struct weft_worker *worker, struct op *op);

/* The slab has room for every operation and its pieces. */
static ALWAYS_INLINE struct op *op_take(struct weft_worker *worker, struct path *path)
{
	struct op *op = slab_take(&worker->ops);

	if (UNLIKELY(!op->id))
		op_init(worker, op);
	op->path = path;
	op->status = 0;
	return op;
}

static ALWAYS_INLINE void op_give(struct weft_worker *worker, struct op *op)
{
	op->path = NULL;
	op->id += ID_GENERATION;
	slab_give(&worker->ops, op);
}

/* Operations count against the limits; their pieces do not. */
static ALWAYS_INLINE bool op_has_room(const struct weft_worker *worker, const struct path *path)
{
	return path->ops < worker->max_peer_ops &&
	       (LIKELY(worker->stats.ops < worker->max_ops) ||
	        (!path->ops && worker->stats.ops < worker->max_ops + WEFT_EXTRA_OPS));
}

static ALWAYS_INLINE void op_count(struct weft_worker *worker, struct path *path)
{
	path->ops++;
	worker->stats.ops++;
}

static ALWAYS_INLINE struct op *op_admit(struct weft_worker *worker, struct path *path)
{
	op_count(worker, path);
	return op_take(worker, path);
}

static inline void op_start_timer(struct op *op, uint32_t timeout_ms)
{
	reactor_start_timer(&op->worker->reactor, &op->timer, timeout_ms);
	op->started_ns = op->worker->reactor.now_ns;
}

/* submit.c */
void op_announce_room(struct weft_worker *worker);

static ALWAYS_INLINE void op_uncount(struct weft_worker *worker, struct path *path)
{
	worker->stats.ops--;
	path->ops--;
	if (UNLIKELY(path->blocked | worker->ops_ran_out))
		op_announce_room(worker);
	if (UNLIKELY(!path->link))
		path_retire(path);
}

/* Whether a failure is the fault of the way that was taken, and not a verdict on the operation. */
static inline bool blames_the_way(int status)
{
	return status && status != -ETIMEDOUT && status != -ECANCELED && status != -ESHUTDOWN &&
	       status != -ENODATA;
}

/* op.c */
/* With its header, span and `wants_ack` set. */
void op_start(struct op *op);
void op_send(struct op *op, struct link *link);
/* Take it off the queue where it waits for a connection. */
void op_stop_waiting(struct op *op);
/* Whether it goes to the very NID that its path has, whatever other rails there are. */
bool op_keeps_to_its_nid(const struct op *op);
void op_go_by(struct op *op, struct path *hop);
void op_abort(struct op *op, int status);
/* End it if it waits for nothing more. */
void op_settle(struct op *op);
/* Undo op_admit(). */
void op_dismiss(struct weft_worker *worker, struct op *op);
msg_fn op_emit_final;
/* The operation that this ACK or REPLY answers, which then waits for no other; else NULL. */
struct op *op_take_answer(struct weft_worker *worker, const struct lnet_header *header,
                          const struct conn *conn);
void ops_abort_all(struct weft_worker *worker);
/* An operation of the engine's own, with its timer running, or NULL. @p done gets its mail. */
struct op *errand_take(struct path *path, msg_fn *done, void *arg, uint32_t timeout_ms);
/* Returns that @p arg. */
void *errand_give(struct op *op);

/* pieces.c */
void pieces_start(struct op *whole, struct conn *conn);
void pieces_abort(struct op *whole);
msg_fn piece_done;

/* relay.c */
void relay_send(struct op *op, struct path *hop);
void relay_cancel(struct op *op, int status);
void relay_take_cancels(struct weft_worker *worker);
msg_fn relay_proxy_done;

#endif
