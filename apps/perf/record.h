/* A result for programs to read. JSON and CSV have the same fields. */
#ifndef APPS_PERF_RECORD_H
#define APPS_PERF_RECORD_H

#include "perf/measure.h"
#include "perf/options.h"

#include <stdbool.h>
#include <stdint.h>

/* Both write to standard output, and return false on failure. */

/** One object, or an array of them for a sweep. The last one carries @p failure, if any. */
bool record_write_json(const struct options *options, const struct result *results, uint32_t count,
                       const char *failure);

/** A header, and a row for each result. */
bool record_write_csv(const struct options *options, const struct result *results, uint32_t count);

#endif
