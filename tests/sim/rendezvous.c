/* Tests of the link's eager and rendezvous protocols, message by message, against a mock peer. */
#include "tests/sim/mock.h"

#define THEIR_COOKIE UINT64_C(0xfeedfacecafef00d)

static struct node *node;
static struct mock *mock;

static void join(void)
{
	node = PLAIN_NODE(1);
	mock = mock_join_as_weft(2, node);
}

#define SEND(...) SEND_TO(node, mock->end.self.nid, __VA_ARGS__)

/* Expose @p span as a window of one fragment. The result is valid until the next call. */
static struct link_window whole_window(struct span span, enum key_access access)
{
	static struct link_fragment whole;
	const struct qp_window window = mock_expose(mock, span, access);

	whole = (struct link_fragment){.addr = window.addr, .length = span.length};
	return (struct link_window){
		.key = window.key, .fragments = &whole, .count = 1, .length = span.length};
}

static void expect_completion(enum link_type type, int32_t status)
{
	const struct link_message message = mock_expect(mock, type);

	assert_int_equal(message.cookie, THEIR_COOKIE);
	assert_int_equal(message.status, status);
}

static void expect_lnet_ack(struct exchange exchange, uint32_t length)
{
	const struct link_message ack = mock_expect(mock, LINK_IMMEDIATE);

	assert_int_equal(ack.header.type, LNET_ACK);
	assert_int_equal(ack.header.handle, exchange.tag);
	assert_int_equal(ack.header.length, length);
}

static void an_eager_put_carries_its_payload_and_waits_for_the_ack(void **state)
{
	struct exchange put;
	struct link_message sent;

	(void)state;
	join();
	put = SEND(.length = SHORT, .op_fragments = 5);
	sent = mock_expect(mock, LINK_IMMEDIATE);
	assert_int_equal(sent.header.type, LNET_PUT);
	assert_int_equal(sent.header.length, SHORT);
	assert_true(pattern_holds(span_of((void *)(uintptr_t)sent.payload, SHORT), put.tag, 0));
	assert_int_equal(mock_unread(mock), 0);
	assert_false(put.op->ended);
	MOCK_SEND(mock, .type = LINK_IMMEDIATE,
	          .header = {.type = LNET_ACK, .handle = sent.header.handle, .length = SHORT});
	exchange_succeeds(put);
}

static void a_source_writes_what_the_put_ack_covers_and_then_says_done(void **state)
{
	const uint32_t accepted = LONG - 1000;
	struct link_message request;
	struct exchange put;
	struct span sink;

	(void)state;
	join();
	sink = mock_memory(accepted, BLANK);
	put = SEND(.length = LONG, .no_ack = true);
	request = mock_expect(mock, LINK_PUT_REQ);
	assert_int_equal(request.header.length, LONG);
	assert_int_equal(mock_unread(mock), 0);
	assert_false(put.op->ended);
	MOCK_SEND(mock, .type = LINK_PUT_ACK, .cookie = request.cookie, .sink_cookie = THEIR_COOKIE,
	          .window = whole_window(sink, KEY_WRITE));
	expect_completion(LINK_PUT_DONE, (int32_t)accepted);
	assert_true(pattern_holds(sink, put.tag, 0));
	exchange_succeeds(put);
	world_assert_idle();
}

static void an_ack_that_overtakes_the_writes_completion_does_not_free_the_source(void **state)
{
	struct link_message request;
	struct exchange put;

	(void)state;
	join();
	put = SEND(.length = LONG);
	request = mock_expect(mock, LINK_PUT_REQ);
	world_settle();
	sim_hold(world.fabric, node->self.nid, SIM_HOLD_COMPLETIONS);
	MOCK_SEND(mock, .type = LINK_PUT_ACK, .cookie = request.cookie, .sink_cookie = THEIR_COOKIE,
	          .window = whole_window(mock_memory(LONG, BLANK), KEY_WRITE));
	expect_completion(LINK_PUT_DONE, LONG);
	MOCK_SEND(mock, .type = LINK_IMMEDIATE,
	          .header = {.type = LNET_ACK, .handle = request.header.handle, .length = LONG});
	world_settle();
	assert_false(put.op->ended);
	sim_hold(world.fabric, node->self.nid, 0);
	exchange_succeeds(put);
}

