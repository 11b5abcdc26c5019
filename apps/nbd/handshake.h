/* NBD's fixed newstyle negotiation. */
#ifndef APPS_NBD_HANDSHAKE_H
#define APPS_NBD_HANDSHAKE_H

#include "nbd/request.h"

void handshake_greet(struct connection *connection);

/** Take the client's flags or one option, and leave the answer in the connection. */
enum step handshake_step(struct connection *connection);

#endif
