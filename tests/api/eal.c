/* Starting EAL, and running workers on its lcores. */
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "support/fresh.h"
#include "support/usage.h"

#define LCORES 3U

static void wrong_arguments_are_explained_and_can_be_corrected(const void *arg)
{
	static const struct {
		const char *line;
		int status;
		const char *word;
	} cases[] = {
		{"-l 1000", -EINVAL, "core 1000"},
		{"-l 1-0", -EINVAL, "'1-0'"},
		{"-l 0,,1", -EINVAL, "-l 0-1"},
		{"-l 99999999999999999999", -EINVAL, "list of cores"},
		{"-l", -EINVAL, "no value"},
		{"-l 0 -l 0", -EINVAL, "twice"},
		{"-l 0 -c 1", -EINVAL, "together"},
		{"-c 0", -EINVAL, "mask"},
		{"--lcores 0@(", -EINVAL, "--lcores"},
		{"--main-lcore 1000", -EINVAL, "--main-lcore"},
		{"--no-huge --in-memory", -EINVAL, "together"},
		{"--no-hu --in-mem", -EINVAL, "--no-huge together with --in-memory"},
		{"-a 00:01.0 --block 00:02.0", -EINVAL, "together"},
		{"--no-h", -EINVAL, "'--no-h'"},
		{"--log-level help", -EINVAL, "help"},
		{"--no-huge=1", -EINVAL, "no value"},
		{"--huge-dir /dev/null -m x", -EINVAL, "MiB"},
		{"--socket-mem 0,x", -EINVAL, "--socket-mem"},
		{"--help", -EINVAL, "help"},
		{"--bogus\n", -EINVAL, "--bogus?"},
		{"word", -EINVAL, "'word'"},
		{"--", -EINVAL, "'--'"},
		{"-m 2000000000", -ENOMEM, "nr_hugepages"},
	};
	struct weft_error error;

	(void)arg;
	for (uint32_t i = 0; i < COUNT_OF(cases); i++) {
		if (start_eal(cases[i].line, &error) != cases[i].status)
			fail_msg("'%s' gave: %s", cases[i].line, error.text);
		assert_explains(&error, cases[i].word);
	}
	assert_int_equal(weft_eal_start(NULL, 1, NULL), -EINVAL);
	assert_int_equal(start_eal("--no-huge -m 16", NULL), 0);
	assert_int_equal(start_eal("", &error), -EALREADY);
	assert_explains(&error, "already");
	assert_int_equal(node_start(1, NULL)->worker_count, 1);
}

static void a_heap_on_hugepages_is_made_or_asked_for(const void *arg)
{
	struct weft_error error;
	const int status = start_eal("-m 16", &error);

	(void)arg;
	if (status) {
		assert_int_equal(status, -ENOMEM);
		assert_explains(&error, "nr_hugepages");
	} else {
		assert_true(count_mappings(getpid(), "memfd:seg", NULL) > 0);
	}
	round_trip(node_start(0, NULL)->worker, node_start(1, NULL));
}

static void too_few_descriptors_are_an_error_and_no_panic(const void *arg)
{
	struct weft_error error;
	struct rlimit limit;
	char line[32];
	uint32_t refusals = 0;
	int status;

	(void)arg;
	(void)snprintf(line, sizeof(line), "--lcores (0-7)@%d", allowed_core(0));
	assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
	limit.rlim_cur = open_descriptors();
	do {
		limit.rlim_cur++;
		assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
		status = start_eal(line, &error);
		refusals += status == -EMFILE;
		if (status)
			assert_explains(&error, "ulimit -n");
	} while (status == -EMFILE);
	assert_int_equal(status, 0);
	/* Each of the seven worker lcores needs two pipes. */
	assert_true(refusals >= 7 * 4);
}

struct placement {
	pthread_t threads[LCORES];
	cpu_set_t cores[LCORES];
	pthread_barrier_t all_running;
};

static int note_place(struct weft_worker *worker, void *arg)
{
	struct placement *placement = arg;
	const uint32_t index = weft_worker_index(worker);

	placement->threads[index] = pthread_self();
	sched_getaffinity(0, sizeof(placement->cores[index]), &placement->cores[index]);
	pthread_barrier_wait(&placement->all_running);
	return index == 1 ? 42 : 0;
}

