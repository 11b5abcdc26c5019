#include "nfs/gateway.h"

#include "common/alarm.h"
#include "common/gateways.h"
#include "common/startup.h"
#include "nfs/door.h"
#include "nfs/session.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#define POLL_BUDGET   256U
#define EPOLL_EVENTS  64
#define TICK_MS       50
#define DRAIN_MS      5000U
#define COMPLAINTS    10U
#define COMPLAINTS_MS 30000U
/* Of an RDMA client's calls that have been fetched, and that the server has not yet taken. */
#define REQUEST_MAX_BYTES (4U << 20)
/* Each size of buffer grows by doubling and never shrinks, so this is well above what is used. */
#define POOL_MAX_BYTES (UINT64_C(8) << 30)

void gateway_complain(struct gateway *gateway, const char *format, ...)
{
	char text[2 * sizeof(struct weft_error)];
	va_list arguments;

	if (clock_ms() >= gateway->complaints_until_ms) {
		gateway->complaints_until_ms = clock_ms() + COMPLAINTS_MS;
		gateway->complaints = 0;
	}
	if (gateway->complaints == COMPLAINTS)
		return;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	say("%s%s", text, ++gateway->complaints == COMPLAINTS ? " (no more for a while)" : "");
}

struct weft_rpcrdma_opts gateway_rdma_opts(const struct gateway *gateway, const struct url *url)
{
	return (struct weft_rpcrdma_opts){
		.size = sizeof(struct weft_rpcrdma_opts),
		.nid = url->nid,
		.port = url->scheme == SCHEME_RDMA ? url->address.port : 0,
		.credits = gateway->options->credits,
		.request_max_bytes = REQUEST_MAX_BYTES,
		.on_state = session_on_state,
		.on_request = requests_add,
	};
}

int gateway_watch(const struct gateway *gateway, int operation, int fd, uint32_t events, void *tag)
{
	struct epoll_event event = {.events = events, .data.ptr = tag};

	return epoll_ctl(gateway->epoll_fd, operation, fd, &event);
}

static void for_each_session(struct gateway *gateway, void (*action)(struct session *))
{
	for (struct session *session = TAILQ_FIRST(&gateway->sessions); session != NULL;
	     session = TAILQ_NEXT(session, link))
		action(session);
}

static void on_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	(void)worker;
	if (event->type == WEFT_EVENT_CAN_ALLOC)
		for_each_session(arg, session_wake);
}

static void pause_listener(struct gateway *gateway, bool paused)
{
	gateway->listener_paused = paused;
	gateway_watch(gateway, EPOLL_CTL_MOD, gateway->listener.fd, paused ? 0 : EPOLLIN,
	              &gateway->listener);
}

static void close_listener(struct gateway *gateway)
{
	listener_close(&gateway->listener);
	gateway->listener_paused = false;
}

static void say_counts(const struct gateway *gateway)
{
	const struct counts *const counts = &gateway->counts;
	struct weft_stats stats = {.size = sizeof(stats)};
	uint32_t open = 0;

	for (const struct session *session = TAILQ_FIRST(&gateway->sessions); session != NULL;
	     session = TAILQ_NEXT(session, link))
		open += session->calls.count + session->requests.count;
	weft_worker_stats(gateway->store.worker, &stats);
	say("counts: clients=%" PRIu32 " buffers=%" PRId32 " open=%" PRIu32 " calls=%" PRIu64
	    " callbacks=%" PRIu64 " failed=%" PRIu64 " refused=%" PRIu64,
	    gateway->clients, stats.buffers, open, counts->calls, counts->callbacks, counts->failed,
	    counts->refused);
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
	gateway->drain_until_ms = clock_ms() + (gateway->drain_until_ms == 0 ? DRAIN_MS : 0);
	close_listener(gateway);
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
			session_notice(tag, events[i].events);
		else if (gateway->listener.fd >= 0 && !door_accept_tcp(gateway))
			pause_listener(gateway, true);
	}
	return any;
}

