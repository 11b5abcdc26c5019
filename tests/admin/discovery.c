/* Discovery that fails at first, and how a peer is identified until it has succeeded. */
#include "tests/admin/support.h"

#define NODE(number, ...) START_NODE(number, .discovers = true, .nids = __VA_ARGS__)

static void discovery_that_timed_out_is_retried(void **state)
{
	struct node *a = NODE(1, A0 " " A1 " 1@shm");
	struct node *b = NODE(2, B0 " " B1 " 2@shm");
	struct job *entry = job_new(b, 0, memory_plain(SHORT, 0));
	struct job *put = job_new(a, 0, memory_plain(SHORT, 0));

	(void)state;
	assert_int_equal(weft_net_quiesce(b->engine, nid_of(B1)), 0);
	world_settle();
	assert_int_equal(weft_portal_set_lazy(b->engine, PORTAL, 1), 0);
	assert_int_equal(job_post(entry, (struct weft_entry){.flags = WEFT_ENTRY_PUT,
	                                                     .source.nid = nid_of(A0),
	                                                     .portal = PORTAL}),
	                 0);
	assert_int_equal(job_put(put, (struct weft_op){.flags = WEFT_OP_ACK,
	                                               .target.nid = nid_of(B1),
	                                               .portal = PORTAL}),
	                 0);
	/* Long enough for both pings to time out. */
	world_pass_ms(WORLD_TIMEOUT_MS * 55 / 100);
	assert_int_equal(weft_net_resume(b->engine, nid_of(B1)), 0);
	/*
	 * The PUT comes from a NID that b cannot yet attribute to a, so it waits on the lazy
	 * portal.
	 */
	UNTIL(put->ended);
	assert_int_equal(put->last.status, 0);
	/*
	 * The entry matches any NID in a's list. The event names A1, since a's primary NID has not
	 * yet confirmed the list.
	 */
	assert_int_equal(entry->last.peer.nid.value, nid_of(A1).value);
	assert_int_equal(a->events[WEFT_EVENT_PEER_RESTARTED], 0);
}

static void a_peer_that_is_left_with_one_rail_has_not_restarted(void **state)
{
	struct node *a = NODE(1, A0 " " A1);
	struct node *b = NODE(2, B0 " " B1);

	(void)state;
	/* After the reset, a's two NIs have different incarnations. */
	assert_int_equal(weft_net_reset(a->engine, nid_of(A1)), 0);
	warm_up(a, b);
	for (uint32_t i = 0; i < 4; i++)
		warm_up(a, b);
	change(a, DELETE, A1);
	world_settle();
	wire_break(nid_of(A0), 100);
	world_pass_ms(20);
	warm_up(a, b);
	assert_int_equal(b->events[WEFT_EVENT_PEER_RESTARTED], 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCENARIO(discovery_that_timed_out_is_retried),
		SCENARIO(a_peer_that_is_left_with_one_rail_has_not_restarted),
	};
	int failures = 0;

	RUN_SCENARIOS(tests, ON_STRICT | ON_ABORTING, failures);
	return failures != 0;
}
