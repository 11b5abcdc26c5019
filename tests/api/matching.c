/* LNet's matching rules, for PUT and GET, short and long, on every route. */
#include "support/buffers.h"
#include "support/routes.h"

#define BOTH     (WEFT_ENTRY_PUT | WEFT_ENTRY_GET)
#define REMOTE   WEFT_ENTRY_REMOTE_OFFSET
#define TRUNCATE WEFT_ENTRY_TRUNCATE
#define AUTO     WEFT_ENTRY_AUTO_UNLINK
#define TOP_BIT  (UINT64_C(1) << 63)
#define PORTAL   5U
/* The length of every entry. Lengths and offsets in rules[] are in units of trial.unit bytes. */
#define UNITS     10U
#define LONG_UNIT 20001U

enum outcome {
	END_OF_RULE,
	TAKEN,
	TAKEN_LAST, /* taken, and the entry unlinks */
	DROPPED,
};

struct message {
	uint64_t bits;
	uint32_t offset;
	uint32_t length;
	enum outcome outcome;
	uint32_t lands_at;
	uint32_t moved;
};

struct rule {
	const char *name;
	struct weft_entry entry;
	struct message messages[4];
};

/* clang-format off */
static const struct rule rules[] = {
	{"all 64 bits count", {.match_bits = TOP_BIT | 1},
	 {{1, 0, 1, DROPPED, 0, 0}, {TOP_BIT, 0, 1, DROPPED, 0, 0}, {TOP_BIT | 1, 0, 1, TAKEN, 0, 1}}},
	{"ignored bits do not count", {.match_bits = 0x15, .ignore_bits = TOP_BIT | 0xf},
	 {{0x1a, 0, 1, TAKEN, 0, 1}, {0x25, 0, 1, DROPPED, 0, 0}, {TOP_BIT | 0x10, 0, 1, TAKEN, 1, 1}}},
	{"each follows the last, whatever its offset", {0},
	 {{0, 5, 2, TAKEN, 0, 2}, {0, 0, 0, TAKEN, 2, 0}, {0, 99, 8, TAKEN, 2, 8}, {0, 0, 1, DROPPED, 0, 0}}},
	{"a remote offset is obeyed", {.flags = REMOTE},
	 {{0, 7, 3, TAKEN, 7, 3}, {0, 0, 10, TAKEN, 0, 10}, {0, 8, 3, DROPPED, 0, 0}, {0, 11, 1, DROPPED, 0, 0}}},
	{"what is too long is dropped, and uses nothing up", {.flags = AUTO, .threshold = 1},
	 {{0, 0, 11, DROPPED, 0, 0}, {0, 0, 10, TAKEN_LAST, 0, 10}}},
	{"truncation cuts to the room", {.flags = TRUNCATE},
	 {{0, 0, 7, TAKEN, 0, 7}, {0, 0, 7, TAKEN, 7, 3}, {0, 0, 7, TAKEN, 10, 0}}},
	{"truncation at a remote offset", {.flags = TRUNCATE | REMOTE},
	 {{0, 9, 12, TAKEN, 9, 1}, {0, 0, 12, TAKEN, 0, 10}}},
	{"a used-up entry stays, and takes nothing", {.threshold = 2},
	 {{0, 0, 1, TAKEN, 0, 1}, {0, 0, 1, TAKEN, 1, 1}, {0, 0, 1, DROPPED, 0, 0}}},
	{"auto-unlink at the threshold", {.flags = AUTO, .threshold = 2},
	 {{0, 0, 1, TAKEN, 0, 1}, {0, 0, 1, TAKEN_LAST, 1, 1}, {0, 0, 1, DROPPED, 0, 0}}},
	{"max-size is the room", {.max_size = 4},
	 {{0, 0, 5, DROPPED, 0, 0}, {0, 0, 4, TAKEN, 0, 4}, {0, 0, 3, TAKEN, 4, 3}, {0, 0, 1, DROPPED, 0, 0}}},
	{"auto-unlink when less than max-size is left", {.flags = AUTO | TRUNCATE, .max_size = 4},
	 {{0, 0, 9, TAKEN, 0, 4}, {0, 0, 2, TAKEN, 4, 2}, {0, 0, 1, TAKEN_LAST, 6, 1}}},
	{"max-size gives no room past the end", {.flags = REMOTE, .max_size = 4},
	 {{0, 8, 4, DROPPED, 0, 0}, {0, 1, 4, TAKEN, 1, 4}}},
};
/* clang-format on */

#define CHECK(condition) _assert_true(condition, trial->rule->name, __FILE__, __LINE__)

