/* An engine that runs the benchmark service, and selftest if asked, until a signal stops it. */
#ifndef APPS_BENCH_SERVER_H
#define APPS_BENCH_SERVER_H

#include "bench/service.h"
#include "common/cli.h"
#include "selftest/node.h"

#include <weft/weft.h>

/* A further service that runs the workers' poll loops itself, such as the block target. */
struct extra_service {
	weft_worker_fn *serve;
	void (*drain)(void *arg, uint32_t grace_ms);
	void *arg;
};

struct server {
	struct weft_engine *engine;
	struct bench_service *service;
	struct st_node *selftest;   /* NULL unless selftest is on */
	struct extra_service extra; /* optional; set it before server_run() */
	void (*on_stop)(void);      /* optional; called after the stop signal, before the drain */
};

/**
 * Create the engine and its services. Call startup_eal() and hold_stop_signals() first. A non-zero
 * @p selftest_timeout_s turns selftest on.
 * Errors, with a message in @p error: those of weft_engine_create() and of the services.
 */
int server_open(struct server *server, struct eal_args eal, struct weft_engine_opts opts,
                uint32_t selftest_timeout_s, struct weft_error *error);

/** Serve until SIGTERM or SIGINT, drain, and close. Errors: those of weft_engine_run(). */
int server_run(struct server *server, struct weft_error *error);

/** Destroy the engine and the services. Needed only if server_run() is not called. */
void server_close(struct server *server, uint32_t grace_ms);

#endif