static void a_put_nak_of_zero_counts_as_sent_and_any_other_fails(void **state)
{
	struct exchange put;

	(void)state;
	join();
	put = SEND(.length = LONG, .no_ack = true);
	MOCK_SEND(mock, .type = LINK_PUT_NAK, .cookie = mock_expect(mock, LINK_PUT_REQ).cookie);
	exchange_succeeds(put);
	put = SEND(.length = LONG);
	MOCK_SEND(mock, .type = LINK_PUT_NAK, .cookie = mock_expect(mock, LINK_PUT_REQ).cookie,
	          .status = -ENOMEM);
	exchange_fails(put, -ECANCELED, WEFT_MAYBE_DELIVERED);
	assert_int_equal(mock_unread(mock), 0);
	assert_int_equal(node_counters(node)->writes, 0);
}

static void a_put_ack_longer_than_the_source_is_answered_with_an_error(void **state)
{
	struct exchange put;

	(void)state;
	join();
	put = SEND(.length = LONG);
	MOCK_SEND(mock, .type = LINK_PUT_ACK, .cookie = mock_expect(mock, LINK_PUT_REQ).cookie,
	          .sink_cookie = THEIR_COOKIE,
	          .window = whole_window(mock_memory(LONG + 1, BLANK), KEY_WRITE));
	expect_completion(LINK_PUT_DONE, -EPROTO);
	exchange_fails(put, -EPROTO, WEFT_MAYBE_DELIVERED);
	assert_int_equal(node_counters(node)->writes, 0);
}

static struct link_message request_put(struct exchange exchange)
{
	struct link_message ack;

	MOCK_SEND(mock, .type = LINK_PUT_REQ, .header = header_for(exchange),
	          .cookie = THEIR_COOKIE);
	ack = mock_expect(mock, LINK_PUT_ACK);
	assert_int_equal(ack.cookie, THEIR_COOKIE);
	return ack;
}

static void a_sink_exposes_what_it_accepts_and_reports_only_after_done(void **state)
{
	const uint32_t room = LONG - 1000;

	(void)state;
	join();
	for (uint32_t fragments = 0; fragments <= 40; fragments += 40) {
		const struct exchange put =
			POST_AT(node, .length = LONG, .room = room, .entry_fragments = fragments);
		const struct link_message ack = request_put(put);
		const bool bounces = fragments && !world.driver->caps.exposes_scattered;

		assert_int_equal(ack.window.length, room);
		mock_move(mock, KEY_WRITE, mock_memory(room, put.tag), &ack.window);
		assert_int_equal(mock_unread(mock), 0);
		assert_false(put.entry->ended);
		assert_int_equal(node_stats(node).buffers, bounces);
		assert_true(pattern_holds(put.entry->memory.span, bounces ? BLANK : put.tag, 0));
		MOCK_SEND(mock, .type = LINK_PUT_DONE, .cookie = ack.sink_cookie,
		          .status = (int32_t)room);
		expect_lnet_ack(put, room);
		exchange_succeeds(put);
	}
	world_assert_idle();
}

static void a_failed_put_done_is_reported_and_not_acknowledged(void **state)
{
	struct exchange put;

	(void)state;
	join();
	put = POST_AT(node, .length = LONG);
	MOCK_SEND(mock, .type = LINK_PUT_DONE, .cookie = request_put(put).sink_cookie,
	          .status = -ECANCELED);
	UNTIL(put.entry->ended);
	assert_int_equal(put.entry->last.status, -ECANCELED);
	assert_int_equal(mock_unread(mock), 0);
	world_assert_idle();
}

