/* weft-perf's output: a text table, JSON or CSV on standard output, and an SVG plot. */
#ifndef APPS_PERF_REPORT_H
#define APPS_PERF_REPORT_H

#include "perf/measure.h"

#define DESCRIPTION_TEXT 512U /* the buffer size for the describe_*() functions */

/** Report result number @p index at once: as a row of the table, or as progress with --all. */
void report_progress(const struct options *options, const struct result *result, uint32_t index);

/**
 * Write the JSON or CSV, and flush. @p failure is the run's error message, or NULL.
 * Returns false if any output could not be written.
 */
bool report_finish(const struct options *options, const struct result *results, uint32_t count,
                   const char *failure);

/** Write the --plot file. Returns a negative errno on failure, with a message in @p error. */
int plot_write(const struct options *options, const struct result *results, uint32_t count,
               struct weft_error *error);

/** Name the networks that carried the traffic, as in "shm", "tcp+tcp1" or "o2ib via tcp". */
const char *describe_transport(const struct result *result, char text[DESCRIPTION_TEXT]);

/** Name the test, as in "PUT latency over shm". */
const char *describe_test(const struct options *options, const struct result *result,
                          char text[DESCRIPTION_TEXT]);

/** List the settings, as in "new bytes, depth 1, cores 0 and 1, adaptive wait, ...". */
const char *describe_setting(const struct options *options, const struct result *result,
                             char text[DESCRIPTION_TEXT]);

#endif
