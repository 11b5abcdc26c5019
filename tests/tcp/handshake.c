/* The TCP link's handshake: versions, rejections, races, restarts and source ports. */
#include "groups.h"
#include "loopback.h"

static const struct weft_engine_opts defaults;
static const struct mock kernel;
static const struct mock weft_like = {.incarnation = WEFT_START};

static struct work *start_dial(const struct node *node)
{
	return put_to_mock(node, 1, plain(8), 8);
}

static void assert_never_sent(struct work *work, int status)
{
	assert_int_equal(ASSERT_ENDS(work, status)->last.delivery, WEFT_NEVER_SENT);
}

static void hang_up(struct wires wires)
{
	wire_close(wires.control);
	if (wires.in) {
		wire_close(wires.in);
		wire_close(wires.out);
	}
}

static const struct mock variants[] = {
	{.version = 2},
	{.addresses = 1},
	{.addresses = 16},
	{.swapped = true},
	{.swapped = true, .version = 2, .addresses = 3},
};

static void weft_accepts_each_variant_of_the_hello(void **state)
{
	struct node *node = quiet_node(defaults);

	(void)state;
	for (uint32_t i = 0; i < COUNT_OF(variants); i++) {
		struct mock mock = variants[i];
		struct wire *wire;

		mock.host = 10 + i;
		wire = mock_dial(mock, mock.version == 2 ? ANY : CONTROL);
		mock_exchange(node, wire, wire);
		/* weft returns a cookie's value in its own byte order, not the peer's. */
		mock_send(wire, (struct message){PUT, 8, .cookie = 0x0102030405});
		assert_int_equal(mock_receive(wire).cookie, 0x0102030405);
	}
}

/* The acceptor request names the target, and socklnd does not check the one in the hello. */
static void the_target_in_a_hello_is_ignored(void **state)
{
	struct node *node = quiet_node(defaults);

	(void)state;
	for (uint32_t swapped = 0; swapped < 2; swapped++) {
		const struct mock mock = {.host = 10 + swapped, .swapped = swapped};
		struct wire *wire = wire_connect(mock);
		struct bytes hello = hello_of(mock, CONTROL);

		set_number(&hello, AT_RECEIVER, 8, 0);
		wire_write(wire, request_of(mock));
		wire_write(wire, hello);
		wire->hello = wire_read(wire, HELLO_BYTES);
		assert_int_equal(type_in_weft_hello(wire), CONTROL);
		mock_exchange(node, wire, wire);
	}
}

static void weft_understands_each_variant_of_the_answer(void **state)
{
	(void)state;
	for (uint32_t i = 0; i < COUNT_OF(variants); i++) {
		struct node *node = quiet_node(defaults);
		struct wire *listener = wire_listen(variants[i]);
		struct wire *first;

		start_dial(node);
		first = mock_accept(listener);
		assert_int_equal(number_at(&first->hello, AT_VERSION, 4), 3);
		if (variants[i].version == 2) {
			wire_write(first, hello_of(variants[i], ANY));
			wire_close(first);
			first = mock_accept(listener);
			assert_int_equal(number_at(&first->hello, AT_VERSION, 4), 2);
		}
		mock_answer_all(listener, first);
		mock_expect_put(first, 1, 8);
		mock_exchange(node, first, first);
		node_stop(node, 0);
		wire_close(listener);
	}
}

