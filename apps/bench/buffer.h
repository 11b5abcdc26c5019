/* The benchmark's payload memory: a pool buffer, a shared region or plain memory (--memory). */
#ifndef APPS_BENCH_BUFFER_H
#define APPS_BENCH_BUFFER_H

#include <stdint.h>
#include <weft/weft.h>

enum buffer_kind {
	BUFFER_POOL, /* a length above WEFT_MAX_MESSAGE gets a region instead */
	BUFFER_REGION,
	BUFFER_PLAIN,
	BUFFER_KINDS,
};

/** The names of enum buffer_kind, ending with NULL. */
extern const char *const buffer_kind_names[];

struct buffer {
	uint8_t *bytes; /* NULL until allocated */
	enum buffer_kind kind;
};

/**
 * Allocate page-aligned memory and write to all of it, unless @p buffer already has some.
 * Errors, explained in @p error: -EAGAIN try again after WEFT_EVENT_CAN_ALLOC; others are final.
 */
int buffer_alloc(struct buffer *buffer, struct weft_engine *engine, struct weft_worker *worker,
                 enum buffer_kind kind, uint64_t length, struct weft_error *error);

/** Free the buffer's memory, if it has any. */
void buffer_free(struct buffer *buffer, struct weft_engine *engine, struct weft_worker *worker);

/** Change every byte, as a sender does that produces a new message. */
void payload_rewrite(uint8_t *bytes, uint64_t length);

/** Load every byte, as a receiver does that uses a message. */
void payload_read(const uint8_t *bytes, uint64_t length);

#endif
