/* EAL starts once in a process, so each test of its start needs a process that has none yet. */
#ifndef WEFT_TESTS_API_FRESH_H
#define WEFT_TESTS_API_FRESH_H

#include "rig.h"

/* Fork, and run @p body inside a rig. Fails unless it returns, having printed nothing. */
void in_fresh_process(void (*body)(const void *arg), const void *arg);

/* The same, for a body in which DPDK is known to print. */
void in_noisy_process(void (*body)(const void *arg), const void *arg);

void fresh_test(void **state);
#define FRESH_TEST(body)                                                                           \
	((struct CMUnitTest){#body, fresh_test, NULL, NULL, &(struct fresh_body){body}})

struct fresh_body {
	void (*run)(const void *arg);
};

/* weft_eal_start() with the words of @p line. */
int start_eal(const char *line, struct weft_error *error);

/* The @p index-th core that the caller may run on, or -1. */
int allowed_core(uint32_t index);

#endif
