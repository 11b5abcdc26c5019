/*
 * Contract 1: accepted work gets exactly one final event, and refused work gets none.
 * Contract 2: every operation has a deadline and can be cancelled, and says whether it was sent.
 */
#include "support/child.h"
#include "support/routes.h"
#include "support/stress.h"

#define DEADLINE_MS 30U

static const uint32_t lengths[] = {8, 3000, 300 * KIB, 6 * MIB};

static void all_work_ends_once_under_stress(void **state)
{
	static const struct stress_plan plans[] = {
		{.successes = 2000},
		{.successes = 500, .resets = true, .opts = {.workers = 2}},
		{.successes = 500,
	         .opts = {.workers = 3, .queue_depth = 2, .max_ops = 4, .max_peer_ops = 2}},
	};

	(void)state;
	for (uint32_t i = 0; i < COUNT_OF(plans); i++)
		stress_run(&plans[i]);
}

static void back_pressure_is_a_refusal_and_a_dead_peer_is_an_event(void **state)
{
	struct node *node = node_start(1, &(struct weft_engine_opts){.max_peer_ops = 2});
	struct child *child = child_start(2);
	const struct weft_op op = op_to(child->self, 0, NULL, 0);
	struct work *works[3];

	(void)state;
	child_exchange(node->worker, child, 8);
	child_freeze(child);
	for (uint32_t i = 0; i < 3; i++)
		assert_int_equal(try_op(node->worker, true, op, &works[i]), i < 2 ? 0 : -EAGAIN);
	poll_for(5);
	child_kill(child);
	ASSERT_ENDS(works[0], -ECONNRESET);
	ASSERT_ENDS(works[1], -ECONNRESET);
	assert_int_equal(ASSERT_ENDS(put(node->worker, op), -EHOSTUNREACH)->last.delivery,
	                 WEFT_NEVER_SENT);
	assert_int_equal(works[2]->events, 0);
}

static void destroying_ends_work_in_every_state(void **state)
{
	struct node *node = node_start(1, &(struct weft_engine_opts){.queue_depth = 2});
	struct node *connected = node_start(2, NULL);
	struct node *silent = node_start(3, NULL);
	struct work *works[4 * COUNT_OF(lengths) + 1];
	uint8_t *memory = plain(6 * MIB);

	(void)state;
	round_trip(node->worker, connected);
	connected->frozen = silent->frozen = ALL_WORKERS;
	works[0] = post_window(node->worker, 0, NULL, 0);
	for (uint32_t i = 1; i < COUNT_OF(works); i++)
		works[i] = start_op(
			node->worker, i & 1,
			op_to((i & 2 ? connected : silent)->self, 0, memory, lengths[(i - 1) / 4]));
	poll_for(5);
	node_stop(node, 0);
	for (uint32_t i = 0; i < COUNT_OF(works); i++) {
		assert_true(works[i]->ended);
		assert_int_equal(works[i]->last.status, -ESHUTDOWN);
	}
}

/* End a PUT and a GET of each length early, once by a deadline and once by a cancel. */
static void end_each_early(const struct route *route, enum weft_delivery delivery)
{
	uint8_t *memory = plain(6 * MIB);

	for (uint32_t i = 0; i < 4 * COUNT_OF(lengths); i++) {
		const bool by_deadline = i & 2;
		const uint64_t start_ns = now_ns();
		struct weft_op op = op_to(route->target, 0, memory, lengths[i / 4]);
		struct work *work;

		op.timeout_ms = by_deadline ? DEADLINE_MS : 0;
		work = start_op(route->from->worker, i & 1, op);
		if (!by_deadline) {
			poll_for(1);
			assert_int_equal(cancel(work), 0);
			assert_false(work->ended);
		}
		ASSERT_ENDS(work, by_deadline ? -ETIMEDOUT : -ECANCELED);
		/* Allow 1 ms, because the deadline is computed from the worker's cached clock. */
		assert_true(!by_deadline || now_ns() - start_ns >= (DEADLINE_MS - 1) * MS);
		assert_int_equal(work->last.delivery, delivery);
		assert_int_equal(work->last.length, 0);
		assert_int_equal(cancel(work), -ENOENT);
	}
	assert_int_equal(stats_of(route->from->worker).timeouts, 2 * COUNT_OF(lengths));
}

static void assert_none_arrives(const struct route *route)
{
	const struct work *entry = post_window(route->to->worker, 0, plain(6 * MIB), 6 * MIB);

	route->to->frozen = 0;
	round_trip(route->from->worker, route->to);
	poll_for(5);
	assert_int_equal(entry->events, 0);
}

static void what_ends_while_connecting_was_never_sent(void **state)
{
	const struct route *route = *state;

	route->to->frozen = ALL_WORKERS;
	end_each_early(route, WEFT_NEVER_SENT);
	assert_none_arrives(route);
}

