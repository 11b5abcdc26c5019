/* Calls that end without a reply: who waits for them, who hears of them, and with which status. */
#include "engine/rpc/client.h"
#include "tests/sim/cells.h"

#define KEYED(cell) .conflicts = WEFT_CONFLICTS_KEY, .key = (cell)
#define UNORDERED   .conflicts = WEFT_CONFLICTS_NONE
#define FAIL_FAST   .flags = WEFT_CALL_FAIL_FAST

/* Wait until the service holds @p record, and then cancel it. */
static void abandon(struct weft_client *client, const struct record *record)
{
	const uint32_t held = fixture.held_count;

	fixture.holds = true;
	UNTIL(fixture.held_count > held);
	fixture.holds = false;
	assert_int_equal(weft_call_cancel(client, record->id), 0);
	assert_outcome(record, -ECANCELED, WEFT_MAYBE_DELIVERED, 0);
}

static void assert_ends_within_ms(const struct record *record, uint32_t ms, int status)
{
	world_pass_ms(ms);
	assert_int_equal(record->callbacks, 1);
	assert_int_equal(record->outcome.status, status);
}

static void only_conflicting_calls_wait_for_an_abandoned_one(void **state)
{
	const struct node *server = serving(START_NODE(1, .opts.workers = 2));
	struct weft_client *client = CLIENT(PLAIN_NODE(2), server->self.nid, .server_workers = 2);

	(void)state;
	abandon(client, CALL_AT(client, 1, KEYED(1), .reply_length = LONG));

	const struct record *same_key = CALL_AT(client, 1, KEYED(1));
	const struct record *with_all = CALL_AT(client, 2, .conflicts = WEFT_CONFLICTS_ALL);
	const struct record *impatient = CALL(client, KEYED(1), .timeout_ms = 50);

	succeeds(CALL_AT(client, 3, KEYED(3), .data_length = LONG));
	succeeds(CALL(client, UNORDERED));
	world_pass_ms(2000);
	assert_int_equal(same_key->runs + with_all->runs, 0);
	assert_outcome(impatient, -ETIMEDOUT, WEFT_NEVER_SENT, 0);
	assert_int_equal(impatient->outcome.cause, -EBUSY);
	release_all();
	assert_ends_within_ms(same_key, 20, 0);
	succeeds(with_all);

	abandon(client, CALL(client, UNORDERED));
	succeeds(CALL(client, .conflicts = WEFT_CONFLICTS_ALL));
	abandon(client, CALL(client, .conflicts = WEFT_CONFLICTS_ALL));
	same_key = CALL(client, KEYED(9));
	succeeds(CALL(client, UNORDERED));
	assert_int_equal(same_key->runs, 0);
	release_all();
	succeeds(same_key);
}

static void a_call_waits_from_the_moment_of_the_cancel(void **state)
{
	struct weft_client *client = PLAIN_CLIENT(2, serving(PLAIN_NODE(1))->self.nid);
	const struct record *old = CALL_AT(client, 0, KEYED(0));

	(void)state;
	fixture.holds = true;
	UNTIL(fixture.held_count);
	fixture.holds = false;
	assert_int_equal(weft_call_cancel(client, old->id), 0);

	const struct record *newer = CALL_AT(client, 0, KEYED(0));

	world_pass_ms(100);
	assert_int_equal(newer->runs, 0);
	release_all();
	succeeds(newer);
}

static void a_later_call_does_not_wait_for_calls_that_are_still_wanted(void **state)
{
	struct weft_client *client = PLAIN_CLIENT(2, serving(PLAIN_NODE(1))->self.nid);

	(void)state;
	fixture.holds = true;

	const struct record *slow = CALL(client, .reply_length = 8);

	UNTIL(fixture.held_count);
	abandon(client, CALL(client, .reply_length = 8));

	const struct record *later = CALL(client, .reply_length = 8);

	release(1);
	assert_ends_within_ms(later, 20, 0);
	release_all();
	succeeds(slow);
	assert_int_equal(client->channels->sessions, 1);
}

