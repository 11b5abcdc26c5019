/*
 * The work of an export's sync thread: it syncs, and it grants, resumes and revokes the write
 * lease. The kernel reports a writeback error to only one of several concurrent syncs, so this one
 * thread makes all of them.
 */
#include "block/job.h"
#include "common/alarm.h"
#include "common/text.h"

#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

/* Other gateways wait this long for a lease holder that makes no progress with its recovery. */
#define GRACE_MS 5000U
/* After this many failed recoveries by the holder, other gateways get an error and stop waiting. */
#define MAX_AWAITED_ATTEMPTS 3U
/* No lease is granted this soon after another gateway's write, which would only revoke it again. */
#define SHARED_MS       1000U
#define LEASE_TRY_LATER (-1)

static uint64_t peer_hash(const struct job *job)
{
	const uint64_t inputs[] = {job->request->peer.nid.value, job->request->peer.pid};

	return hash_words(inputs, ARRAY_SIZE(inputs));
}

static void record_writer(struct lease *lease, uint64_t writer, uint64_t now_ms)
{
	if (atomic_exchange(&lease->writer, writer) != writer)
		atomic_store(&lease->writer_changed_ms, now_ms);
	atomic_store_explicit(&lease->written_ms, now_ms, memory_order_relaxed);
}

void lease_note_request(struct job *job)
{
	struct lease *const lease = &job->export->lease;

	job->is_recovery = job->flags & BLOCK_BACKGROUND;
	if (job->is_recovery) {
		atomic_fetch_add(&lease->recovery_jobs, 1);
	} else if (block_is_change(job->command)) {
		record_writer(lease, peer_hash(job), clock_ms());
		write_log_add(&lease->write_log, job->offset, job->length);
	}
}

void lease_note_end(const struct job *job)
{
	if (!job->is_recovery)
		return;
	atomic_store(&job->export->lease.progress_ms, clock_ms());
	atomic_fetch_sub(&job->export->lease.recovery_jobs, 1);
}

static bool is_within(const _Atomic uint64_t *since_ms, uint32_t period_ms)
{
	return clock_ms() < atomic_load(since_ms) + period_ms;
}

static bool has_other_writer(const struct lease *lease, uint64_t writer)
{
	return is_within(atomic_load(&lease->writer) == writer ? &lease->writer_changed_ms
	                                                       : &lease->written_ms,
	                 SHARED_MS);
}

static void log_record_error(struct block_export *export, int rc, bool is_safe)
{
	char path[PATH_MAX];

	if (rc < 0 && (!is_safe || !export->lease.logged_record_error))
		say("export %s: cannot write %.300s: %s, so %s; make its folder writable, or set WEFT_STATE_DIR",
		    export->spec->name, lease_record_path(export->store_id, path), strerror(-rc),
		    is_safe ? "writes that a crash loses will be reported, and not sent again"
		            : "no further gateway can write");
	export->lease.logged_record_error = rc < 0;
}

/*
 * Save the lease record, or delete the old one if that fails. A missing record is safe. An outdated
 * one would let a former holder overwrite newer writes after a restart, so this returns false if
 * one is left.
 */
static bool save(struct block_export *export, const struct lease_record *record)
{
	const int rc = lease_record_save(export->store_id, record);
	const bool is_safe = rc == 0 || lease_record_discard(export->store_id);

	log_record_error(export, rc, is_safe);
	if (is_safe)
		export->lease.record = *record;
	return is_safe;
}

/* Called when unflushed writes may be lost: it forces every gateway to open the export again. */
static void make_handles_stale(struct block_export *export)
{
	struct lease *const lease = &export->lease;
	const uint64_t handle = new_handle(export->index);

	lease->state = lease->record.lease != 0 ? LEASE_BROKEN : LEASE_NONE;
	lease->cache_id = random_id();
	atomic_store(&lease->progress_ms, clock_ms());
	atomic_store(&export->write_handle, lease->state == LEASE_NONE ? handle : NO_HANDLE);
	atomic_store(&export->lease_handle, NO_HANDLE);
	atomic_store(&export->handle, handle);
}

