#include "block/disk.h"

#include "block/opening.h"
#include "block/station.h"
#include "common/text.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/falloc.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

/* One fallocate() holds the file's lock throughout, and a drain has to wait for it. */
#define MAX_FALLOCATE (64U << 20)
/* The kernel copies what is cached on the submitting thread, unless told not to. */
#define MAX_INLINE  (64U << 10)
#define RESUBMIT_MS 1

/* What a job has in the ring. Each way of zeroing falls back to the next. */
enum step {
	STEP_READ,
	STEP_WRITE,
	STEP_PUNCH,
	STEP_ZERO_RANGE,
	STEP_WRITE_ZEROS,
};

static uint8_t zeros[BLOCK_MAX_IO]; /* not const, which would put it in the program's file */

int disk_open(struct disk *disk, struct weft_error *error)
{
	const int rc = io_uring_queue_init(JOB_SLOTS, &disk->ring, 0);
	const char *fix = "allow it (sysctl kernel.io_uring_disabled, seccomp), or export RAM";

	if (rc == -EMFILE || rc == -ENOMEM)
		fix = rc == -EMFILE ? "raise ulimit -n" : "raise ulimit -l";
	if (rc < 0)
		return explain(error, rc, "cannot set up io_uring for the exports: %s; %s",
		               strerror(-rc), fix);
	disk->is_open = true;
	return 0;
}

void disk_close(struct disk *disk)
{
	if (disk->is_open)
		io_uring_queue_exit(&disk->ring);
}

static int32_t block_error_of(int32_t result)
{
	return result == -ENOSPC || result == -EDQUOT || result == -EFBIG ? BLOCK_NO_SPACE
	                                                                  : BLOCK_IO_ERROR;
}

/* Bytes that the next fallocate() can take: a device takes only whole sectors. */
static uint32_t fallocate_length(const struct job *job)
{
	const uint32_t sector = job->export->sector;

	if (job->step == STEP_WRITE_ZEROS || (job->offset + job->done) % sector != 0)
		return 0;
	return MIN(job->length - job->done, MAX_FALLOCATE) / sector * sector;
}

static void prepare_zeroing(struct io_uring_sqe *sqe, const struct job *job)
{
	const struct block_export *const export = job->export;
	const uint64_t offset = job->offset + job->done;
	const uint32_t length = fallocate_length(job);
	const int mode = job->step == STEP_PUNCH ? FALLOC_FL_PUNCH_HOLE : FALLOC_FL_ZERO_RANGE;
	const uint32_t most = job->step == STEP_WRITE_ZEROS
	                              ? BLOCK_MAX_IO
	                              : export->sector - (uint32_t)(offset % export->sector);

	if (length > 0)
		io_uring_prep_fallocate(sqe, export->fd, mode | FALLOC_FL_KEEP_SIZE, (off_t)offset,
		                        length);
	else
		io_uring_prep_write(sqe, export->fd, zeros, MIN(job->length - job->done, most),
		                    offset);
}

/* There is always room: the ring has an entry for each job that has started. */
static void submit(struct job *job)
{
	struct disk *const disk = &job->station->disk;
	struct io_uring_sqe *const sqe = io_uring_get_sqe(&disk->ring);
	const int fd = job->export->fd;
	const uint64_t offset = job->offset + job->done;
	const uint32_t left = job->length - job->done;
	const uint8_t *const source = job->buffer != NULL ? job->buffer : job->request->data;

	if (job->step == STEP_READ)
		io_uring_prep_read(sqe, fd, (uint8_t *)job->buffer + job->done, left, offset);
	else if (job->step == STEP_WRITE)
		io_uring_prep_write(sqe, fd, source + job->done, left, offset);
	else
		prepare_zeroing(sqe, job);
	/* Before Linux 6.12, a write to a frozen file system would block the submitting worker. */
	if (left > MAX_INLINE || job->step != STEP_READ)
		io_uring_sqe_set_flags(sqe, IOSQE_ASYNC);
	io_uring_sqe_set_data(sqe, job);
	disk->in_flight++;
}

static void end_with_result(struct job *job)
{
	job_end(job, job->result);
}

static void await_sync(struct job *job)
{
	opening_end_change(job);
	job->next = end_with_result;
	job_thread_submit(&job->export->sync_thread, job);
}

void disk_describe(struct job *job)
{
	job->next = job_send;
	job_thread_submit(&job->export->sync_thread, job);
}

static void go_on(struct job *job)
{
	if (job->done < job->length && job->station->closing)
		job_end(job, BLOCK_STALE);
	else if (job->done < job->length)
		submit(job);
	else if (job->command == BLOCK_READ)
		job_send(job);
	else if (job->flags & BLOCK_FUA)
		await_sync(job);
	else
		job_end(job, 0);
}

static void end_fallocate(struct job *job, int32_t result)
{
	if (result < 0 && result != -EOPNOTSUPP) {
		job_end(job, block_error_of(result));
		return;
	}
	if (result == 0)
		job->done += fallocate_length(job);
	else if (job->command == BLOCK_TRIM) /* which is only advice */
		job->done = job->length;
	else
		job->step++;
	go_on(job);
}

