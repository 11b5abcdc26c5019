/*
 * The control socket: PID.N.control in the runtime folder. A caller writes one request, shuts its
 * side down, and reads the outcome to the end.
 */
#ifndef WEFT_ADMIN_SOCKET_H
#define WEFT_ADMIN_SOCKET_H

#include <weft/weft.h>

struct admin_socket;

int socket_open(struct weft_engine *engine, struct admin_socket **opened, struct weft_error *error);
/* Once no task is left. @p socket may be NULL. */
void socket_close(struct admin_socket *socket);

#endif