void lease_init(struct block_export *export)
{
	export->lease.record = lease_record_load(export->store_id);
	pthread_mutex_init(&export->lease.write_log.lock, NULL);
	if (!export_is_read_only(export->spec))
		log_record_error(export, lease_record_prepare(export->store_id), true);
	make_handles_stale(export);
	if (export->lease.record.failed != 0)
		say("export %s: a sync failed before this start; unless its gateway sends the lost writes again, the next flush fails",
		    export->spec->name);
}

/* Read the store's size again. If it has shrunk, make every handle stale and return false. */
static bool lease_check_size(struct block_export *export)
{
	const off_t size = lseek(export->fd, 0, SEEK_END);
	const uint64_t before = atomic_load(&export->size);

	if (size < 0)
		return true;
	atomic_store(&export->size, (uint64_t)size);
	if ((uint64_t)size > before)
		say("export %s has grown from %" PRIu64 " to %" PRIu64 " bytes", export->spec->name,
		    before, (uint64_t)size);
	if ((uint64_t)size >= before)
		return true;
	say("export %s has lost data: another program has shrunk '%.300s' from %" PRIu64
	    " to %" PRIu64 " bytes; restore it, or restart its gateways to accept the new size",
	    export->spec->name, export->spec->path, before, (uint64_t)size);
	make_handles_stale(export);
	return false;
}

/* Make all acknowledged writes durable. On failure, make every handle stale and return false. */
static bool lease_sync(struct block_export *export)
{
	struct lease_record *const record = &export->lease.record;

	/* A read-only file system may not support fdatasync(), and has nothing to sync. */
	if (fdatasync(export->fd) == 0 ||
	    (export_is_read_only(export->spec) && (errno == EINVAL || errno == EROFS)))
		return lease_check_size(export);
	/* The kernel reports a writeback error only once, and does not retry the lost pages. */
	say("export %s: cannot sync '%.300s': %s, so unflushed writes may be gone; repair the storage, and their gateway will send them again",
	    export->spec->name, export->spec->path, strerror(errno));
	make_handles_stale(export);
	if (record->lease != 0 && record->failed == 0) {
		record->failed = record->lease;
		(void)save(export, record);
	}
	return false;
}

static void clear_failure(struct block_export *export)
{
	export->lease.record.failed = 0;
	(void)save(export, &export->lease.record);
}

/* Called once the lease holder has no more writes to resend. */
static void end_recovery(struct block_export *export)
{
	export->lease.state = LEASE_HELD;
	export->lease.attempts = 0;
	if (export->lease.record.failed == export->lease.record.lease)
		clear_failure(export);
}

/* Update the lease after a FLUSH's sync has succeeded. Returns zero or BLOCK_EARLIER_LOSS. */
static int32_t lease_flushed(const struct job *job)
{
	struct block_export *const export = job->export;

	if (export->lease.state == LEASE_RECOVERING &&
	    job->handle == atomic_load(&export->lease_handle))
		end_recovery(export);
	if (export->lease.record.failed != 0 && (job->flags & BLOCK_LOSS_SEEN))
		clear_failure(export);
	if (export->lease.record.failed == 0 || (job->flags & BLOCK_BACKGROUND))
		return 0;
	/* Report an unrepaired loss to the next flush, as fsync() does for a writeback error. */
	say("export %s: a flush fails, since a sync has lost writes that no gateway has sent again; check the data",
	    export->spec->name);
	return BLOCK_EARLIER_LOSS;
}

/* Whether the lease holder is resending its writes, or still has time to start. */
static bool is_in_grace(const struct lease *lease)
{
	return (lease->state == LEASE_BROKEN || lease->state == LEASE_RECOVERING) &&
	       (atomic_load(&lease->recovery_jobs) > 0 || is_within(&lease->progress_ms, GRACE_MS));
}

