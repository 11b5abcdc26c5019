/* Tests of quiescing and resetting an NI, and of destroying an engine. */
#include "support/child.h"
#include "support/routes.h"

typedef int net_fn(struct weft_engine *engine, struct weft_nid nid);

static void change(struct node *node, net_fn *how)
{
	const uint32_t before = node->seen[WEFT_EVENT_NET_CHANGED];

	assert_int_equal(how(node->engine, shm_process(99).nid), -ENODEV);
	assert_int_equal(how(node->engine, node->self.nid), 0);
	AWAIT(node->seen[WEFT_EVENT_NET_CHANGED] == before + node->worker_count);
	assert_int_equal(node->last[WEFT_EVENT_NET_CHANGED].peer.nid.value, node->self.nid.value);
}

static void nothing_moves_while_quiesced_and_nothing_is_lost(void **state)
{
	struct node *node = node_start(1, &(struct weft_engine_opts){.workers = 2});
	struct node *peer = node_start(2, NULL);
	uint8_t *source = pattern_fill(plain(8 * MIB), 8 * MIB, 1);
	uint8_t *sinks[] = {plain(8 * MIB), plain(8 * MIB)};
	uint8_t *snapshot = plain(8 * MIB);
	const struct work *entry = post_window(node->worker, 0, sinks[0], 8 * MIB);
	const struct work *theirs = post_window(peer->worker, 0, sinks[1], 8 * MIB);
	struct work *incoming = put(peer->worker, op_to(node->self, 0, source, 8 * MIB));
	struct work *outgoing;

	(void)state;
	AWAIT(entry->events);
	change(node, weft_net_quiesce);
	memcpy(snapshot, sinks[0], 8 * MIB);
	outgoing = put(node->workers[1], op_to(peer->self, 0, source, 8 * MIB));
	poll_for(30);
	assert_memory_equal(snapshot, sinks[0], 8 * MIB);
	assert_false(incoming->ended || outgoing->ended || theirs->events);
	change(node, weft_net_resume);
	ASSERT_ENDS(incoming, 0);
	ASSERT_ENDS(outgoing, 0);
	assert_true(pattern_holds(sinks[0], 8 * MIB, 1) && pattern_holds(sinks[1], 8 * MIB, 1));
	assert_string_equal(peer->history, "U");
}

static void deadlines_cancels_and_destroy_work_while_quiesced(void **state)
{
	const struct route *route = *state;
	struct weft_op op = op_to(route->target, 0, plain(MIB), MIB);
	struct work *work;

	round_trip(route->from->worker, route->to);
	work = put(route->from->worker, op);
	change(route->from, weft_net_quiesce);
	assert_int_equal(cancel(work), 0);
	ASSERT_ENDS(work, -ECANCELED);
	op.timeout_ms = 10;
	assert_int_equal(ASSERT_ENDS(put(route->from->worker, op), -ETIMEDOUT)->last.delivery,
	                 WEFT_NEVER_SENT);
	op.timeout_ms = 0;
	work = put(route->from->worker, op);
	node_stop(route->from, 5);
	ASSERT_ENDS(work, -ESHUTDOWN);
}

static void a_reset_fails_what_is_in_flight_and_keeps_the_entries(void **state)
{
	const struct route *route = *state;
	struct node *node = route->to;
	struct node *peer = route->from;
	const struct work *entry = post_window(node->worker, 0, NULL, 0);
	struct work *ours;
	struct work *theirs;

	round_trip(peer->worker, node);
	ours = put(node->worker, op_to(peer->self, 1, NULL, 0));
	theirs = put(peer->worker, op_to(node->self, 1, NULL, 0));
	change(node, weft_net_quiesce);
	change(node, weft_net_reset);
	assert_int_equal(ASSERT_ENDS(ours, -ENETRESET)->last.delivery, WEFT_MAYBE_DELIVERED);
	ASSERT_ENDS(theirs, -ECONNRESET);
	ASSERT_ENDS(put(peer->worker, op_to(node->self, 0, NULL, 0)), 0);
	assert_int_equal(entry->successes, 1);
	assert_string_equal(peer->history, "UDRU");
	assert_string_equal(node->history, "UDU");
}

static void a_grace_period_lets_transfers_finish(void **state)
{
	struct node *node = node_start(1, NULL);
	struct child *child = child_start(2);
	const struct work *entry =
		child_command(child, (struct command){.type = CMD_POST, .length = MIB, .seed = 1});
	struct work *work =
		put(node->worker, op_to(child->self, 0, pattern_fill(plain(MIB), MIB, 1), MIB));

	(void)state;
	node_stop(node, WAIT_LIMIT_MS);
	ASSERT_ENDS(work, 0);
	AWAIT(entry->events);
	assert_true(entry->intact);
}

static void puts_that_were_reported_sent_outlive_their_engine(void **state)
{
	const struct route *route = *state;
	const struct work *entry = post_window(route->to->worker, 0, plain(8), 8);
	const struct weft_op op = {.target = route->target, .addr = plain(8), .length = 8};
	struct work *last = NULL;

	round_trip(route->from->worker, route->to);
	for (uint32_t i = 0; i < 20; i++)
		last = put(route->from->worker, op);
	node_stop(route->from, 0);
	ASSERT_ENDS(last, 0);
	AWAIT(route->to->seen[WEFT_EVENT_PEER_DOWN]);
	assert_int_equal(entry->successes, 20);
}

static uint32_t refusals;

static void start_more(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	const struct node *node = arg;

	if (event->type != WEFT_EVENT_UNLINKED)
		return;
	refusals +=
		try_post(worker, (struct weft_entry){.flags = WEFT_ENTRY_PUT}, NULL) == -ESHUTDOWN;
	for (uint32_t is_put = 0; is_put < 2; is_put++)
		refusals += try_op(worker, is_put,
		                   (struct weft_op){
					   .target = node->self, .addr = plain(8), .length = 8},
		                   NULL) == -ESHUTDOWN;
}

static void a_handler_cannot_start_work_during_destroy(void **state)
{
	struct node *node = node_start(1, NULL);

	(void)state;
	round_trip(node->worker, node);
	post_window(node->worker, 0, NULL, 0);
	node->on_event = start_more;
	node_stop(node, 0);
	assert_int_equal(refusals, 3);
}

static void wake_again(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	const struct node *node = arg;

	if (event->type == WEFT_EVENT_WAKE && node->seen[WEFT_EVENT_WAKE] < 1000)
		weft_wake(worker);
}

static void a_handler_that_wakes_itself_does_not_block_destroy(void **state)
{
	struct node *node = node_start(1, NULL);

	(void)state;
	node->on_event = wake_again;
	weft_wake(node->worker);
	AWAIT(node->seen[WEFT_EVENT_WAKE] >= 3);
	node_stop(node, 0);
	assert_in_range(node->seen[WEFT_EVENT_WAKE], 3, 999);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(nothing_moves_while_quiesced_and_nothing_is_lost),
		SHM_TEST(deadlines_cancels_and_destroy_work_while_quiesced),
		SHM_TEST(a_reset_fails_what_is_in_flight_and_keeps_the_entries),
		RIG_TEST(a_grace_period_lets_transfers_finish),
		SHM_TEST(puts_that_were_reported_sent_outlive_their_engine),
		RIG_TEST(a_handler_cannot_start_work_during_destroy),
		RIG_TEST(a_handler_that_wakes_itself_does_not_block_destroy),
	};

	child_main(argc, argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
