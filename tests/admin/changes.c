/* Adding and deleting nets, routes and peers under traffic, in which every transfer is checked. */
#include <stdlib.h>

#include <weft/rpc.h>

#include "tests/admin/support.h"

#define A2     "192.0.2.11@o2ib"
#define R_NEAR "192.0.2.3@o2ib"
#define R_FAR  "198.51.100.3@o2ib1"
#define S_NEAR "192.0.2.4@o2ib"
#define S_FAR  "198.51.100.4@o2ib1"
#define BY_R   "o2ib1=" R_NEAR
#define BY_S   "o2ib1=" S_NEAR

#define DEPTH      6U
#define BUSY_STEPS 40U /* a change's first steps, in which traffic never pauses */

#define NODE(number, ...)   START_NODE(number, .discovers = true, .nids = __VA_ARGS__)
#define ROUTER(number, ...) NODE(number, __VA_ARGS__, .opts.flags = WEFT_ENGINE_ROUTER)

static struct workload there;
static struct workload back;

static void keep_busy(uint64_t ns)
{
	workload_fill(&there, DEPTH);
	if (back.from)
		workload_fill(&back, DEPTH);
	world_step(ns);
}

static void change_under_traffic(const struct node *node, uint32_t flags, const char *words)
{
	for (uint32_t steps = sim_below(&world.random, BUSY_STEPS); steps; steps--)
		keep_busy(10 * NS_PER_US);
	assert_int_equal(change_start(node, flags, words), 0);
	for (uint32_t steps = 0; steps < BUSY_STEPS || is_changing(node); steps++) {
		assert_in_range(steps, 0, WORLD_MAX_STEPS);
		keep_busy(steps < BUSY_STEPS ? 10 * NS_PER_US : NS_PER_MS);
	}
}

static void assert_nothing_lost(struct workload *workload)
{
	const uint32_t count = workload->count;

	assert_int_equal(workload_finish(workload).delivered, count);
}

static void change_losing_nothing(const struct node *node, uint32_t flags, const char *words)
{
	change_under_traffic(node, flags, words);
	assert_nothing_lost(&there);
	assert_nothing_lost(&back);
}

static void open_both_ways(struct node *a, const char *at_a, struct node *b, const char *at_b)
{
	workload_open(&there, a, b, at_b);
	workload_open(&back, b, a, at_a);
}

static void open_one_way(struct node *a, struct node *b, const char *at_b)
{
	workload_open(&there, a, b, at_b);
	back = (struct workload){0};
}

/* Check that @p nid carries traffic. The first round only opens the new connections. */
static void assert_carries(struct workload *workload, const char *nid)
{
	uint64_t before;

	workload_assert_clean(workload, 12);
	before = sends_of(nid);
	workload_assert_clean(workload, 24);
	assert_in_range(sends_of(nid) - before, 6, 500);
}

static uint32_t rails_known(const struct node *node, const char *nid)
{
	struct weft_node known = {.size = sizeof(known)};

	world_settle();
	return weft_peer_info(node_worker(node, 0), (struct weft_process){.nid = nid_of(nid)},
	                      &known)
	               ? 0
	               : known.rail_count;
}

static void a_net_comes_and_goes_and_nothing_is_lost(void **state)
{
	struct node *a = NODE(1, A0, .opts.workers = 1 + sim_below(&world.random, 3));
	struct node *b = NODE(2, B0 " " B1, .opts.workers = 1 + sim_below(&world.random, 2),
	                      .opts.queue_depth = 2);

	(void)state;
	open_both_ways(a, A0, b, B0);
	for (uint32_t round = 1; round <= 2; round++) {
		change_losing_nothing(a, ADD, A1);
		assert_int_equal(rails_known(b, A0), 2);
		assert_carries(&there, A1);
		assert_carries(&back, A1);
		change_losing_nothing(a, DELETE, A1);
		assert_int_equal(rails_known(b, A0), 1);
		assert_int_equal(a->events[WEFT_EVENT_NET_CHANGED],
		                 2 * round * a->config.opts.workers);
	}
	assert_int_equal(a->last[WEFT_EVENT_NET_CHANGED].peer.nid.value, nid_of(A1).value);
	assert_int_equal(b->events[WEFT_EVENT_PEER_RESTARTED], 0);
	assert_true(node_sees_up(b, nid_of(A0)) && !node_sees_up(b, nid_of(A1)));
	world_assert_idle();
}

