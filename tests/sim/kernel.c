/* Tests of behaviour that a kernel o2iblnd peer may show, and a weft peer never does. */
#include "engine/peer/conn.h"
#include "tests/sim/mock.h"

#define THEIR_COOKIE UINT64_C(0x0102030405060708)
#define THEIR_START  UINT64_C(0x18f48c6871b994de)

static struct node *node;
static struct mock *mock;

#define SEND(...) SEND_TO(node, mock->end.self.nid, __VA_ARGS__)

static void join(void)
{
	node = PLAIN_NODE(2);
	mock = mock_join(1, node);
}

static struct weft_nid foreign_nid(void)
{
	return nid_make(NET_TCP, 1, 0xc6336401);
}

/* Answer the node's long GET as a kernel does, with a REPLY of @p length bytes by rendezvous. */
static void answer_long_get(struct exchange get, uint32_t length)
{
	const uint64_t handle = mock_expect(mock, LINK_IMMEDIATE).header.handle;
	struct link_message ack;

	MOCK_SEND(mock, .type = LINK_PUT_REQ,
	          .header = {.type = LNET_REPLY, .handle = handle, .length = length});
	ack = mock_expect(mock, LINK_PUT_ACK);
	assert_int_equal(ack.window.length, length);
	mock_move(mock, KEY_WRITE, mock_memory(length, get.tag), &ack.window);
	MOCK_SEND(mock, .type = LINK_PUT_DONE, .cookie = ack.sink_cookie,
	          .status = (int32_t)length);
	exchange_succeeds(get);
}

/*
 * Run a long PUT and a long GET in each direction, which covers every message type with fields to
 * byte-swap.
 */
static void use_every_long_form(void)
{
	const struct span sink = mock_memory(LONG, BLANK);
	const struct qp_window exposed = mock_expose(mock, sink, KEY_WRITE);
	const struct link_fragment halves[] = {{exposed.addr, 7}, {exposed.addr + 7, LONG - 7}};
	const struct link_window window = {exposed.key, halves, ARRAY_SIZE(halves), LONG};
	struct exchange exchange = SEND(.length = LONG, .no_ack = true);
	struct link_message message = mock_expect(mock, LINK_PUT_REQ);

	MOCK_SEND(mock, .type = LINK_PUT_ACK, .cookie = message.cookie, .sink_cookie = THEIR_COOKIE,
	          .window = window);
	assert_int_equal(mock_expect(mock, LINK_PUT_DONE).cookie, THEIR_COOKIE);
	assert_true(pattern_holds(sink, exchange.tag, 0));
	exchange_succeeds(exchange);

	exchange = POST_AT(node, .length = LONG, .is_get = true);
	MOCK_SEND(mock, .type = LINK_GET_REQ, .header = header_for(exchange),
	          .cookie = THEIR_COOKIE, .window = window);
	assert_int_equal(mock_expect(mock, LINK_GET_DONE).cookie, THEIR_COOKIE);
	assert_true(pattern_holds(sink, exchange.tag, 0));
	exchange_succeeds(exchange);

	exchange = POST_AT(node, .length = LONG, .no_ack = true);
	MOCK_SEND(mock, .type = LINK_PUT_REQ, .header = header_for(exchange));
	message = mock_expect(mock, LINK_PUT_ACK);
	mock_move(mock, KEY_WRITE, mock_memory(LONG, exchange.tag), &message.window);
	MOCK_SEND(mock, .type = LINK_PUT_DONE, .cookie = message.sink_cookie, .status = LONG);
	exchange_succeeds(exchange);

	answer_long_get(SEND(.length = LONG, .is_get = true), LONG);
}

static void use_every_form(void)
{
	const struct exchange put = POST_AT(node, .length = SHORT, .no_ack = true);

	mock_put(mock, put);
	exchange_succeeds(put);
	use_every_long_form();
	world_assert_idle();
}

