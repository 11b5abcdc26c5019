/*
 * A copy of the changes that the target has answered and no flush has covered yet, oldest first.
 * They are sent again if the target cannot prove that it still has them.
 */
#ifndef APPS_NBD_JOURNAL_H
#define APPS_NBD_JOURNAL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct change {
	const uint8_t *data; /* NULL for TRIM and ZERO */
	uint64_t offset;
	uint32_t length;
	uint16_t command; /* enum block_command */
	uint16_t flags;
};

/** The bytes of @p change from @p from up to @p to, which are offsets in the export. */
struct change change_part(const struct change *change, uint64_t from, uint64_t to);

/* Two rings: one of changes, and one of their data. */
struct journal {
	struct change *changes;
	uint8_t *data;
	size_t max_changes;
	size_t max_bytes;
	uint64_t first; /* changes are numbered from the start, and these two never fall */
	uint64_t end;
	size_t bytes;
	size_t next_byte;
	size_t reserved_changes;
	size_t reserved_bytes;
	uint64_t oldest_ms; /* since when it has waited for a flush */
};

/** Errors: -ENOMEM. journal_fini() also undoes a failed call. */
int journal_init(struct journal *journal, size_t max_bytes);
void journal_fini(struct journal *journal);

/** Make sure of room for a change with @p bytes of data. Returns false if there is none now. */
bool journal_reserve(struct journal *journal, uint32_t bytes);
void journal_unreserve(struct journal *journal, uint32_t bytes);

/** Copy a change into room that has just been unreserved. */
void journal_append(struct journal *journal, struct change change);

/** Forget the changes before number @p end, which are durable. */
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

#endif
