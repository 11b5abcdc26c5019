/*
 * Tests of connection set-up against a mock peer: reject reasons, renegotiation and connect races.
 */
#include "tests/sim/mock.h"

#define RACES_BEFORE_GIVING_WAY 20U

static struct node *node;
static struct mock *mock;

#define SEND(...) SEND_TO(node, mock->end.self.nid, __VA_ARGS__)

#define ASSERT_ANSWER(field, value, reason)                                                        \
	do {                                                                                       \
		struct link_hello changed = mock_request(mock, node);                              \
		changed.field = (value);                                                           \
		assert_int_equal(mock_dial(mock, node, changed), reason);                          \
	} while (0)

static void open_both(void)
{
	node = PLAIN_NODE(2);
	mock = mock_open(1);
}

static void a_malformed_or_misdirected_request_is_fatal(void **state)
{
	struct link_hello request;
	struct qp_private data;

	(void)state;
	open_both();
	ASSERT_ANSWER(target, world_nid(3), REJECT_FATAL);
	ASSERT_ANSWER(source.nid.value, 0, REJECT_FATAL);
	ASSERT_ANSWER(source.nid.value, UINT64_MAX, REJECT_FATAL);
	ASSERT_ANSWER(source.nid.value, 1, REJECT_FATAL);
	ASSERT_ANSWER(source, node->self, REJECT_FATAL);
	ASSERT_ANSWER(incarnation, 0, REJECT_FATAL);
	ASSERT_ANSWER(type, HELLO_ACCEPT, REJECT_FATAL);
	ASSERT_ANSWER(terms.depth, 1, REJECT_FATAL);
	ASSERT_ANSWER(terms.fragments, 0, REJECT_FATAL);
	ASSERT_ANSWER(max_message, 4097, REJECT_FATAL);
	request = mock_request(mock, node);
	data = mock_encode_hello(mock, &request);
	data.length--;
	assert_int_equal(mock_dial_raw(mock, node, data), REJECT_FATAL);
	data.length++;
	data.bytes[0]++;
	assert_int_equal(mock_dial_raw(mock, node, data), REJECT_FATAL);
	assert_int_equal(node_stats(node).rejects_sent, 12);
	/* Only the compact encoding has a PID field in its connection request. */
	if (world_on_shm()) {
		ASSERT_ANSWER(source.pid, 0, REJECT_FATAL);
		ASSERT_ANSWER(source.pid, 77, REJECT_FATAL);
	}
	assert_int_equal(node->events[WEFT_EVENT_PEER_UP], 0);
}

static void a_rejection_states_the_acceptable_limits(void **state)
{
	(void)state;
	node = START_NODE(2, .opts = {.queue_depth = 6, .max_fragments = 30});
	mock = mock_open(1);
	mock->end.best = (struct link_terms){mock->end.best.version, 5, 29};
	ASSERT_ANSWER(terms.version, mock->end.best.version + 1, REJECT_VERSION);
	assert_int_equal(mock->answer.terms.version, mock->end.best.version);
	ASSERT_ANSWER(terms.depth, 7, REJECT_DEPTH);
	assert_int_equal(mock->answer.terms.depth, 6);
	ASSERT_ANSWER(terms.fragments, 31, REJECT_FRAGMENTS);
	assert_int_equal(mock->answer.terms.fragments, 30);
	ASSERT_ANSWER(target_incarnation, 5, REJECT_STALE);
	ASSERT_ANSWER(target_incarnation, mock->answer.incarnation, LINK_ACCEPTED);
	assert_int_equal(mock->answer.terms.depth, 5);
	assert_int_equal(mock->answer.terms.fragments, 29);
	assert_int_equal(mock->answer.target_incarnation, mock->end.incarnation);
}

static void a_full_listener_has_no_resources(void **state)
{
	(void)state;
	node = START_NODE(2, .opts.max_connections = 1);
	(void)mock_join(3, node);
	mock = mock_open(1);
	assert_int_equal(mock_dial(mock, node, mock_request(mock, node)), REJECT_NO_RESOURCES);
}

