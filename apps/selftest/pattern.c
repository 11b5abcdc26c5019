/* Writes and checks the pattern of brw bulk data. */
#include "selftest/pattern.h"

#include <endian.h>
#include <string.h>

#define PATTERN UINT64_C(0xeeb0eeb1eeb2eeb3)
#define POISON  0xbe
#define WORD    8U

void st_pattern_fill(uint8_t *bytes, uint32_t length)
{
	const uint64_t word = htole64(PATTERN);

	for (uint32_t at = 0; at + WORD <= length; at += WORD)
		memcpy(bytes + at, &word, WORD);
}

/* Return the offset of the last whole word of the page at offset @p page. */
static uint32_t last_word(uint32_t page, uint32_t length)
{
	const uint32_t end = length - page < ST_PAGE_BYTES ? length : page + ST_PAGE_BYTES;

	return end / WORD * WORD - WORD;
}

void st_pattern_poison(uint8_t *bytes, const struct st_brw *brw)
{
	if (brw->check == ST_CHECK_FULL)
		memset(bytes, POISON, brw->length);
	if (brw->check != ST_CHECK_SIMPLE)
		return;
	for (uint32_t page = 0; page + WORD <= brw->length; page += ST_PAGE_BYTES) {
		memset(bytes + page, POISON, WORD);
		memset(bytes + last_word(page, brw->length), POISON, WORD);
	}
}

bool st_pattern_check(const uint8_t *bytes, const struct st_brw *brw, bool big_endian)
{
	const uint64_t word = big_endian ? htobe64(PATTERN) : htole64(PATTERN);
	const uint32_t length = brw->length / WORD * WORD;

	/* If the first word is right and each equals the next, all are right. */
	if (brw->check == ST_CHECK_FULL && length > 0)
		return memcmp(bytes, &word, WORD) == 0 &&
		       memcmp(bytes, bytes + WORD, length - WORD) == 0;
	if (brw->check != ST_CHECK_SIMPLE)
		return true;
	for (uint32_t page = 0; page < length; page += ST_PAGE_BYTES) {
		if (memcmp(bytes + page, &word, WORD) != 0 ||
		    memcmp(bytes + last_word(page, length), &word, WORD) != 0)
			return false;
	}
	return true;
}
