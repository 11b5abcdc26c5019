/*
 * What the libFuzzer targets share. An input is a script: its bytes choose what a peer does, fill
 * in well-formed messages, and then damage them. So no target needs a corpus to get past a header.
 */
#ifndef WEFT_TESTS_FUZZ_H
#define WEFT_TESTS_FUZZ_H

#include "tests/sim/ledger.h"

/* Each target defines it. Engines are slow to make, so one set-up takes many inputs in turn. */
struct fuzz_target {
	void (*open)(void); /* optional, like close() */
	void (*run)(void);
	void (*close)(void);
};

extern const struct fuzz_target fuzz_target;

/* ---- The input. Past its end, it gives zeros. ---- */

bool feed_has_more(void);
uint64_t feed_number(uint32_t bytes);
uint32_t feed_below(uint32_t bound);
/* False on zeros. */
bool feed_one_in(uint32_t count);
/* Mostly short, or next to a power of two. */
uint32_t feed_length(uint32_t most);
/* Up to @p most bytes. Returns how many there were. */
uint32_t feed_copy(void *to, uint32_t most);
/* Now and then change some of @p bytes, or their number. Returns the new length. */
uint32_t feed_damage(void *bytes, uint32_t length, uint32_t room);

/* ---- Engines ---- */

/* A world whose fabric adds no chance of its own. */
void stage_open(const struct qp_driver *driver, const char *network);
/* One step: short, or as the input says, long enough for timers. */
void stage_step(void);
/* Take the node's events away from the world, and pass them to @p on_event unless that is NULL. */
void stage_take_events(const struct node *node, weft_event_fn *on_event);

#define STAGE_UNTIL(condition)                                                                     \
	for (uint32_t steps = 0; !(condition); steps++)                                            \
	stage_wait_step(steps, #condition)
void stage_wait_step(uint32_t steps, const char *condition);

#endif
