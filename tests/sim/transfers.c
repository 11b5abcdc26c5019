/*
 * Tests of PUT and GET between two engines: every form of transfer, and saturation in both
 * directions.
 */
#include "engine/link/credit/o2ib.h"
#include "tests/sim/scenario.h"

static void every_length_and_layout_arrives_exactly(void **state)
{
	static const uint32_t lengths[] = {0, 1, 2047, 2049, 3976, 4040, 4096, 4097, 70001};
	static const uint32_t fragments[] = {0, 1, 3, WEFT_MAX_IOV};
	struct node *a = PLAIN_NODE(1);
	struct node *b = PLAIN_NODE(2);

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++)
		for (uint32_t form = 0; form < 3 * 16; form++)
			exchange_succeeds(EXCHANGE(
				a, b, .length = lengths[i], .op_fragments = fragments[form % 4],
				.entry_fragments = fragments[form / 4 % 4],
				.is_get = form / 16 == 1, .no_ack = form / 16 == 2));
	world_assert_idle();
}

static void every_length_around_the_eager_limit_arrives(void **state)
{
	struct node *a = PLAIN_NODE(1);
	struct node *b = PLAIN_NODE(2);

	(void)state;
	for (uint32_t length = 3950; length <= 4100; length++) {
		exchange_succeeds(EXCHANGE(a, b, .length = length));
		exchange_succeeds(EXCHANGE(a, b, .length = length, .is_get = true));
	}
}

static void a_transfer_above_one_message_goes_in_pieces(void **state)
{
	struct node *a = PLAIN_NODE(1);
	struct node *b = PLAIN_NODE(2);

	(void)state;
	for (uint32_t form = 0; form < 4; form++) {
		const struct exchange exchange =
			EXCHANGE(a, b, .length = 2 * WEFT_MAX_MESSAGE + 5, .is_get = form & 1,
		                 .op_fragments = form & 2, .entry_fragments = 50 * (form & 2));

		exchange_succeeds(exchange);
		assert_int_equal(exchange.entry->successes, 3);
	}
	world_assert_idle();
}

static void a_truncated_transfer_moves_only_what_fits(void **state)
{
	static const uint32_t rooms[] = {1, SHORT, 5000, LONG - 1};
	struct node *a = PLAIN_NODE(1);
	struct node *b = PLAIN_NODE(2);

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(rooms); i++)
		for (uint32_t form = 0; form < 4; form++)
			exchange_succeeds(EXCHANGE(a, b, .length = LONG, .room = rooms[i],
			                           .is_get = form & 1, .op_fragments = form & 2,
			                           .entry_fragments = form & 2));
	world_assert_idle();
}

static void a_short_put_is_one_message_and_exposes_nothing(void **state)
{
	struct node *a = PLAIN_NODE(1);
	struct node *b = PLAIN_NODE(2);
	uint64_t sends;

	(void)state;
	warm_up(a, b);
	sends = node_counters(a)->sends;
	exchange_succeeds(EXCHANGE(a, b, .length = SHORT, .op_fragments = 9, .no_ack = true));
	assert_int_equal(node_counters(a)->sends, sends + 1);
	assert_int_equal(node_counters(a)->exposures + node_counters(b)->exposures, 0);
}

static void a_long_put_is_read_in_place_or_else_written(void **state)
{
	const bool offers = world.driver->caps.reads && world_on_shm();
	struct node *a = PLAIN_NODE(1);
	struct node *b = PLAIN_NODE(2);

	(void)state;
	exchange_succeeds(EXCHANGE(a, b, .length = LONG));
	assert_int_equal(node_counters(b)->reads > 0, offers);
	assert_int_equal(node_counters(a)->writes > 0, !offers);
	sim_tuning(world.fabric)->unreadable_percent = 100;
	exchange_succeeds(EXCHANGE(a, b, .length = LONG));
	assert_true(node_counters(a)->writes > 0);
}

