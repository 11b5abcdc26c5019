/* Tests of peer discovery and Multi-Rail. */
#include <stdlib.h>

#include "engine/net/ping_block.h"
#include "engine/worker/worker.h"
#include "tests/sim/mock.h"
#include "tests/sim/workload.h"

#define A0 "192.0.2.1@o2ib"
#define A1 "198.51.100.1@o2ib1"
#define B0 "192.0.2.2@o2ib"
#define B1 "198.51.100.2@o2ib1"

#define RAILED(number, ...) START_NODE(number, .discovers = true, .nids = __VA_ARGS__)

static struct workload workload;

static struct weft_node known_to(const struct node *node, uint32_t worker, const char *nid)
{
	struct weft_node known = {.size = sizeof(known)};

	assert_int_equal(weft_peer_info(node_worker(node, worker),
	                                (struct weft_process){.nid = nid_of(nid)}, &known),
	                 0);
	return known;
}

static void a_peer_with_two_nids_is_one_to_every_worker(void **state)
{
	struct node *a = RAILED(1, A0 " " A1, .opts.workers = 3);
	struct node *b = RAILED(2, B0 " " B1, .opts.workers = 3);

	(void)state;
	for (uint32_t i = 0; i < 12; i++) {
		const struct exchange exchange = exchange_start_by(
			a, b, nid_of(B1),
			(struct shape){.length = SHORT, .op_worker = i % 3, .entry_worker = i % 2});

		exchange_succeeds(exchange);
		assert_int_equal(exchange.entry->last.peer.nid.value, nid_of(A0).value);
		assert_int_equal(exchange.op->last.peer.nid.value, nid_of(B1).value);
	}
	world_settle();
	for (uint32_t worker = 0; worker < 3; worker++) {
		const struct weft_node known = known_to(b, worker, A1);

		assert_int_equal(known.flags, WEFT_NODE_MULTI_RAIL);
		assert_int_equal(known.rail_count, 2);
		assert_int_equal(known.rails[0].nid.value, nid_of(A0).value);
	}
	assert_true(node_sees_up(a, nid_of(B0)) && !node_sees_up(a, nid_of(B1)));
	assert_true(node_sees_up(b, nid_of(A0)) && !node_sees_up(b, nid_of(A1)));
	assert_int_equal(a->last[WEFT_EVENT_PEER_DOWN].status, -EREMCHG);
	world_assert_idle();
}

static void an_entry_for_one_nid_takes_the_peers_others_and_nobody_else(void **state)
{
	struct node *a = RAILED(1, A0 " " A1);
	struct node *b = RAILED(2, B0 " " B1);
	struct node *other = RAILED(3, "192.0.2.3@o2ib");
	struct job *entry = job_new(b, 0, memory_plain(0, 0));

	(void)state;
	assert_int_equal(job_post(entry, (struct weft_entry){.flags = WEFT_ENTRY_PUT,
	                                                     .source.nid = nid_of(A1),
	                                                     .portal = PORTAL,
	                                                     .ignore_bits = UINT64_MAX}),
	                 0);
	for (uint32_t i = 0; i < 6; i++)
		exchange_succeeds(SEND_TO(a, b->self.nid, .length = 0));
	exchange_fails(SEND_TO(other, b->self.nid, .timeout_ms = 100), -ETIMEDOUT,
	               WEFT_MAYBE_DELIVERED);
	assert_int_equal(entry->successes, 6);
}

static void assert_spread(const char *one, const char *other)
{
	const uint64_t before[] = {sends_of(one), sends_of(other)};

	workload_assert_clean(&workload, 60);
	assert_in_range(sends_of(one) - before[0], 30, 200);
	assert_in_range(sends_of(other) - before[1], 30, 200);
}

static void traffic_spreads_over_networks_and_over_one_networks_nids(void **state)
{
	(void)state;
	workload_open(&workload, RAILED(1, A0 " " A1), RAILED(2, B0 " " B1), B0);
	workload_assert_clean(&workload, 4);
	assert_spread(A0, A1);

	workload_open(&workload, RAILED(3, "192.0.2.3@o2ib 192.0.2.13@o2ib"),
	              RAILED(4, "192.0.2.4@o2ib 192.0.2.14@o2ib"), "192.0.2.4@o2ib");
	workload_assert_clean(&workload, 4);
	assert_spread("192.0.2.3@o2ib", "192.0.2.13@o2ib");
	assert_spread("192.0.2.4@o2ib", "192.0.2.14@o2ib");
	world_assert_idle();
}

