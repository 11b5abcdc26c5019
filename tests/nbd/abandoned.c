/* Which abandoned changes the gateway's later calls wait for. */
#include "nbd/abandoned.h"
#include "tests/unit/unit.h"

#include <stdlib.h>

/* The rule of <weft/rpc.h>. */
static bool conflict(struct ordering one, struct ordering other)
{
	return one.conflicts != WEFT_CONFLICTS_NONE && other.conflicts != WEFT_CONFLICTS_NONE &&
	       (one.conflicts == WEFT_CONFLICTS_ALL || other.conflicts == WEFT_CONFLICTS_ALL ||
	        one.key == other.key);
}

static struct ordering start(struct abandoned *abandoned, uint16_t command, uint64_t from,
                             uint64_t to)
{
	return abandoned_choose(abandoned, command, 0, (struct block_range){from, to});
}

static void only_overlapping_calls_and_flushes_wait(void **state)
{
	struct abandoned abandoned = {0};
	const struct ordering stale = start(&abandoned, BLOCK_WRITE, 100, 200);

	(void)state;
	abandoned_add(&abandoned, (struct block_range){100, 200}, stale);
	assert_false(conflict(stale, start(&abandoned, BLOCK_WRITE, 0, 100)));
	assert_false(conflict(stale, start(&abandoned, BLOCK_READ, 200, 300)));
	assert_false(conflict(stale, start(&abandoned, BLOCK_GET_SIZE, 0, 0)));
	assert_true(conflict(stale, start(&abandoned, BLOCK_TRIM, 0, 101)));
	assert_true(conflict(stale, start(&abandoned, BLOCK_FLUSH, 0, 0)));
	const struct ordering read = start(&abandoned, BLOCK_READ, 199, 300);

	assert_true(conflict(stale, read));
	abandoned_forget(&abandoned, read);
	assert_int_equal(start(&abandoned, BLOCK_READ, 100, 200).conflicts, WEFT_CONFLICTS_NONE);
}

#define CALLS 4000U

struct call {
	struct block_range range;
	struct ordering ordering;
	uint16_t command;
	uint32_t
		abandoned_at; /* the step at which it was abandoned; zero if it cannot be running */
};

/* End a call in the model, in which a reply proves that the calls which it waited for are over. */
static void end_call(struct abandoned *abandoned, struct call *calls, uint32_t index, uint32_t step,
                     bool is_answered)
{
	struct call *const call = &calls[index];

	if (!is_answered && block_is_change(call->command)) {
		call->abandoned_at = step;
		abandoned_add(abandoned, call->range, call->ordering);
	}
	if (!is_answered)
		return;
	abandoned_forget(abandoned, call->ordering);
	for (uint32_t i = 0; i < index; i++) {
		if (calls[i].abandoned_at < index && conflict(calls[i].ordering, call->ordering))
			calls[i].abandoned_at = 0;
	}
}

static void no_stale_change_can_overtake_a_call(void **state)
{
	static const uint16_t commands[] = {BLOCK_WRITE, BLOCK_WRITE, BLOCK_ZERO, BLOCK_READ};
	static struct call calls[CALLS];
	struct abandoned abandoned = {0};
	unsigned short seed[3] = {1};

	(void)state;
	for (uint32_t step = 0; step < CALLS; step++) {
		struct call *const call = &calls[step];
		const uint64_t from = (uint64_t)nrand48(seed) % 20000;

		call->command = step % 97 == 0 ? BLOCK_FLUSH : commands[nrand48(seed) % 4];
		call->range = (struct block_range){from, from + 1 + (uint64_t)nrand48(seed) % 300};
		call->ordering = abandoned_choose(&abandoned, call->command, 0, call->range);
		for (const struct call *old = calls; old < call; old++) {
			if (old->abandoned_at != 0 &&
			    (call->command == BLOCK_FLUSH || (old->range.start < call->range.end &&
			                                      call->range.start < old->range.end)))
				assert_true(conflict(old->ordering, call->ordering));
		}
		/* Five calls are open at a time. Long outages overflow the table. */
		if (step >= 5)
			end_call(&abandoned, calls, step - 5, step,
			         step % 500 >= 200 && nrand48(seed) % 3 != 0);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_overlapping_calls_and_flushes_wait),
		cmocka_unit_test(no_stale_change_can_overtake_a_call),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
