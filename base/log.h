/* Logging to the application's sink, and error messages for failed API calls. */
#ifndef WEFT_BASE_LOG_H
#define WEFT_BASE_LOG_H

#include <stdint.h>

#include <weft/weft.h>

#include "base/compiler.h"

/* A rate-limited log, since peers can provoke most lines. Each thread has its own. */
struct log {
	weft_log_fn *sink;
	void *arg;
	uint64_t window_end_ns;
	uint32_t written;
	uint32_t suppressed;
};

/* Pass a line to the sink, unless the rate limit is reached. Dropped lines are counted. */
PRINTF(4, 5)
void log_line(struct log *log, uint64_t now_ns, enum weft_log_level level, const char *format, ...);

/* Write a message to @p error, unless that is NULL. */
PRINTF(2, 3) void error_set(struct weft_error *error, const char *format, ...);

/* Set the message and yield @p status, as in `return FAIL(error, -EINVAL, "cause; fix")`. */
#define FAIL(error, status, ...) (error_set(error, __VA_ARGS__), (status))

#endif
