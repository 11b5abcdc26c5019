/* --plot: the test's figure against message size, as SVG. */
#ifndef APPS_PERF_PLOT_H
#define APPS_PERF_PLOT_H

#include "perf/measure.h"
#include "perf/options.h"

#include <stdint.h>
#include <weft/weft.h>

/** Returns a negative errno on failure, and explains it in @p error. */
int plot_write(const struct options *options, const struct result *results, uint32_t count,
               struct weft_error *error);

#endif
