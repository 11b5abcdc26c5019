#include "block/lease.h"

#include "block/identity.h"
#include "block/job.h"
#include "block/opening.h"
#include "common/alarm.h"
#include "common/text.h"

#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

/* How long other gateways wait for a holder that has writes to send again, and shows no progress.
 */
#define GRACE_MS 5000U
/* After this many attempts at one recovery, other gateways are refused and no longer kept waiting.
 */
#define MAX_AWAITED_ATTEMPTS 3U
/* No lease is granted for this long after another gateway's write: it would only be taken back. */
#define SHARED_MS 1000U

static uint64_t peer_hash(const struct job *job)
{
	const uint64_t facts[] = {job->request->peer.nid.value, job->request->peer.pid};

	return identity_hash(facts, ARRAY_SIZE(facts));
}

static void note_writer(struct lease *lease, uint64_t writer, uint64_t now_ms)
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
		note_writer(lease, peer_hash(job), clock_ms());
		newer_add(&lease->newer, job->offset, job->length);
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

static void say_unrecorded(struct block_export *export, int rc, bool is_safe)
{
	char path[PATH_MAX];

	if (rc < 0 && (!is_safe || !export->lease.said_unrecorded))
		say("export %s: cannot write %.300s: %s, so %s; make its folder writable, or set WEFT_STATE_DIR",
		    export->spec->name, record_path(export->store_id, path), strerror(-rc),
		    is_safe ? "writes that a crash loses will be reported, and not sent again"
		            : "no further gateway can write");
	export->lease.said_unrecorded = rc < 0;
}

/*
 * The lease works without its record until the target restarts. But a record that outlives its
 * lease would let the holder overwrite newer writes, so this returns false if one is left.
 */
static bool save(struct block_export *export, const struct lease_record *record)
{
	const int rc = record_save(export->store_id, record);
	const bool is_safe = rc == 0 || record_discard(export->store_id);

	say_unrecorded(export, rc, is_safe);
	if (is_safe)
		export->lease.record = *record;
	return is_safe;
}

/* Unflushed writes may be gone. Every gateway finds out, since it has to open the export again. */
static void make_handles_stale(struct block_export *export)
{
	struct lease *const lease = &export->lease;
	const uint64_t handle = identity_handle(export->index);

	lease->state = lease->record.lease != 0 ? LEASE_BROKEN : LEASE_NONE;
	lease->cache_id = identity_random();
	atomic_store(&lease->progress_ms, clock_ms());
	atomic_store(&export->write_handle, lease->state == LEASE_NONE ? handle : NO_HANDLE);
	atomic_store(&export->lease_handle, NO_HANDLE);
	atomic_store(&export->handle, handle);
}

void lease_init(struct block_export *export)
{
	export->lease.record = record_load(export->store_id);
	newer_init(&export->lease.newer);
	if (!export->spec->read_only)
		say_unrecorded(export, record_prepare(export->store_id), true);
	make_handles_stale(export);
	if (export->lease.record.failed != 0)
		say("export %s: a sync failed before this start; unless its gateway sends the lost writes again, the next flush fails",
		    export->spec->name);
}

bool lease_check_size(struct block_export *export)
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

bool lease_sync(struct block_export *export)
{
	struct lease_record *const record = &export->lease.record;

	/* A file system that cannot be written has no way to sync, and no need. */
	if (fdatasync(export->fd) == 0 ||
	    (export->spec->read_only && (errno == EINVAL || errno == EROFS)))
		return lease_check_size(export);
	/* The kernel reports lost pages only once, and does not try to write them again. */
	say("export %s: cannot sync '%.300s': %s, so unflushed writes may be gone; repair the storage, and their gateway will send them again",
	    export->spec->name, export->spec->path, strerror(errno));
	make_handles_stale(export);
	if (record->lease != 0 && record->failed == 0) {
		record->failed = record->lease;
		(void)save(export, record);
	}
	return false;
}

static void forget_failure(struct block_export *export)
{
	export->lease.record.failed = 0;
	(void)save(export, &export->lease.record);
}

/* The holder has nothing left to send again. */
static void end_recovery(struct block_export *export)
{
	export->lease.state = LEASE_HELD;
	export->lease.attempts = 0;
	if (export->lease.record.failed == export->lease.record.lease)
		forget_failure(export);
}

int32_t lease_flushed(const struct job *job)
{
	struct block_export *const export = job->export;

	if (export->lease.state == LEASE_RECOVERING &&
	    job->handle == atomic_load(&export->lease_handle))
		end_recovery(export);
	if (export->lease.record.failed != 0 && (job->flags & BLOCK_LOSS_SEEN))
		forget_failure(export);
	if (export->lease.record.failed == 0 || (job->flags & BLOCK_BACKGROUND))
		return 0;
	/* As the kernel does for a file, report a loss that nobody has repaired to the next flush.
	 */
	say("export %s: a flush fails, since a sync has lost writes that no gateway has sent again; check the data",
	    export->spec->name);
	return BLOCK_EARLIER_LOSS;
}

/* Whether the holder is sending its writes again, or may be about to. */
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

/* Refuse new changes, and return whether those under way have ended. */
static bool stop_changes(struct block_export *export)
{
	atomic_store(&export->write_handle, NO_HANDLE);
	return !opening_has_changes(export);
}

static void issue_lease_handle(struct block_export *export, enum lease_state state)
{
	const uint64_t handle = identity_handle(export->index);

	export->lease.state = state;
	atomic_store(&export->lease.progress_ms, clock_ms());
	atomic_store(&export->lease_handle, handle);
	atomic_store(&export->write_handle, handle);
}

/* Returns as lease_open() does. */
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
		newer_start(&lease->newer, record.lease);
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
		.flags = htole32((export->spec->read_only ? BLOCK_READ_ONLY : BLOCK_HAS_LEASES) |
	                         (is_leased ? BLOCK_LEASED : 0) |
	                         (was_synced(lease, job->handle) ? BLOCK_SYNCED : 0)),
	};
	return 0;
}

/* A lease that is being ended for another gateway has no holder any more. */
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
	record.lease = identity_random() | 1;
	/* The gateway whose sync failed now repairs that under the new lease. */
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

int32_t lease_open(struct job *job)
{
	struct block_export *const export = job->export;
	struct lease *const lease = &export->lease;

	if (export->spec->read_only)
		return reply(job, false);
	if (is_from_holder(job))
		return resume_lease(job);
	/* Readers wait too, or they would see older data than they have read before. */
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
	/* It counts as a writer from now on, so that no lease is granted before its first write. */
	note_writer(lease, peer_hash(job), clock_ms());
	atomic_store(&export->write_handle, atomic_load(&export->handle));
	return reply(job, false);
}

bool lease_close(struct block_export *export)
{
	if (export->spec->read_only)
		return true;
	/* A lease that cannot be recorded as ended only makes its holder send its writes again. */
	return export->lease.state == LEASE_HELD ? end_lease(export) != LEASE_TRY_LATER
	                                         : lease_sync(export);
}