struct trial {
	const struct route *route;
	const struct rule *rule;
	bool is_put;
	uint32_t unit;
	uint8_t *memory; /* the entry's memory, then a guard area of equal size */
	struct work *entry;
};

/*
 * Start an operation and return whether it failed. Most dropped messages get no answer, so the
 * operation is cancelled once the target counts a drop.
 */
static bool ends_unmatched(const struct route *route, bool is_put, struct weft_op op)
{
	const uint64_t dropped = stats_of(route->to->worker).dropped;
	struct work *work = start_op(route->from->worker, is_put, op);

	AWAIT(work->ended || stats_of(route->to->worker).dropped > dropped);
	if (!work->ended)
		assert_int_equal(cancel(work), 0);
	AWAIT(work->ended);
	return work->last.status != 0;
}

static void check_events(const struct trial *trial, const struct message *message,
                         const struct weft_op *op, const struct weft_event *done)
{
	const struct weft_event *hit = &trial->entry->last;

	CHECK(done->type == (trial->is_put ? WEFT_EVENT_PUT_DONE : WEFT_EVENT_GET_DONE));
	CHECK(done->delivery == WEFT_DELIVERED);
	CHECK(done->offset == op->offset);
	CHECK(done->peer.nid.value == op->target.nid.value);
	CHECK(hit->type == (trial->is_put ? WEFT_EVENT_PUT_RECEIVED : WEFT_EVENT_GET_SERVED));
	CHECK(hit->offset == message->lands_at * trial->unit);
	CHECK(hit->user_data == op->user_data);
	CHECK(trial->entry->ended == (message->outcome == TAKEN_LAST));
	for (const struct weft_event *event = done; event; event = event == done ? hit : NULL) {
		CHECK(event->status == 0);
		CHECK(event->portal == PORTAL && event->match_bits == message->bits);
		CHECK(event->length == message->moved * trial->unit);
		CHECK(event->requested == op->length);
	}
}

static void send_message(const struct trial *trial, const struct message *message)
{
	const size_t whole = (size_t)2 * UNITS * trial->unit;
	const uint32_t length = message->length * trial->unit;
	const uint32_t at = message->lands_at * trial->unit;
	const uint32_t events = trial->entry->events;
	const struct weft_op op = {.flags = trial->is_put ? WEFT_OP_ACK : 0,
	                           .target = trial->route->target,
	                           .portal = PORTAL,
	                           .offset = message->offset * trial->unit,
	                           .match_bits = message->bits,
	                           .user_data = trial->is_put ? TOP_BIT + events : 0,
	                           .addr = pattern_fill(plain(whole), whole, 100 + events),
	                           .length = length};
	uint8_t *sink = trial->is_put ? trial->memory : op.addr;
	uint8_t *expected = memcpy(plain(whole), sink, whole);
	const struct work *done;

	if (message->outcome == DROPPED) {
		CHECK(ends_unmatched(trial->route, trial->is_put, op));
		CHECK(trial->entry->events == events);
	} else {
		done = start_op(trial->route->from->worker, trial->is_put, op);
		AWAIT(done->ended);
		CHECK(done->last.status == 0);
		AWAIT(trial->entry->events == events + 1);
		check_events(trial, message, &op, &done->last);
		memcpy(expected + (trial->is_put ? at : 0),
		       trial->is_put ? op.addr : trial->memory + at,
		       (size_t)message->moved * trial->unit);
	}
	CHECK(memcmp(sink, expected, whole) == 0);
}

static void try_rule(struct trial *trial, enum memory_kind kind)
{
	struct weft_entry entry = trial->rule->entry;

	entry.flags |= BOTH;
	entry.portal = PORTAL;
	entry.length = (uint64_t)UNITS * trial->unit;
	entry.max_size *= trial->unit;
	entry.addr = trial->memory = memory_of(trial->route->to, kind, 2 * entry.length);
	pattern_fill(entry.addr, 2 * entry.length, 1);
	trial->entry = post(trial->route->to->worker, entry);
	for (uint32_t i = 0; i < COUNT_OF(trial->rule->messages); i++)
		if (trial->rule->messages[i].outcome != END_OF_RULE)
			send_message(trial, &trial->rule->messages[i]);
	CHECK(unlink_entry(trial->entry) == (trial->entry->ended ? -ENOENT : 0));
	AWAIT(trial->entry->ended);
}

static void try_rules(const struct route *route, bool is_put)
{
	for (const struct rule *rule = rules; rule < rules + COUNT_OF(rules); rule++) {
		struct trial trial = {.route = route, .rule = rule, .is_put = is_put, .unit = 2};

		try_rule(&trial, PLAIN);
		trial.unit = LONG_UNIT;
		try_rule(&trial, PLAIN);
		try_rule(&trial, POOL);
	}
}

