/*
 * A traffic generator for the failover tests. It sends or receives numbered PUTs of many sizes
 * until SIGTERM. Each side prints the outcome of each message, so that a test can compare the two
 * logs.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "common/fabric.h"
#include "common/startup.h"

#define PORTAL 9U
#define SLOTS  16U
#define WORDS  (WEFT_MAX_MESSAGE / sizeof(uint64_t))

static const char help[] =
	"Usage: traffic [TARGET] [OPTION]...\n"
	"Send to TARGET, or without one receive.\n\n"
	"  --short  only messages of one word; give it to both sides\n" FABRIC_HELP;

static struct weft_process target;
static uint64_t slots[SLOTS][WORDS];
static uint64_t numbered;
static bool only_short;

static uint32_t words_of(uint64_t number)
{
	static const uint32_t words[] = {1, 100, 512, 1025, 30000, 7, WORDS};

	return only_short ? 1 : words[number % (sizeof(words) / sizeof(*words))];
}

static uint64_t word_of(uint64_t number, uint32_t index)
{
	return (number << 20 | index) * UINT64_C(0x9e3779b97f4a7c15);
}

static void send_next(struct weft_worker *worker, uint64_t slot)
{
	const uint64_t number = numbered++;
	const struct weft_op op = {.size = sizeof(op),
	                           .flags = WEFT_OP_ACK,
	                           .target = target,
	                           .portal = PORTAL,
	                           .user_data = number,
	                           .cookie = slot,
	                           .addr = slots[slot],
	                           .length = words_of(number) * sizeof(uint64_t)};

	for (uint32_t i = 0; i < words_of(number); i++)
		slots[slot][i] = word_of(number, i);
	(void)weft_put(worker, &op, NULL);
}

static void await_next(struct weft_worker *worker, uint64_t slot)
{
	const struct weft_entry entry = {.size = sizeof(entry),
	                                 .flags = WEFT_ENTRY_PUT | WEFT_ENTRY_AUTO_UNLINK,
	                                 .portal = PORTAL,
	                                 .threshold = 1,
	                                 .cookie = slot,
	                                 .addr = slots[slot],
	                                 .length = sizeof(slots[slot])};

	(void)weft_post(worker, &entry, NULL);
}

static const char *outcome_of(const struct weft_event *event)
{
	uint64_t difference = event->length ^ words_of(event->user_data) * sizeof(uint64_t);

	if (event->type == WEFT_EVENT_PUT_DONE)
		return event->delivery == WEFT_DELIVERED    ? "delivered"
		       : event->delivery == WEFT_NEVER_SENT ? "never-sent"
		                                            : "maybe-sent";
	if (event->status)
		return "failed";
	for (uint32_t i = 0; i < words_of(event->user_data); i++)
		difference |= slots[event->cookie][i] ^ word_of(event->user_data, i);
	return difference ? "corrupt" : "received";
}

static void on_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	struct timespec now;

	(void)arg;
	if (event->type != WEFT_EVENT_PUT_DONE && event->type != WEFT_EVENT_PUT_RECEIVED)
		return;
	clock_gettime(CLOCK_MONOTONIC, &now);
	printf("%s %" PRIu64 " %lld.%09ld\n", outcome_of(event), event->user_data,
	       (long long)now.tv_sec, now.tv_nsec);
	(target.nid.value ? send_next : await_next)(worker, event->cookie);
}

static void on_log(enum weft_log_level level, const char *line, void *arg)
{
	(void)level;
	(void)arg;
	(void)fprintf(stderr, "traffic: %s\n", line);
}

int main(int argc, char **argv)
{
	const struct cli_option table[] = {{"--short", .flag = &only_short}, {0}};
	struct cli cli = {.help = help, .max_operands = 1};
	struct fabric fabric = {0};
	struct weft_engine_opts opts;
	struct weft_engine *engine;
	struct weft_error error;

	cli_add(&cli, table);
	fabric_add_options(&cli, &fabric);
	const struct eal_args eal = cli_parse(&cli, argc, argv);

	if (cli.operands[0] != NULL)
		target.nid = cli_nid(cli.operands[0]);
	opts = fabric_engine_opts(&fabric);
	opts.on_event = on_event;
	opts.on_log = on_log;
	opts.flags |= WEFT_ENGINE_CONTROL;
	hold_stop_signals();
	if (startup_engine(eal, opts, &engine, &error) != 0) {
		(void)fprintf(stderr, "traffic: %s\n", error.text);
		return EXIT_FAILURE;
	}
	(void)setvbuf(stdout, NULL, _IOLBF, 0);
	(void)weft_portal_set_lazy(engine, PORTAL, 1);
	for (uint32_t slot = 0; slot < SLOTS; slot++)
		(target.nid.value ? send_next : await_next)(weft_engine_worker(engine, 0), slot);
	printf("ready 0 0\n");
	stop_on_signals(engine);
	(void)weft_engine_run(engine, NULL, NULL);
	hold_stop_signals();
	weft_engine_destroy(engine, 10000);
	return EXIT_SUCCESS;
}
