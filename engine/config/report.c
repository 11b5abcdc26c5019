/* Formats the configuration's errors and notes, each as one line without control characters. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "engine/config/internal.h"

#define LONGEST_FILE 160U /* a longer path loses its start, to leave room for the message */

static void compose(struct weft_error *message, const char *file, struct place at, const char *text)
{
	const size_t length = file ? strlen(file) : 0;
	const size_t cut = length > LONGEST_FILE ? length - LONGEST_FILE : 0;

	if (!file)
		error_set(message, "%s", text);
	else
		error_set(message, "%s%s%s%.0u: %.64s%s%s", cut ? "..." : "", file + cut,
		          at.line ? ":" : "", at.line, at.key ? at.key : "", at.key ? ": " : "",
		          text);
	for (char *c = message->text; *c; c++)
		if ((unsigned char)*c < ' ' || *c == '\x7f')
			*c = '?';
}

void report_error(const struct report *report, struct place at, const char *format, ...)
{
	struct weft_error cause;
	va_list arguments;

	if (!report->error)
		return;
	va_start(arguments, format);
	(void)vsnprintf(cause.text, sizeof(cause.text), format, arguments);
	va_end(arguments);
	compose(report->error, report->file, at, cause.text);
}

int report_no_memory(const struct report *report)
{
	return FAIL(report->error, -ENOMEM, "out of memory; free some");
}

void report_note(struct report *report, struct place at, const char *reason)
{
	struct note *notes = report->notes;

	for (uint32_t i = 0; i < report->note_count; i++) {
		if (notes[i].reason == reason &&
		    strcmp(notes[i].first.key ? notes[i].first.key : "", at.key ? at.key : "") ==
		            0) {
			notes[i].count++;
			return;
		}
	}
	notes = reallocarray(notes, report->note_count + 1, sizeof(*notes));
	if (!notes) {
		report->out_of_memory = true;
		return;
	}
	notes[report->note_count++] = (struct note){.reason = reason, .first = at, .count = 1};
	report->notes = notes;
}

static int by_line(const void *left, const void *right)
{
	const uint32_t a = ((const struct note *)left)->first.line;
	const uint32_t b = ((const struct note *)right)->first.line;

	return (a > b) - (a < b);
}

int report_finish(struct report *report)
{
	if (report->note_count)
		qsort(report->notes, report->note_count, sizeof(*report->notes), by_line);
	for (uint32_t i = 0; i < report->note_count; i++) {
		struct note *note = &report->notes[i];
		struct weft_error text;

		if (note->count > 1)
			error_set(&text, "%s (and %u more)", note->reason, note->count - 1);
		else
			error_set(&text, "%s", note->reason);
		compose(&note->message, report->file, note->first, text.text);
	}
	return report->out_of_memory ? report_no_memory(report) : 0;
}

const char *report_line(struct place at, char text[LINE_TEXT_BYTES])
{
	if (!at.line)
		return "";
	(void)snprintf(text, LINE_TEXT_BYTES, " (line %u)", at.line);
	return text;
}