static void a_caller_of_another_version_is_told_this_one(void **state)
{
	struct node *node = quiet_node(defaults);
	struct bytes openings[] = {request_of(kernel), hello_of(kernel, CONTROL)};
	struct bytes ours = request_of(kernel);
	const uint32_t versions[] = {1, 5, 0x01000003};

	(void)state;
	for (uint32_t i = 0; i < COUNT_OF(versions); i++) {
		struct wire *wire = mock_ask((struct mock){.version = versions[i]}, CONTROL);

		assert_int_equal(number_at(&wire->hello, 0, 8), UINT64_C(3) << 32 | 0x45726963);
		assert_int_equal(wire_await_end(wire), 0);
	}
	set_number(&openings[0], AT_VERSION, 4, 3);
	set_number(&ours, 8, 8, 0);
	for (uint32_t i = 0; i < COUNT_OF(openings); i++) {
		struct wire *wire = wire_connect(kernel);
		struct bytes answer;

		wire_write(wire, openings[i]);
		answer = wire_read(wire, REQUEST_BYTES);
		assert_memory_equal(answer.at, ours.at, REQUEST_BYTES);
		assert_int_equal(wire_await_end(wire), 0);
	}
	assert_int_equal(info_of(node).callers_dropped, 5);
	assert_true(node_logged(node, "another version"));
}

static void a_wrong_answer_fails_the_dial(void **state)
{
	static const struct {
		uint32_t at;
		uint32_t value;
		int status;
	} wrongs[] = {
		{0, 0x50545448, -ECONNREFUSED},   {AT_VERSION, 5, -ECONNREFUSED},
		{AT_VERSION, 1, -ECONNREFUSED},   {AT_ADDRESS_COUNT, 17, -ECONNREFUSED},
		{AT_SENDER, 0x7f000009, -EPROTO}, {AT_PID, 54321, -EPROTO},
		{AT_CONN_TYPE, BULK_IN, -EPROTO}, {AT_CONN_TYPE, 4, -EPROTO},
	};
	const struct wire *listener = wire_listen(kernel);

	(void)state;
	for (uint32_t i = 0; i < COUNT_OF(wrongs); i++) {
		struct node *node = quiet_node(defaults);
		struct work *work = start_dial(node);
		struct wire *wire = mock_accept(listener);
		struct bytes answer = hello_of(kernel, CONTROL);

		set_number(&answer, wrongs[i].at, 4, wrongs[i].value);
		wire_write(wire, answer);
		assert_never_sent(work, wrongs[i].status);
		assert_int_equal(wire_await_end(wire), 0);
		assert_string_equal(node->history, "");
		node_stop(node, 0);
	}
}

static void a_missing_answer_fails_the_dial(void **state)
{
	struct node *node =
		quiet_node((struct weft_engine_opts){.peer_timeout_ms = SHORT_TIMEOUT_MS});
	const struct wire *listener;
	struct work *work;

	(void)state;
	assert_never_sent(start_dial(node), -EHOSTUNREACH);
	listener = wire_listen(kernel);
	work = start_dial(node);
	wire_close(mock_accept(listener));
	assert_never_sent(work, -ECONNREFUSED);
	assert_true(node_logged(node, "it hung up"));
	assert_never_sent(start_dial(node), -EHOSTDOWN);
}

static void a_link_does_without_bulk_conns_that_are_refused(void **state)
{
	struct node *node = quiet_node(defaults);
	const struct wire *listener = wire_listen(weft_like);
	struct wire *control;

	(void)state;
	put_to_mock(node, 1, plain(MIB), MIB);
	control = mock_accept(listener);
	wire_write(control, hello_of(weft_like, CONTROL));
	wire_write(mock_accept(listener), hello_of(weft_like, REFUSED));
	wire_close(mock_accept(listener));
	mock_expect_put(control, 1, MIB);
	mock_exchange(node, control, control);
}

static void a_rejection_by_a_restarted_peer_ends_the_dial(void **state)
{
	const struct mock restarted = {.incarnation = WEFT_START + 1};
	struct node *node = quiet_node(defaults);
	const struct wire *listener = wire_listen(weft_like);
	struct work *work = start_dial(node);

	(void)state;
	wire_write(mock_accept(listener), hello_of(weft_like, CONTROL));
	wire_write(mock_accept(listener), hello_of(restarted, REFUSED));
	wire_close(mock_accept(listener));
	assert_never_sent(work, -ECONNRESET);
}

