/* Tests of routing: sending through gateways, and forwarding as a router. */
#include <stdlib.h>

#include "tests/sim/mock.h"
#include "tests/sim/workload.h"

#define NEAR    "192.0.2.1@o2ib"
#define FAR     "198.51.100.2@o2ib1"
#define R_NEAR  "192.0.2.3@o2ib"
#define R_FAR   "198.51.100.3@o2ib1"
#define S_NEAR  "192.0.2.4@o2ib"
#define S_FAR   "198.51.100.4@o2ib1"
#define BY_R    "o2ib1=" R_NEAR
#define BY_S    "o2ib1=" S_NEAR
#define BY_BOTH BY_R " " BY_S

#define END(number, ...) START_NODE(number, .discovers = true, .nids = __VA_ARGS__)
#define ROUTER(number, ...)                                                                        \
	START_NODE(number, .discovers = true, .opts.flags = WEFT_ENGINE_ROUTER, .nids = __VA_ARGS__)

static struct workload workload;

static void exchange_all_kinds(struct node *from, struct node *to)
{
	static const uint32_t lengths[] = {0,    SHORT, 1023, 3976, 3977,
	                                   4033, 4064,  4065, LONG, WEFT_MAX_MESSAGE + 5};

	for (uint32_t i = 0; i < 2 * ARRAY_SIZE(lengths); i++) {
		const struct exchange exchange =
			EXCHANGE(from, to, .length = lengths[i / 2], .is_get = i % 2,
		                 .op_fragments = i > 1 ? i % 3 : 0);

		exchange_succeeds(exchange);
		if (lengths[i / 2] <= WEFT_MAX_MESSAGE)
			assert_memory_equal(&exchange.entry->last.peer, &from->self,
			                    sizeof(from->self));
	}
	exchange_succeeds(EXCHANGE(from, to, .length = LONG, .room = SHORT));
	exchange_succeeds(EXCHANGE(from, to, .length = LONG, .room = SHORT, .is_get = true));
	exchange_succeeds(EXCHANGE(from, to, .length = SHORT, .no_ack = true));
}

/* Answers return through the router that the request came by, so the far node needs no route. */
static void every_kind_of_message_passes_a_router(void **state)
{
	struct node *near = END(1, NEAR, .routes = BY_R);
	struct node *far = END(2, FAR);
	const struct node *router = ROUTER(3, R_NEAR " " R_FAR, .opts.workers = 2);

	(void)state;
	exchange_all_kinds(near, far);
	world_assert_idle();
	/*
	 * Each of the 25 requests has an answer except the PUT without ACK; discovery adds a ping
	 * and its REPLY.
	 */
	assert_int_equal(node_stats(router).forwarded, 2 * 25 + 1);
	assert_true(node_sees_up(near, nid_of(R_NEAR)) && !node_sees_up(near, far->self.nid));
}

static void two_routers_in_a_row_join_shared_memory_to_a_far_network(void **state)
{
	struct node *near = END(1, "1@shm", .routes = "o2ib1=4@shm");
	struct node *far = END(2, FAR, .routes = "shm=" R_FAR);

	(void)state;
	(void)ROUTER(4, "4@shm " S_NEAR, .routes = BY_R);
	(void)ROUTER(3, R_NEAR " " R_FAR, .routes = "shm=" S_NEAR);
	exchange_all_kinds(near, far);
	exchange_all_kinds(far, near);
	world_assert_idle();
}

static void a_router_answers_for_its_own_far_nid(void **state)
{
	struct node *near = START_NODE(1, .nids = NEAR, .routes = BY_R);

	(void)state;
	workload_open(&workload, near, ROUTER(3, R_NEAR " " R_FAR), R_FAR);
	workload_assert_clean(&workload, 20);
	assert_int_equal(node_stats(workload.to).forwarded, 0);
}

