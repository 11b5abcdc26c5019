/* The main loop of one of the gateway's workers, and its drain at exit. */
#include "nbd/connection.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

void worker_init(struct nbd_worker *worker, struct gateway *gateway)
{
	*worker = (struct nbd_worker){.gateway = gateway, .log.skip_repeats = true};
	loop_init(&worker->loop);
	list_init(&worker->exports);
	list_init(&worker->arrivals);
}

void worker_on_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	struct gateway *const gateway = arg;

	if (event->type == WEFT_EVENT_CAN_ALLOC)
		loop_wake_all(&gateway->workers[weft_worker_index(worker)].loop);
	else if (event->type == WEFT_EVENT_PEER_DOWN && event->peer.pid == WEFT_PID_LISTENER &&
	         atomic_load(&gateway->drained) < gateway->worker_count)
		exports_note_target_down(gateway, event->peer.nid);
}

static void notify_all(struct gateway *gateway, uint32_t first, uint32_t notice)
{
	for (uint32_t i = first; i < gateway->worker_count; i++)
		worker_notify(&gateway->workers[i], notice);
}

static void log_counts(const struct nbd_worker *worker)
{
	struct weft_stats stats = {.size = sizeof(stats)};
	char which[QUANTITY_TEXT] = "";
	uint32_t calls = 0;
	uint32_t waiting = 0;
	uint64_t answers = 0;
	uint64_t unflushed = 0;

	list_for_each (node, &worker->exports) {
		const struct volume *const volume = &export_of(node)->volume;

		calls += volume->calls;
		waiting += list_count(&volume->queue, UINT32_MAX) +
		           list_count(&volume->stalled, UINT32_MAX);
		answers += volume->answers;
		unflushed += journal_count(&volume->journal);
	}
	weft_worker_stats(worker->loop.worker, &stats);
	if (worker->gateway->worker_count > 1)
		snprintf(which, sizeof(which), " worker=%" PRIu32,
		         weft_worker_index(worker->loop.worker));
	say("counts: clients=%" PRIu32 " buffers=%" PRId32 " calls=%" PRIu32 " waiting=%" PRIu32
	    " ops=%" PRIu32 " entries=%" PRIu32 " answers=%" PRIu64 " unflushed=%" PRIu64
	    " exports=%" PRIu32 "%s",
	    worker->loop.client_count, stats.buffers, calls, waiting, stats.ops, stats.entries,
	    answers, unflushed, list_count(&worker->exports, UINT32_MAX), which);
}

static void on_sigusr1(const struct loop *loop)
{
	const struct nbd_worker *const worker = (const struct nbd_worker *)loop;

	log_counts(worker);
	notify_all(worker->gateway, 1, NOTICE_LOG_COUNTS);
}

static void on_stop(struct loop *loop)
{
	struct gateway *const gateway = ((struct nbd_worker *)loop)->gateway;

	reloader_stop(&gateway->reloader);
	notify_all(gateway, 1, loop->drain_aborted ? NOTICE_STOP_AGAIN : NOTICE_STOP);
}

static bool needs_ticks(const struct loop *loop)
{
	const struct nbd_worker *const worker = (const struct nbd_worker *)loop;

	return worker->handshakes_wait || exports_need_ticks(worker);
}

static void tick(struct loop *loop, uint64_t now_ms)
{
	struct nbd_worker *const worker = (struct nbd_worker *)loop;

	exports_tick(worker, now_ms);
	clients_drop_vanished(worker, now_ms);
	if (worker->handshakes_wait)
		loop_wake_all(loop);
	worker->handshakes_wait = false;
}

static const struct loop_hooks hooks = {
	.accept = clients_accept,
	.socket_event = connection_on_epoll,
	.serve = connection_serve,
	.needs_ticks = needs_ticks,
	.tick = tick,
	.log_counts = on_sigusr1,
	.on_stop = on_stop,
};

