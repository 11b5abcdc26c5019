#include "nbd/gateway.h"

#include "common/alarm.h"
#include "common/gateways.h"
#include "common/startup.h"
#include "common/text.h"
#include "nbd/connection.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#define POLL_BUDGET  256U
#define EPOLL_EVENTS 64
#define TICK_MS      50
#define DRAIN_MS     5000U /* for the clients, and as long again for the last flush */
#define SILENT_MS    1000U /* after which a handshake gives way to a new client */
#define SAY_FULL_MS  60000U
/* Each size of buffer grows by doubling and never shrinks, so this is well above what is used. */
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
		volume_doubt(&gateway->volume);
}

static int watch(const struct gateway *gateway, int operation, int fd, uint32_t events, void *tag)
{
	struct epoll_event event = {.events = events, .data.ptr = tag};

	return epoll_ctl(gateway->epoll_fd, operation, fd, &event);
}

static void pause_listener(struct gateway *gateway, bool paused)
{
	gateway->listener_paused = paused;
	watch(gateway, EPOLL_CTL_MOD, gateway->listener.fd, paused ? 0 : EPOLLIN,
	      &gateway->listener);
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

static void accept_client(struct gateway *gateway)
{
	int rc = gateway->clients < gateway->max_clients ? listener_accept(&gateway->listener)
	                                                 : -EMFILE;

	if (rc >= 0)
		rc = connection_open(gateway, rc);
	if (rc == 0 || rc == -EAGAIN || rc == -ECONNABORTED || drop_silent_client(gateway))
		return;
	/* The listener stays readable, so the next try is left to the tick. */
	pause_listener(gateway, true);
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

static void say_counts(const struct gateway *gateway)
{
	const struct volume *const volume = &gateway->volume;
	struct weft_stats stats = {.size = sizeof(stats)};

	weft_worker_stats(gateway->worker, &stats);
	say("counts: clients=%" PRIu32 " buffers=%" PRId32 " calls=%" PRIu32 " waiting=%" PRIu32
	    " ops=%" PRIu32 " entries=%" PRIu32 " answers=%" PRIu64 " unflushed=%" PRIu64,
	    gateway->clients, stats.buffers, volume->calls, volume->waiting, stats.ops,
	    stats.entries, volume->answers, volume->writes - volume->flushed);
}

static void take_signal(struct gateway *gateway)
{
	struct signalfd_siginfo info;

	if (read(gateway->signal_fd, &info, sizeof(info)) != sizeof(info))
		return;
	if (info.ssi_signo == SIGUSR1) {
		say_counts(gateway);
		return;
	}
	gateway->hurried = gateway->drain_until_ms != 0;
	gateway->drain_until_ms = clock_ms() + DRAIN_MS;
	listener_close(&gateway->listener);
	gateway->listener_paused = false;
	wake_all(gateway);
}

/* Returns whether there was any, but for the worker's. */
static bool take_events(struct gateway *gateway, int timeout_ms)
{
	struct epoll_event events[EPOLL_EVENTS];
	const int count = epoll_wait(gateway->epoll_fd, events, EPOLL_EVENTS, timeout_ms);
	bool any = false;

	for (int i = 0; i < count; i++) {
		void *const tag = events[i].data.ptr;

		if (tag == NULL)
			continue;
		any = true;
		if (tag == &gateway->signal_fd)
			take_signal(gateway);
		else if (tag != &gateway->listener)
			connection_notice(tag, events[i].events);
		else if (gateway->listener.fd >= 0)
			accept_client(gateway);
	}
	return any;
}

/* One round: a connection that has more to do goes to the back, for the next. */
static bool serve_ready(struct gateway *gateway)
{
	const uint32_t count = gateway->ready_count;

	for (uint32_t i = 0; i < count; i++) {
		struct connection *const connection = STAILQ_FIRST(&gateway->ready);

		STAILQ_REMOVE_HEAD(&gateway->ready, ready_link);
		gateway->ready_count--;
		connection_serve(connection);
	}
	return count > 0;
}

static bool needs_ticks(const struct gateway *gateway)
{
	return volume_needs_ticks(&gateway->volume) || gateway->listener_paused ||
	       gateway->handshakes_wait || gateway->drain_until_ms != 0;
}

static void tick(struct gateway *gateway)
{
	const uint64_t now_ms = clock_ms();

	if (now_ms < gateway->tick_ms)
		return;
	gateway->tick_ms = now_ms + TICK_MS / 2;
	volume_tick(&gateway->volume, now_ms);
	if (gateway->listener_paused)
		pause_listener(gateway, false);
	if (gateway->handshakes_wait)
		wake_all(gateway);
	gateway->handshakes_wait = false;
}

static void turn(struct gateway *gateway)
{
	int timeout_ms = 0;

	if (needs_ticks(gateway))
		tick(gateway);
	gateway->had_work |= weft_poll(gateway->worker, POLL_BUDGET) > 0;
	gateway->had_work |= serve_ready(gateway);
	if (weft_rest(gateway->worker, gateway->had_work) == 0)
		timeout_ms = needs_ticks(gateway) ? TICK_MS : -1;
	gateway->had_work = take_events(gateway, timeout_ms);
	gateway->had_work |= serve_ready(gateway);
}

static void on_last_flush(struct io *io, uint32_t error)
{
	(void)error;
	io->done = NULL;
}

/* The next gateway cannot know what was unflushed, so as little as possible is left so. */
static void flush_at_last(struct gateway *gateway)
{
	struct io *const flush = &gateway->last_flush;

	if (gateway->volume.state != VOLUME_OPEN || !volume_is_dirty(&gateway->volume))
		return;
	*flush = (struct io){.done = on_last_flush,
	                     .command = BLOCK_FLUSH,
	                     .deadline_ms = clock_ms() + DRAIN_MS};
	volume_submit(&gateway->volume, flush);
	while (flush->done != NULL && gateway->volume.state == VOLUME_OPEN && !gateway->hurried)
		turn(gateway);
}

static void drain(struct gateway *gateway)
{
	struct volume *const volume = &gateway->volume;
	struct connection *connection;

	while (gateway->clients > 0 && !gateway->hurried && clock_ms() < gateway->drain_until_ms)
		turn(gateway);
	flush_at_last(gateway);
	if (volume_is_dirty(volume) && volume->state != VOLUME_LOST)
		say("some writes to '%s' are not flushed; sync them on the host of %s",
		    volume->name, volume->target);
	volume_stop(volume);
	while (volume->calls > 0)
		turn(gateway);
	serve_ready(gateway);
	for (connection = TAILQ_FIRST(&gateway->connections); connection != NULL;
	     connection = TAILQ_NEXT(connection, link))
		connection_abort(connection);
	while (gateway->clients > 0)
		serve_ready(gateway);
}

static int serve(struct weft_worker *worker, void *arg)
{
	struct gateway *const gateway = arg;

	(void)worker;
	while (gateway->drain_until_ms == 0)
		turn(gateway);
	drain(gateway);
	return 0;
}

int gateway_run(struct gateway *gateway, struct weft_error *error)
{
	const int rc = weft_engine_run(gateway->engine, serve, gateway);

	return rc < 0 ? explain(error, rc, "cannot run the worker: %s; check the EAL's cores",
	                        strerror(-rc))
	              : 0;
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

static int open_epoll(struct gateway *gateway, struct weft_error *error)
{
	gateway->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	gateway->signal_fd = gateway_open_signals();
	if (gateway->epoll_fd < 0 || gateway->signal_fd < 0 ||
	    watch(gateway, EPOLL_CTL_ADD, gateway->signal_fd, EPOLLIN, &gateway->signal_fd) < 0 ||
	    watch(gateway, EPOLL_CTL_ADD, gateway->listener.fd, EPOLLIN, &gateway->listener) < 0 ||
	    watch(gateway, EPOLL_CTL_ADD, weft_worker_fd(gateway->worker), EPOLLIN, NULL) < 0)
		return explain(error, -EMFILE, "cannot make an epoll set: %s; raise ulimit -n",
		               strerror(errno));
	gateway->max_clients = room_for_clients(gateway->signal_fd);
	return 0;
}

int gateway_open(struct gateway *gateway, const struct options *options, struct weft_error *error)
{
	struct weft_engine_opts opts = fabric_engine_opts(&options->fabric);

	*gateway = (struct gateway){.options = options, .epoll_fd = -1, .signal_fd = -1};
	TAILQ_INIT(&gateway->connections);
	STAILQ_INIT(&gateway->ready);
	opts.workers = 1;
	opts.flags |= WEFT_ENGINE_CONTROL;
	opts.pool_max_bytes = POOL_MAX_BYTES;
	opts.on_event = on_event;
	opts.event_arg = gateway;
	opts.on_log = gateway_log;
	int rc = listener_open(&gateway->listener, &options->listen, error);

	if (rc == 0)
		rc = startup_engine(options->eal, opts, &gateway->engine, error);
	if (rc < 0)
		return rc;
	gateway->worker = weft_engine_worker(gateway->engine, 0);
	rc = open_epoll(gateway, error);
	return rc < 0 ? rc
	              : volume_start(&gateway->volume, gateway->worker, options->target,
	                             options->export_name, error);
}

void gateway_close(struct gateway *gateway)
{
	listener_close(&gateway->listener);
	volume_stop(&gateway->volume);
	weft_engine_destroy(gateway->engine, 0);
	if (gateway->signal_fd >= 0)
		close(gateway->signal_fd);
	if (gateway->epoll_fd >= 0)
		close(gateway->epoll_fd);
}
