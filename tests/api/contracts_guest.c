/*
 * Contract 6: the library installs no signal handler, prints nothing and leaves the process's state
 * alone.
 * Contract 7: nothing stays held after any exit, and the next start needs no clean-up.
 */
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include <rte_eal.h>
#include <rte_lcore.h>

#include "support/child.h"
#include "support/fresh.h"
#include "support/usage.h"

struct process_state {
	cpu_set_t cores;
	sigset_t blocked;
	void (*handlers[NSIG])(int number);
	int optind;
};

static struct process_state read_process_state(void)
{
	struct process_state process_state;

	memset(&process_state, 0, sizeof(process_state));
	process_state.optind = optind;
	assert_int_equal(sched_getaffinity(0, sizeof(process_state.cores), &process_state.cores),
	                 0);
	assert_int_equal(pthread_sigmask(SIG_SETMASK, NULL, &process_state.blocked), 0);
	for (int number = 1; number < NSIG; number++) {
		struct sigaction action = {0};

		(void)sigaction(number, NULL, &action);
		process_state.handlers[number] = action.sa_handler;
	}
	return process_state;
}

static void assert_state_unchanged(const struct process_state *before)
{
	const struct process_state now = read_process_state();

	assert_true(CPU_EQUAL(&now.cores, &before->cores));
	assert_memory_equal(&now.blocked, &before->blocked, sizeof(now.blocked));
	assert_memory_equal(now.handlers, before->handlers, sizeof(now.handlers));
	assert_int_equal(now.optind, before->optind);
}

static int do_nothing(struct weft_worker *worker, void *arg)
{
	(void)worker;
	(void)arg;
	return 0;
}

/*
 * Create two engines, move data and destroy them. A dropped message and a lost peer provoke log
 * lines.
 */
static void use_two_engines(void)
{
	struct node *a = node_start(1, &(struct weft_engine_opts){.workers = 1});
	struct node *b = node_start(0, NULL);
	struct work *work;

	round_trip(b->worker, a);
	post_window(a->worker, 0, plain(MIB), MIB);
	ASSERT_ENDS(put(b->worker, op_to(a->self, 0, memory_of(b, REGION, MIB), MIB)), 0);
	work = put(b->worker, op_to(a->self, 1, NULL, 0));
	AWAIT(stats_of(a->worker).dropped);
	assert_int_equal(weft_engine_run(a->engine, do_nothing, NULL), 0);
	node_stop(a, 0);
	ASSERT_ENDS(work, -ENOTCONN);
	node_stop(b, 0);
}

static void the_process_state_is_left_unchanged(const void *arg)
{
	struct process_state before;
	char line[32];

	(void)arg;
	optind = 5;
	before = read_process_state();
	(void)snprintf(line, sizeof(line), "-l %d", allowed_core(0));
	assert_int_equal(start_eal(line, NULL), 0);
	assert_state_unchanged(&before);
	use_two_engines();
	assert_state_unchanged(&before);
}

static void an_engine_without_a_log_sink_prints_nothing(const void *arg)
{
	const struct weft_engine_opts opts = {.size = sizeof(opts), .runtime_dir = rig_folder()};
	const struct weft_op op = {.size = sizeof(op), .target = process_at("0@lo")};
	struct weft_engine *engine;
	struct weft_worker *worker;

	(void)arg;
	assert_int_equal(weft_engine_create(&opts, &engine, NULL), 0);
	worker = weft_engine_worker(engine, 0);
	assert_int_equal(weft_put(worker, &op, NULL), 0);
	AWAIT(weft_poll(worker, 8) >= 0 && stats_of(worker).dropped);
	weft_engine_destroy(engine, 0);
}

/*
 * If an engine thread left SIGUSR1 unblocked, the kernel would deliver it there and kill the
 * process.
 */
static void the_engines_threads_take_no_signals(const void *arg)
{
	sigset_t wanted;
	int number;

	(void)arg;
	assert_int_equal(start_eal("", NULL), 0);
	node_start(1, NULL);
	sigemptyset(&wanted);
	sigaddset(&wanted, SIGUSR1);
	assert_int_equal(pthread_sigmask(SIG_BLOCK, &wanted, NULL), 0);
	assert_int_equal(kill(getpid(), SIGUSR1), 0);
	poll_for(20);
	assert_int_equal(sigwait(&wanted, &number), 0);
}

