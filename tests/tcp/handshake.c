/* Making a link: versions, refusals, races, restarts and ports. */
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

static void hang_up(struct lanes lanes)
{
	wire_close(lanes.control);
	if (lanes.in) {
		wire_close(lanes.in);
		wire_close(lanes.out);
	}
}

static const struct mock dialects[] = {
	{.version = 2},
	{.addresses = 1},
	{.addresses = 16},
	{.swapped = true},
	{.swapped = true, .version = 2, .addresses = 3},
};

static void a_caller_is_answered_in_each_dialect(void **state)
{
	struct node *node = quiet_node(defaults);

	(void)state;
	for (uint32_t i = 0; i < COUNT_OF(dialects); i++) {
		struct mock mock = dialects[i];
		struct wire *wire;

		mock.host = 10 + i;
		wire = mock_dial(mock, mock.version == 2 ? ANY : CONTROL);
		mock_exchange(node, wire, wire);
		/* A cookie goes back as a number, in weft's byte order. */
		mock_send(wire, (struct message){PUT, 8, .cookie = 0x0102030405});
		assert_int_equal(mock_receive(wire).cookie, 0x0102030405);
	}
}

static void a_listener_is_understood_in_each_dialect(void **state)
{
	(void)state;
	for (uint32_t i = 0; i < COUNT_OF(dialects); i++) {
		struct node *node = quiet_node(defaults);
		struct wire *listener = wire_listen(dialects[i]);
		struct wire *first;

		start_dial(node);
		first = mock_pick_up(listener);
		assert_int_equal(number_at(&first->hello, AT_VERSION, 4), 3);
		if (dialects[i].version == 2) {
			wire_say(first, hello_of(dialects[i], ANY));
			wire_close(first);
			first = mock_pick_up(listener);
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
	const uint32_t versions[] = {1, 4, 0x01000003};

	(void)state;
	for (uint32_t i = 0; i < COUNT_OF(versions); i++) {
		struct wire *wire = mock_ask((struct mock){.version = versions[i]}, CONTROL);

		assert_int_equal(number_at(&wire->hello, 0, 8), UINT64_C(3) << 32 | 0x45726963);
		assert_int_equal(wire_await_end(wire), 0);
	}
	set_number(&openings[0], AT_VERSION, 4, 2);
	set_number(&ours, 8, 8, 0);
	for (uint32_t i = 0; i < COUNT_OF(openings); i++) {
		struct wire *wire = wire_connect(kernel);
		struct bytes answer;

		wire_say(wire, openings[i]);
		answer = wire_hear(wire, REQUEST_BYTES);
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
		{0, 0x50545448, -ECONNREFUSED},   {AT_VERSION, 4, -ECONNREFUSED},
		{AT_VERSION, 1, -ECONNREFUSED},   {AT_ADDRESS_COUNT, 17, -ECONNREFUSED},
		{AT_SENDER, 0x7f000009, -EPROTO}, {AT_PID, 54321, -EPROTO},
		{AT_LANE, BULK_IN, -EPROTO},      {AT_LANE, 4, -EPROTO},
	};
	const struct wire *listener = wire_listen(kernel);

	(void)state;
	for (uint32_t i = 0; i < COUNT_OF(wrongs); i++) {
		struct node *node = quiet_node(defaults);
		struct work *work = start_dial(node);
		struct wire *wire = mock_pick_up(listener);
		struct bytes answer = hello_of(kernel, CONTROL);

		set_number(&answer, wrongs[i].at, 4, wrongs[i].value);
		wire_say(wire, answer);
		assert_never_sent(work, wrongs[i].status);
		assert_int_equal(wire_await_end(wire), 0);
		assert_string_equal(node->history, "");
		node_stop(node, 0);
	}
}

static void so_does_no_answer(void **state)
{
	struct node *node =
		quiet_node((struct weft_engine_opts){.peer_timeout_ms = SHORT_TIMEOUT_MS});
	const struct wire *listener;
	struct work *work;

	(void)state;
	assert_never_sent(start_dial(node), -EHOSTUNREACH);
	listener = wire_listen(kernel);
	work = start_dial(node);
	wire_close(mock_pick_up(listener));
	assert_never_sent(work, -ECONNREFUSED);
	assert_true(node_logged(node, "it hung up"));
	assert_never_sent(start_dial(node), -EHOSTDOWN);
}

static void a_link_does_without_bulk_lanes_that_are_refused(void **state)
{
	struct node *node = quiet_node(defaults);
	const struct wire *listener = wire_listen(weft_like);
	struct wire *control;

	(void)state;
	put_to_mock(node, 1, plain(MIB), MIB);
	control = mock_pick_up(listener);
	wire_say(control, hello_of(weft_like, CONTROL));
	wire_say(mock_pick_up(listener), hello_of(weft_like, REFUSED));
	wire_close(mock_pick_up(listener));
	mock_expect_put(control, 1, MIB);
	mock_exchange(node, control, control);
}

static void a_refusal_by_a_successor_ends_the_dial(void **state)
{
	const struct mock successor = {.incarnation = WEFT_START + 1};
	struct node *node = quiet_node(defaults);
	const struct wire *listener = wire_listen(weft_like);
	struct work *work = start_dial(node);

	(void)state;
	wire_say(mock_pick_up(listener), hello_of(weft_like, CONTROL));
	wire_say(mock_pick_up(listener), hello_of(successor, REFUSED));
	wire_close(mock_pick_up(listener));
	assert_never_sent(work, -ECONNRESET);
}

static void a_bulk_lane_of_weft_begins_no_link(void **state)
{
	const struct mock weft = {.incarnation = WEFT_START};
	struct node *node = quiet_node(defaults);
	struct wire *control;

	(void)state;
	assert_int_equal(lane_named_by_weft(mock_ask(weft, BULK_IN)), REFUSED);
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
	wire_say(mock_pick_up(listener), answer);
	assert_rests(node);
	wire_close(mock_pick_up(listener));
	wire_close(mock_pick_up(listener));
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
	wefts = mock_pick_up(listener);
	ours = mock_ask(kernel, CONTROL);
	assert_int_equal(lane_named_by_weft(ours), REFUSED);
	assert_int_equal(wire_await_end(ours), 0);
	mock_answer_all(listener, wefts);
	mock_expect_put(wefts, 1, 8);
	/* What the kernel dials later belongs to the same link. */
	mock_exchange(node, mock_dial(kernel, BULK_OUT), wefts);
	assert_int_equal(stats_of(node->worker).connections, 1);
}

static void weft_loses_one_against_a_higher_nid(void **state)
{
	const struct mock higher = {.host = WEFT_HOST + 1};
	struct node *node = quiet_node(defaults);
	const struct wire *listener = wire_listen(higher);
	struct wire *wefts;
	struct wire *ours;

	(void)state;
	put(node->worker, (struct weft_op){.target = process_of(higher.host), .match_bits = 1});
	wefts = mock_pick_up(listener);
	ours = mock_dial(higher, CONTROL);
	wire_say(wefts, hello_of(higher, REFUSED));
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
		wire_say(mock_pick_up(listener), hello_of(kernel, REFUSED));
	mock_expect_put(mock_answer_all(listener, mock_pick_up(listener)).control, 1, 8);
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
			turn();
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
	const struct mock reborn = {.incarnation = KERNEL_START + 1};
	struct node *node = quiet_node(defaults);
	const struct lanes old = mock_dial_all(kernel);
	struct work *unanswered = put(node->worker, op_to(process_of(MOCK_HOST), 1, NULL, 0));
	struct message stale = mock_receive(old.control);
	struct wire *wire;

	(void)state;
	assert_int_equal(lane_named_by_weft(mock_ask(reborn, CONTROL)), REFUSED);
	assert_int_equal(ASSERT_ENDS(unanswered, -ECONNRESET)->last.delivery, WEFT_MAYBE_DELIVERED);
	wire_await_end(old.control);
	wire_await_end(old.in);
	wire_await_end(old.out);
	wire = mock_dial(reborn, CONTROL);
	stale.type = ACK;
	mock_send(wire, stale);
	mock_exchange(node, wire, wire);
	assert_int_equal(stats_of(node->worker).dropped, 1);
	assert_string_equal(node->history, "UDRU");
}

static void the_end_of_one_lane_ends_the_others(void **state)
{
	struct node *node = quiet_node(defaults);
	const struct lanes lanes = mock_dial_all(kernel);

	(void)state;
	wire_close(lanes.in);
	wire_await_end(lanes.control);
	wire_await_end(lanes.out);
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

static int put_low_ports_aside(void **state)
{
	use_low_ports(false);
	return rig_teardown(state);
}

#define LOW_PORT_TEST(name) cmocka_unit_test_setup_teardown(name, rig_setup, put_low_ports_aside)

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
	struct lanes lanes;

	(void)state;
	skip_unless_low_ports_are(true);
	start_dial(quiet_node(defaults));
	lanes = mock_answer_all(listener, mock_pick_up(listener));
	assert_in_range(lanes.control->weft_port, 512, 1023);
	assert_in_range(lanes.in->weft_port, 512, 1023);
	assert_in_range(lanes.out->weft_port, 512, 1023);
	mock_expect_put(lanes.control, 1, 8);
	hang_up(lanes);
}

/* A kernel would take a lane from a high port for another process's. */
static void a_link_to_a_kernel_does_not_mix_low_and_high_ports(void **state)
{
	const struct wire *listener = wire_listen(kernel);
	struct wire *control;

	(void)state;
	skip_unless_low_ports_are(true);
	start_dial(quiet_node(defaults));
	control = mock_pick_up(listener);
	skip_unless_low_ports_are(false);
	wire_say(control, hello_of(kernel, CONTROL));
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
	control = mock_answer_all(listener, mock_pick_up(listener)).control;
	assert_in_range(control->weft_port, 1024, UINT16_MAX);
	mock_expect_put(control, 1, MIB);
	assert_true(wire_is_quiet(listener));
}

static void it_can_insist_on_a_low_port(void **state)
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

static void it_can_require_one(void **state)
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
		RIG_TEST(a_caller_is_answered_in_each_dialect),
		RIG_TEST(a_listener_is_understood_in_each_dialect),
		RIG_TEST(a_caller_of_another_version_is_told_this_one),
		RIG_TEST(a_wrong_answer_fails_the_dial),
		RIG_TEST(so_does_no_answer),
		RIG_TEST(a_link_does_without_bulk_lanes_that_are_refused),
		RIG_TEST(a_refusal_by_a_successor_ends_the_dial),
		RIG_TEST(a_bulk_lane_of_weft_begins_no_link),
		RIG_TEST(a_frame_may_come_with_the_answer),
		RIG_TEST(weft_wins_a_race_against_a_lower_nid),
		RIG_TEST(weft_loses_one_against_a_higher_nid),
		RIG_TEST(a_dial_that_is_told_to_try_again_does),
		RIG_TEST(two_nodes_that_dial_at_once_both_get_through),
		RIG_TEST(a_restarted_peer_is_refused_once),
		RIG_TEST(the_end_of_one_lane_ends_the_others),
		RIG_TEST(it_listens_only_at_the_addresses_of_its_nids),
		LOW_PORT_TEST(it_dials_from_low_ports_when_it_may),
		LOW_PORT_TEST(a_link_to_a_kernel_does_not_mix_low_and_high_ports),
		LOW_PORT_TEST(from_a_high_port_it_dials_a_kernel_only_once),
		LOW_PORT_TEST(it_can_insist_on_a_low_port),
		LOW_PORT_TEST(it_can_require_one),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
