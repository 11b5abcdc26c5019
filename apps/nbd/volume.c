#include "nbd/volume.h"

#include "common/alarm.h"
#include "common/text.h"
#include "nbd/wire.h"

#include <errno.h>
#include <inttypes.h>

#define OPEN_TIMEOUT_MS 30000U

static void open_export(struct volume *volume);
static void dispatch(struct volume *volume);

static bool has_ended(const struct volume *volume)
{
	return volume->state == VOLUME_LOST || volume->state == VOLUME_STOPPED;
}

static uint32_t final_error(const struct volume *volume)
{
	return volume->state == VOLUME_STOPPED ? NBD_ESHUTDOWN : NBD_EIO;
}

static void lose(struct volume *volume, const char *why)
{
	volume->state = VOLUME_LOST;
	say("acknowledged data of '%s' on %s may be gone: %s; every request now gets EIO, until a restart of weft-nbd accepts the new contents",
	    volume->name, volume->target, why);
}

static void time_out(struct volume *volume, struct io *io)
{
	if (!volume->missed)
		say("%s has not served '%s' in time, so requests get EIO; start the target, or give a longer --hold",
		    volume->target, volume->name);
	volume->missed = true;
	io->timed_out = true;
	io->done(io, NBD_EIO);
}

static void enqueue(struct volume *volume, struct io *io)
{
	TAILQ_INSERT_TAIL(&volume->queue, io, link);
	volume->waiting++;
}

static void dequeue(struct volume *volume, struct io *io)
{
	TAILQ_REMOVE(&volume->queue, io, link);
	volume->waiting--;
}

static uint32_t nbd_error(int32_t result)
{
	switch (result) {
	case BLOCK_INVALID:
	case BLOCK_OUT_OF_RANGE:
		return NBD_EINVAL;
	case BLOCK_FORBIDDEN:
	case BLOCK_IS_READ_ONLY:
		return NBD_EPERM;
	case BLOCK_NO_SPACE:
		return NBD_ENOSPC;
	default:
		return NBD_EIO;
	}
}

/* Returns the error for the client. */
static uint32_t take_answer(struct volume *volume, struct io *io,
                            const struct weft_outcome *outcome)
{
	if (volume->missed)
		say("%s serves '%s' again", volume->target, volume->name);
	volume->missed = false;
	volume->answers++;
	if (outcome->result != 0)
		return nbd_error(outcome->result);
	/* The rest of the buffer holds some earlier request's bytes. */
	if (io->command == BLOCK_READ && outcome->length != io->length)
		return NBD_EIO;
	volume->served = true;
	if (io_writes(io) && !(io->flags & BLOCK_FUA))
		volume->writes++;
	if (io->command == BLOCK_FLUSH && io->writes_before > volume->flushed)
		volume->flushed = io->writes_before;
	io->buffer_length = outcome->length;
	return 0;
}

/*
 * A target that was stopped while it pulled into RAM reads on when it wakes, and would store the
 * buffer's next contents. That is over once an OPEN made from now on has its reply.
 */
static void keep_buffer(struct volume *volume, struct io *io)
{
	volume->kept[volume->kept_count++] = io->buffer;
	io->buffer = NULL;
	volume_doubt(volume);
}

/* Returns whether all are gone. */
static bool free_kept_buffers(struct volume *volume)
{
	if (volume->kept_count > volume->kept_before_open)
		return false;
	while (volume->kept_count > 0)
		weft_buf_free(volume->worker, volume->kept[--volume->kept_count]);
	return true;
}

/* A kernel drops the pages that it could not write, so no later flush makes up for it. */
static bool reports_loss(const struct io *io, int32_t result)
{
	return (result == BLOCK_LOST ||
	        (io->command == BLOCK_FLUSH && result != 0 && result != BLOCK_STALE)) &&
	       (io->over_unflushed || volume_is_dirty(io->volume));
}