static void a_listener_whose_driver_has_no_memory_says_so(void **state)
{
	struct exchange put;

	(void)state;
	node = PLAIN_NODE(2);
	put = EXCHANGE(PLAIN_NODE(1), node, .length = SHORT);
	UNTIL(node_counters(put.op->node)->connects == 1);
	sim_tuning(world.fabric)->failure_percent = 100;
	exchange_fails(put, -ECONNREFUSED, WEFT_NEVER_SENT);
	assert_int_equal(node_stats(node).rejects_sent, 1);
	exchange_fails(SEND_TO(node, world_nid(1), .length = SHORT), -ENOBUFS, WEFT_NEVER_SENT);
}

/* The connection to the old process is still open, because the node never saw it close. */
static void a_new_incarnation_closes_the_connections_of_the_old(void **state)
{
	struct link_hello request;
	struct exchange unanswered;
	struct mock *restarted;

	(void)state;
	node = PLAIN_NODE(2);
	mock = mock_join(1, node);
	unanswered = SEND(.length = SHORT);
	(void)mock_expect(mock, LINK_IMMEDIATE);
	restarted = mock_open(5);
	request = mock_request(mock, node);
	request.incarnation++;
	if (mock_dial(restarted, node, request) != LINK_ACCEPTED) {
		assert_int_equal(restarted->answer.reason, REJECT_STALE);
		assert_int_equal(mock_dial(restarted, node, request), LINK_ACCEPTED);
	}
	exchange_fails(unanswered, -ECONNRESET, WEFT_MAYBE_DELIVERED);
	world_settle();
	assert_true(mock->closed && !restarted->closed);
	assert_int_equal(node->events[WEFT_EVENT_PEER_RESTARTED], 1);
	assert_int_equal(node->events[WEFT_EVENT_PEER_UP], 2);
	(void)SEND(.length = SHORT);
	(void)mock_expect(restarted, LINK_IMMEDIATE);
}

static void a_former_incarnation_that_opens_late_does_not_displace_the_present(void **state)
{
	struct link_hello request;
	struct mock *former;

	(void)state;
	node = START_NODE(2, .opts.workers = 2);
	mock = mock_open(1);
	former = mock_open(5);
	request = mock_request(mock, node);
	request.incarnation--;
	sim_hold(world.fabric, node->self.nid, SIM_HOLD_ESTABLISHED);
	assert_int_equal(mock_dial(former, node, request), LINK_ACCEPTED);
	/* One worker waits for that pending connection, and the other opens a new one. */
	(void)SEND(.length = SHORT, .op_worker = 0);
	(void)SEND(.length = SHORT, .op_worker = 1);
	mock_accept(mock);
	(void)mock_expect(mock, LINK_IMMEDIATE);
	world_settle();
	sim_hold(world.fabric, node->self.nid, 0);
	world_settle();
	assert_true(former->closed && !mock->closed);
	assert_int_equal(node->events[WEFT_EVENT_PEER_RESTARTED], 0);
}

/* Incarnations come from a wall clock, which can be set back. */
static void a_restart_with_a_lower_or_an_earlier_incarnation_is_still_a_restart(void **state)
{
	static const uint64_t incarnations[] = {1000, 500, 1000, 500};

	(void)state;
	open_both();
	for (uint32_t i = 0; i < ARRAY_SIZE(incarnations); i++) {
		mock_hang_up(mock);
		world_settle();
		ASSERT_ANSWER(incarnation, incarnations[i], LINK_ACCEPTED);
		assert_int_equal(mock_unread(mock), 0);
		assert_int_equal(node->events[WEFT_EVENT_PEER_RESTARTED], i);
	}
}

static struct link_hello reject(enum link_reject reason)
{
	const struct link_hello request = mock_await_request(mock);

	mock_answer(mock, hello_answer(&mock->end, &request, reason));
	return request;
}

