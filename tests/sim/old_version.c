/*
 * Tests of o2iblnd's protocol version 0x11, which has a fixed queue depth and NOOPs that cost a
 * credit.
 */
#include "tests/sim/mock.h"

static struct node *node;
static struct mock *mock;

#define SEND(...) SEND_TO(node, mock->end.self.nid, __VA_ARGS__)

static void open_both(uint32_t queue_depth)
{
	node = START_NODE(2, .opts.queue_depth = queue_depth);
	mock = mock_open(1);
	mock->end.best.version = mock->end.oldest_version = O2IB_OLD_VERSION;
}

static void join(void)
{
	open_both(0);
	assert_int_equal(mock_dial(mock, node, mock_request(mock, node)), LINK_ACCEPTED);
	world_settle();
}

static void put_unacknowledged(uint32_t count)
{
	while (count--) {
		mock_put(mock, POST_AT(node, .length = SHORT, .no_ack = true));
		world_settle();
	}
}

static void a_listener_takes_a_depth_of_eight_and_no_other(void **state)
{
	(void)state;
	open_both(4);
	mock->end.best.depth = 9;
	assert_int_equal(mock_dial(mock, node, mock_request(mock, node)), REJECT_DEPTH);
	assert_int_equal(mock->answer.terms.version, O2IB_OLD_VERSION);
	assert_int_equal(mock->answer.terms.depth, 8);
	mock->end.best.depth = 2;
	assert_int_equal(mock_dial(mock, node, mock_request(mock, node)), REJECT_FATAL);
	mock->end.best.depth = 8;
	assert_int_equal(mock_dial(mock, node, mock_request(mock, node)), LINK_ACCEPTED);
	assert_int_equal(mock->answer.terms.version, O2IB_OLD_VERSION);
}

static void an_initiator_falls_back_after_an_old_kernels_fatal_reject(void **state)
{
	struct qp_private rejection = {.length = 7};
	struct link_hello request;

	(void)state;
	open_both(32);
	(void)SEND(.length = SHORT);
	assert_int_equal(mock_await_request(mock).terms.version, O2IB_VERSION);
	store_le32(rejection.bytes, O2IB_MAGIC);
	store_le16(rejection.bytes + 4, O2IB_OLD_VERSION);
	rejection.bytes[6] = REJECT_FATAL;
	world.driver->control.reject(mock->cq, mock->requests[--mock->request_count], &rejection);
	request = mock_await_request(mock);
	assert_int_equal(request.terms.version, O2IB_OLD_VERSION);
	assert_int_equal(request.terms.depth, 8);
	mock_accept(mock);
	(void)mock_expect(mock, LINK_IMMEDIATE);
}

static void the_last_credit_goes_only_to_a_noop_that_returns_some(void **state)
{
	(void)state;
	join();
	/*
	 * Disable refused posts: a NOOP could take the credit of a refused message, and change the
	 * counts.
	 */
	sim_tuning(world.fabric)->no_room_percent = 0;
	for (uint32_t i = 0; i < 2 * DEPTH; i++)
		(void)SEND(.length = SHORT);
	assert_int_equal(mock_unread(mock), DEPTH - 1);
	put_unacknowledged(DEPTH - 1);
	assert_int_equal(mock->noops, 1);
	assert_int_equal(mock->credits_returned, DEPTH - 1);
	put_unacknowledged(DEPTH - 1);
	assert_int_equal(mock->noops, 1);

	MOCK_SEND(mock, .type = LINK_NOOP, .credits = 3);
	assert_int_equal(mock_unread(mock), DEPTH - 1 + 2);
	assert_int_equal(mock->credits_returned, 2 * DEPTH - 1);
	/* The last credit is not spent on a keepalive either. */
	world_pass_ms(WORLD_TIMEOUT_MS * 6 / 10);
	assert_int_equal(mock->noops, 1);
}

