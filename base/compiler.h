/* Compiler attributes and small macros that C11 lacks. */
#ifndef WEFT_BASE_COMPILER_H
#define WEFT_BASE_COMPILER_H

#include <stddef.h>

#define CACHE_LINE 64

#define LIKELY(condition)   __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define ALWAYS_INLINE       inline __attribute__((always_inline))
#define NOINLINE            __attribute__((noinline))
#define COLD                __attribute__((cold, noinline))
#define PRINTF(text, first) __attribute__((format(printf, text, first)))

/* Use after copying from memory that a peer can change, so the compiler does not read it again. */
#define READ_ONCE_BARRIER() __asm__ volatile("" ::: "memory")

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
/* These three macros evaluate an argument twice. */
#define MIN_OF(a, b)      ((a) < (b) ? (a) : (b))
#define MAX_OF(a, b)      ((a) > (b) ? (a) : (b))
#define ROUND_UP(n, unit) (((n) + (unit)-1) / (unit) * (unit))

#define CONTAINER_OF(pointer, type, member)                                                        \
	((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* 2^64 divided by the golden ratio, for multiplicative hashing. */
#define HASH_MULTIPLIER UINT64_C(0x9e3779b97f4a7c15)

#endif
