/* The processor's cycle counter, which is cheaper to read than the system's clock. */
#ifndef APPS_PERF_TICKS_H
#define APPS_PERF_TICKS_H

#include <stdint.h>

/** Read CLOCK_MONOTONIC. */
uint64_t monotonic_ns(void);

/** Read the time stamp counter on x86-64, and CLOCK_MONOTONIC elsewhere. */
static inline uint64_t ticks_now(void)
{
#ifdef __x86_64__
	return __builtin_ia32_rdtsc();
#else
	return monotonic_ns();
#endif
}

/** Return the frequency of ticks_now(). The first call takes 10 ms to measure it. */
double ticks_per_ns(void);

#endif
