/* An engine that runs the benchmark service, and selftest if asked, until a signal stops it. */
#ifndef APPS_BENCH_SERVER_H
#define APPS_BENCH_SERVER_H

#include "bench/service.h"
#include "common/cli.h"
#include "selftest/node.h"

#include <weft/weft.h>

/* A further service, which needs a loop of its own. */
struct server_guest {
	weft_worker_fn *serve;
	void (*drain)(void *arg, uint32_t grace_ms);
	void *arg;
};

struct server {
	struct weft_engine *engine;
	struct bench_service *service;
	struct st_node *selftest;  /* or NULL */
	struct server_guest guest; /* these two may be set before server_run() */
	void (*on_stop)(void);     /* before it drains */
};

/**
 * Listen, after startup_eal() and with the stop signals held. Selftest is on unless its
 * sessions' timeout is zero.
 * Errors, explained in @p error: those of weft_engine_create() and of creating the services.
 */
int server_open(struct server *server, struct eal_args eal, struct weft_engine_opts opts,
                uint32_t selftest_timeout_s, struct weft_error *error);

/** Serve until SIGTERM or SIGINT, drain, and close. Errors: those of weft_engine_run(). */
int server_run(struct server *server, struct weft_error *error);

/** Close a server that will not run. */
void server_close(struct server *server, uint32_t grace_ms);

#endif
