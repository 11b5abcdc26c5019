/* The admin service, which WEFT_ENGINE_CONTROL turns on: the control socket and DPDK telemetry. */
#ifndef WEFT_ADMIN_ADMIN_H
#define WEFT_ADMIN_ADMIN_H

#include <weft/weft.h>

/* Register the service and open the control socket. Call this before the control thread starts. */
int admin_open(struct weft_engine *engine, struct weft_error *error);

struct admin_socket;

/* Listen for weftctl in the runtime folder. Even after a failure, socket_close() must follow. */
int socket_open(struct weft_engine *engine, struct admin_socket **opened, struct weft_error *error);
/* Close the socket and its connections, none of which may have a request running. Accepts NULL. */
void socket_close(struct admin_socket *socket);

/* Publish the engine's counters in DPDK telemetry. The control thread must be running. */
void telemetry_add(struct weft_engine *engine);
/* Withdraw the engine from telemetry, after waiting for any query that is in progress. */
void telemetry_remove(struct weft_engine *engine);

#endif