static void requests_that_match_nothing_get_a_nak_or_enodata(void **state)
{
	(void)state;
	join();
	MOCK_SEND(mock, .type = LINK_PUT_REQ, .cookie = THEIR_COOKIE,
	          .header = header_for(POST_AT(node, .length = LONG, .no_entry = true)));
	expect_completion(LINK_PUT_NAK, 0);
	MOCK_SEND(mock, .type = LINK_GET_REQ, .cookie = THEIR_COOKIE,
	          .header = header_for(
			  POST_AT(node, .length = LONG, .no_entry = true, .is_get = true)),
	          .window = whole_window(mock_memory(LONG, BLANK), KEY_WRITE));
	expect_completion(LINK_GET_DONE, -ENODATA);
	assert_int_equal(mock_unread(mock), 0);
}

static void a_direct_get_ends_with_get_done_and_no_reply(void **state)
{
	const uint32_t found = LONG - 7;
	struct link_message request;
	struct exchange get;
	struct span sink;

	(void)state;
	join();
	get = SEND(.length = LONG, .room = found, .is_get = true, .op_fragments = 3);
	request = mock_expect(mock, LINK_GET_REQ);
	assert_int_equal(request.window.length, LONG);
	mock_move(mock, KEY_WRITE, mock_memory(found, get.tag), &request.window);
	MOCK_SEND(mock, .type = LINK_GET_DONE, .cookie = request.cookie, .status = (int32_t)found);
	exchange_succeeds(get);

	get = POST_AT(node, .length = LONG, .room = found, .is_get = true);
	sink = mock_memory(LONG, BLANK);
	MOCK_SEND(mock, .type = LINK_GET_REQ, .header = header_for(get), .cookie = THEIR_COOKIE,
	          .window = whole_window(sink, KEY_WRITE));
	expect_completion(LINK_GET_DONE, (int32_t)found);
	assert_true(pattern_holds(span_slice(sink, 0, found), get.tag, 0));
	assert_true(pattern_holds(span_slice(sink, found, LONG - found), BLANK, found));
	exchange_succeeds(get);
	assert_int_equal(mock_unread(mock), 0);
}

/* A routed GET arrives as an IMMEDIATE at any length, and a short REPLY may use a rendezvous. */
static void either_form_is_accepted_at_any_length(void **state)
{
	struct link_message message;
	struct exchange get;
	struct span sink;

	(void)state;
	join();
	sink = mock_memory(LONG, BLANK);
	get = POST_AT(node, .length = LONG, .is_get = true);
	MOCK_SEND(mock, .type = LINK_IMMEDIATE, .header = header_for(get));
	message = mock_expect(mock, LINK_PUT_REQ);
	assert_int_equal(message.header.type, LNET_REPLY);
	assert_int_equal(message.header.handle, get.tag);
	MOCK_SEND(mock, .type = LINK_PUT_ACK, .cookie = message.cookie, .sink_cookie = THEIR_COOKIE,
	          .window = whole_window(sink, KEY_WRITE));
	expect_completion(LINK_PUT_DONE, LONG);
	assert_true(pattern_holds(sink, get.tag, 0));
	exchange_succeeds(get);

	get = SEND(.length = SHORT, .is_get = true);
	message = mock_expect(mock, LINK_IMMEDIATE);
	MOCK_SEND(mock, .type = LINK_PUT_REQ, .cookie = THEIR_COOKIE,
	          .header = {.type = LNET_REPLY, .handle = message.header.handle, .length = SHORT});
	message = mock_expect(mock, LINK_PUT_ACK);
	mock_move(mock, KEY_WRITE, mock_memory(SHORT, get.tag), &message.window);
	MOCK_SEND(mock, .type = LINK_PUT_DONE, .cookie = message.sink_cookie, .status = SHORT);
	exchange_succeeds(get);
}

/* Expose a window whose fragments are at descending addresses, with gaps; some are empty. */
static struct link_window scattered_window(struct span *in_order, enum key_access access)
{
	static struct link_fragment fragments[LINK_MAX_FRAGMENTS];
	static struct iovec iov[LINK_MAX_FRAGMENTS];
	const struct span memory = mock_memory(2 * LONG, BLANK);
	const struct qp_window window = mock_expose(mock, memory, access);
	uint32_t position = memory.length;
	uint32_t left = LONG;

