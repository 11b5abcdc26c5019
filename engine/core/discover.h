/* Asking a peer who it is: a ping, and then a push that says the same of this engine. */
#ifndef WEFT_CORE_DISCOVER_H
#define WEFT_CORE_DISCOVER_H

#include "engine/core/path.h"

/* On a connection that has just opened. If it returns true, path_conn_ready() follows. */
bool discover_conn(struct conn *conn);
void discover_conn_closing(struct conn *conn);
/* Repeat discovery on an open connection to a privileged listener, if the path has one. */
void discover_again(struct path *path);
/* By way of the peer's home, before this worker dials it. On true, path_scouted() follows. */
bool discover_scout(struct path *path);
/* Before each operation to a peer behind a router. It may set `meeting_first`. */
void discover_afar(struct path *path);
/* While operations wait for `meeting_first`: ping again if it is time. */
void discover_afar_again(struct path *path);
/* Ping a gateway that can be reached, to see whether it still routes. */
void discover_check(struct path *gateway);
/* Ping a peer that is connected, only to hear from it. `probing` is set until that has ended. */
bool discover_probe(struct path *path);
/* Push the NIDs, if they or their status have changed since the last push on this connection. */
void discover_announce(struct conn *conn);
/* The same after a change of NIDs, if the peer is behind a router and has been met. */
void discover_announce_afar(struct path *path);

#endif
