/* Large and scattered calls: a service that streams a call's data back through small buffers. */
#include <stdlib.h>

#include "engine/rpc/client.h"
#include "tests/sim/scenario.h"

#define SERVICE 7U
#define STREAMS 3U
#define MIB     WEFT_MAX_MESSAGE

/* One buffer of the service, which pulls a range and then pushes it to the same offset. */
struct stream {
	struct memory memory;
	struct weft_transfer transfer;
};

static struct {
	struct node *server;
	struct weft_client *client;
	struct weft_request *request;
	struct stream streams[STREAMS];
	uint32_t next;      /* the offset of the next range */
	uint32_t running;   /* streams */
	uint32_t fragments; /* of the service's buffers */
	uint32_t step;      /* the length of a range; zero leaves the request to the test */
	uint32_t flags;
	uint32_t moves;
	int moved_status;
	bool done;
	struct weft_outcome outcome;
	struct weft_call_id id;
} rig;

static void on_moved(int status, void *arg)
{
	(void)arg;
	rig.moved_status = status;
	rig.moves++;
}

static struct weft_transfer transfer_of(const struct memory *memory, uint64_t offset)
{
	struct weft_transfer transfer = {
		.size = sizeof(transfer), .offset = offset, .done = on_moved};

	MEMORY_LEND(memory, &transfer);
	return transfer;
}

static void pull_next(int status, void *arg);

static void push_back(int status, void *arg)
{
	struct stream *stream = arg;

	stream->transfer.flags = rig.flags & WEFT_TRANSFER_ANY_THREAD;
	stream->transfer.done = pull_next;
	if (status)
		pull_next(status, stream);
	else
		assert_int_equal(weft_request_push(rig.request, &stream->transfer), 0);
}

static void pull_next(int status, void *arg)
{
	struct stream *stream = arg;
	const uint32_t length = MIN_OF(rig.step, rig.request->data_length - rig.next);

	if (stream->memory.block) {
		assert_true(memory_guards_intact(&stream->memory));
		memory_free(&stream->memory, NULL);
		stream->memory = (struct memory){0};
	}
	if (status || !length) {
		if (!--rig.running)
			assert_int_equal(
				weft_request_reply(rig.request, 5, NULL, 0, on_moved, NULL), 0);
		return;
	}
	stream->memory = memory_plain(length, rig.fragments);
	stream->transfer = transfer_of(&stream->memory, rig.next);
	stream->transfer.flags = rig.flags;
	stream->transfer.done = push_back;
	stream->transfer.arg = stream;
	rig.next += length;
	assert_int_equal(weft_request_pull_range(rig.request, &stream->transfer), 0);
}

static void on_request(struct weft_worker *worker, struct weft_request *request, void *arg)
{
	(void)worker;
	(void)arg;
	assert_int_equal(rig.running, 0);
	assert_true(
		pattern_holds(span_of((void *)(uintptr_t)request->bytes, request->length), 1, 0));
	rig.request = request;
	rig.next = 0;
	rig.running = rig.step ? STREAMS : 0;
	for (uint32_t i = 0; rig.step && i < STREAMS; i++)
		pull_next(0, &rig.streams[i]);
}

static void on_outcome(const struct weft_outcome *outcome, void *arg)
{
	(void)arg;
	rig.outcome = *outcome;
	rig.done = true;
}

static int open_rig(void **state)
{
	const struct weft_service_opts service = {.size = sizeof(service),
	                                          .service = SERVICE,
	                                          .on_request = on_request,
	                                          .max_length = 4 * MIB};
	struct weft_client_opts client = {.size = sizeof(client), .service = SERVICE};

	memset(&rig, 0, sizeof(rig));
	scenario_open(state);
	rig.server = PLAIN_NODE(1);
	client.server = rig.server->self;
	assert_int_equal(weft_service_open(node_worker(rig.server, 0), &service), 0);
	return weft_client_open(node_worker(PLAIN_NODE(2), 0), &client, &rig.client);
}

static struct memory kept(uint32_t length, uint32_t fragments, uint32_t tag)
{
	const struct memory memory = memory_plain(length, fragments);

