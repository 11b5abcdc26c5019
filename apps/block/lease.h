/*
 * The write lease of an export on a file or a device; protocol.h says what it is for. All calls
 * but the lease_note_*() ones are made by the export's sync thread, or while that does not run.
 */
#ifndef APPS_BLOCK_LEASE_H
#define APPS_BLOCK_LEASE_H

#include "block/newer.h"
#include "block/record.h"

#include <stdatomic.h>

#define LEASE_TRY_LATER (-1)

struct block_export;
struct job;

enum lease_state {
	LEASE_NONE,
	LEASE_HELD,
	LEASE_BROKEN,     /* its writes may be gone, and its holder has not opened again yet */
	LEASE_RECOVERING, /* its holder is sending them again, and will end that with a flush */
};

struct lease {
	enum lease_state state;
	struct lease_record record;
	uint64_t cache_id; /* for the gateways that have no lease */
	uint32_t attempts; /* of the holder, in the present recovery */
	bool said_unrecorded;

	/* Written by the workers. */
	struct newer_writes newer;
	_Atomic uint32_t recovery_jobs; /* the open requests with BLOCK_BACKGROUND */
	_Atomic uint64_t progress_ms;   /* when the latest of those ended, or the state changed */
	_Atomic uint64_t writer;        /* a hash of the peer that wrote last */
	_Atomic uint64_t written_ms;
	_Atomic uint64_t writer_changed_ms;
};

/** Take up the lease that an earlier start of the target has left, if any. */
void lease_init(struct block_export *export);

/** Tell it of a request other than OPEN, and of the end of that. Thread: any worker. */
void lease_note_request(struct job *job);
void lease_note_end(const struct job *job);

/** Serve an OPEN, and fill in its reply. Returns zero, an enum block_error or LEASE_TRY_LATER. */
int32_t lease_open(struct job *job);

/** Make all answered writes durable. On failure, every handle becomes stale. */
bool lease_sync(struct block_export *export);

/** Take the size that the store has now. If it has shrunk, every handle becomes stale. */
bool lease_check_size(struct block_export *export);

/** The result of a FLUSH whose sync has succeeded. */
int32_t lease_flushed(const struct job *job);

/** Sync for the last time, once there are no jobs. Returns whether that succeeded. */
bool lease_close(struct block_export *export);

#endif