static void short_puts_take_the_fast_path_on_every_rail(void **state)
{
	struct node *a = RAILED(1, A0 " " A1);
	struct node *b = RAILED(2, B0 " " B1);
	struct job *entry = job_new(b, 0, memory_plain(64, 0));
	const struct weft_entry sink = {.flags = WEFT_ENTRY_PUT, .portal = PORTAL + 1};
	const struct weft_op put = {.target.nid = nid_of(B0), .portal = PORTAL + 1};
	const uint64_t *fast_puts = &node_worker(a, 0)->sent.tail;

	(void)state;
	workload_open(&workload, a, b, B0);
	workload_assert_clean(&workload, 8);
	world_settle();
	sim_tuning(world.fabric)->no_room_percent = 0;

	const uint64_t before[] = {sends_of(A0), sends_of(A1), *fast_puts};

	assert_int_equal(job_post(entry, sink), 0);
	for (uint32_t i = 0; i < 8; i++)
		assert_int_equal(job_put(job_new(a, 0, memory_plain(8, 0)), put), 0);
	assert_int_equal(*fast_puts - before[2], 8);
	UNTIL(entry->successes == 8);
	assert_int_equal(sends_of(A0) - before[0], 4);
	assert_int_equal(sends_of(A1) - before[1], 4);
}

static void a_cut_rail_is_avoided_and_taken_back(void **state)
{
	struct node *a = RAILED(1, A0 " " A1, .opts.queue_depth = 2);
	struct node *b = RAILED(2, B0 " " B1);
	struct workload_result result;

	(void)state;
	sim_tuning(world.fabric)->unread_limit_ms = 1;
	workload_open(&workload, a, b, B0);
	workload_run(&workload, 16, 100, 50);
	workload_fill(&workload, 16);
	cut(B0);
	workload_run(&workload, 16, 2000, 50);
	result = workload_finish(&workload);
	/* Deliveries continue while the messages on the cut rail wait for the peer timeout. */
	assert_in_range(result.longest_gap_ns, 0, WORLD_TIMEOUT_MS / 4 * NS_PER_MS);
	assert_in_range(result.maybe_delivered, 1, 4);
	assert_int_equal(result.never_sent, 0);
	assert_true(node_stats(a).resent > 0);
	assert_int_equal(known_to(a, 0, B0).rails[0].flags, 0);
	workload_assert_clean(&workload, 20);

	heal(B0);
	workload_run(&workload, 2, 2000, 100);
	assert_int_equal(workload_finish(&workload).maybe_delivered, 0);
	assert_int_equal(known_to(a, 0, B0).rails[0].flags, WEFT_RAIL_UP);
	assert_spread(A0, A1);
	assert_int_equal(a->events[WEFT_EVENT_PEER_DOWN] + b->events[WEFT_EVENT_PEER_DOWN], 0);
}

static void a_rail_that_is_down_from_the_start_delays_nothing(void **state)
{
	struct node *a = RAILED(1, A0 " " A1);
	uint64_t start_ns;

	(void)state;
	workload_open(&workload, a, RAILED(2, B0 " " B1), B0);
	cut(B1);
	start_ns = world_now();
	workload_assert_clean(&workload, 30);
	assert_in_range(world_now() - start_ns, 0, 100 * NS_PER_MS);
	heal(B1);
}

static void with_every_rail_gone_an_operation_was_never_sent(void **state)
{
	struct node *a = RAILED(1, A0 " " A1);
	struct node *b = RAILED(2, B0 " " B1);

	(void)state;
	warm_up(a, b);
	node_stop(b, 0);
	UNTIL(!node_sees_up(a, nid_of(B0)));
	exchange_fails(SEND_TO(a, nid_of(B1), .length = LONG), -EHOSTUNREACH, WEFT_NEVER_SENT);
	assert_int_equal(a->events[WEFT_EVENT_PEER_DOWN], 1);
}

