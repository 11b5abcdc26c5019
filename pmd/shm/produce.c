/* The send path: writes messages to our slot ring and data ring, and publishes them. */
#include <errno.h>

#include "pmd/shm/control.h"
#include "pmd/shm/worker.h"

/* Longer messages are not coalesced: the extra copy costs more than the cache misses it saves. */
#define LONGEST_COALESCED 352U

bool shm_read_progress(struct shm_conn *conn)
{
	/* Pairs with the release in the peer's shm_flush(). */
	const uint64_t consumed =
		atomic_load_explicit(&conn->theirs->consumed, memory_order_acquire);
	const uint32_t slot = (uint32_t)consumed;
	const uint32_t data = (uint32_t)(consumed >> 32);

	if (consumed == shm_positions(conn->tx_data_done, conn->tx_slot_done))
		return false;
	if (slot - conn->tx_slot_done > conn->tx_slot - conn->tx_slot_done ||
	    data - conn->tx_data_done > conn->tx_data - conn->tx_data_done) {
		shm_fail(conn, -EPROTO);
		return false;
	}
	conn->tx_slot_done = slot;
	conn->tx_data_done = data;
	return true;
}

static NOINLINE bool wait_for_room(struct shm_conn *conn, uint32_t data_bytes)
{
	if (shm_read_progress(conn) && shm_fits(conn, data_bytes))
		return true;
	conn->blocked = true;
	shm_activate(conn);
	return false;
}

bool shm_has_room(struct shm_conn *conn, uint32_t data_bytes)
{
	/*
	 * While a connection is blocked, only the poll reads the peer's progress, so that it
	 * notices the change and reports QP_WRITABLE. A paused queue does not poll, so progress is
	 * read here; the poll will later see the peer consume what is sent now.
	 */
	return LIKELY(shm_fits(conn, data_bytes)) ||
	       ((!conn->blocked || conn->cq->paused) && wait_for_room(conn, data_bytes));
}

/*
 * Open a tx batch in private memory. A store to the shared ring misses the cache and stalls later
 * work, so a burst written in place pays one miss per message. When the batch is copied to the ring
 * in one go, the misses overlap.
 */
static ALWAYS_INLINE void open_private_batch(struct shm_conn *conn)
{
	const uint32_t free = SHM_SLOTS - (conn->tx_slot - conn->tx_slot_done);
	const uint32_t until_wrap = SHM_SLOTS - conn->tx_slot % SHM_SLOTS;

	shm_open_tx_batch(conn, conn->tx_batch,
	                  MIN_OF(MIN_OF(free, until_wrap), SHM_TX_BATCH_SLOTS));
}

void shm_publish_tx_batch(struct shm_conn *conn)
{
	const struct qp_slot *from = conn->tx_batch_start;
	const uint32_t count = (uint32_t)(conn->qp.stage.next - from);
	struct qp_slot *to = &conn->ours->slots[conn->tx_slot % SHM_SLOTS];

	conn->tx_batch_start = conn->qp.stage.next = conn->qp.stage.end = NULL;
	if (count == 0)
		return;
	conn->tx_slot += count;
	conn->flush_flags |= FLUSH_PRODUCED;
	if (from == to)
		return;
	/*
	 * Write the first slot's mark last: the peer reads none of the batch before it sees that.
	 */
	memcpy(to + 1, from + 1, (count - 1) * sizeof(*to));
	memcpy(to->bytes, from->bytes, sizeof(to->bytes));
	atomic_store_explicit(&to->mark, from->mark | (count - 1) << SHM_FOLLOWERS_SHIFT,
	                      memory_order_release);
}

/* Prefetch the next @p length bytes of the data ring for writing. */
static void prefetch_data(const struct shm_conn *conn, uint32_t length)
{
	for (uint32_t at = 0; at < length; at += CACHE_LINE)
		__builtin_prefetch(&conn->ours->data[(conn->tx_data + at) % SHM_DATA_BYTES], 1);
}

void shm_publish_coalesced(struct shm_cq *cq)
{
	struct shm_coalescer *coalescer = &cq->coalescer;
	struct shm_conn *conn = coalescer->conn;

	conn->coalescing = false;
	coalescer->conn = NULL;
	coalescer->used = MAX_OF(coalescer->used, coalescer->length);
	if (!coalescer->length)
		return;
	memcpy(shm_next_data(conn, coalescer->length), coalescer->bytes, coalescer->length);
	shm_fill_data(conn, coalescer->length);
	shm_publish(conn, SHM_SEND_COALESCED, coalescer->length);
}

