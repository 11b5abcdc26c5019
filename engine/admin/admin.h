/* The control socket and telemetry, which WEFT_ENGINE_CONTROL turns on. */
#ifndef WEFT_ADMIN_ADMIN_H
#define WEFT_ADMIN_ADMIN_H

#include <weft/weft.h>

/* Open the control socket and register as a service, before the control thread starts. */
int admin_open(struct weft_engine *engine, struct weft_error *error);
/* Add the engine to DPDK's telemetry, once the control thread runs. */
void admin_publish(struct weft_engine *engine);

#endif
