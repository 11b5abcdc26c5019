/* The RPC layer: calls, sessions, retries and limits. */
#include <stdlib.h>

#include "engine/rpc/client.h"
#include "tests/sim/cells.h"

static void data_and_replies_of_every_size_arrive_whole(void **state)
{
	static const uint32_t lengths[] = {0, 1, 4096, 4097, LONG, WEFT_MAX_MESSAGE};
	struct node *server = serving(START_NODE(1, .opts.workers = 2));
	struct node *caller = START_NODE(2, .initiator = true);
	struct weft_client *clients[] = {CLIENT(caller, server->self.nid, .depth = 0),
	                                 CLIENT(server, server->self.nid, .depth = 0)};

	(void)state;
	for (size_t i = 0; i < 2 * ARRAY_SIZE(lengths); i++)
		succeeds(CALL(clients[i % 2], .data_length = lengths[i / 2],
		              .reply_length = lengths[(i / 2 + 2 + i % 2) % ARRAY_SIZE(lengths)]));
	/* The application's own PUTs still work, and it sees none of the RPC layer's events. */
	exchange_succeeds(EXCHANGE(caller, server, .length = SHORT));
	assert_int_equal(server->events[WEFT_EVENT_PUT_RECEIVED], 1);
	assert_int_equal(caller->events[WEFT_EVENT_PUT_DONE], 1);
	assert_int_equal(job_put(job_new(caller, 0, memory_plain(0, 0)),
	                         (struct weft_op){.target = server->self, .portal = 61}),
	                 0);
	UNTIL(caller->events[WEFT_EVENT_PUT_DONE] == 2);
}

static void a_client_may_start_before_its_server_and_its_service(void **state)
{
	struct weft_client *client = PLAIN_CLIENT(2, world_nid(1));
	const struct record *early = CALL(client, .data_length = LONG);
	struct node *server;

	(void)state;
	assert_outcome(CALL(client, .timeout_ms = 700), -ETIMEDOUT, WEFT_NEVER_SENT, 0);
	server = PLAIN_NODE(1);
	world_pass_ms(600);
	serving(server);
	world_pass_ms(260);
	assert_int_equal(early->callbacks, 1);
	succeeds(early);

	assert_int_equal(weft_service_close(node_worker(server, 0), SERVICE), 0);
	assert_int_equal(weft_service_close(node_worker(server, 0), SERVICE), -ENOENT);
	early = CALL(client, .reply_length = SHORT);
	assert_outcome(CALL(client, .timeout_ms = 150), -ETIMEDOUT, WEFT_NEVER_SENT, 0);
	serving(server);
	succeeds(early);
}

static void a_restart_repeats_only_the_calls_that_allow_it(void **state)
{
	struct node *server = serving(PLAIN_NODE(1));
	struct weft_client *client = PLAIN_CLIENT(2, server->self.nid);
	const struct record *once;
	const struct record *again;

	(void)state;
	fixture.holds = true;
	once = CALL(client, .reply_length = SHORT);
	again = CALL(client, .flags = WEFT_CALL_RETRY, .data_length = LONG);
	UNTIL(fixture.held_count == 2);
	sim_kill(world.fabric, server->self.nid);
	release_all();
	node_stop(server, 0);
	serving(node_restart(server));
	assert_outcome(once, -ECONNRESET, WEFT_MAYBE_DELIVERED, 1);
	assert_outcome(again, 0, WEFT_DELIVERED, 2);

	/* With nothing in flight, the stale session is refused before anything runs. */
	serving(node_restart(server));
	world_pass_ms(2 * WORLD_TIMEOUT_MS);
	succeeds(CALL(client, .data_length = SHORT));
}

