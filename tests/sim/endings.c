/* Deadlines, cancels and broken connections: after the final event, the memory is the caller's. */
#include "tests/sim/scenario.h"

#define LAST_STEP 60U /* most transfers have completed after this many steps */
#define STEP_NS   (4 * NS_PER_US)
/* An aborted transfer whose memory is exposed waits this long for a silent peer. */
#define SILENCE_MS (WORLD_TIMEOUT_MS / 5)

static void check_and_overwrite(struct job *job, const struct weft_event *event)
{
	const struct exchange *exchange = job->arg;
	const bool is_sink =
		event->type == WEFT_EVENT_GET_DONE || event->type == WEFT_EVENT_PUT_RECEIVED;

	if (is_sink && event->status == 0)
		assert_true(pattern_holds(job->memory.span, exchange->tag, 0));
	if (job->ended)
		pattern_fill(job->memory.span, CANARY, 0);
}

typedef void interruption_fn(const struct exchange *exchange);

static void interrupt_once(struct node *a, struct node *b, struct shape shape, uint32_t steps_first,
                           interruption_fn *interrupt)
{
	struct exchange exchange;

	warm_up(a, b);
	exchange = exchange_start(a, b, shape);
	exchange.op->on_event = exchange.entry->on_event = check_and_overwrite;
	exchange.op->arg = exchange.entry->arg = &exchange;
	while (steps_first--)
		world_step(STEP_NS);
	interrupt(&exchange);
	UNTIL(exchange.op->ended);
	world_settle();
	job_unlink(exchange.entry);
	UNTIL(exchange.entry->ended);
	world_pass_ms(20);
	assert_true(pattern_holds(exchange.op->memory.span, CANARY, 0));
	assert_true(pattern_holds(exchange.entry->memory.span, CANARY, 0));
	if (exchange.op->last.delivery == WEFT_NEVER_SENT)
		assert_int_equal(exchange.entry->successes + exchange.entry->failures, 0);
	assert_int_equal(exchange.op->successes, exchange.op->last.delivery == WEFT_DELIVERED);
	if (exchange.op->successes && !shape.is_get)
		assert_int_equal(exchange.entry->successes, 1);
}

static void interrupt_at_every_step(interruption_fn *interrupt, bool keeps_connection)
{
	struct node *a = PLAIN_NODE(1);
	struct node *b = START_NODE(2, .opts.workers = 2);

	sim_tuning(world.fabric)->unreadable_percent = 50;
	for (uint32_t steps = 0; steps < LAST_STEP; steps++)
		for (uint32_t form = 0; form < 2; form++)
			interrupt_once(a, b,
			               (struct shape){.length = 9000,
			                              .is_get = form,
			                              .op_fragments = steps % 3 == 0 ? 4 : 0,
			                              .entry_fragments = steps % 5 == 0 ? 4 : 0,
			                              .entry_worker = steps % 2,
			                              .timeout_ms = 50},
			               steps, interrupt);
	if (keeps_connection)
		assert_int_equal(node_stats(a).connect_attempts, 1);
	world_assert_idle();
}

/*
 * Freeze the peer, call @p end (or wait for the deadline), and assert that the job ends without the
 * peer.
 */
static void end_while_frozen(const struct job *job, struct node *peer,
                             void (*end)(const struct job *))
{
	const uint64_t since_ns = world_now();

	peer->frozen = true;
	sim_hold(world.fabric, peer->self.nid, sim_chance(&world.random, 50) ? SIM_HOLD_WIRE : 0);
	if (end)
		end(job);
	UNTIL(job->ended);
	assert_true(world_now() - since_ns <
	            ((end ? 20 : 100) + (world.driver->caps.aborts ? 0 : 2 * SILENCE_MS)) *
	                    NS_PER_MS);
	peer->frozen = false;
	sim_hold(world.fabric, peer->self.nid, 0);
}

static void cancel(const struct exchange *exchange)
{
	end_while_frozen(exchange->op, exchange->target, job_cancel);
}

static void unlink_entry(const struct exchange *exchange)
{
	end_while_frozen(exchange->entry, exchange->op->node, job_unlink);
}

static void await_deadline(const struct exchange *exchange)
{
	end_while_frozen(exchange->op, exchange->target, NULL);
	assert_true(exchange->op->successes || exchange->op->last.status == -ETIMEDOUT);
}

