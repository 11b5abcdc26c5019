/* Tests of transfers above WEFT_MAX_MESSAGE, which the engine splits into pieces. */
#include "support/buffers.h"
#include "support/routes.h"

#define WINDOW (WEFT_ENTRY_PUT | WEFT_ENTRY_GET | WEFT_ENTRY_REMOTE_OFFSET)

static void move_in_pieces(const struct route *route, bool is_put, uint8_t *local, uint8_t *remote,
                           uint32_t offset, uint32_t length)
{
	const uint32_t pieces = (length + WEFT_MAX_MESSAGE - 1) / WEFT_MAX_MESSAGE;
	struct work *entry = post(
		route->to->worker,
		(struct weft_entry){.flags = WINDOW, .addr = remote, .length = offset + length});
	struct work *work;

	pattern_fill(is_put ? local : remote + offset, length, length + is_put);
	work = start_op(route->from->worker, is_put,
	                (struct weft_op){.target = route->target,
	                                 .offset = offset,
	                                 .addr = local,
	                                 .length = length});
	ASSERT_ENDS(work, 0);
	/*
	 * No poll has run since the final event, so this shows that all pieces arrived before it.
	 */
	assert_true(pattern_holds(is_put ? remote + offset : local, length, length + is_put));
	assert_int_equal(work->last.delivery, WEFT_DELIVERED);
	assert_int_equal(work->last.length, length);
	assert_int_equal(work->last.requested, length);
	assert_int_equal(work->last.offset, offset);
	AWAIT(entry->bytes == length);
	assert_int_equal(entry->events, pieces);
	assert_int_equal(unlink_entry(entry), 0);
	ASSERT_ENDS(entry, -ECANCELED);
}

static void the_target_sees_each_piece_and_the_initiator_one_event(void **state)
{
	static const uint32_t lengths[] = {MIB + 1, 2 * MIB, 2 * MIB + 29, 19 * MIB - 1};
	const struct route *route = *state;

	for (enum memory_kind kind = PLAIN; kind <= REGION; kind++) {
		uint8_t *local = memory_of(route->from, kind, 20 * MIB);
		uint8_t *remote = memory_of(route->to, kind, 20 * MIB);

		for (uint32_t i = 0; i < 2 * COUNT_OF(lengths); i++)
			move_in_pieces(route, i % 2, local, remote, 12345, lengths[i / 2]);
	}
}

static struct work *post_for_one_event(const struct route *route, struct weft_entry entry)
{
	entry.flags |= WINDOW | WEFT_ENTRY_ONE_EVENT;
	return post(route->to->worker, entry);
}

static void an_entry_can_ask_for_one_event(void **state)
{
	static const uint32_t lengths[] = {100, MIB, MIB + 1, 2 * MIB, 9 * MIB - 1};
	const struct route *route = *state;
	uint8_t *local = plain(9 * MIB);
	uint8_t *remote = plain(10 * MIB);

	for (uint32_t i = 0; i < COUNT_OF(lengths); i++) {
		struct work *entry = post_for_one_event(
			route, (struct weft_entry){.flags = WEFT_ENTRY_AUTO_UNLINK,
		                                   .threshold = 1,
		                                   .addr = remote,
		                                   .length = 10 * MIB});
		struct work *work = put(route->from->worker,
		                        (struct weft_op){.target = route->target,
		                                         .offset = 12345,
		                                         .user_data = i,
		                                         .addr = pattern_fill(local, lengths[i], i),
		                                         .length = lengths[i]});

		ASSERT_ENDS(entry, 0);
		assert_true(pattern_holds(remote + 12345, lengths[i], i));
		assert_int_equal(entry->events, 1);
		assert_int_equal(entry->last.type, WEFT_EVENT_PUT_RECEIVED);
		assert_int_equal(entry->last.offset, 12345);
		assert_int_equal(entry->last.length, lengths[i]);
		assert_int_equal(entry->last.user_data, i);
		ASSERT_ENDS(work, 0);
	}
}

static void puts_that_overlap_in_time_each_give_one_event(void **state)
{
	const struct route *route = *state;
	const struct work *entry =
		post_for_one_event(route, (struct weft_entry){.flags = WEFT_ENTRY_TRUNCATE,
	                                                      .addr = plain(14 * MIB),
	                                                      .length = 14 * MIB});
	struct work *works[3];

	for (uint32_t i = 0; i < COUNT_OF(works); i++)
		works[i] = put(route->from->worker, (struct weft_op){.target = route->target,
		                                                     .offset = 6 * MIB * i,
		                                                     .addr = plain(6 * MIB),
		                                                     .length = 6 * MIB});
	for (uint32_t i = 0; i < COUNT_OF(works); i++)
		assert_int_equal(ASSERT_ENDS(works[i], 0)->last.length, i < 2 ? 6 * MIB : 2 * MIB);
	assert_int_equal(entry->events, 3);
	assert_int_equal(entry->bytes, 14 * MIB);
}

