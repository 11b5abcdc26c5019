/* weft-nbd serves a weftd export to NBD clients. This file has its start-up and main loop. */
#include "nbd/connection.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

#define SILENT_MS 1000U /* a handshake this old is dropped if a new client needs its place */
#define SWEEP_MS  1000  /* how often the clients on TCP are checked for a dead host */
/* File descriptors kept for the engine, to grow its pool and to reconnect to the target. */
#define SPARE_DESCRIPTORS 24U

static void on_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	struct gateway *const gateway = arg;

	(void)worker;
	if (event->type == WEFT_EVENT_CAN_ALLOC)
		loop_wake_all(&gateway->loop);
	else if (event->type == WEFT_EVENT_PEER_DOWN && event->peer.pid == WEFT_PID_LISTENER)
		volume_target_down(&gateway->volume);
}

/* Drop the oldest client that is stuck in its handshake. Returns whether there was one. */
static bool drop_silent_client(struct gateway *gateway)
{
	list_for_each (node, &gateway->loop.clients) {
		struct connection *const connection = connection_of(node);

		if (connection->phase != PHASE_TRANSMISSION && connection->hold_until_ms == 0 &&
		    clock_ms() - connection->accepted_ms >= SILENT_MS) {
			connection_abort(connection);
			return true;
		}
	}
	return false;
}

static void accept_client(struct loop *loop)
{
	struct gateway *const gateway = (struct gateway *)loop;
	const struct options *const options = gateway->options;
	struct client client;
	int rc = loop->client_count < gateway->max_clients
	                 ? listener_accept_client(&loop->listener, &client)
	                 : -EMFILE;

	if (rc >= 0 && options->listen.path == NULL &&
	    !allow_check(&options->allow, &client, &gateway->refusal_log)) {
		close(rc);
		return;
	}
	if (rc >= 0 && options->listen.path == NULL) {
		socket_keep_alive(rc, fabric_peer_timeout_ms(&options->fabric));
		loop->idle_tick_ms = SWEEP_MS;
	}
	if (rc >= 0)
		rc = connection_open(gateway, rc, &client);
	if (rc == 0 || rc == -EAGAIN || drop_silent_client(gateway))
		return;
	/* The listener stays readable, so pause it until the next tick to avoid spinning. */
	loop_pause_listener(loop, true);
	if (gateway->loop.client_count == MAX_CLIENTS)
		say_limited(&gateway->full_log,
		            "new clients wait, since %u are connected; close some", MAX_CLIENTS);
	else
		say_limited(&gateway->full_log,
		            "new clients wait, with %" PRIu32
		            " connected: %s; close some, or raise ulimit -n",
		            gateway->loop.client_count, strerror(-rc));
}

static void log_counts(const struct loop *loop)
{
	const struct gateway *const gateway = (const struct gateway *)loop;
	const struct volume *const volume = &gateway->volume;
	struct weft_stats stats = {.size = sizeof(stats)};
	const uint32_t waiting =
		list_count(&volume->queue, UINT32_MAX) + list_count(&volume->stalled, UINT32_MAX);

	weft_worker_stats(loop->worker, &stats);
	say("counts: clients=%" PRIu32 " buffers=%" PRId32 " calls=%" PRIu32 " waiting=%" PRIu32
	    " ops=%" PRIu32 " entries=%" PRIu32 " answers=%" PRIu64 " unflushed=%" PRIu64,
	    gateway->loop.client_count, stats.buffers, volume->calls, waiting, stats.ops,
	    stats.entries, volume->answers, journal_count(&volume->journal));
}

static bool needs_ticks(const struct loop *loop)
{
	const struct gateway *const gateway = (const struct gateway *)loop;

	return volume_needs_ticks(&gateway->volume) || gateway->handshakes_wait;
}

/* Disconnect the clients on TCP whose host has stopped answering, to free their slots. */
static void drop_vanished_clients(struct gateway *gateway, uint64_t now_ms)
{
	const uint32_t timeout_ms = fabric_peer_timeout_ms(&gateway->options->fabric);
	char name[INET6_ADDRSTRLEN];

	if (gateway->options->listen.path != NULL || now_ms < gateway->swept_ms + SWEEP_MS / 2)
		return;
	gateway->swept_ms = now_ms;
	gateway->loop.idle_tick_ms = gateway->loop.client_count > 0 ? SWEEP_MS : -1;
	list_for_each (node, &gateway->loop.clients) {
		struct connection *const connection = connection_of(node);

		if (connection->output_ended || !socket_drop_if_silent(connection->fd, timeout_ms))
			continue;
		say_limited(&gateway->vanish_log,
		            "disconnected %s, whose host has not answered for the peer timeout",
		            client_format(&connection->client, name));
		connection_abort(connection);
	}
}

