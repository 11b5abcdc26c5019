/*
 * Chooses which connections a worker polls, and wakes sleeping peers.
 *
 * A worker polls its active connections and parks the idle ones. A peer that writes to a parked
 * connection sets its bit in the worker's hint bitmap, and also rings the connection's doorbell if
 * the worker is asleep. Any peer can clear any hint, so a periodic sweep also checks the parked
 * connections' rings.
 */
#include <errno.h>
#include <sys/socket.h>

#include "pmd/shm/worker.h"

#define SWEEP_MS 100U

void shm_activate(struct shm_conn *conn)
{
	if (list_linked(&conn->active_link) || conn->stopped || !conn->ours)
		return;
	atomic_store_explicit(&conn->ours->parked, 0, memory_order_relaxed);
	list_append(&conn->cq->active, &conn->active_link);
	conn->cq->active_count++;
	conn->idle_polls = 0;
}

void shm_deactivate(struct shm_conn *conn)
{
	if (!list_linked(&conn->active_link))
		return;
	list_remove(&conn->active_link);
	conn->cq->active_count--;
}

static void schedule_sweep(struct shm_cq *cq)
{
	if (!timer_running(&cq->sweep) && cq->conn_count > 1)
		reactor_start_timer(cq->reactor, &cq->sweep, SWEEP_MS);
}

void shm_park(struct shm_conn *conn)
{
	const bool waits = waits_for_progress(conn);

	conn->park_count += SHM_PARK_COUNT_UNIT;
	atomic_store_explicit(&conn->ours->parked,
	                      conn->park_count | SHM_WANTS_SLOTS | (waits ? SHM_WANTS_PROGRESS : 0),
	                      memory_order_relaxed);
	/* Pairs with the fence in the peer's shm_flush(). */
	atomic_thread_fence(memory_order_seq_cst);
	if (shm_has_work(conn)) {
		atomic_store_explicit(&conn->ours->parked, 0, memory_order_relaxed);
		return;
	}
	shm_deactivate(conn);
	schedule_sweep(conn->cq);
}

void shm_take_hints(struct shm_cq *cq)
{
	for (uint64_t words = atomic_exchange(&cq->hints->summary, 0); words; words &= words - 1) {
		const uint32_t word = (uint32_t)__builtin_ctzll(words);

		for (uint64_t bits = atomic_exchange(&cq->hints->words[word], 0); bits;
		     bits &= bits - 1) {
			struct shm_conn *conn =
				cq->by_hint[word * 64 + (uint32_t)__builtin_ctzll(bits)];

			if (conn)
				shm_activate(conn);
		}
	}
}

void shm_wake_peer(struct shm_conn *conn)
{
	struct shm_hints *hints = (void *)conn->cm.peer_hints.base;
	const struct shm_status *status = (const void *)conn->cm.peer_status.base;
	const uint32_t parked = conn->theirs->parked;
	const uint32_t hint = conn->cm.peer.hint;

	if (parked == conn->last_woken || parked == 0)
		return;
	conn->last_woken = parked;
	hints->words[hint / 64] |= UINT64_C(1) << hint % 64;
	hints->summary |= UINT64_C(1) << hint / 64;
	/* Ignore errors: a full doorbell is already readable, and cm.c detects a dead peer. */
	if (status->asleep)
		(void)send(conn->doorbell_fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void on_doorbell(struct fd_handler *handler)
{
	struct shm_conn *conn = CONTAINER_OF(handler, struct shm_conn, doorbell_handler);
	char rings[256];
	const ssize_t count = recv(conn->doorbell_fd, rings, sizeof(rings), MSG_DONTWAIT);

	if (count == 0 || (count < 0 && errno != EAGAIN))
		shm_unwatch_doorbell(conn);
	shm_activate(conn);
}

int shm_watch_doorbell(struct shm_conn *conn)
{
	const int status = reactor_add_fd(conn->cq->reactor, conn->doorbell_fd,
	                                  &conn->doorbell_handler, on_doorbell);

	conn->doorbell_watched = status == 0;
	return status;
}

void shm_unwatch_doorbell(struct shm_conn *conn)
{
	if (conn->doorbell_watched)
		reactor_remove_fd(conn->cq->reactor, conn->doorbell_fd, &conn->doorbell_handler);
	conn->doorbell_watched = false;
}

/* Activate each parked connection that has work, whether or not its hint bit is set. */
static void sweep(struct shm_cq *cq)
{
	for (uint32_t hint = 0, seen = 0; seen < cq->conn_count; hint++) {
		struct shm_conn *conn = cq->by_hint[hint];

		seen += conn != NULL;
		if (conn && conn->ours && !list_linked(&conn->active_link) && shm_has_work(conn))
			shm_activate(conn);
	}
}

static void on_sweep_timer(struct timer *timer)
{
	struct shm_cq *cq = CONTAINER_OF(timer, struct shm_cq, sweep);

	sweep(cq);
	if (cq->active_count < cq->conn_count)
		schedule_sweep(cq);
}

void shm_activity_init(struct shm_cq *cq)
{
	list_init(&cq->active);
	timer_init(&cq->sweep, on_sweep_timer);
}

void shm_pause(struct qp_cq *cq, bool paused)
{
	cq_of(cq)->paused = paused;
}

void shm_disarm(struct shm_cq *cq)
{
	cq->armed = false;
	atomic_store_explicit(&cq->status->asleep, 0, memory_order_relaxed);
	schedule_sweep(cq);
}

/*
 * Peers ring the doorbell once `asleep` is set, so after one more sweep none is needed until the
 * worker wakes. Sweeps stay at least SWEEP_MS apart.
 */
static void sweep_before_sleep(struct shm_cq *cq)
{
	const uint64_t due_ns = cq->swept_asleep_ns + SWEEP_MS * NS_PER_MS;

	if (!timer_running(&cq->sweep))
		return;
	if (cq->reactor->now_ns < due_ns) {
		timer_start(&cq->reactor->wheel, &cq->sweep, due_ns);
		return;
	}
	cq->swept_asleep_ns = cq->reactor->now_ns;
	timer_stop(&cq->sweep);
	sweep(cq);
}

bool shm_arm(struct qp_cq *base)
{
	struct shm_cq *cq = cq_of(base);

	if (cq->dirty || !list_empty(&cq->async_conns))
		return false;
	if (cq->paused)
		return true;
	cq->armed = true;
	/*
	 * This store is sequentially consistent, as are the peer's update of the hints and its load
	 * of `asleep` in shm_wake_peer(). So at least one side sees the other's store.
	 */
	cq->status->asleep = 1;
	if (cq->hints->summary)
		shm_take_hints(cq);
	list_for_each (link, &cq->active)
		shm_park(CONTAINER_OF(link, struct shm_conn, active_link));
	sweep_before_sleep(cq);
	return cq->active_count == 0;
}
