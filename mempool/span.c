/* The span operations that cross iovec fragments. */
#include "mempool/span.h"

struct span span_of_iov(const struct iovec *iov, uint32_t length)
{
	struct span span = {.rest = iov, .length = length};

	span_skip_fragments(&span, 0);
	return span;
}

void span_skip_fragments(struct span *span, uint32_t bytes)
{
	span->length -= bytes;
	if (span->length == 0)
		return;
	while (bytes >= span->head) {
		bytes -= span->head;
		span->base = span->rest->iov_base;
		span->head = (uint32_t)span->rest->iov_len;
		span->rest++;
	}
	span->base += bytes;
	span->head -= bytes;
}

void span_copy(struct span to, struct span from)
{
	while (from.length) {
		const uint32_t bytes = MIN_OF(to.head, span_first(&from));

		memmove(to.base, from.base, bytes);
		span_advance(&to, bytes);
		span_advance(&from, bytes);
	}
}
