/* What the gateways share: their signals, and their log. */
#ifndef APPS_COMMON_GATEWAYS_H
#define APPS_COMMON_GATEWAYS_H

#include <weft/weft.h>

/** Keep SIGTERM, SIGINT and SIGUSR1 pending, for this thread and those it starts. */
void gateway_hold_signals(void);

/** A signalfd for those, or -1. */
int gateway_open_signals(void);

/** Says the engine's warnings and errors. */
weft_log_fn gateway_log;

#endif
