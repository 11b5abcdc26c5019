/* Each kind of memory that the API takes, and patterns to put in it. */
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

/* Zeroed, and valid until the test ends or, for REGION and POOL, the engine does. */
uint8_t *memory_of(struct node *node, enum memory_kind kind, size_t length);
uint8_t *plain(size_t length);

/* A MAP_SHARED mapping of a new memfd, both kept until the test ends. */
uint8_t *map_memfd(size_t length, unsigned int flags, int *fd);

/* No eight bytes of a pattern recur, at another offset or under another seed. */
void *pattern_fill(void *memory, size_t length, uint32_t seed);
bool pattern_holds(const void *memory, size_t length, uint32_t seed);
bool all_bytes_are(const void *memory, size_t length, uint8_t value);

#endif
