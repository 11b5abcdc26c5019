/*
 * An OPEN is answered only when the changes that had come before it have ended, on every worker.
 * They may be a dead gateway's, and must not land on what its successor writes.
 */
#ifndef APPS_BLOCK_OPENING_H
#define APPS_BLOCK_OPENING_H

#include "block/job.h"

/**
 * Call when a job can change its export without any more help from its client. Returns false if
 * its handle may not write now.
 */
bool opening_begin_change(struct job *job);
/** May be repeated, and does nothing for other jobs. */
void opening_end_change(struct job *job);

/** Thread: any. Once `write_handle` is NO_HANDLE, no change follows a result of false. */
bool opening_has_changes(const struct block_export *export);

/** Call the job's `next` function when the earlier changes have ended. */
void opening_begin(struct job *job);

/** Continue those that have waited long enough. Returns whether there were any. */
bool opening_work(struct station *station);

#endif