static void a_big_endian_peer_dials_rejects_and_accepts(void **state)
{
	struct link_hello request;

	(void)state;
	node = PLAIN_NODE(2);
	mock = mock_open(1);
	mock->big_endian = true;
	assert_int_equal(mock_dial(mock, node, mock_request(mock, node)), LINK_ACCEPTED);
	world_settle();
	use_every_form();
	mock_hang_up(mock);
	world_settle();

	(void)SEND(.length = SHORT, .no_ack = true);
	request = mock_await_request(mock);
	mock->end.best.fragments = 256;
	mock_answer(mock, hello_answer(&mock->end, &request, REJECT_FRAGMENTS));
	request = mock_await_request(mock);
	assert_int_equal(request.terms.fragments, 256);
	assert_int_equal(request.target_incarnation, mock->end.incarnation);
	mock_accept(mock);
	(void)mock_expect(mock, LINK_IMMEDIATE);
	use_every_form();
}

static void only_a_weft_peer_is_sent_a_goodbye(void **state)
{
	(void)state;
	for (uint32_t is_weft = 0; is_weft < 2; is_weft++) {
		node = PLAIN_NODE(2);
		mock = is_weft ? mock_join_as_weft(3, node) : mock_join(1, node);
		node_stop(node, 0);
		UNTIL(mock->closed);
		assert_int_equal(mock->noops, is_weft);
	}
}

/* Cancel a PUT into an entry after its PUT_ACK, and return how long the final event took. */
static uint64_t unlink_while_exposed(uint32_t keepalive_ms)
{
	const struct exchange put = POST_AT(node, .length = LONG, .no_ack = true);
	uint64_t since_ns;

	MOCK_SEND(mock, .type = LINK_PUT_REQ, .header = header_for(put));
	(void)mock_expect(mock, LINK_PUT_ACK);
	since_ns = world_now();
	job_unlink(put.entry);
	for (world_settle(); !put.entry->ended && world_now() - since_ns < 5 * NS_PER_SECOND;
	     world_pass_ms(keepalive_ms))
		if (!mock->closed)
			MOCK_SEND(mock, .type = LINK_NOOP);
	world_settle();
	assert_int_equal(mock->closed, !world.driver->caps.aborts);
	return (put.entry->ended_ns - since_ns) / NS_PER_MS;
}

static void a_cancel_closes_the_connection_to_a_kernel_at_once(void **state)
{
	(void)state;
	join();
	sim_tuning(world.fabric)->bounce_percent = 100;
	assert_in_range(unlink_while_exposed(1), 0, 10);
}

static void
a_weft_peer_that_talks_and_never_answers_delays_a_cancel_by_the_peer_timeout(void **state)
{
	(void)state;
	node = PLAIN_NODE(2);
	mock = mock_join_as_weft(1, node);
	sim_tuning(world.fabric)->bounce_percent = 0;
	const uint32_t least_ms = world.driver->caps.aborts ? 0 : WORLD_TIMEOUT_MS;

	assert_in_range(unlink_while_exposed(100), least_ms, least_ms + 50);
}

static void each_side_chooses_whether_to_add_checksums(void **state)
{
	(void)state;
	mock = mock_open(1);
	for (uint32_t choice = 0; choice < 4; choice++) {
		node = START_NODE(2, .opts.flags = choice & 1 ? WEFT_ENGINE_CHECKSUM : 0);
		mock->end.checksum = choice & 2;
		assert_int_equal(mock_dial(mock, node, mock_request(mock, node)), LINK_ACCEPTED);
		world_settle();
		use_every_form();
		for (uint32_t i = 0; i < mock->received; i++)
			assert_int_equal(load_le32(mock->inbox[i].bytes + O2IB_AT_CHECKSUM) != 0,
			                 choice & 1);
		node_stop(node, 0);
	}
}

