/*
 * A benchmark of null RPCs between two processes, which null_bench.py runs for weft and libtirpc.
 */
#ifndef WEFT_TESTS_RPCRDMA_NULL_H
#define WEFT_TESTS_RPCRDMA_NULL_H

#include <stdbool.h>
#include <stdint.h>

#define NULL_PROGRAM 100003U
#define NULL_VERSION 3U

struct contender {
	const char *name;
	void (*prepare)(void); /* before the fork; may be NULL */
	void (*serve)(void);   /* never returns */
	void (*connect)(void);
	/* Make @p count calls, with up to @p depth open at once, and check each reply. */
	void (*call)(uint32_t count, uint32_t depth);
};

extern const struct contender weft_contender, tirpc_contender;

/* Ends the process unless @p condition holds. */
void require(bool condition, const char *problem);

#endif