static void equal_routes_share_and_a_dead_router_is_avoided_until_it_returns(void **state)
{
	struct node *near = END(1, NEAR, .routes = BY_BOTH, .opts.queue_depth = 2);
	struct node *r = ROUTER(3, R_NEAR " " R_FAR);
	const struct node *s = ROUTER(4, S_NEAR " " S_FAR);
	struct workload_result result;

	(void)state;
	workload_open(&workload, near, END(2, FAR), FAR);
	world_settle();
	workload_assert_clean(&workload, 40);
	assert_in_range(node_stats(r).forwarded, 30, 50);
	assert_in_range(node_stats(s).forwarded, 30, 50);

	workload_run(&workload, 16, 50, 50);
	workload_fill(&workload, 16);
	node_kill(r);
	workload_run(&workload, 16, 2000, 50);
	result = workload_finish(&workload);
	/* Deliveries go on through the other router, without waiting for a peer timeout. */
	assert_in_range(result.longest_gap_ns, 0, WORLD_TIMEOUT_MS / 4 * NS_PER_MS);
	assert_in_range(result.maybe_delivered, 1, 4);
	assert_int_equal(result.never_sent, 0);
	assert_true(node_stats(near).resent > 0);

	node_restart(r);
	world_pass_ms(2 * WORLD_TIMEOUT_MS);
	workload_assert_clean(&workload, 40);
	assert_in_range(node_stats(r).forwarded, 30, 50);
}

static void a_lower_priority_serves_only_while_the_higher_cannot(void **state)
{
	struct node *near = END(1, NEAR, .routes = BY_S ":7 " BY_R ":2", .opts.workers = 2);
	struct node *r = ROUTER(3, R_NEAR " " R_FAR);
	const struct node *s = ROUTER(4, S_NEAR " " S_FAR);
	uint64_t by_spare;

	(void)state;
	workload_open(&workload, near, END(2, FAR), FAR);
	workload_assert_clean(&workload, 20);
	assert_int_equal(node_stats(s).forwarded, 0);

	assert_int_equal(weft_net_quiesce(r->engine, nid_of(R_FAR)), 0);
	world_pass_ms(2 * WORLD_TIMEOUT_MS);
	assert_non_null(
		strstr(near->log, "not using " R_NEAR " for o2ib1: its interfaces there are down"));
	workload_assert_clean(&workload, 20);
	by_spare = node_stats(s).forwarded;
	assert_in_range(by_spare, 40, 44);

	assert_int_equal(weft_net_resume(r->engine, nid_of(R_FAR)), 0);
	world_pass_ms(WORLD_TIMEOUT_MS);
	workload_assert_clean(&workload, 20);
	assert_int_equal(node_stats(s).forwarded, by_spare);
}

static void a_gateway_that_is_missing_or_no_router_gets_nothing(void **state)
{
	struct node *near = END(1, NEAR, .routes = BY_R);
	const struct node *non_router;

	(void)state;
	exchange_fails(SEND_TO(near, nid_of(FAR), .length = SHORT), -EHOSTUNREACH, WEFT_NEVER_SENT);
	non_router = END(3, R_NEAR " " R_FAR);
	exchange_fails(SEND_TO(near, nid_of(FAR), .length = SHORT), -ENETUNREACH, WEFT_NEVER_SENT);
	assert_non_null(strstr(near->log, "it does not route; make it a router"));
	assert_int_equal(node_stats(non_router).dropped, 0);
	assert_int_equal(job_put(job_new(near, 0, memory_plain(0, 0)),
	                         (struct weft_op){.target.nid = nid_of("203.0.113.1@o2ib2")}),
	                 -ENETUNREACH);
}

static void a_gateway_that_dials_in_is_asked_again_before_it_is_refused(void **state)
{
	struct node *near = START_NODE(1, .nids = NEAR, .routes = BY_R);
	struct node *non_router = START_NODE(3, .nids = R_NEAR " " R_FAR);
	struct node *far = START_NODE(2, .nids = FAR);
	struct node *router;

	(void)state;
	exchange_fails(SEND_TO(near, nid_of(FAR), .length = SHORT), -ENETUNREACH, WEFT_NEVER_SENT);
	node_kill(non_router);
	UNTIL(!node_sees_up(near, nid_of(R_NEAR)));
	router = START_NODE(4, .nids = R_NEAR " " R_FAR, .opts.flags = WEFT_ENGINE_ROUTER);
	(void)EXCHANGE(router, near, .length = SHORT);
	UNTIL(node_sees_up(near, nid_of(R_NEAR)));
	exchange_succeeds(EXCHANGE(near, far, .length = SHORT));
}

