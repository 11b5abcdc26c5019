#include "block/space.h"

#include "block/job.h"

#include <errno.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <unistd.h>

/* Where a hole, or data, that may start at @p from ends; negative on failure. */
static off_t run_end(int fd, off_t from, bool is_hole)
{
	const off_t to = lseek(fd, from, is_hole ? SEEK_DATA : SEEK_HOLE);

	if (to >= 0 || errno != ENXIO)
		return to;
	/* No more data; but what has been cut off the file is no hole. */
	const off_t size = lseek(fd, 0, SEEK_END);

	return is_hole && size > from ? size : -1;
}

static int32_t list_extents(struct job *job)
{
	const off_t end = (off_t)(job->offset + job->length);
	off_t from = (off_t)job->offset;
	bool has_room = true;

	/* Counted, since a file that changes meanwhile can give runs of no length. */
	for (uint32_t i = 0; i <= JOB_MAX_EXTENTS && from < end && has_room; i++) {
		const bool is_hole = i % 2 == 0;
		const off_t found = run_end(job->export->fd, from, is_hole);
		const off_t to = MIN(found, end);

		if (to < from)
			return BLOCK_IO_ERROR;
		if (to > from)
			has_room = job_add_extent(job, (uint64_t)(to - from), is_hole);
		from = to;
	}
	if (job->done == 0)
		job_add_extent(job, job->length, false);
	return 0;
}

/* TRIM is advice, so partial sectors stay as they are, and so does a device that cannot discard. */
static int32_t discard(const struct job *job)
{
	const uint64_t sector = job->export->sector;
	const uint64_t from = roundup(job->offset, sector);
	const uint64_t to = (job->offset + job->length) / sector * sector;
	const uint64_t range[] = {from, to - from};

	return from >= to || ioctl(job->export->fd, BLKDISCARD, range) == 0 || errno == EOPNOTSUPP
	               ? 0
	               : BLOCK_IO_ERROR;
}

void space_serve(struct job_queue *jobs)
{
	struct job *job;

	while ((job = job_queue_pop(jobs)) != NULL)
		job_thread_return(job,
		                  job->command == BLOCK_TRIM ? discard(job) : list_extents(job));
}