static void engines_come_and_go_and_leave_nothing(const void *arg)
{
	uint32_t descriptors;
	uint32_t threads;

	(void)arg;
	assert_int_equal(start_eal("", NULL), 0);
	descriptors = open_descriptors();
	threads = running_threads();
	for (uint32_t i = 0; i < 10; i++) {
		use_two_engines();
		assert_int_equal(open_descriptors(), descriptors);
		assert_int_equal(shared_bytes(), 0);
		assert_int_equal(count_files(rig_folder()), 0);
		AWAIT(running_threads() == threads);
	}
}

static void adopt(const void *arg)
{
	char map[32];
	const char *args[] = {"host",     "--lcores",       map,  "--no-huge", "--no-shconf",
	                      "--no-pci", "--no-telemetry", "-m", "16"};
	struct weft_error error;
	struct process_state before;

	(void)arg;
	(void)snprintf(map, sizeof(map), "(0,1)@%d", allowed_core(0));
	assert_true(rte_eal_init(COUNT_OF(args), (char **)args) >= 0);
	before = read_process_state();
	assert_int_equal(start_eal("", &error), -EALREADY);
	assert_explains(&error, "EAL");
	assert_int_equal(node_start(5, NULL)->worker_count, 2);
	use_two_engines();
	assert_state_unchanged(&before);
	assert_int_equal(rte_lcore_count(), 2);
}

static void the_applications_own_eal_is_adopted(void **state)
{
	(void)state;
	in_noisy_process(adopt, NULL);
}

static struct child *child_in_mid_transfer(struct node *node)
{
	struct child *child = child_start(2);
	const struct command command = {
		.type = CMD_PUT, .memory = REGION, .target = node->self, .length = MIB};

	post_window(node->worker, 0, plain(MIB), MIB);
	ASSERT_ENDS(child_command(child, command), 0);
	AWAIT(count_mappings(getpid(), "weft-region", NULL) == 1);
	child_command(child, (struct command){.type = CMD_FLOOD,
	                                      .memory = REGION,
	                                      .target = node->self,
	                                      .length = MIB});
	AWAIT(count_mappings(getpid(), "weft-region", NULL) == 2);
	return child;
}

static void a_killed_process_leaves_nothing_held(const void *arg)
{
	struct node *node = node_start(1, NULL);
	struct child *child;
	uint32_t descriptors;
	uint64_t bytes;

	(void)arg;
	AWAIT(info_of(node).spare_mailboxes == 2);
	descriptors = open_descriptors();
	bytes = shared_bytes();
	child = child_in_mid_transfer(node);
	/*
	 * All shared mappings of the child must be unlinked files, which the kernel frees with
	 * their last user.
	 */
	assert_true(count_mappings(child->pid, " rw-s ", NULL) > 0);
	assert_int_equal(count_mappings(child->pid, " rw-s ", "(deleted)"), 0);
	child_kill(child);
	AWAIT(node->seen[WEFT_EVENT_PEER_DOWN]);
	/* The extra descriptor is the test's command socket to the child. */
	AWAIT(shared_bytes() == bytes && open_descriptors() == descriptors + 1);
	assert_int_equal(info_of(node).mailboxes + info_of(node).purgatory_mailboxes, 0);
	child_exchange(node->worker, child_start(2), MIB);
}

static void a_program_that_the_application_starts_inherits_nothing(const void *arg)
{
	struct node *node;
	uint32_t before;

	(void)arg;
	assert_int_equal(start_eal("", NULL), 0);
	before = inheritable_descriptors();
	node = node_start(1, NULL);
	memory_of(node, REGISTERED_SHARED, MIB);
	child_exchange(node->worker, child_start(3), 8);
	child_in_mid_transfer(node);
	assert_int_equal(inheritable_descriptors(), before);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		FRESH_TEST(the_process_state_is_left_unchanged),
		FRESH_TEST(an_engine_without_a_log_sink_prints_nothing),
		FRESH_TEST(the_engines_threads_take_no_signals),
		FRESH_TEST(engines_come_and_go_and_leave_nothing),
		cmocka_unit_test(the_applications_own_eal_is_adopted),
		FRESH_TEST(a_killed_process_leaves_nothing_held),
		FRESH_TEST(a_program_that_the_application_starts_inherits_nothing),
	};

	child_main(argc, argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
