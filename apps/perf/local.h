/* The second process of --local: a benchmark server that ends with its parent. */
#ifndef APPS_PERF_LOCAL_H
#define APPS_PERF_LOCAL_H

#include "perf/options.h"

#include <sys/types.h>
#include <weft/weft.h>

/* The functions return a negative errno on failure, with a message in @p error. */

struct local_server {
	pid_t pid;
	/* the pipe on which the child reports its address */
	int report_fd;
};

/**
 * Fork the server. Call this before EAL or any thread starts. The child runs on EAL's second core.
 */
int local_start(struct local_server *local, const struct options *options,
                struct weft_error *error);

/** Wait until the server listens, and return its NID and, for tcp, its port. */
int local_await(const struct local_server *local, struct weft_nid *nid, uint32_t *port,
                struct weft_error *error);

/** Stop the server and wait for it. Fails if the server did not exit with status 0. */
int local_stop(const struct local_server *local, struct weft_error *error);

#endif
