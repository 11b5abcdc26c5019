/* READs and WRITEs: in place in regions, and through a connection's staging ring elsewhere. */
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
	conn->transfers--;
	if (work->home.length && !status)
		span_write(&work->home,
		           conn->staging.mapping.base + conn->staged_out % RC_STAGING_BYTES);
	conn->staged_out += work->staged_bytes;
	if (work->staged_bytes && !work->home.length) {
		event->type = QP_WRITABLE;
		return !conn->closing;
	}
	event->type = QP_MOVED;
	event->status = (int16_t)status;
	return 1;
}

uint32_t rc_on_work(struct rc_qp *qp, struct qp_event *event)
{
	return rc_finish_work(qp->conn, 0, event);
}

static void post(struct rc_conn *conn, enum ibv_wr_opcode opcode, const struct ibv_sge *pieces,
                 uint32_t count, struct qp_window remote, struct rc_work work)
{
	conn->device->path->transfer(conn->qp, opcode, pieces, count, remote);
	conn->transfers++;
	rc_add_work(conn, work);
}

static struct qp_progress transfer_staged(struct rc_conn *conn, enum ibv_wr_opcode opcode,
                                          struct span local, struct qp_window remote, void *context)
{
	const uint32_t offset = conn->staged_in % RC_STAGING_BYTES;
	const uint32_t room = RC_STAGING_BYTES - (conn->staged_in - conn->staged_out);
	const bool reads = opcode == IBV_WR_RDMA_READ;
	struct rc_work work = {.context = context};
	uint8_t *copy;

	if (!conn->has_staging) {
		rc_ask_chore(conn, RC_MAKE_STAGING);
		return (struct qp_progress){0};
	}
	local.length = MIN_OF(local.length, MIN_OF(STAGED_PIECE_BYTES, RC_STAGING_BYTES - offset));
	if (local.length > room)
		return (struct qp_progress){0};
	copy = conn->staging.mapping.base + offset;
	if (reads)
		work.home = local;
	else
		span_read(copy, &local);
	work.staged_bytes = local.length;
	conn->staged_in += local.length;
	post(conn, opcode, &(struct ibv_sge){(uintptr_t)copy, local.length, conn->staging.mr->lkey},
	     1, remote, work);
	return (struct qp_progress){.bytes = (int32_t)local.length, .pending = reads};
}

static struct qp_progress transfer(struct rc_conn *conn, enum ibv_wr_opcode opcode,
                                   const struct span *local, struct qp_window remote, void *context)
{
	/* Some devices scatter a READ over one piece only. */
	const uint32_t most = opcode == IBV_WR_RDMA_READ ? 1 : conn->qp->cap.max_send_sge;
	struct ibv_sge pieces[RC_MAX_GATHER];
	struct span rest = *local;
	enum rc_pinned pinned = RC_PINNED;
	uint32_t count = 0;

	if (conn->transfers == conn->transfer_slots)
		return (struct qp_progress){0};
	while (rest.length && count < most) {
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
		                            : transfer_staged(conn, opcode, rest, remote, context);
	post(conn, opcode, pieces, count, remote, (struct rc_work){.context = context});
	return (struct qp_progress){.bytes = (int32_t)(local->length - rest.length),
	                            .pending = true};
}

struct qp_progress rc_write(struct qp *base, const struct span *local, struct qp_window remote,
                            void *context)
{
	return transfer(rc_qp_of(base)->conn, IBV_WR_RDMA_WRITE, local, remote, context);
}

struct qp_progress rc_read(struct qp *base, const struct span *local, struct qp_window remote,
                           void *context)
{
	struct rc_conn *conn = rc_qp_of(base)->conn;

	if (!conn->reads.issued)
		return (struct qp_progress){.bytes = -ENOTSUP};
	return transfer(conn, IBV_WR_RDMA_READ, local, remote, context);
}
