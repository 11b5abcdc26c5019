#include "common/gateways.h"

#include "common/text.h"

#include <signal.h>
#include <sys/signalfd.h>

static sigset_t own_signals(void)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGUSR1);
	return signals;
}

void gateway_hold_signals(void)
{
	const sigset_t signals = own_signals();

	/* Losing the reader of its log is no reason to drop the clients. */
	signal(SIGPIPE, SIG_IGN);
	pthread_sigmask(SIG_BLOCK, &signals, NULL);
}

int gateway_open_signals(void)
{
	const sigset_t signals = own_signals();

	return signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
}

void gateway_log(enum weft_log_level level, const char *line, void *arg)
{
	(void)arg;
	if (level <= WEFT_LOG_WARNING)
		say("%s", line);
}
