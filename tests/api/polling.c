/*
 * Tests of what an application's poll loop relies on: budgets, the worker's descriptor, waiting,
 * back-pressure, the event handler and the log.
 */
#include <poll.h>

#include "support/child.h"
#include "support/routes.h"

static bool readable(const struct weft_worker *worker, int timeout_ms)
{
	struct pollfd fd = {.fd = weft_worker_fd(worker), .events = POLLIN};

	return poll(&fd, 1, timeout_ms) == 1;
}

static void fall_asleep(struct weft_worker *worker)
{
	AWAIT(weft_arm(worker) == 0 && !readable(worker, 0));
}

/* Run one iteration of an epoll-style loop, in which only the worker's descriptor ends a sleep. */
static void sleep_or_poll(struct weft_worker *worker)
{
	const int status = weft_arm(worker);

	assert_true(status == -EAGAIN || (status == 0 && readable(worker, WAIT_LIMIT_MS)));
	weft_poll(worker, 4);
}

/* Start a node with a long peer timeout, so that no keepalive hides a lost wake-up. */
static struct node *sleeper_start(uint32_t address)
{
	return node_start(address,
	                  &(struct weft_engine_opts){.peer_timeout_ms = LONGEST_TIMEOUT_MS});
}

static void weft_rest_follows_the_wait_mode(void **state)
{
	(void)state;
	for (uint32_t mode = WEFT_WAIT_ADAPTIVE; mode <= WEFT_WAIT_SLEEP; mode++) {
		struct weft_worker *worker =
			node_start(1 + mode, &(struct weft_engine_opts){.wait_mode = mode})->worker;

		assert_int_equal(weft_rest(worker, 1), -EAGAIN);
		weft_wake(worker);
		assert_int_equal(weft_poll(worker, 4), 1);
		assert_int_equal(weft_rest(worker, 0), -EAGAIN);
		poll_for(2);
		if (mode == WEFT_WAIT_SPIN) {
			for (uint32_t i = 0; i < 3; i++)
				assert_int_equal(weft_rest(worker, 0), -EAGAIN);
			continue;
		}
		AWAIT(weft_rest(worker, 0) == 0 && !readable(worker, 0));
		weft_wake(worker);
		assert_true(readable(worker, WAIT_LIMIT_MS));
	}
}

static void a_poll_keeps_to_its_budget_and_events_to_their_order(void **state)
{
	enum {
		PUTS = 500
	};
	const struct route *route = *state;
	const struct work *entry = post_window(route->to->worker, 0, NULL, 0);
	const uint32_t *seen = route->to->seen;

	ASSERT_ENDS(put(route->from->worker, op_to(route->target, 0, NULL, 0)), 0);
	for (uint32_t i = 1; i <= PUTS; i++)
		put(route->from->worker, (struct weft_op){.target = route->target, .user_data = i});
	for (uint32_t polls = 0; entry->events <= PUTS; polls++) {
		const uint32_t before = seen[WEFT_EVENT_PUT_RECEIVED] + seen[WEFT_EVENT_PUT_DONE];
		const uint32_t budget = 1 + random_below(3);
		const int count = weft_poll(route->to->worker, budget);

		assert_in_range(count, 0, budget);
		assert_int_equal(seen[WEFT_EVENT_PUT_RECEIVED] + seen[WEFT_EVENT_PUT_DONE] - before,
		                 count);
		assert_int_equal(entry->last.user_data, entry->events - 1);
		assert_in_range(polls, 0, 100 * PUTS);
		if (route->from != route->to)
			weft_poll(route->from->worker, PUTS);
	}
}

static void the_descriptor_signals_each_step_of_a_transfer(void **state)
{
	struct node *node = sleeper_start(1);
	struct child *child = child_start(2);
	uint8_t *memory = plain(3 * MIB);

	(void)state;
	child_command(child, (struct command){.type = CMD_POST, .length = 3 * MIB});
	for (uint32_t i = 0; i < 40; i++) {
		const struct work *work = start_op(node->worker, i % 2,
		                                   op_to(child->self, 0, memory, 3 * MIB >> i / 2));

		while (!work->ended)
			sleep_or_poll(node->worker);
		assert_int_equal(work->last.status, 0);
		children_poll();
	}
}