static void one_event_needs_remote_offsets_and_no_max_size(void **state)
{
	struct weft_entry entry = {
		.flags = WEFT_ENTRY_PUT | WEFT_ENTRY_ONE_EVENT, .addr = plain(8), .length = 8};
	struct weft_worker *worker = node_start(1, NULL)->worker;

	(void)state;
	assert_int_equal(try_post(worker, entry, NULL), -EINVAL);
	entry.flags |= WEFT_ENTRY_REMOTE_OFFSET;
	entry.max_size = 8;
	assert_int_equal(try_post(worker, entry, NULL), -EINVAL);
}

static void a_gibibyte_goes_and_comes_back(void **state)
{
	const struct route *route = *state;
	uint8_t *local = memory_of(route->from, REGION, WEFT_MAX_TRANSFER);
	uint8_t *remote = plain(WEFT_MAX_TRANSFER);

	move_in_pieces(route, true, local, remote, 0, WEFT_MAX_TRANSFER);
	move_in_pieces(route, false, local, remote, 0, WEFT_MAX_TRANSFER);
	const struct work *entry = post_for_one_event(
		route, (struct weft_entry){.addr = remote, .length = WEFT_MAX_TRANSFER});

	ASSERT_ENDS(put(route->from->worker, op_to(route->target, 0, local, WEFT_MAX_TRANSFER)), 0);
	assert_int_equal(entry->last.length, WEFT_MAX_TRANSFER);
}

static void truncation_shortens_the_whole(void **state)
{
	const struct route *route = *state;
	const uint32_t length = 3 * MIB;
	const uint32_t room = 2 * MIB + 100;
	uint8_t *local = pattern_fill(plain(length), length, 1);
	uint8_t *remote = plain(length);
	const struct weft_op op = {.target = route->target, .addr = local, .length = length};

	post(route->to->worker, (struct weft_entry){.flags = WINDOW | WEFT_ENTRY_TRUNCATE,
	                                            .addr = remote,
	                                            .length = room});
	assert_int_equal(ASSERT_ENDS(put(route->from->worker, op), 0)->last.length, room);
	assert_true(pattern_holds(remote, room, 1));
	assert_true(all_bytes_are(remote + room, length - room, 0));
	memset(local, CANARY, length);
	assert_int_equal(ASSERT_ENDS(get(route->from->worker, op), 0)->last.length, room);
	assert_true(pattern_holds(local, room, 1));
	assert_true(all_bytes_are(local + room, length - room, CANARY));
}

static void one_refused_piece_fails_the_whole(void **state)
{
	const struct route *route = *state;
	struct weft_op op = {.target = route->target, .addr = plain(3 * MIB), .length = 3 * MIB};

	post(route->to->worker,
	     (struct weft_entry){.flags = WINDOW, .addr = plain(2 * MIB), .length = 2 * MIB});
	assert_int_equal(ASSERT_ENDS(get(route->from->worker, op), -ENODATA)->last.delivery,
	                 WEFT_MAYBE_DELIVERED);
	op.timeout_ms = 200;
	assert_int_equal(ASSERT_ENDS(put(route->from->worker, op), -ETIMEDOUT)->last.delivery,
	                 WEFT_MAYBE_DELIVERED);
}

static void cancel_stops_the_pieces_that_remain(void **state)
{
	const struct route *route = *state;
	const uint32_t length = 256 * MIB;
	const struct work *entry =
		post(route->to->worker,
	             (struct weft_entry){.flags = WINDOW, .addr = plain(length), .length = length});

	for (uint32_t is_put = 0; is_put < 2; is_put++) {
		const uint32_t before = entry->successes;
		struct work *work = start_op(route->from->worker, is_put,
		                             (struct weft_op){.target = route->target,
		                                              .addr = plain(length),
		                                              .length = length});

		AWAIT(entry->successes > before);
		assert_int_equal(cancel(work), 0);
		assert_int_equal(ASSERT_ENDS(work, -ECANCELED)->last.delivery,
		                 WEFT_MAYBE_DELIVERED);
		round_trip(route->from->worker, route->to);
		assert_in_range(entry->successes - before, 1, 128);
	}
	assert_int_equal(stats_of(route->from->worker).ops, 0);
}

static void pieces_need_no_more_than_the_smallest_limits(void **state)
{
	const struct weft_engine_opts tight = {.max_ops = 1, .max_peer_ops = 1, .queue_depth = 2};
	const struct route route = {node_start(1, &tight), node_start(2, &tight), shm_process(2)};

	(void)state;
	for (uint32_t is_put = 0; is_put < 2; is_put++)
		move_in_pieces(&route, is_put, plain(9 * MIB), plain(9 * MIB), 0, 9 * MIB);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		ROUTE_TESTS(the_target_sees_each_piece_and_the_initiator_one_event),
		ROUTE_TESTS(an_entry_can_ask_for_one_event),
		ROUTE_TESTS(puts_that_overlap_in_time_each_give_one_event),
		RIG_TEST(one_event_needs_remote_offsets_and_no_max_size),
		SHM_TEST(a_gibibyte_goes_and_comes_back),
		ROUTE_TESTS(truncation_shortens_the_whole),
		ROUTE_TESTS(one_refused_piece_fails_the_whole),
		ROUTE_TESTS(cancel_stops_the_pieces_that_remain),
		RIG_TEST(pieces_need_no_more_than_the_smallest_limits),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
