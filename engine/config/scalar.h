/* Numbers, sizes, times and words, as people write them. No locale has a say. */
#ifndef WEFT_CONFIG_SCALAR_H
#define WEFT_CONFIG_SCALAR_H

#include "engine/config/document.h"

#define SCALAR_TEXT 32U

enum scalar_kind {
	SCALAR_SWITCH,
	SCALAR_COUNT,
	SCALAR_BYTES,
	SCALAR_MS,
	SCALAR_SECONDS,
	SCALAR_CHOICE,
	SCALAR_WORDS, /* stays text */
};

struct scalar_rule {
	enum scalar_kind kind;
	uint64_t least;
	uint64_t most;
	const char *const *names; /* of choices 0 to `most` */
};

/* Drop the blanks around a value that is there, which quotes have kept. */
char *scalar_trim(const struct value *value);

/* An absent value leaves @p number as it is. */
int scalar_read(const struct report *report, const struct value *value, struct scalar_rule rule,
                uint64_t *number);

/* Text that reads as @p number. It need not be in @p text. */
const char *scalar_format(struct scalar_rule rule, uint64_t number, char text[SCALAR_TEXT]);
#define SCALAR_AS_TEXT(rule, number) scalar_format(rule, number, (char[SCALAR_TEXT]){0})

int scalar_check_path(const struct report *report, const struct value *value);

/* The number of cores in a list such as "0,2-3". */
int scalar_read_cores(const struct report *report, const struct value *value, uint32_t *count);

#endif