static bool was_synced(const struct lease *lease, uint64_t id)
{
	for (uint32_t i = 0; i < RECORD_SYNCED_LEASES; i++) {
		if (id != 0 && lease->record.synced[i] == id)
			return true;
	}
	return false;
}

/* Refuse new writes, trims and zeroes. Returns whether those in flight have completed. */
static bool stop_changes(struct block_export *export)
{
	atomic_store(&export->write_handle, NO_HANDLE);
	return !barrier_has_changes(export);
}

static void issue_lease_handle(struct block_export *export, enum lease_state state)
{
	const uint64_t handle = new_handle(export->index);

	export->lease.state = state;
	atomic_store(&export->lease.progress_ms, clock_ms());
	atomic_store(&export->lease_handle, handle);
	atomic_store(&export->write_handle, handle);
}

/* Revoke the lease. Returns zero, BLOCK_IO_ERROR or LEASE_TRY_LATER. */
static int32_t end_lease(struct block_export *export)
{
	struct lease *const lease = &export->lease;

	if (!stop_changes(export) || (lease->state == LEASE_HELD && !lease_sync(export)))
		return LEASE_TRY_LATER;
	struct lease_record record = lease->record;

	if (lease->state == LEASE_HELD) {
		memmove(record.synced + 1, record.synced,
		        sizeof(record.synced) - sizeof(record.synced[0]));
		record.synced[0] = record.lease;
	} else {
		write_log_start(&lease->write_log, record.lease);
	}
	record.lease = 0;
	atomic_store(&export->lease_handle, NO_HANDLE);
	lease->state = save(export, &record) ? LEASE_NONE : LEASE_BROKEN;
	return lease->state == LEASE_NONE ? 0 : BLOCK_IO_ERROR;
}

static int32_t reply(struct job *job, bool is_leased)
{
	const struct block_export *const export = job->export;
	const struct lease *const lease = &export->lease;

	job->reply.opened = (struct block_opened){
		.handle = htole64(atomic_load(is_leased ? &export->lease_handle : &export->handle)),
		.size = htole64(atomic_load(&export->size)),
		.store_id = htole64(export->store_id),
		.cache_id = htole64(is_leased ? lease->record.lease : lease->cache_id),
		.flags = htole32(
			(export_is_read_only(export->spec) ? BLOCK_READ_ONLY : BLOCK_HAS_LEASES) |
			(is_leased ? BLOCK_LEASED : 0) |
			(was_synced(lease, job->handle) ? BLOCK_SYNCED : 0)),
	};
	return 0;
}

/* Whether an OPEN names the current lease. It does not once end_lease() has begun to revoke it. */
static bool is_from_holder(const struct job *job)
{
	const struct block_export *const export = job->export;

	return export->lease.state != LEASE_NONE && job->handle == export->lease.record.lease &&
	       (export->lease.state == LEASE_BROKEN ||
	        atomic_load(&export->write_handle) != NO_HANDLE);
}

static int32_t resume_lease(struct job *job)
{
	struct block_export *const export = job->export;

	if (export->lease.state == LEASE_BROKEN) {
		if (!stop_changes(export))
			return LEASE_TRY_LATER;
		issue_lease_handle(export, LEASE_RECOVERING);
	}
	if (!(job->flags & BLOCK_OPEN_UNFLUSHED))
		end_recovery(export);
	else if (export->lease.state == LEASE_RECOVERING)
		export->lease.attempts++;
	return reply(job, true);
}

static int32_t grant_lease(struct job *job, enum lease_state state)
{
	struct block_export *const export = job->export;
	struct lease_record record = export->lease.record;

	if (!stop_changes(export))
		return LEASE_TRY_LATER;
	record.lease = random_id() | 1;
	/* If this gateway's old lease had the failed sync, the new lease inherits the failure. */
	if (state == LEASE_RECOVERING && record.failed != 0 && record.failed == job->handle)
		record.failed = record.lease;
	if (!save(export, &record))
		return BLOCK_IO_ERROR;
	export->lease.attempts = 0;
	issue_lease_handle(export, state);
	return reply(job, true);
}

