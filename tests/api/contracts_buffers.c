/*
 * Contract 3: after the final event the buffer is the caller's again, even if the peer was stopped
 * in the middle of a copy and goes on later.
 */
#include "support/child.h"
#include "support/routes.h"
#include "support/usage.h"

#define LENGTH MIB
#define SEED   3U
#define BITS   1U

/*
 * Offsets at which the child stops. At the second, in the last slice of the copy, only the
 * revocation check that follows the copy can still detect a cancel.
 */
static const uint32_t stops[] = {8 * KIB, LENGTH - 8 * KIB};

struct fixture {
	struct node *node;
	struct child *child;
	uint8_t *memory;
};

/* Start a node and a child. Two PUTs make the child map the memory, if that is a region. */
static struct fixture fixture_new(enum memory_kind kind)
{
	struct fixture fixture = {.node = node_start(0, NULL), .child = child_start(2)};

	fixture.memory = memory_of(fixture.node, kind, LENGTH);
	child_command(fixture.child, (struct command){.type = CMD_POST, .length = LENGTH});
	for (uint32_t i = 0; i < 2; i++) {
		ASSERT_ENDS(put(fixture.node->worker,
		                op_to(fixture.child->self, 0, fixture.memory, LENGTH)),
		            0);
		AWAIT(kind == PLAIN || count_mappings(fixture.child->pid, "weft-region", NULL));
	}
	return fixture;
}

/*
 * Start a transfer, wait until the child stops in the middle of it, cancel or unlink our side,
 * overwrite our buffer and resume the child. Returns the child's side of the transfer.
 */
static struct work *interrupt(const struct fixture *fixture, bool ours_is_source, bool we_initiate,
                              uint32_t stop_at)
{
	const uint64_t bits = weft_unique_bits(fixture->node->worker);
	struct command command = {.type = we_initiate      ? CMD_POST
	                                  : ours_is_source ? CMD_GET
	                                                   : CMD_PUT,
	                          .target = fixture->node->self,
	                          .match_bits = bits,
	                          .length = LENGTH,
	                          .seed = SEED,
	                          .is_source = !ours_is_source,
	                          .stop_at = stop_at};
	struct work *ours =
		we_initiate ? NULL
			    : post_window(fixture->node->worker, bits, fixture->memory, LENGTH);
	struct work *theirs;

	pattern_fill(fixture->memory, LENGTH, SEED + !ours_is_source);
	theirs = child_command(fixture->child, command);
	if (we_initiate)
		ours = start_op(fixture->node->worker, ours_is_source,
		                op_to(fixture->child->self, bits, fixture->memory, LENGTH));
	AWAIT(child_is_frozen(fixture->child));
	assert_int_equal(we_initiate ? cancel(ours) : unlink_entry(ours), 0);
	ASSERT_ENDS(ours, -ECANCELED);
	memset(fixture->memory, CANARY, LENGTH);
	child_thaw(fixture->child);
	AWAIT(theirs->events || !ours_is_source);
	/* The child sends data in order, so once this GET has ended no earlier data can follow. */
	ASSERT_ENDS(
		get(fixture->node->worker, op_to(fixture->child->self, 0, plain(LENGTH), LENGTH)),
		0);
	return theirs;
}

static void interrupt_each_way(enum memory_kind kind, bool ours_is_source)
{
	const struct fixture fixture = fixture_new(kind);

	for (uint32_t i = 0; i < 2 * COUNT_OF(stops); i++) {
		const struct work *theirs =
			interrupt(&fixture, ours_is_source, i % 2, stops[i / 2]);

		assert_true(all_bytes_are(fixture.memory, LENGTH, CANARY));
		assert_true(!ours_is_source || theirs->last.status != 0 || theirs->intact);
	}
	assert_string_equal(fixture.node->history, "U");
}

static void a_stopped_reader_of_a_region_reports_no_changed_bytes(void **state)
{
	(void)state;
	interrupt_each_way(REGION, true);
}

