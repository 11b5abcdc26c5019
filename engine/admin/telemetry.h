/* The counters under /weft in DPDK's telemetry, whose threads ask the control thread for them. */
#ifndef WEFT_ADMIN_TELEMETRY_H
#define WEFT_ADMIN_TELEMETRY_H

#include <weft/weft.h>

void telemetry_add(struct weft_engine *engine);
/* Waits for a question that is being answered. */
void telemetry_remove(struct weft_engine *engine);

#endif
