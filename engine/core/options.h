/* What callers hand in: engine options, and memory. */
#ifndef WEFT_CORE_OPTIONS_H
#define WEFT_CORE_OPTIONS_H

#include <errno.h>

#include <weft/weft.h>

#include "mempool/span.h"

#define LONGEST_PEER_TIMEOUT_MS 3600000U

/* Check the options and fill in every default that needs no EAL and no driver. */
int options_read(const struct weft_engine_opts *given, struct weft_engine_opts *opts,
                 struct weft_error *error);
int options_check_reserved(const struct weft_route *routes, uint32_t route_count,
                           const struct weft_peer *peers, uint32_t peer_count,
                           struct weft_error *error);

int memory_read_iov(const struct iovec *iov, uint32_t count, uint32_t limit, struct span *span);

/* The memory of an operation or an entry, of at most @p limit bytes. */
static inline int memory_read(void *addr, uint64_t length, const struct iovec *iov, uint32_t count,
                              uint32_t limit, struct span *span)
{
	if (UNLIKELY(iov || count))
		return addr || length ? -EINVAL : memory_read_iov(iov, count, limit, span);
	if (UNLIKELY(length > limit))
		return -EMSGSIZE;
	*span = span_of(addr, (uint32_t)length);
	return LIKELY(addr) || !length ? 0 : -EINVAL;
}

#endif
