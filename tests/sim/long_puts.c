/* PUTs above 1 MiB into entries with WEFT_ENTRY_ONE_EVENT. A mock sends pieces in any order. */
#include "engine/send/piece.h"
#include "tests/sim/mock.h"

#define MIB    WEFT_MAX_MESSAGE
#define BITS   0x1234U
#define TAG    77U
#define OFFSET 1000U
#define TAIL   100U
#define ONCE   .flags = WEFT_ENTRY_AUTO_UNLINK, .threshold = 1

static struct node *node;

#define POST(worker, length, ...) post(worker, length, (struct weft_entry){__VA_ARGS__})

static struct job *post(uint32_t worker, uint32_t length, struct weft_entry entry)
{
	struct job *job = job_new(node, worker, memory_plain(length, 0));

	entry.flags |= WEFT_ENTRY_PUT | WEFT_ENTRY_REMOTE_OFFSET | WEFT_ENTRY_ONE_EVENT;
	entry.portal = PORTAL;
	entry.match_bits = BITS;
	assert_int_equal(job_post(job, entry), 0);
	return job;
}

static struct job *put(struct node *from, uint32_t length, uint32_t timeout_ms)
{
	struct job *job = job_new(from, 0, memory_plain(length, 0));

	pattern_fill(job->memory.span, TAG, 0);
	assert_int_equal(job_put(job, (struct weft_op){.target.nid = node->self.nid,
	                                               .portal = PORTAL,
	                                               .match_bits = BITS,
	                                               .timeout_ms = timeout_ms}),
	                 0);
	return job;
}

/* Piece @p number of PUT number @p serial, which has three full pieces and one of TAIL bytes. */
static struct lnet_header piece(uint64_t serial, uint32_t number)
{
	return (struct lnet_header){
		.type = LNET_PUT,
		.piece = true,
		.portal = PORTAL,
		.match_bits = BITS,
		.user_data = serial,
		.handle = piece_first_handle(node_worker(node, 0), serial, 3 * MIB + TAIL) + number,
		.offset = OFFSET + number * MIB,
		.length = number < 3 ? MIB : TAIL};
}

/* Returns whether the node accepted the piece. A piece is filled with the pattern of its offset. */
static bool send_piece(struct mock *mock, struct lnet_header header)
{
	struct link_message answer;

	MOCK_SEND(mock, .type = LINK_PUT_REQ, .header = header);
	answer = mock_receive(mock)->message;
	if (answer.type == LINK_PUT_NAK)
		return false;
	assert_int_equal(answer.type, LINK_PUT_ACK);
	mock_move(mock, KEY_WRITE, mock_memory(header.length, header.offset), &answer.window);
	MOCK_SEND(mock, .type = LINK_PUT_DONE, .cookie = answer.sink_cookie,
	          .status = (int32_t)header.length);
	world_settle();
	return true;
}

/* Take the messages that have come, which must be LNet ACKs, and return their number. */
static uint32_t take_acks(struct mock *mock)
{
	const uint32_t count = mock_unread(mock);

	for (uint32_t i = 0; i < count; i++)
		assert_int_equal(mock_expect(mock, LINK_IMMEDIATE).header.type, LNET_ACK);
	MOCK_SEND(mock, .type = LINK_NOOP, .credits = (uint8_t)count);
	return count;
}

static struct mock *start(struct weft_engine_opts opts)
{
	opts.peer_timeout_ms = 60000; /* a mock sends no keepalives */
	node = START_NODE(2, .opts = opts);
	return mock_join_as_weft(1, node);
}

static void pieces_in_any_order_give_one_event_and_the_last_ack_waits_for_it(void **state)
{
	static const uint32_t orders[][4] = {{3, 2, 1, 0}, {1, 3, 0, 2}, {0, 2, 1, 3}};
	struct mock *mock = start((struct weft_engine_opts){.workers = 2});

	(void)state;
	for (uint32_t i = 0; i < ARRAY_SIZE(orders); i++) {
		const struct job *entry = POST(i % 2, 4 * MIB, ONCE);

		for (uint32_t j = 0; j < 4; j++) {
			const uint32_t number = orders[i][j];

			assert_int_equal(entry->successes + entry->failures, 0);
			assert_true(send_piece(mock, piece(i, number)));
			assert_int_equal(take_acks(mock), (number != 3) + (j == 3));
		}
		assert_true(entry->ended);
		assert_int_equal(entry->last.status, 0);
		assert_int_equal(entry->last.offset, OFFSET);
		assert_int_equal(entry->last.length, 3 * MIB + TAIL);
		assert_int_equal(entry->last.requested, 3 * MIB + TAIL);
		assert_int_equal(entry->last.user_data, i);
		assert_true(pattern_holds(span_slice(entry->memory.span, OFFSET + MIB, MIB),
		                          OFFSET + MIB, 0));
	}
	world_assert_idle();
}

