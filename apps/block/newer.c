#include "block/newer.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

void newer_init(struct newer_writes *newer)
{
	*newer = (struct newer_writes){.lock = PTHREAD_MUTEX_INITIALIZER};
}

void newer_fini(struct newer_writes *newer)
{
	free(newer->ranges);
}

void newer_start(struct newer_writes *newer, uint64_t lease)
{
	pthread_mutex_lock(&newer->lock);
	if (newer->ranges == NULL)
		newer->ranges = calloc(BLOCK_MAX_RANGES, sizeof(*newer->ranges));
	newer->count = 0;
	atomic_store(&newer->lease, newer->ranges != NULL ? lease : 0);
	pthread_mutex_unlock(&newer->lock);
}

void newer_add(struct newer_writes *newer, uint64_t offset, uint32_t length)
{
	if (atomic_load(&newer->lease) == 0)
		return;
	pthread_mutex_lock(&newer->lock);
	if (newer->count > 0 && le64toh(newer->ranges[newer->count - 1].end) == offset)
		newer->ranges[newer->count - 1].end = htole64(offset + length);
	else if (newer->count < BLOCK_MAX_RANGES)
		newer->ranges[newer->count++] =
			(struct block_range){htole64(offset), htole64(offset + length)};
	else
		atomic_store(&newer->lease, 0);
	pthread_mutex_unlock(&newer->lock);
}

int32_t newer_copy(struct newer_writes *newer, uint64_t lease, void *reply)
{
	int32_t length = -1;

	pthread_mutex_lock(&newer->lock);
	if (lease != 0 && atomic_load(&newer->lease) == lease) {
		length = (int32_t)(newer->count * sizeof(*newer->ranges));
		memcpy(reply, newer->ranges, (size_t)length);
	}
	pthread_mutex_unlock(&newer->lock);
	return length;
}
