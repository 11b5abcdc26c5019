#include "engine/portals/match.h"

#include <errno.h>
#include <stdlib.h>

#include "engine/peer/peer.h"

int match_table_init(struct match_table *table, uint32_t max_entries)
{
	const uint32_t bits = 33U - (uint32_t)__builtin_clz(MAX_OF(max_entries, 32U) - 1);

	table->shift = 64 - bits;
	table->last_age = 0;
	for (uint32_t portal = 0; portal < WEFT_PORTALS; portal++)
		list_init(&table->wildcards[portal]);
	table->buckets = calloc((size_t)1 << bits, sizeof(struct entry *));
	return table->buckets ? 0 : -ENOMEM;
}

void match_table_fini(struct match_table *table)
{
	free(table->buckets);
}

void match_insert(struct match_table *table, struct entry *entry)
{
	struct entry **bucket = match_bucket(table, entry->portal, entry->match_bits);

	entry->age = ++table->last_age;
	list_init(&entry->chain);
	if (entry->ignore_bits)
		list_append(&table->wildcards[entry->portal], &entry->chain);
	else if (is_ping_address(entry->portal, entry->match_bits))
		return;
	else if (*bucket)
		list_append(&(*bucket)->chain, &entry->chain);
	else
		*bucket = entry;
}

void match_remove(struct match_table *table, struct entry *entry)
{
	struct entry **bucket = match_bucket(table, entry->portal, entry->match_bits);

	if (!entry->ignore_bits && *bucket == entry)
		*bucket = list_linked(&entry->chain)
		                  ? CONTAINER_OF(entry->chain.next, struct entry, chain)
		                  : NULL;
	list_remove(&entry->chain);
	entry->age = 0;
}

COLD bool entry_source_is_same_peer(const struct entry *entry, struct weft_process source)
{
	return peer_has_nid(peer_find(entry->worker, source), entry->source);
}
