/* weft_put() and weft_get(): checks, limits, and the short way for a small PUT. */
#include "engine/core/op.h"
#include "engine/core/options.h"

static void emit_room(struct mail *mail, struct reactor *here)
{
	struct weft_worker *worker = worker_of(here);

	worker->room.queued = false;
	worker->ops_ran_out = false;
	list_for_each (node, &worker->blocked_paths) {
		struct path *path = CONTAINER_OF(node, struct path, blocked_link);

		if (!op_has_room(worker, path)) {
			worker->ops_ran_out |= path->ops < worker->max_peer_ops;
			continue;
		}
		path->blocked = false;
		list_remove(node);
		path_retire(path);
		if (!list_empty(&worker->blocked_paths))
			worker_notify(worker, CONTAINER_OF(mail, struct notice, mail), emit_room);
		worker_emit(worker, &(struct weft_event){.type = WEFT_EVENT_CAN_SEND,
		                                         .peer = path->node.id});
		return;
	}
}

void op_announce_room(struct weft_worker *worker)
{
	worker_notify(worker, &worker->room, emit_room);
}

static COLD int push_back(struct weft_worker *worker, struct path *path)
{
	worker->ops_ran_out |= path->ops < worker->max_peer_ops;
	if (!path->blocked)
		list_append(&worker->blocked_paths, &path->blocked_link);
	path->blocked = true;
	return -EAGAIN;
}

static ALWAYS_INLINE struct weft_process target_of(const struct weft_op *given)
{
	return (struct weft_process){.nid = given->target.nid,
	                             .pid = given->target.pid ? given->target.pid
	                                                      : WEFT_PID_LISTENER};
}

static ALWAYS_INLINE struct lnet_header header_of(const struct weft_op *given, enum lnet_type type,
                                                  uint32_t length)
{
	return (struct lnet_header){.match_bits = given->match_bits,
	                            .user_data = type == LNET_PUT ? given->user_data : 0,
	                            .handle = LNET_NO_HANDLE,
	                            .offset = given->offset,
	                            .length = length,
	                            .type = (uint8_t)type,
	                            .portal = (uint8_t)given->portal};
}

static int check(const struct weft_op *given, struct span *span)
{
	const int status = memory_read(given->addr, given->length, given->iov, given->iov_count,
	                               WEFT_MAX_TRANSFER, span);

	if (status)
		return status;
	if ((given->flags & ~WEFT_OP_ACK) || given->portal >= WEFT_PORTALS ||
	    given->target.reserved || !given->target.nid.value)
		return -EINVAL;
	/* A piece's offset has 32 bits. */
	return span->length > WEFT_MAX_MESSAGE && span->length > UINT32_MAX - given->offset
	               ? -EMSGSIZE
	               : 0;
}

static NOINLINE int submit(struct weft_worker *worker, const struct weft_op *given,
                           enum lnet_type type, struct weft_op_id *id)
{
	struct path *path = worker->last_path;
	struct weft_op resized;
	struct span span;
	struct op *op;
	int status;

	if (UNLIKELY(!given || given->size != sizeof(*given))) {
		status = sized_read(&resized, sizeof(resized), given);
		if (status)
			return status;
		given = &resized;
	}
	status = worker->refusing ? -ESHUTDOWN : check(given, &span);
	if (!status && (!path || !process_equal(path->node.id, target_of(given))))
		status = path_get(worker, target_of(given), &path);
	if (status)
		return status;
	worker->last_path = path;
	if (UNLIKELY(!op_has_room(worker, path)))
		return push_back(worker, path);
	op = op_admit(worker, path);
	op->cookie = given->cookie;
	op->xfer.header = header_of(given, type, span.length);
	op->xfer.span = span;
	op->wants_ack = given->flags & WEFT_OP_ACK;
	if (id)
		id->value = op->id;
	op_start(op);
	/* Reading the clock can wait until the message is on its way. */
	if (op->waiting)
		reactor_start_timer(&worker->reactor, &op->timer,
		                    given->timeout_ms ? given->timeout_ms
		                                      : worker->engine->opts.op_timeout_ms);
	return 0;
}

static ALWAYS_INLINE int keep_sent(struct weft_worker *worker, const struct weft_op *given,
                                   struct weft_op_id *id)
{
	struct path *path = worker->last_path;
	const uint64_t position = worker->sent.tail++;
	struct sent_put *put = &worker->sent.puts[position % SENT_PUTS];

	put->event = (struct weft_event){.type = WEFT_EVENT_PUT_DONE,
	                                 .cookie = given->cookie,
	                                 .peer = path->node.id,
	                                 .match_bits = given->match_bits,
	                                 .user_data = given->user_data,
	                                 .portal = given->portal,
	                                 .offset = given->offset,
	                                 .length = (uint32_t)given->length,
	                                 .requested = (uint32_t)given->length,
	                                 .flags = WEFT_EVENT_FINAL,
	                                 .delivery = WEFT_MAYBE_DELIVERED};
	put->path = path;
	op_count(worker, path);
	if (id)
		id->value = id_first(worker, ID_SENT) + position * ID_GENERATION;
	return 0;
}

static NOINLINE int put_by_driver(struct weft_worker *worker, const struct weft_op *given,
                                  struct weft_op_id *id)
{
	const struct span span = span_of(given->addr, (uint32_t)given->length);
	const struct lnet_header header = header_of(given, LNET_PUT, span.length);

	if (UNLIKELY(given->length > WEFT_MAX_MESSAGE ||
	             !link_try_send(worker->last_path->link, &header, &span)))
		return submit(worker, given, LNET_PUT, id);
	return keep_sent(worker, given, id);
}

/* A PUT with no ACK from one buffer, to the peer last used. */
static ALWAYS_INLINE bool is_plain(const struct weft_op *given, const struct path *path)
{
	return given && given->size == sizeof(*given) && path && path->link &&
	       !(given->flags | given->iov_count | given->target.reserved |
	         given->portal / WEFT_PORTALS | (uintptr_t)given->iov) &&
	       given->addr && process_equal(path->node.id, target_of(given));
}

int weft_put(struct weft_worker *worker, const struct weft_op *given, struct weft_op_id *id)
{
	const struct path *path = worker->last_path;

	/* The ring's events come before any mail, so they must not be younger than any. */
	if (UNLIKELY(!is_plain(given, path) || !op_has_room(worker, path) ||
	             worker->reactor.inbox.head || !sent_has_room(&worker->sent)))
		return submit(worker, given, LNET_PUT, id);

	const struct lnet_header header = header_of(given, LNET_PUT, (uint32_t)given->length);

	if (UNLIKELY(given->length != header.length ||
	             !link_try_stage(path->link, &header, given->addr)))
		return put_by_driver(worker, given, id);
	return keep_sent(worker, given, id);
}

int weft_get(struct weft_worker *worker, const struct weft_op *given, struct weft_op_id *id)
{
	return submit(worker, given, LNET_GET, id);
}
