/* What an export's space thread does: it finds the holes of a file, and discards on a device. */
#ifndef APPS_BLOCK_SPACE_H
#define APPS_BLOCK_SPACE_H

#include "block/thread.h"

/** A job_batch_fn for EXTENTS on a file, and TRIM on a device. */
void space_serve(struct job_queue *jobs);

#endif