static void an_operation_that_waits_for_a_rail_keeps_its_deadline(void **state)
{
	struct node *a = RAILED(1, A0 " " A1);
	struct node *b = RAILED(2, B0 " " B1);
	struct exchange cancelled;

	(void)state;
	warm_up(a, b);
	sim_break(world.fabric, nid_of(B0), 100);
	sim_break(world.fabric, nid_of(B1), 100);
	UNTIL(!node_sees_up(a, nid_of(B0)));
	b->frozen = true;
	cancelled = SEND_TO(a, b->self.nid, .length = SHORT);
	exchange_fails(SEND_TO(a, b->self.nid, .timeout_ms = 50), -ETIMEDOUT, WEFT_NEVER_SENT);
	job_cancel(cancelled.op);
	exchange_fails(cancelled, -ECANCELED, WEFT_NEVER_SENT);
	b->frozen = false;
}

static void a_restart_is_one_event_however_many_rails_notice(void **state)
{
	struct node *a = RAILED(1, A0 " " A1, .opts.workers = 2);
	struct node *b = RAILED(2, B0 " " B1);

	(void)state;
	for (uint32_t restarts = 0; restarts < 3; restarts++) {
		workload_open(&workload, a, b, B0);
		workload_run(&workload, 8, 1500, 100);
		(void)workload_finish(&workload);
		assert_spread(A0, A1);
		assert_int_equal(a->events[WEFT_EVENT_PEER_RESTARTED], restarts);
		assert_true(node_sees_up(a, nid_of(B0)) && !node_sees_up(a, nid_of(B1)));
		node_restart(b);
	}
}

static void a_restart_that_a_later_rail_notices_ends_nothing_that_has_begun(void **state)
{
	struct node *b = RAILED(2, B0 " " B1);
	struct node *a = RAILED(1, A1);

	(void)state;
	workload_open(&workload, a, b, B1);
	workload_assert_clean(&workload, 1);
	node_stop(a, 0);
	UNTIL(b->events[WEFT_EVENT_PEER_DOWN]);
	workload_open(&workload, RAILED(1, A0 " " A1), b, B0);
	workload_assert_clean(&workload, 4);
	assert_spread(A0, A1);
	assert_int_equal(b->events[WEFT_EVENT_PEER_DOWN], 1);
}

static void a_nid_that_passes_to_another_process_gets_none_of_the_first_ones_traffic(void **state)
{
	struct node *a = RAILED(1, A0 " " A1);
	struct node *b = RAILED(2, B0 " " B1);
	struct node *new_owner;

	(void)state;
	workload_open(&workload, a, b, B0);
	workload_assert_clean(&workload, 10);
	node_stop(b, 0);
	UNTIL(!node_sees_up(a, nid_of(B0)));
	b = RAILED(2, B0);
	new_owner = RAILED(3, B1);
	workload_assert_clean(&workload, 30);
	assert_int_equal(node_stats(new_owner).dropped, 0);
	assert_int_equal(known_to(a, 0, B0).rail_count, 1);
	exchange_succeeds(EXCHANGE(a, new_owner, .length = SHORT));
	assert_true(node_sees_up(a, b->self.nid) && node_sees_up(a, new_owner->self.nid));
}

static void shared_memory_is_found_preferred_and_survived(void **state)
{
	struct node *a = RAILED(1, A0 " 1@shm");
	struct node *b = RAILED(2, "2@shm " B0, .opts.workers = 2);
	struct exchange exchange;
	uint64_t on_network;

	(void)state;
	sim_tuning(world.fabric)->unread_limit_ms = 1;
	workload_open(&workload, a, b, B0);
	workload_assert_clean(&workload, 1);
	on_network = sends_of(A0) + sends_of(B0);
	workload_assert_clean(&workload, 60);
	exchange =
		exchange_start_by(b, a, nid_of(A0), (struct shape){.length = 2 * WEFT_MAX_MESSAGE});
	exchange_succeeds(exchange);
	assert_int_equal(exchange.op->last.peer.nid.value, nid_of(A0).value);
	assert_int_equal(sends_of(A0) + sends_of(B0), on_network);
	assert_true(node_sees_up(b, nid_of(A0)) && !node_sees_up(b, nid_of("1@shm")));

	cut("2@shm");
	world_pass_ms(2 * WORLD_TIMEOUT_MS);
	workload_assert_clean(&workload, 20);
	assert_int_equal(a->events[WEFT_EVENT_PEER_DOWN], 0);
	heal("2@shm");
}

