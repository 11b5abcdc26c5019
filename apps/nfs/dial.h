/* Connecting to the TCP server on a client's behalf. */
#ifndef APPS_NFS_DIAL_H
#define APPS_NFS_DIAL_H

#include "common/allow.h"
#include "nfs/url.h"

/**
 * A non-blocking socket that is connecting, or a negative errno. Its port is a privileged one if
 * the process may take those, and the same for @p client each time that it is free.
 */
int dial_server(const struct url *server, const struct client *client);

/** Whether the process may take privileged ports. */
bool dial_is_privileged(const struct url *server);

#endif
