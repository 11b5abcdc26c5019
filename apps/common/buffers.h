/* Accounting for the engine's pool buffers. */
#ifndef APPS_COMMON_BUFFERS_H
#define APPS_COMMON_BUFFERS_H

#include <stdint.h>

/** Returns the size of the buffer that weft_buf_alloc() uses for @p length bytes; 0 for none. */
static inline uint32_t pool_buffer_size(uint32_t length)
{
	uint32_t size = length > 0 ? 4096 : 0;

	/* The pool has buffers of 4 KiB, 64 KiB and 1 MiB. */
	while (size < length)
		size *= 16;
	return size;
}

#endif
