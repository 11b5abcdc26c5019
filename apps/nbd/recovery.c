/* Resends the journal to a target that may have lost it. Client I/O waits until that is done. */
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

static void begin_step(struct volume *volume, enum recovery_step step);
static void advance(struct volume *volume);

void recovery_free(struct recovery *recovery)
{
	replay_free(&recovery->replay);
	free(recovery->read_buffers);
	free(recovery->overwritten);
	*recovery = (struct recovery){0};
}

static uint8_t byte_of(const uint8_t *data, uint64_t index)
{
	return data != NULL ? data[index] : 0;
}

/*
 * A queued write may have reached the target just before it went down. Where @p found matches such
 * a write, substitute the journal's bytes, so that the comparison accepts either.
 */
static void ignore_queued_writes(const struct volume *volume, const struct change *part,
                                 uint8_t *found)
{
	list_for_each (node, &volume->queue) {
		const struct io *const io = CONTAINER_OF(node, struct io, link);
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
	ignore_queued_writes(volume, part, found);
	if (!is_same(part, found))
		volume_set_lost(
			volume,
			"the target does not have the bytes of some unflushed writes, and cannot tell whether another gateway has overwritten them");
}

static bool build_replay(struct volume *volume)
{
	struct recovery *const recovery = &volume->recovery;

	replay_free(&recovery->replay);
	return replay_build(&recovery->replay, &volume->journal, recovery->overwritten,
	                    recovery->overwritten_count) == 0;
}

/* Add the target's write log to `overwritten`, and go on to resend. Returns a block_error or 0. */
static int32_t apply_write_log(struct volume *volume, const struct weft_outcome *outcome)
{
	struct recovery *const recovery = &volume->recovery;
	const struct block_range *const log = (const void *)recovery->read_buffers;
	const size_t count = outcome->length / sizeof(*log);
	struct block_range *const overwritten =
		reallocarray(recovery->overwritten, recovery->overwritten_count + count + 1,
	                     sizeof(*overwritten));

	if (overwritten == NULL)
		return BLOCK_IO_ERROR;
	recovery->overwritten = overwritten;
	for (size_t i = 0; i < count; i++)
		overwritten[recovery->overwritten_count++] =
			(struct block_range){le64toh(log[i].start), le64toh(log[i].end)};
	if (!build_replay(volume))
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
	return outcome->result == BLOCK_NO_WRITE_LOG ? 0 : outcome->result;
}

static void on_outcome(const struct weft_outcome *outcome, void *arg)
{
	struct recovery_io *const call = arg;
	struct volume *const volume = call->io.volume;
	struct recovery *const recovery = &volume->recovery;

	volume_end_call(&call->io, outcome);
	call->is_busy = false;
	if (recovery->error == 0)
		recovery->error = error_of(&call->io, outcome);
	if (!volume_has_ended(volume) && recovery->error == 0) {
		if (call->io.command == BLOCK_READ)
			compare(volume, &call->part, call->io.buffer);
		else if (call->io.command == BLOCK_GET_WRITE_LOG && outcome->result == 0)
			recovery->error = apply_write_log(volume, outcome);
	}
	if (!volume_has_ended(volume))
		advance(volume);
	volume_advance(volume);
}

/* Set @p part to the next range to compare or resend. Returns false if none is left. */
static bool next_range(struct recovery *recovery, struct change *part)
{
	const struct replay *const replay = &recovery->replay;

	/* Without a write log, skip TRIMs: they cannot be compared, and may discard newer data. */
	while (recovery->next_part < replay->count && recovery->has_compared &&
	       replay->parts[recovery->next_part].command == BLOCK_TRIM)
		recovery->next_part++;
	if (recovery->next_part == replay->count)
		return false;
	const struct change *const whole = &replay->parts[recovery->next_part];
	const uint64_t from = whole->offset + recovery->done_of_part;
	const uint64_t end = whole->offset + whole->length;

	*part = change_part(whole, from,
	                    recovery->step == RECOVERY_COMPARE ? MIN(from + READ_BYTES, end) : end);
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

		if (call->is_busy || !next_range(recovery, &call->part))
			continue;
		call->io = (struct io){.offset = part->offset, .length = part->length};
		if (recovery->step == RECOVERY_COMPARE) {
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

static const char *error_text(int32_t error)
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

/* Fail this attempt. The journal is kept, so nothing is lost if a later attempt succeeds. */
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

static void begin_step(struct volume *volume, enum recovery_step step)
{
	struct recovery *const recovery = &volume->recovery;
	struct io *const io = &recovery->ios[0].io;

	recovery->step = step;
	recovery->next_part = 0;
	recovery->done_of_part = 0;
	recovery->has_compared |= step == RECOVERY_COMPARE;
	if (step == RECOVERY_NONE) {
		succeed(volume);
	} else if (step == RECOVERY_FLUSH) {
		*io = (struct io){.command = BLOCK_FLUSH};
		start_call(volume, &recovery->ios[0]);
	} else if (step == RECOVERY_GET_LOG) {
		*io = (struct io){.command = BLOCK_GET_WRITE_LOG,
		                  .offset = recovery->lost_lease,
		                  .buffer = recovery->read_buffers,
		                  .buffer_length = BLOCK_MAX_IO};
		start_call(volume, &recovery->ios[0]);
	}
}

/* Send what the current step allows, and begin the next step once no call is in flight. */
static void advance(struct volume *volume)
{
	const struct recovery *const recovery = &volume->recovery;

	while (volume->state == VOLUME_RECOVERING) {
		if (recovery->step == RECOVERY_COMPARE || recovery->step == RECOVERY_RESEND)
			send_parts(volume);
		if (volume->calls > 0)
			return;
		if (recovery->error == BLOCK_STALE)
			volume->state = VOLUME_CLOSED;
		else if (recovery->error != 0)
			fail(volume, error_text(recovery->error));
		else
			begin_step(volume, recovery->step - 1);
	}
}

void recovery_start(struct volume *volume, enum recovery_step step, uint64_t lease)
{
	struct recovery *const recovery = &volume->recovery;

	if (!volume_is_dirty(volume)) {
		succeed(volume);
		return;
	}
	if (!(volume->export.flags & BLOCK_LEASED)) {
		fail(volume, error_text(BLOCK_IS_READ_ONLY));
		return;
	}
	if (step == RECOVERY_NONE && recovery->step == RECOVERY_NONE) {
		volume->state = VOLUME_OPEN;
		return;
	}
	if (recovery->step == RECOVERY_NONE)
		say("%s may have lost unflushed writes to '%s'; recovering %" PRIu64 " of them",
		    volume->target, volume->name, journal_count(&volume->journal));
	/* If an interrupted attempt had not got to RECOVERY_RESEND, keep its step and lease. */
	if (recovery->step <= RECOVERY_RESEND) {
		recovery->step = MAX(step, RECOVERY_RESEND);
		recovery->lost_lease = lease;
	}
	recovery->error = 0;
	if (recovery->read_buffers == NULL)
		recovery->read_buffers = malloc((size_t)RECOVERY_DEPTH * READ_BYTES);
	if (recovery->read_buffers == NULL || !build_replay(volume)) {
		fail(volume, "weft-nbd is out of memory");
		return;
	}
	volume->state = VOLUME_RECOVERING;
	begin_step(volume, recovery->step);
	advance(volume);
}
