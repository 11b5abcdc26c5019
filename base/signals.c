/* The system calls behind signals.h. */
#include "base/signals.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>

#include "base/compiler.h"

void signals_block(sigset_t *before)
{
	static const int faults[] = {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
	sigset_t asynchronous;

	sigfillset(&asynchronous);
	for (size_t i = 0; i < ARRAY_SIZE(faults); i++)
		sigdelset(&asynchronous, faults[i]);
	pthread_sigmask(SIG_BLOCK, &asynchronous, before);
}

bool signals_handle_pending(const sigset_t *mask)
{
	return ppoll(NULL, 0, &(struct timespec){0}, mask) < 0 && errno == EINTR;
}
