/* Starting EAL, and undoing what it does to its caller. */
#include <errno.h>
#include <getopt.h>
#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_lcore.h>

#include "base/fork.h"
#include "base/log.h"
#include "engine/eal/arguments.h"
#include "engine/eal/descriptors.h"
#include "engine/eal/eal.h"
#include "engine/eal/transcript.h"

#define BASE_DESCRIPTORS  12U /* some only while it starts */
#define LCORE_DESCRIPTORS 4U  /* two pipes for each lcore but the main one */

enum eal_state {
	EAL_ABSENT,
	EAL_RUNNING,
	EAL_BROKEN, /* it failed part way, and keeps too much state to try again */
};

/* Everything here is set once, under the lock, before EAL counts as running. */
static struct {
	pthread_mutex_t lock;
	enum eal_state state;
	int failure;
	struct weft_error why;
	bool pinned;
	bool hugepages_refused;
	bool is_inherited; /* by fork(), so its lcores' threads are in the parent */
	struct fork_hook fork_hook;
} eal = {.lock = PTHREAD_MUTEX_INITIALIZER};

struct caller {
	cpu_set_t affinity;
	sigset_t blocked;
	char *optarg;
	int optind;
	int opterr;
	int optopt;
};

/* EAL's threads inherit the signal mask, so the host's handlers never run on them. */
static void save_caller(struct caller *caller)
{
	static const int faults[] = {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
	sigset_t asynchronous;

	*caller = (struct caller){
		.optarg = optarg, .optind = optind, .opterr = opterr, .optopt = optopt};
	(void)sched_getaffinity(0, sizeof(caller->affinity), &caller->affinity);
	sigfillset(&asynchronous);
	for (size_t i = 0; i < ARRAY_SIZE(faults); i++)
		sigdelset(&asynchronous, faults[i]);
	pthread_sigmask(SIG_BLOCK, &asynchronous, &caller->blocked);
	opterr = 0;
}

static void restore_caller(const struct caller *caller)
{
	optarg = caller->optarg;
	optind = caller->optind;
	opterr = caller->opterr;
	optopt = caller->optopt;
	(void)sched_setaffinity(0, sizeof(caller->affinity), &caller->affinity);
	pthread_sigmask(SIG_SETMASK, &caller->blocked, NULL);
}

/* EAL panics when it cannot make an lcore's pipes. */
static int check_descriptors(uint32_t lcores, struct weft_error *error)
{
	const uint32_t needed = BASE_DESCRIPTORS + (lcores - 1) * LCORE_DESCRIPTORS;
	int held[BASE_DESCRIPTORS + RTE_MAX_LCORE * LCORE_DESCRIPTORS];
	uint32_t got = 0;

	for (; got < needed; got++) {
		held[got] = eventfd(0, EFD_CLOEXEC);
		if (held[got] < 0)
			break;
	}
	for (uint32_t i = 0; i < got; i++)
		close(held[i]);
	if (got == needed)
		return 0;
	return FAIL(
		error, -EMFILE,
		"EAL needs %u more descriptors for its lcores and only %u are left; raise 'ulimit -n'",
		needed, got);
}

static int record_failure(int eal_errno, const struct weft_error *cause)
{
	const bool memory = eal_errno == ENOMEM || eal_errno == EACCES;

	eal.state = EAL_BROKEN;
	eal.failure = memory ? -ENOMEM : -EINVAL;
	error_set(&eal.why, "EAL did not start: %s; %s and start the program again",
	          cause->text[0] ? cause->text : rte_strerror(eal_errno),
	          memory ? "free some memory or change EAL's memory options"
	                 : "correct EAL's arguments");
	return eal.failure;
}

static void inherit(struct fork_hook *hook)
{
	(void)hook;
	eal.lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	eal.is_inherited = true;
}

static void set_running(bool pinned, bool hugepages_refused)
{
	eal.state = EAL_RUNNING;
	eal.pinned = pinned;
	eal.hugepages_refused = hugepages_refused;
	fork_hook_add(&eal.fork_hook, inherit);
}

static int run_init(struct eal_command *command, struct weft_error *error)
{
	struct weft_error cause;
	struct descriptor_list hosts;
	struct caller caller;
	int eal_errno;
	int status;

	if (!transcript_begin(command->wants_log))
		return FAIL(error, -ENOMEM, "no memory for EAL's log; free some");
	hosts = descriptors_inheritable();
	save_caller(&caller);
	status = rte_eal_init(command->argc, command->argv);
	eal_errno = rte_errno;
	restore_caller(&caller);
	descriptors_close_new_on_exec(hosts);
	transcript_end(&cause);
	if (command->spare_runtime_dir)
		(void)rmdir(rte_eal_get_runtime_dir());
	if (status < 0) {
		status = record_failure(eal_errno, &cause);
		return FAIL(error, status, "%s", eal.why.text);
	}
	set_running(command->pinned, command->hugepages_refused);
	return 0;
}

static int start(const char *const *args, uint32_t count, struct weft_error *error)
{
	struct eal_command command;
	int status;

	if (eal.state == EAL_BROKEN)
		return FAIL(error, eal.failure, "%s", eal.why.text);
	status = eal_command_init(&command, args, count, error);
	if (status)
		return status;
	status = check_descriptors(command.lcores, error);
	if (!status)
		status = run_init(&command, error);
	eal_command_fini(&command);
	return status;
}

/* Adopts an EAL that the host has started. */
static bool running(void)
{
	if (eal.state == EAL_ABSENT && rte_lcore_count() > 0)
		set_running(true, !rte_eal_has_hugepages());
	return eal.state == EAL_RUNNING;
}

int weft_eal_start(const char *const *args, uint32_t count, struct weft_error *error)
{
	int status;

	pthread_mutex_lock(&eal.lock);
	if (running())
		status = FAIL(
			error, -EALREADY,
			"EAL starts once in a process and already runs; pass its arguments before the first engine is made");
	else
		status = start(args, count, error);
	pthread_mutex_unlock(&eal.lock);
	return status;
}

int eal_adopt_or_start(struct weft_error *error)
{
	int status;

	pthread_mutex_lock(&eal.lock);
	status = running() ? 0 : start(NULL, 0, error);
	pthread_mutex_unlock(&eal.lock);
	return status;
}

bool eal_hugepages_refused(void)
{
	return eal.hugepages_refused;
}

bool eal_pinned(void)
{
	return eal.pinned;
}

bool eal_is_inherited(void)
{
	return eal.is_inherited;
}