static void an_initiator_lowers_its_limits_one_rejection_at_a_time(void **state)
{
	struct link_hello request;

	(void)state;
	node = START_NODE(2, .oldest_version = 1, .newest_version = 3);
	mock = mock_open(1);
	mock->end.best = (struct link_terms){.version = 2, .depth = 3, .fragments = 16};
	for (uint32_t i = 0; i < DEPTH; i++)
		(void)SEND(.length = SHORT);
	assert_int_equal(reject(REJECT_VERSION).terms.version, 3);
	mock->end.best.version = 1;
	assert_int_equal(reject(REJECT_FATAL).terms.version, 2);
	assert_int_equal(reject(REJECT_DEPTH).terms.depth, DEPTH);
	assert_int_equal(reject(REJECT_FRAGMENTS).terms.fragments, LINK_MAX_FRAGMENTS);
	mock->end.incarnation++;
	(void)reject(REJECT_STALE);
	request = mock_await_request(mock);
	assert_memory_equal(&request.terms, &mock->end.best, sizeof(request.terms));
	assert_int_equal(request.target_incarnation, mock->end.incarnation);
	mock_accept(mock);
	assert_int_equal(mock_unread(mock), 3);
}

static void an_initiator_adopts_lower_limits_from_an_accept(void **state)
{
	struct link_hello request;

	(void)state;
	open_both();
	for (uint32_t i = 0; i < DEPTH; i++)
		(void)SEND(.length = SHORT);
	request = mock_await_request(mock);
	request.terms.depth = 2;
	mock_answer(mock, hello_answer(&mock->end, &request, LINK_ACCEPTED));
	assert_int_equal(mock_unread(mock), 2);
}

static void a_rejection_that_leaves_no_way_forward_fails_the_sends(void **state)
{
	static const enum link_reject reasons[] = {
		REJECT_NO_RESOURCES, REJECT_FATAL,   REJECT_VERSION, REJECT_FRAGMENTS,
		REJECT_DEPTH,        REJECT_SERVICE, REJECT_EARLY,   (enum link_reject)99};

	(void)state;
	open_both();
	for (size_t i = 0; i < ARRAY_SIZE(reasons); i++) {
		const struct exchange put = SEND(.length = SHORT);

		(void)reject(reasons[i]);
		exchange_fails(put, -ECONNREFUSED, WEFT_NEVER_SENT);
		assert_int_equal(node_counters(node)->connects, i + 1);
	}
	assert_non_null(strstr(node->log, "queue_depth"));
}

static void a_listener_that_always_says_stale_is_given_up(void **state)
{
	struct exchange put;

	(void)state;
	open_both();
	put = SEND(.length = SHORT);
	for (;;) {
		UNTIL(mock->request_count || put.op->ended);
		if (put.op->ended)
			break;
		assert_true(mock->end.incarnation++ < 1100);
		(void)reject(REJECT_STALE);
	}
	exchange_fails(put, -ECONNREFUSED, WEFT_NEVER_SENT);
}

#define ASSERT_ACCEPTANCE_REFUSED(field, value)                                                    \
	do {                                                                                       \
		const struct exchange put = SEND(.length = SHORT);                                 \
		const struct link_hello request = mock_await_request(mock);                        \
		struct link_hello answer = hello_answer(&mock->end, &request, LINK_ACCEPTED);      \
		answer.field = (value);                                                            \
		mock_answer(mock, answer);                                                         \
		exchange_fails(put, -EPROTO, WEFT_NEVER_SENT);                                     \
	} while (0)