static void add_nid(const struct node *node, const char *text)
{
	const struct weft_nid nid = nid_of(text);
	const struct weft_change change = {.size = sizeof(change), .nids = &nid, .nid_count = 1};

	assert_int_equal(weft_engine_change(node->engine, &change, NULL), 0);
}

/*
 * Assert that each side sees the other under its primary NID, and that the traffic ends up on shm
 * alone.
 */
static void assert_move_to_shared_memory(struct node *a, struct node *b)
{
	uint64_t on_network = 0;

	for (uint32_t round = 0; round < 3; round++) {
		world_pass_ms(round ? 150 : 5);
		on_network = sends_of(A0) + sends_of(B0);
		for (uint32_t i = 0; i < 8; i++) {
			struct node *from = i < 4 ? a : b;
			struct node *to = i < 4 ? b : a;
			const struct exchange exchange = exchange_start_by(
				from, to, to->self.nid, (struct shape){.length = SHORT});

			exchange_succeeds(exchange);
			assert_int_equal(exchange.entry->last.peer.nid.value, from->self.nid.value);
		}
	}
	assert_int_equal(sends_of(A0) + sends_of(B0), on_network);
}

static void a_shm_nid_that_is_added_while_apart_waits_until_the_peer_knows_it(void **state)
{
	struct node *a = RAILED(1, A0);
	struct node *b = RAILED(2, B0 " 2@shm");

	(void)state;
	exchange_succeeds(exchange_start_by(a, b, b->self.nid, (struct shape){.length = SHORT}));
	(void)sim_break(world.fabric, nid_of(A0), 100);
	world_settle();
	add_nid(a, "1@shm");
	assert_move_to_shared_memory(a, b);
}

static void shm_nids_that_are_added_in_turn_come_into_use(void **state)
{
	struct node *a = RAILED(1, A0);
	struct node *b = RAILED(2, B0);

	(void)state;
	exchange_succeeds(exchange_start_by(a, b, b->self.nid, (struct shape){.length = SHORT}));
	add_nid(a, "1@shm");
	world_pass_ms(150);
	add_nid(b, "2@shm");
	assert_move_to_shared_memory(a, b);
}

/* This happens when the peer runs in a container with its own runtime folder. */
static void another_process_at_the_peers_shm_nid_is_not_the_peer(void **state)
{
	struct node *a = RAILED(1, A0 " 1@shm");
	struct node *b = RAILED(2, B0 " 2@shm");

	(void)state;
	workload_open(&workload, a, b, B0);
	workload_assert_clean(&workload, 4);
	(void)sim_break(world.fabric, nid_of("2@shm"), 100);
	sim_kill(world.fabric, nid_of("2@shm"));
	(void)RAILED(3, "2@shm");
	world_settle();
	workload_run(&workload, 2, 100, 20);
	assert_int_equal(workload_finish(&workload).delivered, 10);
	assert_int_equal(known_to(a, 0, B0).rails[1].nid.value, nid_of("2@shm").value);
	assert_int_equal(known_to(a, 0, B0).rails[1].flags, 0);
	assert_true(node_sees_up(a, nid_of(B0)) && node_sees_up(a, nid_of("2@shm")));
}

static void without_discovery_each_nid_is_a_peer(void **state)
{
	struct node *a = RAILED(1, A0 " " A1);
	struct node *b = START_NODE(2, .nids = B0 " " B1);

	(void)state;
	workload_open(&workload, a, b, B1);
	workload_assert_clean(&workload, 20);
	assert_int_equal(sends_of(A0) + sends_of(B0), 0);
	assert_true(node_sees_up(a, nid_of(B1)) && node_sees_up(b, nid_of(A1)));
}

/* A ping block captured from Lustre 2.17.0 at 192.0.2.2@o2ib. */
static const uint8_t kernel_block[] = {0x67, 0x6e, 0x69, 0x70, 0x1e, 0, 0, 0, 0x39, 0x30, 0, 0, 2,
                                       0,    0,    0,    0,    0,    0, 0, 0, 0,    9,    0, 2, 0,
                                       0,    0,    0,    0,    0,    0, 2, 2, 0,    0xc0, 0, 0, 5,
                                       0,    0xde, 0xc0, 0xaa, 0x15, 0, 0, 0, 0};

