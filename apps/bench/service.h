/* The benchmark service: the far end of weft-perf, for many clients at once. */
#ifndef APPS_BENCH_SERVICE_H
#define APPS_BENCH_SERVICE_H

#include <weft/weft.h>

struct bench_service;

/**
 * Take over the event handler of every worker, before any of them is polled.
 * Errors, explained in @p error: -ENOMEM; those of weft_post().
 * Ownership: whatever the result, destroy the engine and then @p created.
 */
int bench_service_create(struct weft_engine *engine, struct bench_service **created,
                         struct weft_error *error);

/** That handler, for one that takes its place to pass events on. @p arg is the service. */
void bench_service_handle(struct weft_worker *worker, const struct weft_event *event, void *arg);

void bench_service_destroy(struct bench_service *service);

#endif