static void a_request_that_arrives_after_its_abandon_message_is_not_run(void **state)
{
	struct weft_client *client = PLAIN_CLIENT(2, serving(PLAIN_NODE(1))->self.nid);
	uint8_t *const epoch = client->channels->session + SESSION_AT_EPOCH;

	(void)state;
	abandon(client, CALL(client, UNORDERED));
	release_all();
	world_settle();
	/* This call looks as if it had been sent before the abandon message. */
	store_le32(epoch, 1);

	const struct record *late = CALL(client, .reply_length = 8);

	world_pass_ms(50);
	assert_int_equal(late->runs, 0);
	store_le32(epoch, 2);
	succeeds(late);
}

static void the_service_sees_the_deadline_and_hears_when_the_caller_gives_up(void **state)
{
	struct weft_client *client = PLAIN_CLIENT(2, serving(PLAIN_NODE(1))->self.nid);

	(void)state;
	succeeds(CALL(client, UNORDERED));
	fixture.holds = true;

	const uint64_t deadline_ns = world_now() + 300 * NS_PER_MS;
	const struct record *late = CALL(client, UNORDERED, .timeout_ms = 300);

	UNTIL(fixture.held_count);
	assert_in_range(fixture.held[0]->request->deadline_ns, deadline_ns,
	                deadline_ns + 10 * NS_PER_MS);
	assert_false(fixture.held[0]->request->abandoned);
	assert_outcome(late, -ETIMEDOUT, WEFT_MAYBE_DELIVERED, 0);
	assert_int_equal(late->outcome.cause, 0);
	UNTIL(fixture.abandons == 1);
	(void)CALL(client, UNORDERED);
	UNTIL(fixture.held_count == 2);
	weft_client_close(client);
	UNTIL(fixture.abandons == 2);
}

static void abandoned_calls_take_bounded_room_and_give_it_back(void **state)
{
	struct node *caller = PLAIN_NODE(2);
	struct weft_client *client = CLIENT(caller, serving(PLAIN_NODE(1))->self.nid, .depth = 100);

	(void)state;
	succeeds(CALL(client, UNORDERED));
	fixture.holds = true;
	for (uint32_t round = 0; round < 5; round++) {
		for (uint32_t i = 0; i < 100; i++)
			(void)CALL(client, UNORDERED, .timeout_ms = 300);
		UNTIL(!fixture.open);
	}
	assert_int_equal(fixture.held_count, WEFT_RPC_MAX_DEPTH);
	release_all();
	succeeds(CALL(client, UNORDERED));
	UNTIL(node_is_idle(caller) && !client->calls.in_use);
}

static void an_absent_server_is_reported_at_once_or_at_the_deadline(void **state)
{
	struct weft_client *client = PLAIN_CLIENT(2, world_nid(1));
	const struct record *patient = CALL(client, .timeout_ms = 900);

	(void)state;
	assert_ends_within_ms(CALL(client, FAIL_FAST), 50, -EHOSTUNREACH);
	assert_outcome(patient, -ETIMEDOUT, WEFT_NEVER_SENT, 0);
	assert_int_equal(patient->outcome.cause, -EHOSTUNREACH);
	serving(PLAIN_NODE(1));
	world_pass_ms(300);
	succeeds(CALL(client, FAIL_FAST));
}

static void a_crash_ends_the_calls_that_cannot_wait_for_a_restart(void **state)
{
	struct node *server = serving(PLAIN_NODE(1));
	struct weft_client *client = PLAIN_CLIENT(2, server->self.nid);

	(void)state;
	fixture.holds = true;

	const struct record *impatient =
		CALL(client, .flags = WEFT_CALL_FAIL_FAST | WEFT_CALL_RETRY);
	const struct record *only_once = CALL(client, .flags = 0);
	const struct record *patient = CALL(client, .flags = WEFT_CALL_RETRY);

	UNTIL(fixture.held_count == 3);
	sim_kill(world.fabric, server->self.nid);
	release_all();
	node_stop(server, 0);
	assert_ends_within_ms(impatient, 50, -ECONNRESET);
	assert_ends_within_ms(only_once, 0, -ECONNRESET);
	assert_int_equal(impatient->outcome.delivery, WEFT_MAYBE_DELIVERED);
	serving(node_restart(server));
	assert_outcome(patient, 0, WEFT_DELIVERED, 2);
}

