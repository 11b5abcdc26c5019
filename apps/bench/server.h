/* An engine that runs the benchmark service until a signal stops it. */
#ifndef APPS_BENCH_SERVER_H
#define APPS_BENCH_SERVER_H

#include "bench/service.h"
#include "common/cli.h"

#include <weft/weft.h>

struct server {
	struct weft_engine *engine;
	struct bench_service *service;
};

/**
 * Listen, after startup_eal() and with the stop signals held.
 * Errors, explained in @p error: those of weft_engine_create() and bench_service_create().
 */
int server_open(struct server *server, struct eal_args eal, struct weft_engine_opts opts,
                struct weft_error *error);

/** Serve until SIGTERM or SIGINT, drain, and close. Errors: those of weft_engine_run(). */
int server_run(struct server *server, struct weft_error *error);

#endif
