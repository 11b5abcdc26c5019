/* A struct that has grown since its first release. */

#include <errno.h>

#include "engine/abi/sized.h"
#include "tests/unit/unit.h"

struct grown {
	uint32_t size;
	uint32_t first;
	uint64_t second;
	uint64_t added;
};

#define OLD_SIZE offsetof(struct grown, added)

static void an_older_caller_gets_defaults_for_what_it_lacks(void **state)
{
	struct grown theirs = {OLD_SIZE, 1, 2, 3};
	struct grown ours = {.added = 9};

	(void)state;
	assert_int_equal(sized_read(&ours, sizeof(ours), OLD_SIZE, &theirs), 0);
	assert_true(ours.first == 1 && ours.second == 2 && ours.added == 0);
	theirs.size -= 8;
	assert_int_equal(sized_read(&ours, sizeof(ours), OLD_SIZE, &theirs), -EINVAL);
}

static void an_older_caller_is_written_no_further_than_its_size(void **state)
{
	const struct grown ours = {sizeof(ours), 1, 2, 3};
	struct grown theirs = {.size = OLD_SIZE, .added = 9};

	(void)state;
	assert_int_equal(sized_write(&theirs, &ours, sizeof(ours), OLD_SIZE), 0);
	assert_true(theirs.size == OLD_SIZE && theirs.second == 2 && theirs.added == 9);
}

static void nothing_is_written_if_a_setting_would_be_lost(void **state)
{
	struct grown ours = {sizeof(ours), 1, 2, 3};
	struct grown theirs = {OLD_SIZE, 7, 8, 9};

	(void)state;
	assert_int_equal(sized_write_all(&theirs, &ours, sizeof(ours), OLD_SIZE), -E2BIG);
	assert_true(theirs.first == 7 && theirs.second == 8);
	ours.added = 0;
	assert_int_equal(sized_write_all(&theirs, &ours, sizeof(ours), OLD_SIZE), 0);
	assert_true(theirs.first == 1 && theirs.second == 2 && theirs.added == 9);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_older_caller_gets_defaults_for_what_it_lacks),
		cmocka_unit_test(an_older_caller_is_written_no_further_than_its_size),
		cmocka_unit_test(nothing_is_written_if_a_setting_would_be_lost),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