static void the_rules_hold_for_put(void **state)
{
	try_rules(*state, true);
}

static void the_rules_hold_for_get(void **state)
{
	try_rules(*state, false);
}

static struct weft_op empty_put(const struct route *route, uint64_t bits)
{
	return (struct weft_op){.flags = WEFT_OP_ACK, .target = route->target, .match_bits = bits};
}

static void an_entry_takes_only_its_operation_and_portal(void **state)
{
	const struct route *route = *state;
	struct weft_worker *to = route->to->worker;
	const struct work *elsewhere = post(to, (struct weft_entry){.flags = BOTH, .portal = 63});
	const struct work *for_get = post(to, (struct weft_entry){.flags = WEFT_ENTRY_GET});
	const struct work *for_put;

	assert_true(ends_unmatched(route, true, empty_put(route, 0)));
	for_put = post(to, (struct weft_entry){.flags = WEFT_ENTRY_PUT});
	ASSERT_ENDS(put(route->from->worker, empty_put(route, 0)), 0);
	AWAIT(for_put->events == 1);
	assert_int_equal(unlink_entry(for_get), 0);
	assert_true(ends_unmatched(route, false, (struct weft_op){.target = route->target}));
	assert_int_equal(for_put->events + for_get->successes + elsewhere->events, 1);
}

static void a_message_that_is_too_long_tries_no_later_entry(void **state)
{
	const struct route *route = *state;
	struct weft_entry entry = {.flags = BOTH, .addr = plain(16), .length = 8};
	struct weft_op op = empty_put(route, 0);

	post(route->to->worker, entry);
	entry.length = 16;
	post(route->to->worker, entry);
	op.addr = plain(16);
	op.length = 16;
	assert_true(ends_unmatched(route, true, op));
}

static void an_offset_near_the_limit_does_not_wrap(void **state)
{
	const struct route *route = *state;
	uint8_t *memory = plain(64);
	struct weft_op op = empty_put(route, 0);
	const struct work *entry = post(
		route->to->worker,
		(struct weft_entry){.flags = BOTH | REMOTE, .addr = memory + 16, .length = 32});

	op.addr = memset(plain(16), CANARY, 16);
	op.length = 16;
	op.offset = UINT32_MAX - 7;
	assert_true(ends_unmatched(route, true, op));
	assert_int_equal(stats_of(route->to->worker).dropped, 1);
	assert_int_equal(entry->events, 0);
	assert_true(all_bytes_are(memory, 64, 0));
}

/*
 * The engine keeps exact and wildcard entries in separate lists, so compare its choice with one
 * ordered list.
 */
static void the_oldest_matching_entry_wins(void **state)
{
	static const uint64_t masks[] = {0, 0, 0, 1, 6, UINT64_MAX};
	const struct route *route = *state;
	struct {
		struct weft_entry entry;
		struct work *work;
	} posted[600];
	uint32_t count = 0;

	while (count < COUNT_OF(posted)) {
		const uint64_t bits = random_below(8);
		uint32_t i = 0;

		while (i < count && (posted[i].work->ended || ((posted[i].entry.match_bits ^ bits) &
		                                               ~posted[i].entry.ignore_bits)))
			i++;
		if (i == count || random_below(2)) {
			posted[count].entry = (struct weft_entry){
				.flags = BOTH | AUTO,
				.threshold = 1 + random_below(2),
				.match_bits = bits,
				.ignore_bits = masks[random_below(COUNT_OF(masks))]};
			posted[count].work = post(route->to->worker, posted[count].entry);
			count++;
		} else if (random_below(8) == 0) {
			assert_int_equal(unlink_entry(posted[i].work), 0);
			ASSERT_ENDS(posted[i].work, -ECANCELED);
		} else {
			const uint32_t events = posted[i].work->events;

			ASSERT_ENDS(put(route->from->worker, empty_put(route, bits)), 0);
			AWAIT(posted[i].work->events == events + 1);
		}
	}
}

static void a_source_filter_takes_one_initiator(void **state)
{
	const struct route *route = *state;
	struct node *initiator = node_start(0, NULL);
	const struct node *senders[] = {route->from, initiator, node_start(3, NULL)};
	const struct weft_process filters[] = {
		{.nid = route->from->self.nid, .pid = 99},
		route->from->self,
		initiator->self,
		{.nid = shm_process(4).nid},
		{.pid = WEFT_PID_LISTENER},
	};
	const uint32_t takers[] = {1, 2, 4};
	const struct work *entries[COUNT_OF(filters)];

	for (uint32_t i = 0; i < COUNT_OF(filters); i++)
		entries[i] = post(route->to->worker,
		                  (struct weft_entry){.flags = BOTH, .source = filters[i]});
	for (uint32_t i = 0; i < COUNT_OF(senders); i++) {
		const struct work *taker = entries[takers[i]];

		ASSERT_ENDS(put(senders[i]->worker, empty_put(route, 0)), 0);
		AWAIT(taker->events == 1);
		assert_int_equal(taker->last.peer.nid.value, senders[i]->self.nid.value);
		assert_int_equal(taker->last.peer.pid, senders[i]->self.pid);
	}
}

