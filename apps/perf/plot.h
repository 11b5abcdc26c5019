/* --plot: the test's figure against message size, as SVG. */
#ifndef APPS_PERF_PLOT_H
#define APPS_PERF_PLOT_H

#include "perf/measure.h"
#include "perf/options.h"

#include <stdint.h>
#include <weft/weft.h>

/* Both return a negative errno on failure, and explain it in `error`. */

/** Find out before a long sweep that its plot has nowhere to go. @p path may be NULL. */
int plot_check_path(const char *path, struct weft_error *error);

int plot_write(const struct options *options, const struct result *results, uint32_t count,
               struct weft_error *error);

#endif