static void shm_and_a_second_nid_come_and_go_and_nothing_is_lost(void **state)
{
	struct node *a = NODE(1, A0, .opts.workers = 2);
	struct node *b = NODE(2, B0 " 2@shm");

	(void)state;
	open_both_ways(a, A0, b, B0);
	change_losing_nothing(a, ADD, "1@shm");
	assert_carries(&back, "1@shm");
	change_losing_nothing(a, DELETE, "1@shm");
	change_losing_nothing(a, ADD, A2);
	assert_carries(&back, A2);
	change_losing_nothing(a, DELETE, A2);
	world_assert_idle();
}

static void the_primary_nid_can_be_deleted(void **state)
{
	struct node *a = NODE(1, A0 " " A2);
	struct node *b = NODE(2, B0);

	(void)state;
	open_both_ways(a, A2, b, B0);
	change_losing_nothing(a, DELETE, A0);
	a->self.nid = nid_of(A2);
	workload_assert_clean(&there, 4);
	assert_true(node_sees_up(b, nid_of(A2)) && !node_sees_up(b, nid_of(A0)));
}

static void assert_known_as(struct node *node, struct node *by, const char *nid)
{
	const struct exchange exchange = EXCHANGE(node, by, .length = SHORT, .no_ack = true);

	exchange_succeeds(exchange);
	assert_int_equal(exchange.entry->last.peer.nid.value, nid_of(nid).value);
}

static void a_peer_behind_a_router_learns_the_new_primary(void **state)
{
	struct node *near = NODE(1, A0 " " A2, .routes = BY_R);
	struct node *far = NODE(2, B1, .routes = "o2ib=" R_FAR);

	(void)state;
	(void)ROUTER(3, R_NEAR " " R_FAR);
	assert_known_as(near, far, A0);
	change(near, DELETE, A0);
	world_settle();
	assert_known_as(near, far, A2);
	near->self.nid = nid_of(A2);
}

static struct weft_request *held;
static uint32_t requests;
static int call_status;

static void hold_the_first(struct weft_worker *worker, struct weft_request *request, void *arg)
{
	(void)worker;
	(void)arg;
	if (requests++)
		weft_request_reply(request, 0, NULL, 0, NULL, NULL);
	else
		held = request;
}

static void keep_status(const struct weft_outcome *outcome, void *arg)
{
	(void)arg;
	call_status = outcome->status;
}

/*
 * Delete the NID that a call was sent from. The call must not run twice, so its reply must arrive.
 */
static void assert_call_outlives_the_primary(struct node *from, const struct node *server)
{
	const struct weft_service_opts service = {.size = sizeof(service),
	                                          .on_request = hold_the_first};
	const struct weft_client_opts opts = {.size = sizeof(opts), .server = server->self};
	const struct weft_call call = {.size = sizeof(call), .done = keep_status};
	struct weft_client *client;
	uint64_t start_ns;

	requests = 0;
	call_status = 1;
	assert_int_equal(weft_service_open(node_worker(server, 0), &service), 0);
	assert_int_equal(weft_client_open(node_worker(from, 0), &opts, &client), 0);
	assert_int_equal(weft_call_start(client, &call, NULL), 0);
	UNTIL(requests);
	change(from, DELETE, A0);
	world_settle();
	start_ns = world_now();
	weft_request_reply(held, 0, NULL, 0, NULL, NULL);
	UNTIL(call_status != 1);
	assert_int_equal(call_status, 0);
	/* The reply must arrive well before the client's `patience_ms`, which is 7.5 s. */
	assert_in_range(world_now() - start_ns, 0, 2 * NS_PER_SECOND);
	from->self.nid = from->nids[1];
}

static void a_call_on_another_net_outlives_the_primary(void **state)
{
	(void)state;
	assert_call_outlives_the_primary(NODE(1, A0 " " A1), NODE(2, B1));
}

static void a_call_whose_only_connection_closes_outlives_the_primary(void **state)
{
	(void)state;
	assert_call_outlives_the_primary(NODE(1, A0 " " A2), NODE(2, B0));
}

static void a_routed_call_outlives_the_primary(void **state)
{
	(void)state;
	(void)ROUTER(3, R_NEAR " " R_FAR);
	assert_call_outlives_the_primary(NODE(1, A0 " " A2, .routes = BY_R),
	                                 NODE(2, B1, .routes = "o2ib=" R_FAR));
}

