/*
 * Keys for drivers that guard memory in software, as a NIC does in hardware. A key is a slot and
 * that slot's generation, so a revoked key never opens the memory that is exposed next.
 */
#ifndef WEFT_MEMPOOL_KEYS_H
#define WEFT_MEMPOOL_KEYS_H

#include "base/slab.h"
#include "mempool/span.h"

enum key_access {
	KEY_READ = 1,
	KEY_WRITE = 2,
};

#define KEY_MAX_SLOTS 65536U

/* The slot is in bits 32 to 47 and the generation below. The top 16 bits are the driver's. */
static inline uint32_t key_slot(uint64_t key)
{
	return (uint32_t)(key >> 32) % KEY_MAX_SLOTS;
}

static inline uint32_t key_generation(uint64_t key)
{
	return (uint32_t)key;
}

struct key_grant {
	struct span span;
	uint32_t generation; /* starts at zero, and rises by one with each revocation */
	uint8_t access;      /* zero while the slot is free */
	bool spoiled;        /* a write into it was withdrawn part way */
};

struct key_table {
	struct slab grants;
};

int key_table_init(struct key_table *table, uint32_t slots);
void key_table_fini(struct key_table *table);

/* False when every slot is taken. */
bool key_grant(struct key_table *table, const struct span *span, enum key_access access,
               uint64_t *key);

/* NULL if @p key is stale or was never given out. */
struct key_grant *key_find(const struct key_table *table, uint64_t key);

/* Whether the grant allows this access; if so, @p part is the memory that it reaches. */
bool key_reach(const struct key_grant *grant, enum key_access access, uint64_t offset,
               uint32_t length, struct span *part);

void key_revoke(struct key_table *table, struct key_grant *grant);

#endif