static void credits_return_at_seven_and_a_noop_earns_one(void **state)
{
	(void)state;
	join();
	put_unacknowledged(DEPTH - 2);
	assert_int_equal(mock->noops, 0);
	MOCK_SEND(mock, .type = LINK_NOOP);
	world_settle();
	assert_int_equal(mock->noops, 1);
	assert_int_equal(mock->credits_returned, DEPTH - 1);
	for (uint32_t i = 0; i < DEPTH; i++)
		(void)SEND(.length = SHORT);
	assert_int_equal(mock_unread(mock), DEPTH - 2);
}

static void a_noop_without_a_credit_is_a_violation(void **state)
{
	(void)state;
	join();
	assert_int_equal(weft_portal_set_lazy(node->engine, PORTAL, 1), 0);
	for (uint32_t i = 0; i < DEPTH; i++)
		mock_put(mock, POST_AT(node, .no_entry = true));
	assert_int_equal(mock_unread(mock), 0);
	MOCK_SEND(mock, .type = LINK_NOOP);
	UNTIL(mock->closed);
	assert_int_equal(node_stats(node).protocol_errors, 1);
}

static void idle_nodes_keep_their_credits_and_send_few_noops(void **state)
{
	struct node *old = START_NODE(1, .newest_version = O2IB_OLD_VERSION);

	(void)state;
	node = PLAIN_NODE(2);
	warm_up(node, old);
	world_pass_ms(10 * WORLD_TIMEOUT_MS);
	assert_in_range(node_stats(node).noops_sent, 10, 50);
	warm_up(old, node);
	warm_up(node, old);
	assert_int_equal(node->events[WEFT_EVENT_PEER_DOWN], 0);
	world_assert_idle();
}

/*
 * Waiting PUTs hold up to all but one of each side's credits. The last credit is reserved for
 * NOOPs.
 */
static void traffic_goes_on_beside_puts_that_wait(void **state)
{
	struct node *nodes[] = {START_NODE(1, .newest_version = O2IB_OLD_VERSION), PLAIN_NODE(2)};

	(void)state;
	warm_up(nodes[0], nodes[1]);
	for (uint32_t side = 0; side < 2; side++)
		assert_int_equal(weft_portal_set_lazy(nodes[side]->engine, PORTAL, 1), 0);
	for (uint32_t waiting = 0; waiting < 2 * (DEPTH - 1); waiting++) {
		uint64_t noops;

		for (uint32_t i = 0; i < 2 * DEPTH && waiting < 2 * (DEPTH - 3); i++)
			exchange_succeeds(EXCHANGE(nodes[i / DEPTH], nodes[1 - i / DEPTH],
			                           .length = SHORT, .no_ack = i % 3,
			                           .timeout_ms = 50));
		(void)EXCHANGE(nodes[waiting % 2], nodes[1 - waiting % 2], .no_entry = true);
		world_settle();
		noops = node_stats(nodes[0]).noops_sent;
		world_settle();
		assert_in_range(node_stats(nodes[0]).noops_sent - noops, 0, 1);
	}
}

int main(void)
{
	const struct CMUnitTest old_version[] = {
		MOCK_SCENARIO(a_listener_takes_a_depth_of_eight_and_no_other),
		MOCK_SCENARIO(an_initiator_falls_back_after_an_old_kernels_fatal_reject),
		MOCK_SCENARIO(the_last_credit_goes_only_to_a_noop_that_returns_some),
		MOCK_SCENARIO(credits_return_at_seven_and_a_noop_earns_one),
		MOCK_SCENARIO(a_noop_without_a_credit_is_a_violation),
		SCENARIO(idle_nodes_keep_their_credits_and_send_few_noops),
		SCENARIO(traffic_goes_on_beside_puts_that_wait),
	};
	int failures = 0;

	RUN_SCENARIOS(old_version, ON_ALL, failures);
	return failures != 0;
}