static void an_acceptance_of_what_was_not_offered_is_a_protocol_error(void **state)
{
	(void)state;
	open_both();
	ASSERT_ACCEPTANCE_REFUSED(type, HELLO_REQUEST);
	ASSERT_ACCEPTANCE_REFUSED(terms.version, request.terms.version + 1);
	ASSERT_ACCEPTANCE_REFUSED(terms.depth, DEPTH + 1);
	ASSERT_ACCEPTANCE_REFUSED(terms.depth, 1);
	ASSERT_ACCEPTANCE_REFUSED(terms.fragments, LINK_MAX_FRAGMENTS + 1);
	ASSERT_ACCEPTANCE_REFUSED(max_message, 4097);
	ASSERT_ACCEPTANCE_REFUSED(incarnation, 0);
	ASSERT_ACCEPTANCE_REFUSED(target_incarnation, 5);
	ASSERT_ACCEPTANCE_REFUSED(source.nid, world_nid(3));
	ASSERT_ACCEPTANCE_REFUSED(target, world_nid(3));
}

static void the_higher_nid_wins_a_race_but_gives_way_after_twenty(void **state)
{
	(void)state;
	open_both();
	mock->end.incarnation = incarnation_marked(WEFT_PID_LISTENER, 1000);
	(void)SEND(.length = SHORT);
	(void)mock_await_request(mock);
	for (uint32_t race = 0; race < RACES_BEFORE_GIVING_WAY; race++)
		assert_int_equal(mock_dial(mock, node, mock_request(mock, node)), REJECT_RACE);
	assert_int_equal(mock_dial(mock, node, mock_request(mock, node)), LINK_ACCEPTED);
	(void)reject(REJECT_RACE);
	(void)mock_expect(mock, LINK_IMMEDIATE);
}

static void the_lower_nid_accepts_and_sends_over_the_winners_connection(void **state)
{
	(void)state;
	mock = mock_open(3);
	for (uint32_t worker = 0; worker < 2; worker++) {
		node = START_NODE(2, .opts.workers = 2);
		(void)SEND(.length = SHORT, .op_worker = worker);
		(void)mock_await_request(mock);
		world_settle();
		assert_int_equal(mock_dial(mock, node, mock_request(mock, node)), LINK_ACCEPTED);
		(void)reject(REJECT_RACE);
		(void)mock_expect(mock, LINK_IMMEDIATE);
		world_pass_ms(WORLD_TIMEOUT_MS / 2);
		assert_int_equal(node_counters(node)->connects, 1);
		node_stop(node, 0);
	}
}

static void the_loser_tries_again_if_the_winner_never_comes(void **state)
{
	(void)state;
	node = PLAIN_NODE(2);
	mock = mock_open(3);
	(void)SEND(.length = SHORT);
	for (uint32_t race = 0; race < RACES_BEFORE_GIVING_WAY; race++)
		(void)reject(REJECT_RACE);
	mock_accept(mock);
	(void)mock_expect(mock, LINK_IMMEDIATE);
}

static void a_rejection_that_cannot_be_read_is_fatal(void **state)
{
	struct exchange put;

	(void)state;
	open_both();
	put = SEND(.length = SHORT);
	(void)mock_await_request(mock);
	world.driver->control.reject(mock->cq, mock->requests[--mock->request_count],
	                             &(struct qp_private){.length = 3});
	exchange_fails(put, -ECONNREFUSED, WEFT_NEVER_SENT);
	assert_int_equal(node_counters(node)->connects, 1);
}

static void only_so_many_departed_peers_are_remembered(void **state)
{
	const uint32_t remembered = 4096;
	struct link_hello request;

	(void)state;
	open_both();
	sim_tuning(world.fabric)->delay_ns = 1;
	request = mock_request(mock, node);
	for (uint32_t i = 0; i <= remembered; i++) {
		request.source.nid = world_nid(WORLD_NODES * (i + 1));
		assert_int_equal(mock_dial(mock, node, request), LINK_ACCEPTED);
		UNTIL(node->events[WEFT_EVENT_PEER_UP] > i);
		mock_hang_up(mock);
		UNTIL(node->events[WEFT_EVENT_PEER_DOWN] > i);
	}
	request.incarnation++;
	for (uint32_t newer = 2; newer > 0; newer--) {
		request.source.nid = world_nid(WORLD_NODES * newer);
		assert_int_equal(mock_dial(mock, node, request), LINK_ACCEPTED);
		world_settle();
		assert_int_equal(node->events[WEFT_EVENT_PEER_RESTARTED], 1);
		mock_hang_up(mock);
		world_settle();
	}
}

