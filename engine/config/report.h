/* Errors and notes that say where in a file they belong. */
#ifndef WEFT_CONFIG_REPORT_H
#define WEFT_CONFIG_REPORT_H

#include <errno.h>
#include <stdbool.h>

#include <weft/weft.h>

#include "base/compiler.h"

/* Either part may be missing: lines count from one. */
struct place {
	const char *key;
	uint32_t line;
};

struct note {
	struct weft_error message;
	const char *reason;
	struct place first;
	uint32_t count;
};

struct report {
	const char *file; /* NULL for options that came from none */
	struct weft_error *error;
	struct note *notes;
	uint32_t note_count;
	bool out_of_memory; /* for a note */
};

PRINTF(3, 4)
void report_error(const struct report *report, struct place at, const char *format, ...);

/* `return REFUSE(report, place, "cause; fix")` */
#define REFUSE(...) (report_error(__VA_ARGS__), -EINVAL)

int report_no_memory(const struct report *report);

/* Notes with the same key and reason become one. Both strings must outlive the report. */
void report_note(struct report *report, struct place at, const char *reason);

/* Put the notes in the order of the file, and write their messages. */
int report_finish(struct report *report);

/* " (line 7)", or nothing for a place without one. For one call of the above. */
#define LINE_TEXT_BYTES 24U
const char *report_line(struct place at, char text[LINE_TEXT_BYTES]);
#define LINE_TEXT(place) report_line(place, (char[LINE_TEXT_BYTES]){0})

/* Add word @p index of @p count to a list that reads "a, b or c". */
void report_list(char *list, size_t size, const char *word, size_t index, size_t count);

#endif