static void the_form_of_a_message_follows_from_its_length_alone(void **state)
{
	(void)state;
	node = PLAIN_NODE(2);
	mock = mock_join_as_weft(1, node);
	(void)SEND(.length = 3976);
	(void)SEND(.length = 3976, .is_get = true);
	(void)SEND(.length = 3977);
	(void)SEND(.length = 3977, .is_get = true);
	(void)mock_expect(mock, LINK_IMMEDIATE);
	(void)mock_expect(mock, LINK_IMMEDIATE);
	(void)mock_expect(mock, LINK_PUT_REQ);
	(void)mock_expect(mock, LINK_GET_REQ);
	assert_int_equal(node_counters(node)->exposures, 1);
}

/*
 * Lustre 2.17.0 answers a GET_REQ whose sink is longer than its data with success, but sends no
 * data.
 */
static void a_kernel_is_never_shown_a_sink_longer_than_its_answer(void **state)
{
	(void)state;
	join();
	answer_long_get(SEND(.length = LONG, .room = LONG - 7, .is_get = true), LONG - 7);
}

static void an_answer_echoes_both_words_of_the_handle(void **state)
{
	(void)state;
	node = START_NODE(2, .opts.workers = 2);
	mock = mock_join(1, node);
	mock->handle_owner = THEIR_START;
	for (uint32_t form = 0; form < 4; form++) {
		const struct exchange exchange = POST_AT(node, .length = SHORT, .is_get = form & 1,
		                                         .entry_worker = form / 2);
		struct lnet_header answer;

		mock_put(mock, exchange);
		answer = mock_expect(mock, LINK_IMMEDIATE).header;
		assert_int_equal(answer.handle_owner, THEIR_START);
		assert_int_equal(answer.handle, exchange.tag);
		exchange_succeeds(exchange);
	}
}

static void a_get_writes_no_more_than_its_descriptor_covers(void **state)
{
	struct link_fragment fragments[5];
	struct qp_window exposed;
	struct exchange get;
	struct span sink;

	(void)state;
	/* A kernel's descriptors may have more fragments than were negotiated. */
	node = START_NODE(2, .opts.max_fragments = 2);
	mock = mock_open(1);
	mock->end.best.fragments = 2;
	assert_int_equal(mock_dial(mock, node, mock_request(mock, node)), LINK_ACCEPTED);
	sink = mock_memory(5000, BLANK);
	exposed = mock_expose(mock, sink, KEY_WRITE);
	for (uint32_t i = 0; i < ARRAY_SIZE(fragments); i++)
		fragments[i] = (struct link_fragment){exposed.addr + 1000 * i, 1000};
	get = POST_AT(node, .length = LONG, .is_get = true);
	MOCK_SEND(mock, .type = LINK_GET_REQ, .header = header_for(get),
	          .window = {exposed.key, fragments, ARRAY_SIZE(fragments), sink.length});
	assert_int_equal(mock_expect(mock, LINK_GET_DONE).status, sink.length);
	assert_true(pattern_holds(sink, get.tag, 0));
}

static void send_with_word(struct link_message message, enum o2ib_offset at, uint32_t word)
{
	uint8_t bytes[O2IB_MAX_MESSAGE];
	const uint32_t length = mock_encode(mock, bytes, message);

	store_le32(bytes + at, word);
	mock_send_bytes(mock, bytes, length);
}