static void what_a_router_cannot_pass_on_is_dropped_and_counted(void **state)
{
	struct node *near = END(1, NEAR, .routes = BY_R " o2ib2=" R_NEAR);
	struct node *far = END(2, FAR);
	const struct node *router = ROUTER(3, R_NEAR " " R_FAR);
	static const char *const nowhere[] = {"198.51.100.9@o2ib1", "203.0.113.1@o2ib2"};

	(void)state;
	for (uint32_t i = 0; i < 4; i++)
		exchange_fails(SEND_TO(near, nid_of(nowhere[i / 2]), .length = i % 2 ? LONG : SHORT,
		                       .timeout_ms = 700),
		               -ETIMEDOUT, WEFT_MAYBE_DELIVERED);
	assert_int_equal(node_stats(router).dropped, 4 + 2 * 3 /* pings */);
	assert_non_null(strstr(router->log, "add a route"));
	exchange_succeeds(EXCHANGE(near, far, .length = LONG));
	world_assert_idle();
}

static void a_first_ping_that_a_router_drops_is_repeated(void **state)
{
	struct node *near = END(1, NEAR, .routes = BY_R, .opts.peer_timeout_ms = 30000);
	const struct node *router = ROUTER(3, R_NEAR " " R_FAR);
	const struct exchange early =
		SEND_TO(near, nid_of(FAR), .length = SHORT, .timeout_ms = 5000);
	struct exchange entry = early;

	(void)state;
	world_pass_ms(1000);
	assert_true(node_stats(router).dropped > 0);
	entry.target = END(2, FAR);
	exchange_post(&entry);
	exchange_succeeds(entry);
}

/*
 * Restart the target in the middle of a long transfer. The new process posts the same entry, and
 * would accept the remaining pieces.
 */
static void restart_between_pieces(struct node *near, bool is_get)
{
	const struct shape shape = {.length = 12 * WEFT_MAX_MESSAGE, .is_get = is_get};
	struct node *far = END(2, FAR);
	struct exchange exchange;

	warm_up(near, far);
	exchange = exchange_start(near, far, shape);
	UNTIL(exchange.entry->successes);
	near->frozen = true;
	world_pass_ms(20);
	exchange.target = node_restart(far);
	exchange_post(&exchange);
	world_pass_ms(20);
	near->frozen = false;
	exchange_fails(exchange, -ECONNRESET, WEFT_MAYBE_DELIVERED);
	node_stop(far, 0);
	world_settle();
}

static void a_long_transfer_fails_if_its_target_restarts_behind_a_router(void **state)
{
	struct node *nears[] = {END(1, NEAR, .routes = BY_R),
	                        END(5, "5@shm", .routes = "o2ib1=3@shm")};

	(void)state;
	(void)ROUTER(3, R_NEAR " " R_FAR " 3@shm");
	for (uint32_t i = 0; i < 4; i++)
		restart_between_pieces(nears[i / 2], i % 2);
}

static void a_router_drops_messages_with_its_own_nid_as_source(void **state)
{
	const struct node *far = END(2, FAR);
	const struct node *router = ROUTER(3, R_NEAR " " R_FAR);
	struct mock *mock = mock_join(1, router);
	struct lnet_header header = {.type = LNET_PUT,
	                             .handle = LNET_NO_HANDLE,
	                             .destination = far->self.nid,
	                             .destination_pid = far->self.pid,
	                             .source = nid_of(R_FAR),
	                             .source_pid = WEFT_PID_LISTENER};

	(void)state;
	MOCK_SEND(mock, .type = LINK_IMMEDIATE, .header = header);
	header.source_pid = WEFT_PID_INITIATOR | 7;
	MOCK_SEND(mock, .type = LINK_IMMEDIATE, .header = header);
	/*
	 * A source with the router's near NID and another PID is a process on the router's host,
	 * and is forwarded.
	 */
	header.source = nid_of(R_NEAR);
	MOCK_SEND(mock, .type = LINK_IMMEDIATE, .header = header);
	UNTIL(node_stats(router).forwarded + node_stats(router).dropped == 3);
	assert_int_equal(node_stats(router).dropped, 2);
	assert_non_null(strstr(router->log, "this router's own NID"));
}

static void start_toward_a_stopped_node(struct node *from, struct node *to, uint32_t length,
                                        struct exchange *exchanges, uint32_t count)
{
	to->frozen = true;
	for (uint32_t i = 0; i < count; i++)
		exchanges[i] = EXCHANGE(from, to, .length = length);
	world_pass_ms(50);
}

