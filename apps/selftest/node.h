/* A test node of lnet_selftest, in both roles, on every worker of an engine. */
#ifndef APPS_SELFTEST_NODE_H
#define APPS_SELFTEST_NODE_H

#include <stdbool.h>
#include <stdint.h>
#include <weft/weft.h>

struct st_node;

/**
 * Start serving, before any worker is polled. A session ends after @p timeout_s of silence.
 * Errors, explained in @p error: -ENOMEM; those of weft_region_alloc() and weft_post().
 * Ownership: whatever the result, destroy the engine and then @p created.
 */
int st_node_create(struct weft_engine *engine, uint32_t timeout_s, struct st_node **created,
                   struct weft_error *error);

/** Show it every event. Returns true if the event concerns nobody else. */
bool st_node_handle(struct st_node *node, struct weft_worker *worker,
                    const struct weft_event *event);

/**
 * End the session, take no more requests, and poll the workers for up to @p grace_ms, until the
 * RPCs under way have their replies. Thread: any, once no other polls a worker.
 */
void st_node_drain(struct st_node *node, uint32_t grace_ms);

/** @p node may be NULL. */
void st_node_destroy(struct st_node *node);

#endif