	for (uint32_t i = 0; i < LINK_MAX_FRAGMENTS; i++) {
		const uint32_t length = i == LINK_MAX_FRAGMENTS - 1 ? left : i % 5 * 71;

		position -= length + 9;
		fragments[i] =
			(struct link_fragment){.addr = window.addr + position, .length = length};
		iov[i] = (struct iovec){.iov_base = memory.base + position, .iov_len = length};
		left -= length;
	}
	*in_order = span_of_iov(iov, LONG);
	return (struct link_window){.key = window.key,
	                            .fragments = fragments,
	                            .count = LINK_MAX_FRAGMENTS,
	                            .length = LONG};
}

static void data_is_split_over_the_fragments_of_a_descriptor(void **state)
{
	struct exchange exchange;
	struct span sink;

	(void)state;
	join();
	exchange = SEND(.length = LONG, .op_fragments = 100, .no_ack = true);
	MOCK_SEND(mock, .type = LINK_PUT_ACK, .cookie = mock_expect(mock, LINK_PUT_REQ).cookie,
	          .sink_cookie = THEIR_COOKIE, .window = scattered_window(&sink, KEY_WRITE));
	expect_completion(LINK_PUT_DONE, LONG);
	assert_true(pattern_holds(sink, exchange.tag, 0));
	exchange_succeeds(exchange);

	exchange = POST_AT(node, .length = LONG, .entry_fragments = 33, .is_get = true);
	MOCK_SEND(mock, .type = LINK_GET_REQ, .header = header_for(exchange),
	          .cookie = THEIR_COOKIE, .window = scattered_window(&sink, KEY_WRITE));
	expect_completion(LINK_GET_DONE, LONG);
	assert_true(pattern_holds(sink, exchange.tag, 0));
	exchange_succeeds(exchange);
}

static void a_cancelled_request_leaves_a_tombstone_for_its_answer(void **state)
{
	(void)state;
	join();
	sim_tuning(world.fabric)->unreadable_percent = 100;
	for (uint32_t i = 0; i < 3 * DEPTH; i++) {
		const struct exchange put = SEND(.length = LONG);
		const uint64_t cookie = mock_expect(mock, LINK_PUT_REQ).cookie;

		job_cancel(put.op);
		exchange_fails(put, -ECANCELED, WEFT_MAYBE_DELIVERED);
		if (i % 2) {
			MOCK_SEND(mock, .type = LINK_PUT_NAK, .cookie = cookie, .credits = 1);
			continue;
		}
		MOCK_SEND(mock, .type = LINK_PUT_ACK, .cookie = cookie, .sink_cookie = THEIR_COOKIE,
		          .window = whole_window(mock_memory(LONG, BLANK), KEY_WRITE));
		expect_completion(LINK_PUT_DONE, -ECANCELED);
		MOCK_SEND(mock, .type = LINK_NOOP, .credits = 1);
	}
	assert_int_equal(node_counters(node)->writes, 0);
	world_assert_idle();
}

static void an_offered_source_is_read_and_then_released_by_a_nak(void **state)
{
	struct link_message request;
	struct link_window window;
	struct exchange put;
	struct span memory;

	(void)state;
	join();
	put = SEND(.length = LONG, .no_ack = true);
	request = mock_expect(mock, LINK_PUT_REQ);
	memory = mock_memory(LONG, BLANK);
	mock_move(mock, KEY_READ, memory, &request.window);
	assert_true(pattern_holds(memory, put.tag, 0));
	assert_false(put.op->ended);
	MOCK_SEND(mock, .type = LINK_PUT_NAK, .cookie = request.cookie, .status = LONG);
	exchange_succeeds(put);

	put = POST_AT(node, .length = LONG, .entry_fragments = 20);
	window = scattered_window(&memory, KEY_READ);
	pattern_fill(memory, put.tag, 0);
	MOCK_SEND(mock, .type = LINK_PUT_REQ, .header = header_for(put), .cookie = THEIR_COOKIE,
	          .window = window);
	expect_completion(LINK_PUT_NAK, LONG);
	pattern_fill(memory, CANARY, 0);
	expect_lnet_ack(put, LONG);
	exchange_succeeds(put);
	world_assert_idle();
}

