/* Formats log lines and error messages, and limits the rate of the log. */
#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/timer.h"

#define LINES_PER_WINDOW 20U
#define WINDOW_NS        (5 * NS_PER_SECOND)

/* Control characters become '?', so that a peer's text cannot forge a line or drive a terminal. */
PRINTF(2, 0) static void format_line(struct weft_error *line, const char *format, va_list args)
{
	(void)vsnprintf(line->text, sizeof(line->text), format, args);
	for (char *c = line->text; *c; c++)
		if ((unsigned char)*c < ' ' || *c == '\x7f')
			*c = '?';
}

void error_set(struct weft_error *error, const char *format, ...)
{
	va_list args;

	if (!error)
		return;
	va_start(args, format);
	format_line(error, format, args);
	va_end(args);
}

void log_line(struct log *log, uint64_t now_ns, enum weft_log_level level, const char *format, ...)
{
	struct weft_error line;
	va_list args;

	if (!log->sink)
		return;
	if (now_ns >= log->window_end_ns) {
		if (log->suppressed) {
			error_set(&line, "%u more lines were not logged", log->suppressed);
			log->sink(WEFT_LOG_NOTICE, line.text, log->arg);
		}
		log->window_end_ns = now_ns + WINDOW_NS;
		log->written = 0;
		log->suppressed = 0;
	}
	if (log->written == LINES_PER_WINDOW) {
		log->suppressed++;
		return;
	}
	log->written++;
	va_start(args, format);
	format_line(&line, format, args);
	va_end(args);
	log->sink(level, line.text, log->arg);
}