static void a_message_a_wake_or_a_deadline_signals_the_descriptor(void **state)
{
	struct node *node = sleeper_start(1);
	struct node *peer = sleeper_start(2);
	const struct work *entry = post_window(node->worker, 0, NULL, 0);

	(void)state;
	round_trip(peer->worker, node);
	fall_asleep(node->worker);
	put(peer->worker, (struct weft_op){.target = node->self});
	weft_flush(peer->worker);
	assert_true(readable(node->worker, WAIT_LIMIT_MS));
	AWAIT(entry->events == 1);

	fall_asleep(node->worker);
	weft_wake(node->worker);
	weft_wake(node->worker);
	assert_true(readable(node->worker, 0));
	assert_int_equal(weft_poll(node->worker, 8), 1);
	assert_int_equal(node->seen[WEFT_EVENT_WAKE], 1);
	assert_false(readable(node->worker, 0));

	entry = post(node->worker, (struct weft_entry){.flags = WEFT_ENTRY_PUT, .timeout_ms = 20});
	while (!entry->ended)
		sleep_or_poll(node->worker);
	node_stop(peer, 0);
	while (!node->seen[WEFT_EVENT_PEER_DOWN])
		sleep_or_poll(node->worker);
}

static void arming_is_refused_while_there_is_work(void **state)
{
	struct node *node = sleeper_start(1);
	struct node *peer = sleeper_start(2);
	const struct work *entry = post_window(node->worker, 0, NULL, 0);

	(void)state;
	round_trip(peer->worker, node);
	for (uint32_t i = 1; i <= 3; i++) {
		put(peer->worker, (struct weft_op){.target = node->self});
		assert_int_equal(weft_arm(peer->worker), -EAGAIN);
		assert_int_equal(weft_arm(node->worker), -EAGAIN);
		AWAIT(entry->events == i);
		weft_wake(node->worker);
		assert_int_equal(weft_arm(node->worker), -EAGAIN);
		/*
		 * After a refused weft_arm(), the descriptor must still be able to become
		 * unreadable.
		 */
		fall_asleep(node->worker);
		weft_poll(node->worker, 1);
	}
}

static void a_wait_ends_with_an_event_or_its_timeout(void **state)
{
	(void)state;
	for (uint32_t mode = WEFT_WAIT_ADAPTIVE; mode <= WEFT_WAIT_SLEEP; mode++) {
		struct node *node = node_start(0, &(struct weft_engine_opts){.wait_mode = mode});
		const uint64_t start_ns = now_ns();

		assert_int_equal(weft_wait(node->worker, 1, 0), 0);
		assert_int_equal(weft_wait(node->worker, 1, 20 * MS), 0);
		assert_true(now_ns() - start_ns >= 19 * MS);
		post(node->worker, (struct weft_entry){.flags = WEFT_ENTRY_PUT, .timeout_ms = 20});
		assert_int_equal(weft_wait(node->worker, 8, WEFT_FOREVER), 1);
		assert_in_range(stats_of(node->worker).sleeps, 0, mode == WEFT_WAIT_SPIN ? 0 : 20);
		/*
		 * The other modes must sleep. Retry, since a preempted thread can miss its chance.
		 */
		if (mode != WEFT_WAIT_SPIN)
			AWAIT(weft_wait(node->worker, 1, 20 * MS) == 0 &&
			      stats_of(node->worker).sleeps > 0);
	}
}

static uint32_t fill_up(struct weft_worker *worker, struct weft_process target)
{
	uint32_t accepted = 0;
	int status;

	while ((status = try_op(worker, true, op_to(target, 0, NULL, 0), NULL)) == 0)
		assert_in_range(++accepted, 1, 1000);
	assert_int_equal(status, -EAGAIN);
	return accepted;
}

