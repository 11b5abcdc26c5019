/* Payload memory, of each kind that weft tells apart. */
#ifndef APPS_BENCH_BUFFER_H
#define APPS_BENCH_BUFFER_H

#include <stdint.h>
#include <weft/weft.h>

enum buffer_kind {
	BUFFER_POOL, /* becomes a region where it is too long for the pool */
	BUFFER_REGION,
	BUFFER_PLAIN,
	BUFFER_KINDS,
};

/** By enum buffer_kind, ending with NULL. */
extern const char *const buffer_kind_names[];

struct buffer {
	uint8_t *bytes; /* NULL while there is none */
	enum buffer_kind kind;
};

/**
 * Allocate page-aligned memory and write to all of it, unless @p buffer already has some.
 * Errors, explained in @p error: -EAGAIN try again after WEFT_EVENT_CAN_ALLOC; others are final.
 */
int buffer_alloc(struct buffer *buffer, struct weft_engine *engine, struct weft_worker *worker,
                 enum buffer_kind kind, uint64_t length, struct weft_error *error);

/** Does nothing to a buffer without memory. */
void buffer_free(struct buffer *buffer, struct weft_engine *engine, struct weft_worker *worker);

#endif
