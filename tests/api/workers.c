/*
 * Tests of engines with several workers, polled by one thread: received messages are handed to the
 * worker that has the entry, and operations are relayed to the worker that has the connection.
 */
#include "support/buffers.h"

#define WORKERS 3U
#define ONCE    (WEFT_ENTRY_PUT | WEFT_ENTRY_GET | WEFT_ENTRY_AUTO_UNLINK)

static const struct weft_engine_opts several = {.workers = WORKERS};
static const uint32_t lengths[] = {8, 3000, 300 * KIB, 5 * MIB};

static uint64_t handed_over(const struct node *node)
{
	uint64_t count = 0;

	for (uint32_t i = 0; i < node->worker_count; i++)
		count += stats_of(node->workers[i]).handed_over;
	return count;
}

static uint32_t worker_with_connection(const struct node *node)
{
	uint32_t index = 0;

	while (!stats_of(node->workers[index]).connections)
		assert_in_range(++index, 0, WORKERS - 1);
	return index;
}

static void move(struct weft_worker *from, struct weft_process target, struct weft_worker *owner,
                 bool is_put, uint32_t length)
{
	const uint64_t bits = random_below(2) ? weft_unique_bits(owner) : 5;
	uint8_t *source = pattern_fill(malloc(length), length, length);
	uint8_t *sink = calloc(length, 1);
	struct work *entry = post_window(owner, bits, is_put ? sink : source, length);

	ASSERT_ENDS(start_op(from, is_put, op_to(target, bits, is_put ? source : sink, length)), 0);
	assert_true(pattern_holds(sink, length, length));
	AWAIT(entry->bytes == length);
	assert_int_equal(unlink_entry(entry), 0);
	ASSERT_ENDS(entry, -ECANCELED);
	free(source);
	free(sink);
}

static void move_between_all(const struct node *from, const struct node *to)
{
	for (uint32_t pair = 0; pair < WORKERS * WORKERS; pair++)
		for (uint32_t i = 0; i < 2 * COUNT_OF(lengths); i++)
			move(from->workers[pair / WORKERS], to->self, to->workers[pair % WORKERS],
			     i % 2, lengths[i / 2]);
}

static void an_entry_matches_whichever_worker_receives(void **state)
{
	const struct node *from = node_start(0, &several);
	const struct node *to = node_start(1, &several);

	(void)state;
	move_between_all(from, to);
	assert_int_equal(handed_over(from), 0);
	for (uint32_t i = 0; i < WORKERS; i++)
		assert_int_equal(stats_of(to->workers[i]).connections, 1);
	assert_string_equal(to->history, "U");
	move_between_all(to, to);
}

static void unique_bits_go_straight_to_their_worker(void **state)
{
	struct node *from = node_start(0, NULL);
	struct node *to = node_start(1, &several);

	(void)state;
	round_trip(from->worker, to);
	for (uint32_t i = 0; i < WORKERS; i++) {
		const uint64_t bits = weft_unique_bits(to->workers[i]);
		const uint64_t before = handed_over(to);

		post_window(to->workers[i], bits, NULL, 0);
		to->frozen = ~(1U << i | 1U << worker_with_connection(to));
		ASSERT_ENDS(put(from->worker, op_to(to->self, bits, NULL, 0)), 0);
		assert_int_equal(handed_over(to) - before, i != worker_with_connection(to));
	}
}

static void a_waiting_put_finds_an_entry_posted_on_any_worker(void **state)
{
	struct node *from = node_start(0, NULL);
	struct node *to = node_start(1, &several);

	(void)state;
	round_trip(from->worker, to);
	assert_int_equal(weft_portal_set_lazy(to->engine, 0, 1), 0);
	/* Post the entry at varying points while the message is passed from worker to worker. */
	for (uint32_t i = 0; i < 300; i++) {
		const uint32_t length = lengths[i % 3];
		const struct weft_entry entry = {
			.flags = ONCE, .threshold = 1, .addr = plain(length), .length = length};
		struct work *work =
			put(from->worker,
		            op_to(to->self, 0, pattern_fill(plain(length), length, i), length));

		for (uint32_t steps = random_below(16); steps; steps--)
			weft_poll(to->workers[random_below(WORKERS)], 1);
		ASSERT_ENDS(post(to->workers[random_below(WORKERS)], entry), 0);
		ASSERT_ENDS(work, 0);
		assert_true(pattern_holds(entry.addr, length, i));
	}
	assert_int_equal(stats_of(to->workers[worker_with_connection(to)]).dropped, 0);
}

