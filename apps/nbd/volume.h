/*
 * The target's export, as all clients share it. It is opened again whenever the target restarts,
 * I/O waits meanwhile, and once acknowledged data may be gone, all I/O fails.
 */
#ifndef APPS_NBD_VOLUME_H
#define APPS_NBD_VOLUME_H

#include "block/protocol.h"

#include <stdbool.h>
#include <sys/queue.h>

#define VOLUME_MAX_CALLS (WEFT_RPC_MAX_DEPTH - 1) /* the last is for OPEN */

struct io;

/** @p error is zero or an enum nbd_error. May run within volume_submit(). */
typedef void io_fn(struct io *io, uint32_t error);

/** One call of the block service. */
struct io {
	io_fn *done;
	void *buffer; /* from the pool; if a WRITE fails, the volume may keep it and leave NULL */
	uint64_t offset;
	uint64_t deadline_ms;
	uint32_t length;
	uint32_t buffer_length; /* of the data, or the room for the reply and then its length */
	uint16_t command;       /* enum block_command */
	uint16_t flags;
	bool timed_out;
	/* The volume's. */
	bool over_unflushed;
	uint32_t generation;
	uint64_t writes_before;
	struct volume *volume;
	TAILQ_ENTRY(io) link;
};

enum volume_state {
	VOLUME_CLOSED, /* and to be opened */
	VOLUME_OPEN,
	VOLUME_LOST,
	VOLUME_STOPPED,
};

struct volume {
	struct weft_worker *worker;
	struct weft_client *client;
	const char *name;
	char target[WEFT_NID_TEXT];
	enum volume_state state;
	struct block_opened export; /* in the host's byte order */
	struct block_opened reply;
	uint32_t generation; /* changes with `export`; zero until there is one */
	int32_t refusal;     /* what the latest OPEN was answered with */
	bool opening;
	bool served;
	bool missed;      /* the log has said that the target does not answer */
	uint64_t writes;  /* answered, and not durable by themselves */
	uint64_t flushed; /* how many of those a flush has covered */
	uint64_t answers;
	uint32_t calls;
	uint32_t waiting;
	TAILQ_HEAD(io_queue, io) queue;
	/* Buffers of failed writes. No call is made while there are any, which bounds them. */
	void *kept[VOLUME_MAX_CALLS];
	uint32_t kept_count;
	uint32_t kept_before_open;
};

static inline bool io_writes(const struct io *io)
{
	return io->command == BLOCK_WRITE || io->command == BLOCK_TRIM || io->command == BLOCK_ZERO;
}

static inline bool volume_is_dirty(const struct volume *volume)
{
	return volume->flushed != volume->writes;
}

/** Whether clients can be told its size. After the first I/O, another size would be a loss. */
static inline bool volume_is_known(const struct volume *volume)
{
	return volume->state == VOLUME_OPEN || volume->served;
}

static inline bool volume_needs_ticks(const struct volume *volume)
{
	return volume->state == VOLUME_CLOSED || volume->waiting > 0;
}

int volume_start(struct volume *volume, struct weft_worker *worker, struct weft_nid target,
                 const char *name, struct weft_error *error);

/** Ownership: @p io and its buffer are lent until its `done`. */
void volume_submit(struct volume *volume, struct io *io);

/** The target may be about to restart: open the export again. */
void volume_doubt(struct volume *volume);

/** Repeat a refused OPEN, and fail what has waited too long. */
void volume_tick(struct volume *volume, uint64_t now_ms);

/** Fail all I/O with ESHUTDOWN. That of open calls follows in later polls. May be repeated. */
void volume_stop(struct volume *volume);

#endif
