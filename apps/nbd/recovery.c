#include "nbd/recovery.h"

#include "common/alarm.h"
#include "common/text.h"
#include "nbd/volume.h"

#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define READ_BYTES (256U << 10)
#define RETRY_MS   1000U

static_assert(RECOVERY_DEPTH * READ_BYTES >= BLOCK_MAX_IO,
              "the read buffers hold a list of ranges");

static void begin_step(struct volume *volume, enum recovery_need need);
static void go_on(struct volume *volume);

static void free_attempt(struct recovery *recovery)
{
	overlay_free(&recovery->overlay);
	free(recovery->read_buffers);
	recovery->read_buffers = NULL;
}

void recovery_free(struct recovery *recovery)
{
	free_attempt(recovery);
	free(recovery->newer);
	*recovery = (struct recovery){0};
}

static uint8_t byte_of(const uint8_t *data, uint64_t index)
{
	return data != NULL ? data[index] : 0;
}

/* A request that waits may have been carried out just before the target went down. */
static void undo_unanswered(const struct volume *volume, const struct change *part, uint8_t *found)
{
	for (const struct io *io = TAILQ_FIRST(&volume->queue); io != NULL;
	     io = TAILQ_NEXT(io, link)) {
		const uint64_t end = MIN(io->offset + io->length, part->offset + part->length);

		for (uint64_t at = MAX(io->offset, part->offset); at < end && io_writes(io); at++) {
			if (found[at - part->offset] == byte_of(io->buffer, at - io->offset))
				found[at - part->offset] = byte_of(part->data, at - part->offset);
		}
	}
}

static bool is_same(const struct change *part, const uint8_t *found)
{
	if (part->data != NULL)
		return memcmp(found, part->data, part->length) == 0;
	return found[0] == 0 && memcmp(found, found + 1, part->length - 1) == 0;
}

static void compare(struct volume *volume, const struct change *part, uint8_t *found)
{
	if (is_same(part, found))
		return;
	undo_unanswered(volume, part, found);
	if (!is_same(part, found))
		volume_lose(
			volume,
			"the target does not have the bytes of some unflushed writes, and cannot tell whether another gateway has overwritten them");
}

static bool build_overlay(struct volume *volume)
{
	struct recovery *const recovery = &volume->recovery;

	overlay_free(&recovery->overlay);
	return overlay_build(&recovery->overlay, &volume->journal, recovery->newer,
	                     recovery->newer_count) == 0;
}

/* Returns an enum block_error. */
static int32_t take_newer_ranges(struct volume *volume, const struct weft_outcome *outcome)
{
	struct recovery *const recovery = &volume->recovery;
	const size_t count = outcome->length / sizeof(struct block_range);
	struct block_range *const newer =
		reallocarray(recovery->newer, recovery->newer_count + count + 1, sizeof(*newer));

	if (newer == NULL)
		return BLOCK_IO_ERROR;
	recovery->newer = newer;
	for (size_t i = 0; i < count; i++) {
		struct block_range range;

		memcpy(&range, recovery->read_buffers + i * sizeof(range), sizeof(range));
		newer[recovery->newer_count++] =
			(struct block_range){le64toh(range.start), le64toh(range.end)};
	}
	if (!build_overlay(volume))
		return BLOCK_IO_ERROR;
	begin_step(volume, RECOVERY_RESEND);
	return 0;
}

static int32_t error_of(const struct io *io, const struct weft_outcome *outcome)
{
	if (outcome->status != 0)
		return BLOCK_STALE;
	if (outcome->result == 0 && io->command == BLOCK_READ && outcome->length != io->length)
		return BLOCK_IO_ERROR;
	return outcome->result == BLOCK_NOT_KNOWN ? 0 : outcome->result;
}

static void on_outcome(const struct weft_outcome *outcome, void *arg)
{
	struct recovery_io *const call = arg;
	struct volume *const volume = call->io.volume;
	struct recovery *const recovery = &volume->recovery;

	volume_end_call(&call->io);
	call->is_busy = false;
	if (recovery->error == 0)
		recovery->error = error_of(&call->io, outcome);
	if (!volume_has_ended(volume) && recovery->error == 0) {
		if (call->io.command == BLOCK_READ)
			compare(volume, &call->part, call->io.buffer);
		else if (call->io.command == BLOCK_GET_NEWER && outcome->result == 0)
			recovery->error = take_newer_ranges(volume, outcome);
	}
	if (!volume_has_ended(volume))
		go_on(volume);
	volume_advance(volume);
}

/* Returns false at the end of the step. */
static bool take_part(struct recovery *recovery, struct change *part)
{
	const struct overlay *const overlay = &recovery->overlay;

	/* What a TRIM leaves cannot be compared, and sent again it could discard a newer write. */
	while (recovery->next_part < overlay->count && recovery->has_compared &&
	       overlay->parts[recovery->next_part].command == BLOCK_TRIM)
		recovery->next_part++;
	if (recovery->next_part == overlay->count)
		return false;
	const struct change *const whole = &overlay->parts[recovery->next_part];
	const uint64_t from = whole->offset + recovery->done_of_part;
	const uint64_t end = whole->offset + whole->length;

	*part = change_part(whole, from,
	                    recovery->need == RECOVERY_COMPARE ? MIN(from + READ_BYTES, end) : end);
	recovery->done_of_part += part->length;
	if (recovery->done_of_part == whole->length) {
		recovery->next_part++;
		recovery->done_of_part = 0;
	}
	return true;
}

