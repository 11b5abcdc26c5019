/* Reading the peer's rings, of which nothing is trusted. */
#include <errno.h>

#include "pmd/shm/worker.h"

/* So few are cheaper to poll than to park. */
#define ALWAYS_ACTIVE     4U
#define POLLS_BEFORE_PARK 1024U

/* Where the last message was answered at once, this one's answer goes straight into the ring. */
static ALWAYS_INLINE void expect_answer(struct shm_conn *conn)
{
	if (conn->answers && !conn->lent && !conn->batching && shm_fits(conn, 0))
		shm_lend_slots(conn, &conn->ours->slots[conn->tx_slot % SHM_SLOTS], 1);
}

static ALWAYS_INLINE const struct qp_slot *slot_at(const struct shm_conn *conn, uint32_t position)
{
	return &conn->theirs->slots[position % SHM_SLOTS];
}

/* Whether the slot at @p position has been written. */
static ALWAYS_INLINE bool next_mark(const struct shm_conn *conn, uint32_t position, uint32_t *mark)
{
	/* Pairs with the release in the peer's shm_publish(). */
	*mark = atomic_load_explicit(&slot_at(conn, position)->mark, memory_order_acquire);
	return (*mark & 0xffU) == shm_lap(position);
}

static ALWAYS_INLINE uint32_t followers_in(uint32_t mark)
{
	return mark >> SHM_FOLLOWERS_SHIFT & SHM_MAX_FOLLOWERS;
}

static bool waits_for_progress(const struct shm_conn *conn)
{
	return conn->blocked || conn->loans_made != conn->loans_ended;
}

bool shm_has_news(const struct shm_conn *conn)
{
	const struct shm_loan *oldest = &conn->loans[conn->loans_ended % SHM_LOANS];
	uint32_t mark;

	return conn->lost || next_mark(conn, conn->rx_slot, &mark) ||
	       (waits_for_progress(conn) &&
	        conn->theirs->consumed != shm_positions(conn->tx_data_done, conn->tx_slot_done)) ||
	       (conn->loans_made != conn->loans_ended &&
	        (int32_t)(conn->tx_slot_done - oldest->end) >= 0);
}

static const uint8_t *take_data(struct shm_conn *conn, uint32_t length)
{
	const uint32_t start = shm_data_start(conn->rx_data, length);

	conn->rx_data = shm_data_end(start, length);
	return &conn->theirs->data[start % SHM_DATA_BYTES];
}

/* The bytes copied, or a negative errno. */
static NOINLINE int32_t take_write(struct shm_conn *conn, const struct qp_slot *slot, uint32_t kind)
{
	struct shm_write write;

	memcpy(&write, slot->bytes, sizeof(write));
	READ_ONCE_BARRIER();
	if (kind == SHM_WRITE_CARRIED && write.length <= SHM_PIECE_BYTES &&
	    shm_place(conn, &write, take_data(conn, write.length)))
		return (int32_t)write.length;
	if (kind == SHM_WRITE_LENT && write.length <= SHM_SLICE_BYTES &&
	    shm_place(conn, &write, NULL))
		return (int32_t)write.length;
	return -EPROTO;
}

/* Where a poll puts its events. A run of slots is one event, but takes room for each message. */
struct harvest {
	struct qp_event *next;
	uint32_t room;
};

static ALWAYS_INLINE uint32_t take_run(const struct shm_conn *conn, uint32_t position,
                                       uint32_t followers, uint32_t room, struct qp_event *event)
{
	const struct qp_slot *slots = slot_at(conn, position);
	const uint32_t count =
		MIN_OF(MIN_OF(followers + 1, room), SHM_SLOTS - position % SHM_SLOTS);

	for (uint32_t i = 1; i < count; i++)
		__builtin_prefetch(&slots[i]);
	*event = (struct qp_event){
		.owner = conn->qp.owner, .data = slots, .length = count, .type = QP_RECEIVED_SLOTS};
	return count;
}

/* Up to @p most of a batch's messages, or -EPROTO. `rx_batched` is zero once it has no more. */
static NOINLINE int32_t take_batch(struct shm_conn *conn, uint32_t total, struct qp_event *events,
                                   uint32_t most)
{
	const uint8_t *bytes =
		&conn->theirs->data[shm_data_start(conn->rx_data, total) % SHM_DATA_BYTES];
	uint32_t at = conn->rx_batched;
	uint32_t count = 0;

	if (total > SHM_BATCH_BYTES || total % SHM_BATCH_PREFIX || at >= total)
		return -EPROTO;
	for (uint32_t line = at; line < total; line += CACHE_LINE)
		__builtin_prefetch(bytes + line);
	while (at < total && count < most) {
		uint32_t length;

		memcpy(&length, bytes + at, sizeof(length));
		READ_ONCE_BARRIER();
		if (length > total - at - SHM_BATCH_PREFIX)
			return -EPROTO;
		events[count++] = (struct qp_event){.owner = conn->qp.owner,
		                                    .data = bytes + at + SHM_BATCH_PREFIX,
		                                    .length = length,
		                                    .type = QP_RECEIVED};
		at += shm_batched_bytes(length);
	}
	conn->rx_batched = at % total;
	if (at == total)
		(void)take_data(conn, total);
	return (int32_t)count;
}

