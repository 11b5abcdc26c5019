/* Waits for SIGHUP on a thread of its own, runs the daemon's reload, and logs the result. */
#include "common/reloader.h"

#include "common/text.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

static sigset_t only_sighup(void)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGHUP);
	return signals;
}

void reloader_hold_signal(void)
{
	const sigset_t signals = only_sighup();

	pthread_sigmask(SIG_BLOCK, &signals, NULL);
}

static void reload(const struct reloader *reloader)
{
	struct weft_error error;

	if (reloader->path == NULL)
		say("SIGHUP changes nothing, since there is no file to reload; start with --config FILE");
	else if (reloader->reload(reloader->arg, &error))
		say("reloaded %s", reloader->path);
	else
		say("not reloaded, and nothing has changed: %s", error.text);
}

static void *run(void *arg)
{
	struct reloader *const reloader = arg;
	const sigset_t signals = only_sighup();
	siginfo_t info;

	for (;;) {
		if (sigwaitinfo(&signals, &info) < 0)
			continue;
		/* reloader_stop() sets its flag and reads this one, so one side sees the other. */
		atomic_store(&reloader->is_busy, true);
		if (atomic_load(&reloader->is_stopping))
			break;
		if (info.si_pid != getpid())
			reload(reloader);
		else if (reloader->on_wake != NULL)
			reloader->on_wake(reloader->arg);
		atomic_store(&reloader->is_busy, false);
	}
	atomic_store(&reloader->is_busy, false);
	return NULL;
}

int reloader_start(struct reloader *reloader, struct weft_error *error)
{
	const int code = pthread_create(&reloader->thread, NULL, run, reloader);

	reloader->is_started = code == 0;
	return code == 0 ? 0
	                 : explain(error, -code, "cannot start a thread: %s; raise ulimit -u",
	                           strerror(code));
}

/* A signal for one thread is pending apart from one for the process, so no reload is lost. */
void reloader_wake(const struct reloader *reloader)
{
	pthread_kill(reloader->thread, SIGHUP);
}

bool reloader_stop(struct reloader *reloader)
{
	atomic_store(&reloader->is_stopping, true);
	return !atomic_load(&reloader->is_busy);
}

void reloader_join(struct reloader *reloader)
{
	if (!reloader->is_started)
		return;
	reloader_stop(reloader);
	reloader_wake(reloader);
	pthread_join(reloader->thread, NULL);
	reloader->is_started = false;
}
