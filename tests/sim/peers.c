/* Tests between two real engines: connecting, negotiating limits, peer timeouts and restarts. */
#include "tests/sim/scenario.h"

/* Assert that entries complete in the order of their exchanges. `arg` is the preceding entry. */
static void expect_predecessor_ended(struct job *job, const struct weft_event *event)
{
	const struct job *predecessor = job->arg;

	(void)event;
	assert_true(!predecessor || predecessor->ended);
}

static void sends_queue_in_order_behind_one_connection_attempt(void **state)
{
	struct node *a = PLAIN_NODE(1);
	struct node *b = PLAIN_NODE(2);
	struct exchange exchanges[20];

	(void)state;
	world_settle();
	assert_int_equal(node_counters(a)->connects, 0);
	sim_hold(world.fabric, b->self.nid, SIM_HOLD_REQUESTS);
	for (size_t i = 0; i < ARRAY_SIZE(exchanges); i++) {
		exchanges[i] = EXCHANGE(a, b, .length = SHORT, .no_ack = true);
		exchanges[i].entry->on_event = expect_predecessor_ended;
		exchanges[i].entry->arg = i ? exchanges[i - 1].entry : NULL;
		world_pass_ms(1);
		assert_false(exchanges[i].op->ended);
	}
	sim_hold(world.fabric, b->self.nid, 0);
	for (size_t i = 0; i < ARRAY_SIZE(exchanges); i++)
		exchange_succeeds(exchanges[i]);
	assert_int_equal(node_counters(a)->connects, 1);
	assert_int_equal(a->events[WEFT_EVENT_PEER_UP], 1);
	assert_int_equal(b->events[WEFT_EVENT_PEER_UP], 1);
}

static void what_waits_for_a_connection_can_end_unsent(void **state)
{
	struct node *a = PLAIN_NODE(1);
	struct node *b = PLAIN_NODE(2);
	struct exchange cancelled;
	struct exchange late;
	struct exchange patient;

	(void)state;
	sim_hold(world.fabric, b->self.nid, SIM_HOLD_REQUESTS);
	cancelled = EXCHANGE(a, b, .length = SHORT);
	late = EXCHANGE(a, b, .length = LONG, .timeout_ms = 10);
	patient = EXCHANGE(a, b, .length = LONG, .is_get = true);
	job_cancel(cancelled.op);
	exchange_fails(cancelled, -ECANCELED, WEFT_NEVER_SENT);
	exchange_fails(late, -ETIMEDOUT, WEFT_NEVER_SENT);
	exchange_fails(patient, -EHOSTDOWN, WEFT_NEVER_SENT);
	assert_int_equal(a->events[WEFT_EVENT_PEER_UP], 0);
}

static uint64_t attempts_while_sending_for(struct node *from, uint32_t ms)
{
	const uint64_t before = node_counters(from)->connects;

	for (uint32_t i = 0; i < ms; i++) {
		(void)SEND_TO(from, world_nid(2), .length = 8);
		world_pass_ms(1);
	}
	return node_counters(from)->connects - before;
}

static void attempts_back_off_and_a_success_starts_afresh(void **state)
{
	struct node *a = PLAIN_NODE(1);
	uint64_t early;

	(void)state;
	exchange_fails(SEND_TO(a, world_nid(2), .length = SHORT), -EHOSTUNREACH, WEFT_NEVER_SENT);
	early = attempts_while_sending_for(a, 500);
	assert_in_range(early, 3, 20);
	assert_in_range(attempts_while_sending_for(a, 500), 1, early / 2);

	(void)PLAIN_NODE(2);
	world_pass_ms(WORLD_TIMEOUT_MS);
	warm_up(a, &world.nodes[2]);
	node_kill(&world.nodes[2]);
	world_settle();
	assert_true(attempts_while_sending_for(a, 500) >= early - 1);
}

