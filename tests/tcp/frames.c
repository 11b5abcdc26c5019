/*
 * Frames on an open TCP link: the choice of connection, zero-copy cookies, keepalives, and streams
 * that are split at any byte.
 */
#include <sys/socket.h>

#include "groups.h"

static const struct weft_engine_opts defaults;
static const struct mock kernel;

/* This program replaces send() and recv(), to count and to limit the library's calls. */
static _Thread_local struct {
	uint32_t sends;
	uint32_t receives; /* calls that returned data */
	size_t most_sent;  /* if not zero, send() takes at most this many bytes */
} calls;

ssize_t send(int fd, const void *buf, size_t n, int flags)
{
	calls.sends++;
	return sendto(fd, buf, calls.most_sent && n > calls.most_sent ? calls.most_sent : n, flags,
	              NULL, 0);
}

ssize_t recv(int fd, void *buf, size_t n, int flags)
{
	const ssize_t received = recvfrom(fd, buf, n, flags, NULL, NULL);

	calls.receives += received > 0;
	return received;
}

static void assert_sorted_by_length(const struct node *node, struct wires wires,
                                    uint32_t longest_on_control)
{
	static const uint32_t lengths[] = {0, 927, 928, 8 * KIB, 8 * KIB + 1, MIB};
	uint8_t *source = plain(MIB);

	for (uint32_t i = 0; i < COUNT_OF(lengths); i++) {
		const struct wire *wire =
			lengths[i] <= longest_on_control ? wires.control : wires.in;
		struct work *work = put_to_mock(node, i, source, lengths[i]);
		struct message reply;

		mock_expect_put(wire, i, lengths[i]);
		ASSERT_ENDS(work, 0);
		post_window(node->worker, i, source, lengths[i]);
		mock_send(wires.control, (struct message){GET, lengths[i], i, .handle = {1, i}});
		reply = mock_receive(wire);
		assert_true(reply.type == REPLY && reply.handle[1] == i &&
		            reply.length == lengths[i]);
		assert_true(pattern_holds(reply.payload, lengths[i], i));
	}
	mock_exchange(node, wires.out, wires.control);
	mock_exchange(node, wires.in, wires.control);
}

static void long_frames_go_on_a_bulk_conn_that_the_peer_dialled(void **state)
{
	const struct node *node = quiet_node(defaults);

	(void)state;
	assert_sorted_by_length(node, mock_dial_all(kernel), KIB - 1 - HEADER_BYTES);
}

static void long_frames_go_on_a_bulk_conn_that_weft_dialled(void **state)
{
	const struct node *node = quiet_node(defaults);
	const struct wire *listener = wire_listen((struct mock){.incarnation = WEFT_START});
	struct wires wires;

	(void)state;
	put_to_mock(node, 9, plain(1), 0);
	wires = mock_answer_all(listener, mock_accept(listener));
	mock_expect_put(wires.control, 9, 0);
	/* This peer is weft, which gets more on the control connection than a kernel does. */
	assert_sorted_by_length(node, wires, 8 * KIB);
}

static void a_listener_uses_the_same_bulk_conn_as_a_weft_dialler(void **state)
{
	const struct node *node = quiet_node(defaults);
	const struct wires wires = mock_dial_all((struct mock){.incarnation = WEFT_START});

	(void)state;
	assert_sorted_by_length(node, (struct wires){wires.control, wires.out, wires.in}, 8 * KIB);
}

static void queued_payloads_of_medium_length_share_a_system_call(void **state)
{
	const struct node *node = quiet_node(defaults);
	const struct wires wires = mock_dial_all(kernel);
	const uint32_t length = 12 * KIB;

	(void)state;
	mock_exchange(node, wires.out, wires.control);
	for (uint32_t i = 0; i < 5; i++)
		put_to_mock(node, i, plain(length), length);
	calls.sends = 0;
	for (uint32_t i = 0; i < 5; i++)
		mock_expect_put(wires.in, i, length);
	assert_int_equal(calls.sends, 1);
}

