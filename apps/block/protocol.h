/*
 * The RPC protocol (weft/rpc.h) between a gateway such as weft-nbd and a block target in weftd.
 * Fields are little-endian, calls may be retried, and `result` is zero or an enum block_error.
 *
 * A write to a file stays in the target's page cache until a flush, and a crash can lose it there.
 * So a gateway either writes with BLOCK_FUA, or holds the export's write lease and keeps a copy of
 * its unflushed writes. No other gateway writes while a lease lasts, even across restarts of the
 * target, so its holder can send those writes again without overwriting newer ones.
 *
 * A handle becomes stale when the target restarts, a sync fails, or its lease ends. The gateway
 * then opens the export again, names its last lease, and learns what became of its writes:
 *
 *   BLOCK_SYNCED is set               they are durable
 *   the same lease and handle         the target still has them
 *   the same lease, another handle    they may be gone, and are to be sent again
 *   another lease                     they may be gone, and others may have written since:
 *                                     BLOCK_GET_WRITE_LOG lists those ranges
 */
#ifndef APPS_BLOCK_PROTOCOL_H
#define APPS_BLOCK_PROTOCOL_H

#include <assert.h>
#include <stdbool.h>
#include <stdint.h>
#include <weft/rpc.h>

#define BLOCK_SERVICE  0x626c6b31U /* "blk1" */
#define BLOCK_MAX_NAME 255U
#define BLOCK_MAX_IO   WEFT_MAX_MESSAGE /* the longest READ or WRITE */

enum block_command {
	BLOCK_OPEN = 1, /* followed by `length` bytes of name; returns struct block_opened */
	BLOCK_READ,
	BLOCK_WRITE, /* the bytes to write are the RPC call's data */
	BLOCK_FLUSH, /* syncs the whole export */
	BLOCK_TRIM,
	BLOCK_ZERO,
	BLOCK_EXTENTS,  /* returns one or more struct block_extent, starting at `offset` */
	BLOCK_GET_SIZE, /* returns the export's current size, as 64 bits */
	/* Returns a struct block_range for each write since the lease in `offset` was revoked. */
	BLOCK_GET_WRITE_LOG,
};

/* A "change" is a command that modifies the export's data. */
static inline bool block_is_change(uint16_t command)
{
	return command == BLOCK_WRITE || command == BLOCK_TRIM || command == BLOCK_ZERO;
}

#define BLOCK_FUA     0x1U /* WRITE, TRIM, ZERO: reply only once the change is durable */
#define BLOCK_NO_HOLE 0x2U /* ZERO: keep the range allocated */
/* The gateway's own request, not an NBD client's: part of a recovery, or a background flush. */
#define BLOCK_BACKGROUND 0x4U
/* FLUSH: the gateway has reported BLOCK_EARLIER_LOSS to a client, so it can be cleared. */
#define BLOCK_LOSS_SEEN 0x8U

/* Flags of OPEN. Without BLOCK_OPEN_TO_READ, an OPEN revokes any other gateway's lease. */
#define BLOCK_OPEN_TO_READ 0x1U
#define BLOCK_OPEN_LEASE   0x2U /* grant a lease, unless other gateways are writing too */
/* The gateway has unflushed writes. Unless they are durable, it needs a lease to resend them. */
#define BLOCK_OPEN_UNFLUSHED 0x4U

struct block_request {
	uint16_t command;
	uint16_t flags;
	uint32_t length;
	uint64_t offset;
	uint64_t handle; /* as returned by OPEN; in an OPEN, the gateway's last lease or zero */
};

/* Flags of struct block_opened. */
#define BLOCK_READ_ONLY  0x1U
#define BLOCK_HAS_LEASES 0x2U /* the export is a writable file or device */
#define BLOCK_LEASED     0x4U /* the gateway holds the lease, whose id is in `cache_id` */
#define BLOCK_SYNCED     0x8U /* every write under the lease that the OPEN named is durable */

struct block_opened {
	uint64_t handle;
	uint64_t size;
	/* Changes when flushed data may be gone: a RAM export restarted, or the file is new. */
	uint64_t store_id;
	/* The lease id, if BLOCK_LEASED. Otherwise it changes when unflushed writes may be lost. */
	uint64_t cache_id;
	uint32_t flags;
	uint32_t reserved;
};

#define BLOCK_HOLE 0x1U /* the extent is not allocated, and reads as zeros */

struct block_extent {
	uint32_t length;
	uint32_t flags;
};

struct block_range {
	uint64_t start;
	uint64_t end;
};

#define BLOCK_MAX_RANGES (BLOCK_MAX_IO / sizeof(struct block_range))

enum block_error {
	BLOCK_STALE = 1, /* stale handle, or the target is stopping: OPEN again, and retry */
	BLOCK_NO_EXPORT,
	BLOCK_FORBIDDEN, /* the export does not allow the client's NID */
	BLOCK_INVALID,
	BLOCK_OUT_OF_RANGE,
	BLOCK_IS_READ_ONLY,
	BLOCK_NO_SPACE,
	BLOCK_IO_ERROR,
	/* The sync failed, so unflushed writes may be lost, and all handles are stale. */
	BLOCK_LOST,
	BLOCK_UNPRIVILEGED, /* the request did not come from a privileged port */
	/* FLUSH: an earlier sync lost writes that were never resent */
	BLOCK_EARLIER_LOSS,
	BLOCK_NO_WRITE_LOG, /* GET_WRITE_LOG: the log overflowed, or the target has restarted */
};

static_assert(sizeof(struct block_request) == 24, "a request has no padding");
static_assert(sizeof(struct block_opened) == 40, "a reply has no padding");

#endif
