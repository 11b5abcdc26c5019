/*
 * What the journal's changes add up to: for each byte, the newest change to it. The parts do not
 * overlap, so they can be sent in any order, and no older content is ever written again.
 */
#ifndef APPS_NBD_OVERLAY_H
#define APPS_NBD_OVERLAY_H

#include "block/protocol.h"
#include "nbd/journal.h"

struct overlay {
	struct change *parts; /* their data is the journal's */
	size_t count;
};

/**
 * Leave out the ranges @p newer, in the host's byte order, which another gateway has written since.
 * Errors: -ENOMEM. overlay_free() also undoes a failed call.
 */
int overlay_build(struct overlay *overlay, const struct journal *journal,
                  const struct block_range *newer, size_t newer_count);
void overlay_free(struct overlay *overlay);

#endif
