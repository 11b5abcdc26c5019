/* Listening for clients, and deciding which of them get a session. */
#ifndef APPS_NFS_DOOR_H
#define APPS_NFS_DOOR_H

#include "nfs/gateway.h"

int door_open(struct gateway *gateway, struct weft_error *error);

/** Take one client from the TCP listener. */
void door_accept_tcp(struct loop *loop);

#endif
