/* The send path: writes messages to our slot ring and data ring, and publishes them. */
#include <errno.h>

#include "pmd/shm/control.h"
#include "pmd/shm/worker.h"

/*
 * A tx batch has room for this many messages like its first, and for at least SHORTEST_BATCH bytes.
 * It is kept short because the peer cannot start on it until it is complete. A sender that writes
 * much between flushes gets longer batches: see `batch_bytes`.
 */
#define BATCH_MESSAGES 8U
#define SHORTEST_BATCH 512U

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
	conn->writable |= conn->blocked;
	conn->blocked = false;
	return true;
}

/* Like shm_fits(), but reads the peer's position again if necessary. */
static bool fits_now(struct shm_conn *conn, uint32_t data_bytes)
{
	return shm_fits(conn, data_bytes) ||
	       (shm_read_progress(conn) && shm_fits(conn, data_bytes));
}

static NOINLINE bool wait_for_room(struct shm_conn *conn, uint32_t data_bytes)
{
	if (fits_now(conn, data_bytes))
		return true;
	conn->blocked = true;
	shm_activate(conn);
	return false;
}

bool shm_has_room(struct shm_conn *conn, uint32_t data_bytes)
{
	return LIKELY(shm_fits(conn, data_bytes)) || wait_for_room(conn, data_bytes);
}

void shm_publish_tx_batch(struct shm_conn *conn)
{
	if (!conn->qp.batch_next)
		return;

	const uint32_t bytes = (uint32_t)(conn->qp.batch_next - conn->batch_start);

	conn->qp.batch_next = NULL;
	conn->qp.batch_end = NULL;
	if (!bytes)
		return;
	shm_fill_data(conn, bytes);
	shm_publish(conn, SHM_SEND_BATCH, bytes);
}

/*
 * Prefetch the next @p length bytes of the data ring for writing. The peer has those cache lines,
 * and a store that misses the cache holds up all the stores behind it.
 */
static void prefetch_data(struct shm_conn *conn, uint32_t length)
{
	uint32_t at = conn->tx_prefetched;

	if (at - conn->tx_data > SHM_DATA_BYTES)
		at = conn->tx_data;
	for (; at - conn->tx_data < length; at += CACHE_LINE)
		__builtin_prefetch(&conn->ours->data[at % SHM_DATA_BYTES], 1);
	conn->tx_prefetched = at;
}

static ALWAYS_INLINE uint8_t *reserve_alone(struct shm_conn *conn, uint32_t length)
{
	if (LIKELY(length <= SHM_SLOT_BYTES))
		return shm_has_room(conn, 0) ? shm_next_slot(conn) : NULL;
	return shm_has_room(conn, length) ? shm_next_data(conn, length) : NULL;
}

/*
 * Reserve space in a tx batch, which is a range of the data ring that one slot announces. The peer
 * polls the next slot, so each slot costs a cache miss on both sides.
 */
static NOINLINE uint8_t *reserve_in_batch(struct shm_conn *conn, uint32_t length)
{
	const uint32_t bytes = qp_batch_bytes(length);
	const uint32_t wanted =
		MAX_OF(BATCH_MESSAGES * bytes, MAX_OF(conn->batch_bytes, SHORTEST_BATCH));
	uint32_t room;

	if (qp_batch_fits(&conn->qp, length))
		return conn->qp.batch_next + QP_BATCH_ALIGN;
	shm_publish_tx_batch(conn);
	prefetch_data(conn, 2 * (wanted > SHM_BATCH_BYTES ? length : wanted));
	/* A batch wraps to the start of the ring only if its first message does. */
	room = MIN_OF(wanted,
	              SHM_DATA_BYTES - shm_data_start(conn->tx_data, bytes) % SHM_DATA_BYTES);
	if (wanted > SHM_BATCH_BYTES || !fits_now(conn, room))
		return reserve_alone(conn, length);
	conn->qp.batch_next = conn->batch_start = shm_next_data(conn, bytes);
	conn->qp.batch_end = conn->qp.batch_next + room;
	return conn->qp.batch_next + QP_BATCH_ALIGN;
}

uint8_t *shm_reserve(struct qp *qp, uint32_t length)
{
	struct shm_conn *conn = conn_of(qp);

	return conn == conn->cq->last_sender && conn->cq->sent_alone >= SHM_SENT_ALONE
	               ? reserve_in_batch(conn, length)
	               : reserve_alone(conn, length);
}

void shm_commit(struct qp *qp, uint32_t length)
{
	struct shm_conn *conn = conn_of(qp);
	struct shm_cq *cq = conn->cq;

	if (qp->batch_next) {
		(void)qp_batch_append(qp, length);
		return;
	}
	if (LIKELY(length <= SHM_SLOT_BYTES)) {
		shm_publish(conn, SHM_SEND_INLINE, length);
	} else {
		conn->tx_expected = length;
		shm_fill_data(conn, length);
		shm_publish(conn, SHM_SEND_BUFFERED, length);
	}
	if (conn != cq->last_sender) {
		if (cq->last_sender)
			shm_publish_tx_batch(cq->last_sender);
		cq->last_sender = conn;
		cq->sent_alone = 0;
	}
	cq->sent_alone++;
}

/* Publish what the connection has sent and received, and get ready for its next message. */
static void flush_conn(struct shm_conn *conn)
{
	shm_publish_tx_batch(conn);
	if (conn->flush_flags & FLUSH_CONSUMED) {
		conn->rx_slot_published = conn->rx_slot;
		conn->rx_data_published = conn->rx_data;
		atomic_store_explicit(&conn->ours->consumed,
		                      shm_positions(conn->rx_data, conn->rx_slot),
		                      memory_order_release);
	}
	if (conn->tx_data != conn->tx_data_flushed) {
		conn->batch_bytes =
			MIN_OF(ROUND_UP((conn->tx_data - conn->tx_data_flushed) / 2, CACHE_LINE),
		               SHM_BATCH_BYTES);
		conn->tx_data_flushed = conn->tx_data;
	}
	conn->qp.reserved = shm_next_slot(conn);
	conn->qp.reserved_below = conn->ping_pong && shm_fits(conn, 0) ? SHM_SLOT_BYTES + 1 : 0;
}

void shm_flush(struct qp_cq *base)
{
	struct shm_cq *cq = cq_of(base);
	struct shm_conn *conn = cq->dirty;

	if (cq->last_receiver) {
		cq->last_receiver->ping_pong = cq->last_receiver->flush_flags & FLUSH_PRODUCED;
		cq->last_receiver->qp.reserved_below = 0;
		cq->last_receiver = NULL;
	}
	if (!conn)
		return;
	cq->last_sender = NULL;
	for (; conn; conn = conn->next_dirty)
		if (LIKELY(!(conn->flush_flags & FLUSH_CLOSE)))
			flush_conn(conn);
	/* Pairs with the peer's fence in shm_park(): it sees our slots, or we see it parked. */
	atomic_thread_fence(memory_order_seq_cst);
	while ((conn = cq->dirty)) {
		const uint32_t flush_flags = conn->flush_flags;

		cq->dirty = conn->next_dirty;
		conn->flush_flags = 0;
		if (UNLIKELY(flush_flags & FLUSH_CLOSE)) {
			shm_msg_control(cq, &conn->end_msg, shm_on_close);
			continue;
		}
		if (UNLIKELY(atomic_load_explicit(&conn->theirs->parked, memory_order_relaxed) &
		             flush_flags))
			shm_wake_peer(conn);
		if (conn->tx_expected > SHM_POLLED_BYTES)
			prefetch_data(conn, conn->tx_expected);
		conn->tx_expected = 0;
	}
}
