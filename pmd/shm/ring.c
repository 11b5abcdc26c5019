/* One single-producer ring of slots in each direction, with a ring of bytes for what is longer. */
#include <errno.h>

#include "pmd/shm/control.h"
#include "pmd/shm/worker.h"

/* So few are cheaper to poll than to park. */
#define ALWAYS_ACTIVE     4U
#define POLLS_BEFORE_PARK 1024U

static uint64_t positions(uint32_t data, uint32_t slot)
{
	return (uint64_t)data << 32 | slot;
}

static ALWAYS_INLINE bool fits(const struct shm_conn *conn, uint32_t carried)
{
	return conn->tx_slot - conn->tx_slot_done < SHM_SLOTS &&
	       (!carried || shm_data_end(shm_data_start(conn->tx_data, carried), carried) -
	                                    conn->tx_data_done <=
	                            SHM_DATA_BYTES);
}

/* Whether the peer has consumed more. */
static bool read_progress(struct shm_conn *conn)
{
	/* Pairs with the release in shm_flush(). */
	const uint64_t consumed =
		atomic_load_explicit(&conn->theirs->consumed, memory_order_acquire);
	const uint32_t slot = (uint32_t)consumed;
	const uint32_t data = (uint32_t)(consumed >> 32);

	if (consumed == positions(conn->tx_data_done, conn->tx_slot_done))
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
	if (read_progress(conn) && fits(conn, carried))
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
	return LIKELY(fits(conn, carried)) ||
	       ((!conn->blocked || conn->cq->paused) && wait_for_room(conn, carried));
}

static ALWAYS_INLINE void lend_slots(struct shm_conn *conn, struct qp_slot *slots, uint32_t count)
{
	conn->lent = slots;
	conn->qp.stage = (struct qp_stage){.next = slots,
	                                   .end = slots + count,
	                                   .mark = shm_mark(conn->tx_slot, SHM_SEND_INLINE, 0)};
}

/*
 * A store to the ring waits for its line and holds up all later work, so a burst that is written
 * in place pays one full miss for each message. Copied in from the stage, its misses overlap.
 */
static ALWAYS_INLINE void lend_stage(struct shm_conn *conn)
{
	const uint32_t free = SHM_SLOTS - (conn->tx_slot - conn->tx_slot_done);
	const uint32_t this_lap = SHM_SLOTS - conn->tx_slot % SHM_SLOTS;

	lend_slots(conn, conn->stage, MIN_OF(MIN_OF(free, this_lap), SHM_STAGE_SLOTS));
}

/* Where the last message was answered at once, this one's answer goes straight into the ring. */
static ALWAYS_INLINE void expect_answer(struct shm_conn *conn)
{
	if (conn->answers && !conn->lent && fits(conn, 0))
		lend_slots(conn, &conn->ours->slots[conn->tx_slot % SHM_SLOTS], 1);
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

uint8_t *shm_reserve(struct qp *qp, uint32_t length)
{
	struct shm_conn *conn = conn_of(qp);

	const bool bursting = conn->lent == conn->stage;

	shm_end_stage(conn);
	if (UNLIKELY(length > SHM_SLOT_BYTES))
		return shm_has_room(conn, length) ? shm_next_data(conn, length) : NULL;
	if (!shm_has_room(conn, 0))
		return NULL;
	if (!bursting)
		return shm_next_slot(conn);
	lend_stage(conn);
	return conn->stage->bytes;
}

void shm_commit(struct qp *qp, uint32_t length)
{
	struct shm_conn *conn = conn_of(qp);

	if (qp_can_stage(qp, length)) {
		qp_stage(qp, length);
	} else if (LIKELY(length <= SHM_SLOT_BYTES)) {
		shm_publish(conn, SHM_SEND_INLINE, length);
		lend_stage(conn);
	} else {
		shm_fill_data(conn, length);
		shm_publish(conn, SHM_SEND_CARRIED, length);
	}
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
	        conn->theirs->consumed != positions(conn->tx_data_done, conn->tx_slot_done)) ||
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

	if (read_progress(conn)) {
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
		                      positions(conn->rx_data, conn->rx_slot),
		                      memory_order_release);
	}
	/* Pairs with the fence in the peer's shm_park(): one of us sees the other's store. */
	atomic_thread_fence(memory_order_seq_cst);
	while ((conn = cq->dirty)) {
		const uint32_t dirt = conn->dirt;

		cq->dirty = conn->next_dirty;
		conn->dirt = 0;
		if (UNLIKELY(dirt & DIRT_CLOSE))
			reactor_send(cq->reactor, cq->device->config.control->index,
			             &conn->end_mail, shm_on_close);
		else if (UNLIKELY(
				 atomic_load_explicit(&conn->theirs->parked, memory_order_relaxed) &
				 dirt))
			shm_alert_peer(conn);
	}
}
