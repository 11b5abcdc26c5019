/* Forks, starts and stops the server process of --local. */
#include "perf/local.h"

#include "bench/server.h"
#include "common/startup.h"
#include "common/text.h"

#include "base/cores.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/*
 * The server takes the first free shm address from here on, far above those that users choose. This
 * also reuses the socket file that a killed run has left.
 */
#define FIRST_ADDRESS 1000000000U
#define FIRST_PORT    61000U /* the first tcp port to try, above Linux's ephemeral ports */
#define ADDRESS_TRIES 1024U

#define LOOPBACK_NID       "127.0.0.1@tcp"
#define SELFTEST_TIMEOUT_S 100U /* the timeout of the server's selftest sessions */

/* What the child writes to the pipe once it listens, or has failed to. */
struct report {
	int32_t status;
	uint32_t port;
	struct weft_nid nid;
	struct weft_error error;
};

_Static_assert(sizeof(struct report) <= PIPE_BUF, "one write and one read carry a report");

/* Return the first core of -l or -c other than the parent's main lcore, or -1 if there is none. */
static int spare_core(struct eal_args eal)
{
	const char *const list = eal_args_value(eal, "-l");
	const char *const mask = eal_args_value(eal, "-c");
	const char *const main_core = eal_args_value(eal, "--main-lcore");
	long taken = main_core != NULL ? strtol(main_core, NULL, 0) : -1;
	cpu_set_t named = {0};

	/* The parent's EAL reports an invalid list or mask. */
	if (list != NULL)
		named = cores_parse(list);
	else if (mask != NULL)
		cores_read_mask(mask, &named);
	for (int core = 0; core < CPU_SETSIZE; core++) {
		if (!CPU_ISSET((size_t)core, &named) || core == taken)
			continue;
		if (taken >= 0)
			return core;
		taken = core;
	}
	return -1;
}

/* Start EAL with the parent's arguments and then overrides, since an option's last value counts. */
static int start_child_eal(struct eal_args eal, struct weft_error *error)
{
	const char **const words = calloc(eal.count + 4, sizeof(*words));
	const char *const prefix = eal_args_value(eal, "--file-prefix");
	const int core = spare_core(eal);
	char core_text[16];
	char own_prefix[NAME_MAX];
	uint32_t count = 0;

	if (words == NULL)
		return explain(error, -ENOMEM, "out of memory; free some");
	for (; count < eal.count; count++)
		words[count] = eal.words[count];
	if (core >= 0) {
		snprintf(core_text, sizeof(core_text), "%d", core);
		words[count++] = "--main-lcore";
		words[count++] = core_text;
	}
	if (prefix != NULL) {
		snprintf(own_prefix, sizeof(own_prefix), "%s-server", prefix);
		words[count++] = "--file-prefix";
		words[count++] = own_prefix;
	}
	const int status = startup_eal((struct eal_args){words, count}, error);

	free(words);
	return status == EXIT_SUCCESS ? 0 : -EINVAL;
}

/* Open the server on a free address. With one NID and no routes, it uses only that network. */
static int open_on_free_address(struct server *server, const struct options *options,
                                struct report *report)
{
	struct weft_engine_opts opts = options->fabric.opts;
	const bool is_shm = options->local_transport == LOCAL_SHM;
	const bool picks_port = !is_shm && opts.port == 0;
	const uint32_t tries = is_shm || picks_port ? ADDRESS_TRIES : 1;
	char nid[WEFT_NID_TEXT] = LOOPBACK_NID;
	int rc = -EADDRINUSE;

	opts.nids = &report->nid;
	opts.nid_count = 1;
	opts.route_count = 0;
	opts.workers = 1;
	for (uint32_t i = 0; i < tries && rc == -EADDRINUSE; i++) {
		if (is_shm)
			snprintf(nid, sizeof(nid), "%u@shm", FIRST_ADDRESS + i);
		if (picks_port)
			opts.port = FIRST_PORT + i;
		rc = weft_nid_parse(nid, &report->nid, &report->error);
		if (rc == 0)
			rc = server_open(server, options->eal, opts,
			                 options->selftest ? SELFTEST_TIMEOUT_S : 0,
			                 &report->error);
	}
	report->port = opts.port;
	return rc;
}

