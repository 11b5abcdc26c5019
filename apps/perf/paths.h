/* The files that a run will write, checked before it starts and without touching them. */
#ifndef APPS_PERF_PATHS_H
#define APPS_PERF_PATHS_H

#include "perf/options.h"

#include <weft/weft.h>

/** Each must be writable, and must not be --data, standard output or the other one. */
int paths_check(const struct options *options, struct weft_error *error);

/** Explain that the file of @p option cannot be written, and return -@p cause. */
int path_unwritable(const char *option, const char *path, int cause, struct weft_error *error);

#endif