static void what_matches_nothing_is_dropped_and_the_connection_lives(void **state)
{
	struct node *a = PLAIN_NODE(1);
	struct node *b = PLAIN_NODE(2);

	(void)state;
	for (uint32_t i = 0; i < 10; i++) {
		const struct exchange get =
			EXCHANGE(a, b, .length = LONG, .no_entry = true, .is_get = true);

		UNTIL(get.op->ended);
		assert_int_equal(get.op->last.status, -ENODATA);
		exchange_succeeds(EXCHANGE(a, b, .length = LONG, .no_entry = true, .no_ack = true));
		exchange_fails(EXCHANGE(a, b, .length = LONG, .no_entry = true, .timeout_ms = 5),
		               -ETIMEDOUT, WEFT_MAYBE_DELIVERED);
		exchange_fails(EXCHANGE(a, b, .length = SHORT, .no_entry = true, .is_get = true,
		                        .timeout_ms = 5),
		               -ETIMEDOUT, WEFT_MAYBE_DELIVERED);
	}
	assert_int_equal(node_stats(b).dropped, 40);
	assert_int_equal(node_stats(a).connect_attempts, 1);
	world_assert_idle();
}

static void scattered_sinks_take_turns_with_a_small_pool(void **state)
{
	struct node *a = START_NODE(1, .opts = {.pool_max_bytes = 8U << 20, .queue_depth = 16});
	struct node *b = START_NODE(2, .opts = {.pool_max_bytes = 8U << 20, .queue_depth = 16});
	struct exchange exchanges[24];
	void *taken[3];

	(void)state;
	/* Take three of the pool's four 1 MiB buffers, so that all bounces share the last one. */
	for (size_t i = 0; i < ARRAY_SIZE(taken); i++)
		assert_int_equal(weft_buf_alloc(node_worker(a, 0), WEFT_MAX_MESSAGE, &taken[i]), 0);
	for (uint32_t i = 0; i < ARRAY_SIZE(exchanges); i++)
		exchanges[i] =
			EXCHANGE(i % 2 ? a : b, i % 2 ? b : a, .length = 300000,
		                 .is_get = i % 4 < 2, .op_fragments = 5, .entry_fragments = 7);
	for (uint32_t i = 0; i < ARRAY_SIZE(exchanges); i++)
		exchange_succeeds(exchanges[i]);
	assert_int_equal(node_stats(a).buffer_stalls > 0, !world.driver->caps.exposes_scattered);
	for (size_t i = 0; i < ARRAY_SIZE(taken); i++)
		assert_int_equal(weft_buf_free(node_worker(a, 0), taken[i]), 0);
	world_assert_idle();
}

#define SATURATE(...) saturate((struct node_config){__VA_ARGS__})

static void saturate(struct node_config config)
{
	static struct exchange exchanges[400];
	struct node *nodes[] = {node_start(1, config), node_start(2, config)};

	warm_up(nodes[0], nodes[1]);
	for (uint32_t i = 0; i < ARRAY_SIZE(exchanges); i++)
		exchanges[i] = EXCHANGE(nodes[i % 2], nodes[1 - i % 2],
		                        .length = sim_chance(&world.random, 50) ? SHORT : 9000,
		                        .is_get = sim_chance(&world.random, 50));
	for (uint32_t i = 0; i < ARRAY_SIZE(exchanges); i++) {
		exchange_succeeds(exchanges[i]);
	}
	for (uint32_t i = 0; i < ARRAY_SIZE(nodes); i++) {
		assert_true(node_stats(nodes[i]).credit_stalls > 0);
		assert_int_equal(node_stats(nodes[i]).connections, 1);
	}
	world_assert_idle();
	node_stop(nodes[0], 0);
	node_stop(nodes[1], 0);
}

static void both_sides_saturate_each_other_without_deadlock(void **state)
{
	(void)state;
	SATURATE(.opts = {.queue_depth = 2, .concurrent_sends = 1});
	SATURATE(.opts.queue_depth = 3);
	SATURATE(.opts.queue_depth = 8);
	SATURATE(.opts = {.queue_depth = 64, .concurrent_sends = 2});
	if (!world_on_shm())
		SATURATE(.newest_version = O2IB_OLD_VERSION);
}

static void puts_waiting_on_a_lazy_portal_hold_their_credits(void **state)
{
	struct node *a = PLAIN_NODE(1);
	struct node *b = PLAIN_NODE(2);
	struct exchange exchanges[30];

	(void)state;
	assert_int_equal(weft_portal_set_lazy(b->engine, PORTAL, 1), 0);
	for (uint32_t i = 0; i < ARRAY_SIZE(exchanges); i++)
		exchanges[i] = EXCHANGE(a, b, .length = i % 2 ? SHORT : LONG, .no_entry = true);
	world_pass_ms(3 * WORLD_TIMEOUT_MS);
	assert_int_equal(node_stats(b).waiting_puts, world.driver->caps.queue_depth);
	for (uint32_t i = 0; i < ARRAY_SIZE(exchanges); i++)
		exchange_post(&exchanges[i]);
	for (uint32_t i = 0; i < ARRAY_SIZE(exchanges); i++)
		exchange_succeeds(exchanges[i]);
	world_assert_idle();
}

