/* Lines for the host's log sink, and explanations for failed calls. */
#ifndef WEFT_BASE_LOG_H
#define WEFT_BASE_LOG_H

#include <stdint.h>

#include <weft/weft.h>

#include "base/compiler.h"

/* One for each thread: peers can provoke most lines, so each thread has an allowance. */
struct log {
	weft_log_fn *sink;
	void *arg;
	uint64_t window_end_ns;
	uint32_t written;
	uint32_t suppressed;
};

PRINTF(4, 5)
void log_line(struct log *log, uint64_t now_ns, enum weft_log_level level, const char *format, ...);

/* Write the explanation unless @p error is NULL. */
PRINTF(2, 3) void error_set(struct weft_error *error, const char *format, ...);

/* `return FAIL(error, -EINVAL, "cause; fix")` */
#define FAIL(error, status, ...) (error_set(error, __VA_ARGS__), (status))

#endif
