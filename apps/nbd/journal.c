/* Keeps the gateway's copy of unflushed writes. */
#include "nbd/journal.h"

#include "common/alarm.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define BYTES_PER_CHANGE 2048U
/* A write whose data wraps around the end of the data ring is stored as two changes. */
#define MAX_PARTS 2U

struct change change_part(const struct change *change, uint64_t from, uint64_t to)
{
	struct change part = *change;

	if (part.data != NULL)
		part.data += from - change->offset;
	part.offset = from;
	part.length = (uint32_t)(to - from);
	return part;
}

int journal_init(struct journal *journal, size_t max_bytes)
{
	const size_t max_changes = max_bytes / BYTES_PER_CHANGE;

	*journal = (struct journal){.changes = calloc(max_changes, sizeof(struct change)),
	                            .data = malloc(max_bytes),
	                            .max_changes = max_changes,
	                            .max_bytes = max_bytes};
	return journal->changes != NULL && journal->data != NULL ? 0 : -ENOMEM;
}

void journal_fini(struct journal *journal)
{
	free(journal->changes);
	free(journal->data);
	*journal = (struct journal){0};
}

bool journal_reserve(struct journal *journal, uint32_t bytes)
{
	if (journal->bytes + journal->reserved_bytes + bytes > journal->max_bytes ||
	    journal_count(journal) + journal->reserved_changes + MAX_PARTS > journal->max_changes)
		return false;
	journal->reserved_bytes += bytes;
	journal->reserved_changes += MAX_PARTS;
	return true;
}

void journal_unreserve(struct journal *journal, uint32_t bytes)
{
	journal->reserved_bytes -= bytes;
	journal->reserved_changes -= MAX_PARTS;
}

static void append_part(struct journal *journal, struct change change)
{
	if (change.data != NULL) {
		change.data =
			memcpy(journal->data + journal->next_byte, change.data, change.length);
		journal->bytes += change.length;
		journal->next_byte = (journal->next_byte + change.length) % journal->max_bytes;
	}
	journal->changes[journal->end++ % journal->max_changes] = change;
}

void journal_append(struct journal *journal, struct change change)
{
	const size_t room = journal->max_bytes - journal->next_byte;

	if (journal_count(journal) == 0)
		journal->oldest_ms = clock_ms();
	if (change.data != NULL && change.length > room) {
		const uint64_t cut = change.offset + room;

		append_part(journal, change_part(&change, change.offset, cut));
		change = change_part(&change, cut, change.offset + change.length);
	}
	append_part(journal, change);
}

void journal_trim(struct journal *journal, uint64_t end)
{
	if (end <= journal->first)
		return;
	for (; journal->first < end; journal->first++) {
		const struct change *const change = journal_at(journal, journal->first);

		journal->bytes -= change->data != NULL ? change->length : 0;
	}
	journal->oldest_ms = clock_ms();
	/* Rewind an empty ring, so that frequent flushes keep only its first pages in use. */
	if (journal->bytes == 0)
		journal->next_byte = 0;
}
