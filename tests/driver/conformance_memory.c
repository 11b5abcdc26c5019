/* Conformance tests of windows, WRITE and READ, and of when memory returns to its owner. */
#include <errno.h>
#include <stdlib.h>

#include "tests/driver/conformance.h"
#include "tests/sim/pattern.h"

#define LONGEST WEFT_MAX_MESSAGE
#define MARGIN  101U
#define ROOM    (LONGEST + 3 * MARGIN)

enum tag {
	DATA = 1,
	BLANK,
	CANARY
};

static const uint32_t lengths[] = {1, 63, 4096, 4097, 65536, 300001, LONGEST};

static uint8_t plain_source[ROOM];
static uint8_t plain_sink[ROOM];

/* Fragments of odd sizes, some of them empty, with a gap after each. */
static struct span scatter(uint8_t *memory, struct iovec iov[WEFT_MAX_IOV])
{
	uint32_t total = 0;

	for (uint32_t i = 0; i < WEFT_MAX_IOV; i++) {
		const uint32_t length = i % 9 == 0 ? 0 : 1 + i * 211 % 3000;

		iov[i] = (struct iovec){.iov_base = memory + total + i, .iov_len = length};
		total += length;
	}
	return span_of_iov(iov, total);
}

/* Check that `plain_sink` still holds CANARY outside the fragments of @p sink. */
static void assert_only_sink_changed(struct span sink)
{
	for (uint32_t count; sink.length; span_advance(&sink, count)) {
		count = span_first(&sink);
		pattern_fill(span_of(sink.base, count), CANARY, (uint32_t)(sink.base - plain_sink));
	}
	assert_true(pattern_holds(span_of(plain_sink, ROOM), CANARY, 0));
}

struct landing {
	struct span sink;
	struct qp_window window;
	uint32_t offset;
};

static void collect_data(struct end *end, const struct qp_event *event)
{
	const struct qp_data_ops *data = &end->host->rig->driver->data;
	const struct landing *landing = end->arg;

	(void)event;
	if (data->collect)
		data->collect(end->qp, landing->window, landing->offset + landing->sink.length);
	assert_true(pattern_holds(landing->sink, DATA, 0));
}

/*
 * WRITE and then SEND, as the link does: the data must be in place when the message arrives. The
 * sink starts @p offset bytes into the window, which is revoked afterwards.
 */
static void write_then_send(const struct pair *pair, struct span source, struct span sink,
                            struct qp_window window, uint32_t offset)
{
	const struct landing landing = {sink, window, offset};
	struct outcome outcome = {0};

	pattern_fill(source, DATA, 0);
	pair->far->on_receive = collect_data;
	pair->far->arg = &landing;
	end_move(pair->near, KEY_WRITE, source,
	         (struct qp_window){window.key, window.addr + offset}, &outcome);
	end_send(pair->near, 16);
	RIG_UNTIL(pair->rig, outcome.pending == 0);
	pattern_fill(source, CANARY, 0);
	RIG_UNTIL(pair->rig, pair->far->received == pair->near->sent);
	pair->far->arg = NULL;
	assert_int_equal(outcome.status, 0);
	assert_int_equal(end_revoke(pair->far, window), 0);
}

static void write_every_length(const struct pair *pair, uint8_t *source, uint8_t *sink)
{
	uint8_t margin[MARGIN];

	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		const uint32_t offset = lengths[i] < LONGEST ? MARGIN : 0;
		const struct span exposed = span_of(sink + 1, lengths[i] + 2 * offset);
		const struct span after = span_of(sink + 1 + offset + lengths[i], MARGIN);
		const struct span before = span_of(sink, 1 + offset);
		struct outcome outcome = {0};
		struct qp_window window;

		pattern_fill(before, BLANK, 0);
		pattern_fill(span_slice(exposed, offset, lengths[i]), BLANK, 0);
		pattern_fill(after, BLANK, 0);
		window = end_expose(pair->far, exposed, KEY_WRITE);
		/* A bouncing driver collects from the window's start, so write that part too. */
		if (pair->driver->data.collect) {
			pattern_fill(span_of(margin, offset), BLANK, 1);
			end_move(pair->near, KEY_WRITE, span_of(margin, offset), window, &outcome);
			RIG_UNTIL(pair->rig, outcome.pending == 0);
		}
		write_then_send(pair, span_of(source + 3, lengths[i]),
		                span_slice(exposed, offset, lengths[i]), window, offset);
		assert_true(pattern_holds(before, BLANK, 0));
		assert_true(pattern_holds(after, BLANK, 0));
	}
}

