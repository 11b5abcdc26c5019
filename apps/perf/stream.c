#include "perf/batch.h"
#include "perf/ticks.h"

#include <errno.h>

struct stream {
	struct client *client;
	struct places *places;
	uint64_t sent;
	uint64_t limit;
	uint32_t next_place;
};

/* Kept out of line so that the handler needs no frame for it. */
__attribute__((noinline)) static void
on_rare_event(struct weft_worker *worker, const struct weft_event *event, struct client *client)
{
	client_on_event(worker, event, client);
}

static void on_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	struct stream *const stream = arg;

	if (event->type <= WEFT_EVENT_GET_DONE && event->status == 0) {
		stream->client->ops--;
		stream->places->at[event->cookie].lent = false;
	} else {
		on_rare_event(worker, event, stream->client);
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

/* The target has one event for each piece. */
static uint64_t events_for(uint64_t length)
{
	return length == 0 ? 1 : (length + WEFT_MAX_MESSAGE - 1) / WEFT_MAX_MESSAGE;
}

struct tally stream_run(const struct batch *batch)
{
	struct client *const client = batch->client;
	struct stream stream = {.client = client, .places = batch->places, .limit = batch->limit};
	const uint64_t errors_before = client->errors;
	const uint64_t start = ticks_now();

	weft_worker_set_handler(client->worker, on_event, &stream);
	while (stream.sent < stream.limit && !client->failed) {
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

	const uint64_t errors = client->errors - errors_before;

	if (stream.sent <= errors)
		return (struct tally){0};

	/* Only the last message can be short: the end of a file. */
	const uint64_t whole = stream.sent - errors - 1;
	const uint64_t size = batch->places->at[0].length;
	const uint64_t last = batch->places->at[whole % batch->places->count].length;
	const uint64_t bytes = whole * size + last;

	if (batch->options->op == OP_PUT)
		client_await_receipt(client, whole * events_for(size) + events_for(last), bytes);
	return (struct tally){.messages = whole + 1, .bytes = bytes, .ticks = ticks_now() - start};
}
