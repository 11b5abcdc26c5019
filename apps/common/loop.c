/* A gateway's start-up, signals and shutdown. The loop's hot part is inline, in loop.h. */
#include "common/loop.h"

#include "common/startup.h"
#include "common/text.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

static sigset_t handled_signals(void)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGUSR1);
	return signals;
}

int loop_main(struct eal_args eal, int (*run)(void *arg, struct weft_error *error), void *arg)
{
	const sigset_t signals = handled_signals();
	struct weft_error error;

	/* Keep serving if the process that reads the log goes away. */
	signal(SIGPIPE, SIG_IGN);
	pthread_sigmask(SIG_BLOCK, &signals, NULL);
	int status = startup_eal(eal, &error);

	if (status == EXIT_SUCCESS)
		status = exit_status_of(run(arg, &error));
	if (status != EXIT_SUCCESS)
		say("%s", error.text);
	return status;
}

void loop_init(struct loop *loop)
{
	*loop = (struct loop){
		.epoll_fd = -1, .signal_fd = -1, .idle_tick_ms = -1, .listener.fd = -1};
	list_init(&loop->clients);
	list_init(&loop->ready);
	worker_call_init(&loop->call);
}

static void on_log(enum weft_log_level level, const char *line, void *arg)
{
	(void)arg;
	if (level <= WEFT_LOG_WARNING)
		say("%s", line);
}

int loop_watch(const struct loop *loop, int operation, int fd, uint32_t events, void *tag)
{
	struct epoll_event event = {.events = events, .data.ptr = tag};

	return epoll_ctl(loop->epoll_fd, operation, fd, &event);
}

static int epoll_failed(struct weft_error *error)
{
	return explain(error, -EMFILE, "cannot make an epoll set: %s; raise ulimit -n",
	               strerror(errno));
}

int loop_attach(struct loop *loop, struct weft_engine *engine, uint32_t index,
                struct weft_error *error)
{
	loop->engine = engine;
	loop->worker = weft_engine_worker(engine, index);
	loop->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (loop->epoll_fd < 0 ||
	    loop_watch(loop, EPOLL_CTL_ADD, weft_worker_fd(loop->worker), EPOLLIN, NULL) < 0)
		return epoll_failed(error);
	return 0;
}

void loop_detach(struct loop *loop)
{
	if (loop->epoll_fd >= 0)
		close(loop->epoll_fd);
}

int loop_start(struct loop *loop, struct eal_args eal, struct weft_engine_opts opts,
               struct weft_error *error)
{
	const sigset_t signals = handled_signals();

	opts.on_log = on_log;
	int rc = startup_engine(eal, opts, &loop->engine, error);

	if (rc == 0)
		rc = loop_attach(loop, loop->engine, 0, error);
	if (rc < 0)
		return rc;
	loop->signal_fd = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
	if (loop->signal_fd < 0 ||
	    loop_watch(loop, EPOLL_CTL_ADD, loop->signal_fd, EPOLLIN, &loop->signal_fd) < 0)
		return epoll_failed(error);
	return 0;
}

void loop_announce(const struct loop *loop, struct eal_args eal, const struct fabric *fabric,
                   const char *format, ...)
{
	struct weft_info info = {.size = sizeof(info)};
	va_list arguments;

	weft_engine_info(loop->engine, &info);
	advise_on_hugepages(eal, &fabric->opts, info.page_size);
	printf("%s %s ready on ", program_invocation_short_name, weft_version());
	va_start(arguments, format);
	vprintf(format, arguments);
	va_end(arguments);
	printf(", %s wait\n", wait_mode_names[info.wait_mode]);
	fflush(stdout);
}

int loop_run(struct loop *loop, weft_worker_fn *serve, struct weft_error *error)
{
	struct listener *const listener = &loop->listener;

	if (listener->fd >= 0 &&
	    loop_watch(loop, EPOLL_CTL_ADD, listener->fd, EPOLLIN, listener) < 0)
		return epoll_failed(error);
	const int rc = weft_engine_run(loop->engine, serve, loop);

	return rc < 0 ? explain(error, rc, "cannot run the worker: %s; check the EAL's cores",
	                        strerror(-rc))
	              : 0;
}

void loop_wake_all(struct loop *loop)
{
	list_for_each (node, &loop->clients)
		loop_wake(loop, CONTAINER_OF(node, struct task, client_link));
}

void loop_pause_listener(struct loop *loop, bool paused)
{
	loop->listener_paused = paused;
	loop_watch(loop, EPOLL_CTL_MOD, loop->listener.fd, paused ? 0 : EPOLLIN, &loop->listener);
}

void loop_handle_signal(struct loop *loop, const struct loop_hooks *hooks)
{
	struct signalfd_siginfo info;

	if (read(loop->signal_fd, &info, sizeof(info)) != sizeof(info))
		return;
	if (info.ssi_signo == SIGUSR1) {
		hooks->log_counts(loop);
		return;
	}
	loop_stop(loop);
	if (hooks->on_stop != NULL)
		hooks->on_stop(loop);
}

void loop_stop(struct loop *loop)
{
	loop->drain_aborted = loop->drain_until_ms != 0;
	loop->drain_until_ms = clock_ms() + LOOP_DRAIN_MS;
	listener_close(&loop->listener);
	loop->listener_paused = false;
	loop_wake_all(loop);
}

void loop_close(struct loop *loop)
{
	listener_close(&loop->listener);
	weft_engine_destroy(loop->engine, 0);
	if (loop->signal_fd >= 0)
		close(loop->signal_fd);
	loop_detach(loop);
}