static void a_write_from_a_region_lands_before_the_next_message(void **state)
{
	const struct pair *pair = *state;

	write_every_length(pair, host_memory(pair->client, ROOM), plain_sink);
	write_every_length(pair, end_shared_memory(pair->near, ROOM),
	                   host_memory(pair->server, ROOM));
}

static void a_write_from_plain_memory_lands_before_the_next_message(void **state)
{
	write_every_length(*state, plain_source, plain_sink);
}

static void a_write_gathers_its_source(void **state)
{
	const struct pair *pair = *state;
	uint8_t *const memories[] = {plain_source, end_shared_memory(pair->near, ROOM)};
	struct iovec iov[WEFT_MAX_IOV];

	for (size_t i = 0; i < ARRAY_SIZE(memories); i++) {
		const struct span source = scatter(memories[i], iov);
		const struct span sink = span_of(plain_sink, source.length);

		pattern_fill(sink, BLANK, 0);
		write_then_send(pair, source, sink, end_expose(pair->far, sink, KEY_WRITE), 0);
	}
}

static void a_write_fills_a_scattered_window(void **state)
{
	const struct pair *pair = *state;
	struct iovec iov[WEFT_MAX_IOV];
	const struct span sink = scatter(plain_sink, iov);

	if (!pair->driver->caps.exposes_scattered)
		skip();
	pattern_fill(span_of(plain_sink, ROOM), CANARY, 0);
	write_then_send(pair, span_of(end_shared_memory(pair->near, ROOM), sink.length), sink,
	                end_expose(pair->far, sink, KEY_WRITE), 0);
	assert_only_sink_changed(sink);
}

static void every_window_has_its_own_key_and_comes_back(void **state)
{
	const struct pair *pair = *state;
	const uint32_t size = 500;
	struct qp_window windows[RIG_WINDOWS];

	for (uint32_t round = 0; round < 3; round++) {
		pattern_fill(span_of(plain_sink, RIG_WINDOWS * size), BLANK, 0);
		for (uint32_t i = 0; i < RIG_WINDOWS; i++)
			windows[i] = end_expose(pair->far, span_of(plain_sink + i * size, size),
			                        KEY_WRITE);
		for (uint32_t i = 0; i < RIG_WINDOWS; i++) {
			write_then_send(pair, span_of(plain_source, size),
			                span_of(plain_sink + i * size, size), windows[i], 0);
		}
	}
}

static int read_all(const struct pair *pair, struct span sink, struct qp_window window)
{
	struct outcome outcome = {0};

	pattern_fill(span_of(plain_sink, ROOM), CANARY, 0);
	end_move(pair->near, KEY_READ, sink, window, &outcome);
	RIG_UNTIL(pair->rig, outcome.pending == 0);
	return outcome.status;
}

static struct span readable_source(const struct pair *pair)
{
	struct span source;

	if (!pair->driver->caps.reads)
		skip();
	source = span_of(end_shared_memory(pair->far, ROOM) + 5, LONGEST);
	pattern_fill(source, DATA, 0);
	return source;
}

static void a_read_fetches_any_part_into_any_sink(void **state)
{
	const struct pair *pair = *state;
	const struct qp_window window = end_expose(pair->far, readable_source(pair), KEY_READ);
	const struct qp_window inside = {.key = window.key, .addr = window.addr + MARGIN};
	struct iovec iov[WEFT_MAX_IOV];
	const struct span scattered = scatter(plain_sink, iov);

	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		const struct span sink =
			span_of(plain_sink + 1, MIN_OF(lengths[i], LONGEST - MARGIN));

		assert_int_equal(read_all(pair, sink, inside), 0);
		assert_true(pattern_holds(sink, DATA, MARGIN));
		assert_only_sink_changed(sink);
	}
	assert_int_equal(read_all(pair, scattered, window), 0);
	assert_true(pattern_holds(scattered, DATA, 0));
	assert_only_sink_changed(scattered);
	assert_int_equal(end_revoke(pair->far, window), 0);
}

