#include "bench/server.h"

#include "common/startup.h"
#include "common/text.h"

#include <string.h>

#define DRAIN_MS          2000U
#define SELFTEST_DRAIN_MS 1000U /* of those */

static void close_server(struct server *server, uint32_t grace_ms)
{
	weft_engine_destroy(server->engine, grace_ms);
	bench_service_destroy(server->service);
	st_node_destroy(server->selftest);
}

/* Stands in until the service has given each worker its handler. */
static void ignore_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	(void)worker;
	(void)event;
	(void)arg;
}

/* Only with selftest, so that a plain benchmark's events take no detour. */
static void share_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	const struct server *const server = arg;

	if (!st_node_handle(server->selftest, worker, event))
		bench_service_handle(worker, event, server->service);
}

static int add_selftest(struct server *server, uint32_t timeout_s, struct weft_error *error)
{
	const int rc = st_node_create(server->engine, timeout_s, &server->selftest, error);
	struct weft_worker *worker;

	if (server->selftest == NULL)
		return rc;
	for (uint32_t i = 0; (worker = weft_engine_worker(server->engine, i)) != NULL; i++)
		weft_worker_set_handler(worker, share_event, server);
	return rc;
}

int server_open(struct server *server, struct eal_args eal, struct weft_engine_opts opts,
                uint32_t selftest_timeout_s, struct weft_error *error)
{
	*server = (struct server){0};
	opts.on_event = ignore_event;
	int rc = startup_engine(eal, opts, &server->engine, error);

	if (rc < 0)
		return rc;
	rc = bench_service_create(server->engine, &server->service, error);
	if (rc == 0 && selftest_timeout_s != 0)
		rc = add_selftest(server, selftest_timeout_s, error);
	if (rc < 0)
		close_server(server, 0);
	return rc;
}

int server_run(struct server *server, struct weft_error *error)
{
	stop_on_signals(server->engine);
	const int rc = weft_engine_run(server->engine, NULL, NULL);

	hold_stop_signals();
	/* An RPC takes several operations, and an engine that drains starts no more. */
	if (server->selftest != NULL)
		st_node_drain(server->selftest, SELFTEST_DRAIN_MS);
	close_server(server, server->selftest != NULL ? DRAIN_MS - SELFTEST_DRAIN_MS : DRAIN_MS);
	if (rc < 0)
		explain(error, rc, "cannot run the workers: %s; check the EAL's core list",
		        strerror(-rc));
	return rc;
}
