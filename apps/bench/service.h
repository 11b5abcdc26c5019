/* The benchmark service: the server that weft-perf measures against, for many clients at once. */
#ifndef APPS_BENCH_SERVICE_H
#define APPS_BENCH_SERVICE_H

#include <weft/weft.h>

struct bench_service;

/**
 * Start the service. Call this before any worker is polled.
 * Errors, with a message in @p error: -ENOMEM; those of weft_post().
 * Ownership: even after an error, destroy the engine and then @p created.
 */
int bench_service_create(struct weft_engine *engine, struct bench_service **created,
                         struct weft_error *error);

/** The event handler that every worker must call, with the service as @p arg. */
void bench_service_handle(struct weft_worker *worker, const struct weft_event *event, void *arg);

/** Free the service, after its engine has been destroyed. Accepts NULL. */
void bench_service_destroy(struct bench_service *service);

#endif