static void a_quiesced_net_drains_when_it_is_deleted(void **state)
{
	struct node *a = NODE(1, A0 " " A1, .opts.workers = 2);

	(void)state;
	open_both_ways(a, A0, NODE(2, B0 " " B1), B0);
	assert_carries(&back, A1);
	keep_busy(10 * NS_PER_US);
	assert_int_equal(weft_net_quiesce(a->engine, nid_of(A1)), 0);
	change_losing_nothing(a, DELETE, A1);
}

static void what_is_sent_to_a_deleted_nid_arrives_or_was_never_sent(void **state)
{
	struct node *a = START_NODE(1, .nids = A0 " " A1);
	struct node *b = START_NODE(2, .nids = B1);
	struct workload_result result;

	(void)state;
	open_one_way(b, a, A1);
	workload_assert_clean(&there, 1);
	change_under_traffic(a, DELETE, A1);
	result = workload_finish(&there);
	assert_int_equal(result.maybe_delivered, 0);
	assert_true(result.delivered && result.never_sent);
	exchange_fails(SEND_TO(a, nid_of(B1), .length = SHORT), -ENETUNREACH, WEFT_NEVER_SENT);
}

static void long_transfers_finish_on_the_net_that_is_deleted(void **state)
{
	struct node *a = START_NODE(1, .nids = A0 " " A1);
	struct node *b = START_NODE(2, .nids = B1);
	const struct shape shape = {.length = 5 * WEFT_MAX_MESSAGE};
	const bool by_the_peer = sim_chance(&world.random, 50);
	struct exchange exchange;

	(void)state;
	warm_up(a, b);
	exchange = by_the_peer ? exchange_start_by(b, a, nid_of(A1), shape)
	                       : exchange_start(a, b, shape);
	change(a, DELETE, A1);
	exchange_succeeds(exchange);
}

static void a_frozen_peer_holds_a_deletion_up_for_a_while_only(void **state)
{
	struct node *a = START_NODE(1, .nids = A0 " " A1);
	struct node *b = START_NODE(2, .nids = B1);
	struct exchange stuck;

	(void)state;
	warm_up(a, b);
	b->frozen = true;
	stuck = SEND_TO(a, b->self.nid, .length = LONG);
	assert_int_equal(change_start(a, DELETE, A1), 0);
	world_pass_ms(WORLD_TIMEOUT_MS / 2);
	assert_int_equal(change_start(a, ADD, A2), -EBUSY);
	world_pass_ms(WORLD_TIMEOUT_MS / 2 + 50);
	assert_false(is_changing(a));
	assert_true(stuck.op->ended && stuck.op->last.delivery == WEFT_MAYBE_DELIVERED);
	b->frozen = false;
}

static void routes_come_and_go_and_nothing_is_lost(void **state)
{
	struct node *near = NODE(1, A0, .opts.workers = 2);
	struct node *far = NODE(2, B1);

	(void)state;
	(void)ROUTER(3, R_NEAR " " R_FAR);
	(void)ROUTER(4, S_NEAR " " S_FAR);
	open_one_way(near, far, B1);
	change(near, ADD, BY_R);
	change_losing_nothing(near, ADD, BY_S);
	assert_carries(&there, S_FAR);
	change_losing_nothing(near, DELETE, BY_R);

	const uint64_t forwarded = node_stats(&world.nodes[3]).forwarded;

	workload_assert_clean(&there, 12);
	assert_int_equal(node_stats(&world.nodes[3]).forwarded, forwarded);
	change(near, DELETE, BY_S);
	exchange_fails(SEND_TO(near, nid_of(B1), .length = SHORT), -ENETUNREACH, WEFT_NEVER_SENT);
	/* With an NI on its net, the peer that was behind the routers is reached directly. */
	change(near, ADD, A1);
	assert_carries(&there, A1);
}

static void answers_come_back_through_a_router_to_a_nid_that_goes(void **state)
{
	struct node *near = START_NODE(1, .nids = A0 " " A2, .routes = BY_R, .opts.workers = 2);

	(void)state;
	(void)ROUTER(3, R_NEAR " " R_FAR, .opts.workers = 1 + sim_below(&world.random, 2));
	open_one_way(near, START_NODE(2, .nids = B1), B1);
	assert_carries(&there, A0);
	change_losing_nothing(near, DELETE, A0);
	near->self.nid = nid_of(A2);
}

