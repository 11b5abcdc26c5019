#include "perf/area.h"
#include "perf/batch.h"
#include "perf/ticks.h"

#include <errno.h>

struct stream {
	struct client *client;
	struct places *places;
	uint64_t sent;
	uint64_t limit;
	uint32_t next_place;
	uint64_t failed; /* of those sent */
	uint64_t failed_bytes;
	uint64_t failed_events;
};

/* The target has one event for each piece. */
static uint64_t events_for(uint64_t length)
{
	return length == 0 ? 1 : (length + WEFT_MAX_MESSAGE - 1) / WEFT_MAX_MESSAGE;
}

/* Kept out of line so that the handler needs no frame for it. */
__attribute__((noinline)) static void
on_rare_event(struct weft_worker *worker, const struct weft_event *event, struct stream *stream)
{
	if (event->type <= WEFT_EVENT_GET_DONE) {
		struct place *const place = &stream->places->at[event->cookie];

		place->lent = false;
		place->doubtful = true;
		stream->failed++;
		stream->failed_bytes += place->length;
		stream->failed_events += events_for(place->length);
	}
	client_on_event(worker, event, stream->client);
}

static void on_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	struct stream *const stream = arg;

	if (event->type <= WEFT_EVENT_GET_DONE && event->status == 0) {
		stream->client->ops--;
		stream->places->at[event->cookie].lent = false;
	} else {
		on_rare_event(worker, event, stream);
	}
}

/* Inlined once for each value of @p rewrite: at 8 bytes, this loop is a tenth of the cost. */
__attribute__((always_inline)) static inline void
fill_window(struct stream *stream, const struct options *options, bool rewrite)
{
	struct client *const client = stream->client;
	struct weft_worker *const worker = client->worker;
	__typeof__(weft_put) *const start = options->op == OP_PUT ? weft_put : weft_get;
	struct place *const places = stream->places->at;
	const uint32_t place_count = stream->places->count;
	const uint64_t left = stream->limit - stream->sent;
	const uint32_t room = options->depth - client->ops;
	const uint32_t wanted = left < room ? (uint32_t)left : room;
	uint32_t next = stream->next_place;
	uint32_t started = 0;

	for (; started < wanted; started++) {
		struct place *const place = &places[next];

		if (rewrite) {
			if (place->lent)
				break;
			places_fill(stream->places, next, (uint8_t)(stream->sent + started));
		}
		const int rc = start(worker, &place->op, NULL);

		if (rc < 0) {
			if (rc != -EAGAIN)
				client_fail_operation(client, rc);
			break;
		}
		if (rewrite) {
			place->lent = true;
			/* Let the peer copy this one while we write the next. */
			weft_flush(worker);
		}
		if (++next == place_count)
			next = 0;
	}
	stream->next_place = next;
	stream->sent += started;
	client->ops += started;
}

/* Leaves in @p tally the PUTs that the server has had, and the time until it said so. */
static void confirm(const struct stream *stream, struct tally *tally, uint64_t start, uint64_t last)
{
	struct client *const client = stream->client;
	const uint64_t size = stream->places->at[0].length;
	const struct shipment shipment = {
		.events = (stream->sent - 1) * events_for(size) + events_for(last),
		.bytes = tally->bytes + stream->failed_bytes,
		.doubtful_events = stream->failed_events,
	};
	const uint64_t missing = area_await_receipt(client, shipment);

	if (client->receipt_ticks > start + tally->ticks)
		tally->ticks = client->receipt_ticks - start;
	if (client->failed || missing <= stream->failed_events)
		return;
	/* These left without an ACK, on a rail that then died. */
	const uint64_t lost = (missing - stream->failed_events) / events_for(size);

	client->maybe_delivered += lost;
	tally->messages -= lost;
	tally->bytes -= lost * size < tally->bytes ? lost * size : tally->bytes;
}

struct tally stream_run(const struct batch *batch)
{
	struct client *const client = batch->client;
	struct stream stream = {.client = client, .places = batch->places, .limit = batch->limit};
	const uint64_t start = ticks_now();

	weft_worker_set_handler(client->worker, on_event, &stream);
	while (stream.sent < stream.limit && client_is_well(client)) {
		if (batch->options->rewrite)
			fill_window(&stream, batch->options, true);
		else
			fill_window(&stream, batch->options, false);
		if (!client->failed)
			client_wait(client);
		if (stream.sent > 0 && ticks_now() >= batch->deadline)
			break;
	}
	client_settle(client);
	weft_worker_set_handler(client->worker, client_on_event, client);

	if (stream.sent == 0)
		return (struct tally){0};

	/* Only the last message can be short: the end of a file. */
	const uint64_t last = batch->places->at[(stream.sent - 1) % batch->places->count].length;
	struct tally tally = {
		.messages = stream.sent - stream.failed,
		.bytes = (stream.sent - 1) * batch->places->at[0].length + last -
	                 stream.failed_bytes,
		.ticks = ticks_now() - start,
	};

	if (batch->options->op == OP_PUT)
		confirm(&stream, &tally, start, last);
	return tally;
}