static void on_outcome(const struct weft_outcome *outcome, void *arg)
{
	struct io *const io = arg;
	struct volume *const volume = io->volume;

	volume->calls--;
	if (outcome->status != 0 && outcome->delivery != WEFT_NEVER_SENT &&
	    io->command == BLOCK_WRITE && io->length > WEFT_RPC_EAGER_DATA)
		keep_buffer(volume, io);
	if (outcome->status == 0 && !has_ended(volume) && reports_loss(io, outcome->result))
		lose(volume, "the target failed to flush it");
	if (has_ended(volume)) {
		io->done(io, final_error(volume));
	} else if (outcome->status != 0) {
		time_out(volume, io);
	} else if (io->generation != volume->generation) {
		/* Even a success: the old target's word was not weighed when the new one was. */
		enqueue(volume, io);
	} else if (outcome->result == BLOCK_STALE) {
		enqueue(volume, io);
		volume_doubt(volume);
	} else {
		io->done(io, take_answer(volume, io, outcome));
	}
	dispatch(volume);
}

static void send_call(struct volume *volume, struct io *io)
{
	const uint64_t now_ms = clock_ms();
	const struct block_request request = {.command = htole16(io->command),
	                                      .flags = htole16(io->flags),
	                                      .length = htole32(io->length),
	                                      .offset = htole64(io->offset),
	                                      .handle = htole64(volume->export.handle)};
	struct weft_call call = {.size = sizeof(call),
	                         .flags = WEFT_CALL_RETRY,
	                         .request = &request,
	                         .request_length = sizeof(request),
	                         .timeout_ms = (uint32_t)(io->deadline_ms - now_ms),
	                         .done = on_outcome,
	                         .arg = io};

	if (now_ms >= io->deadline_ms) {
		time_out(volume, io);
		return;
	}
	if (io->command == BLOCK_WRITE) {
		call.data = io->buffer;
		call.data_length = io->buffer_length;
	} else {
		call.reply = io->buffer;
		call.reply_length = io->buffer_length;
	}
	io->generation = volume->generation;
	io->writes_before = volume->writes;
	io->over_unflushed = volume_is_dirty(volume);
	if (weft_call_start(volume->client, &call, NULL) == 0)
		volume->calls++;
	else
		io->done(io, NBD_EIO);
}

static void dispatch(struct volume *volume)
{
	struct io *io;

	while ((io = TAILQ_FIRST(&volume->queue)) != NULL && volume->state != VOLUME_CLOSED &&
	       (volume->calls < VOLUME_MAX_CALLS || has_ended(volume))) {
		dequeue(volume, io);
		if (has_ended(volume))
			io->done(io, final_error(volume));
		else
			send_call(volume, io);
	}
}

void volume_submit(struct volume *volume, struct io *io)
{
	io->volume = volume;
	io->timed_out = false;
	enqueue(volume, io);
	dispatch(volume);
}

/* NULL if the export still has all that clients were promised. */
static const char *find_loss(const struct volume *volume, const struct block_opened *now)
{
	if (volume->served && now->store_id != volume->export.store_id)
		return "it is a RAM export that has restarted, or another file";
	if (volume->served && now->size != volume->export.size)
		return "its size has changed";
	if (volume_is_dirty(volume) && now->cache_id != volume->export.cache_id)
		return "the target's host has restarted with writes that were not flushed";
	return NULL;
}

static void take_export(struct volume *volume, const struct block_opened *reply)
{
	const struct block_opened now = {.handle = le64toh(reply->handle),
	                                 .size = le64toh(reply->size),
	                                 .store_id = le64toh(reply->store_id),
	                                 .cache_id = le64toh(reply->cache_id),
	                                 .flags = le32toh(reply->flags)};
	const char *const loss = find_loss(volume, &now);
	char size[QUANTITY_TEXT];

	if (loss != NULL) {
		lose(volume, loss);
		return;
	}
	volume->state = VOLUME_OPEN;
	if (volume->generation != 0 && memcmp(&now, &volume->export, sizeof(now)) == 0)
		return;
	say("opened '%s' on %s%s: %s%s", volume->name, volume->target,
	    volume->generation != 0 ? " again" : "", format_size(now.size, size),
	    now.flags & BLOCK_READ_ONLY ? ", read-only" : "");
	volume->export = now;
	volume->generation++;
	volume->missed = false;
}

