/* Parses and formats numbers, sizes, times, switches and NIDs, independently of the locale. */
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "engine/config/internal.h"

#define DIGITS "0123456789"
#define BLANKS " \t\n"
#define KIB    UINT64_C(1024)

/* A unit suffix. Each array of units ends with a NULL suffix. */
struct unit {
	const char *suffix;
	uint64_t factor;
	bool written; /* output uses the last such unit that divides the number */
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
	[KEY_COUNT] = {counts, "a whole number", ""},
	[KEY_BYTES] = {sizes, "a size", ", like 512k, 64m or 1g"},
	[KEY_MS] = {milliseconds, "a time", ", like 30, 0.5, 200ms or 2m"},
	[KEY_SECONDS] = {seconds, "whole seconds", ", like 100 or 5m"},
};

/* Words for "off" have even indexes, and words for "on" have odd ones. */
static const char *const switches[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};

/* Append the digits at @p text to @p number, and multiply @p scale by 10 for each. */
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

static bool parse_quantity(const char *text, enum key_type type, uint64_t *number)
{
	const struct unit *unit = quantities[type].units;
	uint64_t scale = 1;

	if (type == KEY_COUNT && strncasecmp(text, "0x", 2) == 0)
		return parse_hex(text + 2, number);
	*number = 0;
	if (!take_digits(&text, number, NULL))
		return false;
	/* A count such as 1.000 is refused, because the point may be a thousands separator. */
	if (*text == '.' && (type != KEY_COUNT || strspn(text + 1, DIGITS) != 3)) {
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

static bool parse(const char *text, const struct key *key, uint64_t *number)
{
	if (key->type == KEY_CHOICE)
		return parse_name(text, key->choices, key->max + 1, number);
	if (key->type != KEY_SWITCH)
		return parse_quantity(text, key->type, number) && *number >= key->min &&
		       *number <= key->max;
	if (!parse_name(text, switches, ARRAY_SIZE(switches), number))
		return false;
	*number %= 2;
	return true;
}

const char *scalar_trim(const char *text, char buffer[SCALAR_TEXT])
{
	const char *start = text + strspn(text, BLANKS);
	size_t length = strlen(start);

	while (length && strchr(BLANKS, start[length - 1]))
		length--;
	if (length >= SCALAR_TEXT)
		return start;
	buffer[length] = '\0';
	return memcpy(buffer, start, length);
}

void append_alternative(char *phrase, size_t size, const char *word, size_t index, size_t count)
{
	const size_t used = index ? strlen(phrase) : 0;
	const char *separator = index + 1 == count ? " or " : ", ";

	(void)snprintf(phrase + used, size - used, "%s%s", index ? separator : "", word);
}

int scalar_read(struct value value, uint64_t *number)
{
	const struct key *key = value.key;
	char allowed[3 * SCALAR_TEXT] = "true or false";

	if (!value.text || parse(TRIMMED(value), key, number))
		return 0;
	if (key->type == KEY_CHOICE)
		for (size_t i = 0; i <= key->max; i++)
			append_alternative(allowed, sizeof(allowed), key->choices[i], i,
			                   key->max + 1);
	else if (key->type != KEY_SWITCH)
		(void)snprintf(allowed, sizeof(allowed), "%s from %s to %s%s",
		               quantities[key->type].name, SCALAR_AS_TEXT(key, key->min),
		               SCALAR_AS_TEXT(key, key->max), quantities[key->type].examples);
	if (!*value.text)
		return REFUSE_VALUE(value, "the value is missing; give %s", allowed);
	return REFUSE_VALUE(value, "'%.64s' is not allowed; give %s", TRIMMED(value), allowed);
}

const char *scalar_format(const struct key *key, uint64_t number, char buffer[SCALAR_TEXT])
{
	if (key->type == KEY_SWITCH)
		return switches[number != 0];
	if (key->type == KEY_CHOICE)
		return key->choices[number];
	for (const struct unit *unit = quantities[key->type].units; unit->suffix; unit++)
		if (unit->written && number % unit->factor == 0)
			(void)snprintf(buffer, SCALAR_TEXT, "%" PRIu64 "%s", number / unit->factor,
			               unit->suffix);
	return buffer;
}

int scalar_read_nid(struct value value, struct weft_nid *nid)
{
	struct weft_error cause;

	if (weft_nid_parse(TRIMMED(value), nid, &cause))
		return REFUSE_VALUE(value, "%s", cause.text);
	return 0;
}

/* A relative path is ambiguous: it could start at the file's folder or at the working folder. */
int scalar_check_path(struct value value)
{
	if (!value.text || (value.text[0] == '/' && strlen(value.text) < PATH_MAX))
		return 0;
	return REFUSE_VALUE(
		value,
		"'%.64s' is not allowed; give a path that starts with /, of less than %d bytes",
		value.text, PATH_MAX);
}
