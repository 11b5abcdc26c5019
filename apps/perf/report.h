/* Results on standard output, as text, JSON or CSV. */
#ifndef APPS_PERF_REPORT_H
#define APPS_PERF_REPORT_H

#include "perf/measure.h"
#include "perf/options.h"

#include <stdbool.h>
#include <stdint.h>

/** Called as each result comes in. A sweep shows it at once: as a row, or on standard error. */
void report_progress(const struct options *options, const struct result *result, uint32_t index);

/** Write the rest; @p failure is why the run failed, or NULL. Returns false if any of it was lost.
 */
bool report_finish(const struct options *options, const struct result *results, uint32_t count,
                   const char *failure);

#endif
