/*
 * A router's work: take a whole message into a pool buffer, and send it on with its header
 * untouched. Without a credit or a buffer it stays unread, which holds its sender back.
 */
#ifndef WEFT_CORE_FORWARD_H
#define WEFT_CORE_FORWARD_H

#include "engine/core/arrival.h"

int forward_init(struct weft_worker *worker);
void forward_take(struct arrival *arrival);
/* Buffers may be free again. */
void forward_resume(struct weft_worker *worker);
void forward_drop_waiting(struct conn *conn);
/* Its messages go on without it. */
void forward_forget_conn(struct conn *conn);

#endif
