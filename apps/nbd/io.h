/* One call of the block service. */
#ifndef APPS_NBD_IO_H
#define APPS_NBD_IO_H

#include "block/protocol.h"

#include <sys/queue.h>

#define NO_DEADLINE UINT64_MAX

struct io;
struct volume;

/** @p error is zero or an enum nbd_error. May run within volume_submit(). */
typedef void io_fn(struct io *io, uint32_t error);

struct io {
	io_fn *done;
	void *buffer;
	uint64_t offset;
	uint64_t deadline_ms; /* it is waited for beyond this while the target is at work */
	uint32_t length;
	uint32_t buffer_length; /* of the data, or the room for the reply and then its length */
	uint16_t command;       /* enum block_command */
	uint16_t flags;
	bool timed_out;
	/* The volume's. */
	bool is_journaled; /* room is reserved for it */
	bool met_failed_sync;
	uint64_t journal_end; /* when it was sent: a flush covers the changes before this */
	struct weft_call_id id;
	struct volume *volume;
	TAILQ_ENTRY(io) link;
};

TAILQ_HEAD(io_queue, io);

static inline bool io_writes(const struct io *io)
{
	return block_is_change(io->command);
}

#endif
