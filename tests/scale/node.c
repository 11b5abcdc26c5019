/* main() of the scale benchmark's processes, and every role except the hub. */
#include "tests/scale/node.h"

#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "common/cli.h"
#include "common/startup.h"
#include "common/text.h"
#include "perf/ticks.h"

#define MOST_ENGINES 256U
#define LINGER_NS    20000000U
#define SECOND_NS    1e9

static const char help[] =
	"Usage: scale-node shm|tcp PORT ROLE [NUMBER]...\n\n"
	"  hub [1]           measure as the commands on stdin say; with 1, also listen\n"
	"  crowd FIRST N     be N peers, eight to an engine\n"
	"  visit N           ping the hub from N new engines, one after the other\n"
	"  loopback N MS     have N workers each send to itself, and print the rate of all\n";

static const char *network;
static uint32_t port;

struct weft_nid nid_of(uint32_t number)
{
	char text[WEFT_NID_TEXT];

	if (strcmp(network, "shm") == 0)
		snprintf(text, sizeof(text), "%u@shm", number + 1);
	else
		snprintf(text, sizeof(text), "127.1.%u.%u@tcp", number / 250, number % 250 + 1);
	return cli_nid(text);
}

struct weft_engine *engine_start(struct weft_engine_opts opts)
{
	struct weft_engine *engine;
	struct weft_error error;

	opts.size = sizeof(opts);
	opts.port = port;
	opts.workers = MAX(opts.workers, 1);
	opts.hugepages = WEFT_HUGEPAGES_NEVER;
	/*
	 * Without discovery each NID is a separate peer, so one engine can stand for eight peers.
	 */
	opts.flags = WEFT_ENGINE_NO_DISCOVERY;
	if (weft_engine_create(&opts, &engine, &error) != 0) {
		say("%s", error.text);
		exit(EXIT_FAILURE);
	}
	return engine;
}

void post_sink(struct weft_worker *worker, uint64_t bits)
{
	const struct weft_entry entry = {.size = sizeof(entry),
	                                 .flags = WEFT_ENTRY_PUT | WEFT_ENTRY_REMOTE_OFFSET,
	                                 .portal = PORTAL,
	                                 .match_bits = bits,
	                                 .addr = malloc(WEFT_MAX_MESSAGE),
	                                 .length = WEFT_MAX_MESSAGE};

	if (weft_post(worker, &entry, NULL) != 0)
		abort();
}

void serve_until_command(struct weft_engine **engines, uint32_t count, uint64_t *busy_until_ns)
{
	struct pollfd fds[MOST_ENGINES + 1];

	fds[count] = (struct pollfd){.fd = STDIN_FILENO, .events = POLLIN};
	for (uint32_t i = 0; i < count; i++)
		fds[i] = (struct pollfd){weft_worker_fd(weft_engine_worker(engines[i], 0)), POLLIN,
		                         POLLIN};
	while (!fds[count].revents) {
		const bool was_busy = *busy_until_ns;

		while (monotonic_ns() < *busy_until_ns)
			for (uint32_t turn = 0; count && turn < MAX(count, 64); turn++)
				weft_poll(weft_engine_worker(engines[turn % count], 0), 256);
		*busy_until_ns = 0;
		for (uint32_t i = 0; i < count; i++) {
			struct weft_worker *worker = weft_engine_worker(engines[i], 0);

			while ((fds[i].revents || was_busy) && !*busy_until_ns &&
			       (weft_poll(worker, 256) > 0 || weft_arm(worker) != 0))
				continue;
		}
		poll(fds, count + 1, *busy_until_ns ? 0 : -1);
	}
}

/* ---- Many passive peers ---- */

static uint64_t crowd_busy_until_ns;

static void keep_busy(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	static uint32_t seen;

	(void)worker;
	(void)arg;
	if (event->type == WEFT_EVENT_PUT_RECEIVED && event->user_data == MEASURED &&
	    seen++ % 64 == 0)
		crowd_busy_until_ns = monotonic_ns() + LINGER_NS;
}

static int crowd(uint32_t first, uint32_t count)
{
	static struct weft_engine *engines[MOST_ENGINES];
	uint32_t engine_count = 0;

	for (uint32_t done = 0; done < count; engine_count++) {
		struct weft_nid nids[WEFT_MAX_NIDS];
		struct weft_engine_opts opts = {
			.nids = nids, .on_event = keep_busy, .spare_mailboxes = 1};

		while (opts.nid_count < WEFT_MAX_NIDS && done < count)
			nids[opts.nid_count++] = nid_of(first + done++);
		engines[engine_count] = engine_start(opts);
		post_sink(weft_engine_worker(engines[engine_count], 0), 0);
	}
	puts("ready");
	serve_until_command(engines, engine_count, &crowd_busy_until_ns);
	return EXIT_SUCCESS;
}