static void what_ends_without_a_credit_was_never_sent(void **state)
{
	const struct route *route = *state;

	round_trip(route->from->worker, route->to);
	route->to->frozen = ALL_WORKERS;
	while (stats_of(route->from->worker).credit_stalls < 2)
		put(route->from->worker, (struct weft_op){.target = route->target, .portal = 1});
	end_each_early(route, WEFT_NEVER_SENT);
	assert_none_arrives(route);
}

static void what_ends_unanswered_may_have_been_delivered(void **state)
{
	const struct route *route = *state;

	round_trip(route->from->worker, route->to);
	route->to->frozen = ALL_WORKERS;
	end_each_early(route, WEFT_MAYBE_DELIVERED);
	/* Late answers are dropped, and must not cost the peer its connection. */
	post_window(route->to->worker, 0, plain(6 * MIB), 6 * MIB);
	route->to->frozen = 0;
	AWAIT(stats_of(route->from->worker).dropped >= 4);
	round_trip(route->from->worker, route->to);
	assert_string_equal(route->from->history, "U");
}

static void the_engine_gives_a_deadline_to_an_operation_without_one(void **state)
{
	struct node *node = node_start(1, &(struct weft_engine_opts){.op_timeout_ms = DEADLINE_MS});

	(void)state;
	ASSERT_ENDS(put(node->worker, op_to(node->self, 0, NULL, 0)), -ETIMEDOUT);
}

static void a_cancel_that_comes_too_late_changes_nothing(void **state)
{
	const struct route *route = *state;
	struct work *work;
	struct work *next;

	post_window(route->to->worker, 0, NULL, 0);
	ASSERT_ENDS(put(route->from->worker, op_to(route->target, 0, NULL, 0)), 0);
	work = put(route->from->worker, (struct weft_op){.target = route->target});
	assert_int_equal(cancel(work), 0);
	assert_int_equal(cancel(work), 0);
	ASSERT_ENDS(work, 0);
	next = put(route->from->worker, op_to(route->target, 0, NULL, 0));
	assert_int_equal(cancel(work), -ENOENT);
	ASSERT_ENDS(next, 0);
}

static void an_entry_ends_once_by_its_deadline_or_an_unlink(void **state)
{
	struct node *node = node_start(1, NULL);
	const uint64_t start_ns = now_ns();
	struct work *timed = post(node->worker, (struct weft_entry){.flags = WEFT_ENTRY_PUT,
	                                                            .timeout_ms = DEADLINE_MS});
	struct work *unlinked =
		post(node->worker, (struct weft_entry){.flags = WEFT_ENTRY_PUT, .timeout_ms = 1});
	const struct work *next;

	(void)state;
	assert_int_equal(unlink_entry(unlinked), 0);
	assert_int_equal(unlink_entry(unlinked), 0);
	ASSERT_ENDS(unlinked, -ECANCELED);
	assert_int_equal(ASSERT_ENDS(timed, -ETIMEDOUT)->last.type, WEFT_EVENT_UNLINKED);
	assert_true(now_ns() - start_ns >= (DEADLINE_MS - 1) * MS);
	next = post_window(node->worker, 0, NULL, 0);
	assert_int_equal(unlink_entry(timed), -ENOENT);
	assert_int_equal(unlink_entry(unlinked), -ENOENT);
	poll_for(5);
	assert_false(next->ended);
}

static void a_sender_that_stalls_cannot_hold_an_entry_for_good(void **state)
{
	struct node *from = node_start(1, NULL);
	struct node *to = node_start(2, &(struct weft_engine_opts){.op_timeout_ms = DEADLINE_MS});
	struct work *entry;

	(void)state;
	round_trip(from->worker, to);
	entry = post(to->worker,
	             (struct weft_entry){.flags = WEFT_ENTRY_PUT | WEFT_ENTRY_AUTO_UNLINK,
	                                 .threshold = 1,
	                                 .addr = plain(MIB),
	                                 .length = MIB});
	put(from->worker, op_to(to->self, 0, plain(MIB), MIB));
	weft_flush(from->worker);
	from->frozen = ALL_WORKERS;
	assert_int_equal(ASSERT_ENDS(entry, -ETIMEDOUT)->last.type, WEFT_EVENT_PUT_RECEIVED);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(all_work_ends_once_under_stress),
		RIG_TEST(back_pressure_is_a_refusal_and_a_dead_peer_is_an_event),
		RIG_TEST(destroying_ends_work_in_every_state),
		SHM_TEST(what_ends_while_connecting_was_never_sent),
		SHM_TEST(what_ends_without_a_credit_was_never_sent),
		SHM_TEST(what_ends_unanswered_may_have_been_delivered),
		RIG_TEST(the_engine_gives_a_deadline_to_an_operation_without_one),
		ROUTE_TESTS(a_cancel_that_comes_too_late_changes_nothing),
		RIG_TEST(an_entry_ends_once_by_its_deadline_or_an_unlink),
		RIG_TEST(a_sender_that_stalls_cannot_hold_an_entry_for_good),
	};

	child_main(argc, argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
