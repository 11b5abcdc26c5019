/*
 * The ranges that have been written since a lease was taken from a gateway that had not recovered
 * yet. If that gateway comes back, it sends its unflushed writes again around them.
 */
#ifndef APPS_BLOCK_NEWER_H
#define APPS_BLOCK_NEWER_H

#include "block/protocol.h"

#include <pthread.h>
#include <stdatomic.h>

struct newer_writes {
	_Atomic uint64_t lease; /* zero if there is no list, or it has become too long */
	pthread_mutex_t lock;
	struct block_range *ranges; /* in the protocol's byte order */
	uint32_t count;
};

void newer_init(struct newer_writes *newer);
void newer_fini(struct newer_writes *newer);

/** Begin a new list, while nothing writes. Without memory there is none. */
void newer_start(struct newer_writes *newer, uint64_t lease);

/** Thread: any. */
void newer_add(struct newer_writes *newer, uint64_t offset, uint32_t length);

/** Returns the bytes written to @p reply, or -1 if there is no list for @p lease. Thread: any. */
int32_t newer_copy(struct newer_writes *newer, uint64_t lease, void *reply);

#endif