static bool must_recover(const struct job *job)
{
	return (job->flags & BLOCK_OPEN_UNFLUSHED) && !was_synced(&job->export->lease, job->handle);
}

/* Serve an OPEN, and fill in its reply. Returns zero, an enum block_error or LEASE_TRY_LATER. */
static int32_t lease_open(struct job *job)
{
	struct block_export *const export = job->export;
	struct lease *const lease = &export->lease;

	if (export_is_read_only(export->spec))
		return reply(job, false);
	if (is_from_holder(job))
		return resume_lease(job);
	/* Readers also wait for the recovery, or they could see a write disappear. */
	if (is_in_grace(lease))
		return lease->attempts > MAX_AWAITED_ATTEMPTS ? BLOCK_IO_ERROR : LEASE_TRY_LATER;
	if ((job->flags & BLOCK_OPEN_TO_READ) && !must_recover(job))
		return reply(job, false);
	const int32_t result = lease->state == LEASE_NONE ? 0 : end_lease(export);

	if (result != 0)
		return result;
	if (must_recover(job))
		return grant_lease(job, LEASE_RECOVERING);
	if ((job->flags & BLOCK_OPEN_LEASE) && !has_other_writer(lease, peer_hash(job)))
		return grant_lease(job, LEASE_HELD);
	/* Count the gateway as a writer now, so that no other gets a lease before it writes. */
	record_writer(lease, peer_hash(job), clock_ms());
	atomic_store(&export->write_handle, atomic_load(&export->handle));
	return reply(job, false);
}

/* One sync serves all queued flushes, because it starts after all of them have arrived. */
static void flush_all(struct block_export *export, struct list *flushes)
{
	const bool is_durable = list_empty(flushes) || lease_sync(export);
	struct job *job;

	while ((job = job_pop(flushes)) != NULL) {
		if (!is_durable)
			job_thread_return(job, BLOCK_LOST);
		else if (!export_has_handle(export, job->handle)) /* an earlier sync failed */
			job_thread_return(job, BLOCK_STALE);
		else
			job_thread_return(job,
			                  job->command == BLOCK_FLUSH ? lease_flushed(job) : 0);
	}
}

static int32_t serve_query(struct job *job)
{
	if (atomic_load(&job->export->closing))
		return BLOCK_STALE;
	(void)lease_check_size(job->export);
	if (job->command == BLOCK_OPEN)
		return lease_open(job);
	job->reply.size = htole64(atomic_load(&job->export->size));
	return export_has_handle(job->export, job->handle) ? 0 : BLOCK_STALE;
}

void sync_thread_serve(struct list *jobs)
{
	struct block_export *const export = LIST_FIRST_OF(jobs, struct job, link)->export;
	struct list queries = {&queries, &queries};
	struct list flushes = {&flushes, &flushes};
	struct job *job;

	while ((job = job_pop(jobs)) != NULL) {
		const bool is_query = job->command == BLOCK_OPEN || job->command == BLOCK_GET_SIZE;

		list_append(is_query ? &queries : &flushes, &job->link);
	}
	flush_all(export, &flushes);
	while ((job = job_pop(&queries)) != NULL) {
		const int32_t result = serve_query(job);

		if (result == LEASE_TRY_LATER)
			list_append(jobs, &job->link);
		else
			job_thread_return(job, result);
	}
}

bool lease_close(struct block_export *export)
{
	if (export_is_read_only(export->spec))
		return true;
	/* Failing to save the record is no error here: the holder merely resends its writes. */
	return export->lease.state == LEASE_HELD ? end_lease(export) != LEASE_TRY_LATER
	                                         : lease_sync(export);
}
