/* Short PUTs that follow each other take a way of their own, which must differ in nothing. */
#include "support/buffers.h"
#include "support/routes.h"

#define PUTS 1500U /* more than any ring on the way holds */
#define ONCE (WEFT_ENTRY_PUT | WEFT_ENTRY_AUTO_UNLINK)

static struct weft_event events[2 * PUTS];
static uint32_t event_count;
static struct work *victim;

static void keep_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	(void)worker;
	(void)arg;
	assert_in_range(event_count, 0, COUNT_OF(events) - 1);
	events[event_count++] = *event;
}

static struct route connected(const struct weft_engine_opts *opts)
{
	const struct route route = {node_start(1, opts), node_start(2, opts), shm_process(2)};

	round_trip(route.from->worker, route.to);
	event_count = 0;
	return route;
}

static struct weft_op word_to(const struct route *route, uint64_t bits, uint8_t *word)
{
	return (struct weft_op){
		.target = route->target, .match_bits = bits, .addr = word, .length = 8};
}

static struct work *post_words(const struct route *route, uint64_t bits, uint8_t *sink,
                               uint32_t count)
{
	return post(route->to->worker, (struct weft_entry){.flags = ONCE,
	                                                   .match_bits = bits,
	                                                   .threshold = count,
	                                                   .addr = sink,
	                                                   .length = (size_t)count * 8});
}

/* Mostly like the one before, so that bursts form and are broken in every way. */
static void vary(struct weft_op *op, uint32_t longest)
{
	if (random_below(12) == 0)
		op->length = random_below(longest);
	else if (random_below(longest / 10) == 0)
		op->length = 8 + random_below(9);
	if (random_below(20) == 0)
		op->portal ^= 1;
	if (random_below(20) == 0)
		op->match_bits ^= 1;
	op->flags = random_below(50) == 0 ? WEFT_OP_ACK : 0;
	op->user_data++;
}

static void assert_describes(const struct weft_event *event, const struct weft_op *op)
{
	assert_int_equal(event->status, 0);
	assert_int_equal(event->portal, op->portal);
	assert_int_equal(event->match_bits, op->match_bits);
	assert_int_equal(event->user_data, op->user_data);
	assert_int_equal(event->offset, op->offset);
	assert_int_equal(event->length, op->length);
	assert_int_equal(event->requested, op->length);
}

static void run_mixed(uint32_t queue_depth, uint32_t longest)
{
	const uint32_t room = longest * PUTS;
	static struct weft_op ops[PUTS];
	static struct work *puts[PUTS];
	const struct route route = connected(
		&(struct weft_engine_opts){.queue_depth = queue_depth, .max_peer_ops = PUTS});
	uint8_t *source = pattern_fill(plain(room), room, queue_depth);
	uint8_t *sink = plain(room);
	struct weft_op op = word_to(&route, 0, source);
	struct work *entries[4];

	for (uint32_t i = 0; i < COUNT_OF(entries); i++)
		entries[i] =
			post(route.to->worker,
		             (struct weft_entry){.flags = WEFT_ENTRY_PUT | WEFT_ENTRY_REMOTE_OFFSET,
		                                 .portal = i / 2,
		                                 .match_bits = i % 2,
		                                 .addr = sink,
		                                 .length = room});
	route.to->on_event = keep_event;
	for (uint32_t i = 0; i < PUTS; i++) {
		vary(&op, longest);
		op.addr = source + op.offset;
		ops[i] = op;
		puts[i] = put(route.from->worker, op);
		op.offset += (uint32_t)op.length;
		if (random_below(150) == 0)
			poll_all();
	}
	AWAIT(event_count == PUTS);
	for (uint32_t i = 0; i < PUTS; i++) {
		assert_describes(&ASSERT_ENDS(puts[i], 0)->last, &ops[i]);
		assert_int_equal(puts[i]->last.peer.nid.value, route.target.nid.value);
		assert_describes(&events[i], &ops[i]);
		assert_int_equal(events[i].cookie,
		                 (uintptr_t)entries[ops[i].portal * 2 + ops[i].match_bits]);
	}
	assert_memory_equal(sink, source, op.offset);
	assert_true(all_bytes_are(sink + op.offset, room - op.offset, 0));
	assert_int_equal(stats_of(route.from->worker).ops, 0);
	route.to->on_event = NULL;
}

static void mixed_puts_arrive_in_order_with_their_own_events(void **state)
{
	(void)state;
	run_mixed(0, 40);
}

static void they_do_so_with_few_credits_too(void **state)
{
	(void)state;
	run_mixed(5, 40);
}

/* These go in batches or alone, and fill the ring of bytes. */
static void they_do_so_when_longer_than_a_slot(void **state)
{
	(void)state;
	run_mixed(0, 600);
}