static void data_that_outruns_establishment_waits_for_it(void **state)
{
	struct node *a = PLAIN_NODE(1);
	struct node *b = PLAIN_NODE(2);
	struct exchange exchanges[12];

	(void)state;
	sim_hold(world.fabric, b->self.nid, SIM_HOLD_ESTABLISHED);
	for (uint32_t i = 0; i < ARRAY_SIZE(exchanges); i++)
		exchanges[i] = EXCHANGE(a, b, .length = i & 1 ? SHORT : LONG, .is_get = i & 2);
	world_settle();
	assert_int_equal(node_counters(b)->early_messages, world.driver->caps.queue_depth);
	assert_int_equal(node_counters(b)->sends, 0);
	sim_hold(world.fabric, b->self.nid, 0);
	for (uint32_t i = 0; i < ARRAY_SIZE(exchanges); i++)
		exchange_succeeds(exchanges[i]);
	world_assert_idle();
}

static void early_data_is_dropped_with_a_connection_that_never_opens(void **state)
{
	struct node *a = PLAIN_NODE(1);
	struct node *b = PLAIN_NODE(2);
	struct exchange exchanges[2];

	(void)state;
	sim_hold(world.fabric, b->self.nid, SIM_HOLD_ESTABLISHED);
	for (uint32_t i = 0; i < ARRAY_SIZE(exchanges); i++)
		exchanges[i] = EXCHANGE(a, b, .length = i ? LONG : SHORT);
	world_pass_ms(2 * WORLD_TIMEOUT_MS);
	assert_true(node_counters(b)->early_messages >= ARRAY_SIZE(exchanges));
	for (uint32_t i = 0; i < ARRAY_SIZE(exchanges); i++) {
		assert_true(exchanges[i].op->ended && exchanges[i].op->failures);
		assert_false(exchanges[i].entry->ended);
		assert_true(pattern_holds(exchanges[i].entry->memory.span, BLANK, 0));
		job_unlink(exchanges[i].entry);
	}
	assert_int_equal(node_counters(b)->queue_pairs, 0);
	assert_int_equal(b->events[WEFT_EVENT_PEER_UP], 0);
	world_assert_idle();
}

static void a_simultaneous_connect_leaves_one_connection(void **state)
{
	struct node *a = PLAIN_NODE(1);
	struct node *b = PLAIN_NODE(2);
	struct exchange there;
	struct exchange back;

	(void)state;
	sim_hold(world.fabric, a->self.nid, SIM_HOLD_REQUESTS);
	sim_hold(world.fabric, b->self.nid, SIM_HOLD_REQUESTS);
	there = EXCHANGE(a, b, .length = LONG);
	back = EXCHANGE(b, a, .length = LONG);
	world_settle();
	sim_hold(world.fabric, b->self.nid, 0);
	UNTIL(node_stats(b).rejects_sent > 0);
	sim_hold(world.fabric, a->self.nid, 0);
	exchange_succeeds(there);
	exchange_succeeds(back);
	world_pass_ms(100);
	assert_int_equal(node_stats(a).rejects_sent, 0);
	assert_int_equal(node_counters(a)->queue_pairs, 1);
}

static void a_restart_is_noticed_by_whichever_side_connects(void **state)
{
	struct node *a = PLAIN_NODE(1);
	struct node *b = PLAIN_NODE(2);

	(void)state;
	warm_up(a, b);
	for (uint32_t restarts = 1; restarts <= 4; restarts++) {
		b = node_restart(b);
		UNTIL(a->events[WEFT_EVENT_PEER_DOWN] == restarts);
		assert_int_equal(a->last[WEFT_EVENT_PEER_DOWN].status, -ECONNRESET);
		warm_up(restarts % 2 ? a : b, restarts % 2 ? b : a);
		assert_int_equal(a->events[WEFT_EVENT_PEER_RESTARTED], restarts);
		assert_int_equal(a->events[WEFT_EVENT_PEER_UP], restarts + 1);
		assert_int_equal(b->events[WEFT_EVENT_PEER_RESTARTED], 0);
	}
}

