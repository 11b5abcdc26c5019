/* The bulk data of a brw test: one 64-bit word, repeated. A shorter tail is not checked. */
#ifndef APPS_SELFTEST_PATTERN_H
#define APPS_SELFTEST_PATTERN_H

#include "selftest/wire.h"

#include <stdbool.h>
#include <stdint.h>

/** Fill a source buffer with the pattern. Every word is written, so it passes any kind of check. */
void st_pattern_fill(uint8_t *bytes, uint32_t length);

/** Overwrite the bytes of a sink that will be checked, so that old data cannot pass the check. */
void st_pattern_poison(uint8_t *bytes, const struct st_brw *brw);

/** Check a sink as `brw->check` says: every word, each page's first and last word, or nothing. */
bool st_pattern_check(const uint8_t *bytes, const struct st_brw *brw, bool big_endian);

#endif