static void a_peer_gets_only_its_credits_and_stalls_no_other(void **state)
{
	struct node *near = END(1, NEAR, .routes = BY_R);
	struct node *other = END(5, "192.0.2.5@o2ib", .routes = BY_R);
	struct node *slow = END(2, FAR);
	const struct node *router = ROUTER(3, R_NEAR " " R_FAR, .opts.router_credits = 3);
	struct exchange exchanges[20];

	(void)state;
	warm_up(near, slow);
	start_toward_a_stopped_node(near, slow, LONG, exchanges, ARRAY_SIZE(exchanges));
	assert_int_equal(node_stats(router).buffers, 3);
	exchange_succeeds(EXCHANGE(other, END(6, "198.51.100.6@o2ib1"), .length = LONG));
	slow->frozen = false;
	for (size_t i = 0; i < ARRAY_SIZE(exchanges); i++)
		exchange_succeeds(exchanges[i]);
	world_assert_idle();
}

static void buffers_stay_within_their_limit_and_nothing_is_lost(void **state)
{
	struct node *near = END(1, NEAR, .routes = BY_R);
	struct node *slow = END(2, FAR);
	struct node *router = ROUTER(3, R_NEAR " " R_FAR, .opts.router_max_bytes = 4U << 20);
	struct exchange exchanges[6];

	(void)state;
	warm_up(near, slow);
	start_toward_a_stopped_node(near, slow, 100000, exchanges, ARRAY_SIZE(exchanges));
	assert_int_equal(node_stats(router).buffers, 2);
	assert_true(node_stats(router).buffer_stalls > 0);
	slow->frozen = false;
	for (size_t i = 0; i < ARRAY_SIZE(exchanges); i++)
		exchange_succeeds(exchanges[i]);

	/* The router must also shut down cleanly while its queues are full. */
	start_toward_a_stopped_node(near, slow, 100000, exchanges, ARRAY_SIZE(exchanges));
	node_stop(router, 0);
	slow->frozen = false;
}

static void the_last_hop_uses_every_rail_on_that_network(void **state)
{
	struct node *near = END(1, NEAR, .routes = BY_R);

	(void)state;
	(void)ROUTER(3, R_NEAR " " R_FAR);
	workload_open(&workload, near, END(2, FAR " 198.51.100.12@o2ib1"), FAR);
	workload_assert_clean(&workload, 4);
	workload_assert_clean(&workload, 60);
	assert_true(sends_of(FAR) >= 15 && sends_of("198.51.100.12@o2ib1") >= 15);
}

static void a_peer_behind_routers_is_one_and_answerable_by_any_of_its_nids(void **state)
{
	/*
	 * The far node has no route to the near node's primary NID, so it cannot verify that NID.
	 */
	struct node *near =
		END(1, "203.0.113.1@o2ib2 " NEAR, .routes = BY_R " o2ib1=203.0.113.4@o2ib2");
	struct node *far = END(2, FAR, .routes = "o2ib=" R_FAR);
	const struct node *routers[] = {ROUTER(3, R_NEAR " " R_FAR),
	                                ROUTER(4, "203.0.113.4@o2ib2 " S_FAR)};

	(void)state;
	world_settle();
	for (uint32_t life = 0; life < 2; life++) {
		for (uint32_t i = 0; i < 8; i++) {
			const struct exchange exchange = EXCHANGE(near, far, .length = SHORT);

			exchange_succeeds(exchange);
			assert_int_equal(exchange.entry->last.peer.nid.value, nid_of(NEAR).value);
		}
		exchange_succeeds(EXCHANGE(far, near, .length = LONG));
		node_restart(far);
		world_pass_ms(3 * WORLD_TIMEOUT_MS);
	}
	assert_true(node_stats(routers[0]).forwarded >= 8 && node_stats(routers[1]).forwarded >= 8);
}

static void answers_reach_a_node_by_any_of_its_rails(void **state)
{
	struct node *near = END(1, NEAR " 192.0.2.11@o2ib", .routes = BY_R);

	(void)state;
	/* The reset gives the two NIs different incarnations. */
	assert_int_equal(weft_net_reset(near->engine, near->nids[1]), 0);
	(void)ROUTER(3, R_NEAR " " R_FAR);
	workload_open(&workload, near, END(2, FAR), FAR);
	world_settle();
	workload_assert_clean(&workload, 10);
	workload_assert_clean(&workload, 30);
}

static void a_node_with_one_nid_learns_those_of_a_far_peer(void **state)
{
	struct node *near = END(1, NEAR, .routes = BY_R);
	struct node *far = END(2, FAR " 198.51.100.12@o2ib1");
	struct weft_node known = {.size = sizeof(known)};

	(void)state;
	(void)ROUTER(3, R_NEAR " " R_FAR);
	assert_int_equal(weft_peer_info(node_worker(near, 0), far->self, &known), -ENOENT);
	warm_up(near, far);
	assert_int_equal(weft_peer_info(node_worker(near, 0), far->self, &known), 0);
	assert_int_equal(known.rail_count, 2);
	assert_int_equal(known.rails[1].flags, WEFT_RAIL_UP);
}