static void a_reconnection_is_no_restart(void **state)
{
	struct node *a = PLAIN_NODE(1);
	struct node *b = PLAIN_NODE(2);

	(void)state;
	warm_up(a, b);
	assert_int_equal(sim_break(world.fabric, a->self.nid, 100), 1);
	world_settle();
	warm_up(b, a);
	assert_int_equal(a->events[WEFT_EVENT_PEER_UP], 2);
	assert_int_equal(
		a->events[WEFT_EVENT_PEER_RESTARTED] + b->events[WEFT_EVENT_PEER_RESTARTED], 0);
}

static void a_reset_is_a_new_incarnation_that_keeps_its_entries(void **state)
{
	struct node *a = PLAIN_NODE(1);
	struct node *b = START_NODE(2, .opts.workers = 2);
	const struct exchange kept = POST_AT(b, .length = 0);
	struct exchange unanswered;

	(void)state;
	warm_up(a, b);
	unanswered = EXCHANGE(b, a, .length = SHORT, .no_entry = true);
	world_settle();
	assert_int_equal(weft_net_reset(b->engine, b->self.nid), 0);
	exchange_fails(unanswered, -ENETRESET, WEFT_MAYBE_DELIVERED);
	world_settle();
	warm_up(a, b);
	assert_int_equal(a->events[WEFT_EVENT_PEER_RESTARTED], 1);
	assert_false(kept.entry->ended);
}

static void keepalives_hold_an_idle_connection_and_silence_ends_it(void **state)
{
	struct node *a = PLAIN_NODE(1);
	struct node *b = PLAIN_NODE(2);
	struct node *c = PLAIN_NODE(3);
	struct exchange stuck[20];

	(void)state;
	warm_up(a, b);
	world_pass_ms(5 * WORLD_TIMEOUT_MS);
	assert_int_equal(a->events[WEFT_EVENT_PEER_DOWN] + b->events[WEFT_EVENT_PEER_DOWN], 0);
	assert_in_range(node_stats(a).noops_sent, 5, 25);

	warm_up(a, b);
	b->frozen = true;
	for (size_t i = 0; i < ARRAY_SIZE(stuck); i++)
		stuck[i] = EXCHANGE(a, b, .length = LONG, .no_entry = true);
	warm_up(a, c);
	world_pass_ms(WORLD_TIMEOUT_MS * 9 / 10);
	assert_int_equal(a->events[WEFT_EVENT_PEER_DOWN], 0);
	world_pass_ms(WORLD_TIMEOUT_MS * 6 / 10);
	assert_int_equal(a->events[WEFT_EVENT_PEER_DOWN], 1);
	assert_int_equal(a->last[WEFT_EVENT_PEER_DOWN].status, -EHOSTDOWN);
	exchange_fails(stuck[0], -EHOSTDOWN, WEFT_MAYBE_DELIVERED);
	exchange_fails(stuck[19], -EHOSTDOWN, WEFT_NEVER_SENT);
	b->frozen = false;
	world_settle();
	warm_up(a, b);
	world_assert_idle();
}

static uint32_t puts_that_leave(struct node *from, struct node *to)
{
	assert_int_equal(weft_portal_set_lazy(to->engine, PORTAL, 1), 0);
	for (uint32_t i = 0; i < 40; i++)
		(void)EXCHANGE(from, to, .length = SHORT, .no_entry = true);
	world_pass_ms(50);
	return node_stats(to).waiting_puts;
}

static void the_smaller_queue_depth_holds_in_both_directions(void **state)
{
	struct node *deep = START_NODE(1, .opts = {.queue_depth = 32, .max_fragments = 200});
	struct node *shallow = START_NODE(2, .opts = {.queue_depth = 3, .max_fragments = 4});
	struct node *middling = START_NODE(3, .opts.queue_depth = 12);

	(void)state;
	warm_up(deep, shallow);
	warm_up(middling, deep);
	assert_int_equal(puts_that_leave(deep, shallow), 3);
	assert_int_equal(puts_that_leave(shallow, deep), 3);
	assert_int_equal(puts_that_leave(deep, middling), 12);
}

