/* The write lease of an export on a file or a device; protocol.h explains its purpose. */
#ifndef APPS_BLOCK_LEASE_H
#define APPS_BLOCK_LEASE_H

#include "block/protocol.h"

#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>

#define RECORD_SYNCED_LEASES 32U

struct block_export;
struct job;

enum lease_state {
	LEASE_NONE,
	LEASE_HELD,
	LEASE_BROKEN,     /* the holder's writes may be lost, and it has not reopened yet */
	LEASE_RECOVERING, /* the holder is resending its writes, and will then flush */
};

/* The part of the lease state that is saved to disk, so that it survives a crash. */
struct lease_record {
	uint64_t lease;  /* the current lease's id, or zero */
	uint64_t failed; /* a lease whose failed sync is not yet repaired or reported, or zero */
	uint64_t synced[RECORD_SYNCED_LEASES]; /* recent leases that ended with a successful sync */
};

/*
 * The ranges written since a lease was revoked from a gateway that had not yet recovered. If that
 * gateway returns, it leaves these ranges out when it resends its unflushed writes.
 */
struct write_log {
	_Atomic uint64_t lease; /* the revoked lease; zero if there is no log, or it overflowed */
	pthread_mutex_t lock;
	struct block_range *ranges; /* little-endian, as they are sent */
	uint32_t count;
};

struct lease {
	enum lease_state state;
	struct lease_record record;
	uint64_t cache_id; /* the `cache_id` that OPEN returns to gateways without a lease */
	uint32_t attempts; /* how often the holder has started the current recovery */
	bool logged_record_error;

	/* The workers write the following fields. */
	struct write_log write_log;
	_Atomic uint32_t recovery_jobs; /* requests with BLOCK_BACKGROUND in flight */
	_Atomic uint64_t progress_ms;   /* when such a request last ended, or `state` changed */
	_Atomic uint64_t writer;        /* hash of the peer that wrote last */
	_Atomic uint64_t written_ms;
	_Atomic uint64_t writer_changed_ms;
};

/** Load the lease record of an earlier run of the target, if any, and issue the first handle. */
void lease_init(struct block_export *export);

/** Account for the start and the end of a request other than OPEN. Thread: any worker. */
void lease_note_request(struct job *job);
void lease_note_end(const struct job *job);

/** Sync at exit, once no job is left, and end a held lease. Returns whether the sync succeeded. */
bool lease_close(struct block_export *export);

/** Write the path of the store's record file into @p path, and return it. */
const char *lease_record_path(uint64_t store_id, char path[PATH_MAX]);

/** Read the store's record. A missing or damaged file gives an all-zero record. */
struct lease_record lease_record_load(uint64_t store_id);

/** Create the state folder and check that it is writable. Returns zero or a negative errno. */
int lease_record_prepare(uint64_t store_id);

/** Write the record and sync it. Returns zero or a negative errno. */
int lease_record_save(uint64_t store_id, const struct lease_record *record);

/** Delete the record after a failed save. Returns true if no later run can read the old one. */
bool lease_record_discard(uint64_t store_id);

/** Start an empty log for the revoked @p lease. No write may be in flight. */
void write_log_start(struct write_log *log, uint64_t lease);

/** Add a range, if a log has been started. Thread: any. */
void write_log_add(struct write_log *log, uint64_t offset, uint32_t length);

/** Copy the log to @p reply. Returns its bytes, or -1 if @p lease has no log. Thread: any. */
int32_t write_log_copy(struct write_log *log, uint64_t lease, void *reply);

#endif
