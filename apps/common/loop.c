#include "common/loop.h"

#include "common/gateways.h"
#include "common/startup.h"
#include "common/text.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

void loop_init(struct loop *loop)
{
	*loop = (struct loop){.epoll_fd = -1, .signal_fd = -1, .listener.fd = -1};
	STAILQ_INIT(&loop->ready);
}

static void on_log(enum weft_log_level level, const char *line, void *arg)
{
	(void)arg;
	if (level <= WEFT_LOG_WARNING)
		say("%s", line);
}

int loop_start_engine(struct loop *loop, struct eal_args eal, struct weft_engine_opts opts,
                      struct weft_error *error)
{
	opts.workers = 1;
	opts.on_log = on_log;
	const int rc = startup_engine(eal, opts, &loop->engine, error);

	if (rc == 0)
		loop->worker = weft_engine_worker(loop->engine, 0);
	return rc;
}

int loop_watch(const struct loop *loop, int operation, int fd, uint32_t events, void *tag)
{
	struct epoll_event event = {.events = events, .data.ptr = tag};

	return epoll_ctl(loop->epoll_fd, operation, fd, &event);
}

int loop_open_epoll(struct loop *loop, struct weft_error *error)
{
	struct listener *const listener = &loop->listener;

	loop->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	loop->signal_fd = gateway_open_signals();
	if (loop->epoll_fd < 0 || loop->signal_fd < 0 ||
	    loop_watch(loop, EPOLL_CTL_ADD, loop->signal_fd, EPOLLIN, &loop->signal_fd) < 0 ||
	    loop_watch(loop, EPOLL_CTL_ADD, weft_worker_fd(loop->worker), EPOLLIN, NULL) < 0 ||
	    (listener->fd >= 0 &&
	     loop_watch(loop, EPOLL_CTL_ADD, listener->fd, EPOLLIN, listener) < 0))
		return explain(error, -EMFILE, "cannot make an epoll set: %s; raise ulimit -n",
		               strerror(errno));
	return 0;
}

int loop_run(struct loop *loop, int (*serve)(struct weft_worker *, void *),
             struct weft_error *error)
{
	const int rc = weft_engine_run(loop->engine, serve, loop);

	return rc < 0 ? explain(error, rc, "cannot run the worker: %s; check the EAL's cores",
	                        strerror(-rc))
	              : 0;
}

void loop_pause_listener(struct loop *loop, bool paused)
{
	loop->listener_paused = paused;
	loop_watch(loop, EPOLL_CTL_MOD, loop->listener.fd, paused ? 0 : EPOLLIN, &loop->listener);
}

void loop_take_signal(struct loop *loop, const struct loop_hooks *hooks)
{
	struct signalfd_siginfo info;

	if (read(loop->signal_fd, &info, sizeof(info)) != sizeof(info))
		return;
	if (info.ssi_signo == SIGUSR1) {
		hooks->say_counts(loop);
		return;
	}
	loop->hurried = loop->drain_until_ms != 0;
	loop->drain_until_ms = clock_ms() + LOOP_DRAIN_MS;
	listener_close(&loop->listener);
	loop->listener_paused = false;
	if (hooks->start_drain != NULL)
		hooks->start_drain(loop);
}

void loop_close(struct loop *loop)
{
	listener_close(&loop->listener);
	weft_engine_destroy(loop->engine, 0);
	if (loop->signal_fd >= 0)
		close(loop->signal_fd);
	if (loop->epoll_fd >= 0)
		close(loop->epoll_fd);
}
