/* The benchmark service: the server that weft-perf measures against, for many clients at once. */
#ifndef APPS_BENCH_SERVICE_H
#define APPS_BENCH_SERVICE_H

#include <weft/weft.h>

struct bench_service;

/**
 * Start the service and set the event handler of every worker. Call it before any is polled.
 * Errors, with a message in @p error: -ENOMEM; those of weft_post().
 * Ownership: even after an error, destroy the engine and then @p created.
 */
int bench_service_create(struct weft_engine *engine, struct bench_service **created,
                         struct weft_error *error);

/** The service's event handler, with the service as @p arg. Another handler may forward to it. */
void bench_service_handle(struct weft_worker *worker, const struct weft_event *event, void *arg);

/** Free the service, after its engine has been destroyed. Accepts NULL. */
void bench_service_destroy(struct bench_service *service);

#endif