static void sends_outlive_a_failed_dial_while_the_peers_own_is_opening(void **state)
{
	struct link_hello request;
	struct mock *caller;

	(void)state;
	node = PLAIN_NODE(2);
	mock = mock_open(3);
	caller = mock_open(4);
	(void)SEND(.length = SHORT);
	request = mock_await_request(mock);
	sim_hold(world.fabric, node->self.nid, SIM_HOLD_ESTABLISHED);
	assert_int_equal(mock_dial(caller, node, mock_request(mock, node)), LINK_ACCEPTED);
	request.terms.depth++;
	mock_answer(mock, hello_answer(&mock->end, &request, LINK_ACCEPTED));
	UNTIL(mock->closed);
	sim_hold(world.fabric, node->self.nid, 0);
	(void)mock_expect(caller, LINK_IMMEDIATE);
}

static void a_request_that_the_driver_forbids_is_fatal(void **state)
{
	(void)state;
	open_both();
	sim_tuning(world.fabric)->forbids_requests = true;
	assert_int_equal(mock_dial(mock, node, mock_request(mock, node)), REJECT_FATAL);
}

static void a_listener_that_is_stopping_takes_no_new_peer(void **state)
{
	struct exchange put;

	(void)state;
	node = PLAIN_NODE(2);
	node->frozen = true;
	put = SEND_TO(PLAIN_NODE(1), node->self.nid, .length = SHORT);
	world_settle();
	node_stop(node, 10);
	exchange_fails(put, -ECONNREFUSED, WEFT_NEVER_SENT);
}

int main(void)
{
	const struct CMUnitTest handshake[] = {
		MOCK_SCENARIO(a_malformed_or_misdirected_request_is_fatal),
		MOCK_SCENARIO(a_rejection_states_the_acceptable_limits),
		MOCK_SCENARIO(a_full_listener_has_no_resources),
		MOCK_SCENARIO(a_listener_whose_driver_has_no_memory_says_so),
		MOCK_SCENARIO(a_new_incarnation_closes_the_connections_of_the_old),
		MOCK_SCENARIO(a_former_incarnation_that_opens_late_does_not_displace_the_present),
		MOCK_SCENARIO(a_restart_with_a_lower_or_an_earlier_incarnation_is_still_a_restart),
		MOCK_SCENARIO(an_initiator_lowers_its_limits_one_rejection_at_a_time),
		MOCK_SCENARIO(an_initiator_adopts_lower_limits_from_an_accept),
		MOCK_SCENARIO(a_rejection_that_leaves_no_way_forward_fails_the_sends),
		MOCK_SCENARIO(a_listener_that_always_says_stale_is_given_up),
		MOCK_SCENARIO(an_acceptance_of_what_was_not_offered_is_a_protocol_error),
		MOCK_SCENARIO(a_rejection_that_cannot_be_read_is_fatal),
		MOCK_SCENARIO(only_so_many_departed_peers_are_remembered),
		MOCK_SCENARIO(sends_outlive_a_failed_dial_while_the_peers_own_is_opening),
		MOCK_SCENARIO(a_request_that_the_driver_forbids_is_fatal),
		MOCK_SCENARIO(a_listener_that_is_stopping_takes_no_new_peer),
		MOCK_SCENARIO(the_higher_nid_wins_a_race_but_gives_way_after_twenty),
		MOCK_SCENARIO(the_lower_nid_accepts_and_sends_over_the_winners_connection),
		MOCK_SCENARIO(the_loser_tries_again_if_the_winner_never_comes),
	};
	int failures = 0;

	RUN_SCENARIOS(handshake, ON_STRICT | ON_ABORTING, failures);
	return failures != 0;
}