/* End one side of the exchange while its peer runs, with more transfers in each direction. */
static void end_among_others(const struct exchange *exchange, const struct job *job,
                             void (*end)(const struct job *))
{
	const struct exchange others[] = {
		EXCHANGE(exchange->op->node, exchange->target, .length = 9000),
		EXCHANGE(exchange->op->node, exchange->target, .length = 9000, .is_get = true)};

	end(job);
	for (uint32_t i = 0; i < ARRAY_SIZE(others); i++)
		exchange_succeeds(others[i]);
}

static void cancel_among_others(const struct exchange *exchange)
{
	end_among_others(exchange, exchange->op, job_cancel);
}

static void unlink_among_others(const struct exchange *exchange)
{
	end_among_others(exchange, exchange->entry, job_unlink);
}

static void break_connection(const struct exchange *exchange)
{
	assert_int_equal(sim_break(world.fabric, exchange->target->self.nid, 100), 1);
	UNTIL(exchange->op->ended);
	assert_true(exchange->op->successes || exchange->op->last.status == -ECONNRESET);
}

static void a_cancel_at_any_step_returns_the_memory(void **state)
{
	(void)state;
	interrupt_at_every_step(cancel, world.driver->caps.aborts);
}

static void an_unlink_at_any_step_returns_the_memory(void **state)
{
	(void)state;
	interrupt_at_every_step(unlink_entry, world.driver->caps.aborts);
}

static void a_cancel_at_any_step_spares_the_other_operations(void **state)
{
	(void)state;
	interrupt_at_every_step(cancel_among_others, true);
}

static void an_unlink_at_any_step_spares_the_other_operations(void **state)
{
	(void)state;
	interrupt_at_every_step(unlink_among_others, true);
}

static void a_deadline_at_any_step_returns_the_memory(void **state)
{
	(void)state;
	interrupt_at_every_step(await_deadline, world.driver->caps.aborts);
}

static void a_break_at_any_step_returns_the_memory(void **state)
{
	(void)state;
	interrupt_at_every_step(break_connection, false);
}

static void each_deadline_fires_at_its_own_time(void **state)
{
	static const uint32_t timeouts_ms[] = {300, 7, 2500, 64, 65, 1};
	struct node *a = PLAIN_NODE(1);
	struct node *b = PLAIN_NODE(2);
	struct exchange exchanges[ARRAY_SIZE(timeouts_ms)];
	uint64_t start_ns;

	(void)state;
	warm_up(a, b);
	start_ns = world_now();
	for (size_t i = 0; i < ARRAY_SIZE(exchanges); i++)
		exchanges[i] = EXCHANGE(a, b, .length = SHORT, .no_entry = true,
		                        .timeout_ms = timeouts_ms[i]);
	world_pass_ms(3000);
	for (size_t i = 0; i < ARRAY_SIZE(exchanges); i++) {
		exchange_fails(exchanges[i], -ETIMEDOUT, WEFT_MAYBE_DELIVERED);
		assert_in_range(exchanges[i].op->ended_ns - start_ns, timeouts_ms[i] * NS_PER_MS,
		                (timeouts_ms[i] + 4) * NS_PER_MS);
	}
	assert_int_equal(node_stats(a).timeouts, ARRAY_SIZE(exchanges));
}

static void what_ends_in_the_queue_was_never_sent_and_disturbs_nothing(void **state)
{
	struct node *a = PLAIN_NODE(1);
	struct node *b = PLAIN_NODE(2);
	struct exchange ahead[20];
	struct exchange late;
	struct exchange cancelled;

	(void)state;
	warm_up(a, b);
	b->frozen = true;
	for (size_t i = 0; i < ARRAY_SIZE(ahead); i++)
		ahead[i] = EXCHANGE(a, b, .length = SHORT);
	late = EXCHANGE(a, b, .length = LONG, .timeout_ms = 5);
	cancelled = EXCHANGE(a, b, .length = LONG, .is_get = true);
	world_settle();
	job_cancel(cancelled.op);
	exchange_fails(cancelled, -ECANCELED, WEFT_NEVER_SENT);
	exchange_fails(late, -ETIMEDOUT, WEFT_NEVER_SENT);
	b->frozen = false;
	for (size_t i = 0; i < ARRAY_SIZE(ahead); i++)
		exchange_succeeds(ahead[i]);
	world_settle();
	assert_false(late.entry->ended || cancelled.entry->ended);
}

