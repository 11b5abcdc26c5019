/*
 * How two weft nodes end a connection without losing what is on it. A farewell is an empty push
 * with a mark. Its receiver starts no more operations there, and sends the ACK once its own are
 * over.
 */
#ifndef WEFT_CORE_FAREWELL_H
#define WEFT_CORE_FAREWELL_H

#include "engine/core/arrival.h"

/* On an open connection that is leaving. It sets `parting`, and in the end `answered`. */
void farewell_send(struct conn *conn, uint32_t timeout_ms);
/* False if the message is none. */
bool farewell_take(struct arrival *arrival);
/* Whether this side has nothing on it but the engine's own pings and pushes. */
bool conn_is_drained(const struct conn *conn);
/* Whether a router has yet to bring the answer to something that leaves by it. */
bool conn_awaits_router(const struct conn *conn);

#endif
