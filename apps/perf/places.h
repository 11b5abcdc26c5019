/*
 * Where the client's messages lie in memory, each with an operation made ahead of time.
 * There is one place for all messages, one for each in flight (--rewrite), or one for each of
 * a batch (--verify).
 */
#ifndef APPS_PERF_PLACES_H
#define APPS_PERF_PLACES_H

#include "bench/buffer.h"
#include "perf/client.h"
#include "perf/options.h"

#include <stdbool.h>
#include <stdint.h>

struct place {
	struct weft_op op; /* its cookie is the place's index */
	uint32_t length;
	bool lent;
	bool doubtful; /* its operation failed */
};

struct places {
	struct place *at;
	uint32_t count;
	uint32_t fragments;
	uint64_t stride;
	struct buffer memory;
	struct iovec *iov; /* `fragments` for each place */
};

/** Needs an open session. Call places_destroy() whatever the result. */
bool places_create(struct places *places, struct client *client, const struct options *options,
                   uint32_t count, uint32_t size);
void places_destroy(struct places *places, struct client *client);

/** Direct the operations at the client's present area, and forget what became of the last. */
void places_aim(struct places *places, const struct client *client);

/** Make a place's message @p length bytes long, at most the size it was created with. */
void places_set_length(struct places *places, uint32_t index, uint32_t length);

void places_fill(const struct places *places, uint32_t index, uint8_t value);
void places_write(const struct places *places, uint32_t index, const uint8_t *from);
void places_read(const struct places *places, uint32_t index, uint8_t *to);

#endif
