/* Queues I/O for the target, sends it as RPC calls, journals writes, and enforces --hold. */
#include "nbd/volume.h"

#include "common/text.h"
#include "nbd/wire.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

/* Shorter than the target's GRACE_MS, so that an idle gateway notices a failed sync in time. */
#define FLUSH_AFTER_MS 3000U
#define LOG_SILENCE_MS 5000U
/* A gap this long between ticks means that the gateway was stopped, not the target silent. */
#define GAP_MS 1000U

static uint32_t final_error(const struct volume *volume)
{
	return volume->state == VOLUME_STOPPED ? NBD_ESHUTDOWN : NBD_EIO;
}

void volume_set_lost(struct volume *volume, const char *why)
{
	volume->state = VOLUME_LOST;
	say("acknowledged data of '%s' on %s may be gone: %s; every request now gets EIO, until a restart of weft-nbd accepts the new contents",
	    volume->name, volume->target, why);
}

/* ---- Queues and timeouts ---- */

/* Move the stalled changes to the front of the queue, since they have waited longest. */
static void release_stalled(struct volume *volume)
{
	list_splice(&volume->stalled, &volume->queue);
	list_splice(&volume->queue, &volume->stalled);
}

void volume_fail_waiting(struct volume *volume)
{
	struct io *io;

	release_stalled(volume);
	while ((io = LIST_POP_OF(&volume->queue, struct io, link)) != NULL)
		io->done(io, final_error(volume));
}

static const char *cause_text(const struct volume *volume)
{
	if (volume->refusal != 0)
		return "it refuses to open the export";
	return volume->cause != 0 ? weft_status_text(volume->cause) : "no reply has come";
}

static void time_out(struct volume *volume, struct io *io)
{
	if (!volume->logged_timeout)
		say("%s has not served '%s' in time (%s), so requests get EIO; start the target, or give a longer --hold",
		    volume->target, volume->name, cause_text(volume));
	volume->logged_timeout = true;
	io->timed_out = true;
	io->done(io, NBD_EIO);
}

bool volume_is_overdue(const struct volume *volume, uint64_t deadline_ms, uint64_t now_ms)
{
	return now_ms >= deadline_ms && now_ms >= volume->active_ms + volume->hold_ms &&
	       now_ms >= volume->resumed_ms + MIN(volume->hold_ms, GAP_MS / 2);
}

/* Check the whole queue: retried I/O goes to the back, so the deadlines are not sorted. */
static void expire_waiting(struct volume *volume, struct list *queue, uint64_t now_ms)
{
	list_for_each (node, queue) {
		struct io *const io = CONTAINER_OF(node, struct io, link);

		if (volume_is_overdue(volume, io->deadline_ms, now_ms)) {
			list_remove(&io->link);
			time_out(volume, io);
		}
	}
}

static void expire(struct volume *volume, uint64_t now_ms)
{
	if (now_ms - volume->ticked_ms >= GAP_MS)
		volume->resumed_ms = now_ms;
	volume->ticked_ms = now_ms;
	/* Refusing to open the export does not count as activity of the target. */
	if (volume->refusal == 0)
		volume->active_ms = now_ms - MIN(weft_client_silence_ms(volume->client), now_ms);
	if (volume->opening && !volume->logged_silence && volume->refusal == 0 &&
	    now_ms >= volume->active_ms + LOG_SILENCE_MS) {
		say("waiting for %s, which does not answer for '%s' (%s); start it with that export, or check --target and --port",
		    volume->target, volume->name, cause_text(volume));
		volume->logged_silence = true;
	}
	if (!volume_is_overdue(volume, 0, now_ms))
		return;
	list_for_each (node, &volume->sent) {
		const struct io *const io = CONTAINER_OF(node, struct io, link);

		if (volume_is_overdue(volume, io->deadline_ms, now_ms))
			weft_call_cancel(volume->client, io->id);
	}
	expire_waiting(volume, &volume->queue, now_ms);
	expire_waiting(volume, &volume->stalled, now_ms);
}

/* ---- Calls ---- */

static struct block_range range_of(const struct io *io)
{
	return (struct block_range){io->offset, io->offset + io->length};
}

