/* A run of bytes in one buffer or across an iovec, which can be cut and consumed from the front. */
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
	uint32_t head;            /* bytes at `base`: not zero unless `length` is; may exceed it */
	uint32_t length;
};

static inline struct span span_of(void *base, uint32_t length)
{
	return (struct span){.base = base, .head = length, .length = length};
}

/* @p length is the sum of the fragments. */
struct span span_of_iov(const struct iovec *iov, uint32_t length);

static inline bool span_contiguous(const struct span *span)
{
	return span->head >= span->length;
}

/* How many bytes at `base` belong to the span. */
static inline uint32_t span_first(const struct span *span)
{
	return MIN_OF(span->head, span->length);
}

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

/* Most messages are a few words, for which a call to memcpy costs more than the copy. */
static ALWAYS_INLINE void copy_bytes(uint8_t *to, const uint8_t *from, uint32_t length)
{
	if (LIKELY(length >= 8 && length <= 16)) {
		memcpy(to, from, 8);
		memcpy(to + length - 8, from + length - 8, 8);
	} else if (length) {
		memcpy(to, from, length);
	}
}

/* Copy `from.length` bytes, which @p to has room for. The two may overlap. */
void span_copy(struct span to, struct span from);

/* Fill all of @p to. */
static ALWAYS_INLINE void span_write(const struct span *to, const uint8_t *from)
{
	if (LIKELY(span_contiguous(to)))
		copy_bytes(to->base, from, to->length);
	else
		span_copy(*to, span_of((void *)(uintptr_t)from, to->length));
}

/* Read all of @p from. */
static ALWAYS_INLINE void span_read(uint8_t *to, const struct span *from)
{
	if (LIKELY(span_contiguous(from)))
		copy_bytes(to, from->base, from->length);
	else
		span_copy(span_of(to, from->length), *from);
}

#endif
