/*
 * What an export's sync thread does. The kernel reports a lost write to only one sync, and another
 * beside it would succeed, so this one thread makes them all. It also changes the write lease.
 */
#ifndef APPS_BLOCK_SYNC_H
#define APPS_BLOCK_SYNC_H

#include "block/thread.h"

/** A job_batch_fn for OPEN, GET_SIZE, FLUSH, and changes with BLOCK_FUA that have been written. */
void sync_serve(struct job_queue *jobs);

#endif
