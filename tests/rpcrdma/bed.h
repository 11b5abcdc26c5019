/*
 * The test bed that runs the engines: the simulated fabric in bed_sim.c, or a real driver in
 * bed_real.c.
 */
#ifndef WEFT_TESTS_RPCRDMA_BED_H
#define WEFT_TESTS_RPCRDMA_BED_H

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <weft/rpcrdma.h>

#define BED_ENGINES 3U

/* Select the next driver to test. Returns false once every driver has been tested. */
bool bed_next_round(int argc, char **argv);
void bed_open(void);
void bed_close(void);

struct weft_engine *bed_start(uint32_t number, struct weft_engine_opts opts);
void bed_stop(uint32_t number, uint32_t grace_ms);
/* The NID on which engine @p number listens. */
struct weft_nid bed_nid(uint32_t number);

void bed_step(uint32_t steps, const char *condition);
/* Poll for a while, so that something that must not happen has time to show. */
void bed_linger(void);

#define WAIT_FOR(condition)                                                                        \
	for (uint32_t steps = 0; !(condition); steps++)                                            \
	bed_step(steps, #condition)

#endif
