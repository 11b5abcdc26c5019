/* Writing our ring of slots, and the ring of bytes for what is longer. */
#include <errno.h>

#include "pmd/shm/control.h"
#include "pmd/shm/worker.h"

/* Beyond this, a second copy costs more than the misses that it saves. */
#define LONGEST_BATCHED 352U

bool shm_read_progress(struct shm_conn *conn)
{
	/* Pairs with the release in shm_flush(). */
	const uint64_t consumed =
		atomic_load_explicit(&conn->theirs->consumed, memory_order_acquire);
	const uint32_t slot = (uint32_t)consumed;
	const uint32_t data = (uint32_t)(consumed >> 32);

	if (consumed == shm_positions(conn->tx_data_done, conn->tx_slot_done))
		return false;
	if (slot - conn->tx_slot_done > conn->tx_slot - conn->tx_slot_done ||
	    data - conn->tx_data_done > conn->tx_data - conn->tx_data_done) {
		shm_break(conn, -EPROTO);
		return false;
	}
	conn->tx_slot_done = slot;
	conn->tx_data_done = data;
	return true;
}

static NOINLINE bool wait_for_room(struct shm_conn *conn, uint32_t carried)
{
	if (shm_read_progress(conn) && shm_fits(conn, carried))
		return true;
	conn->blocked = true;
	shm_activate(conn);
	return false;
}

bool shm_has_room(struct shm_conn *conn, uint32_t carried)
{
	/*
	 * While blocked, only the poll reads progress, so that it cannot miss any. A paused one
	 * reads none, and will see that of what is sent now.
	 */
	return LIKELY(shm_fits(conn, carried)) ||
	       ((!conn->blocked || conn->cq->paused) && wait_for_room(conn, carried));
}

/*
 * A store to the ring waits for its line and holds up all later work, so a burst that is written
 * in place pays one full miss for each message. Copied in from the stage, its misses overlap.
 */
static ALWAYS_INLINE void lend_stage(struct shm_conn *conn)
{
	const uint32_t free = SHM_SLOTS - (conn->tx_slot - conn->tx_slot_done);
	const uint32_t this_lap = SHM_SLOTS - conn->tx_slot % SHM_SLOTS;

	shm_lend_slots(conn, conn->stage, MIN_OF(MIN_OF(free, this_lap), SHM_STAGE_SLOTS));
}

void shm_publish_staged(struct shm_conn *conn)
{
	const struct qp_slot *from = conn->lent;
	const uint32_t count = (uint32_t)(conn->qp.stage.next - from);
	struct qp_slot *to = &conn->ours->slots[conn->tx_slot % SHM_SLOTS];

	conn->lent = conn->qp.stage.next = conn->qp.stage.end = NULL;
	if (count == 0)
		return;
	conn->tx_slot += count;
	conn->dirt |= DIRT_PRODUCED;
	if (from == to)
		return;
	/* The peer looks at none of them until the first has its mark. */
	memcpy(to + 1, from + 1, (count - 1) * sizeof(*to));
	memcpy(to->bytes, from->bytes, sizeof(to->bytes));
	atomic_store_explicit(&to->mark, from->mark | (count - 1) << SHM_FOLLOWERS_SHIFT,
	                      memory_order_release);
}

/* Start taking the lines that the next @p length bytes will need, from the peer that read them. */
static void claim_data(const struct shm_conn *conn, uint32_t length)
{
	for (uint32_t at = 0; at < length; at += CACHE_LINE)
		__builtin_prefetch(&conn->ours->data[(conn->tx_data + at) % SHM_DATA_BYTES], 1);
}

void shm_publish_batch(struct shm_cq *cq)
{
	struct shm_batch *batch = &cq->batch;
	struct shm_conn *conn = batch->conn;

	conn->batching = false;
	batch->conn = NULL;
	batch->used = MAX_OF(batch->used, batch->length);
	if (!batch->length)
		return;
	memcpy(shm_next_data(conn, batch->length), batch->bytes, batch->length);
	shm_fill_data(conn, batch->length);
	shm_publish(conn, SHM_SEND_BATCH, batch->length);
}

