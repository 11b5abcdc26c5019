/*
 * A test node for Lustre's lnet_selftest, as both client and server, on every worker of an engine.
 */
#ifndef APPS_SELFTEST_NODE_H
#define APPS_SELFTEST_NODE_H

#include <stdbool.h>
#include <stdint.h>
#include <weft/weft.h>

struct st_node;

/**
 * Start serving. Call this before any worker is polled. A session ends when its console has been
 * silent for @p timeout_s.
 * Errors, with a message in @p error: -ENOMEM; those of weft_region_alloc() and weft_post().
 * Ownership: even after an error, destroy the engine and then @p created.
 */
int st_node_create(struct weft_engine *engine, uint32_t timeout_s, struct st_node **created,
                   struct weft_error *error);

/** Call this for every event. Returns true if the event was for selftest alone. */
bool st_node_handle(struct st_node *node, struct weft_worker *worker,
                    const struct weft_event *event);

/**
 * End the session, drop new requests, and poll the workers for up to @p grace_ms until the RPCs in
 * progress have been answered. Thread: any, once no other thread polls a worker.
 */
void st_node_drain(struct st_node *node, uint32_t grace_ms);

/** Free the node, after its engine has been destroyed. Accepts NULL. */
void st_node_destroy(struct st_node *node);

#endif