static int core_for(uint32_t lcore)
{
	return allowed_core(lcore % 2) >= 0 ? allowed_core(lcore % 2) : allowed_core(0);
}

static void start_lcores(void)
{
	char line[64];

	(void)snprintf(line, sizeof(line), "--lcores 0@%d,1@%d,2@%d", core_for(0), core_for(1),
	               core_for(2));
	assert_int_equal(start_eal(line, NULL), 0);
}

static void each_worker_runs_pinned_on_its_own_lcore(const void *arg)
{
	struct placement placement;
	const struct node *node;

	(void)arg;
	start_lcores();
	node = node_start(1, NULL);
	assert_int_equal(node->worker_count, LCORES);
	pthread_barrier_init(&placement.all_running, NULL, LCORES);
	for (uint32_t run = 0; run < 3; run++)
		assert_int_equal(weft_engine_run(node->engine, note_place, &placement), 42);
	for (uint32_t i = 0; i < LCORES; i++) {
		assert_int_equal(CPU_COUNT(&placement.cores[i]), 1);
		assert_true(CPU_ISSET((size_t)core_for(i), &placement.cores[i]));
		assert_int_equal(pthread_equal(placement.threads[i], pthread_self()) != 0, i == 0);
	}
	node = node_start(2, &(struct weft_engine_opts){.workers = LCORES + 1});
	assert_int_equal(weft_engine_run(node->engine, note_place, &placement), -ENODEV);
}

struct relay {
	const struct node *node;
	_Atomic uint32_t puts_received;
};

/* Each PUT is for the next worker's entry. */
static int pass_on(struct weft_worker *worker, const struct node *node)
{
	const struct weft_op op = {.size = sizeof(op),
	                           .target = node->self,
	                           .match_bits = (weft_worker_index(worker) + 1) % LCORES};

	return weft_put(worker, &op, NULL);
}

static void on_put(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	struct relay *relay = arg;

	if (event->type == WEFT_EVENT_PUT_RECEIVED &&
	    (++relay->puts_received == 100 || pass_on(worker, relay->node) != 0))
		weft_engine_stop(relay->node->engine);
}

static void without_a_body_workers_serve_until_stopped(const void *arg)
{
	struct relay relay = {0};
	struct node *node;

	(void)arg;
	start_lcores();
	relay.node = node = node_start(1, NULL);
	for (uint32_t i = 0; i < LCORES; i++) {
		const struct weft_entry entry = {
			.size = sizeof(entry), .flags = WEFT_ENTRY_PUT, .match_bits = i};

		weft_worker_set_handler(node->workers[i], on_put, &relay);
		assert_int_equal(weft_post(node->workers[i], &entry, NULL), 0);
	}
	assert_int_equal(pass_on(node->worker, node), 0);
	assert_int_equal(weft_engine_run(node->engine, NULL, NULL), 0);
	assert_int_equal(relay.puts_received, 100);
	node_stop(node, 0);
}

static void *create_and_destroy(void *failures)
{
	const struct weft_engine_opts opts = {.size = sizeof(opts), .runtime_dir = rig_folder()};
	struct weft_engine *engine = NULL;

	*(_Atomic uint32_t *)failures += weft_engine_create(&opts, &engine, NULL) != 0;
	weft_engine_destroy(engine, 0);
	return NULL;
}

static void threads_may_race_to_make_the_first_engine(const void *arg)
{
	_Atomic uint32_t failures = 0;
	pthread_t threads[4];

	(void)arg;
	for (uint32_t i = 0; i < COUNT_OF(threads); i++)
		assert_int_equal(
			pthread_create(&threads[i], NULL, create_and_destroy, (void *)&failures),
			0);
	for (uint32_t i = 0; i < COUNT_OF(threads); i++)
		pthread_join(threads[i], NULL);
	assert_int_equal(failures, 0);
	round_trip(node_start(0, NULL)->worker, node_start(1, NULL));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		FRESH_TEST(wrong_arguments_are_explained_and_can_be_corrected),
		FRESH_TEST(a_heap_on_hugepages_is_made_or_asked_for),
		FRESH_TEST(too_few_descriptors_are_an_error_and_no_panic),
		FRESH_TEST(each_worker_runs_pinned_on_its_own_lcore),
		FRESH_TEST(without_a_body_workers_serve_until_stopped),
		FRESH_TEST(threads_may_race_to_make_the_first_engine),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
