/* Connecting to the TCP server on a client's behalf. */
#ifndef APPS_NFS_DIAL_H
#define APPS_NFS_DIAL_H

#include "nfs/ports.h"
#include "nfs/url.h"

#define DIAL_FIRST_PRIVILEGED_PORT (IPPORT_RESERVED - PORT_COUNT)

/** The first of the PORT_COUNT ports to dial from: privileged ones, if the process may. */
uint16_t dial_first_port(const struct url *server);

/** A non-blocking socket for dial_server(), or a negative errno. */
int dial_open_socket(const struct url *server);

/** Errors: -EADDRINUSE, after which another port may be tried; those of bind(). */
int dial_bind(int fd, const struct url *server, uint32_t port);

/** Start connecting. Returns zero or a negative errno. */
int dial_server(int fd, const struct url *server);

#endif
