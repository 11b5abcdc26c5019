/*
 * Data patterns that depend on a tag and an offset, so that misplaced or stale bytes are detected.
 */
#ifndef WEFT_TESTS_SIM_PATTERN_H
#define WEFT_TESTS_SIM_PATTERN_H

#include "mempool/span.h"

/* The period is prime, so that no usual message or page length is a multiple of it. */
#define PATTERN_PERIOD 65521U

/*
 * Return the pattern's bytes from @p offset on, and reduce @p count to how many are contiguous
 * there.
 */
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

/* Fill @p span with the pattern of @p tag, starting at the pattern's byte @p offset. */
static inline void pattern_fill(struct span span, uint32_t tag, uint32_t offset)
{
	for (uint32_t count; span.length; span_advance(&span, count), offset += count) {
		count = span_first(&span);

		const uint8_t *run = pattern_run(tag, offset, &count);

		memcpy(span.base, run, count);
	}
}

/* Whether @p span holds what pattern_fill() writes with the same arguments. */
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
