/* The receive path: polls the peers' rings and validates everything that it reads from them. */
#include <errno.h>

#include "pmd/shm/worker.h"

/* Up to this many connections are never parked: polling them costs less than parking. */
#define ALWAYS_ACTIVE     4U
#define POLLS_BEFORE_PARK 1024U
/*
 * Publishing our consumer position takes a fence, which would delay the application's answer. So it
 * waits until this part of a ring has been consumed. The peer cannot be out of room before then.
 */
#define PUBLISH_FRACTION 8U

static_assert(SHM_DATA_BYTES / PUBLISH_FRACTION + SHM_MAX_MESSAGE + 2 * SHM_PIECE_BYTES <=
                      SHM_DATA_BYTES,
              "the longest entry fits behind the unpublished ones, even if it wraps");

static ALWAYS_INLINE const struct shm_slot *slot_at(const struct shm_conn *conn, uint32_t position)
{
	return &conn->theirs->slots[position % SHM_SLOTS];
}

/* Load the mark of the peer's slot at @p position, and return whether the slot is new. */
static ALWAYS_INLINE bool next_mark(const struct shm_conn *conn, uint32_t position, uint32_t *mark)
{
	/* Pairs with the release in the peer's shm_publish(). */
	*mark = atomic_load_explicit(&slot_at(conn, position)->mark, memory_order_acquire);
	return (*mark & 0xffU) == shm_phase(position);
}

bool shm_has_work(const struct shm_conn *conn)
{
	const struct shm_pending_write *oldest =
		&conn->writes[conn->writes_completed % SHM_PENDING_WRITES];
	uint32_t mark;

	return conn->lost || conn->writable || next_mark(conn, conn->rx_slot, &mark) ||
	       (waits_for_progress(conn) &&
	        conn->theirs->consumed != shm_positions(conn->tx_data_done, conn->tx_slot_done)) ||
	       (conn->writes_posted != conn->writes_completed &&
	        (int32_t)(conn->tx_slot_done - oldest->end) >= 0);
}

static const uint8_t *take_data(struct shm_conn *conn, uint32_t length)
{
	const uint32_t start = shm_data_start(conn->rx_data, length);

	conn->rx_data = shm_data_end(start, length);
	return &conn->theirs->data[start % SHM_DATA_BYTES];
}

/* Execute the WRITE in @p slot. Returns the bytes copied, or a negative errno. */
static NOINLINE int32_t take_write(struct shm_conn *conn, const struct shm_slot *slot,
                                   uint32_t kind)
{
	struct shm_write write;

	memcpy(&write, slot->bytes, sizeof(write));
	READ_ONCE_BARRIER();
	if (kind == SHM_WRITE_BUFFERED && write.length <= SHM_PIECE_BYTES &&
	    shm_execute_write(conn, &write, take_data(conn, write.length)))
		return (int32_t)write.length;
	if (kind == SHM_WRITE_BY_REF && write.length <= SHM_MAX_BY_REF &&
	    shm_execute_write(conn, &write, NULL))
		return (int32_t)write.length;
	return -EPROTO;
}

/*
 * Report up to @p most messages of a batch of @p total bytes. Returns their number, or -EPROTO.
 * Leaves `rx_batch_at` zero if the batch is finished.
 */
static NOINLINE int32_t take_batch(struct shm_conn *conn, uint32_t total, struct qp_event *events,
                                   uint32_t most)
{
	const uint8_t *bytes =
		&conn->theirs->data[shm_data_start(conn->rx_data, total) % SHM_DATA_BYTES];
	const uint8_t *const end = bytes + total;
	const uint8_t *at = bytes + conn->rx_batch_at;
	void *const owner = conn->qp.owner;
	struct qp_event *event = events;

	if (total > SHM_BATCH_BYTES || total % QP_BATCH_ALIGN || conn->rx_batch_at >= total)
		return -EPROTO;
	for (const uint8_t *line = bytes; at == bytes && line < end; line += CACHE_LINE)
		__builtin_prefetch(line);
	do {
		uint32_t length;

		memcpy(&length, at, sizeof(length));
		READ_ONCE_BARRIER();
		at += QP_BATCH_ALIGN;
		if (UNLIKELY(length > (size_t)(end - at)))
			return -EPROTO;
		*event = (struct qp_event){
			.owner = owner, .data = at, .length = length, .type = QP_RECEIVED};
		at += ROUND_UP(length, QP_BATCH_ALIGN);
	} while (++event < events + most && at < end);
	conn->rx_batch_at = at < end ? (uint32_t)(at - bytes) : 0;
	if (at == end)
		(void)take_data(conn, total);
	return (int32_t)(event - events);
}

/*
 * Receive up to @p max messages, and return their number. The caller has found the slot at
 * `rx_slot` new, with @p mark.
 */
