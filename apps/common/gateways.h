/* A gateway as a process: its start, its signals and its exit status. */
#ifndef APPS_COMMON_GATEWAYS_H
#define APPS_COMMON_GATEWAYS_H

#include "common/cli.h"

#include <weft/weft.h>

/** Returns zero, or a negative errno that it explains. -EINVAL stands for wrong usage. */
typedef int gateway_serve_fn(void *options, struct weft_error *error);

/** Start EAL and call @p serve, with SIGTERM, SIGINT and SIGUSR1 held. Returns the exit status. */
int gateway_main(struct eal_args eal, gateway_serve_fn *serve, void *options);

/** A signalfd for those signals, or -1. */
int gateway_open_signals(void);

#endif