bool volume_call(struct volume *volume, struct io *io, weft_call_fn *done)
{
	/* Without a lease a write could not be resent safely, so it is sent with FUA. */
	const bool writes_through = io_writes(io) && !(volume->export.flags & BLOCK_LEASED);
	const struct block_request request = {
		.command = htole16(io->command),
		.flags = htole16(io->flags | (writes_through ? BLOCK_FUA : 0) |
	                         (io->command == BLOCK_FLUSH && volume->has_reported_loss
	                                  ? BLOCK_LOSS_SEEN
	                                  : 0)),
		.length = htole32(io->length),
		.offset = htole64(io->offset),
		.handle = htole64(volume->export.handle)};

	io->ordering = abandoned_choose(&volume->abandoned, io->command, le16toh(request.flags),
	                                range_of(io));
	struct weft_call call = {.size = sizeof(call),
	                         .flags = WEFT_CALL_RETRY,
	                         .request = &request,
	                         .request_length = sizeof(request),
	                         /* no RPC timeout: expire() cancels the call */
	                         .timeout_ms = UINT32_MAX,
	                         .done = done,
	                         .arg = io,
	                         .key = io->ordering.key,
	                         .conflicts = io->ordering.conflicts};

	if (io->command == BLOCK_WRITE) {
		call.data = io->buffer;
		call.data_length = io->buffer_length;
	} else {
		call.reply = io->buffer;
		call.reply_length = io->buffer_length;
	}
	if (weft_call_start(volume->client, &call, &io->id) < 0)
		return false;
	io->volume = volume;
	io->journal_end = volume->journal.end;
	list_append(&volume->sent, &io->link);
	volume->calls++;
	return true;
}

void volume_note_cause(struct volume *volume, const struct weft_outcome *outcome)
{
	const bool gave_up = outcome->status == -ECANCELED || outcome->status == -ETIMEDOUT;
	const int32_t cause = gave_up ? outcome->cause : outcome->status;

	if (cause != 0)
		volume->cause = cause;
}

void volume_end_call(struct io *io, const struct weft_outcome *outcome)
{
	struct volume *const volume = io->volume;

	list_remove(&io->link);
	volume->calls--;
	if (outcome->delivery == WEFT_DELIVERED) {
		volume->cause = 0;
		abandoned_forget(&volume->abandoned, io->ordering);
		return;
	}
	volume_note_cause(volume, outcome);
	if (io_writes(io) && outcome->delivery != WEFT_NEVER_SENT)
		abandoned_add(&volume->abandoned, range_of(io), io->ordering);
}

static uint32_t nbd_error(int32_t result)
{
	switch (result) {
	case BLOCK_INVALID:
	case BLOCK_OUT_OF_RANGE:
		return NBD_EINVAL;
	case BLOCK_FORBIDDEN:
	case BLOCK_UNPRIVILEGED:
	case BLOCK_IS_READ_ONLY:
		return NBD_EPERM;
	case BLOCK_NO_SPACE:
		return NBD_ENOSPC;
	default:
		return NBD_EIO;
	}
}

static uint32_t data_length(const struct io *io)
{
	return io->command == BLOCK_WRITE ? io->length : 0;
}

/* Update the journal. A write with FUA counts as a flush, as the target syncs the whole export. */
static void update_journal(struct volume *volume, const struct io *io)
{
	const bool is_durable = io->flags & BLOCK_FUA;

	if (io->command == BLOCK_FLUSH || is_durable)
		journal_trim(&volume->journal, io->journal_end);
	/* Journal even a FUA write if older ones remain, or a replay could overwrite it. */
	if (io->is_journaled && (!is_durable || volume_is_dirty(volume)))
		journal_append(
			&volume->journal,
			(struct change){.data = io->command == BLOCK_WRITE ? io->buffer : NULL,
		                        .offset = io->offset,
		                        .length = io->length,
		                        .command = io->command,
		                        .flags = io->flags & BLOCK_NO_HOLE});
}

