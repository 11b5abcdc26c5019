/* The storage target: serves exports by block/protocol.h. Errors are explained in `error`. */
#ifndef APPS_BLOCK_TARGET_H
#define APPS_BLOCK_TARGET_H

#include "block/spec.h"

struct block_target;

/**
 * Open and lock the files. This may wait for a predecessor, so it comes before the engine listens.
 * Ownership: @p specs outlives the target, which is to be destroyed after a failure too.
 */
int block_target_create(const struct export_specs *specs, struct block_target **created,
                        struct weft_error *error);

/** Make the RAM exports and offer the service on every worker, with the stop signals held. */
int block_target_attach(struct block_target *target, struct weft_engine *engine,
                        struct weft_error *error);

/** What a worker does between two polls. Returns false only if all that is left waits for one. */
bool block_target_turn(struct block_target *target, const struct weft_worker *worker);

/** The body for weft_engine_run(), whose argument is the target. */
int block_target_serve(struct weft_worker *worker, void *arg);

/**
 * Between running and destroying the engine: give requests @p grace_ms to end, wait for
 * as long as the kernel uses their buffers, and sync the exports. The argument is the target.
 */
void block_target_drain(void *arg, uint32_t grace_ms);

/** After the drain. Errors: -EIO its sync has failed. */
int block_target_status(const struct block_target *target, struct weft_error *error);

/** After the engine. @p target may be NULL. */
void block_target_destroy(struct block_target *target);

#endif