static void nothing_overtakes_a_call_that_was_given_up(void **state)
{
	struct node *server = serving(START_NODE(1, .opts.workers = 3));
	struct weft_client *client = PLAIN_CLIENT(2, server->self.nid);

	(void)state;
	for (uint32_t round = 0; round < 3; round++) {
		const struct record *old;
		const struct record *newer;

		fixture.holds = true;
		old = CALL_AT(client, 0, .data_length = round ? LONG : SHORT, .timeout_ms = 200);
		UNTIL(fixture.held_count);
		fixture.holds = false;
		if (round == 1)
			assert_int_equal(weft_call_cancel(client, old->id), 0);
		assert_outcome(old, round == 1 ? -ECANCELED : -ETIMEDOUT, WEFT_MAYBE_DELIVERED, 0);
		assert_int_equal(weft_call_cancel(client, old->id), -ENOENT);
		/* The next connection goes to another worker. */
		if (round == 2)
			(void)sim_break(world.fabric, server->self.nid, 100);
		newer = CALL_AT(client, 0, .data_length = SHORT);
		world_pass_ms(600);
		assert_int_equal(newer->runs, 0);
		release_all();
		succeeds(newer);
	}
}

static void a_slow_call_runs_once_and_holds_up_no_other(void **state)
{
	const struct node *server = serving(PLAIN_NODE(1));
	struct weft_client *client = CLIENT(PLAIN_NODE(2), server->self.nid, .patience_ms = 20);
	const struct record *slow;

	(void)state;
	fixture.holds = true;
	slow = CALL(client, .reply_length = LONG);
	world_pass_ms(500);
	fixture.holds = false;
	succeeds(CALL(client, .data_length = LONG));
	release_all();
	succeeds(slow);
}

static void silence_tells_a_slow_server_from_a_dead_one(void **state)
{
	struct node *server = serving(PLAIN_NODE(1));
	struct weft_client *client = CLIENT(PLAIN_NODE(2), server->self.nid, .patience_ms = 100);

	(void)state;
	succeeds(CALL(client, .reply_length = 8));
	world_pass_ms(1500);
	assert_int_equal(weft_client_silence_ms(client), 0);
	fixture.holds = true;
	(void)CALL(client, .flags = WEFT_CALL_RETRY, .timeout_ms = 6000);
	assert_int_equal(weft_client_silence_ms(client), 0);
	world_pass_ms(1500);
	assert_in_range(weft_client_silence_ms(client), 0, 100);
	/* The server now holds back a new session until the slow request has ended. */
	channel_end_session(client->channels);
	world_pass_ms(1500);
	assert_false(client->channels->in_session);
	assert_in_range(weft_client_silence_ms(client), 0, 300);
	sim_kill(world.fabric, server->self.nid);
	release_all();
	node_stop(server, 0);
	world_pass_ms(1500);
	assert_in_range(weft_client_silence_ms(client), 1500, 1900);
	UNTIL(!fixture.open);
}

static void a_session_serves_only_the_peer_that_it_was_granted_to(void **state)
{
	const struct node *server = serving(START_NODE(1, .opts.workers = 2));
	struct weft_client *owner = PLAIN_CLIENT(2, server->self.nid);
	struct weft_client *other = PLAIN_CLIENT(3, server->self.nid);
	const struct record *slow;

	(void)state;
	fixture.holds = true;
	slow = CALL(owner, .reply_length = 8);
	UNTIL(fixture.held_count);
	fixture.holds = false;
	/*
	 * The other client's call is refused, and its next hello does not end the owner's session.
	 */
	memcpy(other->channels->session, owner->channels->session, SESSION_BYTES);
	other->channels->in_session = true;
	succeeds(CALL(other, .reply_length = 8));
	assert_memory_not_equal(other->channels->session, owner->channels->session,
	                        sizeof(uint64_t));
	succeeds(CALL(owner, .reply_length = 8));
	assert_int_equal(owner->channels->sessions, 1);

	/*
	 * With the owner's key, the other client counts as the owner at a new NID, and waits for
	 * the slow call.
	 */
	memcpy(other->channels->session, owner->channels->session, SESSION_BYTES);
	other->key = owner->key;
	const struct record *later = CALL(other, .reply_length = 8);

	world_pass_ms(600);
	assert_int_equal(later->runs, 0);
	/* The slow call's reply goes to the new NID too, so the real owner never gets it. */
	release_all();
	assert_outcome(slow, -ECONNRESET, WEFT_MAYBE_DELIVERED, 1);
	succeeds(later);
}

