/* The sending loop of the rate and bw tests: keeps a window of PUTs or GETs in flight. */
#include "perf/area.h"
#include "perf/batch.h"
#include "perf/ticks.h"

#include <errno.h>

#define BURST 64U /* the most operations in one call */
/* PUTs are flushed once this much is written, so the server can read while the client writes. */
#define FLUSH_BYTES (16U << 10)

struct stream {
	struct client *client;
	struct msg_bufs *bufs;
	bool writes; /* each PUT gets new bytes */
	bool reads;  /* the bytes of each GET are read */
	uint64_t sent;
	uint64_t written;   /* exceeds `sent` while refused messages wait in their buffers */
	uint64_t unflushed; /* bytes written since the last flush or poll */
	uint64_t limit;
	uint64_t failed; /* operations that were started and then failed */
	uint64_t failed_bytes;
	uint64_t failed_events;
	struct weft_op burst[BURST];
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
		if (stream->reads)
			msg_bufs_consume(stream->bufs, (uint32_t)event->cookie);
	} else {
		on_rare_event(worker, event, stream);
	}
}

/*
 * Copy the operations of up to @p most next messages to `burst`, and write their bytes. The burst
 * ends before a buffer that is still in flight, or once it holds FLUSH_BYTES of new bytes. Returns
 * the number of operations.
 */
static uint32_t prepare_burst(struct stream *stream, uint32_t most)
{
	const struct msg_bufs *const bufs = stream->bufs;
	uint32_t index = (uint32_t)(stream->sent % bufs->count);
	uint32_t count = 0;

	while (count < most && !bufs->at[index].in_flight && stream->unflushed < FLUSH_BYTES) {
		if (stream->writes && stream->written == stream->sent + count) {
			msg_bufs_rewrite(bufs, index);
			stream->written++;
			stream->unflushed += bufs->at[index].length;
		}
		stream->burst[count++] = bufs->at[index].op;
		if (++index == bufs->count)
			index = 0;
	}
	return count;
}

/* Start operations until `depth` are in flight. */
static void fill_window(struct stream *stream, const struct batch *batch)
{
	struct client *const client = stream->client;
	__typeof__(weft_put_burst) *const start =
		batch->options->op == OP_PUT ? weft_put_burst : weft_get_burst;
	/* With one shared buffer every burst is the same, and stream_run() has prepared it. */
	const bool shared = batch->options->pattern == PATTERN_SAME;

	stream->unflushed = 0;
	while (stream->sent < stream->limit && client->ops < batch->depth) {
		const uint32_t room = MIN_OF(batch->depth - client->ops, BURST);
		const uint32_t most = (uint32_t)MIN_OF(stream->limit - stream->sent, room);
		const uint32_t count = shared ? most : prepare_burst(stream, most);

		if (count == 0)
			return;
		const int started = start(client->worker, stream->burst, count, NULL);

		if (started < 0) {
			if (started != -EAGAIN)
				client_fail_operation(client, started);
			return;
		}
		stream->sent += (uint32_t)started;
		client->ops += (uint32_t)started;
		for (int i = 0; !shared && i < started; i++)
			stream->bufs->at[stream->burst[i].cookie].in_flight = true;
		if (stream->unflushed >= FLUSH_BYTES) {
			weft_flush(client->worker);
			stream->unflushed = 0;
		}
	}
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
	const bool new_bytes = batch->options->pattern == PATTERN_NEW;
	struct stream stream = {
		.client = client,
		.bufs = batch->bufs,
		.writes = new_bytes && batch->options->op == OP_PUT,
		.reads = new_bytes && batch->options->op == OP_GET,
		.limit = batch->limit,
	};
	const uint64_t start = ticks_now();

	for (uint32_t i = 0; i < BURST; i++)
		stream.burst[i] = batch->bufs->at[0].op;
	weft_worker_set_handler(client->worker, on_event, &stream);
	while (stream.sent < stream.limit && client_is_ok(client)) {
		fill_window(&stream, batch);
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
