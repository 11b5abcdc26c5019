/* cmocka, and seeded random numbers. WEFT_TEST_SEED replaces the seed. */
#ifndef WEFT_TESTS_UNIT_H
#define WEFT_TESTS_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

struct random {
	uint64_t state;
};

/* Each @p stream gives different numbers. */
static inline struct random random_start(uint64_t stream)
{
	const char *seed = getenv("WEFT_TEST_SEED");

	return (struct random){(seed ? strtoull(seed, NULL, 0) : 1) ^ stream << 40};
}

/* SplitMix64. */
static inline uint64_t random_next(struct random *random)
{
	uint64_t z = random->state += UINT64_C(0x9e3779b97f4a7c15);

	z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
	return z ^ z >> 31;
}

static inline uint32_t random_below(struct random *random, uint32_t limit)
{
	return (uint32_t)(random_next(random) % limit);
}

#endif
