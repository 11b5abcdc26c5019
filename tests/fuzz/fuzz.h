/*
 * Helpers for the libFuzzer targets. An input is a script: its bytes choose a peer's actions, fill
 * in valid messages and then corrupt them. So no target needs a corpus to get past header checks.
 */
#ifndef WEFT_TESTS_FUZZ_H
#define WEFT_TESTS_FUZZ_H

#include "tests/sim/workload.h"

/* Each fuzzer defines fuzz_target. Creating engines is slow, so one open() serves many inputs. */
struct fuzz_target {
	void (*open)(void); /* optional, like close() */
	void (*run)(void);
	void (*close)(void);
};

extern const struct fuzz_target fuzz_target;

/* ---- Reading the input. After its end, every read returns zeros. ---- */

/* Whether any input is left. */
bool feed_has_more(void);
/* Read a little-endian number of @p bytes bytes. */
uint64_t feed_number(uint32_t bytes);
/* Read a number below @p bound. */
uint32_t feed_below(uint32_t bound);
/* True for one in @p count input values, and false once the input has ended. */
bool feed_one_in(uint32_t count);
/* Read a length up to @p most. Short lengths and those near a power of two are favoured. */
uint32_t feed_length(uint32_t most);
/* Copy up to @p most bytes of input, and return how many were copied. */
uint32_t feed_copy(void *to, uint32_t most);
/*
 * As the input directs, overwrite, truncate or extend a message within @p room. Returns its new
 * length.
 */
uint32_t feed_damage(void *bytes, uint32_t length, uint32_t room);

/* ---- Engines ---- */

/* Open a world whose fabric injects no random faults or delays. */
void fuzz_open_world(const struct qp_driver *driver, const char *network);
/* Step the world by 10 us or, if the input says so, by 30 ms so that timers fire. */
void fuzz_step(void);
/* Send the node's events to @p on_event instead of the world's checks. NULL discards them. */
void fuzz_set_handler(const struct node *node, weft_event_fn *on_event);

/* Step the world until the condition holds, and fail if it never does. */
#define FUZZ_UNTIL(condition)                                                                      \
	for (uint32_t steps = 0; !(condition); steps++)                                            \
	fuzz_wait_step(steps, #condition)
void fuzz_wait_step(uint32_t steps, const char *condition);

#endif
