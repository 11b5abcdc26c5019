#include "common/gateways.h"

#include "common/startup.h"
#include "common/text.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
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

static void hold_signals(void)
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

static int exit_status(int rc)
{
	if (rc == 0)
		return EXIT_SUCCESS;
	return rc == -EINVAL ? EXIT_USAGE : EXIT_FAILURE;
}

int gateway_main(struct eal_args eal, gateway_serve_fn *serve, void *options)
{
	struct weft_error error;

	hold_signals();
	int status = startup_eal(eal, &error);

	if (status == EXIT_SUCCESS)
		status = exit_status(serve(options, &error));
	if (status != EXIT_SUCCESS)
		say("%s", error.text);
	return status;
}
