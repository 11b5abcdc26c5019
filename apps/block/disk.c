#include "block/disk.h"

#include "block/station.h"
#include "common/text.h"

#include <errno.h>
#include <linux/falloc.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>

/* One fallocate() holds the file's lock throughout, and a drain has to wait for it. */
#define MAX_FALLOCATE (64U << 20)
/* The kernel copies what is cached on the submitting thread, unless told not to. */
#define MAX_INLINE  (64U << 10)
#define RESUBMIT_MS 1

/* What a job has in the ring. Each way of zeroing falls back to the next. */
enum step {
	STEP_READ,
	STEP_WRITE,
	STEP_SYNC,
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
	for (uint32_t i = 0; i < MAX_EXPORTS; i++) {
		STAILQ_INIT(&disk->groups[i].waiting);
		STAILQ_INIT(&disk->groups[i].covered);
	}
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
	else if (job->step == STEP_SYNC)
		io_uring_prep_fsync(sqe, fd, IORING_FSYNC_DATASYNC);
	else
		prepare_zeroing(sqe, job);
	if (left > MAX_INLINE)
		io_uring_sqe_set_flags(sqe, IOSQE_ASYNC);
	io_uring_sqe_set_data(sqe, job);
	disk->in_flight++;
}

static uint32_t export_index(const struct job *job)
{
	return (uint32_t)(job->export - job->station->target->exports);
}

static uint64_t worker_bit(const struct station *station)
{
	return UINT64_C(1) << weft_worker_index(station->worker);
}

/*
 * The kernel reports a lost write to only one sync, and another beside it would succeed. So an
 * export has one at a time, which covers all that its worker has waiting.
 */
static void await_sync(struct job *job)
{
	struct disk *const disk = &job->station->disk;
	const uint32_t index = export_index(job);
	struct sync_group *const group = &disk->groups[index];

	if (STAILQ_EMPTY(&group->waiting)) {
		atomic_fetch_or(&job->export->ticket_holders, worker_bit(job->station));
		group->ticket = atomic_fetch_add(&job->export->next_ticket, 1);
		disk->ticketed |= UINT64_C(1) << index;
	}
	job->step = STEP_SYNC;
	STAILQ_INSERT_TAIL(&group->waiting, job, link);
}

static void start_syncs(struct station *station)
{
	struct disk *const disk = &station->disk;

	for (uint64_t left = disk->ticketed; left != 0; left &= left - 1) {
		const int index = __builtin_ctzll(left);
		struct block_export *const export = &station->target->exports[index];
		struct sync_group *const group = &disk->groups[index];

		if (atomic_load(&export->served_ticket) != group->ticket)
			continue;
		atomic_fetch_and(&export->ticket_holders, ~worker_bit(station));
		disk->ticketed &= ~(UINT64_C(1) << index);
		STAILQ_CONCAT(&group->covered, &group->waiting);
		submit(STAILQ_FIRST(&group->covered));
	}
}

static void end_sync(struct job *job, int32_t result)
{
	struct station *const station = job->station;
	struct block_export *const export = job->export;
	struct sync_group *const group = &station->disk.groups[export_index(job)];

	/* A file system that cannot be written has no way to sync, and no need. */
	if (export->spec->read_only && (result == -EINVAL || result == -EROFS))
		result = 0;
	if (result < 0 && !atomic_exchange(&export->failed, true))
		say("export %s may have lost writes, and now fails every request: %s; repair '%s' and restart",
		    export->spec->name, strerror(-result), export->spec->path);
	const int32_t answer = atomic_load(&export->failed) ? BLOCK_LOST : 0;

	atomic_fetch_add(&export->served_ticket, 1);
	for (uint64_t left = atomic_load(&export->ticket_holders) & ~worker_bit(station); left != 0;
	     left &= left - 1)
		weft_wake(station->target->stations[__builtin_ctzll(left)].worker);
	while ((job = job_queue_pop(&group->covered)) != NULL)
		job_end(job, answer);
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

static void complete(struct job *job, int32_t result)
{
	if (job->step == STEP_SYNC) {
		end_sync(job, result);
	} else if (result == -EINTR || result == -EAGAIN) {
		go_on(job);
	} else if (job->step >= STEP_PUNCH && fallocate_length(job) > 0) {
		end_fallocate(job, result);
	} else if (result <= 0) { /* zero: someone has cut the file short */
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

	start_syncs(station);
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

static void end_pull(struct job *job)
{
	if (job->broken)
		job_end(job, BLOCK_STALE);
	else
		go_on(job);
}

static void start_pull(struct job *job)
{
	job_pull(job, job->buffer, end_pull);
}

/* A device does not tell where its holes are. */
static void send_one_extent(struct job *job)
{
	job_add_extent(job, job->length, false);
	job_send(job);
}

void disk_serve(struct station *station, struct block_export *export, struct weft_request *request,
                const struct block_request *asked)
{
	struct job *const job = job_create(station, export, request, asked);

	if (job == NULL)
		return;
	switch (job->command) {
	case BLOCK_READ:
		job->step = STEP_READ;
		job_enqueue(job, job->length, go_on);
		break;
	case BLOCK_WRITE:
		job->step = STEP_WRITE;
		if (request->data != NULL)
			job_enqueue(job, 0, go_on);
		else
			job_enqueue(job, job->length, start_pull);
		break;
	case BLOCK_FLUSH:
		job_enqueue(job, 0, await_sync);
		break;
	case BLOCK_EXTENTS:
		job_enqueue_extents(job, export->sector == 1 ? seeker_take : send_one_extent);
		break;
	default:
		job->step = job->command == BLOCK_ZERO && (job->flags & BLOCK_NO_HOLE)
		                    ? STEP_ZERO_RANGE
		                    : STEP_PUNCH;
		job_enqueue(job, 0, go_on);
	}
}