static int run_child(const struct options *options, pid_t parent, int report_fd)
{
	struct report report = {0};
	struct server server;

	hold_stop_signals();
	signal(SIGPIPE, SIG_IGN);
	/* A hangup ends the parent, whose death signal then stops this process cleanly. */
	signal(SIGHUP, SIG_IGN);
	if (prctl(PR_SET_PDEATHSIG, SIGTERM) != 0 || getppid() != parent)
		return EXIT_FAILURE;
	report.status = start_child_eal(options->eal, &report.error);
	if (report.status == 0)
		report.status = open_on_free_address(&server, options, &report);
	/* If the parent is gone, its death signal is pending and ends server_run() at once. */
	const bool reported = write(report_fd, &report, sizeof(report)) == sizeof(report);

	if (report.status < 0 || server_run(&server, &report.error) < 0 || !reported)
		return EXIT_FAILURE;
	return EXIT_SUCCESS;
}

static int cannot_start(int cause, struct weft_error *error)
{
	return explain(error, -cause, "cannot start the second process: %s; check ulimit -u and -n",
	               strerror(cause));
}

int local_start(struct local_server *local, const struct options *options, struct weft_error *error)
{
	const pid_t parent = getpid();
	int ends[2];

	/* If SIGCHLD was inherited as ignored, waitpid() could not report the child's status. */
	signal(SIGCHLD, SIG_DFL);
	if (pipe2(ends, O_CLOEXEC) != 0)
		return cannot_start(errno, error);
	*local = (struct local_server){.pid = fork(), .report_fd = ends[0]};
	const int cause = errno;

	if (local->pid == 0) {
		close(ends[0]);
		exit(run_child(options, parent, ends[1]));
	}
	close(ends[1]);
	if (local->pid < 0) {
		close(ends[0]);
		return cannot_start(cause, error);
	}
	/*
	 * Both processes reserve the memory of -m or --socket-mem. Let the child finish first, so
	 * that the parent can report how much is missing.
	 */
	if (eal_args_value(options->eal, "-m") != NULL ||
	    eal_args_value(options->eal, "--socket-mem") != NULL)
		TEMP_FAILURE_RETRY(poll(&(struct pollfd){.fd = ends[0], .events = POLLIN}, 1, -1));
	return 0;
}

int local_await(const struct local_server *local, struct weft_nid *nid, uint32_t *port,
                struct weft_error *error)
{
	struct report report;

	if (TEMP_FAILURE_RETRY(read(local->report_fd, &report, sizeof(report))) != sizeof(report))
		return explain(
			error, -ECHILD,
			"the second process died while starting; run weftd with the same EAL arguments to see why");
	*nid = report.nid;
	*port = report.port;
	*error = report.error;
	return report.status;
}

int local_stop(const struct local_server *local, struct weft_error *error)
{
	int status = 0;

	kill(local->pid, SIGTERM);
	/*
	 * Send SIGCONT only to a child that has stopped. A needless one can cancel the stop that
	 * LeakSanitizer waits for at exit, and the child would hang.
	 */
	while (TEMP_FAILURE_RETRY(waitpid(local->pid, &status, WUNTRACED)) > 0 &&
	       WIFSTOPPED(status))
		kill(local->pid, SIGCONT);
	close(local->report_fd);
	if (WIFSIGNALED(status))
		return explain(error, -ECHILD, "the second process died: %s",
		               strsignal(WTERMSIG(status)));
	if (WEXITSTATUS(status) != 0)
		return explain(error, -ECHILD, "the second process ended with status %d",
		               WEXITSTATUS(status));
	return 0;
}
