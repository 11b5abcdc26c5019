/* Grants, checks and revokes software memory keys. */
#include "mempool/keys.h"

int key_table_init(struct key_table *table, uint32_t slots)
{
	return slab_init(&table->grants, slots, sizeof(struct key_grant));
}

void key_table_fini(struct key_table *table)
{
	slab_fini(&table->grants);
}

bool key_grant(struct key_table *table, const struct span *span, enum key_access access,
               uint64_t *key)
{
	struct key_grant *grant = slab_take(&table->grants);

	if (!grant)
		return false;
	grant->span = *span;
	grant->access = (uint8_t)access;
	grant->spoiled = false;
	*key = (uint64_t)(grant - (struct key_grant *)slab_at(&table->grants, 0)) << 32 |
	       grant->generation;
	return true;
}

struct key_grant *key_find(const struct key_table *table, uint64_t key)
{
	struct key_grant *grant = slab_find(&table->grants, key_slot(key));

	return grant && grant->access && grant->generation == key_generation(key) ? grant : NULL;
}

bool key_reach(const struct key_grant *grant, enum key_access access, uint64_t offset,
               uint32_t length, struct span *part)
{
	if (grant->access != access || offset > grant->span.length ||
	    length > grant->span.length - offset)
		return false;
	*part = span_slice(grant->span, (uint32_t)offset, length);
	return true;
}

void key_revoke(struct key_table *table, struct key_grant *grant)
{
	grant->access = 0;
	grant->generation++;
	slab_give(&table->grants, grant);
}