static void a_late_answer_does_not_end_the_next_operation(void **state)
{
	struct node *a = START_NODE(1, .opts.max_ops = 1);
	struct node *b = PLAIN_NODE(2);
	struct exchange first;
	struct exchange next;

	(void)state;
	for (uint32_t is_get = 0; is_get < 2; is_get++) {
		b->frozen = false;
		warm_up(a, b);
		b->frozen = true;
		first = EXCHANGE(a, b, .length = SHORT, .is_get = is_get, .timeout_ms = 5);
		exchange_fails(first, -ETIMEDOUT, WEFT_MAYBE_DELIVERED);
		next = EXCHANGE(a, b, .length = SHORT, .is_get = is_get, .no_entry = true,
		                .timeout_ms = 100);
		b->frozen = false;
		exchange_fails(next, -ETIMEDOUT, WEFT_MAYBE_DELIVERED);
		assert_int_equal(first.entry->successes, 1);
		assert_true(!is_get || pattern_holds(next.op->memory.span, BLANK, 0));
	}
	assert_int_equal(node_stats(a).dropped, 2);
	assert_int_equal(node_stats(a).connect_attempts, 1);
}

/* A long GET, whose sink the frozen target has the key to, and a neighbour on its connection. */
struct stuck {
	struct node *target;
	struct exchange get;
	struct exchange neighbour;
};

static struct stuck cancel_toward_a_frozen_peer(uint32_t bounce_percent)
{
	struct node *a = PLAIN_NODE(1);
	struct stuck stuck = {.target = PLAIN_NODE(2)};

	sim_tuning(world.fabric)->bounce_percent = bounce_percent;
	warm_up(a, stuck.target);
	stuck.target->frozen = true;
	stuck.get = EXCHANGE(a, stuck.target, .length = LONG, .is_get = true);
	stuck.neighbour = EXCHANGE(a, stuck.target, .length = SHORT);
	world_settle();
	job_cancel(stuck.get.op);
	world_settle();
	return stuck;
}

static void a_bounced_sink_is_returned_at_once_though_its_peer_is_frozen(void **state)
{
	const struct stuck stuck = cancel_toward_a_frozen_peer(100);

	(void)state;
	assert_true(stuck.get.op->ended);
	world_pass_ms(2 * SILENCE_MS);
	stuck.target->frozen = false;
	exchange_succeeds(stuck.neighbour);
	UNTIL(stuck.get.entry->ended);
	world_assert_idle();
	assert_true(pattern_holds(stuck.get.op->memory.span, BLANK, 0));
}

static void a_peer_that_never_answers_for_a_bounced_sink_times_out(void **state)
{
	const struct stuck stuck = cancel_toward_a_frozen_peer(100);

	(void)state;
	UNTIL(node_counters(stuck.get.op->node)->windows == 0);
	if (!world.driver->caps.aborts)
		exchange_fails(stuck.neighbour, -EHOSTDOWN, WEFT_MAYBE_DELIVERED);
}

static void an_exposed_sink_waits_for_a_peer_that_is_slow(void **state)
{
	const struct stuck stuck = cancel_toward_a_frozen_peer(0);

	(void)state;
	world_pass_ms(SILENCE_MS / 2);
	assert_int_equal(stuck.get.op->ended, world.driver->caps.aborts);
	stuck.target->frozen = false;
	exchange_fails(stuck.get, -ECANCELED, WEFT_MAYBE_DELIVERED);
	exchange_succeeds(stuck.neighbour);
}

static void an_exposed_sink_costs_the_connection_if_its_peer_stays_frozen(void **state)
{
	const struct stuck stuck = cancel_toward_a_frozen_peer(0);

	(void)state;
	world_pass_ms(SILENCE_MS + 20);
	assert_true(stuck.get.op->ended);
	exchange_fails(stuck.get, -ECANCELED, WEFT_MAYBE_DELIVERED);
	stuck.target->frozen = false;
	if (world.driver->caps.aborts)
		exchange_succeeds(stuck.neighbour);
	else
		exchange_fails(stuck.neighbour, -ECONNABORTED, WEFT_MAYBE_DELIVERED);
	world_pass_ms(20);
	assert_true(pattern_holds(stuck.get.op->memory.span, BLANK, 0));
}