static void answer(struct mock *mock, const struct lnet_header *request, uint32_t length)
{
	MOCK_SEND(mock, .type = LINK_IMMEDIATE, .header = lnet_answer(request, length),
	          .payload = kernel_block);
}

static void a_kernel_is_pinged_and_pushed_to_before_its_traffic(void **state)
{
	struct node *a = RAILED(1, A0 " 1@shm " A1);
	struct mock *kernel = mock_open(2);
	const struct exchange exchange = SEND_TO(a, nid_of(B0), .length = SHORT);
	struct weft_node pushed = {.size = sizeof(pushed)};
	struct link_message message;

	(void)state;
	mock_accept(kernel);
	message = mock_expect(kernel, LINK_IMMEDIATE);
	assert_true(message.header.type == LNET_GET && message.header.portal == 0 &&
	            message.header.match_bits == WEFT_PING_BITS);
	answer(kernel, &message.header, sizeof(kernel_block));

	message = mock_expect(kernel, LINK_IMMEDIATE);
	/* The push lists 0@lo and the two o2ib NIDs, and omits the shm NID. */
	assert_int_equal(message.header.length, 64);
	assert_memory_equal(message.payload, kernel_block, 12);
	assert_int_equal(weft_ping_read(message.payload, 64, &pushed), 0);
	assert_int_equal(pushed.rails[1].nid.value, nid_of(A1).value);
	world_settle();
	assert_int_equal(mock_unread(kernel), 0);
	answer(kernel, &message.header, 64);
	assert_int_equal(mock_expect(kernel, LINK_IMMEDIATE).header.match_bits,
	                 exchange.match_bits);
}

static void a_kernel_is_told_of_a_deleted_nid_with_a_higher_sequence(void **state)
{
	struct node *a = RAILED(1, A0 " " A1);
	struct mock *kernel = mock_open(2);
	const struct weft_nid deleted = nid_of(A1);
	const struct weft_change change = {.size = sizeof(change),
	                                   .flags = WEFT_CHANGE_DELETE,
	                                   .nids = &deleted,
	                                   .nid_count = 1};
	struct link_message message;
	struct ping before;
	struct ping after;

	(void)state;
	(void)SEND_TO(a, nid_of(B0), .length = SHORT);
	mock_accept(kernel);
	message = mock_expect(kernel, LINK_IMMEDIATE);
	answer(kernel, &message.header, sizeof(kernel_block));
	message = mock_expect(kernel, LINK_IMMEDIATE);
	assert_true(ping_decode(message.payload, message.header.length, deleted, &before));
	answer(kernel, &message.header, message.header.length);
	(void)mock_expect(kernel, LINK_IMMEDIATE);

	assert_int_equal(weft_engine_change(a->engine, &change, NULL), 0);
	message = mock_expect(kernel, LINK_IMMEDIATE);
	assert_true(is_ping_or_push(&message.header) && !message.header.user_data);
	assert_true(ping_decode(message.payload, message.header.length, deleted, &after));
	assert_true(ping_lists(&before, deleted) && !ping_lists(&after, deleted) &&
	            !after.from_weft);
	assert_true(after.sequence > before.sequence);
}

static void a_peer_that_answers_no_ping_still_gets_its_traffic(void **state)
{
	struct mock *mute = mock_open(2);
	const struct exchange exchange = SEND_TO(RAILED(1, A0), nid_of(B0), .length = SHORT);

	(void)state;
	mock_accept(mute);
	assert_int_equal(mock_expect(mute, LINK_IMMEDIATE).header.match_bits, WEFT_PING_BITS);
	assert_int_equal(mock_expect(mute, LINK_IMMEDIATE).header.match_bits, exchange.match_bits);
}

static void a_ping_may_be_cut_or_start_anywhere(void **state)
{
	struct node *a = START_NODE(1, .nids = A0 " 1@shm");
	struct mock *kernel = mock_join(2, a);
	static const uint32_t cases[][3] = {
		{0, 272, 48}, {0, 20, 20}, {32, 272, 16}, {48, 8, 0}, {UINT32_MAX, 8, 0}};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		MOCK_SEND(kernel, .type = LINK_IMMEDIATE,
		          .header = {.type = LNET_GET,
		                     .match_bits = WEFT_PING_BITS,
		                     .offset = cases[i][0],
		                     .length = cases[i][1]});
		assert_int_equal(mock_expect(kernel, LINK_IMMEDIATE).header.length, cases[i][2]);
	}
}