static void stray_messages_are_dropped_and_their_credits_return(void **state)
{
	struct link_message put = {.type = LINK_IMMEDIATE};
	struct exchange ours;
	struct exchange theirs;

	(void)state;
	join();
	theirs = POST_AT(node, .no_ack = true);
	put.header = header_for(theirs);
	send_with_word(put, O2IB_AT_BODY + LNET_AT_PUT_PORTAL, PORTAL + WEFT_PORTALS);
	put.header.destination = (struct weft_nid){UINT64_MAX};
	mock_send(mock, put);
	put.header.destination = foreign_nid();
	mock_send(mock, put);
	put.type = LINK_PUT_REQ;
	put.header.length = LONG;
	mock_send(mock, put);
	assert_int_equal(mock_expect(mock, LINK_PUT_NAK).status, 0);

	/* Send an ACK with the right handle, but for an earlier incarnation of the node. */
	ours = SEND(.length = SHORT);
	MOCK_SEND(mock, .type = LINK_IMMEDIATE,
	          .header = {.type = LNET_ACK,
	                     .handle = mock_expect(mock, LINK_IMMEDIATE).header.handle,
	                     .handle_owner = mock->peer_incarnation - 1});
	world_settle();
	assert_false(ours.op->ended || theirs.entry->ended);
	assert_int_equal(node_stats(node).dropped, 5);
	(void)SEND(.length = SHORT);
	(void)mock_expect(mock, LINK_IMMEDIATE);
	assert_int_equal(mock->credits_returned, 5);
}

static void note_done(struct xfer *xfer)
{
	xfer->done = NULL;
}

static void a_get_for_another_destination_goes_eager(void **state)
{
	struct xfer get = {.header = {.type = LNET_GET, .length = LONG}, .done = note_done};
	struct lnet_header sent;

	(void)state;
	node = PLAIN_NODE(2);
	mock = mock_join_as_weft(1, node);
	get.header.destination = foreign_nid();
	get.span = mock_memory(LONG, BLANK);
	link_send(&LIST_FIRST_OF(&node_worker(node, 0)->peers->conns, struct conn, of_worker)->link,
	          &get);
	sent = mock_expect(mock, LINK_IMMEDIATE).header;
	assert_int_equal(sent.destination.value, foreign_nid().value);
	assert_int_equal(sent.length, LONG);
	assert_true(!get.done && !link_get_is_direct(&get));
	assert_int_equal(node_counters(node)->exposures, 0);
}

static void a_piece_carries_no_mark_for_a_kernel(void **state)
{
	(void)state;
	join();
	(void)SEND(.length = WEFT_MAX_MESSAGE + 1);
	assert_int_equal(mock_expect(mock, LINK_PUT_REQ).header.length, WEFT_MAX_MESSAGE);
	assert_int_equal(mock_expect(mock, LINK_IMMEDIATE).header.offset, WEFT_MAX_MESSAGE);
	for (uint32_t i = 0; i < mock->received; i++)
		assert_int_equal(
			load_le32(mock->inbox[i].bytes + O2IB_AT_BODY + LNET_AT_DESTINATION_PID),
			WEFT_PID_LISTENER);
}

static void several_connections_make_one_peer(void **state)
{
	struct mock *conns[3];

	(void)state;
	join();
	conns[0] = mock;
	for (uint32_t i = 1; i < ARRAY_SIZE(conns); i++) {
		conns[i] = mock_open(2 + i);
		assert_int_equal(mock_dial(conns[i], node, mock_request(mock, node)),
		                 LINK_ACCEPTED);
	}
	for (uint32_t i = 0; i < ARRAY_SIZE(conns); i++) {
		const struct exchange put = POST_AT(node, .length = SHORT);

		mock_put(conns[i], put);
		assert_int_equal(mock_expect(conns[i], LINK_IMMEDIATE).header.handle, put.tag);
		exchange_succeeds(put);
	}
	mock_hang_up(conns[0]);
	mock_hang_up(conns[2]);
	world_settle();
	(void)SEND(.length = SHORT);
	(void)mock_expect(conns[1], LINK_IMMEDIATE);
	assert_int_equal(node->events[WEFT_EVENT_PEER_UP], 1);
	assert_int_equal(node->events[WEFT_EVENT_PEER_DOWN], 0);
}

