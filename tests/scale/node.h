/*
 * Shared by the processes of the scale benchmark. They read one command per line from standard
 * input.
 */
#ifndef WEFT_TESTS_SCALE_NODE_H
#define WEFT_TESTS_SCALE_NODE_H

#include <stdbool.h>

#include <weft/weft.h>

#define PORTAL   9U
#define MEASURED 1U /* user_data of a timed PUT; its receiver keeps spinning */

/* The NID of peer @p number, on the network given on the command line. The hub is number zero. */
struct weft_nid nid_of(uint32_t number);

/* Create an engine for the benchmark, or exit. */
struct weft_engine *engine_start(struct weft_engine_opts opts);
/* Post a 1 MiB entry that accepts any number of PUTs with these match bits, or abort. */
void post_sink(struct weft_worker *worker, uint64_t bits);

/*
 * Poll the engines until standard input is readable. Spin until *@p busy_until_ns, and sleep when
 * idle after that.
 */
void serve_until_command(struct weft_engine **engines, uint32_t count, uint64_t *busy_until_ns);

/* Run the measuring process; see hub.c. */
int hub_main(bool listens);

#endif
