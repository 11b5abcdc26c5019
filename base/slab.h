/* A fixed number of equal objects. Memory is touched only as far as they have ever been in use. */
#ifndef WEFT_BASE_SLAB_H
#define WEFT_BASE_SLAB_H

#include <stdbool.h>
#include <stdint.h>

#include "base/compiler.h"

struct slab {
	void *free; /* a free object starts with the next one's address; the rest of it is kept */
	uint8_t *objects;
	uint32_t object_size;
	uint32_t capacity;
	uint32_t touched;
	uint32_t in_use;
};

int slab_init(struct slab *slab, uint32_t capacity, size_t object_size);
void slab_fini(struct slab *slab);

/* An object that was never used, zeroed. */
void *slab_extend(struct slab *slab);

static inline void *slab_at(const struct slab *slab, uint32_t index)
{
	return slab->objects + (size_t)index * slab->object_size;
}

static inline uint32_t slab_index(const struct slab *slab, const void *object)
{
	return (uint32_t)((size_t)((const uint8_t *)object - slab->objects) / slab->object_size);
}

/* Object @p index, free or not; NULL if it was never used. For indices that are not trusted. */
static inline void *slab_find(const struct slab *slab, uint32_t index)
{
	return index < slab->touched ? slab_at(slab, index) : NULL;
}

static inline uint32_t slab_room(const struct slab *slab)
{
	return slab->capacity - slab->in_use;
}

/* NULL when all are in use. */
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