static void an_ack_comes_only_if_both_sides_want_it(void **state)
{
	const struct route *route = *state;
	const struct work *entry = post(
		route->to->worker, (struct weft_entry){.flags = BOTH | TRUNCATE | WEFT_ENTRY_NO_ACK,
	                                               .addr = plain(8),
	                                               .length = 8});
	struct weft_op op = {.target = route->target, .addr = plain(20), .length = 20};
	struct work *work = ASSERT_ENDS(put(route->from->worker, op), 0);

	assert_int_equal(work->last.delivery, WEFT_MAYBE_DELIVERED);
	assert_int_equal(work->last.length, 20);
	op.flags = WEFT_OP_ACK;
	work = put(route->from->worker, op);
	AWAIT(entry->events == 2);
	poll_for(20);
	assert_false(work->ended);
}

static void an_unmatched_put_or_short_get_times_out(void **state)
{
	const struct route *route = *state;
	struct weft_op op = {
		.target = route->target, .addr = plain(MIB), .length = 8, .timeout_ms = 30};

	/* Connect first, so that the operations do not time out before they are sent. */
	round_trip(route->from->worker, route->to);
	ASSERT_ENDS(get(route->from->worker, op), -ETIMEDOUT);
	op.flags = WEFT_OP_ACK;
	ASSERT_ENDS(put(route->from->worker, op), -ETIMEDOUT);
	op.length = MIB;
	ASSERT_ENDS(put(route->from->worker, op), -ETIMEDOUT);
	AWAIT(stats_of(route->to->worker).dropped == 3);
}

static void an_unmatched_long_get_fails_with_enodata(void **state)
{
	const struct route *route = *state;
	const struct weft_op op = {.target = route->target, .addr = plain(MIB), .length = MIB};

	ASSERT_ENDS(get(route->from->worker, op), -ENODATA);
}

static void each_of_100000_entries_gets_its_own_message(void **state)
{
	enum {
		ENTRIES = 100000,
		WINDOW = 500
	};
	const struct route *route = *state;
	uint64_t *bits = (uint64_t *)(void *)plain(ENTRIES * sizeof(*bits));
	uint64_t *landed = (uint64_t *)(void *)plain(ENTRIES * sizeof(*landed));

	for (uint32_t i = 0; i < ENTRIES; i++) {
		bits[i] = weft_unique_bits(route->to->worker);
		post(route->to->worker, (struct weft_entry){.flags = BOTH | AUTO,
		                                            .threshold = 1,
		                                            .match_bits = bits[i],
		                                            .addr = &landed[i],
		                                            .length = 8});
	}
	assert_int_equal(stats_of(route->to->worker).entries, ENTRIES);
	for (uint32_t i = ENTRIES; i-- > 0;) {
		struct work *work =
			put(route->from->worker, (struct weft_op){.flags = WEFT_OP_ACK,
		                                                  .target = route->target,
		                                                  .match_bits = bits[i],
		                                                  .addr = &bits[i],
		                                                  .length = 8});

		if (i % WINDOW == 0)
			ASSERT_ENDS(work, 0);
	}
	AWAIT(stats_of(route->to->worker).entries == 0);
	assert_memory_equal(landed, bits, ENTRIES * sizeof(*bits));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		ROUTE_TESTS(the_rules_hold_for_put),
		ROUTE_TESTS(the_rules_hold_for_get),
		ROUTE_TESTS(an_entry_takes_only_its_operation_and_portal),
		ROUTE_TESTS(a_message_that_is_too_long_tries_no_later_entry),
		ROUTE_TESTS(an_offset_near_the_limit_does_not_wrap),
		ROUTE_TESTS(the_oldest_matching_entry_wins),
		SHM_TEST(a_source_filter_takes_one_initiator),
		ROUTE_TESTS(an_ack_comes_only_if_both_sides_want_it),
		ROUTE_TESTS(an_unmatched_put_or_short_get_times_out),
		ROUTE_TESTS(an_unmatched_long_get_fails_with_enodata),
		SHM_TEST(each_of_100000_entries_gets_its_own_message),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
