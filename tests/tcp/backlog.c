/* Messages behind a blocked TCP stream: cancels, parked PUTs, and closing with data in flight. */
#include <unistd.h>

#include "groups.h"

/* This many PUTs of 1 MiB do not fit into the socket buffers of one connection. */
#define TOO_MANY 8U

static const struct weft_engine_opts defaults;
static const struct mock kernel;

static uint32_t waiting(const struct node *node)
{
	return stats_of(node->worker).waiting_puts;
}

static struct node *lazy_node(uint64_t lazy_max_bytes)
{
	struct node *node = quiet_node((struct weft_engine_opts){.lazy_max_bytes = lazy_max_bytes});

	assert_int_equal(weft_portal_set_lazy(node->engine, 0, 1), 0);
	return node;
}

static struct work *post_once(const struct node *node, uint64_t bits, void *sink, uint32_t length)
{
	return post(node->worker,
	            (struct weft_entry){.flags = WEFT_ENTRY_PUT | WEFT_ENTRY_TRUNCATE |
	                                         WEFT_ENTRY_AUTO_UNLINK,
	                                .threshold = 1,
	                                .match_bits = bits,
	                                .addr = sink,
	                                .length = length});
}

static void collect(const struct node *node, uint64_t bits, uint32_t length)
{
	uint8_t *sink = plain(length);

	assert_int_equal(ASSERT_ENDS(post_once(node, bits, sink, length), 0)->last.length, length);
	assert_true(pattern_holds(sink, length, (uint32_t)bits));
}

struct backlog {
	struct work *works[TOO_MANY];
	uint8_t *sources[TOO_MANY];
};

/* Start more PUTs than the connection can take while the mock reads nothing. */
static struct backlog fill_connection(const struct node *node)
{
	struct backlog backlog;

	for (uint32_t i = 0; i < TOO_MANY; i++)
		backlog.works[i] = put_to_mock(node, i, backlog.sources[i] = plain(MIB), MIB);
	assert_rests(node);
	assert_false(backlog.works[TOO_MANY - 1]->ended);
	return backlog;
}

static void small_messages_pass_bulk_that_is_stuck_both_ways(void **state)
{
	const struct node *node = quiet_node(defaults);
	const struct wires wires = mock_dial_all(kernel);

	(void)state;
	fill_connection(node);
	post_window(node->worker, 0, plain(MIB), MIB);
	wire_write(wires.out, header_of(kernel, (struct message){PUT, .length = MIB}));
	put_to_mock(node, 99, plain(8), 8);
	mock_expect_put(wires.control, 99, 8);
	mock_exchange(node, wires.control, wires.control);
	for (uint32_t i = 0; i < TOO_MANY; i++)
		mock_expect_put(wires.in, i, MIB);
}

static void a_cancel_in_mid_frame_frees_the_source_and_keeps_the_stream_in_step(void **state)
{
	const struct node *node = quiet_node(defaults);
	const struct wire *wire = mock_dial(kernel, CONTROL);
	const struct backlog backlog = fill_connection(node);
	struct work *small = put_to_mock(node, 98, plain(8), 8);
	uint32_t cut = 0;

	(void)state;
	assert_int_equal(cancel(small), 0);
	assert_int_equal(ASSERT_ENDS(small, -ECANCELED)->last.delivery, WEFT_NEVER_SENT);
	for (uint32_t i = TOO_MANY; i-- > 0;) {
		cancel(backlog.works[i]);
		cut += await_end(backlog.works[i]) &&
		       backlog.works[i]->last.delivery != WEFT_NEVER_SENT;
		memset(backlog.sources[i], CANARY, MIB);
	}
	/*
	 * Exactly one PUT was in mid-frame. It fails too, although the rest of its frame is sent.
	 */
	assert_int_equal(cut, 1);
	put_to_mock(node, 99, plain(MIB), MIB);
	for (uint32_t i = 0; backlog.works[i]->last.delivery != WEFT_NEVER_SENT; i++)
		mock_expect_put(wire, i, MIB);
	mock_expect_put(wire, 99, MIB);
	assert_string_equal(node->history, "U");
}

