/*
 * Software rkeys, for drivers that have no NIC to guard memory. A key is a slot number and that
 * slot's generation, so a revoked key never matches the slot's next buffer.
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

/* A key has its generation in bits 0-31 and its slot in bits 32-47. Drivers may use the rest. */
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
	bool spoiled;        /* a WRITE to it was cancelled part way, so its bytes are undefined */
};

struct key_table {
	struct slab grants;
};

int key_table_init(struct key_table *table, uint32_t slots);
void key_table_fini(struct key_table *table);

/* Create a key for @p span. Returns false if the table is full. */
bool key_grant(struct key_table *table, const struct span *span, enum key_access access,
               uint64_t *key);

/* The grant of @p key, or NULL if the key is revoked or was never issued. */
struct key_grant *key_find(const struct key_table *table, uint64_t key);

/* Check an access against a grant. If it is allowed, set @p part to the memory that it covers. */
bool key_reach(const struct key_grant *grant, enum key_access access, uint64_t offset,
               uint32_t length, struct span *part);

void key_revoke(struct key_table *table, struct key_grant *grant);

#endif