/* ---- Peers that connect once and leave ---- */

static void count_success(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	(void)worker;
	if (event->type > WEFT_EVENT_GET_DONE)
		return;
	if (event->status) {
		say("an operation failed: %s", strerror(-event->status));
		exit(EXIT_FAILURE);
	}
	++*(uint64_t *)arg;
}

static int visit(uint32_t count)
{
	const struct weft_op op = {.size = sizeof(op),
	                           .flags = WEFT_OP_ACK,
	                           .target.nid = nid_of(0),
	                           .portal = PORTAL};

	for (uint64_t done = 0; done < count;) {
		struct weft_engine *engine = engine_start(
			(struct weft_engine_opts){.on_event = count_success, .event_arg = &done});
		struct weft_worker *worker = weft_engine_worker(engine, 0);

		if (weft_put(worker, &op, NULL) != 0)
			abort();
		for (const uint64_t before = done; done == before;)
			weft_wait(worker, 1, WEFT_FOREVER);
		weft_engine_destroy(engine, 0);
	}
	return EXIT_SUCCESS;
}

/* ---- Workers that each send to themselves ---- */

struct sender {
	_Alignas(128) uint64_t ended;
	struct weft_worker *worker;
	pthread_t thread;
	size_t core;
	uint64_t duration_ns;
	double rate;
};

static void *run_sender(void *arg)
{
	struct sender *sender = arg;
	uint64_t word = 0;
	const struct weft_op op = {.size = sizeof(op),
	                           .flags = WEFT_OP_ACK,
	                           .target.nid = cli_nid("0@lo"),
	                           .portal = PORTAL,
	                           .match_bits = weft_unique_bits(sender->worker),
	                           .addr = &word,
	                           .length = sizeof(word)};
	cpu_set_t own;

	CPU_ZERO(&own);
	CPU_SET(sender->core, &own);
	sched_setaffinity(0, sizeof(own), &own);
	weft_worker_set_handler(sender->worker, count_success, &sender->ended);
	post_sink(sender->worker, op.match_bits);
	const uint64_t start_ns = monotonic_ns();

	for (uint64_t started = 0; monotonic_ns() - start_ns < sender->duration_ns;) {
		for (uint32_t i = 0; i < 64; i++)
			started += weft_put(sender->worker, &op, NULL) == 0;
		while (sender->ended < started)
			weft_poll(sender->worker, 256);
	}
	sender->rate = (double)sender->ended * SECOND_NS / (double)(monotonic_ns() - start_ns);
	return NULL;
}

static int loopback(uint32_t count, uint32_t duration_ms, const cpu_set_t *cores)
{
	struct weft_engine *engine = engine_start(
		(struct weft_engine_opts){.workers = count, .on_event = count_success});
	struct sender all[2];
	double rate = 0;
	size_t core = 0;

	for (uint32_t i = 0; i < count; i++, core++) {
		while (!CPU_ISSET(core, cores))
			core++;
		all[i] = (struct sender){.worker = weft_engine_worker(engine, i),
		                         .core = core,
		                         .duration_ns = duration_ms * UINT64_C(1000000)};
		if (pthread_create(&all[i].thread, NULL, run_sender, &all[i]) != 0)
			abort();
	}
	for (uint32_t i = 0; i < count; i++) {
		pthread_join(all[i].thread, NULL);
		rate += all[i].rate;
	}
	printf("%.0f\n", rate);
	return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
	static const char *const roles[] = {"hub", "crowd", "visit", "loopback", NULL};
	const struct eal_args eal = cli_begin(&argc, &argv, help);
	uint32_t numbers[2] = {0};
	struct weft_error error;
	cpu_set_t cores;

	if (argc < 4 || argc > 6)
		usage_error("a word is missing or too many; see --help");
	network = argv[1];
	port = (uint32_t)cli_count("the port", argv[2], UINT16_MAX);
	for (int i = 4; i < argc; i++)
		numbers[i - 4] = (uint32_t)cli_count("a number", argv[i], 100000);
	setvbuf(stdout, NULL, _IOLBF, 0);
	sched_getaffinity(0, sizeof(cores), &cores);
	if (startup_eal(eal, &error) != 0)
		usage_error("%s", error.text);
	switch (cli_choice("the role", argv[3], roles)) {
	case 0:
		return hub_main(numbers[0]);
	case 1:
		return crowd(numbers[0], MIN(numbers[1], MOST_ENGINES * WEFT_MAX_NIDS));
	case 2:
		return visit(numbers[0]);
	default:
		return loopback(MIN(numbers[0], MIN((uint32_t)CPU_COUNT(&cores), 2)), numbers[1],
		                &cores);
	}
}