/* The socket fills at another place in each round: in a header, a payload or between frames. */
static void what_was_never_sent_does_not_arrive(void **state)
{
	enum {
		PUTS = 1000,
		LONGEST = 20 * KIB,
		LAST = PUTS
	};
	const struct node *node = quiet_node(defaults);
	const struct wire *wire = mock_dial(kernel, CONTROL);
	struct weft_op op = {.target = process_of(MOCK_HOST), .addr = plain(LONGEST)};
	struct work *works[PUTS];

	(void)state;
	for (uint32_t round = 0; round < 4; round++) {
		for (uint32_t i = 0; i < PUTS; i++) {
			op.match_bits = i;
			op.length = random_below(LONGEST);
			works[i] = put(node->worker, op);
		}
		poll_for(5);
		for (uint32_t i = 0; i < PUTS; i++)
			cancel(works[i]);
		put_to_mock(node, LAST, plain(1), 0);
		for (uint32_t i = 0; i < PUTS; i++) {
			await_end(works[i]);
			if (works[i]->last.delivery != WEFT_NEVER_SENT)
				assert_int_equal(mock_receive(wire).bits, i);
		}
		assert_int_equal(works[PUTS - 1]->last.delivery, WEFT_NEVER_SENT);
		mock_expect_put(wire, LAST, 0);
	}
}

static void a_lost_link_says_which_had_not_begun(void **state)
{
	struct node *node = quiet_node(defaults);
	struct wire *wire = mock_dial(kernel, CONTROL);
	const struct backlog backlog = fill_connection(node);
	uint32_t begun = 0;

	(void)state;
	/*
	 * A protocol violation closes the socket without a reset, so all sent bytes still arrive.
	 */
	wire_send(wire, "junk", 4);
	ASSERT_ENDS(backlog.works[TOO_MANY - 1], -EPROTO);
	for (uint32_t i = 0; i < TOO_MANY; i++) {
		await_end(backlog.works[i]);
		begun += backlog.works[i]->last.delivery != WEFT_NEVER_SENT;
	}
	assert_in_range(begun, 1, TOO_MANY - 1);
	assert_int_equal((wire_await_end(wire) - 1) / (HEADER_BYTES + MIB) + 1, begun);
}

static void a_kernel_that_takes_nothing_is_down(void **state)
{
	const struct node *node =
		quiet_node((struct weft_engine_opts){.peer_timeout_ms = SHORT_TIMEOUT_MS});
	uint8_t *source = plain(MIB);
	struct work *last = NULL;

	(void)state;
	mock_dial(kernel, CONTROL);
	for (uint32_t i = 0; i < TOO_MANY; i++)
		last = put_to_mock(node, 0, source, MIB);
	assert_int_equal(ASSERT_ENDS(last, -EHOSTDOWN)->last.delivery, WEFT_NEVER_SENT);
}

static void an_unlink_frees_the_source_of_a_reply(void **state)
{
	const struct node *node = quiet_node(defaults);
	const struct wire *wire = mock_dial(kernel, CONTROL);
	uint8_t *source = pattern_fill(plain(MIB), MIB, 1);
	struct work *entry = post_window(node->worker, 0, source, MIB);
	uint32_t replies = 0;

	(void)state;
	for (uint32_t i = 0; i < TOO_MANY; i++)
		mock_send(wire, (struct message){GET, MIB, .handle = {1, i}});
	assert_rests(node);
	assert_int_equal(unlink_entry(entry), 0);
	ASSERT_ENDS(entry, -ECANCELED);
	memset(source, CANARY, MIB);
	put_to_mock(node, 99, plain(1), 0);
	for (struct message next; (next = mock_receive(wire)).type == REPLY; replies++)
		assert_true(pattern_holds(next.payload, MIB, 1));
	assert_in_range(replies, entry->successes, entry->successes + 1);
	assert_in_range(replies, 1, TOO_MANY - 1);
}

static void a_sink_is_taken_back_in_mid_frame(void **state)
{
	enum {
		LENGTH = 200 * KIB,
		FIRST = 70 * KIB
	};
	const struct node *node = quiet_node(defaults);
	const struct wire *wire = mock_dial(kernel, CONTROL);
	const uint8_t *payload = pattern_fill(plain(LENGTH), LENGTH, 1);

	(void)state;
	for (uint32_t is_put = 0; is_put < 2; is_put++) {
		uint8_t *sink = plain(LENGTH);
		struct work *work =
			is_put ? post_window(node->worker, 0, sink, LENGTH)
			       : get(node->worker, op_to(process_of(MOCK_HOST), 0, sink, LENGTH));
		struct message message = is_put ? (struct message){PUT, LENGTH, .handle = {1, 2}}
		                                : mock_receive(wire);

		message.type = is_put ? PUT : REPLY;
		message.cookie = 5;
		wire_write(wire, header_of(kernel, message));
		wire_send(wire, payload, FIRST);
		AWAIT(pattern_holds(sink, FIRST, 1));
		assert_int_equal(is_put ? unlink_entry(work) : cancel(work), 0);
		assert_int_equal(ASSERT_ENDS(work, -ECANCELED)->successes, 0);
		memset(sink, CANARY, LENGTH);
		wire_send(wire, payload + FIRST, LENGTH - FIRST);
		/* weft must still return the zero-copy cookie, but must send no ACK. */
		assert_int_equal(mock_receive(wire).cookie, 5);
		mock_exchange(node, wire, wire);
		assert_true(all_bytes_are(sink, LENGTH, CANARY));
	}
	assert_string_equal(node->history, "U");
}

