/* Error messages and notes of the form "file:line: key: text". */
#ifndef WEFT_CONFIG_REPORT_H
#define WEFT_CONFIG_REPORT_H

#include <errno.h>
#include <stdbool.h>

#include <weft/weft.h>

#include "base/compiler.h"

/* A position in the file. The key may be NULL, and the line zero if it is not known. */
struct place {
	const char *key;
	uint32_t line;
};

/* A message about a key that is ignored. It stands for all with the same key and reason. */
struct note {
	struct weft_error message;
	const char *reason;
	struct place first;
	uint32_t count;
};

/* Where the errors and notes of one load or check go. */
struct report {
	const char *file; /* NULL if the options do not come from a file */
	struct weft_error *error;
	struct note *notes;
	uint32_t note_count;
	bool out_of_memory; /* a note could not be stored */
};

/* Write the report's error, prefixed with the file, line and key. */
PRINTF(3, 4)
void report_error(const struct report *report, struct place at, const char *format, ...);

/* Set the error and evaluate to -EINVAL: `return REFUSE(report, place, "cause; fix")`. */
#define REFUSE(...) (report_error(__VA_ARGS__), -EINVAL)

/* Set the error and return -ENOMEM. */
int report_no_memory(const struct report *report);

/* Add a note. The key and @p reason are not copied, and must outlive the report. */
void report_note(struct report *report, struct place at, const char *reason);

/* Sort the notes by line and format their messages. Returns -ENOMEM if a note was lost. */
int report_finish(struct report *report);

/* Return text such as " (line 7)" for use in a message, or "" if the line is not known. */
#define LINE_TEXT_BYTES 24U
const char *report_line(struct place at, char text[LINE_TEXT_BYTES]);
#define LINE_TEXT(place) report_line(place, (char[LINE_TEXT_BYTES]){0})

#endif
