/* Exports in memory: a region that the fabric reads in place, and a map of its holes. */
#ifndef APPS_BLOCK_RAM_H
#define APPS_BLOCK_RAM_H

#include "block/job.h"

/** Errors are explained in @p error. The caller frees `written`; the region is the engine's. */
int ram_open(struct block_export *export, struct weft_engine *engine, struct weft_error *error);

/** Reply to an OPEN or a GET_SIZE. */
void ram_describe(struct job *job);

/** Take a request that has been checked. */
void ram_serve(struct station *station, struct block_export *export, struct weft_request *request,
               const struct block_request *asked);

/** Zero one slice. Returns whether there was any to do. */
bool ram_work(struct station *station);

#endif