static void a_router_gains_and_loses_a_net_while_it_forwards(void **state)
{
	struct node *router = ROUTER(3, R_NEAR " " R_FAR, .opts.workers = 2);

	(void)state;
	open_one_way(NODE(1, A0, .routes = BY_R), NODE(2, B1), B1);
	change_losing_nothing(router, ADD, S_FAR " 3@shm");
	change_losing_nothing(router, DELETE, R_FAR " 3@shm");
	assert_carries(&there, S_FAR);
}

static void a_configured_peer_is_one_without_discovery(void **state)
{
	const struct weft_peer peer = {.nids = {nid_of(A0), nid_of(A1)}};
	struct node *a = START_NODE(1, .nids = A0 " " A1, .opts.workers = 2);
	struct node *b =
		START_NODE(2, .nids = B0 " " B1, .opts.peers = &peer, .opts.peer_count = 1);
	const struct exchange exchange =
		exchange_start_by(a, b, nid_of(B1), (struct shape){.length = SHORT});

	(void)state;
	exchange_succeeds(exchange);
	assert_int_equal(exchange.entry->last.peer.nid.value, nid_of(A0).value);
	open_both_ways(a, A0, b, B0);
	change_losing_nothing(a, ADD, "[" B0 "," B1 "]");
	assert_carries(&there, A1);
	change_losing_nothing(a, DELETE, "[" B0 "," B1 "]");
	assert_int_equal(rails_known(a, B0), 1);
	/* b's configuration still lists the NID that is deleted. */
	change_losing_nothing(a, DELETE, A1);
	assert_int_equal(rails_known(b, A0), 2);
}

static void discovery_does_not_overrule_a_configured_peer(void **state)
{
	struct node *a = NODE(1, A0 " " A1);
	struct node *b = NODE(2, B0 " " B1);

	(void)state;
	change(a, ADD, "[" B0 "]");
	open_one_way(a, b, B0);
	workload_assert_clean(&there, 12);
	exchange_succeeds(exchange_start_by(a, b, nid_of(B1), (struct shape){.length = SHORT}));
	assert_int_equal(rails_known(a, B0), 1);
	assert_true(node_sees_up(a, nid_of(B0)) && node_sees_up(a, nid_of(B1)));
	/* Once the configured peer is deleted, discovery takes over without a new connection. */
	change_losing_nothing(a, DELETE, "[" B0 "]");
	assert_int_equal(rails_known(a, B0), 2);
	assert_false(node_sees_up(a, nid_of(B1)));
}

static void a_refused_change_changes_nothing(void **state)
{
	static const struct {
		uint32_t flags;
		const char *words;
		int status;
		const char *cause;
	} cases[] = {
		{ADD, A2 " " A0, -EEXIST, "already"},
		{ADD, A2 " " B0, -EADDRINUSE, "has this NID"},
		{ADD, A2 " 0@lo", -EINVAL, "takes no listener"},
		{ADD, A2 " " A1, -EINVAL, "needs no route"},
		{ADD, A2 " " BY_R, -EEXIST, "already"},
		{ADD, A2 " tcp=192.0.2.9@tcp1", -EINVAL, "not a neighbour"},
		{ADD, A2 " [" B0 "," A2 "]", -EINVAL, "both this engine's"},
		{ADD, A2 " [" B0 "," B1 "] [" S_NEAR "," B1 "]", -EINVAL, "two peers"},
		{ADD, A2 " [" B0 ",2@shm]", -EINVAL, "tcp or o2ib"},
		{ADD, "2@shm 3@shm 4@shm 5@shm 6@shm 7@shm 8@shm", -ENOSPC, "at most 8"},
		{DELETE, A0, -EINVAL, "delete the route first"},
		{DELETE, A0 " 1@shm " BY_R, -EINVAL, "last NID"},
		{DELETE, "1@shm " A2, -ENOENT, "not a NID"},
		{DELETE, "1@shm " BY_S, -ENOENT, "no route"},
		{DELETE, "1@shm [" B0 "]", -ENOENT, "configured peer"},
		{4, A2, -EINVAL, "unknown flag"},
	};
	const struct weft_peer newer_peer = {.nids = {nid_of(B0)}, .reserved = 1};
	const struct weft_change newer = {
		.size = sizeof(newer), .peers = &newer_peer, .peer_count = 1};
	struct node *a = NODE(1, A0 " 1@shm", .routes = BY_R);
	struct node *b = NODE(2, B0);

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(change_start(a, cases[i].flags, cases[i].words), cases[i].status);
		if (!strstr(refusal.text, cases[i].cause))
			fail_msg("%s: %s", cases[i].words, refusal.text);
		assert_false(is_changing(a));
	}
	assert_int_equal(weft_engine_change(a->engine, &newer, NULL), -E2BIG);
	exchange_fails(SEND_TO(b, nid_of(A2), .length = SHORT), -EHOSTUNREACH, WEFT_NEVER_SENT);
	warm_up(b, a);
	assert_int_equal(rails_known(b, A0), 2);
	change(a, WEFT_CHANGE_IF_NEEDED, A0 " " BY_R);
	change(a, DELETE | WEFT_CHANGE_IF_NEEDED, A2 " " BY_S " [" B0 "]");
	assert_int_equal(a->events[WEFT_EVENT_NET_CHANGED], 0);
}

