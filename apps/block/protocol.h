/*
 * The block service, on weft/rpc.h. Every field is little-endian, and every call may be repeated.
 * A reply's `result` is zero or an enum block_error.
 */
#ifndef APPS_BLOCK_PROTOCOL_H
#define APPS_BLOCK_PROTOCOL_H

#include <assert.h>
#include <stdint.h>
#include <weft/rpc.h>

#define BLOCK_SERVICE  0x626c6b31U /* "blk1" */
#define BLOCK_MAX_NAME 255U
#define BLOCK_MAX_IO   WEFT_MAX_MESSAGE /* of a READ or a WRITE */

enum block_command {
	BLOCK_OPEN = 1, /* `length` bytes of name follow the request; replies struct block_opened */
	BLOCK_READ,
	BLOCK_WRITE, /* with the call's data */
	BLOCK_FLUSH, /* covers every write that was answered before it, to any client */
	BLOCK_TRIM,
	BLOCK_ZERO,
	BLOCK_EXTENTS, /* replies at least one struct block_extent, from `offset`, within `length`
	                */
};

#define BLOCK_FUA     0x1U /* WRITE, TRIM, ZERO: answer only once it is durable */
#define BLOCK_NO_HOLE 0x2U /* ZERO: keep the range allocated */

struct block_request {
	uint16_t command;
	uint16_t flags;
	uint32_t length;
	uint64_t offset;
	uint64_t handle; /* from OPEN, and good until the target process ends */
};

#define BLOCK_READ_ONLY 0x1U

struct block_opened {
	uint64_t handle;
	uint64_t size;
	/* Changes when what was flushed may be gone: a RAM export has restarted, or it is another
	 * file. */
	uint64_t store_id;
	/* Changes when what was not flushed may be gone: the target's host has restarted. */
	uint64_t cache_id;
	uint32_t flags;
	uint32_t reserved;
};

#define BLOCK_HOLE 0x1U /* not allocated, and reads as zeros */

struct block_extent {
	uint32_t length;
	uint32_t flags;
};

enum block_error {
	BLOCK_STALE = 1, /* the target has restarted, or is stopping: open again, and repeat */
	BLOCK_NO_EXPORT,
	BLOCK_FORBIDDEN, /* to this NID */
	BLOCK_INVALID,
	BLOCK_OUT_OF_RANGE,
	BLOCK_IS_READ_ONLY,
	BLOCK_NO_SPACE,
	BLOCK_IO_ERROR,
	BLOCK_LOST, /* a sync has failed, so what was not flushed may be gone */
};

static_assert(sizeof(struct block_request) == 24, "a request has no padding");
static_assert(sizeof(struct block_opened) == 40, "a reply has no padding");

#endif
