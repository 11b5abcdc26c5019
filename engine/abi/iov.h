/* Checking the memory that a caller describes, as one buffer or as an iovec. */
#ifndef WEFT_ABI_IOV_H
#define WEFT_ABI_IOV_H

#include <errno.h>

#include <weft/weft.h>

#include "mempool/span.h"

int span_from_iov(const struct iovec *iov, uint32_t count, uint32_t limit, struct span *span);

/* Fill @p span from either a buffer or an iovec. Returns -EMSGSIZE above @p limit bytes. */
static inline int span_from_args(void *addr, uint64_t length, const struct iovec *iov,
                                 uint32_t count, uint32_t limit, struct span *span)
{
	if (UNLIKELY(iov || count))
		return addr || length ? -EINVAL : span_from_iov(iov, count, limit, span);
	if (UNLIKELY(length > limit))
		return -EMSGSIZE;
	/* gcc would build a whole struct on the stack, and stall on reading it back. */
	span->base = addr;
	span->rest = NULL;
	span->head = span->length = (uint32_t)length;
	return LIKELY(addr) || !length ? 0 : -EINVAL;
}

#endif
