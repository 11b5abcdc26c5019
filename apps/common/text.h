/* Messages for the user: log lines, errors, exit statuses, and quantities as text. */
#ifndef APPS_COMMON_TEXT_H
#define APPS_COMMON_TEXT_H

#include "base/compiler.h"

#include <stdbool.h>
#include <stdint.h>
#include <weft/weft.h>

#define QUANTITY_TEXT 32U /* the buffer size for the format_*() functions */

#define LOG_LIMIT_LINES 10U
#define LOG_LIMIT_MS    30000U

enum {
	EXIT_USAGE = 2
};

/** The state of one rate-limited log. Start it as zeros, and use it from one thread. */
struct log_limit {
	bool skip_repeats; /* drop a line that was already logged in this period */
	uint32_t count;
	uint64_t period_end_ms;
	char lines[LOG_LIMIT_LINES][2 * sizeof(struct weft_error)];
};

/** Log "program: message" to standard error, with control characters as '?'. Thread: any. */
void say(const char *format, ...) PRINTF(1, 2);

/** Log like say(), but at most LOG_LIMIT_LINES in LOG_LIMIT_MS. For lines that peers can cause. */
void say_limited(struct log_limit *limit, const char *format, ...) PRINTF(2, 3);

/** Log what is wrong with the command line, and exit with EXIT_USAGE. */
_Noreturn void usage_error(const char *format, ...) PRINTF(1, 2);

/** Format a message into @p error, and return @p status. */
int explain(struct weft_error *error, int status, const char *format, ...) PRINTF(3, 4);

/** Return "PATH:LINE: KEY:", with which a message about a value in a configuration file begins. */
const char *place_in_file(const char *path, uint32_t line, const char *key,
                          struct weft_error *text);

/** Map zero to EXIT_SUCCESS, -EINVAL to EXIT_USAGE and any other errno to EXIT_FAILURE. */
int exit_status_of(int rc);

/** Flush standard output. Returns @p status, or EXIT_FAILURE if any write to it has failed. */
int finish_output(int status);

/**
 * Return a copy of @p text in which the path at @p offset is absolute, or NULL on failure. Symbolic
 * links are not resolved, since /dev/disk/by-id/... is more stable than its target.
 */
char *with_absolute_path(const char *text, size_t offset);

/** Format a size in the largest unit that divides it, as in "8 B" or "64 KiB". */
const char *format_size(uint64_t bytes, char text[QUANTITY_TEXT]);

/** Format a value with three digits and an SI prefix, as in "23.4 Mmsg/s" for the unit "msg/s". */
const char *format_decimal(double value, const char *unit, char text[QUANTITY_TEXT]);

/** Format a time with three digits, as in "103 ns" or "2.5 s". */
const char *format_time(double ns, char text[QUANTITY_TEXT]);

#endif
