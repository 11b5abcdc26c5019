/* The sending loop of the rate and bw tests: keeps a window of PUTs or GETs in flight. */
#include "perf/area.h"
#include "perf/batch.h"
#include "perf/ticks.h"

#include <errno.h>

struct stream {
	struct client *client;
	struct msg_bufs *bufs;
	uint64_t sent;
	uint64_t limit;
	uint32_t next_buf;
	uint64_t failed; /* operations that were started and then failed */
	uint64_t failed_bytes;
	uint64_t failed_events;
};

/* The number of events that a PUT causes at the target: one for each WEFT_MAX_MESSAGE piece. */
static uint64_t events_for(uint64_t length)
{
	return length == 0 ? 1 : (length + WEFT_MAX_MESSAGE - 1) / WEFT_MAX_MESSAGE;
}

/* Handle any event but a successful completion. Not inlined, so on_event() needs no stack frame. */
static NOINLINE void on_rare_event(struct weft_worker *worker, const struct weft_event *event,
                                   struct stream *stream)
{
	if (event->type <= WEFT_EVENT_GET_DONE) {
		struct msg_buf *const buf = &stream->bufs->at[event->cookie];

		buf->in_flight = false;
		buf->failed = true;
		stream->failed++;
		stream->failed_bytes += buf->length;
		stream->failed_events += events_for(buf->length);
	}
	client_on_event(worker, event, stream->client);
}

static void on_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	struct stream *const stream = arg;

	if (event->type <= WEFT_EVENT_GET_DONE && event->status == 0) {
		stream->client->ops--;
		stream->bufs->at[event->cookie].in_flight = false;
	} else {
		on_rare_event(worker, event, stream);
	}
}

/*
 * Start operations until `depth` are in flight. Inlined once for each value of @p rewrite, because
 * this loop is a tenth of the cost of an 8-byte message.
 */
static ALWAYS_INLINE void fill_window(struct stream *stream, const struct options *options,
                                      bool rewrite)
{
	struct client *const client = stream->client;
	struct weft_worker *const worker = client->worker;
	__typeof__(weft_put) *const start = options->op == OP_PUT ? weft_put : weft_get;
	struct msg_buf *const bufs = stream->bufs->at;
	const uint32_t buf_count = stream->bufs->count;
	const uint64_t left = stream->limit - stream->sent;
	const uint32_t room = options->depth - client->ops;
	const uint32_t wanted = left < room ? (uint32_t)left : room;
	uint32_t next = stream->next_buf;
	uint32_t started = 0;

	for (; started < wanted; started++) {
		struct msg_buf *const buf = &bufs[next];

		if (rewrite) {
			if (buf->in_flight)
				break;
			msg_bufs_fill(stream->bufs, next, (uint8_t)(stream->sent + started));
		}
		const int rc = start(worker, &buf->op, NULL);

		if (rc < 0) {
			if (rc != -EAGAIN)
				client_fail_operation(client, rc);
			break;
		}
		if (rewrite) {
			buf->in_flight = true;
			/* Send now, so the peer copies this message while we fill the next. */
			weft_flush(worker);
		}
		if (++next == buf_count)
			next = 0;
	}
	stream->next_buf = next;
	stream->sent += started;
	client->ops += started;
}

/*
 * Wait for the server's receipt. Then reduce @p totals to the PUTs that arrived, and extend its
 * time to the arrival of the receipt.
 */
static void apply_receipt(const struct stream *stream, struct totals *totals, uint64_t start,
                          uint64_t last)
{
	struct client *const client = stream->client;
	const uint64_t size = stream->bufs->at[0].length;
	const struct put_counts put_counts = {
		.events = (stream->sent - 1) * events_for(size) + events_for(last),
		.bytes = totals->bytes + stream->failed_bytes,
		.failed_events = stream->failed_events,
	};
	const uint64_t missing = area_await_receipt(client, put_counts);

	if (client->receipt_ticks > start + totals->ticks)
		totals->ticks = client->receipt_ticks - start;
	if (client->failed || missing <= stream->failed_events)
		return;
	/*
	 * The remaining PUTs completed locally, without an ACK, and were lost with a failed rail.
	 */
	const uint64_t lost = (missing - stream->failed_events) / events_for(size);

	client->maybe_delivered += lost;
	totals->messages -= lost;
	totals->bytes -= lost * size < totals->bytes ? lost * size : totals->bytes;
}

struct totals stream_run(const struct batch *batch)
{
	struct client *const client = batch->client;
	struct stream stream = {.client = client, .bufs = batch->bufs, .limit = batch->limit};
	const uint64_t start = ticks_now();

	weft_worker_set_handler(client->worker, on_event, &stream);
	while (stream.sent < stream.limit && client_is_ok(client)) {
		if (batch->options->rewrite)
			fill_window(&stream, batch->options, true);
		else
			fill_window(&stream, batch->options, false);
		if (!client->failed)
			client_wait(client);
		if (stream.sent > 0 && ticks_now() >= batch->deadline)
			break;
	}
	client_drain(client);
	weft_worker_set_handler(client->worker, client_on_event, client);

	if (stream.sent == 0)
		return (struct totals){0};

	/* Only the last message can be shorter than the others, at the end of a --data file. */
	const uint64_t last = batch->bufs->at[(stream.sent - 1) % batch->bufs->count].length;
	struct totals totals = {
		.messages = stream.sent - stream.failed,
		.bytes = (stream.sent - 1) * batch->bufs->at[0].length + last - stream.failed_bytes,
		.ticks = ticks_now() - start,
	};

	if (batch->options->op == OP_PUT)
		apply_receipt(&stream, &totals, start, last);
	return totals;
}
