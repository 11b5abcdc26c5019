/*
 * Chooses what each call to the target conflicts with. The target may still be running a change
 * (a write, trim or zero) that the gateway has given up. RPC conflicts go by key and not by range,
 * so each change gets a key of its own, and a later call takes the key of the abandoned change that
 * it overlaps. Calls for other ranges never wait.
 */
#ifndef APPS_NBD_ABANDONED_H
#define APPS_NBD_ABANDONED_H

#include "block/protocol.h"

#define MAX_ABANDONED 64U

/* How one call is ordered. */
struct ordering {
	uint32_t conflicts; /* enum weft_conflicts */
	uint64_t key;       /* zero unless `conflicts` is WEFT_CONFLICTS_KEY */
	uint64_t number;    /* rises with each call that starts and each change that is abandoned */
};

struct abandoned_change {
	struct block_range range;
	struct ordering ordering;
};

/* The abandoned changes that are not known to have ended. It starts as zeros. */
struct abandoned {
	uint64_t last_number;
	uint32_t count;
	struct abandoned_change changes[MAX_ABANDONED];
};

/** Choose the ordering of a call that is about to start. @p flags are those of its request. */
struct ordering abandoned_choose(struct abandoned *abandoned, uint16_t command, uint16_t flags,
                                 struct block_range range);

/** Record a change that has ended without a reply, and may have reached the target. */
void abandoned_add(struct abandoned *abandoned, struct block_range range, struct ordering ordering);

/** The target has replied to a call, so forget the changes that the call had to wait for. */
void abandoned_forget(struct abandoned *abandoned, struct ordering replied);

#endif