/* Process the target's reply. Returns zero or an enum nbd_error for the client. */
static uint32_t process_reply(struct volume *volume, struct io *io,
                              const struct weft_outcome *outcome)
{
	if (volume->logged_timeout)
		say("%s serves '%s' again", volume->target, volume->name);
	volume->logged_timeout = false;
	volume->answers++;
	if (io->command == BLOCK_FLUSH)
		volume->has_reported_loss = outcome->result == BLOCK_EARLIER_LOSS;
	if (outcome->status != 0 || outcome->result != 0)
		return nbd_error(outcome->result);
	/* Fail a short reply, or the client would get stale bytes from the buffer. */
	if (io->command != BLOCK_EXTENTS && io->command != BLOCK_WRITE &&
	    outcome->length != io->buffer_length)
		return NBD_EIO;
	if (io->command == BLOCK_GET_SIZE)
		volume->export.size =
			MAX(volume->export.size, le64toh(*(const uint64_t *)io->buffer));
	else
		volume->served = true;
	update_journal(volume, io);
	io->buffer_length = outcome->length;
	return 0;
}

static void close_export(struct volume *volume)
{
	if (volume->state == VOLUME_OPEN)
		volume->state = VOLUME_CLOSED;
}

static bool means_stale_handle(const struct weft_outcome *outcome)
{
	return outcome->status == 0 &&
	       (outcome->result == BLOCK_STALE || outcome->result == BLOCK_LOST);
}

/* Whether to retry after a stale handle. After a failed sync, recovery gets one chance. */
static bool may_retry(const struct volume *volume, struct io *io, int32_t result)
{
	if (result == BLOCK_STALE)
		return true;
	const bool is_first = !io->saw_failed_sync;

	io->saw_failed_sync = true;
	return is_first && volume_is_dirty(volume);
}

static void on_outcome(const struct weft_outcome *outcome, void *arg)
{
	struct io *const io = arg;
	struct volume *const volume = io->volume;

	volume_end_call(io, outcome);
	if (io->is_journaled)
		journal_unreserve(&volume->journal, data_length(io));
	/* A weftd that has restarted without exports has no service, until one is added. */
	const bool lacks_service = outcome->status == -ENOSYS;

	/* After a change of its access list, the next OPEN makes both sides log the refusal. */
	if (lacks_service || means_stale_handle(outcome) ||
	    (outcome->status == 0 && block_denies_access(outcome->result)))
		close_export(volume);
	if (volume_has_ended(volume))
		io->done(io, final_error(volume));
	else if (outcome->delivery != WEFT_DELIVERED && !lacks_service)
		time_out(volume, io);
	else if (lacks_service ||
	         (means_stale_handle(outcome) && may_retry(volume, io, outcome->result)))
		list_append(&volume->queue, &io->link);
	else
		io->done(io, process_reply(volume, io, outcome));
	release_stalled(volume);
	volume_advance(volume);
}

static void on_background_flush(const struct weft_outcome *outcome, void *arg)
{
	struct io *const io = arg;
	struct volume *const volume = io->volume;

	volume_end_call(io, outcome);
	volume->is_flushing = false;
	if (outcome->status == 0 && outcome->result == 0)
		journal_trim(&volume->journal, io->journal_end);
	else
		close_export(volume);
	release_stalled(volume);
	volume_advance(volume);
}

static void flush_in_background(struct volume *volume)
{
	if (volume->state != VOLUME_OPEN || volume->is_flushing || !volume_is_dirty(volume))
		return;
	volume->background_flush = (struct io){
		.command = BLOCK_FLUSH, .flags = BLOCK_BACKGROUND, .deadline_ms = NO_DEADLINE};
	volume->is_flushing = volume_call(volume, &volume->background_flush, on_background_flush);
}

/* Overlapping changes go one at a time, or the target's order could differ from the journal's. */
static bool overlaps_change_in_flight(const struct volume *volume, const struct io *io)
{
	list_for_each (node, &volume->sent) {
		const struct io *const other = CONTAINER_OF(node, struct io, link);

		if (io_writes(other) && other->offset < io->offset + io->length &&
		    io->offset < other->offset + other->length)
			return true;
	}
	return false;
}

static bool may_send_change(struct volume *volume, const struct io *io)
{
	if (!list_empty(&volume->stalled) || overlaps_change_in_flight(volume, io))
		return false;
	if (journal_reserve(&volume->journal, data_length(io)))
		return true;
	flush_in_background(volume);
	return false;
}