static void a_sink_whose_put_done_never_comes_has_a_deadline(void **state)
{
	struct link_message ack;
	struct exchange put;

	(void)state;
	node = START_NODE(1, .opts.op_timeout_ms = 50);
	mock = mock_join(2, node);
	sim_tuning(world.fabric)->bounce_percent = 100;
	put = POST_AT(node, .length = LONG);
	ack = request_put(put);
	world_pass_ms(45);
	assert_false(put.entry->ended);
	world_pass_ms(15);
	assert_int_equal(put.entry->last.status, -ETIMEDOUT);
	/* On o2ib the mock is a kernel. */
	assert_int_equal(mock->closed, !world.driver->caps.aborts && !world_on_shm());
	if (!mock->closed) {
		mock_move(mock, KEY_WRITE, mock_memory(LONG, put.tag), &ack.window);
		MOCK_SEND(mock, .type = LINK_PUT_DONE, .cookie = ack.sink_cookie, .status = LONG);
		assert_int_equal(mock_unread(mock), 0);
	}
	assert_true(pattern_holds(put.entry->memory.span, BLANK, 0));
	world_assert_idle();
}

/*
 * Start a GET, and answer it with a PUT_REQ on another connection, as a kernel peer may. Returns
 * the GET, and the node's PUT_ACK in @p ack.
 */
static struct exchange answer_on_the_other_connection(struct mock *other, struct link_message *ack)
{
	const struct exchange get = SEND(.length = SHORT, .is_get = true);
	const uint64_t handle = mock_expect(mock, LINK_IMMEDIATE).header.handle;

	MOCK_SEND(other, .type = LINK_PUT_REQ, .cookie = THEIR_COOKIE,
	          .header = {.type = LNET_REPLY, .handle = handle, .length = SHORT});
	*ack = mock_expect(other, LINK_PUT_ACK);
	return get;
}

static void an_answer_may_come_on_another_workers_connection(void **state)
{
	struct link_message message;
	struct exchange exchange;
	struct mock *other;

	(void)state;
	node = START_NODE(1, .opts.workers = 2);
	mock = mock_open(2);
	other = mock_open(3);
	exchange = SEND(.length = SHORT);
	mock_accept(mock);
	message = mock_expect(mock, LINK_IMMEDIATE);
	/*
	 * Accepted connections are assigned to workers round-robin, so reconnect until worker 1 has
	 * one.
	 */
	do {
		assert_int_equal(mock_dial(other, node, mock_request(mock, node)), LINK_ACCEPTED);
		world_settle();
	} while (worker_stats(node, 1).connections == 0);
	MOCK_SEND(other, .type = LINK_IMMEDIATE,
	          .header = {.type = LNET_ACK, .handle = message.header.handle, .length = SHORT});
	exchange_succeeds(exchange);

	exchange = answer_on_the_other_connection(other, &message);
	mock_move(other, KEY_WRITE, mock_memory(SHORT, exchange.tag), &message.window);
	MOCK_SEND(other, .type = LINK_PUT_DONE, .cookie = message.sink_cookie, .status = SHORT);
	exchange_succeeds(exchange);

	exchange = answer_on_the_other_connection(other, &message);
	sim_tuning(world.fabric)->bounce_percent = 0;
	job_cancel(exchange.op);
	exchange_fails(exchange, -ECANCELED, WEFT_MAYBE_DELIVERED);
	assert_int_equal(node_counters(node)->windows, 0);
	assert_int_equal(node_stats(node).handed_over, 3);
	assert_int_equal(mock_unread(mock), 0);
}

/*
 * On a driver that can abort WRITEs, only the completion of the revocation shows that the sink is
 * intact.
 */