/* Whether a full coalescing buffer fits. Only the poll reads progress on a blocked connection. */
static bool fits_coalesced(struct shm_conn *conn)
{
	return shm_fits(conn, SHM_COALESCE_BYTES) ||
	       (!conn->blocked && shm_read_progress(conn) && shm_fits(conn, SHM_COALESCE_BYTES));
}

/*
 * Reserve space for a message that is too long for a slot. The first message after a flush is
 * written directly to the data ring, for latency; short ones that follow are coalesced.
 */
static NOINLINE uint8_t *reserve_buffered(struct shm_conn *conn, uint32_t length)
{
	const bool follows = conn->flush_flags & FLUSH_PRODUCED;
	struct shm_coalescer *coalescer = &conn->cq->coalescer;

	if (follows && length > LONGEST_COALESCED)
		prefetch_data(conn, 2 * length);
	if (!follows || length > LONGEST_COALESCED || !fits_coalesced(conn))
		return shm_has_room(conn, length) ? shm_next_data(conn, length) : NULL;
	if (coalescer->conn)
		shm_publish_coalesced(conn->cq);
	/* Padding is sent too, so clear the bytes that were meant for another peer. */
	if (coalescer->last != conn) {
		memset(coalescer->bytes, 0, coalescer->used);
		coalescer->used = 0;
	}
	coalescer->last = coalescer->conn = conn;
	coalescer->length = 0;
	conn->coalescing = true;
	return coalescer->bytes + SHM_COALESCE_PREFIX;
}

static NOINLINE uint8_t *reserve_slow(struct shm_conn *conn, uint32_t length)
{
	const bool bursting = conn->tx_batch_start == conn->tx_batch;

	shm_publish_pending(conn);
	if (UNLIKELY(length > SHM_SLOT_BYTES))
		return reserve_buffered(conn, length);
	if (!shm_has_room(conn, 0))
		return NULL;
	if (!bursting)
		return shm_next_slot(conn);
	open_private_batch(conn);
	return conn->tx_batch->bytes;
}

uint8_t *shm_reserve(struct qp *qp, uint32_t length)
{
	struct shm_conn *conn = conn_of(qp);
	struct shm_coalescer *coalescer = &conn->cq->coalescer;

	if (conn->coalescing &&
	    coalescer->length + shm_coalesced_bytes(length) <= SHM_COALESCE_BYTES)
		return coalescer->bytes + coalescer->length + SHM_COALESCE_PREFIX;
	return reserve_slow(conn, length);
}

void shm_commit(struct qp *qp, uint32_t length)
{
	struct shm_conn *conn = conn_of(qp);
	struct shm_coalescer *coalescer = &conn->cq->coalescer;

	if (conn->coalescing) {
		memcpy(coalescer->bytes + coalescer->length, &length, sizeof(length));
		coalescer->length += shm_coalesced_bytes(length);
	} else if (qp_can_stage(qp, length)) {
		qp_stage(qp, length);
	} else if (LIKELY(length <= SHM_SLOT_BYTES)) {
		shm_publish(conn, SHM_SEND_INLINE, length);
		open_private_batch(conn);
	} else {
		shm_fill_data(conn, length);
		shm_publish(conn, SHM_SEND_BUFFERED, length);
	}
}

void shm_flush(struct qp_cq *base)
{
	struct shm_cq *cq = cq_of(base);
	struct shm_conn *conn = cq->dirty;

	if (!conn)
		return;
	for (; conn; conn = conn->next_dirty) {
		if (UNLIKELY(conn->flush_flags & FLUSH_CLOSE))
			continue;
		shm_publish_pending(conn);
		if (!(conn->flush_flags & FLUSH_CONSUMED))
			continue;
		conn->ping_pong = conn->flush_flags & FLUSH_PRODUCED;
		atomic_store_explicit(&conn->ours->consumed,
		                      shm_positions(conn->rx_data, conn->rx_slot),
		                      memory_order_release);
	}
	/* Pairs with the peer's fence in shm_park(): it sees our slots, or we see it parked. */
	atomic_thread_fence(memory_order_seq_cst);
	while ((conn = cq->dirty)) {
		const uint32_t flush_flags = conn->flush_flags;

		cq->dirty = conn->next_dirty;
		conn->flush_flags = 0;
		if (UNLIKELY(flush_flags & FLUSH_CLOSE))
			shm_msg_control(cq, &conn->end_msg, shm_on_close);
		else if (UNLIKELY(
				 atomic_load_explicit(&conn->theirs->parked, memory_order_relaxed) &
				 flush_flags))
			shm_wake_peer(conn);
	}
}