static void take_notices(struct nbd_worker *worker)
{
	const uint32_t notices = atomic_exchange(&worker->notices, 0);

	if (notices & NOTICE_ARRIVALS)
		connections_adopt(worker);
	if (notices & NOTICE_TARGET_DOWN) {
		list_for_each (node, &worker->exports) {
			if (atomic_exchange(&export_of(node)->target_is_down, false))
				volume_target_down(&export_of(node)->volume);
		}
	}
	if (notices & NOTICE_DROP_SILENT)
		clients_drop_silent(worker);
	if (notices & NOTICE_LOG_COUNTS)
		log_counts(worker);
	if (notices & NOTICE_STOP)
		loop_stop(&worker->loop);
	if (notices & NOTICE_STOP_AGAIN)
		loop_stop(&worker->loop);
}

static void turn(struct nbd_worker *worker)
{
	if (atomic_load_explicit(&worker->notices, memory_order_relaxed) != 0)
		take_notices(worker);
	loop_turn(&worker->loop, &hooks);
}

/* ---- The drain ---- */

static void on_last_flush(struct io *io, uint32_t error)
{
	(void)error;
	io->done = NULL;
}

/* Whether some export's last flush is open, and its target has been active in the last 5 s. */
static bool awaits_a_flush(const struct nbd_worker *worker, uint64_t start_ms)
{
	list_for_each (node, &worker->exports) {
		const struct nbd_export *const export = export_of(node);

		if (export->last_flush.done != NULL &&
		    clock_ms() < MAX(start_ms, export->volume.active_ms) + LOOP_DRAIN_MS)
			return true;
	}
	return false;
}

/* Flush at exit, since the journals die with the process. */
static void flush_at_exit(struct nbd_worker *worker)
{
	const uint64_t start_ms = clock_ms();

	list_for_each (node, &worker->exports) {
		struct nbd_export *const export = export_of(node);

		if (volume_has_ended(&export->volume) || !volume_is_dirty(&export->volume))
			continue;
		export->last_flush = (struct io){
			.done = on_last_flush, .command = BLOCK_FLUSH, .deadline_ms = NO_DEADLINE};
		volume_submit(&export->volume, &export->last_flush);
	}
	while (!worker->loop.drain_aborted && awaits_a_flush(worker, start_ms))
		turn(worker);
}

static bool has_calls(const struct nbd_worker *worker)
{
	list_for_each (node, &worker->exports) {
		if (export_of(node)->volume.calls > 0)
			return true;
	}
	return false;
}

static void close_connections(struct nbd_worker *worker)
{
	loop_serve_ready(&worker->loop, &hooks);
	list_for_each (node, &worker->loop.clients)
		connection_abort(connection_of(node));
	while (worker->loop.client_count > 0)
		loop_serve_ready(&worker->loop, &hooks);
}

static void drain(struct nbd_worker *worker)
{
	struct gateway *const gateway = worker->gateway;

	while ((worker->loop.client_count > 0 && loop_has_time(&worker->loop)) ||
	       !reloader_stop(&gateway->reloader))
		turn(worker);
	flush_at_exit(worker);
	list_for_each (node, &worker->exports) {
		struct volume *const volume = &export_of(node)->volume;

		export_of(node)->leaves_unflushed =
			volume_is_dirty(volume) && !volume_has_ended(volume);
		volume_stop(volume);
	}
	while (has_calls(worker))
		turn(worker);
	close_connections(worker);
	/* The engine needs every worker polled for as long as any of them talks to a target. */
	if (atomic_fetch_add(&gateway->drained, 1) + 1 == gateway->worker_count)
		notify_all(gateway, 0, NOTICE_ALL_DRAINED);
	while (atomic_load(&gateway->drained) < gateway->worker_count)
		turn(worker);
	connections_adopt(worker);
	close_connections(worker);
}

int worker_serve(struct weft_worker *weft_worker, void *arg)
{
	struct nbd_worker *const worker = (struct nbd_worker *)arg + weft_worker_index(weft_worker);

	while (worker->loop.drain_until_ms == 0)
		turn(worker);
	drain(worker);
	return 0;
}