static void batches_to_two_peers_keep_apart_and_keep_to_a_budget(void **state)
{
	const struct route first = connected(NULL);
	const struct route second = {first.from, node_start(3, NULL), shm_process(3)};
	const struct route *routes[] = {&first, &second};
	const size_t each = (size_t)30 * 80;
	uint8_t *source = pattern_fill(plain(2 * each), 2 * each, 1);
	uint8_t *sink = plain(2 * each);
	struct work *entries[2];

	(void)state;
	round_trip(first.from->worker, second.to);
	for (size_t side = 0; side < 2; side++)
		entries[side] = post(routes[side]->to->worker,
		                     (struct weft_entry){.flags = ONCE,
		                                         .threshold = 30,
		                                         .addr = sink + side * each,
		                                         .length = each});
	for (size_t i = 0; i < 60; i++) {
		const size_t side = i / 10 % 2;
		struct weft_op op = word_to(routes[side], 0,
		                            source + side * each + (i / 20 * 10 + i % 10) * 80);

		op.length = 80;
		put(first.from->worker, op);
	}
	weft_flush(first.from->worker);
	for (int left = 30, taken; left > 0; left -= taken) {
		taken = weft_poll(first.to->worker, 3);
		assert_in_range(taken, 1, 3);
	}
	ASSERT_ENDS(entries[0], 0);
	ASSERT_ENDS(entries[1], 0);
	assert_memory_equal(sink, source, 2 * each);
}

static void a_burst_to_two_peers_keeps_them_apart(void **state)
{
	const struct route first = connected(NULL);
	const struct route second = {first.from, node_start(3, NULL), shm_process(3)};
	uint8_t *source = pattern_fill(plain(KIB), KIB, 1);
	uint8_t *sink = plain(KIB);
	struct work *entries[] = {post_words(&first, 0, sink, 20),
	                          post_words(&second, 0, sink + 160, 20)};

	(void)state;
	round_trip(first.from->worker, second.to);
	for (size_t i = 0; i < 40; i++)
		put(first.from->worker, word_to(i < 20 ? &first : &second, 0, source + 8 * i));
	ASSERT_ENDS(entries[0], 0);
	ASSERT_ENDS(entries[1], 0);
	assert_memory_equal(sink, source, 320);
}

static void a_burst_counts_only_what_was_sent_and_stops_at_the_limit(void **state)
{
	const struct route route = connected(&(struct weft_engine_opts){.max_peer_ops = 10});
	struct weft_worker *worker = route.from->worker;
	const uint64_t sent = stats_of(worker).messages_sent;
	const struct weft_op op = word_to(&route, 0, plain(8));
	struct work *refused;

	(void)state;
	for (uint32_t i = 1; i <= 10; i++) {
		put(worker, op);
		assert_int_equal(stats_of(worker).ops, i);
		assert_int_equal(stats_of(worker).messages_sent, sent + i);
	}
	assert_int_equal(try_op(worker, true, op, &refused), -EAGAIN);
	AWAIT(route.from->seen[WEFT_EVENT_CAN_SEND] == 1);
}

static void a_wrong_put_is_refused_within_a_burst(void **state)
{
	const struct route route = connected(NULL);
	const struct weft_op good = word_to(&route, 0, plain(8));
	struct weft_op wrong[] = {good, good, good, good, good};
	struct work *refused;

	(void)state;
	wrong[0].portal = WEFT_PORTALS;
	wrong[1].addr = NULL;
	wrong[2].iov_count = 1;
	wrong[3].flags = 0x80;
	wrong[4].length += UINT64_C(1) << 32;
	for (uint32_t i = 0; i < COUNT_OF(wrong); i++) {
		put(route.from->worker, good);
		put(route.from->worker, good);
		assert_int_equal(try_op(route.from->worker, true, wrong[i], &refused),
		                 i == 4 ? -EMSGSIZE : -EINVAL);
	}
}

static void each_put_of_a_burst_has_an_id_until_its_event(void **state)
{
	const struct route route = connected(NULL);
	struct work *puts[100];

	(void)state;
	for (uint32_t i = 0; i < COUNT_OF(puts); i++) {
		puts[i] = put(route.from->worker, word_to(&route, 0, plain(8)));
		assert_true(i == 0 || puts[i]->id != puts[i - 1]->id);
	}
	for (uint32_t i = 0; i < COUNT_OF(puts); i++) {
		assert_int_equal(cancel(puts[i]), 0);
		assert_int_equal(weft_poll(route.from->worker, 1), 1);
		assert_true(puts[i]->ended);
		assert_int_equal(puts[i]->last.status, 0);
		assert_int_equal(cancel(puts[i]), -ENOENT);
	}
}

