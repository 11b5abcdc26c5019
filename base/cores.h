/* Lists of cores as text, in the form that EAL and sysfs use: "0-3,8". */
#ifndef WEFT_BASE_CORES_H
#define WEFT_BASE_CORES_H

#include <ctype.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define CORES_TEXT (CPU_SETSIZE * sizeof("1023")) /* a buffer size that fits any core list */

/* Skip blanks, and then @p expected if it is next. Pass NUL to test for the end of the text. */
static inline bool cores_skip(const char **text, char expected)
{
	*text += strspn(*text, " \t");
	if (**text != expected)
		return false;
	if (expected)
		++*text;
	return true;
}

static inline bool cores_read_number(const char **text, size_t *number)
{
	char *end;

	*text += strspn(*text, " \t");
	if (!isdigit((unsigned char)**text))
		return false;
	*number = strtoul(*text, &end, 10);
	*text = end;
	return *number < CPU_SETSIZE;
}

/* Add a core or a range of cores, such as "3" or "0-3", to @p set, and advance @p text. */
static inline bool cores_read_range(const char **text, cpu_set_t *set)
{
	size_t first;
	size_t last;

	if (!cores_read_number(text, &first))
		return false;
	last = first;
	if (cores_skip(text, '-') && !cores_read_number(text, &last))
		return false;
	for (size_t core = first; core <= last; core++)
		CPU_SET(core, set);
	return first <= last;
}

/* Add the list at @p text to @p set. Returns false unless it is valid and @p end follows it. */
static inline bool cores_read_list(const char **text, char end, cpu_set_t *set)
{
	do {
		if (!cores_read_range(text, set))
			return false;
	} while (cores_skip(text, ','));
	return cores_skip(text, end);
}

/* Parse a whole list. Returns an empty set on a syntax error. */
static inline cpu_set_t cores_parse(const char *text)
{
	cpu_set_t set = {0};

	return cores_read_list(&text, '\0', &set) ? set : (cpu_set_t){0};
}

/* Add a hexadecimal mask, such as "0x3", to @p set. Returns false if it is invalid or zero. */
static inline bool cores_read_mask(const char *text, cpu_set_t *set)
{
	size_t digits;

	if (strncasecmp(text, "0x", 2) == 0)
		text += 2;
	digits = strlen(text);
	if (digits > CPU_SETSIZE / 4 || strspn(text, "0123456789abcdefABCDEF") != digits)
		return false;
	for (size_t bit = 0; bit < digits * 4; bit++) {
		const char digit[] = {text[digits - 1 - bit / 4], '\0'};

		if (strtoul(digit, NULL, 16) >> bit % 4 & 1)
			CPU_SET(bit, set);
	}
	return CPU_COUNT(set) > 0;
}

struct cores_list {
	char text[CORES_TEXT];
};

static inline struct cores_list cores_format(const cpu_set_t *set)
{
	struct cores_list list = {""};
	char *end = list.text;

	for (size_t core = 0; core < CPU_SETSIZE; core++) {
		const size_t first = core;

		if (!CPU_ISSET(core, set))
			continue;
		while (CPU_ISSET(core + 1, set))
			core++;
		end += sprintf(end, "%s%zu", end > list.text ? "," : "", first);
		if (core > first)
			end += sprintf(end, "-%zu", core);
	}
	return list;
}

/* The cores on which the calling thread may run. */
static inline cpu_set_t cores_of_caller(void)
{
	cpu_set_t set = {0};

	(void)sched_getaffinity(0, sizeof(set), &set);
	return set;
}

#endif