/* One round: a session that has more to do goes to the back, for the next. */
static bool serve_ready(struct gateway *gateway)
{
	const uint32_t count = gateway->ready_count;

	for (uint32_t i = 0; i < count; i++) {
		struct session *const session = STAILQ_FIRST(&gateway->ready);

		STAILQ_REMOVE_HEAD(&gateway->ready, ready_link);
		gateway->ready_count--;
		session_serve(session);
	}
	return count > 0;
}

static bool needs_ticks(const struct gateway *gateway)
{
	return gateway->parting > 0 || gateway->listener_paused || gateway->drain_until_ms != 0;
}

static void tick(struct gateway *gateway)
{
	if (clock_ms() < gateway->tick_ms)
		return;
	gateway->tick_ms = clock_ms() + TICK_MS / 2;
	if (gateway->listener_paused)
		pause_listener(gateway, false);
	for_each_session(gateway, session_tick);
}

static void turn(struct gateway *gateway)
{
	int timeout_ms = 0;

	if (needs_ticks(gateway))
		tick(gateway);
	gateway->had_work |= weft_poll(gateway->store.worker, POLL_BUDGET) > 0;
	gateway->had_work |= serve_ready(gateway);
	if (weft_rest(gateway->store.worker, gateway->had_work) == 0)
		timeout_ms = needs_ticks(gateway) ? TICK_MS : -1;
	gateway->had_work = take_events(gateway, timeout_ms);
	gateway->had_work |= serve_ready(gateway);
}

static int serve(struct weft_worker *worker, void *arg)
{
	struct gateway *const gateway = arg;

	(void)worker;
	while (gateway->drain_until_ms == 0 || gateway->clients > 0)
		turn(gateway);
	return 0;
}

int gateway_run(struct gateway *gateway, struct weft_error *error)
{
	const int rc = weft_engine_run(gateway->engine, serve, gateway);

	return rc < 0 ? explain(error, rc, "cannot run the worker: %s; check the EAL's cores",
	                        strerror(-rc))
	              : 0;
}

static int open_epoll(struct gateway *gateway, struct weft_error *error)
{
	const int worker_fd = weft_worker_fd(gateway->store.worker);
	struct listener *const listener = &gateway->listener;

	gateway->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	gateway->signal_fd = gateway_open_signals();
	if (gateway->epoll_fd < 0 || gateway->signal_fd < 0 ||
	    gateway_watch(gateway, EPOLL_CTL_ADD, gateway->signal_fd, EPOLLIN,
	                  &gateway->signal_fd) < 0 ||
	    gateway_watch(gateway, EPOLL_CTL_ADD, worker_fd, EPOLLIN, NULL) < 0 ||
	    (listener->fd >= 0 &&
	     gateway_watch(gateway, EPOLL_CTL_ADD, listener->fd, EPOLLIN, listener) < 0))
		return explain(error, -EMFILE, "cannot make an epoll set: %s; raise ulimit -n",
		               strerror(errno));
	return 0;
}

int gateway_open(struct gateway *gateway, const struct options *options, struct weft_error *error)
{
	struct weft_engine_opts opts = fabric_engine_opts(&options->fabric);

	*gateway = (struct gateway){
		.options = options, .listener.fd = -1, .epoll_fd = -1, .signal_fd = -1};
	TAILQ_INIT(&gateway->sessions);
	STAILQ_INIT(&gateway->ready);
	opts.workers = 1;
	opts.pool_max_bytes = POOL_MAX_BYTES;
	opts.on_event = on_event;
	opts.event_arg = gateway;
	opts.on_log = gateway_log;
	int rc = startup_engine(options->eal, opts, &gateway->engine, error);

	if (rc < 0)
		return rc;
	gateway->store.worker = weft_engine_worker(gateway->engine, 0);
	rc = door_open(gateway, error);
	return rc < 0 ? rc : open_epoll(gateway, error);
}

void gateway_close(struct gateway *gateway)
{
	close_listener(gateway);
	weft_engine_destroy(gateway->engine, 0);
	if (gateway->signal_fd >= 0)
		close(gateway->signal_fd);
	if (gateway->epoll_fd >= 0)
		close(gateway->epoll_fd);
}
