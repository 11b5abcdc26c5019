/* Records the ranges that are written after a lease was revoked from an absent gateway. */
#include "block/lease.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

void write_log_start(struct write_log *log, uint64_t lease)
{
	pthread_mutex_lock(&log->lock);
	if (log->ranges == NULL)
		log->ranges = calloc(BLOCK_MAX_RANGES, sizeof(*log->ranges));
	log->count = 0;
	atomic_store(&log->lease, log->ranges != NULL ? lease : 0);
	pthread_mutex_unlock(&log->lock);
}

void write_log_add(struct write_log *log, uint64_t offset, uint32_t length)
{
	if (atomic_load(&log->lease) == 0)
		return;
	pthread_mutex_lock(&log->lock);
	if (log->count > 0 && le64toh(log->ranges[log->count - 1].end) == offset)
		log->ranges[log->count - 1].end = htole64(offset + length);
	else if (log->count < BLOCK_MAX_RANGES)
		log->ranges[log->count++] =
			(struct block_range){htole64(offset), htole64(offset + length)};
	else
		atomic_store(&log->lease, 0);
	pthread_mutex_unlock(&log->lock);
}

int32_t write_log_copy(struct write_log *log, uint64_t lease, void *reply)
{
	int32_t length = -1;

	pthread_mutex_lock(&log->lock);
	if (lease != 0 && atomic_load(&log->lease) == lease) {
		length = (int32_t)(log->count * sizeof(*log->ranges));
		memcpy(reply, log->ranges, (size_t)length);
	}
	pthread_mutex_unlock(&log->lock);
	return length;
}