static void a_silent_first_choice_delays_no_worker_for_long(void **state)
{
	struct node *far = END(2, FAR);
	struct node *near = END(1, NEAR, .routes = BY_R ":0 " BY_S ":1", .opts.workers = 2);

	(void)state;
	(void)ROUTER(3, R_NEAR " " R_FAR);
	(void)ROUTER(4, S_NEAR " " S_FAR);
	cut(R_NEAR);
	for (uint32_t worker = 0; worker < 2; worker++)
		exchange_is_prompt(EXCHANGE(near, far, .length = SHORT, .op_worker = worker));
	heal(R_NEAR);
}

static void a_destination_that_has_stopped_holds_up_no_other(void **state)
{
	struct node *near = END(1, NEAR, .routes = BY_R);
	struct node *good = END(2, FAR);
	struct node *stopped = END(5, "198.51.100.5@o2ib1");
	const struct node *router = ROUTER(3, R_NEAR " " R_FAR, .opts.router_max_bytes = 4U << 20);
	struct exchange waiting[12];

	(void)state;
	sim_tuning(world.fabric)->unread_limit_ms = 1;
	warm_up(near, good);
	warm_up(near, stopped);
	/*
	 * The router keeps as many messages for the stopped node as fit that node's share of the
	 * buffers.
	 */
	start_toward_a_stopped_node(near, stopped, LONG, waiting, ARRAY_SIZE(waiting));
	exchange_is_prompt(EXCHANGE(near, good, .length = LONG));
	stopped->frozen = false;
	for (size_t i = 0; i < ARRAY_SIZE(waiting); i++)
		exchange_succeeds(waiting[i]);

	stopped->frozen = true;
	for (uint32_t i = 0; i < 60; i++)
		(void)SEND_TO(near, stopped->self.nid, .length = LONG);
	exchange_is_prompt(EXCHANGE(near, good, .length = LONG));
	assert_int_equal(node_stats(router).dropped, 60 - 16);
	stopped->frozen = false;
}

/*
 * Two routers in a row, with a client on each side that starts @p count transfers to a server on
 * the other.
 */
static void flood_both_ways(struct weft_engine_opts router, uint32_t count, struct shape shape)
{
	static struct exchange exchanges[400];
	struct node *clients[] = {END(1, "203.0.113.1@o2ib2", .routes = "o2ib1=203.0.113.4@o2ib2"),
	                          END(2, FAR, .routes = "o2ib2=" R_FAR)};
	struct node *servers[] = {END(5, "198.51.100.5@o2ib1"), END(6, "203.0.113.6@o2ib2")};

	router.flags = WEFT_ENGINE_ROUTER;
	(void)END(4, "203.0.113.4@o2ib2 " S_NEAR, .routes = BY_R, .opts = router);
	(void)END(3, R_NEAR " " R_FAR, .routes = "o2ib2=" S_NEAR, .opts = router);
	for (uint32_t side = 0; side < 2; side++)
		warm_up(clients[side], servers[side]);
	assert_in_range(2 * count, 0, ARRAY_SIZE(exchanges));
	for (uint32_t i = 0; i < 2 * count; i++)
		exchanges[i] = exchange_start(clients[i % 2], servers[i % 2], shape);
	/* A router breaks a stall after 100 ms, so a wait below 90 ms shows that none occurred. */
	for (uint32_t i = 0; i < 2 * count; i++) {
		const uint64_t start_ns = world_now();

		while (!exchanges[i].op->ended)
			world_step(10 * NS_PER_US);
		assert_in_range(world_now() - start_ns, 0, 90 * NS_PER_MS);
	}
	for (uint32_t i = 0; i < 2 * count; i++)
		exchange_succeeds(exchanges[i]);
}

static void two_routers_in_a_row_do_not_fill_up_for_each_other(void **state)
{
	(void)state;
	flood_both_ways((struct weft_engine_opts){.router_max_bytes = 2U << 20}, 6,
	                (struct shape){.length = 70000});
}

/* This pool has 32 buffers of the size used, which is exactly one direction's share. */
static void one_direction_does_not_take_all_buffers_of_a_size(void **state)
{
	(void)state;
	flood_both_ways((struct weft_engine_opts){.pool_max_bytes = 8U << 20, .router_credits = 64},
	                200, (struct shape){.length = 5000});
}

