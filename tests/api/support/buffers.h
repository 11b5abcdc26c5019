/* Test memory of each kind that the API accepts, and data patterns to fill it with. */
#ifndef WEFT_TESTS_API_BUFFERS_H
#define WEFT_TESTS_API_BUFFERS_H

#include "rig.h"

enum memory_kind {
	PLAIN,
	REGION, /* from weft_region_alloc() */
	POOL,
	REGISTERED,
	REGISTERED_SHARED,
	MEMORY_KINDS,
};

#define CANARY 0xc5

/*
 * Allocate zeroed memory. It is valid until the test ends or, for REGION and POOL, until the engine
 * is destroyed.
 */
uint8_t *memory_of(struct node *node, enum memory_kind kind, size_t length);
/* Allocate zeroed heap memory, which is freed when the test ends. */
uint8_t *plain(size_t length);

/* Create a memfd and map it with MAP_SHARED. Both are released when the test ends. */
uint8_t *map_memfd(size_t length, unsigned int flags, int *fd);

/*
 * Fill @p memory with the pattern of @p seed, and return it. No 8-byte word of a pattern recurs at
 * another offset or with another seed, so misplaced or stale data is detected.
 */
void *pattern_fill(void *memory, size_t length, uint32_t seed);
/* Whether @p memory holds what pattern_fill() writes for @p seed. */
bool pattern_holds(const void *memory, size_t length, uint32_t seed);
/* Whether every byte of @p memory equals @p value. */
bool all_bytes_are(const void *memory, size_t length, uint8_t value);

#endif
