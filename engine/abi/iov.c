#include "engine/abi/iov.h"

int span_from_iov(const struct iovec *iov, uint32_t count, uint32_t limit, struct span *span)
{
	uint32_t total = 0;

	if (count > WEFT_MAX_IOV)
		return -EMSGSIZE;
	if (!iov)
		return -EINVAL;
	for (uint32_t i = 0; i < count; i++) {
		if (iov[i].iov_len > limit - total)
			return -EMSGSIZE;
		if (!iov[i].iov_base && iov[i].iov_len)
			return -EINVAL;
		total += (uint32_t)iov[i].iov_len;
	}
	*span = span_of_iov(iov, total);
	return 0;
}
