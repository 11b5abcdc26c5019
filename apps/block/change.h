/*
 * Changes the exports of a running target. One thread makes all changes, and it is no worker: the
 * calls block, and need every worker to be in block_target_serve() or block_target_poll().
 */
#ifndef APPS_BLOCK_CHANGE_H
#define APPS_BLOCK_CHANGE_H

#include "block/target.h"

struct block_change;

/** List the exports, and their sizes unless @p sizes is NULL. They are valid until a change. */
void block_target_list(const struct block_target *target, struct export_specs *specs,
                       uint64_t sizes[WEFT_MAX_EXPORTS]);

/**
 * Do everything that can fail for the target to serve exactly @p wanted, and change nothing that a
 * client sees. An export that keeps its name may get another `allow`, `insecure` or a larger RAM
 * size. On success, pass the change to block_change_commit() or block_change_abandon().
 */
int block_change_prepare(struct block_target *target, const struct export_specs *wanted,
                         struct block_change **prepared, struct weft_error *error);

/**
 * Make the change, and wait for the requests that were admitted under the former settings. Returns
 * -EIO if a removed export could not be synced. The change is complete and freed in either case.
 */
int block_change_commit(struct block_change *change, struct weft_error *error);

void block_change_abandon(struct block_change *change);

/** Extend the file of the export called @p name to @p size, which is more than it has. */
int block_target_grow_file(const struct block_target *target, const char *name, uint64_t size,
                           struct weft_error *error);

#endif
