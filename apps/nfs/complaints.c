#include "nfs/complaints.h"

#include "common/alarm.h"

#include <stdarg.h>
#include <stdio.h>

#define COMPLAINTS    10U
#define COMPLAINTS_MS 30000U

void complain(struct complaints *complaints, const char *format, ...)
{
	char text[2 * sizeof(struct weft_error)];
	va_list arguments;

	if (clock_ms() >= complaints->until_ms) {
		complaints->until_ms = clock_ms() + COMPLAINTS_MS;
		complaints->count = 0;
	}
	if (complaints->count == COMPLAINTS)
		return;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	say("%s%s", text, ++complaints->count == COMPLAINTS ? " (no more for a while)" : "");
}