static void a_stopped_reader_of_plain_memory_reports_no_changed_bytes(void **state)
{
	(void)state;
	interrupt_each_way(PLAIN, true);
}

static void a_stopped_writer_changes_nothing_later(void **state)
{
	(void)state;
	interrupt_each_way(REGION, false);
}

/* Cancel an operation after 0, 1, 2... polls, until it completes before the cancel. */
static void cancel_at_each_step(const struct route *route, bool is_put, uint32_t length,
                                uint8_t *local, uint8_t *remote)
{
	bool finished = false;

	for (uint32_t steps = 0; !finished; steps++) {
		struct work *entry = post_window(route->to->worker, steps, remote, length);
		struct work *work;

		pattern_fill(is_put ? local : remote, length, SEED);
		memset(is_put ? remote : local, 0, length);
		work = start_op(route->from->worker, is_put,
		                op_to(route->target, steps, local, length));
		for (uint32_t i = 0; i < steps; i++)
			weft_poll((i % 2 ? route->to : route->from)->worker, 1);
		finished = work->ended;
		assert_int_equal(cancel(work), finished ? -ENOENT : 0);
		route->to->frozen = route->to != route->from;
		AWAIT(work->ended);
		assert_true(work->last.status ||
		            pattern_holds(is_put ? remote : local, length, SEED));
		memset(local, CANARY, length);
		route->to->frozen = 0;
		round_trip(route->from->worker, route->to);
		poll_for(0);
		assert_true(all_bytes_are(local, length, CANARY));
		assert_true(entry->bytes < length || pattern_holds(remote, length, SEED));
		assert_int_equal(unlink_entry(entry), 0);
		AWAIT(entry->ended);
	}
}

static void a_cancel_after_any_step_gives_the_memory_back(void **state)
{
	static const uint32_t lengths[] = {8, 4096, 100 * KIB, MIB, MIB + 5000};
	const struct route *route = *state;

	round_trip(route->from->worker, route->to);
	for (enum memory_kind kind = PLAIN; kind <= REGION; kind++) {
		uint8_t *local = memory_of(route->from, kind, 2 * MIB);
		uint8_t *remote = memory_of(route->to, kind, 2 * MIB);

		for (uint32_t i = 0; i < 2 * COUNT_OF(lengths); i++)
			cancel_at_each_step(route, i % 2, lengths[i / 2], local, remote);
	}
}

static void a_stopped_reader_reports_no_bytes_from_after_a_reset(void **state)
{
	const struct fixture fixture = fixture_new(REGION);
	const struct work *theirs =
		child_command(fixture.child, (struct command){.type = CMD_POST,
	                                                      .match_bits = BITS,
	                                                      .length = LENGTH,
	                                                      .seed = SEED,
	                                                      .stop_at = stops[1]});
	struct work *ours = put(fixture.node->worker,
	                        op_to(fixture.child->self, BITS,
	                              pattern_fill(fixture.memory, LENGTH, SEED), LENGTH));

	(void)state;
	AWAIT(child_is_frozen(fixture.child));
	assert_int_equal(weft_net_reset(fixture.node->engine, fixture.node->self.nid), 0);
	ASSERT_ENDS(ours, -ENETRESET);
	memset(fixture.memory, CANARY, LENGTH);
	child_thaw(fixture.child);
	AWAIT(theirs->events);
	assert_true(theirs->last.status != 0 || theirs->intact);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(a_stopped_reader_of_a_region_reports_no_changed_bytes),
		RIG_TEST(a_stopped_reader_of_plain_memory_reports_no_changed_bytes),
		RIG_TEST(a_stopped_writer_changes_nothing_later),
		RIG_TEST(a_stopped_reader_reports_no_bytes_from_after_a_reset),
		ROUTE_TESTS(a_cancel_after_any_step_gives_the_memory_back),
	};

	child_main(argc, argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