static void start_call(struct volume *volume, struct recovery_io *call)
{
	call->io.deadline_ms = NO_DEADLINE;
	call->io.flags |= BLOCK_BACKGROUND;
	call->is_busy = volume_call(volume, &call->io, on_outcome);
	if (!call->is_busy)
		volume->recovery.error = BLOCK_IO_ERROR;
}

static void send_parts(struct volume *volume)
{
	struct recovery *const recovery = &volume->recovery;

	for (size_t i = 0; i < RECOVERY_DEPTH && recovery->error == 0; i++) {
		struct recovery_io *const call = &recovery->ios[i];
		const struct change *const part = &call->part;

		if (call->is_busy || !take_part(recovery, &call->part))
			continue;
		call->io = (struct io){.offset = part->offset, .length = part->length};
		if (recovery->need == RECOVERY_COMPARE) {
			call->io.command = BLOCK_READ;
			call->io.buffer = recovery->read_buffers + i * READ_BYTES;
		} else {
			call->io.command = part->command;
			call->io.flags = part->flags;
			call->io.buffer = (void *)(uintptr_t)part->data;
		}
		call->io.buffer_length = call->io.buffer != NULL ? part->length : 0;
		start_call(volume, call);
	}
}

static void succeed(struct volume *volume)
{
	struct recovery *const recovery = &volume->recovery;

	if (recovery->has_failed)
		say("the unflushed writes to '%s' on %s are now durable, and requests are served",
		    volume->name, volume->target);
	recovery_free(recovery);
	journal_trim(&volume->journal, volume->journal.end);
	volume->state = VOLUME_OPEN;
}

static const char *describe(int32_t error)
{
	switch (error) {
	case BLOCK_IS_READ_ONLY:
		return "the export is no longer writable";
	case BLOCK_NO_SPACE:
		return "there is no space left";
	default:
		return "the target's storage fails";
	}
}

/* The journal is kept, so nothing is lost if a later attempt succeeds. */
static void fail(struct volume *volume, const char *why)
{
	if (!volume->recovery.has_failed)
		say("cannot make the unflushed writes to '%s' on %s durable: %s; requests get EIO until that is repaired, or a restart of weft-nbd gives those writes up",
		    volume->name, volume->target, why);
	volume->recovery.has_failed = true;
	volume->state = VOLUME_CLOSED;
	volume->open_after_ms = clock_ms() + RETRY_MS;
	volume_fail_waiting(volume);
}

static void begin_step(struct volume *volume, enum recovery_need need)
{
	struct recovery *const recovery = &volume->recovery;
	struct io *const io = &recovery->ios[0].io;

	recovery->need = need;
	recovery->next_part = 0;
	recovery->done_of_part = 0;
	recovery->has_compared |= need == RECOVERY_COMPARE;
	if (need == RECOVERY_NONE) {
		succeed(volume);
	} else if (need == RECOVERY_FLUSH) {
		*io = (struct io){.command = BLOCK_FLUSH};
		start_call(volume, &recovery->ios[0]);
	} else if (need == RECOVERY_ASK) {
		*io = (struct io){.command = BLOCK_GET_NEWER,
		                  .offset = recovery->lost_lease,
		                  .buffer = recovery->read_buffers,
		                  .buffer_length = BLOCK_MAX_IO};
		start_call(volume, &recovery->ios[0]);
	}
}

static void go_on(struct volume *volume)
{
	const struct recovery *const recovery = &volume->recovery;

	while (volume->state == VOLUME_RECOVERING) {
		if (recovery->need == RECOVERY_COMPARE || recovery->need == RECOVERY_RESEND)
			send_parts(volume);
		if (volume->calls > 0)
			return;
		if (recovery->error == BLOCK_STALE)
			volume->state = VOLUME_CLOSED;
		else if (recovery->error != 0)
			fail(volume, describe(recovery->error));
		else
			begin_step(volume, recovery->need - 1);
	}
}

static bool prepare(struct volume *volume)
{
	struct recovery *const recovery = &volume->recovery;

	free_attempt(recovery);
	recovery->error = 0;
	recovery->read_buffers = malloc((size_t)RECOVERY_DEPTH * READ_BYTES);
	return recovery->read_buffers != NULL && build_overlay(volume);
}

void recovery_start(struct volume *volume, enum recovery_need need, uint64_t lease)
{
	struct recovery *const recovery = &volume->recovery;

	if (!volume_is_dirty(volume)) {
		succeed(volume);
		return;
	}
	if (!(volume->export.flags & BLOCK_LEASED)) {
		fail(volume, describe(BLOCK_IS_READ_ONLY));
		return;
	}
	if (need == RECOVERY_NONE && recovery->need == RECOVERY_NONE) {
		volume->state = VOLUME_OPEN;
		return;
	}
	if (recovery->need == RECOVERY_NONE)
		say("%s may have lost unflushed writes to '%s'; recovering %" PRIu64 " of them",
		    volume->target, volume->name, journal_count(&volume->journal));
	/* An earlier attempt may not have found out yet what was written since an earlier lease. */
	if (recovery->need <= RECOVERY_RESEND) {
		recovery->need = MAX(need, RECOVERY_RESEND);
		recovery->lost_lease = lease;
	}
	if (!prepare(volume)) {
		fail(volume, "weft-nbd is out of memory");
		return;
	}
	volume->state = VOLUME_RECOVERING;
	begin_step(volume, recovery->need);
	go_on(volume);
}