/* Take up to @p max messages. The slot at `rx_slot` is known to be written, with @p mark. */
static ALWAYS_INLINE void receive(struct shm_conn *conn, uint32_t mark, struct harvest *harvest,
                                  uint32_t max)
{
	uint32_t position = conn->rx_slot;
	uint32_t count = 0;
	uint32_t copied = 0;

	do {
		const struct qp_slot *slot = slot_at(conn, position);
		const uint32_t followers = followers_in(mark);
		const uint32_t kind = mark >> 8 & 7U;
		const uint32_t length = mark >> 16;
		const uint8_t *data = slot->bytes;

		if (followers) {
			const uint32_t taken =
				take_run(conn, position, followers, max - count, harvest->next++);

			position += taken;
			count += taken;
			continue;
		}
		position++;
		if (UNLIKELY(kind != SHM_SEND_INLINE || length > SHM_SLOT_BYTES)) {
			if (kind == SHM_SEND_BATCH) {
				const int32_t taken =
					take_batch(conn, length, harvest->next, max - count);

				if (taken < 0) {
					shm_break(conn, taken);
					break;
				}
				harvest->next += taken;
				count += (uint32_t)taken;
				position -= conn->rx_batched != 0;
				continue;
			}
			if (kind != SHM_SEND_CARRIED || length > SHM_MAX_MESSAGE) {
				const int32_t bytes = take_write(conn, slot, kind);

				if (bytes < 0) {
					shm_break(conn, bytes);
					break;
				}
				/* The sender refills a carried piece only once it is flushed. */
				copied += (uint32_t)bytes + CACHE_LINE * 16;
				if (copied >=
				    (kind == SHM_WRITE_LENT ? SHM_SLICE_BYTES : SHM_PIECE_BYTES))
					break;
				continue;
			}
			data = take_data(conn, length);
		}
		*harvest->next++ = (struct qp_event){.owner = conn->qp.owner,
		                                     .data = data,
		                                     .length = length,
		                                     .type = QP_RECEIVED};
		count++;
	} while (count < max && next_mark(conn, position, &mark));
	harvest->room -= count;
	conn->rx_slot = position;
	shm_soil(conn, DIRT_CONSUMED);
}

static NOINLINE uint32_t report_progress(struct shm_conn *conn, struct qp_event *events,
                                         uint32_t max)
{
	uint32_t count = 0;

	if (shm_read_progress(conn)) {
		conn->idle_polls = 0;
		if (conn->blocked) {
			conn->blocked = false;
			events[count++] =
				(struct qp_event){.owner = conn->qp.owner, .type = QP_WRITABLE};
		}
	}
	return count + shm_report_returned(conn, events + count, max - count);
}

static ALWAYS_INLINE void poll_conn(struct shm_conn *conn, struct harvest *harvest, bool *busy)
{
	uint32_t mark;

	if (UNLIKELY(waits_for_progress(conn))) {
		const uint32_t count = report_progress(conn, harvest->next, harvest->room);

		harvest->next += count;
		harvest->room -= count;
		if (!harvest->room || conn->stopped)
			return;
	}
	if (next_mark(conn, conn->rx_slot, &mark)) {
		const bool alone = !followers_in(mark);

		if (alone)
			expect_answer(conn);
		/* After a pause the next slot is seldom ready, and looking may cost a miss. */
		receive(conn, mark, harvest, alone && conn->idle_polls ? 1 : harvest->room);
		conn->idle_polls = 0;
		*busy = true;
	} else if (UNLIKELY(conn->lost)) {
		shm_break(conn, conn->lost_status);
	} else if (UNLIKELY(++conn->idle_polls >= POLLS_BEFORE_PARK)) {
		conn->idle_polls = 1;
		if (conn->cq->active_count > ALWAYS_ACTIVE)
			shm_park(conn);
	}
}

uint32_t shm_poll(struct qp_cq *base, struct qp_event *events, uint32_t max, bool *busy)
{
	struct shm_cq *cq = cq_of(base);
	struct harvest harvest = {.next = events, .room = max};

	if (UNLIKELY(cq->armed))
		shm_disarm(cq);
	if (UNLIKELY(!list_empty(&cq->noticed))) {
		*busy = true;
		return shm_report_notices(cq, events, max);
	}
	if (UNLIKELY(cq->paused))
		return 0;
	if (UNLIKELY(atomic_load_explicit(&cq->hints->summary, memory_order_relaxed)))
		shm_take_hints(cq);
	list_for_each (link, &cq->active) {
		poll_conn(CONTAINER_OF(link, struct shm_conn, active_link), &harvest, busy);
		if (!harvest.room) {
			/* The next poll starts with those that this one did not reach. */
			if (link_next != &cq->active) {
				list_remove(&cq->active);
				list_append(link_next, &cq->active);
			}
			break;
		}
	}
	return (uint32_t)(harvest.next - events);
}