static void a_break_during_revocation_fails_a_sink_that_could_be_spoiled(void **state)
{
	struct link_message ack;
	struct exchange put;

	(void)state;
	join();
	put = POST_AT(node, .length = LONG, .no_ack = true);
	ack = request_put(put);
	mock_move(mock, KEY_WRITE, mock_memory(LONG, put.tag), &ack.window);
	sim_tuning(world.fabric)->pending_percent = 100;
	sim_hold(world.fabric, node->self.nid, SIM_HOLD_COMPLETIONS);
	MOCK_SEND(mock, .type = LINK_PUT_DONE, .cookie = ack.sink_cookie, .status = LONG);
	world_settle();
	assert_int_equal(sim_break(world.fabric, node->self.nid, 100), 1);
	world_settle();
	assert_false(put.entry->ended);
	sim_hold(world.fabric, node->self.nid, 0);
	UNTIL(put.entry->ended);
	assert_int_equal(put.entry->last.status, world.driver->caps.aborts ? -ECONNRESET : 0);
}

static void a_stalled_peer_holds_few_bounce_buffers(void **state)
{
	const bool bounces = !world.driver->caps.exposes_scattered;

	(void)state;
	join();
	for (uint32_t i = 0; i < DEPTH; i++)
		MOCK_SEND(mock, .type = LINK_PUT_REQ,
		          .header =
		                  header_for(POST_AT(node, .length = LONG, .entry_fragments = 9)));
	assert_int_equal(mock_unread(mock), bounces ? 4 : DEPTH);
	assert_int_equal(node_stats(node).buffers, bounces ? 4 : 0);
}

static void one_poll_moves_only_part_of_a_long_queue(void **state)
{
	const uint32_t length = 300000;
	struct link_window window;

	(void)state;
	join();
	window = whole_window(mock_memory(length, BLANK), KEY_WRITE);
	*sim_tuning(world.fabric) = (struct sim_tuning){.delay_ns = 1};
	node->frozen = true;
	for (uint32_t i = 0; i < DEPTH; i++)
		MOCK_SEND(mock, .type = LINK_GET_REQ, .window = window,
		          .header = header_for(POST_AT(node, .length = length, .is_get = true)));
	world_settle();
	assert_true(weft_poll(node_worker(node, 0), 64) >= 0);
	assert_in_range(node_counters(node)->writes, 1, DEPTH / 2);
	node->frozen = false;
	assert_int_equal(mock_unread(mock), DEPTH);
}

int main(void)
{
	const struct CMUnitTest exchanges[] = {
		MOCK_SCENARIO(an_eager_put_carries_its_payload_and_waits_for_the_ack),
		MOCK_SCENARIO(a_source_writes_what_the_put_ack_covers_and_then_says_done),
		MOCK_SCENARIO(an_ack_that_overtakes_the_writes_completion_does_not_free_the_source),
		MOCK_SCENARIO(a_put_nak_of_zero_counts_as_sent_and_any_other_fails),
		MOCK_SCENARIO(a_put_ack_longer_than_the_source_is_answered_with_an_error),
		MOCK_SCENARIO(a_sink_exposes_what_it_accepts_and_reports_only_after_done),
		MOCK_SCENARIO(a_failed_put_done_is_reported_and_not_acknowledged),
		MOCK_SCENARIO(requests_that_match_nothing_get_a_nak_or_enodata),
		MOCK_SCENARIO(a_direct_get_ends_with_get_done_and_no_reply),
		MOCK_SCENARIO(either_form_is_accepted_at_any_length),
		MOCK_SCENARIO(data_is_split_over_the_fragments_of_a_descriptor),
		MOCK_SCENARIO(a_sink_whose_put_done_never_comes_has_a_deadline),
		MOCK_SCENARIO(an_answer_may_come_on_another_workers_connection),
		MOCK_SCENARIO(a_break_during_revocation_fails_a_sink_that_could_be_spoiled),
		MOCK_SCENARIO(a_stalled_peer_holds_few_bounce_buffers),
		MOCK_SCENARIO(one_poll_moves_only_part_of_a_long_queue),
		MOCK_SCENARIO(a_cancelled_request_leaves_a_tombstone_for_its_answer),
	};
	const struct CMUnitTest offers[] = {
		MOCK_SCENARIO(an_offered_source_is_read_and_then_released_by_a_nak),
	};
	int failures = 0;

	RUN_SCENARIOS(exchanges, ON_ALL, failures);
	if (world_on_shm())
		RUN_SCENARIOS(offers, ON_READING | ON_ABORTING, failures);
	return failures != 0;
}