static void a_call_that_vanishes_is_sent_again(void **state)
{
	struct node *near =
		START_NODE(1, .nids = "192.0.2.1@o2ib", .routes = "o2ib1=192.0.2.3@o2ib");
	struct node *far = serving(
		START_NODE(2, .nids = "198.51.100.2@o2ib1", .routes = "o2ib=198.51.100.3@o2ib1"));
	struct weft_client *client = CLIENT(near, far->self.nid, .patience_ms = 100);
	const struct record *lost;

	(void)state;
	(void)START_NODE(3, .nids = "192.0.2.3@o2ib 198.51.100.3@o2ib1",
	                 .opts.flags = WEFT_ENGINE_ROUTER);
	succeeds(CALL(client, .data_length = LONG));
	/* The server is behind a router, so the client sees no connection close. */
	node_stop(far, 0);
	lost = CALL(client, .flags = WEFT_CALL_RETRY, .timeout_ms = 1000);
	world_pass_ms(20);
	serving(node_restart(far));
	succeeds(lost);
}

static void limits_push_back_and_lose_nothing(void **state)
{
	const struct node *server =
		serving(START_NODE(1, .opts = {.max_peer_ops = 2, .queue_depth = 2}));
	const struct node *caller = START_NODE(2, .opts.max_peer_ops = 3);
	struct weft_client *client = CLIENT(caller, server->self.nid, .depth = 40);
	struct weft_call call = {.size = sizeof(call), .done = on_outcome};

	(void)state;
	for (uint32_t i = 0; i < 40; i++)
		(void)CALL(client, .data_length = i % 2 ? 5000 : 0, .reply_length = i % 3 * 3000);
	assert_int_equal(weft_call_start(client, &call, NULL), -EAGAIN);
	for (uint32_t i = 1; i <= 40; i++)
		succeeds(&fixture.records[i]);

	call.request_length = WEFT_RPC_MAX_REQUEST + 1;
	assert_int_equal(weft_call_start(client, &call, NULL), -EMSGSIZE);
	call.request_length = 1;
	assert_int_equal(weft_call_start(client, &call, NULL), -EINVAL);
}

static void a_refused_pull_or_reply_leaves_the_request_as_it_was(void **state)
{
	struct weft_client *client = PLAIN_CLIENT(2, serving(PLAIN_NODE(1))->self.nid);

	(void)state;
	fixture.misuses = true;
	succeeds(CALL(client, .data_length = 1, .reply_length = 8));
	succeeds(CALL(client, .data_length = LONG, .reply_length = 8));
}

static void a_deadline_counts_as_one_timeout(void **state)
{
	const struct node *server = serving(PLAIN_NODE(1));
	const struct node *caller = PLAIN_NODE(2);
	struct weft_client *client = CLIENT(caller, server->self.nid, .depth = 0);
	struct weft_stats stats = {.size = sizeof(stats)};

	(void)state;
	succeeds(CALL(client, .reply_length = 8));
	fixture.holds = true;
	assert_outcome(CALL(client, .timeout_ms = 20), -ETIMEDOUT, WEFT_MAYBE_DELIVERED, 0);
	assert_int_equal(weft_worker_stats(node_worker(caller, 0), &stats), 0);
	assert_int_equal(stats.timeouts, 1);
	release_all();
}

static void close_client(const struct weft_outcome *outcome, void *client)
{
	assert_int_equal(outcome->status, -ESHUTDOWN);
	weft_client_close(client);
}

static void closing_or_destroying_ends_every_call(void **state)
{
	const struct node *server = serving(PLAIN_NODE(1));
	struct node *caller = PLAIN_NODE(2);
	struct weft_client *closed = CLIENT(caller, server->self.nid, .depth = 0);
	const struct record *calls[3];

	(void)state;
	fixture.holds = true;
	calls[0] = CALL(closed, .reply_length = LONG);
	calls[1] = CALL(CLIENT(caller, server->self.nid, .depth = 0), .data_length = LONG);
	calls[2] = CALL(CLIENT(caller, world_nid(5), .depth = 0), .data_length = LONG);
	assert_int_equal(weft_call_start(CLIENT(caller, world_nid(6), .depth = 0),
	                                 &(struct weft_call){
						 .size = sizeof(struct weft_call),
						 .done = close_client,
						 .arg = CLIENT(caller, world_nid(7), .depth = 0)},
	                                 NULL),
	                 0);
	UNTIL(fixture.held_count == 2);
	weft_client_close(closed);
	assert_outcome(calls[0], -ECANCELED, WEFT_MAYBE_DELIVERED, 0);
	node_stop(caller, 5);
	assert_outcome(calls[1], -ESHUTDOWN, WEFT_MAYBE_DELIVERED, 0);
	assert_outcome(calls[2], -ESHUTDOWN, WEFT_NEVER_SENT, 0);
}

