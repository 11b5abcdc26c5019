/* The bulk of a brw test: one 64-bit word, over and over. A tail shorter than that is not checked.
 */
#ifndef APPS_SELFTEST_PATTERN_H
#define APPS_SELFTEST_PATTERN_H

#include "selftest/wire.h"

#include <stdbool.h>
#include <stdint.h>

/** Fill a source. Every word is written, which satisfies any check. */
void st_pattern_fill(uint8_t *bytes, uint32_t length);

/** Make wrong what the check will look at, so that nothing passes without having arrived. */
void st_pattern_spoil(uint8_t *bytes, const struct st_brw *brw);

bool st_pattern_holds(const uint8_t *bytes, const struct st_brw *brw, bool big_endian);

#endif
