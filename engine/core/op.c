/* An operation from its start to its one final event. */
#include "engine/core/op.h"

#include <errno.h>

#include "engine/core/arrival.h"
#include "engine/core/identity.h"
#include "engine/core/privilege.h"

static void time_out(struct timer *timer)
{
	struct op *op = CONTAINER_OF(timer, struct op, timer);

	op->worker->stats.timeouts++;
	op_abort(op, -ETIMEDOUT);
}

static void stop_awaiting(struct op *op)
{
	op->waiting &= (uint8_t)~OP_WAITS_ANSWER;
	list_remove(&op->queue);
}

static void link_done(struct xfer *xfer)
{
	struct op *op = CONTAINER_OF(xfer, struct op, xfer);
	const bool get = xfer->header.type == LNET_GET && !op->forwarded;

	op->waiting &= (uint8_t)~OP_WAITS_LINK;
	if (xfer->sent && op->delivery == WEFT_NEVER_SENT)
		op->delivery = WEFT_MAYBE_DELIVERED;
	if (xfer->status && op->delivery != WEFT_DELIVERED) {
		op->status = op->status ? op->status : xfer->status;
		stop_awaiting(op);
	} else if (get && link_get_was_direct(xfer)) {
		op->moved = xfer->moved;
		op->status = 0;
		op->delivery = WEFT_DELIVERED;
	} else if (op->waiting & OP_WAITS_ANSWER) {
		list_append(&conn_of_link(xfer->link)->awaiting, &op->queue);
	} else if (!get && !op->wants_ack) {
		op->moved = xfer->header.length;
		op->status = 0;
	}
	op_settle(op);
}

COLD void op_init(struct weft_worker *worker, struct op *op)
{
	op->id = id_first(worker, slab_index(&worker->ops, op));
	op->worker = worker;
	op->xfer.done = link_done;
	list_init(&op->queue);
	timer_init(&op->timer, time_out);
}

void op_send(struct op *op, struct link *link)
{
	struct xfer *xfer = &op->xfer;

	if (UNLIKELY(xfer->header.privilege))
		link = privilege_choose_link(&xfer->header, link);
	if (UNLIKELY(!link)) {
		op->status = -EACCES;
		op_settle(op);
		return;
	}
	if (xfer->header.length > WEFT_MAX_MESSAGE) {
		op_go_by(op, conn_of_link(link)->path);
		pieces_start(op, conn_of_link(link));
		return;
	}
	xfer->link = link;
	op->waiting = OP_WAITS_LINK;
	if (LIKELY(!op->forwarded)) {
		const bool get = xfer->header.type == LNET_GET;

		if (get ? !link_get_was_direct(xfer) : op->wants_ack)
			op->waiting |= OP_WAITS_ANSWER;
		xfer->header.handle = get || op->wants_ack ? op->id : LNET_NO_HANDLE;
	}
	link_send(link, xfer);
}

void op_stop_waiting(struct op *op)
{
	list_remove(&op->queue);
	op->waiting = 0;
}

/* Whoever pings a NID wants to hear of that one. */
bool op_keeps_to_its_nid(const struct op *op)
{
	return op->pinned || (is_ping_or_push(&op->xfer.header) && op->path->port);
}

void op_go_by(struct op *op, struct path *hop)
{
	if (op->hop)
		return;
	op->hop = hop;
	hop->load++;
}

static void begin(struct op *op)
{
	op->moved = 0;
	op->delivery = WEFT_NEVER_SENT;
	op->resends_left = MAX_RESENDS;
}

void op_start(struct op *op)
{
	begin(op);
	if (UNLIKELY(op_keeps_to_its_nid(op)))
		path_send_here(op->path, op);
	else
		path_send(op->path, op);
}

/* Only what cannot have arrived: LNet has no way to tell a copy from its original. */
static COLD bool resend(struct op *op, bool detoured)
{
	if (op->delivery != WEFT_NEVER_SENT || !op->resends_left || !blames_the_way(op->status) ||
	    op->whole || op_keeps_to_its_nid(op) || !(detoured || path_has_ways(op->path)))
		return false;
	op->resends_left--;
	op->status = 0;
	op->worker->stats.resent++;
	ways_send(op->path, op);
	return true;
}

void op_settle(struct op *op)
{
	bool detoured = false;

	if (op->waiting)
		return;
	if (UNLIKELY(op->hop)) {
		detoured = op->hop != op->path;
		op->hop->load--;
		path_retire(op->hop);
		op->hop = NULL;
	}
	if (UNLIKELY(op->status) && resend(op, detoured))
		return;
	timer_stop(&op->timer);
	reactor_defer(&op->worker->reactor, &op->msg,
	              op->whole    ? piece_done
	              : op->owner  ? relay_proxy_done
	              : op->errand ? op->errand
	                           : op_emit_final);
}

struct op *errand_take(struct path *path, msg_fn *done, void *arg, uint32_t timeout_ms)
{
	struct weft_worker *worker = path->worker;
	struct op *op;

	if (worker->errands == MAX_ERRANDS || worker->engine->phase == ENGINE_CLOSING)
		return NULL;
	worker->errands++;
	path->holds++;
	op = op_take(worker, path);
	op->errand = done;
	op->errand_arg = arg;
	begin(op);
	op_start_timer(op, timeout_ms);
	return op;
}

