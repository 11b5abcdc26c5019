/* The processes of the scale benchmark. Each takes orders on standard input, a line each. */
#ifndef WEFT_TESTS_SCALE_NODE_H
#define WEFT_TESTS_SCALE_NODE_H

#include <stdbool.h>

#include <weft/weft.h>

#define PORTAL   9U
#define MEASURED 1U /* the user data of a PUT whose receiver is to keep polling */

/* Peer number @p number, on the network of the command line. The hub is number zero. */
struct weft_nid nid_of(uint32_t number);

/* These exit if they fail. */
struct weft_engine *engine_start(struct weft_engine_opts opts);
void post_sink(struct weft_worker *worker, uint64_t bits);

/* Poll these engines, and sleep unless @p busy_until_ns says not to, until there is an order. */
void serve_until_order(struct weft_engine **engines, uint32_t count, uint64_t *busy_until_ns);

/* hub.c */
int hub_main(bool listens);

#endif
