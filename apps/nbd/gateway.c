#include "nbd/gateway.h"

#include "common/alarm.h"
#include "common/text.h"
#include "nbd/connection.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

#define SILENT_MS      1000U /* after which a handshake gives way to a new client */
#define SAY_FULL_MS    60000U
#define SAY_REFUSED_MS 3000U
/* The pool grows by doubling, so this is well above what is used. */
#define POOL_MAX_BYTES (UINT64_C(1) << 30)
/* Left to the engine, which needs some to grow its pool and to reach a restarted target. */
#define SPARE_DESCRIPTORS 24U

static void wake_all(struct gateway *gateway)
{
	struct connection *connection;

	for (connection = TAILQ_FIRST(&gateway->connections); connection != NULL;
	     connection = TAILQ_NEXT(connection, link))
		connection_wake(connection);
}

static void on_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	struct gateway *const gateway = arg;

	(void)worker;
	if (event->type == WEFT_EVENT_CAN_ALLOC)
		wake_all(gateway);
	else if (event->type == WEFT_EVENT_PEER_DOWN && event->peer.pid == WEFT_PID_LISTENER)
		volume_target_down(&gateway->volume);
}

/* Returns whether one was found. */
static bool drop_silent_client(struct gateway *gateway)
{
	struct connection *connection;

	for (connection = TAILQ_FIRST(&gateway->connections); connection != NULL;
	     connection = TAILQ_NEXT(connection, link)) {
		if (connection->phase != PHASE_TRANSMISSION && connection->waits_until_ms == 0 &&
		    clock_ms() - connection->accepted_ms >= SILENT_MS) {
			connection_abort(connection);
			return true;
		}
	}
	return false;
}

static bool is_allowed(struct gateway *gateway, int fd)
{
	struct client client;
	char name[INET6_ADDRSTRLEN];

	if (gateway->options->listen.path != NULL)
		return true;
	if (!client_of_connection(fd, &client))
		return false;
	if (allow_has(&gateway->options->allow, &client))
		return true;
	if (clock_ms() >= gateway->said_refused_ms + SAY_REFUSED_MS) {
		gateway->said_refused_ms = clock_ms();
		client_format(&client, name);
		say("refused %s, which is not allowed; to serve it, add --allow %s", name, name);
	}
	return false;
}

static void accept_client(struct loop *loop)
{
	struct gateway *const gateway = (struct gateway *)loop;
	int rc = gateway->clients < gateway->max_clients ? listener_accept(&loop->listener)
	                                                 : -EMFILE;

	if (rc >= 0 && !is_allowed(gateway, rc)) {
		close(rc);
		return;
	}
	if (rc >= 0)
		rc = connection_open(gateway, rc);
	if (rc == 0 || rc == -EAGAIN || rc == -ECONNABORTED || drop_silent_client(gateway))
		return;
	/* The listener stays readable, so the next try is left to the tick. */
	loop_pause_listener(loop, true);
	if (gateway->said_full_ms != 0 && clock_ms() - gateway->said_full_ms < SAY_FULL_MS)
		return;
	gateway->said_full_ms = clock_ms();
	if (gateway->clients == GATEWAY_MAX_CLIENTS)
		say("new clients wait, since %u are connected; close some", GATEWAY_MAX_CLIENTS);
	else
		say("new clients wait, with %" PRIu32
		    " connected: %s; close some, or raise ulimit -n",
		    gateway->clients, strerror(-rc));
}

static void say_counts(const struct loop *loop)
{
	const struct gateway *const gateway = (const struct gateway *)loop;
	const struct volume *const volume = &gateway->volume;
	struct weft_stats stats = {.size = sizeof(stats)};

	weft_worker_stats(loop->worker, &stats);
	say("counts: clients=%" PRIu32 " buffers=%" PRId32 " calls=%" PRIu32 " waiting=%" PRIu32
	    " ops=%" PRIu32 " entries=%" PRIu32 " answers=%" PRIu64 " unflushed=%" PRIu64,
	    gateway->clients, stats.buffers, volume->calls, volume->waiting, stats.ops,
	    stats.entries, volume->answers, journal_count(&volume->journal));
}

static void start_drain(struct loop *loop)
{
	wake_all((struct gateway *)loop);
}

