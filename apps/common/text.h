/* Messages for the user. Each is one line, whatever text went into it. */
#ifndef APPS_COMMON_TEXT_H
#define APPS_COMMON_TEXT_H

#include "base/compiler.h"

#include <stdint.h>
#include <weft/weft.h>

#define QUANTITY_TEXT 32U

enum {
	EXIT_USAGE = 2
};

/** Write "program: message" to standard error. Thread: any. */
void say(const char *format, ...) PRINTF(1, 2);

/** Say what is wrong with the command line, and exit. */
_Noreturn void usage_error(const char *format, ...) PRINTF(1, 2);

/** Fill @p error and return @p status. */
int explain(struct weft_error *error, int status, const char *format, ...) PRINTF(3, 4);

/** @p status, or failure if standard output could not be written. */
int finish_output(int status);

/** "8 B", "64 KiB"; a size that is no whole number of a unit stays in bytes. */
const char *format_size(uint64_t bytes, char text[QUANTITY_TEXT]);

/** Three digits and a decimal prefix: "23.4 Mmsg/s" for the unit "msg/s". */
const char *format_decimal(double value, const char *unit, char text[QUANTITY_TEXT]);

/** Three digits, from "103 ns" to "2.5 s". */
const char *format_time(double ns, char text[QUANTITY_TEXT]);

#endif
