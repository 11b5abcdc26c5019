/*
 * An allocator for a fixed number of equal-sized objects, which touches memory only on first use.
 */
#ifndef WEFT_BASE_SLAB_H
#define WEFT_BASE_SLAB_H

#include <stdbool.h>
#include <stdint.h>

#include "base/compiler.h"

struct slab {
	void *free; /* the free list, which overwrites only an object's first pointer */
	uint8_t *objects;
	uint32_t object_size;
	uint32_t capacity;
	uint32_t touched;
	uint32_t in_use;
};

int slab_init(struct slab *slab, uint32_t capacity, size_t object_size);
void slab_fini(struct slab *slab);

/* Allocate an object that has never been used, zeroed. NULL if there is none. */
void *slab_extend(struct slab *slab);

static inline void *slab_at(const struct slab *slab, uint32_t index)
{
	return slab->objects + (size_t)index * slab->object_size;
}

static inline uint32_t slab_index(const struct slab *slab, const void *object)
{
	return (uint32_t)((size_t)((const uint8_t *)object - slab->objects) / slab->object_size);
}

/* Look up an untrusted @p index. Returns its object, free or not, or NULL if it was never used. */
static inline void *slab_find(const struct slab *slab, uint32_t index)
{
	return index < slab->touched ? slab_at(slab, index) : NULL;
}

static inline uint32_t slab_room(const struct slab *slab)
{
	return slab->capacity - slab->in_use;
}

/* Allocate an object, or return NULL if all are in use. */
static inline void *slab_take(struct slab *slab)
{
	void *object = slab->free;

	if (UNLIKELY(!object))
		return slab_extend(slab);
	__builtin_memcpy(&slab->free, object, sizeof(slab->free));
	slab->in_use++;
	return object;
}

static inline void slab_give(struct slab *slab, void *object)
{
	__builtin_memcpy(object, &slab->free, sizeof(slab->free));
	slab->free = object;
	slab->in_use--;
}

#endif
