/* What WEFT_ENGINE_CONTROL turns on, as the engine sees it. All of it runs on the control thread.
 */
#ifndef WEFT_ADMIN_ADMIN_H
#define WEFT_ADMIN_ADMIN_H

#include <weft/weft.h>

/* In the order of an engine's life. But for the first, each does nothing without the flag. */
int admin_open(struct weft_engine *engine, struct weft_error *error);
/* To DPDK's telemetry, while the control thread runs. */
void admin_publish(struct weft_engine *engine);
/* Every worker has followed a change. */
void admin_changed(struct weft_engine *engine);
/* From the destroying thread: refuse all requests, and leave the runtime folder and telemetry. */
void admin_close(struct weft_engine *engine);
void admin_free(struct weft_engine *engine);

#endif
