/* Where the tests' engines run: bed_sim.c on the simulated fabric, bed_real.c on a real driver. */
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

/* Call before each run of a group. False once every subject has had its turn. */
bool bed_next_round(int argc, char **argv);
void bed_open(void);
void bed_close(void);

struct weft_engine *bed_start(uint32_t number, struct weft_engine_opts opts);
void bed_stop(uint32_t number, uint32_t grace_ms);
/* An address for that engine to listen on. */
struct weft_nid bed_nid(uint32_t number);

void bed_step(uint32_t steps, const char *condition);
/* Give what must not happen its chance. */
void bed_linger(void);

#define WAIT_FOR(condition)                                                                        \
	for (uint32_t steps = 0; !(condition); steps++)                                            \
	bed_step(steps, #condition)

#endif