static void a_call_does_not_fail_fast_for_what_happened_while_nobody_polled(void **state)
{
	struct node *server = serving(PLAIN_NODE(1));
	struct node *caller = START_NODE(2, .opts.peer_timeout_ms = 5000);
	struct weft_client *client = CLIENT(caller, server->self.nid, .patience_ms = 100);
	const struct record *record;

	(void)state;
	succeeds(CALL(client, UNORDERED));
	for (uint32_t restarts = 0; restarts < 2; restarts++) {
		server->frozen = !restarts;
		if (!restarts)
			assert_ends_within_ms(CALL(client, FAIL_FAST, UNORDERED), 120, -EHOSTDOWN);
		caller->unpolled = true;
		server->frozen = false;
		if (restarts)
			serving(node_restart(server));
		world_pass_ms(100);
		record = CALL(client, .flags = WEFT_CALL_FAIL_FAST | WEFT_CALL_RETRY, UNORDERED);
		caller->unpolled = false;
		succeeds(record);
	}
}

static void after_a_freeze_new_calls_do_not_wait_for_a_slow_one(void **state)
{
	struct node *server = serving(PLAIN_NODE(1));
	struct weft_client *client = CLIENT(PLAIN_NODE(2), server->self.nid, .patience_ms = 100);

	(void)state;
	fixture.holds = true;

	const struct record *slow = CALL(client, .reply_length = 8);

	UNTIL(fixture.held_count);
	fixture.holds = false;
	server->frozen = true;
	assert_ends_within_ms(CALL(client, FAIL_FAST, UNORDERED), 300, -EHOSTDOWN);
	server->frozen = false;
	assert_ends_within_ms(CALL(client, UNORDERED), 20, 0);
	world_pass_ms(500);
	release_all();
	succeeds(slow);
	assert_int_equal(client->channels->sessions, 1);
}

static void a_frozen_server_costs_the_patience_once(void **state)
{
	struct node *server = serving(START_NODE(1, .opts.peer_timeout_ms = 5000));
	struct weft_client *client = CLIENT(START_NODE(2, .opts.peer_timeout_ms = 5000),
	                                    server->self.nid, .patience_ms = 100);

	(void)state;
	succeeds(CALL(client, FAIL_FAST));
	server->frozen = true;
	assert_ends_within_ms(CALL(client, FAIL_FAST, UNORDERED), 120, -EHOSTDOWN);
	for (uint32_t i = 0; i < 100; i++)
		assert_ends_within_ms(CALL(client, FAIL_FAST, UNORDERED), 20, -EHOSTDOWN);
	server->frozen = false;
	world_pass_ms(50);
	succeeds(CALL(client, FAIL_FAST));
}

static void an_unknown_service_fails_and_a_closed_one_is_waited_for(void **state)
{
	const struct node *server = serving(PLAIN_NODE(1));
	struct weft_client *client = PLAIN_CLIENT(2, server->self.nid);
	struct weft_client *mistaken = PLAIN_CLIENT(3, server->self.nid);

	(void)state;
	mistaken->opts.service++;
	assert_int_equal(weft_service_close(node_worker(server, 0), SERVICE), 0);
	assert_ends_within_ms(CALL(mistaken, FAIL_FAST), 50, -ENOSYS);
	assert_ends_within_ms(CALL(client, FAIL_FAST), 50, -ENOSYS);

	const struct record *waiting = CALL(client, .timeout_ms = 9000);
	const struct record *unknown = CALL(mistaken, .timeout_ms = 9000);

	world_pass_ms(1500);
	assert_int_equal(unknown->callbacks, 0);
	assert_ends_within_ms(unknown, 1500, -ENOSYS);
	assert_int_equal(unknown->outcome.delivery, WEFT_NEVER_SENT);
	serve_on(server, 0);
	succeeds(waiting);
}

static void a_service_is_found_on_whichever_worker_has_it(void **state)
{
	const struct node *server = START_NODE(1, .opts.workers = 3);
	struct weft_client *client =
		CLIENT(START_NODE(2, .initiator = true), server->self.nid, .depth = 0);

	(void)state;
	for (uint32_t turn = 0; turn < 4; turn++) {
		const uint32_t worker = (turn + 2) % 3;

		serve_on(server, worker);

		const struct record *record = CALL(client, FAIL_FAST, .data_length = LONG);

		succeeds(record);
		assert_int_equal(record->worker, worker);
		assert_int_equal(weft_service_close(node_worker(server, worker), SERVICE), 0);
	}
}