static void a_read_of_a_revoked_window_is_cancelled(void **state)
{
	const struct pair *pair = *state;
	struct qp_window stale;
	struct span source;

	if (!pair->driver->caps.aborts)
		skip();
	source = readable_source(pair);
	stale = end_expose(pair->far, source, KEY_READ);
	assert_int_equal(end_revoke(pair->far, stale), 0);
	(void)end_expose(pair->far, source, KEY_READ);
	assert_int_equal(read_all(pair, span_of(plain_sink, 65536), stale), -ECANCELED);
	end_send(pair->near, 16);
	RIG_UNTIL(pair->rig, pair->far->received == 1);
}

static void a_write_to_a_revoked_window_does_no_harm(void **state)
{
	const struct pair *pair = *state;
	const struct span sink = span_of(plain_sink, 65536);
	struct outcome outcome = {0};
	struct qp_window stale;

	if (!pair->driver->caps.aborts)
		skip();
	stale = end_expose(pair->far, sink, KEY_WRITE);
	assert_int_equal(end_revoke(pair->far, stale), 0);
	(void)end_expose(pair->far, sink, KEY_WRITE);
	pattern_fill(sink, CANARY, 0);
	end_move(pair->near, KEY_WRITE, span_of(end_shared_memory(pair->near, ROOM), sink.length),
	         stale, &outcome);
	end_move(pair->near, KEY_WRITE, span_of(plain_source, sink.length), stale, &outcome);
	end_send(pair->near, 16);
	RIG_UNTIL(pair->rig, pair->far->received == 1 && outcome.pending == 0);
	assert_true(pattern_holds(sink, CANARY, 0));
}

/* The source is reused while its reader is frozen: the new bytes must not count as delivered. */
static void a_recalled_write_never_passes_for_delivered(void **state)
{
	const struct pair *pair = *state;
	const struct span source = span_of(end_shared_memory(pair->near, ROOM), 65536);
	const struct span sink = span_of(plain_sink, source.length);
	struct outcome outcome = {0};
	struct qp_window window;
	int revoked;

	if (!pair->driver->caps.aborts)
		skip();
	window = end_expose(pair->far, sink, KEY_WRITE);
	pattern_fill(source, DATA, 0);
	pattern_fill(sink, BLANK, 0);
	pair->server->frozen = !pair->driver->caps.local;
	end_move(pair->near, KEY_WRITE, source, window, &outcome);
	end_send(pair->near, 16);
	pair->driver->data.flush(pair->client->cq);
	pair->driver->data.recall(pair->near->qp, &outcome);
	RIG_UNTIL(pair->rig, outcome.pending == 0);
	pattern_fill(source, CANARY, 0);

	pair->server->frozen = false;
	RIG_UNTIL(pair->rig, pair->far->received == 1);
	revoked = end_revoke(pair->far, window);
	if (revoked == 0)
		assert_true(pattern_holds(sink, DATA, 0));
	else
		assert_int_equal(revoked, -ECANCELED);
}

static void a_write_from_a_drained_source_never_passes_for_delivered(void **state)
{
	const struct pair *pair = *state;
	const struct span source = span_of(end_shared_memory(pair->near, ROOM), 65536);
	const struct span sink = span_of(plain_sink, source.length);
	const struct qp_window window = end_expose(pair->far, sink, KEY_WRITE);
	struct outcome outcome = {0};

	pattern_fill(source, DATA, 0);
	pattern_fill(sink, BLANK, 0);
	pair->server->frozen = !pair->driver->caps.local;
	end_move(pair->near, KEY_WRITE, source, window, &outcome);
	end_send(pair->near, 16);
	pair->driver->data.flush(pair->client->cq);
	end_disconnect(pair->near);
	RIG_UNTIL(pair->rig, !pair->near->qp);
	assert_int_equal(outcome.pending, 0);
	pattern_fill(source, CANARY, 0);

	pair->server->frozen = false;
	RIG_UNTIL(pair->rig, pair->far->failure);
	if (pair->far->received && end_collect(pair->far, window, sink.length) == 0)
		assert_true(pattern_holds(sink, DATA, 0));
}

