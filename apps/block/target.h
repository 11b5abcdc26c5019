/* The block target: serves weftd's exports with the protocol of block/protocol.h. */
#ifndef APPS_BLOCK_TARGET_H
#define APPS_BLOCK_TARGET_H

#include "block/spec.h"

struct block_target;

/**
 * Open and lock the exported files. This may wait for an exiting target to release them, so call it
 * before the engine listens. Destroy the target even if this fails.
 */
int block_target_create(const struct export_specs *specs, struct block_target **created,
                        struct weft_error *error);

/**
 * Allocate the RAM exports, and if there are exports, open the service on all workers. Block
 * SIGTERM and SIGINT first. The engine must have the pool that export_specs_need_private_pool()
 * asks for.
 */
int block_target_attach(struct block_target *target, struct weft_engine *engine,
                        struct weft_error *error);

/** Advance the worker's pending requests, between two polls. Returns whether it did any work. */
bool block_target_turn(struct block_target *target, const struct weft_worker *weft_worker);

/** A worker's main loop, for weft_engine_run(). @p arg is the target. */
int block_target_serve(struct weft_worker *weft_worker, void *arg);

/** Poll every worker once, after weft_engine_run() has returned. Returns whether any had work. */
bool block_target_poll(struct block_target *target);

/** Take no further request. Call it after weft_engine_run(). */
void block_target_refuse_requests(struct block_target *target);

/**
 * Give requests @p grace_ms to complete, wait for I/O that the kernel still has, and sync the
 * exports. Call it after weft_engine_run() and before weft_engine_destroy(). @p arg is the target.
 */
void block_target_drain(void *arg, uint32_t grace_ms);

/** Returns -EIO if the final sync in block_target_drain() failed, and otherwise zero. */
int block_target_status(const struct block_target *target, struct weft_error *error);

/** Free the target, after the engine has been destroyed. @p target may be NULL. */
void block_target_destroy(struct block_target *target);

#endif
