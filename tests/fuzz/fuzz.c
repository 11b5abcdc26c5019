/* The libFuzzer entry point, and the input and world helpers that all targets share. */
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>

#define INPUTS_PER_SET_UP 200U
#define MOST_WAIT_STEPS   4000U

static const uint8_t *input;
static size_t input_left;
static uint32_t inputs_taken;

/* ---- The input ---- */

bool feed_has_more(void)
{
	return input_left;
}

uint32_t feed_copy(void *to, uint32_t most)
{
	const uint32_t count = (uint32_t)MIN_OF(most, input_left);

	if (count)
		memcpy(to, input, count);
	input += count;
	input_left -= count;
	return count;
}

uint64_t feed_number(uint32_t bytes)
{
	uint64_t number = 0;

	feed_copy(&number, bytes);
	return le64toh(number);
}

uint32_t feed_below(uint32_t bound)
{
	return bound > 1 ? (uint32_t)(feed_number(bound > 65536 ? 4
	                                          : bound > 256 ? 2
	                                                        : 1) %
	                              bound)
	                 : 0;
}

bool feed_one_in(uint32_t count)
{
	return feed_below(count) == count - 1;
}

uint32_t feed_length(uint32_t most)
{
	const uint32_t kind = feed_below(4);
	uint32_t length = feed_below(kind == 3 ? most + 1 : 256);

	if (kind == 2)
		length = (1U << length % 22) + feed_below(256) - 128;
	return MIN_OF(length, most);
}

uint32_t feed_damage(void *bytes, uint32_t length, uint32_t room)
{
	uint8_t *const message = bytes;

	while (feed_one_in(4)) {
		const uint32_t kind = feed_below(8);
		const uint32_t at = feed_below(kind % 2 ? MIN_OF(length, 256U) : length);

		if (kind == 0) {
			length = at;
		} else if (kind == 1) {
			const uint32_t more = feed_below(64);

			length += feed_copy(message + length, MIN_OF(more, room - length));
		} else if (length) {
			feed_copy(message + at, MIN_OF(1U << (kind / 2 - 1), length - at));
		}
	}
	return length;
}

/* ---- Engines ---- */

void fuzz_open_world(const struct qp_driver *driver, const char *network)
{
	world_open(driver, 1);
	world.network = network;
	*sim_tuning(world.fabric) = (struct sim_tuning){.excuses_all = true};
}

void fuzz_step(void)
{
	world_step(feed_one_in(16) ? 30 * NS_PER_MS : 10 * NS_PER_US);
}

void fuzz_wait_step(uint32_t steps, const char *condition)
{
	if (steps == MOST_WAIT_STEPS)
		fail_msg("never happened: %s", condition);
	world_step(steps < 12 ? 10 * NS_PER_US : 20 * NS_PER_MS);
}

static void ignore(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	(void)worker;
	(void)event;
	(void)arg;
}

void fuzz_set_handler(const struct node *node, weft_event_fn *on_event)
{
	for (uint32_t i = 0; i < node->config.opts.workers; i++)
		weft_worker_set_handler(node_worker(node, i), on_event ? on_event : ignore, NULL);
}

/* ---- libFuzzer ---- */

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
	input = bytes;
	input_left = length;
	if (inputs_taken++ == 0 && fuzz_target.open) {
		/*
		 * Make cmocka abort on a failed assertion. Outside a test it would exit, and
		 * libFuzzer would give no stack trace.
		 */
		setenv("CMOCKA_TEST_ABORT", "1", 1);
		fuzz_target.open();
	}
	fuzz_target.run();
	input_left = 0;
	if (inputs_taken == INPUTS_PER_SET_UP && fuzz_target.close) {
		fuzz_target.close();
		inputs_taken = 0;
	}
	return 0;
}