static void a_burst_moves_on_when_its_entry_is_used_up(void **state)
{
	const struct route route = connected(NULL);
	uint8_t *source = pattern_fill(plain(KIB), KIB, 1);
	uint8_t *sink = plain(KIB);
	struct work *entries[9];

	(void)state;
	for (size_t i = 0; i < COUNT_OF(entries); i++)
		entries[i] = post_words(&route, 0, sink + 56 * i, 7);
	for (size_t i = 0; i < 7 * COUNT_OF(entries); i++)
		put(route.from->worker, word_to(&route, 0, source + 8 * i));
	for (uint32_t i = 0; i < COUNT_OF(entries); i++)
		assert_int_equal(ASSERT_ENDS(entries[i], 0)->events, 7);
	assert_memory_equal(sink, source, 56 * COUNT_OF(entries));
}

/* The new entry takes the memory of the one that has just ended, under other bits. */
static void replace_victim(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	(void)arg;
	if (event->type == WEFT_EVENT_PUT_RECEIVED && (event->flags & WEFT_EVENT_FINAL))
		victim = post_window(worker, 1, plain(KIB), KIB);
}

static void a_burst_does_not_follow_its_entry_into_reuse(void **state)
{
	const struct route route = connected(NULL);
	struct work *entry = post_words(&route, 0, plain(KIB), 5);

	(void)state;
	route.to->on_event = replace_victim;
	for (uint32_t i = 0; i < 20; i++)
		put(route.from->worker, word_to(&route, 0, plain(8)));
	AWAIT(stats_of(route.to->worker).dropped == 15);
	assert_int_equal(entry->events, 5);
	assert_int_equal(victim->events, 0);
}

static void unlink_victim(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	(void)worker;
	(void)arg;
	if (event->type == WEFT_EVENT_PUT_RECEIVED && victim->events == 5)
		assert_int_equal(unlink_entry(victim), 0);
}

static void a_handler_can_unlink_in_the_middle_of_a_burst(void **state)
{
	const struct route route = connected(NULL);
	uint8_t *source = pattern_fill(plain(8), 8, 1);
	uint8_t *sink = plain(KIB);

	(void)state;
	victim = post_words(&route, 0, sink, 100);
	route.to->on_event = unlink_victim;
	for (uint32_t i = 0; i < 20; i++)
		put(route.from->worker, word_to(&route, 0, source));
	AWAIT(victim->ended && stats_of(route.to->worker).dropped == 15);
	assert_true(all_bytes_are(sink + 40, KIB - 40, 0));
}

static void a_burst_arrives_within_each_budget(void **state)
{
	const struct route route = connected(NULL);
	struct work *entry = post_words(&route, 0, plain(KIB), 100);

	(void)state;
	for (uint32_t i = 0; i < 100; i++)
		put(route.from->worker, word_to(&route, 0, plain(8)));
	weft_flush(route.from->worker);
	for (uint32_t i = 0; i < 1000 && !entry->ended; i++) {
		const uint32_t before = entry->events;

		assert_in_range(weft_poll(route.to->worker, 3), 0, 3);
		assert_in_range(entry->events - before, 0, 3);
	}
	assert_int_equal(entry->events, 100);
}

static void a_burst_leaves_with_an_engine_that_is_destroyed(void **state)
{
	const struct route route = connected(NULL);
	struct work *entry = post_words(&route, 0, plain(KIB), 20);

	(void)state;
	for (uint32_t i = 0; i < 20; i++)
		put(route.from->worker, word_to(&route, 0, plain(8)));
	node_stop(route.from, 0);
	assert_int_equal(ASSERT_ENDS(entry, 0)->events, 20);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(mixed_puts_arrive_in_order_with_their_own_events),
		RIG_TEST(they_do_so_with_few_credits_too),
		RIG_TEST(they_do_so_when_longer_than_a_slot),
		RIG_TEST(batches_to_two_peers_keep_apart_and_keep_to_a_budget),
		RIG_TEST(a_burst_to_two_peers_keeps_them_apart),
		RIG_TEST(a_burst_counts_only_what_was_sent_and_stops_at_the_limit),
		RIG_TEST(a_wrong_put_is_refused_within_a_burst),
		RIG_TEST(each_put_of_a_burst_has_an_id_until_its_event),
		RIG_TEST(a_burst_moves_on_when_its_entry_is_used_up),
		RIG_TEST(a_burst_does_not_follow_its_entry_into_reuse),
		RIG_TEST(a_handler_can_unlink_in_the_middle_of_a_burst),
		RIG_TEST(a_burst_arrives_within_each_budget),
		RIG_TEST(a_burst_leaves_with_an_engine_that_is_destroyed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
