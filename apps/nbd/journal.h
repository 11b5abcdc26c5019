/*
 * The journal is a copy of the changes (writes, trims and zeroes) that the target has acknowledged
 * and no flush has covered yet. They are resent if the target may have lost them.
 */
#ifndef APPS_NBD_JOURNAL_H
#define APPS_NBD_JOURNAL_H

#include "block/protocol.h"

#include <stddef.h>

struct change {
	const uint8_t *data; /* NULL for TRIM and ZERO */
	uint64_t offset;
	uint32_t length;
	uint16_t command; /* enum block_command */
	uint16_t flags;
};

/** Returns the part of @p change that covers the export offsets [from, to). */
struct change change_part(const struct change *change, uint64_t from, uint64_t to);

/* Two ring buffers, oldest first: one of changes, and one of their data. */
struct journal {
	struct change *changes;
	uint8_t *data;
	size_t max_changes;
	size_t max_bytes;
	uint64_t first; /* the journal holds the changes with sequence numbers [first, end) */
	uint64_t end;
	size_t bytes;
	size_t next_byte;
	size_t reserved_changes;
	size_t reserved_bytes;
	uint64_t oldest_ms; /* when the journal last became non-empty, or was trimmed */
};

/** Allocate the rings. Returns zero or -ENOMEM; call journal_fini() in both cases. */
int journal_init(struct journal *journal, size_t max_bytes);
void journal_fini(struct journal *journal);

/** Reserve space for a change with @p bytes of data. Returns false if the journal is full. */
bool journal_reserve(struct journal *journal, uint32_t bytes);
void journal_unreserve(struct journal *journal, uint32_t bytes);

/** Copy a change into the journal. Call it right after journal_unreserve() for that change. */
void journal_append(struct journal *journal, struct change change);

/** Drop the changes before sequence number @p end, which a flush has made durable. */
void journal_trim(struct journal *journal, uint64_t end);

static inline const struct change *journal_at(const struct journal *journal, uint64_t number)
{
	return &journal->changes[number % journal->max_changes];
}

static inline uint64_t journal_count(const struct journal *journal)
{
	return journal->end - journal->first;
}

static inline bool journal_is_half_full(const struct journal *journal)
{
	return journal->bytes >= journal->max_bytes / 2 ||
	       journal_count(journal) >= journal->max_changes / 2;
}

/*
 * What to resend from a journal: for each byte, only the newest change to it. The parts do not
 * overlap, so they can be sent in any order.
 */
struct replay {
	struct change *parts; /* their data points into the journal */
	size_t count;
};

/**
 * Build the replay of @p journal, leaving out the @p overwritten ranges (in host byte order) that
 * another gateway has written since. Returns zero or -ENOMEM; call replay_free() in both cases.
 */
int replay_build(struct replay *replay, const struct journal *journal,
                 const struct block_range *overwritten, size_t overwritten_count);
void replay_free(struct replay *replay);

#endif