/* An entry that is unlinked while its message waits for a poll gives two events. */
static void a_probe_given_up_as_its_answer_comes_leaves_no_entry(void **state)
{
	const struct node *server = serving(PLAIN_NODE(1));
	struct node *caller = PLAIN_NODE(2);
	struct weft_client *client = CLIENT(caller, server->self.nid, .patience_ms = 100);

	(void)state;
	fixture.holds = true;
	(void)CALL(client, .reply_length = 8);
	/* Use short steps: UNTIL() would step over the moment in which the probe is in flight. */
	for (uint32_t steps = 0; steps < 100000 && !client->channels->probing; steps++)
		world_step(10 * NS_PER_US);
	UNTIL(!client->channels->control_op.value);
	caller->unpolled = true;
	world_settle();
	assert_true(client->channels->probing);
	/* Each of these events uses up a poll. */
	for (uint32_t i = 0; i < 2; i++)
		job_unlink(POST_AT(caller, .length = 0).entry);
	assert_int_equal(weft_poll(node_worker(caller, 0), 1), 1);
	channel_end_session(client->channels);
	world_pass_ms(2);
	assert_int_equal(weft_poll(node_worker(caller, 0), 1), 1);
	caller->unpolled = false;
	world_settle();
	weft_client_close(client);
	world_settle();
	assert_int_equal(node_stats(caller).entries, 0);
	release_all();
}

static void a_malformed_request_is_dropped_and_service_goes_on(void **state)
{
	const struct node *server = serving(START_NODE(1, .opts.workers = 2));
	struct node *bad_client = PLAIN_NODE(3);
	static const uint32_t heads[][4] = {{0, 0, 0, 0},
	                                    {0x31637277, 8, 0, 0},
	                                    {0x31637277, UINT32_MAX - 6, 0, 0},
	                                    {0x31637277, 0, 100, 0},
	                                    {0x31617277, 8, 0, 0}};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(heads) + 2; i++) {
		const bool whole = i < ARRAY_SIZE(heads);
		struct job *job = job_new(bad_client, 0,
		                          memory_plain(whole   ? 32
		                                       : i % 2 ? 31
		                                               : LONG,
		                                       0));

		memset(job->memory.span.base, 0, 31);
		memcpy(job->memory.span.base, heads[whole ? i : 1], sizeof(heads[0]));
		assert_int_equal(
			job_put(job, (struct weft_op){.target = server->self, .portal = 60}), 0);
	}
	UNTIL(node_stats(server).dropped == ARRAY_SIZE(heads) + 2);
	succeeds(CALL(PLAIN_CLIENT(2, server->self.nid), .data_length = SHORT));
}

static struct record *random_call(struct weft_client *client, uint32_t cell)
{
	static const uint32_t lengths[] = {0, SHORT, 4096, 9000};

	const uint32_t conflicts = cell == CELLS                   ? WEFT_CONFLICTS_NONE
	                           : sim_chance(&world.random, 70) ? WEFT_CONFLICTS_KEY
	                                                           : WEFT_CONFLICTS_ALL;
	const uint32_t flags = (sim_chance(&world.random, 70) ? WEFT_CALL_RETRY : 0) |
	                       (sim_chance(&world.random, 20) ? WEFT_CALL_FAIL_FAST : 0);

	return CALL_AT(client, cell, .flags = flags, .conflicts = conflicts,
	               .key = conflicts == WEFT_CONFLICTS_KEY ? cell : 0,
	               .data_length = lengths[sim_below(&world.random, 4)],
	               .reply_length = lengths[sim_below(&world.random, 4)],
	               .timeout_ms = 5 + sim_below(&world.random, 400));
}

