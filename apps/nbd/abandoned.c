/* Keeps the ranges of abandoned changes, and derives the RPC conflicts of later calls from them. */
#include "nbd/abandoned.h"

static bool waits_for_all(const struct abandoned *abandoned, uint16_t command, uint16_t flags)
{
	/* A late attempt at a FLUSH with BLOCK_LOSS_SEEN could clear the report of a newer loss. */
	return command == BLOCK_OPEN || (flags & (BLOCK_BACKGROUND | BLOCK_LOSS_SEEN)) ||
	       (command == BLOCK_FLUSH && abandoned->count > 0);
}

struct ordering abandoned_choose(struct abandoned *abandoned, uint16_t command, uint16_t flags,
                                 struct block_range range)
{
	const uint64_t number = ++abandoned->last_number;
	const struct ordering all = {WEFT_CONFLICTS_ALL, 0, number};
	uint64_t key = 0;

	if (waits_for_all(abandoned, command, flags))
		return all;
	for (uint32_t i = 0; i < abandoned->count; i++) {
		const struct abandoned_change *const change = &abandoned->changes[i];

		if (change->range.start >= range.end || range.start >= change->range.end)
			continue;
		if (change->ordering.key == 0 || (key != 0 && key != change->ordering.key))
			return all;
		key = change->ordering.key;
	}
	/* A change always has a key, which also makes its retry wait for its own earlier attempt.
	 */
	if (key == 0 && block_is_change(command))
		key = number;
	return (struct ordering){key != 0 ? WEFT_CONFLICTS_KEY : WEFT_CONFLICTS_NONE, key, number};
}

void abandoned_add(struct abandoned *abandoned, struct block_range range, struct ordering ordering)
{
	/* Replace a full table by one entry for which every call waits. */
	if (abandoned->count == MAX_ABANDONED) {
		abandoned->count = 0;
		range = (struct block_range){0, UINT64_MAX};
		ordering = (struct ordering){.conflicts = WEFT_CONFLICTS_ALL};
	}
	ordering.number = ++abandoned->last_number;
	abandoned->changes[abandoned->count++] = (struct abandoned_change){range, ordering};
}

void abandoned_forget(struct abandoned *abandoned, struct ordering replied)
{
	for (uint32_t i = abandoned->count; i-- > 0;) {
		const struct ordering *const change = &abandoned->changes[i].ordering;

		if (change->number < replied.number &&
		    (replied.conflicts == WEFT_CONFLICTS_ALL ||
		     (replied.key != 0 && replied.key == change->key)))
			abandoned->changes[i] = abandoned->changes[--abandoned->count];
	}
}