static void several_bulk_conns_share_the_traffic(void **state)
{
	enum {
		CONNS = 4,
		LENGTH = 20 * KIB
	};
	const struct node *node = quiet_node(defaults);
	const struct wire *control = mock_dial(kernel, CONTROL);
	const struct wire *ins[CONNS];
	const struct wire *outs[CONNS];
	uint8_t *sinks[CONNS];
	uint32_t seen = 0;

	(void)state;
	for (uint32_t i = 0; i < CONNS; i++) {
		ins[i] = mock_dial(kernel, BULK_IN);
		outs[i] = mock_dial(kernel, BULK_OUT);
	}
	for (uint32_t i = 0; i < CONNS; i++)
		put_to_mock(node, i, plain(LENGTH), LENGTH);
	for (uint32_t i = 0; i < CONNS; i++) {
		const struct message message = mock_receive(ins[i]);

		assert_true(message.type == PUT && message.length == LENGTH);
		assert_true(pattern_holds(message.payload, LENGTH, (uint32_t)message.bits));
		seen |= 1U << message.bits;
	}
	assert_int_equal(seen, (1U << CONNS) - 1);
	/* Start a payload on each connection, and finish them in reverse order. */
	for (uint32_t i = 0; i < CONNS; i++) {
		post_window(node->worker, i, sinks[i] = plain(LENGTH), LENGTH);
		wire_write(outs[i],
		           header_of(kernel, (struct message){PUT, LENGTH, i, .handle = {1, i}}));
	}
	for (uint32_t i = CONNS; i-- > 0;) {
		wire_send(outs[i], pattern_fill(plain(LENGTH), LENGTH, i), LENGTH);
		assert_int_equal(mock_receive(control).handle[1], i);
		assert_true(pattern_holds(sinks[i], LENGTH, i));
	}
	assert_int_equal(stats_of(node->worker).connections, 1);
}

static void a_cookie_comes_back_after_its_payload_even_if_that_is_dropped(void **state)
{
	enum {
		LENGTH = 100 * KIB
	};
	const struct node *node = quiet_node(defaults);
	const struct wires wires = mock_dial_all(kernel);
	uint8_t *payload = plain(LENGTH);

	(void)state;
	post_window(node->worker, 0, plain(LENGTH), LENGTH);
	post(node->worker,
	     (struct weft_entry){.flags = WEFT_ENTRY_PUT | WEFT_ENTRY_TRUNCATE, .match_bits = 1});
	for (uint32_t bits = 0; bits < 3; bits++) {
		wire_write(wires.out, header_of(kernel, (struct message){PUT, LENGTH, bits,
		                                                         .cookie = 2 + bits}));
		wire_send(wires.out, payload, LENGTH - 1);
		mock_exchange(node, wires.control, wires.control);
		assert_true(wire_is_quiet(wires.out));
		wire_send(wires.out, payload, 1);
		assert_int_equal(mock_receive(wires.out).cookie, 2 + bits);
	}
	assert_int_equal(stats_of(node->worker).dropped, 1);
}

static void no_cookie_is_lost_while_the_peer_reads_nothing(void **state)
{
	enum {
		COOKIES = 600,
		STUCK = 6
	};
	const struct node *node = quiet_node(defaults);
	const struct wire *wire = mock_dial(kernel, CONTROL);
	uint8_t *source = plain(MIB);
	uint32_t cookies = 0;

	(void)state;
	for (uint32_t i = 0; i < STUCK; i++)
		put_to_mock(node, 0, source, MIB);
	assert_rests(node);
	for (uint32_t i = 0; i < COOKIES; i++)
		mock_send(wire, (struct message){PUT, .cookie = 2 + i});
	assert_rests(node);
	while (cookies < COOKIES) {
		const struct message message = mock_receive(wire);

		if (message.type == NOOP)
			assert_int_equal(message.cookie, 2 + cookies++);
	}
}

static void expect_keepalives(const struct wire *wire)
{
	const struct bytes keepalive = header_of(kernel, (struct message){NOOP, .cookie = 1});

	for (uint32_t i = 0; i < 3; i++) {
		const struct bytes heard = wire_read(wire, NOOP_BYTES);

		assert_memory_equal(heard.at, keepalive.at, NOOP_BYTES);
	}
}

/* A kernel may say nothing for longer than the peer timeout. */
static void a_listener_keeps_its_keepalives_apart_from_a_weft_diallers_data(void **state)
{
	(void)state;
	quiet_node((struct weft_engine_opts){.peer_timeout_ms = SHORT_TIMEOUT_MS});
	expect_keepalives(mock_dial_all((struct mock){.incarnation = WEFT_START}).in);
}

static void a_kernel_gets_keepalives_and_owes_none(void **state)
{
	const struct node *node =
		quiet_node((struct weft_engine_opts){.peer_timeout_ms = SHORT_TIMEOUT_MS});
	const struct wires wires = mock_dial_all(kernel);
	const struct wire *old = mock_dial((struct mock){.host = 3, .version = 2}, ANY);

	(void)state;
	mock_send(wires.in, (struct message){NOOP, .cookie = 1});
	expect_keepalives(wires.out);
	expect_keepalives(wires.out);
	assert_true(wire_is_quiet(old) && wire_is_quiet(wires.in));
	mock_exchange(node, wires.control, wires.control);
	assert_string_equal(node->history, "UU");
}

