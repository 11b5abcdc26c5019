/* Tests of lazy portals, on which an unmatched PUT waits for an entry. */
#include "support/buffers.h"
#include "support/routes.h"

#define ONCE (WEFT_ENTRY_PUT | WEFT_ENTRY_GET | WEFT_ENTRY_AUTO_UNLINK)

static const uint32_t lengths[] = {8, 3000, 300 * KIB};

static uint32_t waiting(const struct route *route)
{
	return stats_of(route->to->worker).waiting_puts;
}

static struct work *put_early(const struct route *route, uint32_t length, uint64_t bits)
{
	const uint32_t before = waiting(route);
	struct work *work =
		put(route->from->worker,
	            (struct weft_op){.flags = WEFT_OP_ACK,
	                             .target = route->target,
	                             .match_bits = bits,
	                             .addr = pattern_fill(plain(length), length, (uint32_t)bits),
	                             .length = length});

	AWAIT(waiting(route) == before + 1);
	return work;
}

static void a_put_waits_for_its_entry(void **state)
{
	const struct route *route = *state;
	struct work *puts[COUNT_OF(lengths)];

	assert_int_equal(weft_portal_set_lazy(route->to->engine, 0, 1), 0);
	for (uint32_t i = 0; i < COUNT_OF(lengths); i++)
		puts[i] = put_early(route, lengths[i], i);
	/*
	 * Send enough to wrap the receive ring, so that a waiting PUT that still points into it is
	 * overwritten.
	 */
	for (uint32_t i = 0; i < 5000; i++)
		round_trip(route->from->worker, route->to);
	for (uint32_t i = COUNT_OF(lengths); i-- > 0;) {
		const struct weft_entry entry = {.flags = ONCE,
		                                 .threshold = 1,
		                                 .match_bits = i,
		                                 .addr = plain(lengths[i]),
		                                 .length = lengths[i]};

		assert_false(puts[i]->ended);
		ASSERT_ENDS(post(route->to->worker, entry), 0);
		assert_true(pattern_holds(entry.addr, lengths[i], i));
		assert_int_equal(ASSERT_ENDS(puts[i], 0)->last.length, lengths[i]);
		assert_int_equal(waiting(route), i);
	}
}

static void waiting_puts_land_in_order_and_hold_back_their_sender(void **state)
{
	enum {
		PUTS = 1000
	};
	const struct route *route = *state;
	uint64_t *numbers =
		pattern_fill(plain(PUTS * sizeof(uint64_t)), PUTS * sizeof(uint64_t), 1);
	const struct weft_entry entry = {.flags = ONCE,
	                                 .threshold = PUTS,
	                                 .addr = plain(PUTS * sizeof(uint64_t)),
	                                 .length = PUTS * sizeof(uint64_t)};

	assert_int_equal(weft_portal_set_lazy(route->to->engine, 0, 1), 0);
	for (uint32_t i = 0; i < PUTS; i++)
		put(route->from->worker,
		    (struct weft_op){.target = route->target, .addr = &numbers[i], .length = 8});
	AWAIT(waiting(route) > 0);
	poll_for(20);
	assert_in_range(waiting(route), 1, 255);
	assert_true(stats_of(route->from->worker).credit_stalls > 0);
	ASSERT_ENDS(post(route->to->worker, entry), 0);
	assert_true(pattern_holds(entry.addr, entry.length, 1));
}

static void a_get_never_waits(void **state)
{
	const struct route *route = *state;

	assert_int_equal(weft_portal_set_lazy(route->to->engine, 0, 1), 0);
	get(route->from->worker, (struct weft_op){.target = route->target});
	AWAIT(stats_of(route->to->worker).dropped == 1);
	assert_int_equal(waiting(route), 0);
}

static void clearing_the_lazy_flag_drops_waiting_puts(void **state)
{
	const struct route *route = *state;
	const struct work *entry;

	assert_int_equal(weft_portal_set_lazy(route->to->engine, WEFT_PORTALS, 1), -EINVAL);
	assert_int_equal(weft_portal_set_lazy(route->to->engine, 0, 1), 0);
	for (uint32_t i = 0; i < COUNT_OF(lengths); i++)
		put_early(route, lengths[i], 0);
	assert_int_equal(weft_portal_set_lazy(route->to->engine, 0, 0), 0);
	AWAIT(waiting(route) == 0);
	assert_int_equal(stats_of(route->to->worker).dropped, COUNT_OF(lengths));
	entry = post(route->to->worker, (struct weft_entry){.flags = ONCE | WEFT_ENTRY_TRUNCATE});
	round_trip(route->from->worker, route->to);
	assert_int_equal(entry->events, 0);
}

static void a_long_put_that_was_cancelled_while_waiting_is_not_delivered(void **state)
{
	const struct route *route = *state;
	const struct work *entry;
	struct work *work;

	assert_int_equal(weft_portal_set_lazy(route->to->engine, 0, 1), 0);
	work = put_early(route, MIB, 0);
	assert_int_equal(cancel(work), 0);
	ASSERT_ENDS(work, -ECANCELED);
	entry = post(route->to->worker,
	             (struct weft_entry){.flags = ONCE, .addr = plain(MIB), .length = MIB});
	AWAIT(waiting(route) == 0);
	round_trip(route->from->worker, route->to);
	poll_for(10);
	assert_int_equal(entry->successes, 0);
}

/* A short PUT has arrived completely, and may have been reported as sent, so it must be kept. */
static void only_whole_puts_outlive_their_sender(void **state)
{
	const struct route *route = *state;
	const struct weft_entry entry = {.flags = ONCE, .addr = plain(MIB), .length = MIB};
	const struct work *posted;

	assert_int_equal(weft_portal_set_lazy(route->to->engine, 0, 1), 0);
	put_early(route, MIB, 0);
	put_early(route, 8, 0);
	node_stop(route->from, 0);
	AWAIT(waiting(route) == 1);
	posted = post(route->to->worker, entry);
	AWAIT(posted->successes == 1 && stats_of(route->to->worker).connections == 0);
	assert_int_equal(posted->bytes, 8);
	assert_true(pattern_holds(entry.addr, 8, 0));
}

static void a_waiting_put_outlives_its_sender_by_the_operation_timeout(void **state)
{
	const struct route route = {node_start(1, NULL),
	                            node_start(2, &(struct weft_engine_opts){.op_timeout_ms = 50}),
	                            shm_process(2)};
	uint64_t stopped_ns;

	(void)state;
	assert_int_equal(weft_portal_set_lazy(route.to->engine, 0, 1), 0);
	put_early(&route, 8, 0);
	stopped_ns = now_ns();
	node_stop(route.from, 0);
	AWAIT(waiting(&route) == 0);
	assert_true(now_ns() - stopped_ns >= 45 * MS);
	AWAIT(stats_of(route.to->worker).connections == 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		ROUTE_TESTS(a_put_waits_for_its_entry),
		ROUTE_TESTS(waiting_puts_land_in_order_and_hold_back_their_sender),
		ROUTE_TESTS(a_get_never_waits),
		ROUTE_TESTS(clearing_the_lazy_flag_drops_waiting_puts),
		ROUTE_TESTS(a_long_put_that_was_cancelled_while_waiting_is_not_delivered),
		SHM_TEST(only_whole_puts_outlive_their_sender),
		RIG_TEST(a_waiting_put_outlives_its_sender_by_the_operation_timeout),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