static void a_missing_piece_fails_the_put_and_withholds_the_last_ack(void **state)
{
	struct mock *mock = start((struct weft_engine_opts){.op_timeout_ms = 500});

	(void)state;
	for (uint32_t unlinks = 0; unlinks < 2; unlinks++) {
		const struct job *entry = POST(0, 4 * MIB, ONCE);

		assert_true(send_piece(mock, piece(unlinks, 3)));
		if (unlinks)
			job_unlink(entry);
		UNTIL(entry->ended);
		assert_int_equal(entry->successes, 0);
		assert_int_equal(entry->failures, 1);
		assert_int_equal(entry->last.status, unlinks ? -ECANCELED : -ETIMEDOUT);
		assert_false(send_piece(mock, piece(unlinks, 0)));
		assert_int_equal(take_acks(mock), 0);
	}
	world_assert_idle();
}

static void a_repeated_misplaced_or_oversized_piece_fails_its_put(void **state)
{
	struct mock *mock = start((struct weft_engine_opts){0});
	const struct job *entry = POST(0, OFFSET + 3 * MIB + TAIL - 1, .flags = 0);
	struct lnet_header wrong[] = {piece(0, 0), piece(1, 1), piece(2, 1), piece(3, 3)};

	(void)state;
	wrong[1].offset++;
	wrong[2].length--;
	for (uint32_t i = 0; i < ARRAY_SIZE(wrong); i++) {
		assert_true(send_piece(mock, piece(i, 0)));
		assert_int_equal(take_acks(mock), 1);
		assert_false(send_piece(mock, wrong[i]));
		UNTIL(entry->failures == i + 1);
		assert_int_equal(entry->last.status, i < 3 ? -EPROTO : -EMSGSIZE);
		assert_int_equal(entry->last.length, 0);
	}
	assert_int_equal(entry->successes, 0);
}

static void the_rest_of_a_failed_put_reaches_no_other_entry(void **state)
{
	struct mock *mock = start((struct weft_engine_opts){0});
	const struct job *first = POST(0, OFFSET + 3 * MIB + TAIL - 1, ONCE);
	const struct job *second = POST(0, 4 * MIB, ONCE);

	(void)state;
	assert_false(send_piece(mock, piece(0, 3)));
	UNTIL(first->ended);
	assert_int_equal(first->last.status, -EMSGSIZE);
	assert_false(send_piece(mock, piece(0, 0)));
	for (uint32_t number = 0; number < 4; number++) {
		assert_true(send_piece(mock, piece(1, number)));
		assert_int_equal(take_acks(mock), 1);
	}
	assert_int_equal(second->successes, 1);
	assert_int_equal(second->last.user_data, 1);
}

static void the_pieces_of_an_old_release_are_refused_with_the_cause(void **state)
{
	struct mock *mock = start((struct weft_engine_opts){0});
	struct lnet_header header = piece(1, 0);

	(void)state;
	(void)POST(0, 4 * MIB, ONCE);
	header.handle = id_first(node_worker(node, 0), 5);
	assert_false(send_piece(mock, header));
	assert_non_null(strstr(node->log, "its sender runs release 0.1.0"));
}

static void unfinished_puts_are_limited_for_each_sender_and_in_all(void **state)
{
	struct mock *greedy = start((struct weft_engine_opts){.max_ops = 3, .max_peer_ops = 2});
	struct mock *other = mock_join_as_weft(3, node);
	const struct job *entry = POST(0, 4 * MIB, .flags = 0);

	(void)state;
	assert_true(send_piece(greedy, piece(0, 3)));
	assert_true(send_piece(greedy, piece(1, 3)));
	assert_false(send_piece(greedy, piece(2, 3)));
	/* The same handle from another sender is another PUT. */
	assert_true(send_piece(other, piece(0, 3)));
	assert_false(send_piece(other, piece(1, 3)));
	assert_non_null(strstr(node->log, "raise max_ops and max_peer_ops"));
	assert_int_equal(entry->failures, 0);
	node_stop(node, 0);
	assert_int_equal(entry->failures, 3);
}

