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

void report_note(struct reader *reader, struct place at, const char *reason)
{
	struct weft_config *config = reader->config;

	for (struct note *note = config->notes; note < config->notes + config->note_count; note++) {
		if (note->reason == reason &&
		    strcmp(note->first.key ? note->first.key : "", at.key ? at.key : "") == 0) {
			note->count++;
			return;
		}
	}
	if (config->note_count < CONFIG_MAX_NOTES)
		config->notes[config->note_count++] =
			(struct note){.reason = reason, .first = at, .count = 1};
}

static int by_line(const void *left, const void *right)
{
	const uint32_t a = ((const struct note *)left)->first.line;
	const uint32_t b = ((const struct note *)right)->first.line;

	return (a > b) - (a < b);
}

void report_finish(struct reader *reader)
{
	struct weft_config *config = reader->config;

	qsort(config->notes, config->note_count, sizeof(*config->notes), by_line);
	for (struct note *note = config->notes; note < config->notes + config->note_count; note++) {
		struct weft_error text;

		error_set(&text, "%s (and %u more)", note->reason, note->count - 1);
		compose(&note->message, reader->report.file, note->first,
		        note->count > 1 ? text.text : note->reason);
	}
}

const char *report_line(struct place at, char text[LINE_TEXT_BYTES])
{
	if (!at.line)
		return "";
	(void)snprintf(text, LINE_TEXT_BYTES, " (line %u)", at.line);
	return text;
}