/*
 * Delivery reports must stay right while connections break. The engines are then destroyed during a
 * change.
 */
static void random_changes_on_both_sides_keep_delivery_reports_right(void **state)
{
	static const char *const extras[2][4] = {{A1, A2, "1@shm", "[" B0 "," B1 "]"},
	                                         {B1, S_NEAR, "2@shm", "[" A0 "]"}};
	struct node *nodes[] = {NODE(1, A0, .opts.workers = 2), NODE(2, B0, .opts.workers = 3)};
	uint32_t present[2] = {0};

	(void)state;
	open_both_ways(nodes[0], A0, nodes[1], B0);
	for (uint32_t step = 0; step < 250; step++) {
		const uint32_t side = sim_below(&world.random, 2);
		const uint32_t extra = sim_below(&world.random, ARRAY_SIZE(extras[0]));

		if (sim_chance(&world.random, 25) && !is_changing(nodes[side])) {
			assert_int_equal(change_start(nodes[side], present[side] >> extra & 1,
			                              extras[side][extra]),
			                 0);
			present[side] ^= 1U << extra;
		}
		if (sim_chance(&world.random, 2))
			sim_break(world.fabric, nodes[side]->self.nid, 50);
		keep_busy(sim_chance(&world.random, 70) ? 20 * NS_PER_US : 3 * NS_PER_MS);
	}
	assert_true(workload_finish(&there).delivered && workload_finish(&back).delivered);
	UNTIL(!is_changing(nodes[0]) && !is_changing(nodes[1]));
	workload_assert_clean(&there, 12);
	workload_assert_clean(&back, 12);
	world_assert_idle();
	assert_int_equal(change_start(nodes[0], present[0] & 1, A1), 0);
	for (uint32_t steps = sim_below(&world.random, 20); steps; steps--)
		keep_busy(10 * NS_PER_US);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCENARIO(a_net_comes_and_goes_and_nothing_is_lost),
		SCENARIO(shm_and_a_second_nid_come_and_go_and_nothing_is_lost),
		SCENARIO(the_primary_nid_can_be_deleted),
		SCENARIO(a_peer_behind_a_router_learns_the_new_primary),
		SCENARIO(a_call_on_another_net_outlives_the_primary),
		SCENARIO(a_call_whose_only_connection_closes_outlives_the_primary),
		SCENARIO(a_routed_call_outlives_the_primary),
		SCENARIO(a_quiesced_net_drains_when_it_is_deleted),
		SCENARIO(what_is_sent_to_a_deleted_nid_arrives_or_was_never_sent),
		SCENARIO(long_transfers_finish_on_the_net_that_is_deleted),
		SCENARIO(a_frozen_peer_holds_a_deletion_up_for_a_while_only),
		SCENARIO(routes_come_and_go_and_nothing_is_lost),
		SCENARIO(answers_come_back_through_a_router_to_a_nid_that_goes),
		SCENARIO(a_router_gains_and_loses_a_net_while_it_forwards),
		SCENARIO(a_configured_peer_is_one_without_discovery),
		SCENARIO(discovery_does_not_overrule_a_configured_peer),
		SCENARIO(a_refused_change_changes_nothing),
		SCENARIO(random_changes_on_both_sides_keep_delivery_reports_right),
	};
	int failures = 0;

	RUN_SCENARIOS(tests, ON_STRICT | ON_ABORTING, failures);
	return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
