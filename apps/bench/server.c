/* Starts, runs and drains an engine with the benchmark service. weftd and --local both use it. */
#include "bench/server.h"

#include "common/startup.h"
#include "common/text.h"

#include <string.h>

#define DRAIN_MS          2000U
#define SELFTEST_DRAIN_MS 1000U /* the part of DRAIN_MS that selftest gets */
#define EXTRA_DRAIN_MS    500U  /* the part of DRAIN_MS that the extra service gets */

void server_close(struct server *server, uint32_t grace_ms)
{
	weft_engine_destroy(server->engine, grace_ms);
	bench_service_destroy(server->service);
	st_node_destroy(server->selftest);
}

/* Offer an event to selftest first, and then to the benchmark service. */
static void dispatch_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	const struct server *const server = arg;

	if (!st_node_handle(server->selftest, worker, event))
		bench_service_handle(worker, event, server->service);
}

int server_open(struct server *server, struct eal_args eal, struct weft_engine_opts opts,
                uint32_t selftest_timeout_s, struct weft_error *error)
{
	struct weft_worker *worker;

	*server = (struct server){0};
	opts.on_event = dispatch_event;
	opts.event_arg = server;
	int rc = startup_engine(eal, opts, &server->engine, error);

	if (rc < 0)
		return rc;
	rc = bench_service_create(server->engine, &server->service, error);
	if (rc == 0 && selftest_timeout_s != 0)
		rc = st_node_create(server->engine, selftest_timeout_s, &server->selftest, error);
	/* Without selftest, the benchmark's events skip dispatch_event(). */
	for (uint32_t i = 0;
	     server->selftest == NULL && (worker = weft_engine_worker(server->engine, i)) != NULL;
	     i++)
		weft_worker_set_handler(worker, bench_service_handle, server->service);
	if (rc < 0)
		server_close(server, 0);
	return rc;
}

int server_run(struct server *server, struct weft_error *error)
{
	stop_on_signals(server->engine);
	const int rc = weft_engine_run(server->engine, server->extra.serve, server->extra.arg);
	uint32_t grace_ms = DRAIN_MS;

	hold_stop_signals();
	if (server->on_stop != NULL)
		server->on_stop();
	/* Drain the services first: their RPCs need operations, which a draining engine refuses. */
	if (server->extra.drain != NULL) {
		server->extra.drain(server->extra.arg, EXTRA_DRAIN_MS);
		grace_ms -= EXTRA_DRAIN_MS;
	}
	if (server->selftest != NULL) {
		st_node_drain(server->selftest, SELFTEST_DRAIN_MS);
		grace_ms -= SELFTEST_DRAIN_MS;
	}
	server_close(server, grace_ms);
	if (rc < 0)
		explain(error, rc, "cannot run the workers: %s; check the EAL's core list",
		        weft_status_text(rc));
	return rc;
}
