#include "base/slab.h"

#include "tests/unit/unit.h"

#define CAPACITY 37U

struct object {
	void *link;
	uint64_t uses;
	uint64_t holder;
};

static void never_lends_an_object_twice(void **state)
{
	struct random random = random_start(0);
	struct object *held[2 * CAPACITY] = {0};
	uint64_t uses[CAPACITY] = {0};
	uint32_t in_use = 0;
	uint32_t refusals = 0;
	struct slab slab;

	(void)state;
	assert_int_equal(slab_init(&slab, CAPACITY, sizeof(struct object)), 0);
	for (uint32_t step = 0; step < 100000; step++) {
		const uint32_t holder = random_below(&random, ARRAY_SIZE(held));
		struct object *object = held[holder];

		if (object) {
			assert_int_equal(object->holder, holder);
			slab_give(&slab, object);
			held[holder] = NULL;
			in_use--;
		} else if (in_use == CAPACITY) {
			assert_null(slab_take(&slab));
			refusals++;
		} else {
			object = held[holder] = slab_take(&slab);
			assert_ptr_equal(slab_find(&slab, slab_index(&slab, object)), object);
			/* Generations rely on this: zero at first, and kept while free. */
			assert_int_equal(object->uses++, uses[slab_index(&slab, object)]++);
			object->holder = holder;
			in_use++;
		}
		assert_int_equal(slab.in_use, in_use);
	}
	assert_true(refusals > 0);
	slab_fini(&slab);
}

static void finds_only_what_was_ever_used(void **state)
{
	struct slab slab;

	(void)state;
	assert_int_equal(slab_init(&slab, CAPACITY, sizeof(struct object)), 0);
	assert_null(slab_find(&slab, 0));
	for (uint32_t i = 0; i < 10; i++)
		slab_give(&slab, slab_take(&slab));
	assert_non_null(slab_find(&slab, 0));
	assert_null(slab_find(&slab, 1));
	assert_null(slab_find(&slab, UINT32_MAX));
	slab_fini(&slab);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(never_lends_an_object_twice),
		cmocka_unit_test(finds_only_what_was_ever_used),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
