/*
 * The block service, on weft/rpc.h. Every field is little-endian, and every call may be repeated.
 * A reply's `result` is zero or an enum block_error.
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
 *                                     BLOCK_GET_NEWER tells where, if the target still knows
 */
#ifndef APPS_BLOCK_PROTOCOL_H
#define APPS_BLOCK_PROTOCOL_H

#include <assert.h>
#include <stdbool.h>
#include <stdint.h>
#include <weft/rpc.h>

#define BLOCK_SERVICE  0x626c6b31U /* "blk1" */
#define BLOCK_MAX_NAME 255U
#define BLOCK_MAX_IO   WEFT_MAX_MESSAGE /* of a READ or a WRITE */

enum block_command {
	BLOCK_OPEN = 1, /* `length` bytes of name follow the request; replies struct block_opened */
	BLOCK_READ,
	BLOCK_WRITE, /* with the call's data */
	BLOCK_FLUSH, /* syncs the whole export */
	BLOCK_TRIM,
	BLOCK_ZERO,
	BLOCK_EXTENTS,  /* replies the struct block_extent of `offset`, and maybe some after it */
	BLOCK_GET_SIZE, /* replies the export's present size, as 64 bits */
	/* Replies each struct block_range that was written since the lease `offset` was lost. */
	BLOCK_GET_NEWER,
};

static inline bool block_is_change(uint16_t command)
{
	return command == BLOCK_WRITE || command == BLOCK_TRIM || command == BLOCK_ZERO;
}

#define BLOCK_FUA     0x1U /* WRITE, TRIM, ZERO: answer only once it is durable */
#define BLOCK_NO_HOLE 0x2U /* ZERO: keep the range allocated */
/* No client asked for it: it is part of a recovery, or a flush to make room for more writes. */
#define BLOCK_BACKGROUND 0x4U
#define BLOCK_LOSS_SEEN  0x8U /* FLUSH: the gateway has passed BLOCK_EARLIER_LOSS on to a client */

/* The flags of OPEN. Without BLOCK_OPEN_TO_READ, it ends the lease of any other gateway. */
#define BLOCK_OPEN_TO_READ 0x1U
#define BLOCK_OPEN_LEASE   0x2U /* grant a lease, unless other gateways are writing too */
/* The gateway has unflushed writes. Unless they are durable, it needs a lease to send them again.
 */
#define BLOCK_OPEN_UNFLUSHED 0x4U

struct block_request {
	uint16_t command;
	uint16_t flags;
	uint32_t length;
	uint64_t offset;
	uint64_t handle; /* from OPEN; in an OPEN, the gateway's last lease or zero */
};

#define BLOCK_READ_ONLY  0x1U
#define BLOCK_HAS_LEASES 0x2U /* it is a writable file or device */
#define BLOCK_LEASED     0x4U /* the handle comes with the lease `cache_id` */
#define BLOCK_SYNCED     0x8U /* every write under the lease that the OPEN named is durable */

struct block_opened {
	uint64_t handle;
	uint64_t size;
	/* Changes when what was flushed may be gone: a RAM export has restarted, or it is another
	 * file. */
	uint64_t store_id;
	/* The lease. Without one, a number that changes when unflushed writes may be gone. */
	uint64_t cache_id;
	uint32_t flags;
	uint32_t reserved;
};

#define BLOCK_HOLE 0x1U /* not allocated, and reads as zeros */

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
	BLOCK_STALE = 1, /* the handle is, or the target is stopping: open again, and repeat */
	BLOCK_NO_EXPORT,
	BLOCK_FORBIDDEN, /* to this NID */
	BLOCK_INVALID,
	BLOCK_OUT_OF_RANGE,
	BLOCK_IS_READ_ONLY,
	BLOCK_NO_SPACE,
	BLOCK_IO_ERROR,
	BLOCK_LOST, /* the sync failed, so unflushed writes may be gone, and handles are stale */
	BLOCK_UNPRIVILEGED, /* the request did not come from a privileged port */
	BLOCK_EARLIER_LOSS, /* FLUSH: a sync has lost writes whose gateway has gone */
	BLOCK_NOT_KNOWN,    /* GET_NEWER: the target has restarted since, or there are too many */
};

static_assert(sizeof(struct block_request) == 24, "a request has no padding");
static_assert(sizeof(struct block_opened) == 40, "a reply has no padding");

#endif