static void parked_puts_block_nothing_within_lazy_max_bytes(void **state)
{
	static const uint32_t lengths[] = {0, 8, 8 * KIB, 8 * KIB + 1, 100 * KIB};
	const uint32_t count = 60 * COUNT_OF(lengths);
	const struct node *node = lazy_node(0);
	const struct wire *wire = mock_dial(kernel, CONTROL);

	(void)state;
	for (uint32_t i = 0; i < count; i++)
		mock_send(wire, (struct message){PUT, lengths[i % COUNT_OF(lengths)], .bits = i});
	mock_exchange(node, wire, wire);
	assert_int_equal(waiting(node), count);
	for (uint32_t i = count; i-- > 0;)
		collect(node, i, lengths[i % COUNT_OF(lengths)]);
}

static void fill_park_room(uint32_t length, uint32_t count)
{
	enum {
		LAZY_MAX_BYTES = 40 * KIB
	};
	struct node *node = lazy_node(LAZY_MAX_BYTES);
	const struct wire *wire = mock_dial(kernel, CONTROL);
	const struct wire *other = mock_dial((struct mock){.host = 3}, CONTROL);
	const struct work *behind = post_once(node, count, NULL, 0);

	for (uint32_t i = 0; i <= count; i++)
		mock_send(wire, (struct message){PUT, i < count ? length : 0, .bits = i});
	assert_rests(node);
	assert_in_range(waiting(node), 2, count - 1);
	assert_false(behind->ended);
	/* The blocked peer has left room for the parked PUTs of another. */
	mock_send(other, (struct message){PUT, 9 * KIB, .bits = count + 1});
	mock_exchange(node, other, other);
	for (uint32_t i = 0; i < count; i++)
		collect(node, i, length);
	AWAIT(behind->ended);
	assert_int_equal(stats_of(node->worker).dropped, 0);
	node_stop(node, 0);
}

static void parked_puts_beyond_the_limit_block_their_stream_and_none_is_lost(void **state)
{
	(void)state;
	fill_park_room(9 * KIB, 12);
	fill_park_room(100, 200);
}

static void a_blocked_stream_resumes_when_a_park_buffer_is_freed(void **state)
{
	enum {
		SHORT_ONES = 70,
		LENGTH = 90 * KIB
	};
	const struct node *node = lazy_node(2 * LENGTH + KIB);
	const struct wire *wire = mock_dial(kernel, CONTROL);
	const struct work *behind = post_once(node, SHORT_ONES, NULL, 0);

	(void)state;
	mock_send(wire, (struct message){PUT, LENGTH, .bits = 999});
	for (uint32_t i = 0; i <= SHORT_ONES; i++)
		mock_send(wire, (struct message){PUT, 8, .bits = i});
	assert_rests(node);
	assert_false(behind->ended);
	collect(node, 999, LENGTH);
	AWAIT(behind->ended);
	for (uint32_t i = 0; i < SHORT_ONES; i++)
		collect(node, i, 8);
}