static void a_drained_sink_is_never_written(void **state)
{
	const struct pair *pair = *state;
	const struct span source = span_of(end_shared_memory(pair->near, ROOM), 65536);
	const struct span sink = span_of(plain_sink, source.length);
	const struct qp_window window = end_expose(pair->far, sink, KEY_WRITE);
	struct outcome outcome = {0};

	end_move(pair->near, KEY_WRITE, source, window, &outcome);
	pair->client->frozen = !pair->driver->caps.local;
	end_disconnect(pair->far);
	RIG_UNTIL(pair->rig, !pair->far->qp);
	pattern_fill(sink, CANARY, 0);

	pair->client->frozen = false;
	RIG_UNTIL(pair->rig, pair->near->failure);
	end_disconnect(pair->near);
	RIG_UNTIL(pair->rig, !pair->near->qp);
	assert_int_equal(outcome.pending, 0);
	assert_true(pattern_holds(sink, CANARY, 0));
}

static void a_drained_source_is_never_read(void **state)
{
	const struct pair *pair = *state;
	const struct span source = readable_source(pair);
	const struct span sink = span_of(plain_sink, 4096);
	const struct qp_window window = end_expose(pair->far, source, KEY_READ);
	struct outcome outcome = {0};
	struct qp_progress progress;

	assert_int_equal(read_all(pair, sink, window), 0);
	pair->client->frozen = !pair->driver->caps.local;
	end_disconnect(pair->far);
	RIG_UNTIL(pair->rig, !pair->far->qp);

	pair->client->frozen = false;
	progress = pair->driver->data.read(pair->near->qp, &sink, window, &outcome);
	outcome.pending = progress.pending;
	RIG_UNTIL(pair->rig, pair->near->failure);
	end_disconnect(pair->near);
	RIG_UNTIL(pair->rig, !pair->near->qp);
	assert_int_equal(outcome.pending, 0);
	assert_true(progress.bytes <= 0 || outcome.status < 0);
}

static void nothing_is_placed_during_a_pause(void **state)
{
	const struct pair *pair = *state;
	const struct span source = span_of(end_shared_memory(pair->near, ROOM), 4096);
	const struct span sink = span_of(plain_sink, source.length);
	const struct qp_window window = end_expose(pair->far, sink, KEY_WRITE);
	struct outcome outcome = {0};

	/* An RDMA device places a WRITE without the target's processor. */
	if (pair->is_rdma)
		skip();
	pattern_fill(source, DATA, 0);
	pattern_fill(sink, BLANK, 0);
	pair->driver->control.pause(pair->server->cq, true);
	for (uint32_t attempt = 0; attempt < 3; attempt++)
		outcome.pending +=
			pair->driver->data.write(pair->near->qp, &source, window, &outcome).pending;
	rig_settle(pair->rig);
	assert_true(pattern_holds(sink, BLANK, 0));
	pair->driver->control.pause(pair->server->cq, false);
	RIG_UNTIL(pair->rig, outcome.pending == 0);
	write_then_send(pair, source, sink, window, 0);
}

int run_memory_tests(void)
{
	const struct CMUnitTest memory[] = {
		WITH_CONNECTION(a_write_from_a_region_lands_before_the_next_message),
		WITH_CONNECTION(a_write_from_plain_memory_lands_before_the_next_message),
		WITH_CONNECTION(a_write_gathers_its_source),
		WITH_CONNECTION(a_write_fills_a_scattered_window),
		WITH_CONNECTION(every_window_has_its_own_key_and_comes_back),
		WITH_CONNECTION(a_read_fetches_any_part_into_any_sink),
		WITH_CONNECTION(a_read_of_a_revoked_window_is_cancelled),
		WITH_CONNECTION(a_write_to_a_revoked_window_does_no_harm),
		WITH_CONNECTION(a_recalled_write_never_passes_for_delivered),
		WITH_CONNECTION(a_write_from_a_drained_source_never_passes_for_delivered),
		WITH_CONNECTION(a_drained_sink_is_never_written),
		WITH_CONNECTION(a_drained_source_is_never_read),
		WITH_CONNECTION(nothing_is_placed_during_a_pause),
	};

	return cmocka_run_group_tests(memory, NULL, NULL);
}
