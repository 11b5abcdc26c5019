/* Bytes that show where they came from, so that a misplaced or stale one is noticed. */
#ifndef WEFT_TESTS_SIM_PATTERN_H
#define WEFT_TESTS_SIM_PATTERN_H

#include "mempool/span.h"

/* A prime, so that no length that a protocol favours is a multiple of it. */
#define PATTERN_PERIOD 65521U

/* The pattern from @p offset on. Cuts @p count to what follows there in one piece. */
static inline const uint8_t *pattern_run(uint32_t tag, uint32_t offset, uint32_t *count)
{
	static uint8_t period[PATTERN_PERIOD];
	static bool is_made;
	const uint32_t start = (uint32_t)((offset + (uint64_t)tag * 40503) % PATTERN_PERIOD);

	for (uint32_t i = 0; !is_made && i < PATTERN_PERIOD; i++)
		period[i] = (uint8_t)((i + 1) * 0x9e3779b1U >> 24 ^ i * i * 0x85ebca6bU >> 24);
	is_made = true;
	*count = MIN_OF(*count, PATTERN_PERIOD - start);
	return period + start;
}

/* With the pattern's bytes from @p offset on. */
static inline void pattern_fill(struct span span, uint32_t tag, uint32_t offset)
{
	for (uint32_t count; span.length; span_advance(&span, count), offset += count) {
		count = span_first(&span);

		const uint8_t *run = pattern_run(tag, offset, &count);

		memcpy(span.base, run, count);
	}
}

static inline bool pattern_holds(struct span span, uint32_t tag, uint32_t offset)
{
	for (uint32_t count; span.length; span_advance(&span, count), offset += count) {
		count = span_first(&span);

		const uint8_t *run = pattern_run(tag, offset, &count);

		if (memcmp(span.base, run, count) != 0)
			return false;
	}
	return true;
}

#endif
