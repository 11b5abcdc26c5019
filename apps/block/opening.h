/*
 * An OPEN is answered only when the changes that had come before it have ended, on every worker.
 * They may be a dead gateway's, and must not land on what its successor writes.
 */
#ifndef APPS_BLOCK_OPENING_H
#define APPS_BLOCK_OPENING_H

#include "block/job.h"

/** From when a job can change its export without any more help from its client. */
void opening_note_change(struct job *job);
void opening_end_change(struct job *job);

void opening_begin(struct job *job);

/** Answer those that have waited long enough. Returns whether there were any. */
bool opening_work(struct station *station);

#endif
