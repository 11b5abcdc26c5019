/* Bytes that show where they came from, so that a misplaced or stale one is noticed. */
#ifndef WEFT_TESTS_SIM_PATTERN_H
#define WEFT_TESTS_SIM_PATTERN_H

#include "mempool/span.h"

static inline uint8_t pattern_byte(uint32_t tag, uint32_t offset)
{
	return (uint8_t)((offset + tag * 0x01000193U + 1) * 0x9e3779b1U >> 24);
}

/* With the pattern's bytes from @p offset on. */
static inline void pattern_fill(struct span span, uint32_t tag, uint32_t offset)
{
	for (; span.length; span_advance(&span, span_first(&span))) {
		uint8_t *const bytes = span.base;

		for (uint32_t i = 0, count = span_first(&span); i < count; i++)
			bytes[i] = pattern_byte(tag, offset++);
	}
}

static inline bool pattern_holds(struct span span, uint32_t tag, uint32_t offset)
{
	uint8_t difference = 0;

	for (; span.length; span_advance(&span, span_first(&span)))
		for (uint32_t i = 0, count = span_first(&span); i < count; i++)
			difference |= span.base[i] ^ pattern_byte(tag, offset++);
	return difference == 0;
}

#endif