static void an_unlink_reaches_a_transfer_on_another_worker(void **state)
{
	struct node *from = node_start(0, NULL);
	struct node *to = node_start(1, &several);
	uint8_t *sink = plain(MIB);
	struct work *entry;

	(void)state;
	round_trip(from->worker, to);
	entry = post_window(to->workers[(worker_with_connection(to) + 1) % WORKERS], 0, sink, MIB);
	put(from->worker, op_to(to->self, 0, pattern_fill(plain(MIB), MIB, 1), MIB));
	weft_flush(from->worker);
	from->frozen = ALL_WORKERS;
	poll_for(0);
	assert_int_equal(unlink_entry(entry), 0);
	assert_int_equal(ASSERT_ENDS(entry, -ECANCELED)->events, 2);
	from->frozen = 0;
	poll_for(10);
	assert_true(all_bytes_are(sink, MIB, 0));
}

static void any_worker_reaches_a_peer_that_only_initiates(void **state)
{
	const struct node *client = node_start(0, &several);
	struct node *server = node_start(1, &several);

	(void)state;
	round_trip(client->worker, server);
	move_between_all(server, client);
	assert_true(handed_over(server) > 0);
	for (uint32_t i = 0; i < WORKERS; i++)
		assert_int_equal(stats_of(server->workers[i]).ops, 0);
}

static void a_relayed_operation_ends_in_all_the_usual_ways(void **state)
{
	struct node *client = node_start(0, NULL);
	struct node *server = node_start(1, &several);
	struct weft_op op = op_to(client->self, 0, plain(5 * MIB), 0);
	struct weft_worker *worker;
	struct work *work;

	(void)state;
	round_trip(client->worker, server);
	worker = server->workers[(worker_with_connection(server) + 1) % WORKERS];
	client->frozen = ALL_WORKERS;
	for (uint32_t i = 0; i < 6 * COUNT_OF(lengths); i++) {
		op.length = lengths[i % COUNT_OF(lengths)];
		work = put(worker, op);
		for (uint32_t steps = i / COUNT_OF(lengths); steps; steps--)
			poll_all();
		assert_int_equal(weft_cancel(server->workers[worker_with_connection(server)],
		                             (struct weft_op_id){work->id}),
		                 -ENOENT);
		assert_int_equal(cancel(work), 0);
		ASSERT_ENDS(work, -ECANCELED);
	}
	assert_int_equal(work->last.delivery, WEFT_MAYBE_DELIVERED);
	work = put(worker, op);
	op.timeout_ms = 10;
	ASSERT_ENDS(put(worker, op), -ETIMEDOUT);
	node_stop(client, 0);
	ASSERT_ENDS(work, -ENOTCONN);
	AWAIT(server->seen[WEFT_EVENT_PEER_DOWN]);
	op.timeout_ms = 0;
	assert_int_equal(ASSERT_ENDS(put(worker, op), -EHOSTUNREACH)->last.delivery,
	                 WEFT_NEVER_SENT);
}

static void an_entry_id_means_nothing_to_another_worker(void **state)
{
	const struct node *node = node_start(0, &several);
	const struct work *entry = post_window(node->workers[0], 0, NULL, 0);

	(void)state;
	post_window(node->workers[1], 0, NULL, 0);
	assert_int_equal(weft_unlink(node->workers[1], (struct weft_entry_id){entry->id}), -ENOENT);
	assert_int_equal(weft_worker_index(node->workers[1]), 1);
	assert_null(weft_engine_worker(node->engine, WORKERS));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(an_entry_matches_whichever_worker_receives),
		RIG_TEST(unique_bits_go_straight_to_their_worker),
		RIG_TEST(a_waiting_put_finds_an_entry_posted_on_any_worker),
		RIG_TEST(an_unlink_reaches_a_transfer_on_another_worker),
		RIG_TEST(any_worker_reaches_a_peer_that_only_initiates),
		RIG_TEST(a_relayed_operation_ends_in_all_the_usual_ways),
		RIG_TEST(an_entry_id_means_nothing_to_another_worker),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