static ALWAYS_INLINE uint32_t receive(struct shm_conn *conn, uint32_t mark, struct qp_event *events,
                                      uint32_t max)
{
	uint32_t position = conn->rx_slot;
	uint32_t count = 0;
	uint32_t copied = 0;

	conn->rx_expected = 0;
	do {
		const struct shm_slot *slot = slot_at(conn, position++);
		const uint32_t kind = mark >> 8 & 7U;
		const uint32_t length = mark >> 16;
		const uint8_t *data = slot->bytes;

		if (UNLIKELY(kind != SHM_SEND_INLINE || length > SHM_SLOT_BYTES)) {
			if (kind == SHM_SEND_BATCH) {
				const int32_t taken =
					take_batch(conn, length, events + count, max - count);

				if (taken < 0) {
					shm_fail(conn, taken);
					break;
				}
				count += (uint32_t)taken;
				position -= conn->rx_batch_at != 0;
				continue;
			}
			if (kind != SHM_SEND_BUFFERED || length > SHM_MAX_MESSAGE) {
				const int32_t bytes = take_write(conn, slot, kind);

				if (bytes < 0) {
					shm_fail(conn, bytes);
					break;
				}
				/*
				 * Limit the bytes copied per poll. The limit is lower for the data
				 * ring, whose space the sender gets back only at our flush.
				 */
				copied += (uint32_t)bytes + CACHE_LINE * 16;
				if (copied >=
				    (kind == SHM_WRITE_BY_REF ? SHM_SLICE_BYTES : SHM_PIECE_BYTES))
					break;
				continue;
			}
			data = take_data(conn, length);
			conn->rx_expected = length <= SHM_POLLED_BYTES ? length : 0;
		}
		events[count++] = (struct qp_event){.owner = conn->qp.owner,
		                                    .data = data,
		                                    .length = length,
		                                    .type = QP_RECEIVED};
	} while (count < max && next_mark(conn, position, &mark));
	conn->rx_slot = position;
	conn->cq->last_receiver = conn;
	/* The peer learns from our position that its WRITEs have completed. */
	if (copied || position - conn->rx_slot_published >= SHM_SLOTS / PUBLISH_FRACTION ||
	    conn->rx_data - conn->rx_data_published >= SHM_DATA_BYTES / PUBLISH_FRACTION)
		shm_mark_dirty(conn, FLUSH_CONSUMED);
	return count;
}

static NOINLINE uint32_t report_progress(struct shm_conn *conn, struct qp_event *events,
                                         uint32_t max)
{
	uint32_t count = 0;

	if (shm_read_progress(conn))
		conn->idle_polls = 0;
	if (conn->writable) {
		conn->writable = false;
		events[count++] = (struct qp_event){.owner = conn->qp.owner, .type = QP_WRITABLE};
	}
	return count + shm_report_completed(conn, events + count, max - count);
}

/* Poll one connection for up to @p max events, and return their number. */
static ALWAYS_INLINE uint32_t poll_conn(struct shm_conn *conn, struct qp_event *events,
                                        uint32_t max, bool *busy)
{
	uint32_t count = 0;
	uint32_t mark;

	if (UNLIKELY(waits_for_progress(conn))) {
		count = report_progress(conn, events, max);
		if (count == max || conn->stopped)
			return count;
	}
	/* Fetch the expected message while waiting for its slot, so that the two misses overlap. */
	for (uint32_t at = 0; at < conn->rx_expected; at += CACHE_LINE)
		__builtin_prefetch(&conn->theirs->data[(conn->rx_data + at) % SHM_DATA_BYTES]);
	if (next_mark(conn, conn->rx_slot, &mark)) {
		/*
		 * After an idle poll take one message: peeking at the next slot may miss the cache.
		 */
		count += receive(conn, mark, events + count, conn->idle_polls ? 1 : max - count);
		conn->idle_polls = 0;
		*busy = true;
	} else if (UNLIKELY(conn->lost)) {
		shm_fail(conn, conn->lost_status);
	} else if (UNLIKELY(++conn->idle_polls >= POLLS_BEFORE_PARK)) {
		conn->idle_polls = 1;
		if (conn->cq->active_count > ALWAYS_ACTIVE)
			shm_park(conn);
	}
	return count;
}

uint32_t shm_poll(struct qp_cq *base, struct qp_event *events, uint32_t max, bool *busy)
{
	struct shm_cq *cq = cq_of(base);
	uint32_t count = 0;

	if (UNLIKELY(cq->armed))
		shm_disarm(cq);
	if (UNLIKELY(!list_empty(&cq->async_conns))) {
		*busy = true;
		return shm_report_async(cq, events, max);
	}
	if (UNLIKELY(cq->paused))
		return 0;
	if (UNLIKELY(atomic_load_explicit(&cq->hints->summary, memory_order_relaxed)))
		shm_take_hints(cq);
	list_for_each (link, &cq->active) {
		count += poll_conn(CONTAINER_OF(link, struct shm_conn, active_link), events + count,
		                   max - count, busy);
		if (count == max) {
			/* Rotate the list, so that the next poll starts where this one stopped. */
			if (link_next != &cq->active) {
				list_remove(&cq->active);
				list_append(link_next, &cq->active);
			}
			break;
		}
	}
	return count;
}