/* A connection that waits for room must leave the reading of progress to the poll. */
static bool fits_a_batch(struct shm_conn *conn)
{
	return shm_fits(conn, SHM_BATCH_BYTES) ||
	       (!conn->blocked && shm_read_progress(conn) && shm_fits(conn, SHM_BATCH_BYTES));
}

/* As with the stage, the first message since a flush goes straight into the ring. */
static NOINLINE uint8_t *reserve_carried(struct shm_conn *conn, uint32_t length)
{
	const bool follows = conn->dirt & DIRT_PRODUCED;
	struct shm_batch *batch = &conn->cq->batch;

	if (follows && length > LONGEST_BATCHED)
		claim_data(conn, 2 * length);
	if (!follows || length > LONGEST_BATCHED || !fits_a_batch(conn))
		return shm_has_room(conn, length) ? shm_next_data(conn, length) : NULL;
	if (batch->conn)
		shm_publish_batch(conn->cq);
	/* Padding is sent as it is, and must show no peer what another was sent. */
	if (batch->last != conn) {
		memset(batch->bytes, 0, batch->used);
		batch->used = 0;
	}
	batch->last = batch->conn = conn;
	batch->length = 0;
	conn->batching = true;
	return batch->bytes + SHM_BATCH_PREFIX;
}

static NOINLINE uint8_t *reserve_anew(struct shm_conn *conn, uint32_t length)
{
	const bool bursting = conn->lent == conn->stage;

	shm_end_stage(conn);
	if (UNLIKELY(length > SHM_SLOT_BYTES))
		return reserve_carried(conn, length);
	if (!shm_has_room(conn, 0))
		return NULL;
	if (!bursting)
		return shm_next_slot(conn);
	lend_stage(conn);
	return conn->stage->bytes;
}

uint8_t *shm_reserve(struct qp *qp, uint32_t length)
{
	struct shm_conn *conn = conn_of(qp);
	struct shm_batch *batch = &conn->cq->batch;

	if (conn->batching && batch->length + shm_batched_bytes(length) <= SHM_BATCH_BYTES)
		return batch->bytes + batch->length + SHM_BATCH_PREFIX;
	return reserve_anew(conn, length);
}

void shm_commit(struct qp *qp, uint32_t length)
{
	struct shm_conn *conn = conn_of(qp);
	struct shm_batch *batch = &conn->cq->batch;

	if (conn->batching) {
		memcpy(batch->bytes + batch->length, &length, sizeof(length));
		batch->length += shm_batched_bytes(length);
	} else if (qp_can_stage(qp, length)) {
		qp_stage(qp, length);
	} else if (LIKELY(length <= SHM_SLOT_BYTES)) {
		shm_publish(conn, SHM_SEND_INLINE, length);
		lend_stage(conn);
	} else {
		shm_fill_data(conn, length);
		shm_publish(conn, SHM_SEND_CARRIED, length);
	}
}

void shm_flush(struct qp_cq *base)
{
	struct shm_cq *cq = cq_of(base);
	struct shm_conn *conn = cq->dirty;

	if (!conn)
		return;
	for (; conn; conn = conn->next_dirty) {
		if (UNLIKELY(conn->dirt & DIRT_CLOSE))
			continue;
		shm_end_stage(conn);
		if (!(conn->dirt & DIRT_CONSUMED))
			continue;
		conn->answers = conn->dirt & DIRT_PRODUCED;
		atomic_store_explicit(&conn->ours->consumed,
		                      shm_positions(conn->rx_data, conn->rx_slot),
		                      memory_order_release);
	}
	/* Pairs with the fence in the peer's shm_park(): one of us sees the other's store. */
	atomic_thread_fence(memory_order_seq_cst);
	while ((conn = cq->dirty)) {
		const uint32_t dirt = conn->dirt;

		cq->dirty = conn->next_dirty;
		conn->dirt = 0;
		if (UNLIKELY(dirt & DIRT_CLOSE))
			reactor_send(cq->reactor, cq->device->config.control->index, &conn->end_msg,
			             shm_on_close);
		else if (UNLIKELY(
				 atomic_load_explicit(&conn->theirs->parked, memory_order_relaxed) &
				 dirt))
			shm_alert_peer(conn);
	}
}