static void the_newest_common_version_is_found_or_the_peer_refused(void **state)
{
	struct node *newer = START_NODE(1, .oldest_version = 4, .newest_version = 6);
	struct node *older = START_NODE(2, .oldest_version = 2, .newest_version = 4);
	struct node *other = START_NODE(3, .oldest_version = 3, .newest_version = 5);
	struct node *ancient = START_NODE(4, .oldest_version = 1, .newest_version = 2);

	(void)state;
	warm_up(newer, older);
	assert_int_equal(node_counters(newer)->connects, 2);
	warm_up(older, other);
	assert_int_equal(node_counters(older)->connects, 1);
	exchange_fails(EXCHANGE(newer, ancient, .length = SHORT), -ECONNREFUSED, WEFT_NEVER_SENT);
	exchange_fails(EXCHANGE(ancient, other, .length = SHORT), -ECONNREFUSED, WEFT_NEVER_SENT);
	assert_non_null(strstr(ancient->log, "version"));
}

static void a_full_listener_refuses_until_a_connection_ends(void **state)
{
	struct node *server = START_NODE(1, .opts.max_connections = 2);
	struct node *late = PLAIN_NODE(4);

	(void)state;
	warm_up(PLAIN_NODE(2), server);
	warm_up(START_NODE(3, .initiator = true), server);
	exchange_fails(EXCHANGE(late, server, .length = SHORT), -ECONNREFUSED, WEFT_NEVER_SENT);
	exchange_fails(EXCHANGE(server, late, .length = SHORT), -ENOBUFS, WEFT_NEVER_SENT);
	node_stop(&world.nodes[2], 0);
	world_settle();
	warm_up(late, server);
}

static void expect_peer_to_be_up(struct job *job, const struct weft_event *event)
{
	expect_predecessor_ended(job, event);
	assert_int_equal(job->node->events[WEFT_EVENT_PEER_UP], 1);
}

static void early_data_outlives_a_sender_that_has_left(void **state)
{
	struct node *a = PLAIN_NODE(1);
	struct node *b = PLAIN_NODE(2);
	struct exchange exchanges[8];

	(void)state;
	sim_hold(world.fabric, b->self.nid, SIM_HOLD_ESTABLISHED);
	for (uint32_t i = 0; i < ARRAY_SIZE(exchanges); i++) {
		exchanges[i] = EXCHANGE(a, b, .length = 1 + 200 * i, .no_ack = true);
		exchanges[i].entry->on_event = expect_peer_to_be_up;
		exchanges[i].entry->arg = i ? exchanges[i - 1].entry : NULL;
	}
	node_stop(a, 100);
	world_settle();
	assert_int_equal(node_counters(b)->early_messages,
	                 ARRAY_SIZE(exchanges) + 1 /* the goodbye */);
	sim_hold(world.fabric, b->self.nid, 0);
	for (uint32_t i = 0; i < ARRAY_SIZE(exchanges); i++)
		exchange_succeeds(exchanges[i]);
	world_assert_idle();
}

static void a_quiesced_interface_moves_nothing_and_keeps_its_connections(void **state)
{
	struct node *a = START_NODE(1, .opts.queue_depth = 2);
	struct node *b = PLAIN_NODE(2);
	struct exchange exchanges[24];

	(void)state;
	warm_up(a, b);
	assert_int_equal(weft_net_quiesce(b->engine, b->self.nid), 0);
	UNTIL(b->events[WEFT_EVENT_NET_CHANGED] == 1);
	for (uint32_t i = 0; i < ARRAY_SIZE(exchanges); i++)
		exchanges[i] = EXCHANGE(i & 1 ? a : b, i & 1 ? b : a, .is_get = i & 2,
		                        .length = i & 4 ? SHORT : LONG);
	world_pass_ms(3 * WORLD_TIMEOUT_MS);
	for (uint32_t i = 0; i < ARRAY_SIZE(exchanges); i++)
		assert_false(exchanges[i].op->ended || exchanges[i].entry->ended);
	assert_int_equal(weft_net_resume(b->engine, b->self.nid), 0);
	for (uint32_t i = 0; i < ARRAY_SIZE(exchanges); i++)
		exchange_succeeds(exchanges[i]);
	assert_int_equal(a->events[WEFT_EVENT_PEER_DOWN] + b->events[WEFT_EVENT_PEER_DOWN], 0);
	world_assert_idle();
}