static void a_bulk_conn_of_weft_begins_no_link(void **state)
{
	const struct mock weft = {.incarnation = WEFT_START};
	struct node *node = quiet_node(defaults);
	struct wire *control;

	(void)state;
	assert_int_equal(type_in_weft_hello(mock_ask(weft, BULK_IN)), REFUSED);
	assert_int_equal(stats_of(node->worker).connections, 0);
	control = mock_dial(weft, CONTROL);
	mock_exchange(node, mock_dial(weft, BULK_OUT), control);
}

static void a_frame_may_come_with_the_answer(void **state)
{
	struct node *node = quiet_node(defaults);
	const struct wire *listener = wire_listen(weft_like);
	const struct work *entry = post_window(node->worker, 7, NULL, 0);
	const struct bytes early = header_of(weft_like, (struct message){PUT, .bits = 7});
	struct bytes answer = hello_of(weft_like, CONTROL);

	(void)state;
	start_dial(node);
	append(&answer, early.at, early.length);
	wire_write(mock_accept(listener), answer);
	assert_rests(node);
	wire_close(mock_accept(listener));
	wire_close(mock_accept(listener));
	AWAIT(entry->successes == 1);
}

static void weft_wins_a_race_against_a_lower_nid(void **state)
{
	struct node *node = quiet_node(defaults);
	const struct wire *listener = wire_listen(kernel);
	struct wire *wefts;
	struct wire *ours;

	(void)state;
	start_dial(node);
	wefts = mock_accept(listener);
	ours = mock_ask(kernel, CONTROL);
	assert_int_equal(type_in_weft_hello(ours), REFUSED);
	assert_int_equal(wire_await_end(ours), 0);
	mock_answer_all(listener, wefts);
	mock_expect_put(wefts, 1, 8);
	/* What the kernel dials later belongs to the same link. */
	mock_exchange(node, mock_dial(kernel, BULK_OUT), wefts);
	assert_int_equal(stats_of(node->worker).connections, 1);
}

static void weft_loses_a_race_against_a_higher_nid(void **state)
{
	const struct mock higher = {.host = WEFT_HOST + 1};
	struct node *node = quiet_node(defaults);
	const struct wire *listener = wire_listen(higher);
	struct wire *wefts;
	struct wire *ours;

	(void)state;
	put(node->worker, (struct weft_op){.target = process_of(higher.host), .match_bits = 1});
	wefts = mock_accept(listener);
	ours = mock_dial(higher, CONTROL);
	wire_write(wefts, hello_of(higher, REFUSED));
	assert_int_equal(wire_await_end(wefts), 0);
	mock_expect_put(ours, 1, 0);
	mock_exchange(node, ours, ours);
	AWAIT(stats_of(node->worker).connections == 1);
	assert_string_equal(node->history, "U");
}

static void a_dial_that_is_told_to_try_again_does(void **state)
{
	struct node *node = quiet_node(defaults);
	const struct wire *listener = wire_listen(kernel);

	(void)state;
	start_dial(node);
	for (uint32_t i = 0; i < 3; i++)
		wire_write(mock_accept(listener), hello_of(kernel, REFUSED));
	mock_expect_put(mock_answer_all(listener, mock_accept(listener)).control, 1, 8);
}

static void two_nodes_that_dial_at_once_both_get_through(void **state)
{
	(void)state;
	for (uint32_t steps = 0; steps < 6; steps++) {
		struct node *nodes[] = {tcp_node(1, defaults), tcp_node(2, defaults)};
		struct work *works[2];

		for (uint32_t i = 0; i < 2; i++)
			post_window(nodes[i]->worker, 0, NULL, 0);
		works[0] = put(nodes[steps % 2]->worker,
		               op_to(nodes[1 - steps % 2]->self, 0, NULL, 0));
		for (uint32_t i = 0; i < steps / 2; i++)
			poll_all();
		works[1] = put(nodes[1 - steps % 2]->worker,
		               op_to(nodes[steps % 2]->self, 0, NULL, 0));
		for (uint32_t i = 0; i < 2; i++)
			ASSERT_ENDS(works[i], 0);
		assert_string_equal(nodes[0]->history, "U");
		assert_string_equal(nodes[1]->history, "U");
		node_stop(nodes[0], 0);
		node_stop(nodes[1], 0);
	}
}

