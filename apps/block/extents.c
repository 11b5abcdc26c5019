/* The work of an export's extent thread: it scans a file for holes, and discards on a device. */
#include "block/job.h"

#include <errno.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <unistd.h>

/* Returns where the hole (or the data, if !is_hole) at @p from ends, or -1 on failure. */
static off_t run_end(int fd, off_t from, bool is_hole)
{
	const off_t to = lseek(fd, from, is_hole ? SEEK_DATA : SEEK_HOLE);

	if (to >= 0 || errno != ENXIO)
		return to;
	/* ENXIO: no data follows. The hole ends at the end of the file, which may have shrunk. */
	const off_t size = lseek(fd, 0, SEEK_END);

	return is_hole && size > from ? size : -1;
}

static int32_t list_extents(struct job *job)
{
	const off_t end = (off_t)(job->offset + job->length);
	off_t from = (off_t)job->offset;
	bool has_room = true;

	/* Bound the loop, since concurrent writes to the file can yield runs of length zero. */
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

/* Discard the whole sectors of a range. TRIM is advisory, so EOPNOTSUPP counts as success. */
static int32_t discard(struct job *job)
{
	const uint64_t sector = job->export->sector;
	const uint64_t from = roundup(job->offset, sector);
	const uint64_t to = (job->offset + job->length) / sector * sector;
	const uint64_t range[] = {from, to - from};

	job->done = job->length;
	return from >= to || ioctl(job->export->fd, BLKDISCARD, range) == 0 || errno == EOPNOTSUPP
	               ? 0
	               : BLOCK_IO_ERROR;
}

void extent_thread_serve(struct list *jobs)
{
	struct job *job;

	while ((job = job_pop(jobs)) != NULL)
		job_thread_return(job,
		                  job->command == BLOCK_TRIM ? discard(job) : list_extents(job));
}