	pattern_fill(world_keep(memory), tag, 0);
	return memory;
}

/* Start a call whose data has the pattern 2, and return its reply buffer. */
static struct span start(uint32_t data_length, uint32_t room, uint32_t fragments, uint32_t flags)
{
	const struct memory request = kept(77, 3, 1);
	const struct memory data = kept(data_length, fragments, 2);
	const struct memory reply = kept(room, fragments, BLANK);
	const struct weft_call call = {.size = sizeof(call),
	                               .flags = flags,
	                               .request_iov = request.lent_iov,
	                               .request_iov_count = request.iov_count,
	                               .data = data.iov ? NULL : data.span.base,
	                               .data_length = data.iov ? 0 : data_length,
	                               .data_iov = data.lent_iov,
	                               .data_iov_count = data.iov_count,
	                               .reply = reply.iov ? NULL : reply.span.base,
	                               .reply_length = reply.iov ? 0 : room,
	                               .reply_iov = reply.lent_iov,
	                               .reply_iov_count = reply.iov_count,
	                               .done = on_outcome};

	rig.done = false;
	rig.request = rig.running ? rig.request : NULL;
	assert_int_equal(weft_call_start(rig.client, &call, &rig.id), 0);
	return reply.span;
}

static void assert_reply(struct span reply, int status, uint32_t length, uint32_t tag)
{
	UNTIL(rig.done);
	assert_int_equal(rig.outcome.status, status);
	assert_int_equal(rig.outcome.length, length);
	assert_true(pattern_holds(span_slice(reply, 0, length), tag, 0));
}

static void data_of_any_shape_streams_back_through_small_buffers(void **state)
{
	static const uint32_t shapes[][2] = {
		{1, 1}, {4096, 1000}, {4097, 1000}, {200001, 30000}, {2 * MIB + 9, MIB + 7}};

	(void)state;
	for (uint32_t i = 0; i < 4 * ARRAY_SIZE(shapes); i++) {
		const uint32_t length = shapes[i / 4][0];

		rig.step = shapes[i / 4][1];
		rig.flags = i % 4;
		rig.fragments = sim_below(&world.random, 2) * 5;
		assert_reply(start(length, length + 10, i % 2 * 7, 0), 0, length, 2);
	}
}

static void a_reply_above_one_message_arrives_whole_or_says_that_it_did_not(void **state)
{
	const struct memory answer = kept(2 * MIB + 5, 0, 3);
	const struct weft_transfer whole = transfer_of(&answer, 0);

	(void)state;
	for (uint32_t missing = 0; missing < 2; missing++) {
		const struct span reply = start(0, answer.span.length - missing, 4, 0);

		UNTIL(rig.request);
		assert_int_equal(weft_request_finish(rig.request, 0, &whole), 0);
		assert_reply(reply, missing ? -EMSGSIZE : 0, reply.length, 3);
		assert_int_equal(rig.outcome.full_length, answer.span.length);
		UNTIL(rig.moves == missing + 1);
		assert_int_equal(rig.moved_status, rig.outcome.status);
	}
}

static void a_reply_waits_for_the_pushes_before_it(void **state)
{
	const struct memory first = kept(MIB - 10, 3, 3);
	const struct memory last = kept(10, 2, 3);
	struct weft_transfer ranges[] = {transfer_of(&first, 0), transfer_of(&last, MIB - 10)};

	(void)state;
	pattern_fill(last.span, 3, MIB - 10);
	for (uint32_t i = 0; i < 4; i++) {
		const struct span reply = start(0, MIB, 0, 0);

		ranges[0].flags = i % 2 * WEFT_TRANSFER_ANY_THREAD;
		ranges[1].flags = i / 2 * WEFT_TRANSFER_ANY_THREAD;
		UNTIL(rig.request);
		assert_int_equal(weft_request_push(rig.request, &ranges[0]), 0);
		assert_int_equal(weft_request_finish(rig.request, 0, &ranges[1]), 0);
		assert_reply(reply, 0, MIB, 3);
	}
}

