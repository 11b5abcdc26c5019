/* Log lines, error messages, and the formatting of sizes, rates and times. */
#include "common/text.h"

#include "common/alarm.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* From this value on, three digits would round to 1000, so the next prefix is used. */
#define NEXT_PREFIX 999.5

PRINTF(1, 0) static void vsay(const char *format, va_list arguments)
{
	char line[1024];

	vsnprintf(line, sizeof(line), format, arguments);
	for (char *c = line; *c != '\0'; c++) {
		if (iscntrl((unsigned char)*c))
			*c = '?';
	}
	fprintf(stderr, "%s: %s\n", program_invocation_short_name, line);
}

void say(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsay(format, arguments);
	va_end(arguments);
}

void say_limited(struct log_limit *limit, const char *format, ...)
{
	va_list arguments;

	if (clock_ms() >= limit->period_end_ms) {
		limit->period_end_ms = clock_ms() + LOG_LIMIT_MS;
		limit->count = 0;
	}
	if (limit->count == LOG_LIMIT_LINES)
		return;
	char *const line = limit->lines[limit->count];

	va_start(arguments, format);
	vsnprintf(line, sizeof(limit->lines[0]), format, arguments);
	va_end(arguments);
	for (uint32_t i = 0; limit->skip_repeats && i < limit->count; i++) {
		if (strcmp(line, limit->lines[i]) == 0)
			return;
	}
	say("%s%s", line, ++limit->count == LOG_LIMIT_LINES ? " (no more for a while)" : "");
}

void usage_error(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsay(format, arguments);
	va_end(arguments);
	exit(EXIT_USAGE);
}

int explain(struct weft_error *error, int status, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(error->text, sizeof(error->text), format, arguments);
	va_end(arguments);
	return status;
}

const char *place_in_file(const char *path, uint32_t line, const char *key, struct weft_error *text)
{
	explain(text, 0, "%.160s:%" PRIu32 ": %s:", path, line, key);
	return text->text;
}

int exit_status_of(int rc)
{
	if (rc == 0)
		return EXIT_SUCCESS;
	return rc == -EINVAL ? EXIT_USAGE : EXIT_FAILURE;
}

int finish_output(int status)
{
	if (fflush(stdout) == 0 && !ferror(stdout))
		return status;
	say("cannot write to standard output; check where it leads");
	return EXIT_FAILURE;
}

char *with_absolute_path(const char *text, size_t offset)
{
	if (text[offset] == '/')
		return strdup(text);
	char *const folder = getcwd(NULL, 0);
	char *result = NULL;

	if (folder != NULL && asprintf(&result, "%.*s%s/%s", (int)offset, text,
	                               strcmp(folder, "/") == 0 ? "" : folder, text + offset) < 0)
		result = NULL;
	free(folder);
	return result;
}

const char *format_size(uint64_t bytes, char text[QUANTITY_TEXT])
{
	static const char *const units[] = {"B", "KiB", "MiB", "GiB"};
	size_t unit = 0;

	for (; bytes != 0 && bytes % 1024 == 0 && unit + 1 < ARRAY_SIZE(units); unit++)
		bytes /= 1024;
	snprintf(text, QUANTITY_TEXT, "%" PRIu64 " %s", bytes, units[unit]);
	return text;
}

static const char *format_scaled(double value, const char *const *prefixes, size_t count,
                                 const char *unit, char text[QUANTITY_TEXT])
{
	size_t prefix = 0;

	for (; value >= NEXT_PREFIX && prefix + 1 < count; prefix++)
		value /= 1000;
	snprintf(text, QUANTITY_TEXT, "%.*g %s%s", value < NEXT_PREFIX ? 3 : 6, value,
	         prefixes[prefix], unit);
	return text;
}

const char *format_decimal(double value, const char *unit, char text[QUANTITY_TEXT])
{
	static const char *const prefixes[] = {"", "k", "M", "G", "T"};

	return format_scaled(value, prefixes, ARRAY_SIZE(prefixes), unit, text);
}

const char *format_time(double ns, char text[QUANTITY_TEXT])
{
	static const char *const prefixes[] = {"n", "u", "m", ""};

	return format_scaled(ns, prefixes, ARRAY_SIZE(prefixes), "s", text);
}
