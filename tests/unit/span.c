/* Spans over random fragments, against a table of where each byte lives. */
#include "mempool/span.h"

#include "tests/unit/unit.h"

#define FRAGMENTS 24U
#define LONGEST   20U
#define ARENA     (FRAGMENTS * (LONGEST + 1))

struct scatter {
	uint8_t arena[ARENA];
	struct iovec *iov; /* on the heap, so that AddressSanitizer sees a read past its end */
	uint32_t place[ARENA];
	uint32_t length;
};

static void scatter_init(struct scatter *scatter, struct random *random)
{
	const uint32_t count = 1 + random_below(random, FRAGMENTS);

	scatter->iov = calloc(count, sizeof(*scatter->iov));
	scatter->length = 0;
	for (uint32_t i = 0; i < ARENA; i++)
		scatter->arena[i] = (uint8_t)random_next(random);
	for (uint32_t i = 0; i < count; i++) {
		const uint32_t start = (count - 1 - i) * (LONGEST + 1);
		const uint32_t length =
			random_below(random, 3) ? 1 + random_below(random, LONGEST) : 0;

		scatter->iov[i] = (struct iovec){length ? scatter->arena + start : NULL, length};
		for (uint32_t j = 0; j < length; j++)
			scatter->place[scatter->length++] = start + j;
	}
}

static struct span slice(const struct scatter *scatter, uint32_t offset, uint32_t length)
{
	return span_slice(span_of_iov(scatter->iov, scatter->length), offset, length);
}

static void a_copy_changes_exactly_its_slice(void **state)
{
	struct random random = random_start(0);

	(void)state;
	for (uint32_t round = 0; round < 5000; round++) {
		struct scatter from;
		struct scatter to;
		uint8_t expected[ARENA];
		uint8_t flat[ARENA];

		scatter_init(&from, &random);
		scatter_init(&to, &random);

		const uint32_t length = random_below(&random, MIN_OF(from.length, to.length) + 1);
		const uint32_t from_offset = random_below(&random, from.length - length + 1);
		const uint32_t to_offset = random_below(&random, to.length - length + 1);
		const struct span source = slice(&from, from_offset, length);
		const struct span sink = slice(&to, to_offset, length);

		memcpy(expected, to.arena, ARENA);
		for (uint32_t i = 0; i < length; i++)
			expected[to.place[to_offset + i]] = from.arena[from.place[from_offset + i]];
		if (round % 2) {
			span_copy(sink, source);
		} else {
			span_read(flat, &source);
			span_write(&sink, flat);
		}
		assert_memory_equal(to.arena, expected, ARENA);
		free(from.iov);
		free(to.iov);
	}
}

static void advancing_never_rests_on_an_empty_fragment(void **state)
{
	struct random random = random_start(1);

	(void)state;
	for (uint32_t round = 0; round < 2000; round++) {
		struct scatter scatter;

		scatter_init(&scatter, &random);
		for (struct span span = slice(&scatter, 0, scatter.length); span.length;) {
			const uint32_t done = scatter.length - span.length;
			const uint32_t first = span_first(&span);

			assert_in_range(first, 1, span.length);
			assert_ptr_equal(span.base, scatter.arena + scatter.place[done]);
			assert_int_equal(scatter.place[done + first - 1],
			                 scatter.place[done] + first - 1);
			assert_int_equal(span_contiguous(&span), first == span.length);
			span_advance(&span, random_below(&random, MIN_OF(span.length, 30) + 1));
		}
		free(scatter.iov);
	}
}

static void short_copies_stay_within_their_length(void **state)
{
	uint8_t from[40];

	(void)state;
	for (uint32_t i = 0; i < sizeof(from); i++)
		from[i] = (uint8_t)(i + 1);
	for (uint32_t length = 0; length <= 33; length++) {
		uint8_t to[sizeof(from)] = {0};
		uint8_t expected[sizeof(from)] = {0};

		memcpy(expected + 3, from + 1, length);
		copy_bytes(to + 3, from + 1, length);
		assert_memory_equal(to, expected, sizeof(to));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_copy_changes_exactly_its_slice),
		cmocka_unit_test(advancing_never_rests_on_an_empty_fragment),
		cmocka_unit_test(short_copies_stay_within_their_length),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