static void an_entry_may_be_posted_while_a_parked_put_is_being_read(void **state)
{
	enum {
		LENGTH = 50 * KIB,
		FIRST = 20 * KIB
	};
	static const uint32_t rooms[] = {0, FIRST - 1, FIRST, FIRST + 1, LENGTH};
	const struct node *node = lazy_node(0);
	const struct wire *wire = mock_dial(kernel, CONTROL);
	const uint8_t *payload = pattern_fill(plain(LENGTH), LENGTH, 1);

	(void)state;
	for (uint32_t i = 0; i < COUNT_OF(rooms); i++) {
		uint8_t *sink = plain(LENGTH + 1);
		struct work *entry;

		wire_write(wire,
		           header_of(kernel, (struct message){PUT, LENGTH, .handle = {1, 2}}));
		wire_send(wire, payload, FIRST);
		AWAIT(waiting(node) == 1);
		poll_for(1);
		entry = post_once(node, 0, sink, rooms[i]);
		wire_send(wire, payload + FIRST, LENGTH - FIRST);
		assert_int_equal(mock_receive(wire).length, rooms[i]);
		ASSERT_ENDS(entry, 0);
		assert_memory_equal(sink, payload, rooms[i]);
		assert_true(all_bytes_are(sink + rooms[i], LENGTH + 1 - rooms[i], 0));
	}
}

static void only_whole_puts_outlive_their_sender(void **state)
{
	struct node *node = lazy_node(0);
	struct wire *wire = mock_dial(kernel, CONTROL);

	(void)state;
	mock_send(wire, (struct message){PUT, 50 * KIB, .bits = 1});
	wire_write(wire, header_of(kernel, (struct message){PUT, 50 * KIB, .bits = 2}));
	AWAIT(waiting(node) == 2);
	wire_close(wire);
	AWAIT(waiting(node) == 1);
	collect(node, 1, 50 * KIB);
	AWAIT(stats_of(node->worker).connections == 0);
}

/* Park more PUTs than one link may buffer, which is half of lazy_max_bytes, and then disconnect. */
static struct node *leave_more_than_a_share(uint32_t length, uint32_t count)
{
	struct node *node = lazy_node(60 * KIB);
	const struct wires wires = mock_dial_all(kernel);

	for (uint32_t i = 0; i < count; i++)
		mock_send(wires.out, (struct message){PUT, length, .bits = i});
	assert_rests(node);
	assert_in_range(waiting(node), 2, count - 1);
	wire_close(wires.control);
	wire_close(wires.in);
	wire_close(wires.out);
	AWAIT(node->seen[WEFT_EVENT_PEER_DOWN]);
	return node;
}

static void a_disconnected_peer_may_use_all_of_lazy_max_bytes(void **state)
{
	struct node *node = leave_more_than_a_share(9 * KIB, 6);

	(void)state;
	assert_int_equal(waiting(node), 6);
	for (uint32_t i = 0; i < 6; i++)
		collect(node, i, 9 * KIB);
	assert_false(node_logged(node, "raise lazy_max_bytes"));
}

static void parked_puts_that_are_lost_at_a_disconnect_are_logged(void **state)
{
	struct node *node = leave_more_than_a_share(9 * KIB, 8);

	(void)state;
	AWAIT(waiting(node) == 6);
	for (uint32_t i = 0; i < 6; i++)
		collect(node, i, 9 * KIB);
	assert_true(node_logged(node, "raise lazy_max_bytes"));
}

static void flood_each_other(struct node *const nodes[2], uint32_t length)
{
	enum {
		OPS = 1024
	};
	struct work *works[2 * OPS];
	uint8_t *memory = plain(length);

	for (uint32_t i = 0; i < 2; i++)
		post_window(nodes[i]->worker, length, memory, length);
	for (uint32_t i = 0; i < 2 * OPS; i++)
		works[i] = start_op(nodes[i % 2]->worker, i / 2 % 2,
		                    op_to(nodes[1 - i % 2]->self, length, memory, length));
	for (uint32_t i = 0; i < 2 * OPS; i++)
		assert_int_equal(ASSERT_ENDS(works[i], 0)->last.length, length);
}

static void two_sides_that_flood_each_other_do_not_deadlock(void **state)
{
	struct node *const nodes[] = {tcp_node(1, defaults), tcp_node(2, defaults)};

	(void)state;
	round_trip(nodes[0]->worker, nodes[1]);
	flood_each_other(nodes, 900);
	flood_each_other(nodes, 8 * KIB);
	flood_each_other(nodes, 40 * KIB);
}

static void *leave_gracefully(void *engine)
{
	weft_engine_destroy(engine, WAIT_LIMIT_MS);
	return NULL;
}