/* Each server must keep receiving while its REPLYs queue behind requests for the other server. */
static void servers_that_owe_many_answers_do_not_block_the_routers(void **state)
{
	(void)state;
	flood_both_ways((struct weft_engine_opts){.router_max_bytes = 2U << 20}, 100,
	                (struct shape){.length = 70000, .is_get = true});
}

/* Set WEFT_SIM_ROUNDS to run more rounds. */
static void every_outcome_is_accurate_while_routers_restart(void **state)
{
	static struct workload back;
	const char *given = getenv("WEFT_SIM_ROUNDS");
	const uint64_t rounds = given ? strtoull(given, NULL, 10) : 1;
	struct node *nodes[] = {
		END(1, NEAR, .routes = BY_BOTH, .opts.workers = 2, .opts.peer_timeout_ms = 100),
		END(2, FAR, .routes = "o2ib=" R_FAR " o2ib=" S_FAR, .opts.peer_timeout_ms = 100),
		ROUTER(3, R_NEAR " " R_FAR, .opts.workers = 2, .opts.peer_timeout_ms = 100),
		ROUTER(4, S_FAR " " S_NEAR, .opts.router_credits = 1, .opts.peer_timeout_ms = 100)};

	(void)state;
	sim_tuning(world.fabric)->unread_limit_ms = 1;
	workload_open(&workload, nodes[0], nodes[1], FAR);
	workload_open(&back, nodes[1], nodes[0], NEAR);
	for (uint64_t round = 0; round < rounds; round++) {
		for (uint32_t i = 0; i < 20; i++) {
			struct node *router = nodes[2 + sim_below(&world.random, 2)];

			workload_fill(&workload, 8 + 2 * i);
			workload_fill(&back, 8 + 2 * i);
			for (uint32_t steps = sim_below(&world.random, 30); steps; steps--)
				world_step(10 * NS_PER_US);
			if (sim_chance(&world.random, 15))
				node_restart(router);
			else
				(void)sim_break(world.fabric, router->nids[i % 2], 50);
			world_pass_ms(sim_below(&world.random, 30));
		}
		(void)workload_finish(&workload);
		(void)workload_finish(&back);
		world_pass_ms(300);
		workload_assert_clean(&workload, 10);
		workload_assert_clean(&back, 10);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCENARIO(every_kind_of_message_passes_a_router),
		SCENARIO(two_routers_in_a_row_join_shared_memory_to_a_far_network),
		SCENARIO(a_router_answers_for_its_own_far_nid),
		SCENARIO(equal_routes_share_and_a_dead_router_is_avoided_until_it_returns),
		SCENARIO(a_lower_priority_serves_only_while_the_higher_cannot),
		SCENARIO(a_gateway_that_is_missing_or_no_router_gets_nothing),
		SCENARIO(a_gateway_that_dials_in_is_asked_again_before_it_is_refused),
		SCENARIO(what_a_router_cannot_pass_on_is_dropped_and_counted),
		SCENARIO(a_first_ping_that_a_router_drops_is_repeated),
		SCENARIO(a_long_transfer_fails_if_its_target_restarts_behind_a_router),
		MOCK_SCENARIO(a_router_drops_messages_with_its_own_nid_as_source),
		SCENARIO(a_peer_gets_only_its_credits_and_stalls_no_other),
		SCENARIO(buffers_stay_within_their_limit_and_nothing_is_lost),
		SCENARIO(the_last_hop_uses_every_rail_on_that_network),
		SCENARIO(a_peer_behind_routers_is_one_and_answerable_by_any_of_its_nids),
		SCENARIO(answers_reach_a_node_by_any_of_its_rails),
		SCENARIO(a_node_with_one_nid_learns_those_of_a_far_peer),
		SCENARIO(a_silent_first_choice_delays_no_worker_for_long),
		SCENARIO(a_destination_that_has_stopped_holds_up_no_other),
		SCENARIO(two_routers_in_a_row_do_not_fill_up_for_each_other),
		SCENARIO(one_direction_does_not_take_all_buffers_of_a_size),
		SCENARIO(servers_that_owe_many_answers_do_not_block_the_routers),
		SCENARIO(every_outcome_is_accurate_while_routers_restart),
	};
	int failures = 0;

	RUN_SCENARIOS(tests, ON_STRICT | ON_ABORTING, failures);
	return failures != 0;
}
