/* A seeded stream of numbers (SplitMix64) that is the same on every machine. */
#ifndef WEFT_TESTS_FABRIC_RANDOM_H
#define WEFT_TESTS_FABRIC_RANDOM_H

#include <stdbool.h>
#include <stdint.h>

struct sim_random {
	uint64_t state;
};

static inline uint64_t sim_mix(uint64_t value)
{
	value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
	return value ^ value >> 31;
}

static inline uint64_t sim_next(struct sim_random *random)
{
	random->state += UINT64_C(0x9e3779b97f4a7c15);
	return sim_mix(random->state);
}

/* A random number from zero to @p bound - 1. */
static inline uint32_t sim_below(struct sim_random *random, uint32_t bound)
{
	return (uint32_t)((sim_next(random) >> 32) * bound >> 32);
}

static inline bool sim_chance(struct sim_random *random, uint32_t percent)
{
	return sim_below(random, 100) < percent;
}

#endif