static void what_was_sent_before_a_graceful_exit_arrives(void **state)
{
	struct node *node = quiet_node(defaults);
	const struct wires wires = mock_dial_all(kernel);
	const struct bytes keepalive = header_of(kernel, (struct message){NOOP, .cookie = 1});
	struct weft_engine *engine = node->engine;
	pthread_t thread;

	(void)state;
	fill_connection(node);
	put_to_mock(node, 99, plain(8), 8);
	node->engine = NULL;
	node->frozen = ALL_WORKERS;
	assert_int_equal(pthread_create(&thread, NULL, leave_gracefully, engine), 0);
	for (uint32_t i = 0; i < TOO_MANY; i++) {
		/* Had weft closed the socket early, this would cause a reset and lose the rest. */
		usleep(5000);
		wire_try_send(wires.in, keepalive.at, keepalive.length);
		mock_expect_put(wires.in, i, MIB);
	}
	mock_expect_put(wires.control, 99, 8);
	assert_int_equal(pthread_join(thread, NULL), 0);
}

/* The application polls less often than the link ticks, and each poll takes only one message. */
static void what_a_peer_sent_before_it_left_is_read_to_the_end(void **state)
{
	enum {
		PEERS = 4,
		PUTS = 20,
		OVER_A_DRAIN_TICK_US = 110000
	};
	struct node *node = quiet_node(defaults);
	const struct work *entry = post_window(node->worker, 0, plain(KIB), KIB);
	struct wires peers[PEERS];

	(void)state;
	for (uint32_t i = 0; i < PEERS; i++)
		peers[i] = mock_dial_all((struct mock){.host = 10 + i});
	node->frozen = ALL_WORKERS;
	for (uint32_t i = 0; i < PEERS; i++)
		wire_close(peers[i].control);
	for (uint32_t i = 0; i < PEERS * PUTS; i++)
		mock_send(peers[i % PEERS].out, (struct message){PUT, .length = KIB});
	for (uint32_t i = 0; i < 3; i++) {
		usleep(OVER_A_DRAIN_TICK_US);
		weft_poll(node->worker, 1);
	}
	node->frozen = 0;
	AWAIT(node->seen[WEFT_EVENT_PEER_DOWN] == PEERS);
	assert_int_equal(entry->successes, PEERS * PUTS);
}

static void every_worker_reaches_a_kernel_by_its_one_link(void **state)
{
	const struct node *node = quiet_node((struct weft_engine_opts){.workers = 3});
	const struct wires wires = mock_dial_all(kernel);
	uint32_t links = 0;

	(void)state;
	for (uint32_t i = 0; i < node->worker_count; i++) {
		uint8_t *sink = plain(50 * KIB);
		struct work *work =
			get(node->workers[i], op_to(process_of(MOCK_HOST), i, sink, 50 * KIB));
		struct message asked;

		/* A worker first pings to learn what the peer is. */
		do {
			asked = mock_receive(wires.control);
			asked.type = REPLY;
			mock_send(wires.out, asked);
		} while (asked.bits == WEFT_PING_BITS);
		ASSERT_ENDS(work, 0);
		assert_true(pattern_holds(sink, 50 * KIB, i));
		links += stats_of(node->workers[i]).connections;
	}
	assert_int_equal(links, 1);
}

int test_backlog(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(small_messages_pass_bulk_that_is_stuck_both_ways),
		RIG_TEST(a_cancel_in_mid_frame_frees_the_source_and_keeps_the_stream_in_step),
		RIG_TEST(what_was_never_sent_does_not_arrive),
		RIG_TEST(a_lost_link_says_which_had_not_begun),
		RIG_TEST(a_kernel_that_takes_nothing_is_down),
		RIG_TEST(an_unlink_frees_the_source_of_a_reply),
		RIG_TEST(a_sink_is_taken_back_in_mid_frame),
		RIG_TEST(parked_puts_block_nothing_within_lazy_max_bytes),
		RIG_TEST(parked_puts_beyond_the_limit_block_their_stream_and_none_is_lost),
		RIG_TEST(a_blocked_stream_resumes_when_a_park_buffer_is_freed),
		RIG_TEST(an_entry_may_be_posted_while_a_parked_put_is_being_read),
		RIG_TEST(only_whole_puts_outlive_their_sender),
		RIG_TEST(a_disconnected_peer_may_use_all_of_lazy_max_bytes),
		RIG_TEST(parked_puts_that_are_lost_at_a_disconnect_are_logged),
		RIG_TEST(two_sides_that_flood_each_other_do_not_deadlock),
		RIG_TEST(what_was_sent_before_a_graceful_exit_arrives),
		RIG_TEST(what_a_peer_sent_before_it_left_is_read_to_the_end),
		RIG_TEST(every_worker_reaches_a_kernel_by_its_one_link),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