static void inject_fault(const struct node *server, struct weft_client *client,
                         struct record *record)
{
	const struct weft_nid rail = server->nids[sim_below(&world.random, server->nid_count)];
	const uint32_t draw = sim_below(&world.random, 100);

	if (draw < 3)
		(void)sim_break(world.fabric, rail, 60);
	else if (draw < 20)
		sim_hold(world.fabric, rail, draw < 7 ? SIM_HOLD_WIRE : 0);
	else if (draw < 24)
		(void)weft_call_cancel(client, record->id);
	else if (draw < 70 && fixture.held_count)
		release(sim_below(&world.random, fixture.held_count));
	fixture.holds = sim_chance(&world.random, 30);
}

/* Set WEFT_SIM_ROUNDS to run this test for longer. */
static void no_late_write_lands_under_any_faults(void **state)
{
	const bool multi_rail = !world_on_shm();
	const char *given = getenv("WEFT_SIM_ROUNDS");
	const struct node *server = serving(
		START_NODE(1, .discovers = true, .opts = {.workers = 3, .peer_timeout_ms = 100},
	                   .nids = multi_rail ? "192.0.2.1@o2ib 192.0.2.11@o2ib" : NULL));
	struct weft_client *client = CLIENT(
		START_NODE(2, .discovers = true, .opts.peer_timeout_ms = 100), server->self.nid,
		.patience_ms = 30, .server_workers = 1 + 2 * sim_below(&world.random, 2));
	struct record *last[CELLS + 1] = {0};

	(void)state;
	sim_tuning(world.fabric)->unread_limit_ms = 1;
	for (uint64_t step = 1500 * (given ? strtoull(given, NULL, 10) : 1);
	     step && fixture.count < MAX_CALLS - 2 * CELLS; step--) {
		const uint32_t cell = sim_below(&world.random, CELLS + 1);

		if (!last[cell] || last[cell]->callbacks)
			last[cell] = random_call(client, cell);
		inject_fault(server, client, last[cell]);
		world_step(sim_chance(&world.random, 30) ? 5 * NS_PER_MS : 10 * NS_PER_US);
	}
	for (uint32_t i = 0; i < server->nid_count; i++)
		sim_hold(world.fabric, server->nids[i], 0);
	release_all();
	UNTIL(!fixture.open);
	world_pass_ms(300);
	for (uint32_t cell = 0; cell < CELLS; cell++)
		succeeds(CALL_AT(client, cell, .data_length = LONG));
	assert_true(fixture.count > 20);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RPC_SCENARIO(data_and_replies_of_every_size_arrive_whole),
		RPC_SCENARIO(a_client_may_start_before_its_server_and_its_service),
		RPC_SCENARIO(a_restart_repeats_only_the_calls_that_allow_it),
		RPC_SCENARIO(nothing_overtakes_a_call_that_was_given_up),
		RPC_SCENARIO(a_slow_call_runs_once_and_holds_up_no_other),
		RPC_SCENARIO(silence_tells_a_slow_server_from_a_dead_one),
		RPC_SCENARIO(a_session_serves_only_the_peer_that_it_was_granted_to),
		RPC_SCENARIO(a_call_that_vanishes_is_sent_again),
		RPC_SCENARIO(limits_push_back_and_lose_nothing),
		RPC_SCENARIO(a_refused_pull_or_reply_leaves_the_request_as_it_was),
		RPC_SCENARIO(a_deadline_counts_as_one_timeout),
		RPC_SCENARIO(closing_or_destroying_ends_every_call),
		RPC_SCENARIO(a_probe_given_up_as_its_answer_comes_leaves_no_entry),
		RPC_SCENARIO(a_malformed_request_is_dropped_and_service_goes_on),
		RPC_SCENARIO(no_late_write_lands_under_any_faults),
	};
	int failures = 0;

	RUN_SCENARIOS(tests, world_on_shm() ? ON_ABORTING : ON_STRICT, failures);
	return failures != 0;
}
