/* The send path: writes messages to our slot ring and data ring, and publishes them. */
#include <errno.h>

#include "pmd/shm/control.h"
#include "pmd/shm/worker.h"

/* A longer message opens no tx batch: the extra copy costs more than the cache misses it saves. */
#define LONGEST_BATCHED 352U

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

static NOINLINE void publish_open_batch(struct shm_conn *conn)
{
	const uint32_t bytes = (uint32_t)(conn->qp.batch_next - conn->tx_batch);
	uint32_t first_length;

	conn->qp.batch_next = NULL;
	conn->qp.batch_end = NULL;
	if (!bytes)
		return;
	memcpy(&first_length, conn->tx_batch, sizeof(first_length));
	/* A single message that fits goes in the slot, which saves the peer a cache miss. */
	if (bytes == qp_batch_bytes(first_length) && first_length <= SHM_SLOT_BYTES) {
		memcpy(shm_next_slot(conn), conn->tx_batch + QP_BATCH_ALIGN, SHM_SLOT_BYTES);
		shm_publish(conn, SHM_SEND_INLINE, first_length);
		return;
	}
	memcpy(shm_next_data(conn, bytes), conn->tx_batch, bytes);
	shm_fill_data(conn, bytes);
	shm_publish(conn, SHM_SEND_BATCH, bytes);
}

void shm_publish_tx_batch(struct shm_conn *conn)
{
	if (conn->qp.batch_next)
		publish_open_batch(conn);
}

/* Prefetch the next @p length bytes of the data ring for writing. */
static void prefetch_data(const struct shm_conn *conn, uint32_t length)
{
	for (uint32_t at = 0; at < length; at += CACHE_LINE)
		__builtin_prefetch(&conn->ours->data[(conn->tx_data + at) % SHM_DATA_BYTES], 1);
}

/* Whether a full tx batch fits. Only the poll reads progress on a blocked connection. */
static bool fits_batch(struct shm_conn *conn)
{
	return shm_fits(conn, SHM_BATCH_BYTES) ||
	       (!conn->blocked && shm_read_progress(conn) && shm_fits(conn, SHM_BATCH_BYTES));
}

static ALWAYS_INLINE uint8_t *reserve_in_ring(struct shm_conn *conn, uint32_t length)
{
	if (LIKELY(length <= SHM_SLOT_BYTES))
		return shm_has_room(conn, 0) ? shm_next_slot(conn) : NULL;
	return shm_has_room(conn, length) ? shm_next_data(conn, length) : NULL;
}

/*
 * Reserve space for a message that follows another since the last flush. Short ones go to a tx
 * batch in private memory. A store to the shared rings misses the cache and stalls later work, so a
 * burst written in place pays one miss per message. When a batch is copied, the misses overlap.
 */
static NOINLINE uint8_t *reserve_following(struct shm_conn *conn, uint32_t length)
{
	if (qp_batch_fits(&conn->qp, length))
		return conn->qp.batch_next + QP_BATCH_ALIGN;
	shm_publish_tx_batch(conn);
	if (length > LONGEST_BATCHED) {
		prefetch_data(conn, 2 * length);
	} else if (fits_batch(conn)) {
		conn->qp.batch_next = conn->tx_batch;
		conn->qp.batch_end = conn->tx_batch + SHM_BATCH_BYTES;
		return conn->tx_batch + QP_BATCH_ALIGN;
	}
	return reserve_in_ring(conn, length);
}

/* The first message after a flush is written directly to the rings, for latency. */
uint8_t *shm_reserve(struct qp *qp, uint32_t length)
{
	struct shm_conn *conn = conn_of(qp);

	return conn->flush_flags & FLUSH_PRODUCED ? reserve_following(conn, length)
	                                          : reserve_in_ring(conn, length);
}

void shm_commit(struct qp *qp, uint32_t length)
{
	struct shm_conn *conn = conn_of(qp);

	if (qp->batch_next) {
		(void)qp_batch_append(qp, length);
	} else if (LIKELY(length <= SHM_SLOT_BYTES)) {
		shm_publish(conn, SHM_SEND_INLINE, length);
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
		shm_publish_tx_batch(conn);
		if (conn->flush_flags & FLUSH_CONSUMED) {
			conn->ping_pong = conn->flush_flags & FLUSH_PRODUCED;
			atomic_store_explicit(&conn->ours->consumed,
			                      shm_positions(conn->rx_data, conn->rx_slot),
			                      memory_order_release);
		}
		conn->qp.reserved = shm_next_slot(conn);
		conn->qp.reserved_below =
			conn->ping_pong && shm_fits(conn, 0) ? SHM_SLOT_BYTES + 1 : 0;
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
