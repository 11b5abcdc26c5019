/*
 * Staging buffers for weft_request_pull(). A transfer that fails may already have written to its
 * sink, so the data is received here, and copied to the service's buffer only after success.
 *
 * The buffers come from the heap. If they came from the pool, pulls could deadlock with a service
 * that has taken every pool buffer as a sink.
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
/* Free all buffers that are not in use. */
void staging_trim(struct staging *staging);

/* The size of the buffer that holds @p length bytes. */
uint32_t staging_size(uint32_t length);

/*
 * Take a buffer for @p length bytes. A peer may report bytes that it has not written, so the buffer
 * holds only zeros or earlier data of the same @p session. Returns NULL if the worker is at its
 * limit or out of memory.
 */
void *staging_take(struct staging *staging, uint32_t length, uint64_t session);
/* Return a buffer, with the @p length and @p session that it was taken for. */
void staging_give(struct staging *staging, void *buffer, uint32_t length, uint64_t session);

#endif
