#include "bench/server.h"

#include "common/startup.h"
#include "common/text.h"

#include <string.h>

#define DRAIN_MS 2000U

static void close_server(struct server *server)
{
	weft_engine_destroy(server->engine, DRAIN_MS);
	bench_service_destroy(server->service);
}

/* Stands in until the service has given each worker its handler. */
static void ignore_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	(void)worker;
	(void)event;
	(void)arg;
}

int server_open(struct server *server, struct eal_args eal, struct weft_engine_opts opts,
                struct weft_error *error)
{
	opts.on_event = ignore_event;
	int rc = startup_engine(eal, opts, &server->engine, error);

	if (rc < 0)
		return rc;
	rc = bench_service_create(server->engine, &server->service, error);
	if (rc < 0)
		close_server(server);
	return rc;
}

int server_run(struct server *server, struct weft_error *error)
{
	stop_on_signals(server->engine);
	const int rc = weft_engine_run(server->engine, NULL, NULL);

	hold_stop_signals();
	close_server(server);
	if (rc < 0)
		explain(error, rc, "cannot run the workers: %s; check the EAL's core list",
		        strerror(-rc));
	return rc;
}