static void what_lies_outside_the_call_is_refused(void **state)
{
	const struct memory buffer = kept(100, 0, 3);
	struct weft_transfer range = transfer_of(&buffer, LONG - 99);

	(void)state;
	assert_reply(start(4 * MIB + 1, 0, 0, 0), -EFBIG, 0, 0);
	assert_int_equal(rig.outcome.delivery, WEFT_NEVER_SENT);
	(void)start(LONG, 5 * MIB, 0, 0);
	UNTIL(rig.request);
	assert_int_equal(rig.request->reply_room, 4 * MIB);
	assert_int_equal(weft_request_pull_range(rig.request, &range), -ERANGE);
	range.offset = 4 * MIB - 99;
	assert_int_equal(weft_request_push(rig.request, &range), -ERANGE);
	range.offset = UINT64_MAX - 10;
	assert_int_equal(weft_request_pull_range(rig.request, &range), -ERANGE);
	assert_int_equal(weft_request_finish(rig.request, 0, &range), -ERANGE);
	range.flags = WEFT_TRANSFER_IN_PLACE;
	assert_int_equal(weft_request_push(rig.request, &range), -EINVAL);
	assert_int_equal(weft_request_reply(rig.request, 0, NULL, 0, NULL, NULL), 0);
	assert_reply(buffer.span, 0, 0, 0);

	/* The client now behaves as one of release 0.1.0. */
	rig.client->channels->server_is_old = true;
	const struct span reply = start(LONG, LONG, 0, 0);

	UNTIL(rig.request);
	range = transfer_of(&buffer, 8);
	assert_int_equal(weft_request_pull_range(rig.request, &range), -EOPNOTSUPP);
	assert_int_equal(weft_request_push(rig.request, &range), -EOPNOTSUPP);
	assert_int_equal(weft_request_finish(rig.request, 0, &range), -EOPNOTSUPP);

	/* It takes a cut reply as it is, and only the service hears of the cut. */
	const struct memory too_long = kept(LONG + 1, 0, 3);

	range = transfer_of(&too_long, 0);
	assert_int_equal(weft_request_finish(rig.request, 0, &range), 0);
	assert_reply(reply, 0, LONG, 3);
	UNTIL(rig.moved_status == -EMSGSIZE);
}

static void a_cancel_or_a_broken_link_at_any_moment_corrupts_nothing(void **state)
{
	(void)state;
	rig.step = 20000;
	for (uint32_t round = 0; round < 40; round++) {
		const struct span reply = start(200000, 200000, round % 3 * 2, WEFT_CALL_RETRY);

		rig.flags = round % 4;
		for (uint32_t steps = sim_below(&world.random, 150); steps; steps--)
			world_step(10 * NS_PER_US);
		if (round % 5)
			(void)weft_call_cancel(rig.client, rig.id);
		else
			(void)sim_break(world.fabric, rig.server->self.nid, 100);
		UNTIL(rig.done);
		if (rig.outcome.status != -ECANCELED)
			assert_reply(reply, 0, reply.length, 2);
		pattern_fill(reply, CANARY, 0);
		assert_reply(start(LONG, LONG, 0, WEFT_CALL_RETRY), 0, LONG, 2);
		assert_true(pattern_holds(reply, CANARY, 0));
	}
}

#define RANGE_SCENARIO(test) cmocka_unit_test_setup_teardown(test, open_rig, scenario_close)

int main(void)
{
	const struct CMUnitTest tests[] = {
		RANGE_SCENARIO(data_of_any_shape_streams_back_through_small_buffers),
		RANGE_SCENARIO(a_reply_above_one_message_arrives_whole_or_says_that_it_did_not),
		RANGE_SCENARIO(a_reply_waits_for_the_pushes_before_it),
		RANGE_SCENARIO(what_lies_outside_the_call_is_refused),
		RANGE_SCENARIO(a_cancel_or_a_broken_link_at_any_moment_corrupts_nothing),
	};
	int failures = 0;

	RUN_SCENARIOS(tests, world_on_shm() ? ON_ABORTING : ON_STRICT, failures);
	return failures != 0;
}
