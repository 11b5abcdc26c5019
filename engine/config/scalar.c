#include "engine/config/scalar.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "engine/eal/cores.h"

#define DIGITS "0123456789"
#define BLANKS " \t\n"
#define KIB    UINT64_C(1024)

/* Lists end with a NULL suffix. */
struct unit {
	const char *suffix;
	uint64_t factor;
	bool written; /* the last of these that fits is used */
};

static const struct unit counts[] = {{"", 1, true}, {"k", 1000, false}, {"m", 1000000, false}, {0}};
static const struct unit sizes[] = {
	{"", 1, true},
	{"b", 1, false},
	{"k", KIB, true},
	{"kib", KIB, false},
	{"m", KIB << 10, true},
	{"mib", KIB << 10, false},
	{"g", KIB << 20, true},
	{"gib", KIB << 20, false},
	{"t", KIB << 30, true},
	{"tib", KIB << 30, false},
	{0},
};
static const struct unit milliseconds[] = {
	{"ms", 1, true},     {"", 1000, false},    {"s", 1000, true},
	{"m", 60000, false}, {"h", 3600000, true}, {0},
};
static const struct unit seconds[] = {
	{"", 1, false}, {"s", 1, true}, {"m", 60, false}, {"h", 3600, true}, {0},
};

static const struct quantity {
	const struct unit *units;
	const char *name;
	const char *examples;
} quantities[] = {
	[SCALAR_COUNT] = {counts, "a whole number", ""},
	[SCALAR_BYTES] = {sizes, "a size", ", like 512k, 64m or 1g"},
	[SCALAR_MS] = {milliseconds, "a time", ", like 30, 0.5, 200ms or 2m"},
	[SCALAR_SECONDS] = {seconds, "whole seconds", ", like 100 or 5m"},
};

/* Each "no" is followed by its "yes". */
static const char *const switches[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};

static bool take_digits(const char **text, uint64_t *number, uint64_t *scale)
{
	const size_t length = strspn(*text, DIGITS);

	for (size_t i = 0; i < length; i++, (*text)++)
		if (__builtin_mul_overflow(*number, 10, number) ||
		    __builtin_add_overflow(*number, **text - '0', number) ||
		    (scale && __builtin_mul_overflow(*scale, 10, scale)))
			return false;
	return length > 0;
}

static bool parse_hex(const char *digits, uint64_t *number)
{
	const size_t length = strspn(digits, DIGITS "abcdefABCDEF");

	*number = strtoull(digits, NULL, 16);
	return length && length <= 2 * sizeof(*number) && !digits[length];
}

static bool parse_quantity(const char *text, enum scalar_kind kind, uint64_t *number)
{
	const struct unit *unit = quantities[kind].units;
	uint64_t scale = 1;

	if (kind == SCALAR_COUNT && strncasecmp(text, "0x", 2) == 0)
		return parse_hex(text + 2, number);
	*number = 0;
	if (!take_digits(&text, number, NULL))
		return false;
	/* In a count, the point of 1.000 could as well mark thousands. */
	if (*text == '.' && (kind != SCALAR_COUNT || strspn(text + 1, DIGITS) != 3)) {
		text++;
		if (!take_digits(&text, number, &scale))
			return false;
	}
	text += *text == ' ';
	while (unit->suffix && strcasecmp(unit->suffix, text) != 0)
		unit++;
	if (!unit->suffix || __builtin_mul_overflow(*number, unit->factor, number) ||
	    *number % scale)
		return false;
	*number /= scale;
	return true;
}

static bool parse_name(const char *text, const char *const *names, size_t count, uint64_t *index)
{
	for (*index = 0; *index < count; (*index)++)
		if (strcasecmp(text, names[*index]) == 0)
			return true;
	return false;
}

static bool parse(const char *text, struct scalar_rule rule, uint64_t *number)
{
	if (rule.kind == SCALAR_CHOICE)
		return parse_name(text, rule.names, rule.most + 1, number);
	if (rule.kind != SCALAR_SWITCH)
		return parse_quantity(text, rule.kind, number) && *number >= rule.least &&
		       *number <= rule.most;
	if (!parse_name(text, switches, ARRAY_SIZE(switches), number))
		return false;
	*number %= 2;
	return true;
}

char *scalar_trim(const struct value *value)
{
	char *start = value->text + strspn(value->text, BLANKS);

	for (size_t length = strlen(start); length && strchr(BLANKS, start[length - 1]); length--)
		start[length - 1] = '\0';
	return start;
}

int scalar_read(const struct report *report, const struct value *value, struct scalar_rule rule,
                uint64_t *number)
{
	char allowed[128] = "true or false";

	if (!value->text || parse(scalar_trim(value), rule, number))
		return 0;
	if (rule.kind == SCALAR_CHOICE)
		for (size_t i = 0; i <= rule.most; i++)
			report_list(allowed, sizeof(allowed), rule.names[i], i, rule.most + 1);
	else if (rule.kind != SCALAR_SWITCH)
		(void)snprintf(allowed, sizeof(allowed), "%s from %s to %s%s",
		               quantities[rule.kind].name, SCALAR_AS_TEXT(rule, rule.least),
		               SCALAR_AS_TEXT(rule, rule.most), quantities[rule.kind].examples);
	if (!*value->text)
		return REFUSE(report, value->at, "the value is missing; give %s", allowed);
	return REFUSE(report, value->at, "'%.64s' is not allowed; give %s", value->text, allowed);
}

const char *scalar_format(struct scalar_rule rule, uint64_t number, char text[SCALAR_TEXT])
{
	if (rule.kind == SCALAR_SWITCH)
		return switches[number != 0];
	if (rule.kind == SCALAR_CHOICE)
		return rule.names[number];
	for (const struct unit *unit = quantities[rule.kind].units; unit->suffix; unit++)
		if (unit->written && number % unit->factor == 0)
			(void)snprintf(text, SCALAR_TEXT, "%" PRIu64 "%s", number / unit->factor,
			               unit->suffix);
	return text;
}

/* A relative one could be meant from the file or from the working folder. */
int scalar_check_path(const struct report *report, const struct value *value)
{
	if (!value->text || (value->text[0] == '/' && strlen(value->text) < PATH_MAX))
		return 0;
	return REFUSE(
		report, value->at,
		"'%.64s' is not allowed; give a path that starts with /, of less than %d bytes",
		value->text, PATH_MAX);
}

int scalar_read_cores(const struct report *report, const struct value *value, uint32_t *count)
{
	cpu_set_t cores;

	CPU_ZERO(&cores);
	if (!cores_read_list(value->text, &cores))
		return REFUSE(report, value->at,
		              "'%.64s' is not allowed; give cores from 0 to %d, like 2 or 2-3,6",
		              value->text, CPU_SETSIZE - 1);
	*count = (uint32_t)CPU_COUNT(&cores);
	return 0;
}
