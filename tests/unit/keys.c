#include "mempool/keys.h"

#include "tests/unit/unit.h"

#define SLOTS  8U
#define GRANTS 1000U

static uint8_t memory[GRANTS];

static void a_revoked_key_never_opens_anything(void **state)
{
	struct random random = random_start(0);
	uint64_t keys[GRANTS];
	bool live[GRANTS] = {0};
	uint32_t live_count = 0;
	struct key_table table;

	(void)state;
	assert_int_equal(key_table_init(&table, SLOTS), 0);
	for (uint32_t granted = 0; granted < GRANTS;) {
		const struct span span = span_of(memory + granted, 1);
		const bool room = key_grant(&table, &span, KEY_READ, &keys[granted]);

		assert_int_equal(room, live_count < SLOTS);
		if (room) {
			live[granted++] = true;
			live_count++;
		}
		for (uint32_t i = 0; i < granted; i++) {
			struct key_grant *grant = key_find(&table, keys[i]);

			assert_ptr_equal(grant ? grant->span.base : NULL,
			                 live[i] ? memory + i : NULL);
			if (grant && random_below(&random, SLOTS) == 0) {
				key_revoke(&table, grant);
				live[i] = false;
				live_count--;
			}
		}
	}
	key_table_fini(&table);
}

static void a_key_that_was_never_given_opens_nothing(void **state)
{
	const struct span span = span_of(memory, 1);
	struct key_table table;
	uint64_t key;

	(void)state;
	assert_int_equal(key_table_init(&table, SLOTS), 0);
	assert_null(key_find(&table, 0));
	assert_true(key_grant(&table, &span, KEY_WRITE, &key));
	for (uint32_t bit = 0; bit < 48; bit++)
		assert_null(key_find(&table, key ^ UINT64_C(1) << bit));
	key_revoke(&table, key_find(&table, key));
	assert_null(key_find(&table, key + 1));
	key_table_fini(&table);
}

static void access_stays_within_the_grant(void **state)
{
	static const struct {
		uint64_t offset;
		uint32_t length;
		bool allowed;
	} cases[] = {
		{0, 100, true},         {99, 1, true},          {100, 0, true},
		{0, 101, false},        {100, 1, false},        {101, 0, false},
		{UINT64_MAX, 2, false}, {1, UINT32_MAX, false}, {UINT64_C(1) << 32, 1, false},
	};
	const struct key_grant grant = {.span = span_of(memory, 100), .access = KEY_WRITE};
	struct span part;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_false(key_reach(&grant, KEY_READ, cases[i].offset, cases[i].length, &part));
		assert_int_equal(
			key_reach(&grant, KEY_WRITE, cases[i].offset, cases[i].length, &part),
			cases[i].allowed);
		if (cases[i].allowed)
			assert_int_equal(part.length, cases[i].length);
		if (cases[i].allowed && part.length)
			assert_ptr_equal(part.base, memory + cases[i].offset);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_revoked_key_never_opens_anything),
		cmocka_unit_test(a_key_that_was_never_given_opens_nothing),
		cmocka_unit_test(access_stays_within_the_grant),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