static void waiting_puts_each_go_to_one_entry_on_any_worker(void **state)
{
	const uint32_t length = 5 * MIB + TAIL;
	struct node *from = START_NODE(1, .opts.queue_depth = 16);
	const struct job *puts[2];

	(void)state;
	node = START_NODE(2, .opts.workers = 2, .opts.queue_depth = 16);
	assert_int_equal(weft_portal_set_lazy(node->engine, PORTAL, 1), 0);
	for (uint32_t i = 0; i < ARRAY_SIZE(puts); i++)
		puts[i] = put(from, length, 0);
	UNTIL(node_stats(node).waiting_puts == 2 * PIECES_AT_ONCE);
	for (uint32_t i = 0; i < ARRAY_SIZE(puts); i++) {
		const struct job *entry = POST(i, length, ONCE);

		UNTIL(entry->ended && puts[0]->successes + puts[1]->successes == i + 1);
		assert_int_equal(entry->successes, 1);
		assert_true(pattern_holds(entry->memory.span, TAG, 0));
	}
	world_assert_idle();
}

static void a_put_whose_entry_is_replaced_succeeds_on_neither_side(void **state)
{
	const uint32_t length = 7 * MIB;
	struct node *from = PLAIN_NODE(1);
	const struct job *second;
	const struct job *first;
	const struct job *op;

	(void)state;
	node = START_NODE(2, .opts.op_timeout_ms = 100);
	first = POST(0, length, .flags = 0);
	op = put(from, length, 300);
	UNTIL(worker_stats(node, 0).bytes_received >= MIB);
	job_unlink(first);
	second = POST(0, length, .flags = 0);
	UNTIL(op->ended && first->ended);
	assert_int_equal(op->successes + first->successes + second->successes, 0);
}

static void pieces_that_two_routers_carry_give_one_event(void **state)
{
	const uint32_t length = 6 * MIB + TAIL;
	const struct job *entry;
	const struct job *op;
	struct node *from =
		START_NODE(1, .nids = "192.0.2.1@o2ib", .routes = "o2ib2=192.0.2.3@o2ib");

	(void)state;
	(void)START_NODE(3, .nids = "192.0.2.3@o2ib 198.51.100.3@o2ib1",
	                 .routes = "o2ib2=198.51.100.4@o2ib1 o2ib2=198.51.100.5@o2ib1",
	                 .opts.flags = WEFT_ENGINE_ROUTER);
	(void)START_NODE(4, .nids = "198.51.100.4@o2ib1 203.0.113.4@o2ib2",
	                 .routes = "o2ib=198.51.100.3@o2ib1", .opts.flags = WEFT_ENGINE_ROUTER);
	(void)START_NODE(5, .nids = "198.51.100.5@o2ib1 203.0.113.5@o2ib2",
	                 .routes = "o2ib=198.51.100.3@o2ib1", .opts.flags = WEFT_ENGINE_ROUTER);
	node = START_NODE(2, .nids = "203.0.113.2@o2ib2", .opts.workers = 2,
	                  .routes = "o2ib=203.0.113.4@o2ib2 o2ib=203.0.113.5@o2ib2");
	for (uint32_t worker = 0; worker < 2; worker++) {
		entry = POST(worker, length, ONCE);
		op = put(from, length, 0);
		UNTIL(entry->ended && op->ended);
		assert_int_equal(op->successes, 1);
		assert_int_equal(entry->successes, 1);
		assert_true(pattern_holds(entry->memory.span, TAG, 0));
	}
	for (uint32_t router = 4; router <= 5; router++)
		assert_true(worker_stats(&world.nodes[router], 0).bytes_sent >= MIB);
}

int main(void)
{
	const struct CMUnitTest long_puts[] = {
		MOCK_SCENARIO(pieces_in_any_order_give_one_event_and_the_last_ack_waits_for_it),
		MOCK_SCENARIO(a_missing_piece_fails_the_put_and_withholds_the_last_ack),
		MOCK_SCENARIO(a_repeated_misplaced_or_oversized_piece_fails_its_put),
		MOCK_SCENARIO(the_rest_of_a_failed_put_reaches_no_other_entry),
		MOCK_SCENARIO(the_pieces_of_an_old_release_are_refused_with_the_cause),
		MOCK_SCENARIO(unfinished_puts_are_limited_for_each_sender_and_in_all),
		SCENARIO(waiting_puts_each_go_to_one_entry_on_any_worker),
		SCENARIO(a_put_whose_entry_is_replaced_succeeds_on_neither_side),
		SCENARIO(pieces_that_two_routers_carry_give_one_event),
	};
	int failures = 0;

	RUN_SCENARIOS(long_puts, ON_STRICT, failures);
	return failures != 0;
}