static void the_limits_are_those_in_force(void **state)
{
	struct node *node = node_start(
		1, &(struct weft_engine_opts){.max_peer_ops = 7, .pool_max_bytes = 64 * MIB});
	struct weft_limits limits = {0};

	(void)state;
	assert_int_equal(weft_engine_limits(node->engine, &limits), -EINVAL);
	limits.size = sizeof(limits);
	assert_int_equal(weft_engine_limits(node->engine, &limits), 0);
	const struct weft_limits expected = {.size = sizeof(expected),
	                                     .max_ops = 16384,
	                                     .max_peer_ops = fill_up(node->worker, shm_process(2)),
	                                     .max_entries = 131072,
	                                     .max_connections = 2048,
	                                     .op_timeout_ms = 30000,
	                                     .peer_timeout_ms = 30000,
	                                     .router_credits = 8,
	                                     .pool_max_bytes = 64 * MIB,
	                                     .mailbox_max_bytes = 256 * MIB,
	                                     .router_max_bytes = 32 * MIB,
	                                     .lazy_max_bytes = 64 * MIB,
	                                     .max_transfer = WEFT_MAX_TRANSFER,
	                                     .max_iov = WEFT_MAX_IOV};

	assert_memory_equal(&limits, &expected, sizeof(limits));
}

static void can_send_follows_back_pressure_once(void **state)
{
	struct node *node = node_start(1, &(struct weft_engine_opts){.max_peer_ops = 4});
	struct node *peer = node_start(2, NULL);

	(void)state;
	post_window(peer->worker, 0, NULL, 0);
	for (uint32_t round = 1; round <= 3; round++) {
		peer->frozen = ALL_WORKERS;
		assert_int_equal(fill_up(node->worker, peer->self), 4);
		assert_int_equal(fill_up(node->worker, peer->self), 0);
		poll_for(2);
		assert_int_equal(node->seen[WEFT_EVENT_CAN_SEND], round - 1);
		peer->frozen = 0;
		AWAIT(stats_of(node->worker).ops == 0);
		poll_for(2);
		assert_int_equal(node->seen[WEFT_EVENT_CAN_SEND], round);
		assert_memory_equal(&node->last[WEFT_EVENT_CAN_SEND].peer, &peer->self,
		                    sizeof(peer->self));
	}
}

static void can_send_comes_when_another_peer_frees_operations(void **state)
{
	struct node *node = node_start(1, &(struct weft_engine_opts){.max_ops = 8});
	struct node *slow = node_start(2, NULL);
	struct node *stuck = node_start(3, NULL);

	(void)state;
	post_window(slow->worker, 0, NULL, 0);
	stuck->frozen = ALL_WORKERS;
	for (uint32_t i = 0; i < 6; i++)
		put(node->worker, op_to(slow->self, 0, NULL, 0));
	assert_int_equal(fill_up(node->worker, stuck->self), 2);
	AWAIT(node->seen[WEFT_EVENT_CAN_SEND]);
	assert_memory_equal(&node->last[WEFT_EVENT_CAN_SEND].peer, &stuck->self,
	                    sizeof(stuck->self));
	assert_true(fill_up(node->worker, stuck->self) > 0);
}

static void short_puts_without_an_ack_are_held_back_too(void **state)
{
	struct node *node = node_start(1, &(struct weft_engine_opts){.max_peer_ops = 4});
	struct node *peer = node_start(2, NULL);
	const struct weft_op op = {.target = peer->self, .addr = plain(8), .length = 8};
	const struct work *entry = post_window(peer->worker, 0, plain(8), 8);
	uint32_t accepted = 0;

	(void)state;
	round_trip(node->worker, peer);
	while (try_op(node->worker, true, op, NULL) == 0)
		assert_in_range(++accepted, 1, 2000);
	AWAIT(node->seen[WEFT_EVENT_CAN_SEND] && entry->events == accepted);
}

