/* A span is a range of bytes in one buffer or across an iovec. It can be sliced and consumed. */
#ifndef WEFT_MEMPOOL_SPAN_H
#define WEFT_MEMPOOL_SPAN_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/uio.h>

#include "base/compiler.h"

struct span {
	uint8_t *base;
	const struct iovec *rest; /* the fragments after the one at `base` */
	uint32_t head;            /* size of the fragment at `base`; may exceed `length` */
	uint32_t length;
};

static inline struct span span_of(void *base, uint32_t length)
{
	return (struct span){.base = base, .head = length, .length = length};
}

/* A span over @p iov, whose fragments add up to @p length bytes. */
struct span span_of_iov(const struct iovec *iov, uint32_t length);

static inline bool span_contiguous(const struct span *span)
{
	return span->head >= span->length;
}

/* The length of the span's first contiguous piece. */
static inline uint32_t span_first(const struct span *span)
{
	return MIN_OF(span->head, span->length);
}

/* The slow part of span_advance(), which drops @p bytes from the front of a span. */
void span_skip_fragments(struct span *span, uint32_t bytes);

static inline void span_advance(struct span *span, uint32_t bytes)
{
	if (LIKELY(bytes < span->head)) {
		span->base += bytes;
		span->head -= bytes;
		span->length -= bytes;
	} else {
		span_skip_fragments(span, bytes);
	}
}

static inline struct span span_slice(struct span span, uint32_t offset, uint32_t length)
{
	span.length = offset + length;
	span_advance(&span, offset);
	return span;
}

/* memcpy(), with 8 to 16 bytes inlined: for such short messages the call costs the most. */
static ALWAYS_INLINE void copy_bytes(uint8_t *to, const uint8_t *from, uint32_t length)
{
	if (LIKELY(length >= 8 && length <= 16)) {
		memcpy(to, from, 8);
		memcpy(to + length - 8, from + length - 8, 8);
	} else if (length) {
		memcpy(to, from, length);
	}
}

/* Copy all of @p from to the start of @p to, which is long enough. The two may overlap. */
void span_copy(struct span to, struct span from);

/* Fill all of @p to from a flat buffer. */
static ALWAYS_INLINE void span_write(const struct span *to, const uint8_t *from)
{
	if (LIKELY(span_contiguous(to)))
		copy_bytes(to->base, from, to->length);
	else
		span_copy(*to, span_of((void *)(uintptr_t)from, to->length));
}

/* Copy all of @p from to a flat buffer. */
static ALWAYS_INLINE void span_read(uint8_t *to, const struct span *from)
{
	if (LIKELY(span_contiguous(from)))
		copy_bytes(to, from->base, from->length);
	else
		span_copy(span_of(to, from->length), *from);
}

#endif