static void a_weft_node_gets_keepalives_as_often_as_it_asks(void **state)
{
	(void)state;
	quiet_node(defaults);
	expect_keepalives(
		mock_dial((struct mock){.incarnation = WEFT_START, .timeout_ms = 1}, CONTROL));
}

static void a_weft_node_that_sends_no_keepalives_is_down(void **state)
{
	struct node *node =
		tcp_node(1, (struct weft_engine_opts){.peer_timeout_ms = SHORT_TIMEOUT_MS});
	struct node *peer = tcp_node(2, defaults);
	struct work *work;

	(void)state;
	round_trip(node->worker, peer);
	poll_for(SHORT_TIMEOUT_MS * 3 / 2);
	assert_string_equal(node->history, "U");
	peer->frozen = ALL_WORKERS;
	work = put(node->worker, op_to(peer->self, 0, NULL, 0));
	assert_int_equal(ASSERT_ENDS(work, -EHOSTDOWN)->last.delivery, WEFT_MAYBE_DELIVERED);
	peer->frozen = 0;
	round_trip(node->worker, peer);
	assert_string_equal(node->history, "UDU");
}

/* ---- However the stream is cut ---- */

enum {
	SHORT = 11,
	LONG = 8 * KIB + 1,
	SAMPLE_MOST = LONG + KIB
};

struct sample {
	uint32_t length;
	uint32_t long_at; /* where the long payload starts */
	uint8_t at[SAMPLE_MOST];
};

static void add_bytes(struct sample *sample, struct bytes bytes)
{
	memcpy(sample->at + sample->length, bytes.at, bytes.length);
	sample->length += bytes.length;
}

static void add_put(struct sample *sample, struct mock mock, struct message message)
{
	add_bytes(sample, header_of(mock, message));
	if (message.length == LONG)
		sample->long_at = sample->length;
	pattern_fill(sample->at + sample->length, message.length, (uint32_t)message.bits);
	sample->length += message.length;
}

/* A handshake followed by a short PUT, a long PUT and a GET, with keepalives between them. */
static struct sample sample_of(struct mock mock)
{
	struct sample sample = {0};

	add_bytes(&sample, handshake_of(mock, CONTROL));
	add_put(&sample, mock, (struct message){PUT, SHORT, .bits = SHORT});
	add_bytes(&sample, header_of(mock, (struct message){NOOP, .cookie = 1}));
	add_put(&sample, mock, (struct message){PUT, LONG, .bits = LONG});
	add_bytes(&sample, header_of(mock, (struct message){NOOP, .cookie = 1}));
	add_bytes(&sample, header_of(mock, (struct message){GET, SHORT, SHORT, .handle = {1, 2}}));
	return sample;
}

/*
 * The next offset to split at. The middle of the long payload is skipped, as it adds no new case.
 */
static uint32_t next_place(const struct sample *sample, uint32_t place)
{
	return place == sample->long_at + 2 ? sample->long_at + LONG - 2 : place + 1;
}

/* The control thread reads the handshake asynchronously, so a split there is not always seen. */
static void a_stream_may_be_cut_anywhere(void **state)
{
	const struct node *node = quiet_node(defaults);
	uint8_t *sinks[] = {plain(SHORT), plain(LONG)};
	const struct sample sample = sample_of((struct mock){.addresses = 2});
	const uint32_t handshake = REQUEST_BYTES + HELLO_BYTES + 2 * 4;

	(void)state;
	post_window(node->worker, SHORT, sinks[0], SHORT);
	post_window(node->worker, LONG, sinks[1], LONG);
	for (uint32_t cut = 1; cut < sample.length; cut = next_place(&sample, cut)) {
		struct wire *wire = wire_connect(kernel);
		struct message reply;

		memset(sinks[0], 0, SHORT);
		memset(sinks[1], 0, LONG);
		wire_send(wire, sample.at, cut);
		if (cut >= handshake)
			wire_read(wire, HELLO_BYTES);
		poll_for(0);
		wire_send(wire, sample.at + cut, sample.length - cut);
		if (cut < handshake)
			wire_read(wire, HELLO_BYTES);
		reply = mock_receive(wire);
		assert_true(reply.length == SHORT && pattern_holds(reply.payload, SHORT, SHORT));
		assert_true(pattern_holds(sinks[1], LONG, LONG));
		wire_close(wire);
		AWAIT(stats_of(node->worker).connections == 0);
	}
	assert_int_equal(stats_of(node->worker).dropped + stats_of(node->worker).protocol_errors,
	                 0);
}

