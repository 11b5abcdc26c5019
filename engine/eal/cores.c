/* Parsers for the three forms in which EAL takes cores: a list, a mask and an lcore map. */
#include <ctype.h>
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rte_config.h>

#include "base/log.h"
#include "engine/eal/arguments.h"

struct placement {
	cpu_set_t lcores;
	cpu_set_t cores;
};

/* Skip blanks, and then @p expected if it is next. Pass NUL to test for the end of the text. */
static bool skip_char(const char **text, char expected)
{
	*text += strspn(*text, " \t");
	if (**text != expected)
		return false;
	if (expected)
		++*text;
	return true;
}

static bool read_number(const char **text, size_t *number)
{
	char *end;

	*text += strspn(*text, " \t");
	if (!isdigit((unsigned char)**text))
		return false;
	*number = strtoul(*text, &end, 10);
	*text = end;
	return *number < CPU_SETSIZE;
}

/* Read a core or a range of cores, such as "3" or "0-3". */
static bool read_range(const char **text, cpu_set_t *set)
{
	size_t first;
	size_t last;

	if (!read_number(text, &first))
		return false;
	last = first;
	if (skip_char(text, '-') && !read_number(text, &last))
		return false;
	for (size_t core = first; core <= last; core++)
		CPU_SET(core, set);
	return first <= last;
}

/* Read a list of ranges, such as "0-3,8". */
static bool read_list(const char **text, cpu_set_t *set)
{
	do {
		if (!read_range(text, set))
			return false;
	} while (skip_char(text, ','));
	return true;
}

bool cores_read_list(const char *text, cpu_set_t *set)
{
	return read_list(&text, set) && skip_char(&text, '\0');
}

/* Read a range, or a list in parentheses. */
static bool read_group(const char **text, cpu_set_t *set)
{
	CPU_ZERO(set);
	return skip_char(text, '(') ? read_list(text, set) && skip_char(text, ')')
	                            : read_range(text, set);
}

/* Read a map such as "0@2,1@(4,6),8-9". An lcore without "@" runs on the core of its number. */
static bool read_map(const char *text, struct placement *placement)
{
	do {
		const char *start = text;
		cpu_set_t group;

		if (!read_group(&text, &group))
			return false;
		CPU_OR(&placement->lcores, &placement->lcores, &group);
		/* EAL requires parentheses around a range of lcores before "@". */
		if (skip_char(&text, '@') && ((!skip_char(&start, '(') && CPU_COUNT(&group) > 1) ||
		                              !read_group(&text, &group)))
			return false;
		CPU_OR(&placement->cores, &placement->cores, &group);
	} while (skip_char(&text, ','));
	return skip_char(&text, '\0');
}

static bool read_mask(const char *text, cpu_set_t *set)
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

static const char *format_set(const cpu_set_t *set, char text[CORES_TEXT])
{
	size_t used = 0;

	text[0] = '\0';
	for (size_t core = 0; core < CPU_SETSIZE; core++) {
		const size_t first = core;

		if (!CPU_ISSET(core, set))
			continue;
		while (CPU_ISSET(core + 1, set))
			core++;
		used += (size_t)snprintf(text + used, CORES_TEXT - used, "%s%zu", used ? "," : "",
		                         first);
		if (core > first)
			used += (size_t)snprintf(text + used, CORES_TEXT - used, "-%zu", core);
	}
	return text;
}

static cpu_set_t caller_affinity(void)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	(void)sched_getaffinity(0, sizeof(set), &set);
	return set;
}

const char *cores_of_caller(char text[CORES_TEXT])
{
	const cpu_set_t set = caller_affinity();

	return format_set(&set, text);
}

/*
 * Return the cores of this process's cpuset, which may be more than the caller's affinity. They are
 * found by asking the kernel for all cores and reading back what it granted.
 */
static cpu_set_t allowed_cores(void)
{
	const cpu_set_t before = caller_affinity();
	cpu_set_t set;

	memset(&set, 0xff, sizeof(set));
	(void)sched_setaffinity(0, sizeof(set), &set);
	set = caller_affinity();
	(void)sched_setaffinity(0, sizeof(before), &before);
	return set;
}

static int read_placement(const struct eal_command *command, struct placement *placement,
                          struct weft_error *error)
{
	const char *list = eal_given(command, "-l");
	const char *mask = eal_given(command, "-c");
	const char *map = eal_given(command, "--lcores");

	if (map && !read_map(map, placement))
		return FAIL(
			error, -EINVAL,
			"'%s' is not a map of lcores to cores; write it like --lcores '0@2,1@(4,6)'",
			map);
	if (map)
		return 0;
	if (list && !cores_read_list(list, &placement->cores))
		return FAIL(error, -EINVAL,
		            "'%s' is not a list of cores below %d; write it like -l 0-1 or -l 0,2",
		            list, CPU_SETSIZE);
	if (mask && !read_mask(mask, &placement->cores))
		return FAIL(error, -EINVAL, "'%s' is not a mask of cores; write it like -c 0x3",
		            mask);
	if (!list && !mask)
		placement->cores = caller_affinity();
	placement->lcores = placement->cores;
	return 0;
}

int cores_check(struct eal_command *command, struct weft_error *error)
{
	const cpu_set_t allowed = allowed_cores();
	const char *main_text = eal_given(command, "--main-lcore");
	struct placement placement = {0};
	const int status = read_placement(command, &placement, error);
	char text[CORES_TEXT];
	size_t main_lcore;

	if (status)
		return status;
	for (size_t core = 0; core < CPU_SETSIZE; core++)
		if (CPU_ISSET(core, &placement.cores) && !CPU_ISSET(core, &allowed))
			return FAIL(error, -EINVAL,
			            "core %zu is not available to this process; choose from %s",
			            core, format_set(&allowed, text));
	for (size_t lcore = RTE_MAX_LCORE; lcore < CPU_SETSIZE; lcore++)
		if (CPU_ISSET(lcore, &placement.lcores))
			return FAIL(
				error, -EINVAL,
				"lcore %zu is past EAL's last, %d; map a lower one to the core, like --lcores 0@%zu",
				lcore, RTE_MAX_LCORE - 1, lcore);
	if (main_text && !(read_number(&main_text, &main_lcore) && *main_text == '\0' &&
	                   CPU_ISSET(main_lcore, &placement.lcores)))
		return FAIL(error, -EINVAL, "--main-lcore %s is not an lcore; choose from %s",
		            eal_given(command, "--main-lcore"),
		            format_set(&placement.lcores, text));
	command->lcores = (uint32_t)CPU_COUNT(&placement.lcores);
	return 0;
}
