/*
 * The aliases by which listening peers have dialled this engine. Such a peer knows the engine by
 * that name only, so a worker that dials it must use the same one.
 */
#ifndef WEFT_PEER_ALIAS_H
#define WEFT_PEER_ALIAS_H

#include "engine/peer/conn.h"

/* Record the name of a new connection, if it is an alias and the peer can be dialled. */
void alias_add(struct conn *conn);
/* Forget a connection that has closed. */
void alias_remove(struct conn *conn);
/* The alias that a connection on any worker has toward @p peer, or else @p usual. */
struct weft_nid alias_for(struct weft_engine *engine, struct weft_process peer,
                          struct weft_nid usual);

#endif