static void fail_past_the_end(struct job *job, uint64_t end)
{
	const struct export_spec *const spec = job->export->spec;

	if (!atomic_exchange(&job->export->said_shrunk, true))
		say("export %s has lost data: another program has shrunk '%.300s' to %" PRIu64
		    " bytes or less; restore it",
		    spec->name, spec->path, end);
	job_end(job, BLOCK_IO_ERROR);
}

static void complete(struct job *job, int32_t result)
{
	if (result == -EINTR || result == -EAGAIN) {
		go_on(job);
	} else if (job->step >= STEP_PUNCH && fallocate_length(job) > 0) {
		end_fallocate(job, result);
	} else if (result == 0 && job->step == STEP_READ) {
		fail_past_the_end(job, job->offset + job->done);
	} else if (result <= 0) {
		job_end(job, block_error_of(result));
	} else {
		job->done += (uint32_t)result;
		go_on(job);
	}
}

bool disk_work(struct station *station)
{
	struct disk *const disk = &station->disk;
	struct io_uring_cqe *cqe;
	bool busy = false;

	if (disk->in_flight == 0)
		return false;
	/* What the kernel has no memory for stays in the ring, for the next turn. */
	if (io_uring_sq_ready(&disk->ring) > 0)
		io_uring_submit(&disk->ring);
	while (io_uring_peek_cqe(&disk->ring, &cqe) == 0) {
		struct job *const job = io_uring_cqe_get_data(cqe);
		const int32_t result = cqe->res;

		io_uring_cqe_seen(&disk->ring, cqe);
		disk->in_flight--;
		complete(job, result);
		busy = true;
	}
	return busy;
}

void disk_sleep(struct station *station)
{
	const struct io_uring *const ring = &station->disk.ring;
	struct pollfd watched[] = {{.fd = ring->ring_fd, .events = POLLIN},
	                           {.fd = weft_worker_fd(station->worker), .events = POLLIN}};

	if (weft_arm(station->worker) == 0)
		poll(watched, ARRAY_SIZE(watched), io_uring_sq_ready(ring) > 0 ? RESUBMIT_MS : -1);
}

/* After a pull or a discard. */
static void go_on_unless_failed(struct job *job)
{
	if (job->result != 0)
		job_end(job, job->result);
	else
		go_on(job);
}

static void end_discard(struct job *job)
{
	job->done = job->length;
	go_on_unless_failed(job);
}

static void start_discard(struct job *job)
{
	job->next = end_discard;
	job_thread_submit(&job->export->space_thread, job);
}

static void find_extents(struct job *job)
{
	job->next = job_send;
	job_thread_submit(&job->export->space_thread, job);
}

/* A device does not tell where its holes are. */
static void send_one_extent(struct job *job)
{
	job_add_extent(job, job->length, false);
	job_send(job);
}

static void send_newer_writes(struct job *job)
{
	const int32_t length = newer_copy(&job->export->lease.newer, job->offset, job->buffer);

	job->result = length < 0 ? BLOCK_NOT_KNOWN : 0;
	job->done = (uint32_t)MAX(length, 0);
	job_send(job);
}

static void pull_into_buffer(struct job *job)
{
	/* A peer can report bytes that it never wrote, and the buffer has held other exports' data.
	 */
	memset(job->buffer, 0, job->length);
	job_pull(job, job->buffer, go_on_unless_failed);
}

/* As the kernel last knew it: a worker must not wait for the server of a network file system. */
static uint64_t end_of_file(const struct block_export *export)
{
	struct statx file;

	return export_is_device(export) || statx(export->fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC,
	                                         STATX_SIZE, &file) != 0
	               ? UINT64_MAX
	               : file.stx_size;
}

/* A write past the end of a file that has shrunk would make the lost part read as zeros. */
static void start_change(struct job *job)
{
	const uint64_t end = end_of_file(job->export);

	if (job->offset + job->length > end)
		fail_past_the_end(job, end);
	else if (job->request->data != NULL)
		go_on(job);
	else
		pull_into_buffer(job);
}

void disk_serve(struct station *station, struct block_export *export, struct weft_request *request,
                const struct block_request *asked)
{
	struct job *const job = job_create(station, export, request, asked);

	if (job == NULL)
		return;
	lease_note_request(job);
	switch (job->command) {
	case BLOCK_READ:
		job->step = STEP_READ;
		job_enqueue(job, job->length, go_on);
		break;
	case BLOCK_WRITE:
		job->step = STEP_WRITE;
		job_enqueue(job, request->data != NULL ? 0 : job->length, start_change);
		break;
	case BLOCK_FLUSH:
		job_enqueue(job, 0, await_sync);
		break;
	case BLOCK_EXTENTS:
		job_enqueue_extents(job, export_is_device(export) ? send_one_extent : find_extents);
		break;
	case BLOCK_GET_SIZE:
		job_enqueue(job, 0, disk_describe);
		break;
	case BLOCK_GET_NEWER:
		job_enqueue(job, BLOCK_MAX_IO, send_newer_writes);
		break;
	case BLOCK_TRIM:
		job->step = STEP_PUNCH;
		job_enqueue(job, 0, export_is_device(export) ? start_discard : go_on);
		break;
	default:
		job->step = job->flags & BLOCK_NO_HOLE ? STEP_ZERO_RANGE : STEP_PUNCH;
		job_enqueue(job, 0, start_change);
	}
}
