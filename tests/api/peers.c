/* Peer events, with peers that are real processes. */
#include "support/child.h"

static void assert_peer(const struct node *node, enum weft_event_type type,
                        struct weft_process peer, int status)
{
	assert_memory_equal(&node->last[type].peer, &peer, sizeof(peer));
	assert_int_equal(node->last[type].status, status);
}

static void a_listener_comes_goes_and_restarts(void **state)
{
	struct node *node = node_start(1, NULL);
	struct child *child = child_start(2);

	(void)state;
	child_exchange(node->worker, child, MIB);
	assert_string_equal(node->history, "U");
	assert_peer(node, WEFT_EVENT_PEER_UP, shm_process(2), 0);
	child_kill(child);
	AWAIT(node->seen[WEFT_EVENT_PEER_DOWN]);
	assert_peer(node, WEFT_EVENT_PEER_DOWN, shm_process(2), -ECONNRESET);
	child = child_start(2);
	child_exchange(node->worker, child, MIB);
	assert_string_equal(node->history, "UDRU");
	assert_peer(node, WEFT_EVENT_PEER_RESTARTED, shm_process(2), 0);
	child_command(child, (struct command){.type = CMD_START});
	AWAIT(node->seen[WEFT_EVENT_PEER_DOWN] == 2);
	assert_peer(node, WEFT_EVENT_PEER_DOWN, shm_process(2), -ENOTCONN);
	child_exchange(node->worker, child, MIB);
	assert_string_equal(node->history, "UDRUDRU");
}

static void an_exit_in_order_differs_from_a_crash(void **state)
{
	struct node *node = node_start(1, NULL);

	(void)state;
	/* The peer is an initiator or a listener, and exits while it is running or quiesced. */
	for (uint32_t i = 0; i < 3; i++) {
		struct node *peer =
			node_start(i ? 1 + i : 0, &(struct weft_engine_opts){.workers = 2});

		round_trip(peer->workers[0], node);
		round_trip(peer->workers[1], node);
		struct work *unanswered =
			put(node->worker, op_to(node->last[WEFT_EVENT_PEER_UP].peer, 1, NULL, 0));

		AWAIT(stats_of(peer->workers[0]).dropped + stats_of(peer->workers[1]).dropped);
		if (i == 2)
			assert_int_equal(weft_net_quiesce(peer->engine, peer->self.nid), 0);
		node_stop(peer, 0);
		ASSERT_ENDS(unanswered, -ENOTCONN);
		AWAIT(node->seen[WEFT_EVENT_PEER_DOWN] == i + 1);
		assert_int_equal(node->last[WEFT_EVENT_PEER_DOWN].status, -ENOTCONN);
	}
	assert_int_equal(stats_of(node->worker).protocol_errors, 0);
}

static void initiators_need_no_nid_and_do_not_displace_each_other(void **state)
{
	struct node *node = node_start(1, NULL);
	struct child *children[] = {child_start(0), child_start(0), child_start(0)};
	const struct work *entry = post_window(node->worker, 0, plain(8), 8);

	(void)state;
	for (uint32_t i = 0; i < COUNT_OF(children); i++) {
		ASSERT_ENDS(child_command(children[i], (struct command){.type = CMD_PUT,
		                                                        .target = node->self,
		                                                        .length = 8}),
		            0);
		assert_true(entry->last.peer.pid & WEFT_PID_INITIATOR);
		assert_memory_equal(&entry->last.peer, &children[i]->self,
		                    sizeof(children[i]->self));
	}
	for (uint32_t i = 0; i < COUNT_OF(children); i++)
		child_exchange(node->worker, children[i], MIB);
	assert_string_equal(node->history, "UUU");
	child_kill(children[1]);
	AWAIT(node->seen[WEFT_EVENT_PEER_DOWN]);
	assert_peer(node, WEFT_EVENT_PEER_DOWN, children[1]->self, -ECONNRESET);
	assert_int_equal(
		ASSERT_ENDS(put(node->worker, op_to(children[1]->self, 0, NULL, 0)), -EHOSTUNREACH)
			->last.delivery,
		WEFT_NEVER_SENT);
}

static void a_stopped_peer_is_down_and_comes_back_without_a_restart(void **state)
{
	struct node *node = node_start(1, &(struct weft_engine_opts){.peer_timeout_ms = 100});
	struct node *peer = node_start(2, &(struct weft_engine_opts){.peer_timeout_ms = 100});

	(void)state;
	post_window(peer->worker, 0, NULL, 0);
	/*
	 * Retry, because on a loaded machine the 100 ms peer timeout can expire while connecting.
	 */
	AWAIT(await_end(put(node->worker, op_to(peer->self, 0, NULL, 0))) == 0);
	peer->frozen = ALL_WORKERS;
	assert_int_equal(ASSERT_ENDS(put(node->worker, op_to(peer->self, 0, NULL, 0)), -EHOSTDOWN)
	                         ->last.delivery,
	                 WEFT_MAYBE_DELIVERED);
	AWAIT(node->seen[WEFT_EVENT_PEER_DOWN]);
	assert_peer(node, WEFT_EVENT_PEER_DOWN, peer->self, -EHOSTDOWN);
	assert_true(node_logged(node, "12345-2@shm was silent"));
	peer->frozen = 0;
	AWAIT(await_end(put(node->worker, op_to(peer->self, 0, NULL, 0))) == 0);
	assert_string_equal(node->history, "UDU");
}

static void a_listener_that_starts_late_is_found(void **state)
{
	struct node *node = node_start(0, NULL);

	(void)state;
	for (uint32_t i = 0; i < 3; i++)
		ASSERT_ENDS(put(node->worker, op_to(shm_process(2), 0, NULL, 0)), -EHOSTUNREACH);
	assert_string_equal(node->history, "");
	child_exchange(node->worker, child_start(2), 8);
	assert_string_equal(node->history, "U");
}

static void each_nid_of_an_engine_answers(void **state)
{
	const struct weft_process names[] = {shm_process(1), process_at("1@shm3"), shm_process(4)};
	const struct weft_nid nids[] = {names[0].nid, names[1].nid, names[2].nid};
	struct node *node = node_start(
		0, &(struct weft_engine_opts){.nids = nids, .nid_count = COUNT_OF(nids)});
	struct node *peer = node_start(0, NULL);

	(void)state;
	post_window(node->worker, 0, NULL, 0);
	post_window(peer->worker, 0, NULL, 0);
	for (uint32_t i = COUNT_OF(names); i-- > 0;) {
		ASSERT_ENDS(put(peer->worker, op_to(names[i], 0, NULL, 0)), 0);
		ASSERT_ENDS(put(node->worker, op_to(names[i], 0, NULL, 0)), 0);
		ASSERT_ENDS(put(node->worker, op_to(peer->self, 0, NULL, 0)), 0);
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(a_listener_comes_goes_and_restarts),
		RIG_TEST(an_exit_in_order_differs_from_a_crash),
		RIG_TEST(initiators_need_no_nid_and_do_not_displace_each_other),
		RIG_TEST(a_stopped_peer_is_down_and_comes_back_without_a_restart),
		RIG_TEST(a_listener_that_starts_late_is_found),
		RIG_TEST(each_nid_of_an_engine_answers),
	};

	child_main(argc, argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