static void a_move_to_another_worker_lets_the_open_calls_finish(void **state)
{
	const struct node *server = START_NODE(1, .opts.workers = 2);
	struct weft_client *client = PLAIN_CLIENT(2, server->self.nid);

	(void)state;
	serve_on(server, 0);
	fixture.holds = true;

	const struct record *slow = CALL(client, .reply_length = 8);

	UNTIL(fixture.held_count);
	fixture.holds = false;
	serve_on(server, 1);
	assert_int_equal(weft_service_close(node_worker(server, 0), SERVICE), 0);

	const struct record *later = CALL(client, .reply_length = 8);

	world_pass_ms(50);
	assert_true(client->channels->in_session && !later->runs);
	release_all();
	succeeds(slow);
	succeeds(later);
	assert_int_equal(later->worker, 1);
}

static void one_client_spreads_over_the_workers_and_keeps_a_key_on_one(void **state)
{
	const struct node *server = serving(START_NODE(1, .opts.workers = 3));
	struct weft_client *client =
		CLIENT(START_NODE(2, .initiator = true), server->self.nid, .server_workers = 3);

	(void)state;
	for (uint32_t i = 0; i < 30; i++)
		succeeds(CALL(client, .data_length = i % 2 * LONG));
	for (uint32_t worker = 0; worker < 3; worker++)
		assert_int_equal(fixture.runs_on[worker], 10);
	for (uint32_t key = 0; key < 5; key++) {
		const struct record *first = CALL(client, KEYED(key));
		const struct record *second = CALL(client, KEYED(key));

		succeeds(first);
		succeeds(second);
		assert_int_equal(first->worker, second->worker);
	}
}

static void an_old_server_keeps_the_order_by_a_new_session(void **state)
{
	struct weft_client *client = PLAIN_CLIENT(2, serving(PLAIN_NODE(1))->self.nid);

	(void)state;
	succeeds(CALL(client, UNORDERED));
	/* The client now also sends what one of 0.1.0 does: no time, and epoch zero. */
	client->channels->server_is_old = true;
	store_le32(client->channels->session + SESSION_AT_EPOCH, 0);
	assert_outcome(CALL(client, .data_length = WEFT_MAX_MESSAGE + 1), -EOPNOTSUPP,
	               WEFT_NEVER_SENT, 0);
	abandon(client, CALL_AT(client, 0, KEYED(0), .data_length = LONG));
	assert_true(fixture.held[0]->request->deadline_ns == WEFT_FOREVER);

	const struct record *later = CALL_AT(client, 0, KEYED(0));

	world_pass_ms(600);
	assert_int_equal(later->runs + fixture.abandons, 0);
	release_all();
	assert_ends_within_ms(later, 20, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RPC_SCENARIO(only_conflicting_calls_wait_for_an_abandoned_one),
		RPC_SCENARIO(a_call_waits_from_the_moment_of_the_cancel),
		RPC_SCENARIO(a_move_to_another_worker_lets_the_open_calls_finish),
		RPC_SCENARIO(a_later_call_does_not_wait_for_calls_that_are_still_wanted),
		RPC_SCENARIO(a_request_that_arrives_after_its_abandon_message_is_not_run),
		RPC_SCENARIO(the_service_sees_the_deadline_and_hears_when_the_caller_gives_up),
		RPC_SCENARIO(abandoned_calls_take_bounded_room_and_give_it_back),
		RPC_SCENARIO(an_absent_server_is_reported_at_once_or_at_the_deadline),
		RPC_SCENARIO(a_crash_ends_the_calls_that_cannot_wait_for_a_restart),
		RPC_SCENARIO(a_call_does_not_fail_fast_for_what_happened_while_nobody_polled),
		RPC_SCENARIO(after_a_freeze_new_calls_do_not_wait_for_a_slow_one),
		RPC_SCENARIO(a_frozen_server_costs_the_patience_once),
		RPC_SCENARIO(an_unknown_service_fails_and_a_closed_one_is_waited_for),
		RPC_SCENARIO(a_service_is_found_on_whichever_worker_has_it),
		RPC_SCENARIO(one_client_spreads_over_the_workers_and_keeps_a_key_on_one),
		RPC_SCENARIO(an_old_server_keeps_the_order_by_a_new_session),
	};
	int failures = 0;

	RUN_SCENARIOS(tests, world_on_shm() ? ON_ABORTING : ON_STRICT, failures);
	return failures != 0;
}