static void a_graceful_stop_finishes_what_is_in_flight(void **state)
{
	struct node *a = PLAIN_NODE(1);
	struct node *b = PLAIN_NODE(2);
	struct exchange exchanges[20];
	struct exchange unmatched;

	(void)state;
	for (uint32_t i = 0; i < ARRAY_SIZE(exchanges); i++)
		exchanges[i] = EXCHANGE(a, b, .length = i % 2 ? SHORT : LONG, .is_get = i % 3 == 0,
		                        .no_ack = i % 3 == 1);
	unmatched = EXCHANGE(a, b, .length = SHORT, .no_entry = true);
	node_stop(a, 200);
	for (uint32_t i = 0; i < ARRAY_SIZE(exchanges); i++)
		exchange_succeeds(exchanges[i]);
	exchange_fails(unmatched, -ESHUTDOWN, WEFT_MAYBE_DELIVERED);
}

static void an_exit_at_any_step_is_told_from_a_crash(void **state)
{
	struct node *a = PLAIN_NODE(1);

	(void)state;
	for (uint32_t delay = 0; delay < LAST_STEP; delay += 3) {
		struct node *b = PLAIN_NODE(2);
		const bool crashes = delay % 5 == 0;
		const int expected = crashes ? -ECONNRESET : -ENOTCONN;
		struct exchange unmatched;

		warm_up(b, a);
		unmatched = EXCHANGE(a, b, .length = SHORT, .no_entry = true);
		world_settle();
		(void)EXCHANGE(b, a, .length = LONG, .is_get = delay % 2);
		for (uint32_t i = 0; i < delay; i++)
			world_step(STEP_NS);
		if (crashes)
			node_kill(b);
		else
			node_stop(b, 0);
		exchange_fails(unmatched, expected, WEFT_MAYBE_DELIVERED);
		UNTIL(!node_sees_up(a, b->self.nid));
		assert_int_equal(a->last[WEFT_EVENT_PEER_DOWN].status, expected);
	}
	assert_int_equal(node_stats(a).protocol_errors, 0);
}

static void an_exit_does_not_wait_long_for_a_goodbye_that_cannot_be_sent(void **state)
{
	struct node *a = PLAIN_NODE(1);
	struct node *b = PLAIN_NODE(2);
	uint64_t since_ns;

	(void)state;
	warm_up(a, b);
	sim_hold(world.fabric, b->self.nid, SIM_HOLD_WIRE);
	since_ns = world_now();
	node_stop(a, 0);
	assert_true(world_now() - since_ns < 500 * NS_PER_MS);
}

int main(void)
{
	const struct CMUnitTest endings[] = {
		SCENARIO(a_cancel_at_any_step_returns_the_memory),
		SCENARIO(an_unlink_at_any_step_returns_the_memory),
		SCENARIO(a_deadline_at_any_step_returns_the_memory),
		SCENARIO(a_break_at_any_step_returns_the_memory),
		SCENARIO(each_deadline_fires_at_its_own_time),
		SCENARIO(what_ends_in_the_queue_was_never_sent_and_disturbs_nothing),
		SCENARIO(a_late_answer_does_not_end_the_next_operation),
		SCENARIO(a_cancel_at_any_step_spares_the_other_operations),
		SCENARIO(an_unlink_at_any_step_spares_the_other_operations),
		SCENARIO(a_bounced_sink_is_returned_at_once_though_its_peer_is_frozen),
		SCENARIO(a_peer_that_never_answers_for_a_bounced_sink_times_out),
		SCENARIO(an_exposed_sink_waits_for_a_peer_that_is_slow),
		SCENARIO(an_exposed_sink_costs_the_connection_if_its_peer_stays_frozen),
		SCENARIO(a_graceful_stop_finishes_what_is_in_flight),
		SCENARIO(an_exit_at_any_step_is_told_from_a_crash),
		SCENARIO(an_exit_does_not_wait_long_for_a_goodbye_that_cannot_be_sent),
	};
	int failures = 0;

	RUN_SCENARIOS(endings, ON_ALL, failures);
	return failures != 0;
}