static void tick(struct loop *loop, uint64_t now_ms)
{
	struct gateway *const gateway = (struct gateway *)loop;

	volume_tick(&gateway->volume, now_ms);
	drop_vanished_clients(gateway, now_ms);
	if (gateway->handshakes_wait)
		loop_wake_all(&gateway->loop);
	gateway->handshakes_wait = false;
}

static const struct loop_hooks hooks = {
	.accept = accept_client,
	.socket_event = connection_on_epoll,
	.serve = connection_serve,
	.needs_ticks = needs_ticks,
	.tick = tick,
	.log_counts = log_counts,
};

static void turn(struct gateway *gateway)
{
	loop_turn(&gateway->loop, &hooks);
}

static void on_last_flush(struct io *io, uint32_t error)
{
	(void)error;
	io->done = NULL;
}

/* Flush at exit, since the journal dies with the process. Wait as long as the target is active. */
static void flush_at_exit(struct gateway *gateway)
{
	struct volume *const volume = &gateway->volume;
	struct io *const flush = &gateway->last_flush;
	const uint64_t start_ms = clock_ms();

	if (volume_has_ended(volume) || !volume_is_dirty(volume))
		return;
	*flush = (struct io){
		.done = on_last_flush, .command = BLOCK_FLUSH, .deadline_ms = NO_DEADLINE};
	volume_submit(volume, flush);
	while (flush->done != NULL && !gateway->loop.drain_aborted &&
	       clock_ms() < MAX(start_ms, volume->active_ms) + LOOP_DRAIN_MS)
		turn(gateway);
}

static void drain(struct gateway *gateway)
{
	struct volume *const volume = &gateway->volume;

	while (gateway->loop.client_count > 0 && loop_has_time(&gateway->loop))
		turn(gateway);
	flush_at_exit(gateway);
	gateway->leaves_unflushed = volume_is_dirty(volume) && volume->state != VOLUME_LOST;
	volume_stop(volume);
	while (volume->calls > 0)
		turn(gateway);
	loop_serve_ready(&gateway->loop, &hooks);
	list_for_each (node, &gateway->loop.clients)
		connection_abort(connection_of(node));
	while (gateway->loop.client_count > 0)
		loop_serve_ready(&gateway->loop, &hooks);
}

static int serve(struct weft_worker *worker, void *arg)
{
	struct gateway *const gateway = arg;

	(void)worker;
	while (gateway->loop.drain_until_ms == 0)
		turn(gateway);
	drain(gateway);
	return 0;
}

/* Descriptors are allocated lowest first, so @p latest_fd tells how many are in use. */
static uint32_t room_for_clients(int latest_fd)
{
	const rlim_t taken = (rlim_t)latest_fd + 1 + SPARE_DESCRIPTORS;
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
		return MAX_CLIENTS;
	return limit.rlim_cur > taken ? (uint32_t)MIN(limit.rlim_cur - taken, MAX_CLIENTS) : 1;
}

static int gateway_open(struct gateway *gateway, struct weft_error *error)
{
	const struct options *const options = gateway->options;
	struct weft_engine_opts opts = fabric_engine_opts(&options->fabric);

	opts.flags |= WEFT_ENGINE_CONTROL;
	opts.pool_max_bytes = POOL_MAX_BYTES;
	opts.on_event = on_event;
	opts.event_arg = gateway;
	int rc = listener_open(&gateway->loop.listener, &options->listen, error);

	if (rc == 0)
		rc = loop_start(&gateway->loop, options->eal, opts, error);
	if (rc < 0)
		return rc;
	gateway->max_clients = room_for_clients(gateway->loop.signal_fd);
	return volume_start(&gateway->volume, gateway->loop.worker, options, error);
}

static int run(void *arg, struct weft_error *error)
{
	struct options *const options = arg;
	struct gateway gateway = {.options = options,
	                          .full_log.skip_repeats = true,
	                          .vanish_log.skip_repeats = true,
	                          .refusal_log.skip_repeats = true};
	struct loop *const loop = &gateway.loop;
	struct volume *const volume = &gateway.volume;

	if (options->listen.path == NULL && options->allow.count == 0 &&
	    allow_this_host(&options->allow, error) < 0)
		return -EIO;
	loop_init(loop);
	int rc = gateway_open(&gateway, error);

	if (rc == 0) {
		loop_announce(loop, options->eal, &options->fabric, "%s: '%s' of %s",
		              loop->listener.name, volume->name, volume->target);
		rc = loop_run(loop, serve, error);
	}
	if (rc == 0 && gateway.leaves_unflushed)
		rc = explain(
			error, -EIO,
			"some writes to '%s' are not flushed, and are lost if %s has crashed or failed to sync; see its log",
			volume->name, volume->target);
	volume_stop(volume);
	loop_close(loop);
	volume_free(volume);
	return rc;
}

int main(int argc, char **argv)
{
	struct options options;

	options_parse(&options, argc, argv);
	return loop_main(options.eal, run, &options);
}