static void a_restarted_peer_is_refused_once(void **state)
{
	const struct mock restarted = {.incarnation = KERNEL_START + 1};
	struct node *node = quiet_node(defaults);
	const struct wires old = mock_dial_all(kernel);
	struct work *unanswered = put(node->worker, op_to(process_of(MOCK_HOST), 1, NULL, 0));
	struct message stale = mock_receive(old.control);
	struct wire *wire;

	(void)state;
	assert_int_equal(type_in_weft_hello(mock_ask(restarted, CONTROL)), REFUSED);
	assert_int_equal(ASSERT_ENDS(unanswered, -ECONNRESET)->last.delivery, WEFT_MAYBE_DELIVERED);
	wire_await_end(old.control);
	wire_await_end(old.in);
	wire_await_end(old.out);
	wire = mock_dial(restarted, CONTROL);
	stale.type = ACK;
	mock_send(wire, stale);
	mock_exchange(node, wire, wire);
	assert_int_equal(stats_of(node->worker).dropped, 1);
	assert_string_equal(node->history, "UDRU");
}

static void the_end_of_one_conn_ends_the_others(void **state)
{
	struct node *node = quiet_node(defaults);
	const struct wires wires = mock_dial_all(kernel);

	(void)state;
	wire_close(wires.in);
	wire_await_end(wires.control);
	wire_await_end(wires.out);
	AWAIT(node->seen[WEFT_EVENT_PEER_DOWN] && stats_of(node->worker).connections == 0);
	assert_int_equal(node->last[WEFT_EVENT_PEER_DOWN].status, -ECONNRESET);
	assert_int_equal(stats_of(node->worker).protocol_errors + stats_of(node->worker).dropped,
	                 0);
}

static void it_listens_only_at_the_addresses_of_its_nids(void **state)
{
	const struct weft_nid nids[] = {process_of(2).nid, process_of(4).nid};

	(void)state;
	tcp_node(0, (struct weft_engine_opts){.nids = nids, .nid_count = COUNT_OF(nids)});
	tcp_node(0, defaults);
	for (uint32_t host = 1; host <= 5; host++)
		assert_int_equal(wire_try_connect(wire_new((struct mock){.weft_host = host})),
		                 host % 2 ? ECONNREFUSED : 0);
}

static int drop_low_ports(void **state)
{
	use_low_ports(false);
	return rig_teardown(state);
}

#define LOW_PORT_TEST(name) cmocka_unit_test_setup_teardown(name, rig_setup, drop_low_ports)

static void skip_unless_low_ports_are(bool allowed)
{
	use_low_ports(allowed);
	if (has_low_ports() == allowed)
		return;
	print_message(allowed ? "needs CAP_NET_BIND_SERVICE\n"
	                      : "here, anyone may use low ports\n");
	skip();
}

static void it_dials_from_low_ports_when_it_may(void **state)
{
	const struct wire *listener = wire_listen(kernel);
	struct wires wires;

	(void)state;
	skip_unless_low_ports_are(true);
	start_dial(quiet_node(defaults));
	wires = mock_answer_all(listener, mock_accept(listener));
	assert_in_range(wires.control->weft_port, 512, 1023);
	assert_in_range(wires.in->weft_port, 512, 1023);
	assert_in_range(wires.out->weft_port, 512, 1023);
	mock_expect_put(wires.control, 1, 8);
	hang_up(wires);
}