static void push(struct mock *kernel, const char *first, const char *second)
{
	uint8_t block[sizeof(kernel_block) + 16] = {0};
	struct link_message message;

	memcpy(block, kernel_block, sizeof(kernel_block));
	store_le32(block + 12, 3);
	store_le64(block + 32, nid_of(first).value);
	store_le64(block + 48, nid_of(second).value);
	MOCK_SEND(kernel, .type = LINK_IMMEDIATE, .payload = block,
	          .header = {
			  .type = LNET_PUT, .match_bits = WEFT_PING_BITS, .length = sizeof(block)});
	do
		message = mock_expect(kernel, LINK_IMMEDIATE);
	while (message.header.type == LNET_GET);
	assert_true(message.header.type == LNET_ACK && message.header.length == sizeof(block));
}

static void a_push_is_believed_only_about_its_sender(void **state)
{
	struct node *a = RAILED(1, A0);
	struct mock *kernel = mock_join(2, a);
	static const char *const invalid[][2] = {
		{B1, "192.0.2.9@o2ib"}, {B0, A0}, {B0, "1@shm"}, {B0, B0}};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(invalid); i++) {
		push(kernel, invalid[i][0], invalid[i][1]);
		assert_int_equal(known_to(a, 0, B0).rail_count, 1);
	}
	push(kernel, B1, B0);
	assert_int_equal(known_to(a, 0, B0).rails[0].nid.value, nid_of(B1).value);
}

static void a_nids_new_owner_is_not_taken_for_the_former_one(void **state)
{
	struct node *a = RAILED(1, A0 " " A1);
	struct node *b = RAILED(2, B0 " " B1);
	struct node *new_owner;

	(void)state;
	workload_open(&workload, a, b, B0);
	workload_assert_clean(&workload, 10);
	node_stop(b, 0);
	UNTIL(!node_sees_up(a, nid_of(B0)));
	new_owner = RAILED(3, B1);
	(void)exchange_start_by(new_owner, a, nid_of(A1), (struct shape){.length = SHORT});
	UNTIL(node_sees_up(a, nid_of(B1)));
	exchange_fails(SEND_TO(a, nid_of(B0), .length = SHORT), -EHOSTUNREACH, WEFT_NEVER_SENT);
	assert_false(node_sees_up(a, nid_of(B0)));
	assert_int_equal(node_stats(new_owner).dropped, 0);
}

static void a_rail_that_has_refused_is_dialled_again_while_another_is_silent(void **state)
{
	struct node *a = RAILED(1, A0 " " A1);
	struct node *b = RAILED(2, B0 " " B1);

	(void)state;
	warm_up(a, b);
	node_stop(b, 0);
	(void)RAILED(2, B1);
	cut(B1);
	UNTIL(!node_sees_up(a, nid_of(B0)));
	(void)SEND_TO(a, nid_of(B0), .length = SHORT);
	world_pass_ms(50);
	exchange_is_prompt(EXCHANGE(a, RAILED(3, B0), .length = SHORT));
	heal(B1);
}

/* After each restart one network rail is blocked at first, alternating between the two. */
static void a_restart_is_reported_once_under_the_primary_whichever_rail_finds_it(void **state)
{
	static const char *const rails[] = {B0, B1, "2@shm"};
	struct node *a = RAILED(1, A0 " " A1 " 1@shm");
	struct node *b = RAILED(2, B0 " " B1 " 2@shm");

	(void)state;
	sim_tuning(world.fabric)->unread_limit_ms = 1;
	warm_up(a, b);
	for (uint32_t restarts = 1; restarts <= 4; restarts++) {
		node_stop(b, 0);
		UNTIL(!node_sees_up(a, nid_of(B0)));
		node_restart(b);
		sim_hold(world.fabric, nid_of(rails[restarts % 2]), SIM_HOLD_REQUESTS);
		warm_up(a, b);
		heal(rails[restarts % 2]);
		world_pass_ms(50);
		assert_int_equal(a->events[WEFT_EVENT_PEER_RESTARTED], restarts);
		assert_int_equal(a->last[WEFT_EVENT_PEER_RESTARTED].peer.nid.value,
		                 nid_of(B0).value);
	}
}

