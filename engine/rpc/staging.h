/*
 * Staging buffers for weft_request_pull(). A transfer that fails may already have written any
 * bytes to its sink, so the data lands here first and reaches the service only when it is whole.
 *
 * They are private memory. Taken from the pool, they could wait for ever on a service that has
 * given all pool buffers to its pulls.
 */
#ifndef WEFT_RPC_STAGING_H
#define WEFT_RPC_STAGING_H

#include <stdint.h>

#include "base/list.h"

#define STAGING_SIZES 8U /* the powers of two from 8 KiB to WEFT_MAX_MESSAGE */

/* The buffers of one worker. */
struct staging {
	struct list spare[STAGING_SIZES];
	uint32_t spare_bytes;
	uint32_t used_bytes;
};

void staging_init(struct staging *staging);
/* Every buffer must have been given back. */
void staging_fini(struct staging *staging);

/* The size of the buffer that holds @p length bytes. */
uint32_t staging_size(uint32_t length);

/*
 * A peer may report bytes that it has not written, so the buffer holds only zeros and earlier data
 * of the same @p session. Returns NULL if the worker is at its limit or out of memory.
 */
void *staging_take(struct staging *staging, uint32_t length, uint64_t session);
void staging_give(struct staging *staging, void *buffer, uint32_t length, uint64_t session);

#endif