static void send_io(struct volume *volume, struct io *io)
{
	io->is_journaled = io_writes(io) && (volume->export.flags & BLOCK_LEASED);
	if (io->is_journaled && !may_send_change(volume, io)) {
		list_append(&volume->stalled, &io->link);
		return;
	}
	if (volume_call(volume, io, on_outcome))
		return;
	if (io->is_journaled)
		journal_unreserve(&volume->journal, data_length(io));
	io->done(io, NBD_EIO);
}

static void send_waiting(struct volume *volume)
{
	while (!list_empty(&volume->queue) && volume->state == VOLUME_OPEN &&
	       volume->calls - volume->is_flushing < VOLUME_MAX_CALLS) {
		struct io *const io = LIST_FIRST_OF(&volume->queue, struct io, link);

		if (io_writes(io) && volume_must_reopen_to_write(volume)) {
			close_export(volume);
			return;
		}
		list_remove(&io->link);
		send_io(volume, io);
	}
	if (journal_is_half_full(&volume->journal))
		flush_in_background(volume);
}

void volume_advance(struct volume *volume)
{
	if (volume_has_ended(volume))
		volume_fail_waiting(volume);
	else
		send_waiting(volume);
	/* Reopen only with no call in flight, so that the journal has every acknowledged write. */
	if (volume->state == VOLUME_CLOSED && volume->calls == 0) {
		release_stalled(volume);
		volume_open(volume);
	}
}

void volume_submit(struct volume *volume, struct io *io)
{
	io->timed_out = false;
	io->saw_failed_sync = false;
	list_append(&volume->queue, &io->link);
	volume_advance(volume);
}

void volume_target_down(struct volume *volume)
{
	if (volume->state == VOLUME_STOPPED)
		return;
	volume->refusal = 0;
	volume->cause = 0;
	volume->logged_open = false;
	volume->open_after_ms = 0;
	close_export(volume);
	volume_advance(volume);
}

void volume_tick(struct volume *volume, uint64_t now_ms)
{
	if (volume->state == VOLUME_STOPPED)
		return;
	expire(volume, now_ms);
	if (now_ms >= volume->journal.oldest_ms + FLUSH_AFTER_MS)
		flush_in_background(volume);
	volume_advance(volume);
}

/* How long a call may go without a keepalive: the RPC default, but at most half of --hold. */
static uint32_t keepalive_timeout_ms(const struct volume_opts *options)
{
	return MIN(options->hold_ms / 2, options->op_timeout_ms / 4);
}

int volume_start(struct volume *volume, struct weft_worker *worker,
                 const struct volume_opts *options, struct weft_error *error)
{
	const struct weft_client_opts opts = {.size = sizeof(opts),
	                                      .service = BLOCK_SERVICE,
	                                      .server.nid = options->target,
	                                      .depth = WEFT_RPC_MAX_DEPTH,
	                                      .patience_ms = keepalive_timeout_ms(options)};

	*volume = (struct volume){.name = options->name, .hold_ms = options->hold_ms};
	list_init(&volume->sent);
	list_init(&volume->queue);
	list_init(&volume->stalled);
	weft_nid_format(options->target, volume->target);
	if (journal_init(&volume->journal, options->unflushed_bytes) < 0)
		return explain(error, -ENOMEM,
		               "no memory for unflushed writes; give a smaller --unflushed");
	const int rc = weft_client_open(worker, &opts, &volume->client);

	if (rc < 0)
		return explain(error, rc, "cannot call %s: %s; %s", volume->target,
		               weft_status_text(rc),
		               rc == -ENETUNREACH ? "add a --nid on its network, or a --route to it"
		                                  : "check --target, and that memory is free");
	volume_advance(volume);
	return 0;
}

void volume_stop(struct volume *volume)
{
	volume->state = VOLUME_STOPPED;
	if (volume->client == NULL)
		return;
	weft_client_close(volume->client);
	volume->client = NULL;
	volume_fail_waiting(volume);
}

void volume_free(struct volume *volume)
{
	recovery_free(&volume->recovery);
	journal_fini(&volume->journal);
}