/* A kernel would treat a bulk connection from a high port as coming from another process. */
static void a_link_to_a_kernel_does_not_mix_low_and_high_ports(void **state)
{
	const struct wire *listener = wire_listen(kernel);
	struct wire *control;

	(void)state;
	skip_unless_low_ports_are(true);
	start_dial(quiet_node(defaults));
	control = mock_accept(listener);
	skip_unless_low_ports_are(false);
	wire_write(control, hello_of(kernel, CONTROL));
	mock_expect_put(control, 1, 8);
	assert_true(wire_is_quiet(listener));
}

static void from_a_high_port_it_dials_a_kernel_only_once(void **state)
{
	const struct wire *listener = wire_listen(kernel);
	struct wire *control;

	(void)state;
	skip_unless_low_ports_are(false);
	put_to_mock(quiet_node(defaults), 1, plain(MIB), MIB);
	control = mock_answer_all(listener, mock_accept(listener)).control;
	assert_in_range(control->weft_port, 1024, UINT16_MAX);
	mock_expect_put(control, 1, MIB);
	assert_true(wire_is_quiet(listener));
}

static void weft_can_refuse_to_dial_from_a_high_port(void **state)
{
	const struct wire *listener = wire_listen(kernel);
	struct node *node;

	(void)state;
	skip_unless_low_ports_are(false);
	node = quiet_node((struct weft_engine_opts){.flags = WEFT_ENGINE_USE_PRIVILEGED_PORT});
	assert_never_sent(start_dial(node), -ENETDOWN);
	assert_true(node_logged(node, "CAP_NET_BIND_SERVICE"));
	assert_true(wire_is_quiet(listener));
}

static void weft_can_require_a_low_port_of_its_peers(void **state)
{
	struct node *node =
		quiet_node((struct weft_engine_opts){.flags = WEFT_ENGINE_REQUIRE_PRIVILEGED_PORT});
	struct wire *wire;

	(void)state;
	assert_int_equal(wire_await_end(wire_connect(kernel)), 0);
	assert_int_equal(info_of(node).callers_dropped, 1);
	assert_true(node_logged(node, "not privileged"));
	skip_unless_low_ports_are(true);
	wire = mock_dial((struct mock){.low_port = true}, CONTROL);
	mock_exchange(node, wire, wire);
}

int test_handshake(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(weft_accepts_each_variant_of_the_hello),
		RIG_TEST(the_target_in_a_hello_is_ignored),
		RIG_TEST(weft_understands_each_variant_of_the_answer),
		RIG_TEST(a_caller_of_another_version_is_told_this_one),
		RIG_TEST(a_wrong_answer_fails_the_dial),
		RIG_TEST(a_missing_answer_fails_the_dial),
		RIG_TEST(a_link_does_without_bulk_conns_that_are_refused),
		RIG_TEST(a_rejection_by_a_restarted_peer_ends_the_dial),
		RIG_TEST(a_bulk_conn_of_weft_begins_no_link),
		RIG_TEST(a_frame_may_come_with_the_answer),
		RIG_TEST(weft_wins_a_race_against_a_lower_nid),
		RIG_TEST(weft_loses_a_race_against_a_higher_nid),
		RIG_TEST(a_dial_that_is_told_to_try_again_does),
		RIG_TEST(two_nodes_that_dial_at_once_both_get_through),
		RIG_TEST(a_restarted_peer_is_refused_once),
		RIG_TEST(the_end_of_one_conn_ends_the_others),
		RIG_TEST(it_listens_only_at_the_addresses_of_its_nids),
		LOW_PORT_TEST(it_dials_from_low_ports_when_it_may),
		LOW_PORT_TEST(a_link_to_a_kernel_does_not_mix_low_and_high_ports),
		LOW_PORT_TEST(from_a_high_port_it_dials_a_kernel_only_once),
		LOW_PORT_TEST(weft_can_refuse_to_dial_from_a_high_port),
		LOW_PORT_TEST(weft_can_require_a_low_port_of_its_peers),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