static void initiators_and_a_listener_at_one_address_are_separate_peers(void **state)
{
	(void)state;
	join();
	for (uint32_t i = 1; i <= 2; i++) {
		const struct weft_process id = {mock->end.self.nid, WEFT_PID_INITIATOR | i, 0};
		const struct exchange put = POST_AT(node, .length = SHORT, .no_ack = true);
		struct link_hello request = mock_request(mock, node);
		struct mock *initiator = mock_open(2 + i);

		request.incarnation = incarnation_marked(id.pid, 5);
		assert_int_equal(mock_dial(initiator, node, request), LINK_ACCEPTED);
		mock_put(initiator, put);
		exchange_succeeds(put);
		assert_true(process_equal(put.entry->last.peer, id));
		assert_int_equal(job_put(job_new(node, 0, memory_plain(i, 0)),
		                         (struct weft_op){.target = id}),
		                 0);
		assert_int_equal(mock_expect(initiator, LINK_IMMEDIATE).header.length, i);
	}
	assert_int_equal(mock_unread(mock), 0);
	assert_int_equal(node_stats(node).connections, 3);
}

static void both_sides_of_a_race_are_accepted(void **state)
{
	struct mock *caller;

	(void)state;
	node = PLAIN_NODE(2);
	mock = mock_open(1);
	caller = mock_open(3);
	(void)SEND(.length = SHORT);
	(void)mock_await_request(mock);
	assert_int_equal(mock_dial(caller, node, mock_request(mock, node)), LINK_ACCEPTED);
	(void)mock_expect(caller, LINK_IMMEDIATE);
	mock_accept(mock);
	assert_int_equal(mock_unread(mock) + mock_unread(caller), 0);
	assert_int_equal(node_stats(node).connections, 2);
}

static void silence_counts_only_while_something_is_in_flight(void **state)
{
	struct exchange put;
	uint64_t since_ns;

	(void)state;
	join();
	world_pass_ms(4 * WORLD_TIMEOUT_MS);
	assert_false(mock->closed);
	since_ns = world_now();
	put = SEND(.length = LONG);
	exchange_fails(put, -EHOSTDOWN, WEFT_MAYBE_DELIVERED);
	assert_in_range((put.op->ended_ns - since_ns) / NS_PER_MS, WORLD_TIMEOUT_MS * 7 / 10,
	                WORLD_TIMEOUT_MS * 13 / 10);
}

int main(void)
{
	const struct CMUnitTest kernel[] = {
		MOCK_SCENARIO(a_big_endian_peer_dials_rejects_and_accepts),
		MOCK_SCENARIO(only_a_weft_peer_is_sent_a_goodbye),
		MOCK_SCENARIO(a_cancel_closes_the_connection_to_a_kernel_at_once),
		MOCK_SCENARIO(
			a_weft_peer_that_talks_and_never_answers_delays_a_cancel_by_the_peer_timeout),
		MOCK_SCENARIO(each_side_chooses_whether_to_add_checksums),
		MOCK_SCENARIO(the_form_of_a_message_follows_from_its_length_alone),
		MOCK_SCENARIO(a_kernel_is_never_shown_a_sink_longer_than_its_answer),
		MOCK_SCENARIO(an_answer_echoes_both_words_of_the_handle),
		MOCK_SCENARIO(a_get_writes_no_more_than_its_descriptor_covers),
		MOCK_SCENARIO(stray_messages_are_dropped_and_their_credits_return),
		MOCK_SCENARIO(a_get_for_another_destination_goes_eager),
		MOCK_SCENARIO(a_piece_carries_no_mark_for_a_kernel),
		MOCK_SCENARIO(several_connections_make_one_peer),
		MOCK_SCENARIO(initiators_and_a_listener_at_one_address_are_separate_peers),
		MOCK_SCENARIO(both_sides_of_a_race_are_accepted),
		MOCK_SCENARIO(silence_counts_only_while_something_is_in_flight),
	};
	int failures = 0;

	RUN_SCENARIOS(kernel, ON_ALL, failures);
	return failures != 0;
}
