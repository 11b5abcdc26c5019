/* The messages and items that the host hands in. */
#ifndef WEFT_RPCRDMA_MESSAGE_H
#define WEFT_RPCRDMA_MESSAGE_H

#include "engine/abi/iov.h"
#include "engine/rpcrdma/wire.h"

/* @p span lies in @p copy, so that the caller's array is free again. */
static inline int message_read(const struct iovec *iov, uint32_t count,
                               struct iovec copy[WEFT_RPCRDMA_MAX_IOV], struct span *span)
{
	if (count > WEFT_RPCRDMA_MAX_IOV)
		return -EMSGSIZE;
	if (!iov)
		return -EINVAL;
	memcpy(copy, iov, count * sizeof(*iov));
	return span_from_iov(copy, count, WEFT_RPCRDMA_MAX_MESSAGE, span);
}

/* It is empty, or it lies with its padding between @p from and @p end. */
static inline int item_check(struct weft_rpcrdma_item item, uint32_t from, uint32_t end)
{
	if (item.length > WEFT_MAX_MESSAGE)
		return -EMSGSIZE;
	if (item.length && (item.offset % XDR_UNIT || item.offset < from || item.offset > end ||
	                    xdr_padded(item.length) > end - item.offset))
		return -EINVAL;
	return 0;
}

#endif
