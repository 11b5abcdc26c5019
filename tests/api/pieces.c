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

static void a_gibibyte_goes_and_comes_back(void **state)
{
	const struct route *route = *state;
	uint8_t *local = memory_of(route->from, REGION, WEFT_MAX_TRANSFER);
	uint8_t *remote = plain(WEFT_MAX_TRANSFER);

	move_in_pieces(route, true, local, remote, 0, WEFT_MAX_TRANSFER);
	move_in_pieces(route, false, local, remote, 0, WEFT_MAX_TRANSFER);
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
		SHM_TEST(a_gibibyte_goes_and_comes_back),
		ROUTE_TESTS(truncation_shortens_the_whole),
		ROUTE_TESTS(one_refused_piece_fails_the_whole),
		ROUTE_TESTS(cancel_stops_the_pieces_that_remain),
		RIG_TEST(pieces_need_no_more_than_the_smallest_limits),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