static void a_dialler_can_send_and_hear_a_byte_at_a_time(void **state)
{
	const struct mock mock = {.addresses = 2};
	const struct node *node = quiet_node(defaults);
	const struct wire *listener = wire_listen(mock);
	const struct bytes answer = hello_of(mock, CONTROL);
	const struct wire *wire;

	(void)state;
	calls.most_sent = 1;
	for (uint32_t i = 0; i < 3; i++)
		put_to_mock(node, i, plain(SHORT), SHORT);
	wire = mock_accept(listener);
	for (uint32_t i = 0; i < answer.length; i++) {
		wire_send(wire, answer.at + i, 1);
		poll_for(0);
	}
	for (uint32_t i = 0; i < 2 && dials_bulk_conns(wire); i++)
		wire_close(mock_accept(listener));
	for (uint32_t i = 0; i < 3; i++)
		mock_expect_put(wire, i, SHORT);
	calls.most_sent = 0;
}

static void a_mutated_stream_costs_only_its_connection(void **state)
{
	enum {
		ROUNDS = 400,
		GUARD = 64
	};
	const struct node *node = quiet_node(defaults);
	const struct wire *bystander = mock_dial((struct mock){.host = 0xa5a5}, CONTROL);
	uint8_t *sink = memset(plain(LONG + 2 * GUARD), CANARY, LONG + 2 * GUARD);

	(void)state;
	post_window(node->worker, SHORT, sink + GUARD, SHORT);
	post_window(node->worker, LONG, sink + GUARD, LONG);
	for (uint32_t round = 0; round < ROUNDS; round++) {
		struct sample sample = sample_of((struct mock){.swapped = round % 2});
		struct wire *wire = wire_connect(kernel);

		for (uint32_t changes = 1 + random_below(3); changes; changes--) {
			const uint32_t place = random_below(sample.length - LONG);

			sample.at[place < sample.long_at ? place : place + LONG] ^=
				(uint8_t)(random_below(2) ? 1U << random_below(8)
			                                  : random_below(256));
		}
		wire_try_send(wire, sample.at, sample.length);
		shutdown(wire->fd, SHUT_WR);
		wire_await_end(wire);
		AWAIT(stats_of(node->worker).connections == 1);
	}
	mock_exchange(node, bystander, bystander);
	assert_int_equal(stats_of(node->worker).connect_attempts, 0);
	assert_true(all_bytes_are(sink, GUARD, CANARY));
	assert_true(all_bytes_are(sink + GUARD + LONG, GUARD, CANARY));
	assert_true(stats_of(node->worker).protocol_errors && stats_of(node->worker).rejects_sent &&
	            stats_of(node->worker).dropped && info_of(node).callers_dropped);
}

static void many_small_messages_take_few_system_calls(void **state)
{
	enum {
		MESSAGES = 1000
	};
	struct node *from = tcp_node(1, defaults);
	struct node *to = tcp_node(2, defaults);
	const struct work *entry = post_window(to->worker, 0, plain(8), 8);
	struct weft_op op = op_to(to->self, 0, plain(8), 8);

	(void)state;
	round_trip(from->worker, to);
	for (uint32_t round = 1; round <= 2; round++) {
		struct work *last = NULL;

		op.flags = round == 1 ? 0 : WEFT_OP_ACK;
		calls.sends = calls.receives = 0;
		for (uint32_t i = 0; i < MESSAGES; i++)
			last = put(from->worker, op);
		AWAIT(last->ended && entry->successes == round * MESSAGES);
		assert_in_range(calls.sends, 1, MESSAGES / 20);
		assert_in_range(calls.receives, 1, MESSAGES / 20);
	}
}

int test_frames(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(long_frames_go_on_a_bulk_conn_that_the_peer_dialled),
		RIG_TEST(long_frames_go_on_a_bulk_conn_that_weft_dialled),
		RIG_TEST(a_listener_uses_the_same_bulk_conn_as_a_weft_dialler),
		RIG_TEST(a_listener_keeps_its_keepalives_apart_from_a_weft_diallers_data),
		RIG_TEST(queued_payloads_of_medium_length_share_a_system_call),
		RIG_TEST(several_bulk_conns_share_the_traffic),
		RIG_TEST(a_cookie_comes_back_after_its_payload_even_if_that_is_dropped),
		RIG_TEST(no_cookie_is_lost_while_the_peer_reads_nothing),
		RIG_TEST(a_kernel_gets_keepalives_and_owes_none),
		RIG_TEST(a_weft_node_gets_keepalives_as_often_as_it_asks),
		RIG_TEST(a_weft_node_that_sends_no_keepalives_is_down),
		RIG_TEST(a_stream_may_be_cut_anywhere),
		RIG_TEST(a_mutated_stream_costs_only_its_connection),
		RIG_TEST(many_small_messages_take_few_system_calls),
		RIG_TEST(a_dialler_can_send_and_hear_a_byte_at_a_time),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
