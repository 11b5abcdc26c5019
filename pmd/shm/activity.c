/*
 * A worker polls its active connections and parks the idle ones. A peer that finds its connection
 * parked sets a hint bit, and if the worker is asleep it also rings the connection's own bell.
 * Any peer can clear any hint, so a slow sweep looks at the parked rings themselves.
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

static void want_sweep(struct shm_cq *cq)
{
	if (!timer_running(&cq->sweep) && cq->conn_count > 1)
		reactor_start_timer(cq->reactor, &cq->sweep, SWEEP_MS);
}

void shm_park(struct shm_conn *conn)
{
	const bool waits = conn->blocked || conn->loans_made != conn->loans_ended;

	conn->parkings += SHM_PARKING_UNIT;
	atomic_store_explicit(&conn->ours->parked,
	                      conn->parkings | SHM_WANTS_SLOTS | (waits ? SHM_WANTS_PROGRESS : 0),
	                      memory_order_relaxed);
	/* Pairs with the fence in the peer's shm_flush(). */
	atomic_thread_fence(memory_order_seq_cst);
	if (shm_has_news(conn)) {
		atomic_store_explicit(&conn->ours->parked, 0, memory_order_relaxed);
		return;
	}
	shm_deactivate(conn);
	want_sweep(conn->cq);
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

void shm_alert_peer(struct shm_conn *conn)
{
	struct shm_hints *hints = (void *)conn->session.peer_hints.base;
	const struct shm_status *status = (const void *)conn->session.peer_status.base;
	const uint32_t parked = conn->theirs->parked;
	const uint32_t hint = conn->session.peer.hint;

	if (parked == conn->alerted || parked == 0)
		return;
	conn->alerted = parked;
	hints->words[hint / 64] |= UINT64_C(1) << hint % 64;
	hints->summary |= UINT64_C(1) << hint / 64;
	/* A full bell has been rung already, and a broken one is the control thread's news. */
	if (status->asleep)
		(void)send(conn->bell_fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void hear_bell(struct watch *watch)
{
	struct shm_conn *conn = CONTAINER_OF(watch, struct shm_conn, bell_watch);
	char rings[256];
	const ssize_t count = recv(conn->bell_fd, rings, sizeof(rings), MSG_DONTWAIT);

	if (count == 0 || (count < 0 && errno != EAGAIN))
		shm_unwatch_bell(conn);
	shm_activate(conn);
}

int shm_watch_bell(struct shm_conn *conn)
{
	const int status =
		reactor_watch(conn->cq->reactor, conn->bell_fd, &conn->bell_watch, hear_bell);

	conn->bell_watched = status == 0;
	return status;
}

void shm_unwatch_bell(struct shm_conn *conn)
{
	if (conn->bell_watched)
		reactor_unwatch(conn->cq->reactor, conn->bell_fd, &conn->bell_watch);
	conn->bell_watched = false;
}

static void sweep(struct shm_cq *cq)
{
	for (uint32_t hint = 0, seen = 0; seen < cq->conn_count; hint++) {
		struct shm_conn *conn = cq->by_hint[hint];

		seen += conn != NULL;
		if (conn && conn->ours && !list_linked(&conn->active_link) && shm_has_news(conn))
			shm_activate(conn);
	}
}

static void sweep_awake(struct timer *timer)
{
	struct shm_cq *cq = CONTAINER_OF(timer, struct shm_cq, sweep);

	sweep(cq);
	if (cq->active_count < cq->conn_count)
		want_sweep(cq);
}

void shm_activity_init(struct shm_cq *cq)
{
	list_init(&cq->active);
	timer_init(&cq->sweep, sweep_awake);
}

void shm_pause(struct qp_cq *cq, bool paused)
{
	cq_of(cq)->paused = paused;
}

void shm_disarm(struct shm_cq *cq)
{
	cq->armed = false;
	atomic_store_explicit(&cq->status->asleep, 0, memory_order_relaxed);
	want_sweep(cq);
}

/* Once `asleep` is set, peers ring. So a sweep made now is the last one needed until waking. */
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

	if (cq->dirty || !list_empty(&cq->noticed))
		return false;
	if (cq->paused)
		return true;
	cq->armed = true;
	/* Sequentially consistent, like the hints and the load in the peer's shm_alert_peer(). */
	cq->status->asleep = 1;
	if (cq->hints->summary)
		shm_take_hints(cq);
	list_for_each (link, &cq->active)
		shm_park(CONTAINER_OF(link, struct shm_conn, active_link));
	sweep_before_sleep(cq);
	return cq->active_count == 0;
}