static bool event_changed;

static void send_until_refused(struct weft_worker *worker, const struct weft_event *event,
                               void *arg)
{
	const struct weft_event before = *event;
	const struct weft_op op = {.target = event->peer, .addr = arg, .length = 8};

	if (event->type != WEFT_EVENT_PUT_DONE)
		return;
	while (try_op(worker, true, op, NULL) == 0)
		continue;
	event_changed |= memcmp(&before, event, sizeof(before)) != 0;
}

static void an_event_stays_as_it_is_while_its_handler_sends(void **state)
{
	const struct route *route = *state;
	const struct work *entry = post_window(route->to->worker, 0, plain(8), 8);

	round_trip(route->from->worker, route->to);
	route->from->on_event = send_until_refused;
	put(route->from->worker,
	    (struct weft_op){.target = route->target, .addr = plain(8), .length = 8});
	AWAIT(entry->events > 5000);
	assert_false(event_changed);
}

static int nested[3];

static void poll_again(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	(void)event;
	(void)arg;
	nested[0] = weft_poll(worker, 1);
	nested[1] = weft_wait(worker, 1, 0);
	nested[2] = weft_arm(worker);
	weft_flush(worker);
}

static void a_handler_cannot_poll_its_own_worker(void **state)
{
	struct node *node = node_start(0, NULL);

	(void)state;
	weft_worker_set_handler(node->worker, poll_again, NULL);
	weft_wake(node->worker);
	assert_int_equal(weft_poll(node->worker, 0), -EINVAL);
	assert_int_equal(weft_wait(node->worker, 0, 0), -EINVAL);
	assert_int_equal(weft_poll(node->worker, UINT32_MAX), 1);
	for (uint32_t i = 0; i < COUNT_OF(nested); i++)
		assert_int_equal(nested[i], -EDEADLK);
}

static void the_log_names_the_peer_and_the_cause_and_is_rate_limited(void **state)
{
	const struct route *route = *state;
	const uint64_t start_ns = now_ns();
	uint32_t lines = 0;

	for (uint32_t i = 0; i < 1000; i++)
		put(route->from->worker,
		    (struct weft_op){.target = route->target, .portal = 7, .match_bits = 0xabc});
	AWAIT(stats_of(route->to->worker).dropped == 1000);
	assert_true(node_logged(
		route->to,
		"<3> dropped a PUT of 0 bytes from 12345-2@shm to portal 7, bits 0xabc: no entry matches\n"));
	node_stop(route->to, 0);
	for (const char *c = route->to->log; *c; c++)
		lines += *c == '\n';
	/* The limit is 20 lines in 5 s, and one more line says how many were left out. */
	assert_in_range(lines, 20, 21 * (1 + (now_ns() - start_ns) / (5000 * MS)));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(weft_rest_follows_the_wait_mode),
		ROUTE_TESTS(a_poll_keeps_to_its_budget_and_events_to_their_order),
		RIG_TEST(the_descriptor_signals_each_step_of_a_transfer),
		RIG_TEST(a_message_a_wake_or_a_deadline_signals_the_descriptor),
		RIG_TEST(arming_is_refused_while_there_is_work),
		RIG_TEST(a_wait_ends_with_an_event_or_its_timeout),
		RIG_TEST(the_limits_are_those_in_force),
		RIG_TEST(can_send_follows_back_pressure_once),
		RIG_TEST(can_send_comes_when_another_peer_frees_operations),
		RIG_TEST(short_puts_without_an_ack_are_held_back_too),
		SHM_TEST(an_event_stays_as_it_is_while_its_handler_sends),
		RIG_TEST(a_handler_cannot_poll_its_own_worker),
		SHM_TEST(the_log_names_the_peer_and_the_cause_and_is_rate_limited),
	};

	child_main(argc, argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