static void report_refusal(const struct volume *volume)
{
	if (volume->refusal == BLOCK_NO_EXPORT)
		say("%s has no export '%s'; correct --export, here or on the target",
		    volume->target, volume->name);
	else if (volume->refusal == BLOCK_FORBIDDEN)
		say("%s does not allow this NID to use '%s'; add it to the export's allow=, or give an allowed --nid",
		    volume->target, volume->name);
	else
		say("%s cannot open '%s' (error %" PRId32 "); see the target's log", volume->target,
		    volume->name, volume->refusal);
}

static void on_opened(const struct weft_outcome *outcome, void *arg)
{
	struct volume *const volume = arg;
	const int32_t earlier = volume->refusal;

	volume->opening = false;
	if (has_ended(volume))
		return;
	if (outcome->status != 0 || !free_kept_buffers(volume)) {
		open_export(volume);
		return;
	}
	/* The target is stopping. The next tick asks its successor. */
	if (outcome->result == BLOCK_STALE)
		return;
	volume->refusal = outcome->result == 0 && outcome->length != sizeof(volume->reply)
	                          ? BLOCK_INVALID
	                          : outcome->result;
	if (volume->refusal == 0)
		take_export(volume, &volume->reply);
	else if (volume->refusal != earlier)
		report_refusal(volume);
	dispatch(volume);
}

/* If it cannot be sent, the next tick tries again. */
static void open_export(struct volume *volume)
{
	const uint32_t length = (uint32_t)strlen(volume->name);
	struct {
		struct block_request header;
		char name[BLOCK_MAX_NAME];
	} request = {.header = {.command = htole16(BLOCK_OPEN), .length = htole32(length)}};
	const struct weft_call call = {.size = sizeof(call),
	                               .flags = WEFT_CALL_RETRY,
	                               .request = &request,
	                               .request_length = (uint32_t)sizeof(request.header) + length,
	                               .reply = &volume->reply,
	                               .reply_length = sizeof(volume->reply),
	                               .timeout_ms = OPEN_TIMEOUT_MS,
	                               .done = on_opened,
	                               .arg = volume};

	memcpy(request.name, volume->name, length);
	volume->kept_before_open = volume->kept_count;
	volume->opening = weft_call_start(volume->client, &call, NULL) == 0;
}

void volume_doubt(struct volume *volume)
{
	volume->refusal = 0;
	if (volume->state != VOLUME_OPEN)
		return;
	volume->state = VOLUME_CLOSED;
	open_export(volume);
}

void volume_tick(struct volume *volume, uint64_t now_ms)
{
	struct io *next;

	if (volume->state == VOLUME_CLOSED && !volume->opening)
		open_export(volume);
	/* What is sent again goes to the back, so the deadlines are in no order. */
	for (struct io *io = TAILQ_FIRST(&volume->queue); io != NULL; io = next) {
		next = TAILQ_NEXT(io, link);
		if (now_ms >= io->deadline_ms) {
			dequeue(volume, io);
			time_out(volume, io);
		}
	}
}

int volume_start(struct volume *volume, struct weft_worker *worker, struct weft_nid target,
                 const char *name, struct weft_error *error)
{
	const struct weft_client_opts opts = {.size = sizeof(opts),
	                                      .service = BLOCK_SERVICE,
	                                      .server.nid = target,
	                                      .depth = WEFT_RPC_MAX_DEPTH};

	*volume = (struct volume){.worker = worker, .name = name};
	TAILQ_INIT(&volume->queue);
	weft_nid_format(target, volume->target);
	const int rc = weft_client_open(worker, &opts, &volume->client);

	if (rc < 0)
		return explain(error, rc, "cannot call %s: %s; %s", volume->target, strerror(-rc),
		               rc == -ENETUNREACH ? "add a --nid on its network, or a --route to it"
		                                  : "check --target, and that memory is free");
	open_export(volume);
	return 0;
}

void volume_stop(struct volume *volume)
{
	volume->state = VOLUME_STOPPED;
	weft_client_close(volume->client);
	volume->client = NULL;
	dispatch(volume);
}
