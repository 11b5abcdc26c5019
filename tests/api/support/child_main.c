/* The child process's side of child.h: executes commands, and polls its engine in between. */
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "child.h"
#include "usage.h"

/* A command that needs a buffer. The task's address is the cookie of its operation or entry. */
struct task {
	struct command command;
	uint8_t *memory;
};

static struct {
	const char *folder;
	uint32_t address;
	struct weft_engine *engine;
	struct weft_worker *worker;
	struct weft_op flood;
	struct shared_mapping held[MAX_SHARED_MAPPINGS];
	uint32_t held_count; /* while not zero, the engine is not polled */
	uint8_t *volatile trap;
	size_t page_size;
} self;

_Noreturn void child_fail(const char *condition)
{
	(void)fprintf(stderr, "the child failed: %s\n", condition);
	_exit(1);
}

static void send_report(const struct report *report)
{
	if (send(CHILD_SOCKET, report, sizeof(*report), MSG_NOSIGNAL) < 0)
		_exit(0);
}

static void on_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	struct task *task = (struct task *)(uintptr_t)event->cookie;
	struct report report = {.event = *event};

	(void)worker;
	(void)arg;
	if (event->type > WEFT_EVENT_UNLINKED || !task)
		return;
	report.event.cookie = task->command.cookie;
	report.intact = event->status == 0 && event->length == task->command.length &&
	                pattern_holds(task->memory, event->length, task->command.seed);
	send_report(&report);
}

static void switch_user(const struct command *command)
{
	MUST(setgid(command->user) == 0 && setuid(command->user) == 0);
	MUST(!command->is_unmapped || unshare(CLONE_NEWUSER) == 0);
	/*
	 * Changing the uid clears the parent-death signal, and makes /proc/PID/maps unreadable for
	 * the test. Restore both.
	 */
	MUST(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && prctl(PR_SET_DUMPABLE, 1) == 0);
}

static void start_engine(const struct command *command)
{
	const struct weft_nid nid = shm_process(self.address).nid;
	const struct weft_engine_opts opts = {.size = sizeof(opts),
	                                      .flags = command->engine_flags,
	                                      .nids = &nid,
	                                      .nid_count = self.address != 0,
	                                      .on_event = on_event,
	                                      .runtime_dir = self.folder};
	struct weft_error error;

	if (command->user)
		switch_user(command);
	if (self.engine)
		weft_engine_destroy(self.engine, 0);
	if (weft_engine_create(&opts, &self.engine, &error) != 0)
		child_fail(error.text);
	self.worker = weft_engine_worker(self.engine, 0);
}

/* SIGSEGV handler for the protected page: stops the child in the middle of a copy. */
static void on_fault(int number, siginfo_t *info, void *context)
{
	(void)context;
	if ((uintptr_t)info->si_addr - (uintptr_t)self.trap >= self.page_size) {
		(void)signal(number, SIG_DFL);
		return;
	}
	(void)mprotect(self.trap, self.page_size, PROT_READ | PROT_WRITE);
	(void)raise(SIGSTOP);
}

static void set_trap(uint8_t *at)
{
	const struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};

	self.trap = at - (uintptr_t)at % self.page_size;
	MUST(sigaction(SIGSEGV, &action, NULL) == 0);
	MUST(mprotect(self.trap, self.page_size, PROT_NONE) == 0);
}

static struct task *new_task(const struct command *command)
{
	struct task *task = rig_keep(malloc(sizeof(*task)), free);
	void *memory = MAP_FAILED;

