/*
 * The target's export, as all clients share it. It is opened again whenever its handle becomes
 * stale, and I/O waits meanwhile. Once acknowledged data is gone for good, all I/O fails.
 */
#ifndef APPS_NBD_VOLUME_H
#define APPS_NBD_VOLUME_H

#include "nbd/io.h"
#include "nbd/journal.h"
#include "nbd/options.h"
#include "nbd/recovery.h"

#define VOLUME_MAX_CALLS (WEFT_RPC_MAX_DEPTH - 1) /* the last is for the background flush */

enum volume_state {
	VOLUME_CLOSED, /* it is opened once no call is left */
	VOLUME_RECOVERING,
	VOLUME_OPEN,
	VOLUME_LOST,
	VOLUME_STOPPED,
};

struct volume {
	struct weft_client *client;
	const char *name;
	char target[WEFT_NID_TEXT];
	enum volume_state state;
	bool served;
	bool has_reported_loss; /* the last FLUSH was answered with BLOCK_EARLIER_LOSS */

	/* Opening: see open.c. */
	struct block_opened export; /* in the host's byte order */
	struct block_opened reply;
	uint64_t lease;          /* the last one held, or zero */
	uint64_t open_after_ms;  /* after a refusal or a failed recovery */
	uint64_t lease_after_ms; /* when to ask for a lease again, while writing without one */
	int32_t refusal;         /* what the latest OPEN was answered with */
	uint16_t open_flags;     /* of the latest OPEN */
	bool opening;
	bool said_open; /* since the target was last down */

	/* Waiting for the target. */
	uint32_t hold_ms;
	uint64_t heard_ms; /* when it last showed that it is at work */
	uint64_t ticked_ms;
	uint64_t resumed_ms; /* the first tick after a gap, as when this process was stopped */
	bool said_silent;    /* since the export was last opened */
	bool missed;         /* the log has said that the target does not answer */

	uint64_t answers;
	uint32_t calls;
	uint32_t waiting;
	struct io_queue sent;
	struct io_queue queue;
	struct io_queue
		stalled; /* changes that wait for room in the journal, or for an overlapping one */
	struct journal journal;
	struct io background_flush;
	bool is_flushing;
	struct recovery recovery;
};

static inline bool volume_is_dirty(const struct volume *volume)
{
	return journal_count(&volume->journal) > 0;
}

static inline bool volume_has_ended(const struct volume *volume)
{
	return volume->state == VOLUME_LOST || volume->state == VOLUME_STOPPED;
}

/** Whether clients can be told its size. After the first I/O, a smaller one would be a loss. */
static inline bool volume_is_known(const struct volume *volume)
{
	return volume->state == VOLUME_OPEN || volume->served;
}

static inline bool volume_needs_ticks(const struct volume *volume)
{
	return volume->calls > 0 || (!volume_has_ended(volume) &&
	                             (volume->state != VOLUME_OPEN || volume_is_dirty(volume)));
}

/** Call volume_stop() and volume_free() even if this fails. */
int volume_start(struct volume *volume, struct weft_worker *worker, const struct options *options,
                 struct weft_error *error);

/** Ownership: @p io and its buffer are lent until its `done`. */
void volume_submit(struct volume *volume, struct io *io);

/** The connection to the target has closed, so it may be about to restart. */
void volume_target_down(struct volume *volume);

/** Whether @p deadline_ms has passed, and the target has shown no work for as long as `hold_ms`. */
bool volume_is_overdue(const struct volume *volume, uint64_t deadline_ms, uint64_t now_ms);

/** Repeat a refused OPEN, flush what has waited long enough, and fail what is overdue. */
void volume_tick(struct volume *volume, uint64_t now_ms);

/** Fail all I/O with ESHUTDOWN. That of open calls follows in later polls. May be repeated. */
void volume_stop(struct volume *volume);

/** Once it has stopped and has no calls. */
void volume_free(struct volume *volume);

/* ---- For open.c and recovery.c ---- */

/** Start the call for @p io, which counts in `calls` until @p done calls volume_end_call(). */
bool volume_call(struct volume *volume, struct io *io, weft_call_fn *done);
void volume_end_call(struct io *io);

/** Do what the state now allows: open the export, or send what waits. */
void volume_advance(struct volume *volume);

/** Give EIO to all that waits. */
void volume_fail_waiting(struct volume *volume);

void volume_lose(struct volume *volume, const char *why);

#endif