static void resetting_or_quiescing_one_rail_leaves_the_peer_up(void **state)
{
	struct node *a = RAILED(1, A0 " " A1 " 1@shm");
	struct node *b = RAILED(2, B0 " " B1 " 2@shm");

	(void)state;
	workload_open(&workload, a, b, B0);
	workload_assert_clean(&workload, 10);
	assert_int_equal(weft_net_quiesce(a->engine, nid_of("1@shm")), 0);
	world_settle();
	workload_assert_clean(&workload, 10);
	assert_int_equal(weft_net_reset(b->engine, nid_of(B0)), 0);
	world_pass_ms(100);
	workload_assert_clean(&workload, 4);
	assert_spread(A0, A1);
	assert_int_equal(a->events[WEFT_EVENT_PEER_DOWN] + a->events[WEFT_EVENT_PEER_RESTARTED], 0);
	assert_int_equal(weft_net_resume(a->engine, nid_of("1@shm")), 0);
}

static void the_answer_to_a_ping_outlasts_the_timeouts_of_its_sender(void **state)
{
	struct node *a = START_NODE(1, .opts = {.queue_depth = 2, .peer_timeout_ms = 100});
	struct node *b = START_NODE(2, .opts = {.op_timeout_ms = 20, .peer_timeout_ms = 100});
	struct job *ping = job_new(a, 0, memory_plain(WEFT_PING_BYTES, 0));

	(void)state;
	/* Two waiting PUTs hold all of b's credits, so b cannot send the ping's REPLY. */
	assert_int_equal(weft_portal_set_lazy(a->engine, PORTAL, 1), 0);
	exchange_succeeds(EXCHANGE(a, b, .length = SHORT));
	for (uint32_t i = 0; i < 2; i++)
		(void)EXCHANGE(b, a, .length = 8, .no_ack = true, .no_entry = true);
	world_settle();
	assert_int_equal(job_get(ping, (struct weft_op){.target.nid = b->self.nid,
	                                                .match_bits = WEFT_PING_BITS}),
	                 0);
	world_pass_ms(300);
	assert_false(ping->ended);
	assert_int_equal(weft_portal_set_lazy(a->engine, PORTAL, 0), 0);
	UNTIL(ping->ended);
	assert_int_equal(ping->last.status, 0);
}

static void ping_succeeds(struct node *from, const char *nid)
{
	struct job *ping = job_new(from, 0, memory_plain(WEFT_PING_BYTES, 0));

	assert_int_equal(job_get(ping, (struct weft_op){.target.nid = nid_of(nid),
	                                                .match_bits = WEFT_PING_BITS}),
	                 0);
	UNTIL(ping->ended);
	assert_int_equal(ping->last.status, 0);
}

static void a_ping_keeps_to_the_nid_that_it_names(void **state)
{
	struct node *a = RAILED(1, A0 " " A1);
	struct node *b = RAILED(2, B0 " " B1);
	uint64_t sends;

	(void)state;
	ping_succeeds(a, B1);
	assert_int_equal(sim_counters(world.fabric, nid_of(A0))->connects, 0);
	/* Once both rails are in use, any other operation would alternate between them. */
	workload_open(&workload, a, b, B0);
	workload_assert_clean(&workload, 4);
	assert_spread(A0, A1);
	sends = sends_of(A0);
	for (uint32_t i = 0; i < 8; i++)
		ping_succeeds(a, B1);
	assert_int_equal(sends_of(A0), sends);
}

static void inject_fault(struct node *node)
{
	const struct weft_nid nid = node->nids[sim_below(&world.random, node->nid_count)];

	switch (sim_below(&world.random, 5)) {
	case 0:
		sim_hold(world.fabric, nid, SIM_HOLD_WIRE);
		break;
	case 1:
		(void)sim_break(world.fabric, nid, 70);
		break;
	case 2:
		assert_int_equal(weft_net_reset(node->engine, nid), 0);
		break;
	default:
		sim_hold(world.fabric, nid, 0);
	}
}