	if (command->memory == REGION)
		MUST(weft_region_alloc(self.engine, command->length, &memory, NULL) == 0);
	else
		memory = mmap(NULL, command->length + 1, PROT_READ | PROT_WRITE,
		              MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	MUST(memory != MAP_FAILED);
	*task = (struct task){.command = *command, .memory = memory};
	if (command->is_source)
		pattern_fill(memory, command->length, command->seed);
	if (command->stop_at)
		set_trap(task->memory + command->stop_at);
	return task;
}

static void start_task(const struct task *task)
{
	const struct command *command = &task->command;
	const struct weft_entry entry = {.size = sizeof(entry),
	                                 .flags = WEFT_ENTRY_PUT | WEFT_ENTRY_GET |
	                                          WEFT_ENTRY_REMOTE_OFFSET,
	                                 .portal = command->portal,
	                                 .match_bits = command->match_bits,
	                                 .cookie = (uintptr_t)task,
	                                 .addr = task->memory,
	                                 .length = command->length};
	const struct weft_op op = {.size = sizeof(op),
	                           .flags = command->type == CMD_PUT ? WEFT_OP_ACK : 0,
	                           .target = command->target,
	                           .portal = command->portal,
	                           .match_bits = command->match_bits,
	                           .cookie = command->type == CMD_FLOOD ? 0 : (uintptr_t)task,
	                           .addr = task->memory,
	                           .length = command->length};

	if (command->type == CMD_POST)
		MUST(weft_post(self.worker, &entry, NULL) == 0);
	else if (command->type == CMD_FLOOD)
		self.flood = op;
	else
		MUST((command->type == CMD_PUT ? weft_put : weft_get)(self.worker, &op, NULL) == 0);
}

/* Map the mailboxes a second time, so that they stay mapped after the engine unmaps them. */
static void hold_mailboxes(void)
{
	struct shared_mapping mappings[MAX_SHARED_MAPPINGS];

	for (; self.held_count; self.held_count--)
		munmap(self.held[self.held_count - 1].base, self.held[self.held_count - 1].length);
	for (uint32_t i = shared_mappings(mappings); i-- > 0;) {
		struct shared_mapping *held = &self.held[self.held_count];

		if (!mappings[i].writable || mappings[i].holds_data)
			continue;
		*held = mappings[i];
		held->base = mremap(held->base, 0, held->length, MREMAP_MAYMOVE);
		self.held_count += held->base != MAP_FAILED;
	}
	MUST(self.held_count > 0);
}

/*
 * Overwrite random bytes. Most of a mailbox is unused, so every second write aims at a nonzero
 * byte.
 */
static void scribble(const struct shared_mapping *held, uint32_t bytes)
{
	for (uint32_t i = 0; i < bytes; i++) {
		uint32_t at = random_below((uint32_t)held->length);

		for (uint32_t tries = 0; i % 2 && !held->base[at] && tries < 200; tries++)
			at = random_below((uint32_t)held->length);
		held->base[at] = (uint8_t)random_below(256);
	}
}

static void fill(const struct shared_mapping *held, uint32_t word)
{
	for (size_t at = 0; at < held->length; at += sizeof(word))
		memcpy(held->base + at, &word, sizeof(word));
}

static void corrupt_mailboxes(const struct command *command)
{
	random_seed(command->seed);
	for (uint32_t i = 0; i < self.held_count; i++)
		if (command->type == CMD_FILL)
			fill(&self.held[i], command->seed);
		else
			scribble(&self.held[i], command->length);
}

static void execute(const struct command *command)
{
	struct weft_info info = {.size = sizeof(info)};

	if (command->type == CMD_START)
		start_engine(command);
	else if (command->type == CMD_HOLD_MAILBOXES)
		hold_mailboxes();
	else if (command->type == CMD_SCRIBBLE || command->type == CMD_FILL)
		corrupt_mailboxes(command);
	else
		start_task(new_task(command));
	MUST(weft_engine_info(self.engine, &info) == 0);
	send_report(&(struct report){.event.peer = info.self});
}

static void work_or_sleep(void)
{
	struct pollfd fds[] = {{.fd = CHILD_SOCKET, .events = POLLIN},
	                       {.fd = weft_worker_fd(self.worker), .events = POLLIN}};

	while (self.flood.size && weft_put(self.worker, &self.flood, NULL) == 0)
		continue;
	if (weft_poll(self.worker, 256) == 0 && weft_arm(self.worker) == 0)
		(void)poll(fds, COUNT_OF(fds), -1);
}

void child_main(int argc, char **argv)
{
	struct command command;
	ssize_t got;

	if (argc != 3)
		return;
	/* Die with the test process: a stopped child would not see the command socket close. */
	MUST(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
	self.folder = argv[1];
	self.address = (uint32_t)strtoul(argv[2], NULL, 10);
	self.page_size = (size_t)sysconf(_SC_PAGESIZE);
	while ((got = recv(CHILD_SOCKET, &command, sizeof(command),
	                   self.engine && !self.held_count ? MSG_DONTWAIT : 0)) != 0)
		if (got > 0)
			execute(&command);
		else
			work_or_sleep();
	_exit(0);
}
