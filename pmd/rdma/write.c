/* WRITEs: in place from regions, and through a connection's staging ring from other memory. */
#include <errno.h>

#include "pmd/rdma/internal.h"

/* Short enough that the device sends one piece while the next is copied. */
#define STAGED_PIECE_BYTES (RC_STAGING_BYTES / 4)

enum rc_pinned rc_find_pinned(struct rc_conn *conn, const void *base, uint32_t length,
                              struct ibv_mr **mr)
{
	struct region_view *view = &conn->worker->last_region;
	const struct rc_region *region;

	/* A connection with a protection domain of its own shares no registration. */
	if (conn->pd != conn->adapter->pd ||
	    !region_find(conn->device->regions, base, length, view))
		return RC_UNPINNED;
	region = &conn->adapter->regions[view->slot];
	/* Pairs with the release in pin_region(). */
	if (atomic_load_explicit(&region->generation, memory_order_acquire) != view->generation) {
		rc_ask_chore(conn, RC_PIN_REGION);
		return RC_PINNING;
	}
	*mr = region->mr;
	return *mr ? RC_PINNED : RC_UNPINNED;
}

void rc_add_work(struct rc_conn *conn, struct rc_work work)
{
	conn->works[conn->works_posted++ & conn->work_mask] = work;
	rc_touch(conn->qp);
}

/* Any event makes the link try again what found no room. */
uint32_t rc_finish_work(struct rc_conn *conn, int status, struct qp_event *event)
{
	const struct rc_work *work = &conn->works[conn->works_done++ & conn->work_mask];

	*event = (struct qp_event){.owner = conn->qp->base.owner, .context = work->context};
	if (work->invalidated) {
		rc_free_exposure(conn, work->invalidated);
		event->type = QP_REVOKED;
		return 1;
	}
	conn->writes--;
	if (!work->staged_bytes) {
		event->type = QP_MOVED;
		event->status = (int16_t)status;
		return 1;
	}
	conn->staged_out += work->staged_bytes;
	event->type = QP_WRITABLE;
	return !conn->closing;
}

uint32_t rc_on_work(struct rc_qp *qp, struct qp_event *event)
{
	return rc_finish_work(qp->conn, 0, event);
}

static void post(struct rc_conn *conn, const struct ibv_sge *pieces, uint32_t count,
                 struct qp_window remote, struct rc_work work)
{
	conn->device->path->write(conn->qp, pieces, count, remote);
	conn->writes++;
	rc_add_work(conn, work);
}

static struct qp_progress write_staged(struct rc_conn *conn, struct span source,
                                       struct qp_window remote)
{
	const uint32_t offset = conn->staged_in % RC_STAGING_BYTES;
	const uint32_t room = RC_STAGING_BYTES - (conn->staged_in - conn->staged_out);
	uint8_t *copy;

	if (!conn->has_staging) {
		rc_ask_chore(conn, RC_MAKE_STAGING);
		return (struct qp_progress){0};
	}
	source.length =
		MIN_OF(source.length, MIN_OF(STAGED_PIECE_BYTES, RC_STAGING_BYTES - offset));
	if (source.length > room)
		return (struct qp_progress){0};
	copy = conn->staging.mapping.base + offset;
	span_read(copy, &source);
	conn->staged_in += source.length;
	post(conn, &(struct ibv_sge){(uintptr_t)copy, source.length, conn->staging.mr->lkey}, 1,
	     remote, (struct rc_work){.staged_bytes = source.length});
	return (struct qp_progress){.bytes = (int32_t)source.length};
}

struct qp_progress rc_write(struct qp *base, const struct span *local, struct qp_window remote,
                            void *context)
{
	struct rc_conn *conn = rc_qp_of(base)->conn;
	struct ibv_sge pieces[RC_MAX_GATHER];
	struct span rest = *local;
	enum rc_pinned pinned = RC_PINNED;
	uint32_t count = 0;

	if (conn->writes == conn->write_slots)
		return (struct qp_progress){0};
	while (rest.length && count < conn->qp->cap.max_send_sge) {
		const uint32_t length = span_first(&rest);
		struct ibv_mr *mr;

		pinned = rc_find_pinned(conn, rest.base, length, &mr);
		if (pinned != RC_PINNED)
			break;
		pieces[count++] = (struct ibv_sge){(uintptr_t)rest.base, length, mr->lkey};
		span_advance(&rest, length);
	}
	if (!count)
		return pinned == RC_PINNING ? (struct qp_progress){0}
		                            : write_staged(conn, rest, remote);
	post(conn, pieces, count, remote, (struct rc_work){.context = context});
	return (struct qp_progress){.bytes = (int32_t)(local->length - rest.length),
	                            .pending = true};
}
