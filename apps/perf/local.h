/* The second process of --local: a benchmark server that ends with its parent. */
#ifndef APPS_PERF_LOCAL_H
#define APPS_PERF_LOCAL_H

#include "perf/options.h"

#include <sys/types.h>
#include <weft/weft.h>

/* Each call returns a negative errno on failure, and explains it in `error`. */

struct local_server {
	pid_t pid;
	int report_fd;
};

/** Fork, so before EAL or any thread starts. The child takes the second core of the EAL's list. */
int local_start(struct local_server *local, const struct options *options,
                struct weft_error *error);

/** Wait until it listens. Over shared memory, @p port is that of the options. */
int local_await(const struct local_server *local, struct weft_nid *nid, uint32_t *port,
                struct weft_error *error);

/** Stop it and wait for it. It is an error if it did not end cleanly. */
int local_stop(const struct local_server *local, struct weft_error *error);

#endif
