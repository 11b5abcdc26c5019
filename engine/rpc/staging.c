/* A cache of staging buffers, with one free list for each size. */
#include "engine/rpc/staging.h"

#include <stdlib.h>
#include <string.h>

#include <weft/rpc.h>

#define SMALLEST        (2 * WEFT_RPC_EAGER_DATA)
#define MAX_USED_BYTES  (128U << 20)
#define MAX_SPARE_BYTES (32U << 20)

_Static_assert(SMALLEST << (STAGING_SIZES - 1) == WEFT_MAX_MESSAGE, "the sizes cover all data");

/* This header overwrites the first bytes of a buffer while it is on a free list. */
struct spare {
	struct list link;
	uint64_t session; /* the last session that used the buffer */
	uint32_t length;  /* bytes that it used; the rest may hold another session's data */
};

static uint32_t size_index(uint32_t length)
{
	uint32_t index = 0;

	while (SMALLEST << index < length)
		index++;
	return index;
}

uint32_t staging_size(uint32_t length)
{
	return SMALLEST << size_index(length);
}

void staging_init(struct staging *staging)
{
	*staging = (struct staging){0};
	for (uint32_t i = 0; i < STAGING_SIZES; i++)
		list_init(&staging->spare[i]);
}

void staging_trim(struct staging *staging)
{
	for (uint32_t i = 0; i < STAGING_SIZES; i++) {
		list_for_each (node, &staging->spare[i])
			free(node);
		list_init(&staging->spare[i]);
	}
	staging->spare_bytes = 0;
}

void *staging_take(struct staging *staging, uint32_t length, uint64_t session)
{
	struct list *const spares = &staging->spare[size_index(length)];
	const uint32_t size = staging_size(length);
	struct spare *buffer;
	bool is_own = false;

	if (staging->used_bytes >= MAX_USED_BYTES)
		return NULL;
	if (list_empty(spares)) {
		buffer = aligned_alloc(CACHE_LINE, size);
		if (!buffer)
			return NULL;
	} else {
		buffer = CONTAINER_OF(spares->prev, struct spare, link);
		is_own = buffer->session == session && buffer->length >= length;
		list_remove(&buffer->link);
		staging->spare_bytes -= size;
	}
	memset(buffer, 0, is_own ? sizeof(*buffer) : length);
	staging->used_bytes += size;
	return buffer;
}

void staging_give(struct staging *staging, void *buffer, uint32_t length, uint64_t session)
{
	struct spare *const spare = buffer;
	const uint32_t size = staging_size(length);

	/* Empty a full cache, so that it adapts when the sizes of the pulls change. */
	if (staging->spare_bytes + size > MAX_SPARE_BYTES)
		staging_trim(staging);
	spare->session = session;
	spare->length = length;
	list_append(&staging->spare[size_index(length)], &spare->link);
	staging->spare_bytes += size;
	staging->used_bytes -= size;
}