static void a_whole_put_on_a_lazy_portal_outlives_its_sender_for_a_while(void **state)
{
	struct node *a = PLAIN_NODE(1);
	struct node *b = START_NODE(2, .opts.op_timeout_ms = 200);
	struct exchange taken;

	(void)state;
	assert_int_equal(weft_portal_set_lazy(b->engine, PORTAL, 1), 0);
	taken = EXCHANGE(a, b, .length = SHORT, .no_entry = true, .no_ack = true);
	(void)EXCHANGE(a, b, .length = SHORT, .no_entry = true);
	(void)EXCHANGE(a, b, .length = LONG, .no_entry = true);
	UNTIL(node_stats(b).waiting_puts == 3);
	node_kill(a);
	world_pass_ms(150);
	assert_int_equal(node_stats(b).waiting_puts, 2);
	exchange_post(&taken);
	exchange_succeeds(taken);
	world_pass_ms(100);
	assert_int_equal(node_stats(b).connections, 0);
	world_assert_idle();
}

static void connects_that_cross_at_any_moment_on_any_workers_lose_nothing(void **state)
{
	struct node *nodes[] = {START_NODE(1, .opts.workers = 3), START_NODE(2, .opts.workers = 2)};
	struct exchange exchanges[5];

	(void)state;
	for (uint32_t round = 0; round < 40; round++) {
		for (uint32_t i = 0; i < ARRAY_SIZE(exchanges); i++) {
			exchanges[i] = EXCHANGE(nodes[i % 2], nodes[1 - i % 2], .length = SHORT,
			                        .op_worker = i / 2);
			for (uint32_t steps = sim_below(&world.random, 1 + round / 4); steps;
			     steps--)
				world_step(5 * NS_PER_US);
		}
		for (uint32_t i = 0; i < ARRAY_SIZE(exchanges); i++)
			exchange_succeeds(exchanges[i]);
		world_pass_ms(30);
		(void)sim_break(world.fabric, nodes[0]->self.nid, 100);
		UNTIL(node_stats(nodes[0]).connections + node_stats(nodes[1]).connections == 0);
	}
	assert_true(node_stats(nodes[1]).rejects_sent > 0);
	assert_int_equal(node_stats(nodes[0]).rejects_sent, 0);
}

int main(void)
{
	const struct CMUnitTest peers[] = {
		SCENARIO(sends_queue_in_order_behind_one_connection_attempt),
		SCENARIO(what_waits_for_a_connection_can_end_unsent),
		SCENARIO(attempts_back_off_and_a_success_starts_afresh),
		SCENARIO(data_that_outruns_establishment_waits_for_it),
		SCENARIO(early_data_is_dropped_with_a_connection_that_never_opens),
		SCENARIO(a_simultaneous_connect_leaves_one_connection),
		SCENARIO(a_restart_is_noticed_by_whichever_side_connects),
		SCENARIO(a_reconnection_is_no_restart),
		SCENARIO(a_reset_is_a_new_incarnation_that_keeps_its_entries),
		SCENARIO(keepalives_hold_an_idle_connection_and_silence_ends_it),
		SCENARIO(early_data_outlives_a_sender_that_has_left),
		SCENARIO(a_quiesced_interface_moves_nothing_and_keeps_its_connections),
		SCENARIO(a_whole_put_on_a_lazy_portal_outlives_its_sender_for_a_while),
		SCENARIO(connects_that_cross_at_any_moment_on_any_workers_lose_nothing),
		SCENARIO(the_smaller_queue_depth_holds_in_both_directions),
		SCENARIO(the_newest_common_version_is_found_or_the_peer_refused),
		SCENARIO(a_full_listener_refuses_until_a_connection_ends),
	};
	int failures = 0;

	RUN_SCENARIOS(peers, ON_ALL, failures);
	return failures != 0;
}