/* Set WEFT_SIM_ROUNDS to run more rounds. */
static void every_outcome_is_accurate_under_random_faults(void **state)
{
	static struct workload back;
	const char *given = getenv("WEFT_SIM_ROUNDS");
	const uint64_t rounds = given ? strtoull(given, NULL, 10) : 2;
	struct node *nodes[] = {
		RAILED(1, A0 " " A1 " 1@shm", .opts = {.workers = 2, .peer_timeout_ms = 100}),
		RAILED(2, B1 " 2@shm " B0, .opts = {.workers = 3, .peer_timeout_ms = 100})};

	(void)state;
	sim_tuning(world.fabric)->unread_limit_ms = 1;
	workload_open(&workload, nodes[0], nodes[1], B0);
	workload_open(&back, nodes[1], nodes[0], A1);
	for (uint64_t round = 0; round < rounds; round++) {
		for (uint32_t i = 0; i < 40; i++) {
			workload_fill(&workload, 8);
			workload_fill(&back, 8);
			for (uint32_t steps = sim_below(&world.random, 20); steps; steps--)
				world_step(10 * NS_PER_US);
			inject_fault(nodes[sim_below(&world.random, 2)]);
			world_pass_ms(sim_below(&world.random, 30));
		}
		for (uint32_t i = 0; i < 6; i++)
			sim_hold(world.fabric, nodes[i % 2]->nids[i / 2], 0);
		(void)workload_finish(&workload);
		(void)workload_finish(&back);
		world_pass_ms(300);
		workload_assert_clean(&workload, 10);
		workload_assert_clean(&back, 10);
	}
	world_assert_idle();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCENARIO(a_peer_with_two_nids_is_one_to_every_worker),
		SCENARIO(an_entry_for_one_nid_takes_the_peers_others_and_nobody_else),
		SCENARIO(traffic_spreads_over_networks_and_over_one_networks_nids),
		SCENARIO(short_puts_take_the_fast_path_on_every_rail),
		SCENARIO(a_cut_rail_is_avoided_and_taken_back),
		SCENARIO(a_rail_that_is_down_from_the_start_delays_nothing),
		SCENARIO(with_every_rail_gone_an_operation_was_never_sent),
		SCENARIO(an_operation_that_waits_for_a_rail_keeps_its_deadline),
		SCENARIO(a_restart_is_one_event_however_many_rails_notice),
		SCENARIO(a_restart_that_a_later_rail_notices_ends_nothing_that_has_begun),
		SCENARIO(a_nid_that_passes_to_another_process_gets_none_of_the_first_ones_traffic),
		SCENARIO(shared_memory_is_found_preferred_and_survived),
		SCENARIO(a_shm_nid_that_is_added_while_apart_waits_until_the_peer_knows_it),
		SCENARIO(shm_nids_that_are_added_in_turn_come_into_use),
		SCENARIO(another_process_at_the_peers_shm_nid_is_not_the_peer),
		SCENARIO(without_discovery_each_nid_is_a_peer),
		MOCK_SCENARIO(a_kernel_is_pinged_and_pushed_to_before_its_traffic),
		MOCK_SCENARIO(a_kernel_is_told_of_a_deleted_nid_with_a_higher_sequence),
		MOCK_SCENARIO(a_peer_that_answers_no_ping_still_gets_its_traffic),
		MOCK_SCENARIO(a_ping_may_be_cut_or_start_anywhere),
		MOCK_SCENARIO(a_push_is_believed_only_about_its_sender),
		SCENARIO(a_nids_new_owner_is_not_taken_for_the_former_one),
		SCENARIO(a_rail_that_has_refused_is_dialled_again_while_another_is_silent),
		SCENARIO(a_restart_is_reported_once_under_the_primary_whichever_rail_finds_it),
		SCENARIO(resetting_or_quiescing_one_rail_leaves_the_peer_up),
		SCENARIO(the_answer_to_a_ping_outlasts_the_timeouts_of_its_sender),
		SCENARIO(a_ping_keeps_to_the_nid_that_it_names),
		SCENARIO(every_outcome_is_accurate_under_random_faults),
	};
	int failures = 0;

	RUN_SCENARIOS(tests, ON_STRICT | ON_ABORTING, failures);
	return failures != 0;
}
