/* The slow paths of the slab allocator. */
#include "base/slab.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

int slab_init(struct slab *slab, uint32_t capacity, size_t object_size)
{
	const size_t bytes = ROUND_UP(capacity * object_size, CACHE_LINE);

	*slab = (struct slab){.object_size = (uint32_t)object_size,
	                      .objects = aligned_alloc(CACHE_LINE, bytes)};
	if (!slab->objects)
		return -ENOMEM;
	slab->capacity = capacity;
	return 0;
}

void slab_fini(struct slab *slab)
{
	free(slab->objects);
	*slab = (struct slab){0};
}

COLD void *slab_extend(struct slab *slab)
{
	if (slab->touched == slab->capacity)
		return NULL;
	slab->in_use++;
	return memset(slab_at(slab, slab->touched++), 0, slab->object_size);
}