static bool needs_ticks(const struct loop *loop)
{
	const struct gateway *const gateway = (const struct gateway *)loop;

	return volume_needs_ticks(&gateway->volume) || gateway->handshakes_wait;
}

static void tick(struct loop *loop, uint64_t now_ms)
{
	struct gateway *const gateway = (struct gateway *)loop;

	volume_tick(&gateway->volume, now_ms);
	if (gateway->handshakes_wait)
		wake_all(gateway);
	gateway->handshakes_wait = false;
}

static const struct loop_hooks hooks = {
	.accept = accept_client,
	.notice = connection_notice,
	.serve = connection_serve,
	.needs_ticks = needs_ticks,
	.tick = tick,
	.say_counts = say_counts,
	.start_drain = start_drain,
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

/* The journal ends with this process, so the flush is awaited for as long as the target is at work.
 */
static void flush_at_last(struct gateway *gateway)
{
	struct volume *const volume = &gateway->volume;
	struct io *const flush = &gateway->last_flush;
	const uint64_t start_ms = clock_ms();

	if (volume_has_ended(volume) || !volume_is_dirty(volume))
		return;
	*flush = (struct io){
		.done = on_last_flush, .command = BLOCK_FLUSH, .deadline_ms = NO_DEADLINE};
	volume_submit(volume, flush);
	while (flush->done != NULL && !gateway->loop.hurried &&
	       clock_ms() < MAX(start_ms, volume->heard_ms) + LOOP_DRAIN_MS)
		turn(gateway);
}

static void drain(struct gateway *gateway)
{
	struct volume *const volume = &gateway->volume;
	struct connection *connection;

	while (gateway->clients > 0 && loop_has_time(&gateway->loop))
		turn(gateway);
	flush_at_last(gateway);
	gateway->leaves_unflushed = volume_is_dirty(volume) && volume->state != VOLUME_LOST;
	volume_stop(volume);
	while (volume->calls > 0)
		turn(gateway);
	loop_serve_ready(&gateway->loop, &hooks);
	for (connection = TAILQ_FIRST(&gateway->connections); connection != NULL;
	     connection = TAILQ_NEXT(connection, link))
		connection_abort(connection);
	while (gateway->clients > 0)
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

int gateway_run(struct gateway *gateway, struct weft_error *error)
{
	const int rc = loop_run(&gateway->loop, serve, error);

	if (rc == 0 && gateway->leaves_unflushed)
		return explain(
			error, -EIO,
			"some writes to '%s' are not flushed, and are lost if %s has crashed or failed to sync; see its log",
			gateway->volume.name, gateway->volume.target);
	return rc;
}

/* Descriptors are given lowest first, so the latest says how many are in use. */
static uint32_t room_for_clients(int latest_fd)
{
	const rlim_t taken = (rlim_t)latest_fd + 1 + SPARE_DESCRIPTORS;
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
		return GATEWAY_MAX_CLIENTS;
	return limit.rlim_cur > taken ? (uint32_t)MIN(limit.rlim_cur - taken, GATEWAY_MAX_CLIENTS)
	                              : 1;
}

int gateway_open(struct gateway *gateway, const struct options *options, struct weft_error *error)
{
	struct weft_engine_opts opts = fabric_engine_opts(&options->fabric);

	*gateway = (struct gateway){.options = options};
	TAILQ_INIT(&gateway->connections);
	loop_init(&gateway->loop);
	opts.flags |= WEFT_ENGINE_CONTROL;
	opts.pool_max_bytes = POOL_MAX_BYTES;
	opts.on_event = on_event;
	opts.event_arg = gateway;
	int rc = listener_open(&gateway->loop.listener, &options->listen, error);

	if (rc == 0)
		rc = loop_start_engine(&gateway->loop, options->eal, opts, error);
	if (rc < 0)
		return rc;
	rc = loop_open_epoll(&gateway->loop, error);
	if (rc < 0)
		return rc;
	gateway->max_clients = room_for_clients(gateway->loop.signal_fd);
	return volume_start(&gateway->volume, gateway->loop.worker, options, error);
}

void gateway_close(struct gateway *gateway)
{
	volume_stop(&gateway->volume);
	loop_close(&gateway->loop);
	volume_free(&gateway->volume);
}