void *errand_give(struct op *op)
{
	op->worker->errands--;
	path_release(op->path);
	op->errand = NULL;
	op->pinned = false;
	op->forwarded = false;
	op_give(op->worker, op);
	return op->errand_arg;
}

/* Each branch ends in op_settle(), now or when the memory is out of the peer's reach. */
void op_abort(struct op *op, int status)
{
	const uint32_t waiting = op->waiting;

	if (!waiting)
		return;
	if (!blames_the_way(status))
		op->resends_left = 0;
	if (waiting & OP_WAITS_PROXY) {
		relay_cancel(op, status);
		return;
	}
	if (!op->status && op->delivery != WEFT_DELIVERED)
		op->status = status;
	op->waiting &= (uint8_t)~OP_WAITS_CONNECTION;
	stop_awaiting(op);
	if (waiting & OP_WAITS_REPLY_DATA)
		arrival_abort(op->reply, status);
	if (waiting & OP_WAITS_PIECES)
		pieces_abort(op);
	if (waiting & OP_WAITS_LINK)
		link_abort(&op->xfer, status);
	else
		op_settle(op);
}

/* A router may pick any rail of the target's, and nothing is known here of those. */
static bool may_answer(const struct op *op, const struct lnet_header *answer,
                       const struct weft_process *source)
{
	if (UNLIKELY(lnet_is_routed(&op->xfer.header) || lnet_is_routed(answer)))
		return lnet_is_routed(&op->xfer.header) && lnet_is_routed(answer);
	return process_equal(op->path->node.id, *source) ||
	       process_equal(conn_of_link(op->xfer.link)->rail, *source) ||
	       identity_includes(op->path->identity, *source);
}

/* Handles can be guessed, so another process could answer in a privileged target's place. */
static COLD bool is_privileged_answer(const struct op *op, const struct lnet_header *answer,
                                      const struct conn *conn)
{
	if (!lnet_is_routed(answer))
		return conn->privileged || &conn->link == op->xfer.link;
	return !(answer->privilege & LNET_FROM_UNPRIVILEGED) &&
	       (answer->source.value == op->xfer.header.destination.value ||
	        identity_includes(op->path->identity, lnet_source(answer)));
}

struct op *op_take_answer(struct weft_worker *worker, const struct lnet_header *header,
                          const struct conn *conn)
{
	struct op *op = slab_find(&worker->ops, id_index(header->handle));

	if (!op || op->id != header->handle || !(op->waiting & OP_WAITS_ANSWER) || !op->xfer.sent ||
	    (op->xfer.header.type == LNET_GET) != (header->type == LNET_REPLY) ||
	    header->length > op->xfer.header.length || !may_answer(op, header, &conn->rail))
		return NULL;
	if (UNLIKELY(op->xfer.header.privilege) && !is_privileged_answer(op, header, conn))
		return NULL;
	if (UNLIKELY(lnet_is_routed(header)))
		op->answer_privileged = !(header->privilege & LNET_FROM_UNPRIVILEGED) &&
		                        header->source.value == op->xfer.header.destination.value;
	stop_awaiting(op);
	op->moved = header->length;
	op->target_start = header->user_data;
	return op;
}

void op_dismiss(struct weft_worker *worker, struct op *op)
{
	struct path *path = op->path;

	op_give(worker, op);
	op_uncount(worker, path);
}

void op_emit_final(struct thread_msg *msg, struct reactor *here)
{
	struct op *op = CONTAINER_OF(msg, struct op, msg);
	const struct lnet_header *header = &op->xfer.header;
	const struct weft_event event = {.type = header->type == LNET_PUT ? WEFT_EVENT_PUT_DONE
	                                                                  : WEFT_EVENT_GET_DONE,
	                                 .status = op->status,
	                                 .cookie = op->cookie,
	                                 .peer = op->path->node.id,
	                                 .match_bits = header->match_bits,
	                                 .user_data = header->user_data,
	                                 .portal = header->portal,
	                                 .offset = header->offset,
	                                 .length = op->status ? 0 : op->moved,
	                                 .requested = header->length,
	                                 .flags = WEFT_EVENT_FINAL,
	                                 .delivery = op->delivery};

	loan_end(&worker_of(here)->loans, &op->loans);
	op_dismiss(worker_of(here), op);
	worker_emit(worker_of(here), &event);
}

static bool awaits_its_event(const struct weft_worker *worker, uint64_t id)
{
	const uint64_t oldest = id_first(worker, ID_SENT) + worker->sent.head * ID_GENERATION;

	return (id - oldest) % ID_GENERATION == 0 &&
	       (id - oldest) / ID_GENERATION < worker->sent.tail - worker->sent.head;
}

int weft_cancel(struct weft_worker *worker, struct weft_op_id id)
{
	struct op *op = slab_find(&worker->ops, id_index(id.value));

	if (UNLIKELY(worker->engine->is_inherited))
		return -ESHUTDOWN;
	if (awaits_its_event(worker, id.value))
		return 0;
	if (!op || op->id != id.value || !op->path || op->whole || op->owner || op->errand)
		return -ENOENT;
	op_abort(op, -ECANCELED);
	return 0;
}

void ops_abort_all(struct weft_worker *worker)
{
	for (uint32_t i = 0; i < worker->ops.touched; i++)
		op_abort(slab_at(&worker->ops, i), -ESHUTDOWN);
}
