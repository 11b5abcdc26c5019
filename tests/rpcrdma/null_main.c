#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "tests/rpcrdma/null.h"

#define BATCH 2000U /* calls between two looks at the clock */

void require(bool condition, const char *problem)
{
	if (condition)
		return;
	(void)fprintf(stderr, "%s\n", problem);
	exit(1);
}

static double now_s(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static void pin(const char *core)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(strtoul(core, NULL, 10), &set);
	require(sched_setaffinity(0, sizeof(set), &set) == 0, "cannot use that core");
}

/* Prints calls a second. */
int main(int argc, char **argv)
{
	require(argc == 6, "usage: rpcrdma-null weft|libtirpc DEPTH SECONDS CORE SERVER_CORE");

	const struct contender *who =
		strcmp(argv[1], weft_contender.name) == 0 ? &weft_contender : &tirpc_contender;
	const uint32_t depth = (uint32_t)strtoul(argv[2], NULL, 10);
	const double seconds = strtod(argv[3], NULL);
	double calls = 0;
	double elapsed;

	if (who->prepare)
		who->prepare();

	const pid_t server = fork();

	require(server >= 0, "cannot fork");
	pin(argv[server ? 4 : 5]);
	if (!server) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		who->serve();
	}
	who->connect();
	who->call(BATCH, depth);

	const double start = now_s();

	do {
		who->call(BATCH, depth);
		calls += BATCH;
		elapsed = now_s() - start;
	} while (elapsed < seconds);
	printf("%.0f\n", calls / elapsed);
	kill(server, SIGKILL);
	return waitpid(server, NULL, 0) != server;
}