static void a_message_is_handed_to_the_worker_that_has_its_entry(void **state)
{
	struct node *a = PLAIN_NODE(1);
	struct node *b = START_NODE(2, .opts.workers = WORLD_WORKERS);

	(void)state;
	for (uint32_t form = 0; form < 8 * WORLD_WORKERS; form++)
		exchange_succeeds(EXCHANGE(a, b, .length = form & 1 ? SHORT : LONG,
		                           .is_get = form & 2, .unique_bits = form & 4,
		                           .entry_worker = form / 8));
	assert_true(node_stats(b).handed_over >= 8 * (WORLD_WORKERS - 1));
	assert_int_equal(node_stats(b).connections, 1);
	world_assert_idle();
}

static void a_lazy_put_finds_an_entry_posted_later_on_any_worker(void **state)
{
	struct node *a = PLAIN_NODE(1);
	struct node *b = START_NODE(2, .opts.workers = WORLD_WORKERS);

	(void)state;
	assert_int_equal(weft_portal_set_lazy(b->engine, PORTAL, 1), 0);
	for (uint32_t form = 0; form < 40 * WORLD_WORKERS; form++) {
		struct exchange exchange =
			EXCHANGE(a, b, .length = form & 4 ? SHORT : 5000, .unique_bits = form & 8,
		                 .entry_worker = form % WORLD_WORKERS, .no_entry = true);

		/*
		 * Post the entry at varying points while the PUT is passed from worker to worker.
		 */
		for (uint32_t steps = form / 16 * 2; steps; steps--)
			world_step(5 * NS_PER_US);
		exchange_post(&exchange);
		exchange_succeeds(exchange);
	}
	world_assert_idle();
}

static void every_worker_sends_and_connections_spread_over_workers(void **state)
{
	struct node *a = START_NODE(1, .opts.workers = WORLD_WORKERS);
	struct node *b = START_NODE(2, .opts.workers = WORLD_WORKERS);
	struct exchange exchanges[4 * WORLD_WORKERS * WORLD_WORKERS];

	(void)state;
	for (uint32_t i = 0; i < ARRAY_SIZE(exchanges); i++)
		exchanges[i] = EXCHANGE(a, b, .op_worker = i % WORLD_WORKERS,
		                        .entry_worker = i / WORLD_WORKERS % WORLD_WORKERS,
		                        .length = i & 16 ? SHORT : LONG, .is_get = i & 32);
	for (uint32_t i = 0; i < ARRAY_SIZE(exchanges); i++)
		exchange_succeeds(exchanges[i]);
	for (uint32_t i = 0; i < WORLD_WORKERS; i++)
		assert_int_equal(worker_stats(b, i).connections, 1);
	world_assert_idle();
}

int main(void)
{
	const struct CMUnitTest transfers[] = {
		SCENARIO(every_length_and_layout_arrives_exactly),
		SCENARIO(every_length_around_the_eager_limit_arrives),
		SCENARIO(a_transfer_above_one_message_goes_in_pieces),
		SCENARIO(a_truncated_transfer_moves_only_what_fits),
		SCENARIO(a_short_put_is_one_message_and_exposes_nothing),
		SCENARIO(a_long_put_is_read_in_place_or_else_written),
		SCENARIO(what_matches_nothing_is_dropped_and_the_connection_lives),
		SCENARIO(scattered_sinks_take_turns_with_a_small_pool),
		SCENARIO(both_sides_saturate_each_other_without_deadlock),
		SCENARIO(puts_waiting_on_a_lazy_portal_hold_their_credits),
		SCENARIO(a_message_is_handed_to_the_worker_that_has_its_entry),
		SCENARIO(a_lazy_put_finds_an_entry_posted_later_on_any_worker),
		SCENARIO(every_worker_sends_and_connections_spread_over_workers),
	};
	int failures = 0;

	RUN_SCENARIOS(transfers, ON_ALL, failures);
	return failures != 0;
}
