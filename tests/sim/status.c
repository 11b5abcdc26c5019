/*
 * Tests of NI status: how a node detects that an NI is down, which peers it tells, and how they
 * react.
 */
#include <weft/rpc.h>

#include "engine/link/wire/bytes.h"
#include "engine/net/ping_block.h"
#include "tests/sim/mock.h"
#include "tests/sim/workload.h"

#define NEAR    "192.0.2.1@o2ib"
#define NEAR_1  "198.51.100.1@o2ib1"
#define FAR     "198.51.100.2@o2ib1"
#define FAR_0   "192.0.2.2@o2ib"
#define OTHER   "198.51.100.5@o2ib1"
#define NOBODY  "198.51.100.9@o2ib1"
#define R_NEAR  "192.0.2.3@o2ib"
#define R_FAR   "198.51.100.3@o2ib1"
#define S_NEAR  "192.0.2.4@o2ib"
#define S_FAR   "198.51.100.4@o2ib1"
#define BY_R    "o2ib1=" R_NEAR
#define BY_BOTH BY_R " o2ib1=" S_NEAR

#define CUT_OFF "is down: no peer on its network answers"
#define SERVICE 7U

/* The engine's default peer timeout, which the time limits in these tests assume. */
#define TIMEOUT_MS 30000U
#define STRIDE_MS  20U
#define END(number, ...)                                                                           \
	START_NODE(number, .discovers = true, .opts.peer_timeout_ms = TIMEOUT_MS,                  \
	           .nids = __VA_ARGS__)
#define ROUTER(number, ...) END(number, __VA_ARGS__, .opts.flags = WEFT_ENGINE_ROUTER)

static struct workload workload;

static void pass_ms(uint32_t ms)
{
	for (uint32_t passed = 0; passed < ms; passed += STRIDE_MS)
		world_step(STRIDE_MS * NS_PER_MS);
}

static uint32_t times_logged(const struct node *node, const char *text)
{
	uint32_t count = 0;

	/* A full log has lost lines, and any count could be too low. */
	assert_in_range(strlen(node->log), 0, sizeof(node->log) - 2);
	for (const char *at = node->log; (at = strstr(at, text)) != NULL; at++)
		count++;
	return count;
}

static void assert_logs_within(const struct node *node, const char *text, uint32_t ms)
{
	for (uint32_t passed = 0; !times_logged(node, text); passed += STRIDE_MS) {
		if (passed > ms)
			fail_msg("no \"%s\" within %u ms; the log has:\n%s", text, ms, node->log);
		pass_ms(STRIDE_MS);
	}
}

static bool answers_up(struct node *asker, const char *target, const char *nid)
{
	struct job *job = job_new(asker, 0, memory_plain(WEFT_PING_BYTES, 0));
	struct weft_node node = {.size = sizeof(node)};

	assert_int_equal(job_get(job, (struct weft_op){.target.nid = nid_of(target),
	                                               .match_bits = WEFT_PING_BITS}),
	                 0);
	UNTIL(job->ended);
	assert_int_equal(weft_ping_read(job->memory.span.base, job->last.length, &node), 0);
	for (uint32_t i = 0; i < node.rail_count; i++)
		if (node.rails[i].nid.value == nid_of(nid).value)
			return node.rails[i].flags & WEFT_RAIL_UP;
	fail_msg("%s is not listed", nid);
	return false;
}

static uint32_t rail_flags(const struct node *node, const char *peer, uint32_t rail)
{
	struct weft_node known = {.size = sizeof(known)};

	assert_int_equal(weft_peer_info(node_worker(node, 0),
	                                (struct weft_process){.nid = nid_of(peer)}, &known),
	                 0);
	return known.rails[rail].flags;
}

static void assert_gets_traffic(const struct node *router)
{
	uint64_t before;

	world_settle();
	before = node_stats(router).forwarded;
	workload_assert_clean(&workload, 40);
	assert_in_range(node_stats(router).forwarded - before, 20, 90);
}

/* Start a client and a server with two routers between them. Returns the first router. */
static struct node *start_two_routers(uint32_t workers)
{
	struct node *router = ROUTER(3, R_NEAR " " R_FAR, .opts.workers = workers);

	sim_tuning(world.fabric)->unread_limit_ms = 1;
	(void)ROUTER(4, S_NEAR " " S_FAR);
	workload_open(&workload, END(1, NEAR, .routes = BY_BOTH, .opts.workers = workers),
	              END(2, FAR, .routes = "o2ib=" R_FAR " o2ib=" S_FAR), FAR);
	workload_assert_clean(&workload, 20);
	assert_gets_traffic(router);
	return router;
}

/* ---- A router's far side ---- */

static void lose_the_far_link(enum world_link fault, const char *line)
{
	struct node *router = start_two_routers(3);

	node_set_link(router, nid_of(R_FAR), fault);
	world_settle();
	assert_int_equal(times_logged(workload.from, "not using " R_NEAR " for o2ib1"), 1);
	workload_assert_clean(&workload, 60);
	assert_false(answers_up(workload.from, R_NEAR, R_FAR));
	assert_true(answers_up(workload.from, R_NEAR, R_NEAR));

	node_set_link(router, nid_of(R_FAR), LINK_IS_UP);
	assert_logs_within(workload.from, "using " R_NEAR " for o2ib1 again", 600);
	assert_gets_traffic(router);
	assert_int_equal(times_logged(router, line), 1);
	assert_int_equal(times_logged(router, R_FAR " is up again"), 1);
}

static void a_lost_carrier_moves_every_worker_of_a_client_at_once(void **state)
{
	(void)state;
	lose_the_far_link(LINK_HAS_NO_CARRIER, R_FAR " is down: its interface is down or has no");
}

static void a_lost_address_moves_every_worker_of_a_client_at_once(void **state)
{
	(void)state;
	lose_the_far_link(LINK_HAS_NO_ADDRESS, R_FAR " is down: no interface has its address");
}

static void a_silent_cut_and_its_repair_are_found_without_traffic(void **state)
{
	const struct node *router = start_two_routers(3);

	(void)state;
	cut(R_FAR);
	assert_logs_within(workload.from, "not using " R_NEAR, 26000);
	world_settle();
	workload_assert_clean(&workload, 40);
	pass_ms(245000);
	assert_false(answers_up(workload.from, R_NEAR, R_FAR));
	assert_int_equal(times_logged(router, " is down:"), 1);
	assert_int_equal(times_logged(router, R_FAR " " CUT_OFF), 1);
	assert_int_equal(times_logged(router, " is up"), 0);

	heal(R_FAR);
	assert_logs_within(workload.from, "using " R_NEAR " for o2ib1 again", 10000);
	assert_gets_traffic(router);
}

static void an_operation_that_is_caught_on_the_route_ends_before_its_deadline(void **state)
{
	struct node *router = start_two_routers(1);
	struct exchange exchanges[8];
	const uint64_t start_ns = world_now();
	uint32_t caught = 0;

	(void)state;
	cut(R_FAR);
	for (size_t i = 0; i < ARRAY_SIZE(exchanges); i++)
		exchanges[i] = EXCHANGE(workload.from, workload.to, .length = SHORT);
	world_settle();
	node_set_link(router, nid_of(R_FAR), LINK_HAS_NO_CARRIER);
	for (size_t i = 0; i < ARRAY_SIZE(exchanges); i++) {
		UNTIL(exchanges[i].op->ended);
		if (!exchanges[i].op->last.status)
			continue;
		exchange_fails(exchanges[i], -ENETUNREACH, WEFT_MAYBE_DELIVERED);
		caught++;
	}
	assert_int_equal(caught, ARRAY_SIZE(exchanges) / 2);
	assert_in_range(world_now() - start_ns, 0, 3100 * NS_PER_MS);
}

/* The router's far NI is cut, so the server gets no push and must detect the silence itself. */
static void a_server_avoids_a_gateway_that_has_fallen_silent(void **state)
{
	static struct workload back;
	const struct node *router = start_two_routers(1);

	(void)state;
	workload_open(&back, workload.to, workload.from, NEAR);
	workload_assert_clean(&back, 10);
	cut(R_FAR);
	for (uint32_t i = 0; i < 4; i++)
		(void)EXCHANGE(back.from, back.to, .length = SHORT, .no_ack = true);
	pass_ms(2600);
	workload_assert_clean(&back, 40);

	heal(R_FAR);
	pass_ms(600);
	workload = back;
	assert_gets_traffic(router);
}

static void an_operation_on_the_only_route_survives_a_short_fault(void **state)
{
	struct node *router = ROUTER(3, R_NEAR " " R_FAR);
	struct node *near = END(1, NEAR, .routes = BY_R);
	struct node *far = END(2, FAR);
	struct exchange exchange;

	(void)state;
	warm_up(near, far);
	cut(R_FAR);
	exchange = EXCHANGE(near, far, .length = SHORT);
	world_settle();
	node_set_link(router, nid_of(R_FAR), LINK_HAS_NO_CARRIER);
	pass_ms(5000);
	exchange_fails(SEND_TO(near, far->self.nid, .length = SHORT), -ENETUNREACH,
	               WEFT_NEVER_SENT);
	node_set_link(router, nid_of(R_FAR), LINK_IS_UP);
	exchange_succeeds(exchange);
}

static void a_dead_server_does_not_take_down_a_network_where_another_answers(void **state)
{
	const struct node *router = ROUTER(3, R_NEAR " " R_FAR, .opts.workers = 3);
	struct node *near = END(1, NEAR, .routes = BY_R);
	struct node *dying = END(2, FAR);
	struct node *idle = END(5, OTHER);

	(void)state;
	warm_up(near, dying);
	warm_up(near, idle);
	node_kill(dying);
	for (uint32_t i = 0; i < 30; i++) {
		(void)SEND_TO(near, nid_of(FAR), .length = SHORT);
		/*
		 * Break the connection to the idle server, so that the router has to reconnect by
		 * itself.
		 */
		if (i == 15)
			wire_break(nid_of(OTHER), 100);
		pass_ms(5000);
	}
	assert_int_equal(times_logged(router, " is down:"), 0);
	exchange_succeeds(EXCHANGE(near, idle, .length = SHORT));
}

static void an_idle_network_stays_up_before_its_first_peer_and_after_its_last(void **state)
{
	const struct node *router = ROUTER(3, R_NEAR " " R_FAR, .opts.workers = 2);
	struct node *near = END(1, NEAR, .routes = BY_R);
	struct node *far;

	(void)state;
	pass_ms(130000);
	far = END(2, FAR);
	warm_up(near, far);
	node_stop(far, 100);
	pass_ms(130000);
	assert_true(answers_up(near, R_NEAR, R_FAR));
	assert_int_equal(times_logged(router, " is down:"), 0);
}

static void a_router_that_starts_cut_off_says_so_and_recovers_by_itself(void **state)
{
	const struct node *router = ROUTER(3, R_NEAR " " R_FAR);
	struct node *near = END(1, NEAR, .routes = BY_R);
	struct node *far = END(2, FAR);

	(void)state;
	cut(R_FAR);
	(void)SEND_TO(near, far->self.nid, .length = SHORT);
	/*
	 * The router waits 60 s after its start, because a kernel peer may take that long to ping
	 * it.
	 */
	pass_ms(60000);
	assert_int_equal(times_logged(router, CUT_OFF), 0);
	assert_logs_within(near, "not using " R_NEAR, 3000);
	pass_ms(100000);
	heal(R_FAR);
	assert_logs_within(near, "using " R_NEAR " for o2ib1 again", 10000);
	exchange_succeeds(EXCHANGE(near, far, .length = SHORT));
}

static void a_server_that_the_router_does_not_know_brings_the_network_up(void **state)
{
	const struct node *router = ROUTER(3, R_NEAR " " R_FAR);
	struct node *near = END(1, NEAR, .routes = BY_R);
	struct node *unknown = END(5, OTHER);

	(void)state;
	(void)SEND_TO(near, nid_of(NOBODY), .length = SHORT);
	assert_logs_within(near, "not using " R_NEAR, 63000);
	exchange_succeeds(EXCHANGE(near, unknown, .length = SHORT));
	assert_int_equal(times_logged(router, R_FAR " is up again"), 1);
}

static void a_configured_peer_is_probed_to_keep_its_network_up(void **state)
{
	const struct weft_peer peer = {.nids = {nid_of(OTHER)}};
	const struct node *router =
		ROUTER(3, R_NEAR " " R_FAR, .opts.peers = &peer, .opts.peer_count = 1);

	(void)state;
	(void)END(5, OTHER);
	(void)SEND_TO(END(1, NEAR, .routes = BY_R), nid_of(NOBODY), .length = SHORT);
	pass_ms(130000);
	assert_int_equal(times_logged(router, " is down:"), 0);
}

static void a_router_that_was_frozen_marks_no_network_down(void **state)
{
	struct node *router = start_two_routers(2);

	(void)state;
	router->frozen = true;
	pass_ms(20000);
	router->frozen = false;
	pass_ms(20000);
	assert_int_equal(times_logged(router, " is down:"), 0);
}

static void a_carrier_that_comes_and_goes_is_held_down(void **state)
{
	struct node *router = start_two_routers(1);

	(void)state;
	for (uint32_t i = 0; i < 40; i++) {
		node_set_link(router, nid_of(R_FAR), LINK_HAS_NO_CARRIER);
		pass_ms(100);
		node_set_link(router, nid_of(R_FAR), LINK_IS_UP);
		pass_ms(1500);
	}
	/*
	 * The NI is held down for 500 ms, then 1 s, and then for longer than the carrier stays up.
	 */
	assert_int_equal(times_logged(router, " is down:"), 3);
	assert_int_equal(times_logged(workload.from, "not using"), 3);
	pass_ms(1000);
	assert_gets_traffic(router);
}

/* ---- Which peers get the status ---- */

static void clients_without_discovery_or_on_shared_memory_are_told(void **state)
{
	struct node *router =
		START_NODE(3, .nids = "3@shm " R_NEAR " " R_FAR, .opts.flags = WEFT_ENGINE_ROUTER);
	const struct node *clients[] = {START_NODE(1, .nids = NEAR, .routes = BY_R),
	                                START_NODE(2, .nids = "2@shm", .routes = "o2ib1=3@shm")};

	(void)state;
	world_pass_ms(50);
	node_set_link(router, nid_of(R_FAR), LINK_HAS_NO_CARRIER);
	world_settle();
	for (size_t i = 0; i < ARRAY_SIZE(clients); i++)
		assert_int_equal(times_logged(clients[i], "not using"), 1);
}

static void a_quiesced_shm_network_is_reported_too(void **state)
{
	const struct node *router = ROUTER(3, R_NEAR " 3@shm1");
	struct node *near = END(1, NEAR, .routes = "shm1=" R_NEAR);

	(void)state;
	assert_true(answers_up(near, R_NEAR, "3@shm1"));
	assert_int_equal(weft_net_quiesce(router->engine, nid_of("3@shm1")), 0);
	assert_logs_within(near, "not using " R_NEAR " for shm1", 200);
	assert_false(answers_up(near, R_NEAR, "3@shm1"));
	assert_int_equal(times_logged(router, "3@shm1 is down: it has been quiesced"), 1);
}

/* A push captured from Lustre 2.17.0 at 192.0.2.1@tcp, with the NID's network changed to o2ib. */
static const uint8_t kernel_block[] = {0x67, 0x6e, 0x69, 0x70, 0x1e, 0, 0, 0, 0x39, 0x30, 0, 0, 2,
                                       0,    0,    0,    0,    0,    0, 0, 0, 0,    9,    0, 2, 0,
                                       0,    0,    0,    0,    0,    0, 1, 2, 0,    0xc0, 0, 0, 5,
                                       0,    0xde, 0xc0, 0xaa, 0x15, 0, 0, 0, 0};

static struct link_message answer_next(struct mock *kernel, const uint8_t *block, uint32_t length)
{
	const struct link_message message = mock_expect(kernel, LINK_IMMEDIATE);
	const bool is_ping = message.header.type == LNET_GET;

	assert_true(is_ping_or_push(&message.header));
	MOCK_SEND(kernel, .type = LINK_IMMEDIATE, .credits = 1, .payload = block,
	          .header = lnet_answer(&message.header, is_ping ? length : message.header.length));
	return message;
}

/* Expect a push from the router with this status for its far NI, and return its sequence number. */
static uint32_t expect_push(struct mock *kernel, uint32_t far_status)
{
	const struct link_message push = answer_next(kernel, kernel_block, sizeof(kernel_block));

	assert_int_equal(push.header.type, LNET_PUT);
	assert_int_not_equal(push.header.handle, LNET_NO_HANDLE);
	assert_int_equal(push.header.length, 64);
	assert_memory_equal(push.payload, kernel_block, 4);
	assert_int_equal(load_le32(push.payload + 4), 0x1a);
	assert_memory_equal(push.payload + 16, kernel_block + 16, 8);
	assert_int_equal(load_le64(push.payload + 32), nid_of(R_NEAR).value);
	assert_memory_equal(push.payload + 40, kernel_block + 40, 8);
	assert_int_equal(load_le64(push.payload + 48), nid_of(R_FAR).value);
	assert_int_equal(load_le64(push.payload + 56), far_status);
	return load_le32(push.payload + 24);
}

static void a_kernel_that_has_dialled_in_is_pushed_each_change(void **state)
{
	struct node *router = ROUTER(3, R_NEAR " " R_FAR);
	struct mock *kernel = mock_join(1, router);
	const uint64_t start_ns = world_now();
	uint32_t sequence;

	(void)state;
	(void)answer_next(kernel, kernel_block, sizeof(kernel_block));
	sequence = expect_push(kernel, 0x15aac0de);
	node_set_link(router, nid_of(R_FAR), LINK_HAS_NO_CARRIER);
	assert_int_equal(expect_push(kernel, 0xdeadface), sequence + 1);
	assert_in_range(world_now() - start_ns, 0, 10 * NS_PER_MS);
	node_set_link(router, nid_of(R_FAR), LINK_IS_UP);
	assert_int_equal(expect_push(kernel, 0x15aac0de), sequence + 2);
}

/* A kernel peer sends no keepalives, so the router must ping it to see that the network works. */
static void an_idle_kernel_keeps_its_network_up_until_it_stops_answering(void **state)
{
	const struct node *router = ROUTER(3, R_NEAR " " R_FAR);
	struct mock *kernel = mock_join(1, router);

	(void)state;
	sim_tuning(world.fabric)->unread_limit_ms = 1;
	for (uint32_t i = 0; i < 30; i++)
		(void)answer_next(kernel, kernel_block, sizeof(kernel_block));
	assert_in_range(world_now(), 70 * NS_PER_SECOND, UINT64_MAX);
	assert_int_equal(times_logged(router, " is down:"), 0);
	assert_logs_within(router, R_NEAR " " CUT_OFF, 12000);
}

static uint32_t gateway_block(uint8_t block[PING_OWN_MAXIMUM], uint32_t sequence, bool far_is_up,
                              bool from_weft)
{
	struct ping ping = {.features = PING_HAS_STATUS | PING_ONE_PEER,
	                    .sequence = sequence,
	                    .pid = WEFT_PID_LISTENER,
	                    .from_weft = from_weft};

	ping_add_rail(&ping, nid_of(R_NEAR), true);
	ping_add_rail(&ping, nid_of(R_FAR), far_is_up);
	return ping_encode(block, &ping);
}

static void push_from(struct mock *mock, uint32_t sequence, bool far_is_up, bool from_weft)
{
	uint8_t block[PING_OWN_MAXIMUM];

	MOCK_SEND(mock, .type = LINK_IMMEDIATE, .payload = block,
	          .header = {.type = LNET_PUT,
	                     .handle = LNET_NO_HANDLE,
	                     .match_bits = WEFT_PING_BITS,
	                     .length = gateway_block(block, sequence, far_is_up, from_weft)});
	world_settle();
}

static struct mock *accept_as_gateway(bool as_weft)
{
	struct mock *gateway = mock_open(3);
	uint8_t block[PING_OWN_MAXIMUM];

	if (as_weft)
		mock_pose_as_weft(gateway);
	mock_accept(gateway);
	(void)answer_next(gateway, block, gateway_block(block, 5, true, as_weft));
	world_settle();
	return gateway;
}

static void only_the_gateway_is_believed_even_at_the_same_sequence(void **state)
{
	const struct node *near = START_NODE(1, .nids = NEAR, .routes = BY_R);
	struct mock *gateway = accept_as_gateway(false);

	(void)state;
	push_from(mock_join(6, near), 9, false, false);
	assert_int_equal(times_logged(near, "not using"), 0);
	push_from(gateway, 5, false, false);
	assert_int_equal(times_logged(near, "not using"), 1);
	push_from(gateway, 5, true, false);
	assert_int_equal(times_logged(near, "again"), 1);
}

static void a_push_that_was_overtaken_changes_nothing(void **state)
{
	const struct node *near = START_NODE(1, .nids = NEAR, .routes = BY_R);
	struct mock *gateway = accept_as_gateway(true);

	(void)state;
	push_from(gateway, 7, false, true);
	push_from(gateway, 6, true, true);
	assert_int_equal(times_logged(near, "not using"), 1);
	assert_int_equal(times_logged(near, "again"), 0);
}

/* ---- Calls ---- */

static void reply(struct weft_worker *worker, struct weft_request *request, void *arg)
{
	(void)worker;
	(void)arg;
	assert_int_equal(weft_request_reply(request, 0, NULL, 0, NULL, NULL), 0);
}

static void count_reply(const struct weft_outcome *outcome, void *replies)
{
	assert_int_equal(outcome->status, 0);
	++*(uint32_t *)replies;
}

static void calls_that_a_router_has_lost_are_sent_again_through_the_other(void **state)
{
	static uint32_t replies;
	struct node *router = start_two_routers(1);
	const struct weft_service_opts service = {
		.size = sizeof(service), .service = SERVICE, .on_request = reply};
	const struct weft_client_opts opts = {
		.size = sizeof(opts), .service = SERVICE, .server = workload.to->self};
	const struct weft_call call = {.size = sizeof(call),
	                               .flags = WEFT_CALL_RETRY,
	                               .done = count_reply,
	                               .arg = &replies};
	struct weft_client *client;

	(void)state;
	replies = 0;
	assert_int_equal(weft_service_open(node_worker(workload.to, 0), &service), 0);
	assert_int_equal(weft_client_open(node_worker(workload.from, 0), &opts, &client), 0);
	assert_int_equal(weft_call_start(client, &call, NULL), 0);
	UNTIL(replies == 1);
	cut(R_FAR);
	for (uint32_t i = 0; i < 8; i++)
		assert_int_equal(weft_call_start(client, &call, NULL), 0);
	world_settle();
	assert_in_range(replies, 1, 8);
	node_set_link(router, nid_of(R_FAR), LINK_HAS_NO_CARRIER);
	pass_ms(3500);
	assert_int_equal(replies, 9);
}

/* ---- Rails ---- */

static void both_ends_leave_a_rail_without_a_carrier_at_once(void **state)
{
	static struct workload back;
	struct node *a = END(1, NEAR " " NEAR_1, .opts.workers = 2);
	struct node *b = END(2, FAR_0 " " FAR, .opts.workers = 2);
	uint64_t sends;

	(void)state;
	workload_open(&workload, a, b, FAR_0);
	workload_open(&back, b, a, NEAR);
	workload_assert_clean(&workload, 40);
	workload_assert_clean(&back, 40);
	node_set_link(a, nid_of(NEAR_1), LINK_HAS_NO_CARRIER);
	world_settle();
	workload_assert_clean(&workload, 40);
	workload_assert_clean(&back, 40);
	assert_false(answers_up(b, NEAR, NEAR_1));
	assert_int_equal(rail_flags(a, FAR_0, 1), 0);
	assert_int_equal(rail_flags(b, NEAR, 1), 0);
	assert_int_equal(rail_flags(b, NEAR, 0), WEFT_RAIL_UP);

	node_set_link(a, nid_of(NEAR_1), LINK_IS_UP);
	pass_ms(700);
	assert_int_equal(rail_flags(a, FAR_0, 1), WEFT_RAIL_UP);
	assert_int_equal(rail_flags(b, NEAR, 1), WEFT_RAIL_UP);
	sends = sends_of(FAR);
	workload_assert_clean(&back, 40);
	assert_in_range(sends_of(FAR) - sends, 15, 200);
}

static void transfers_on_a_rail_that_loses_carrier_end_within_seconds(void **state)
{
	struct node *a = END(1, NEAR " " NEAR_1, .opts.queue_depth = 2);
	struct workload_result result;

	(void)state;
	workload_open(&workload, a, END(2, FAR_0 " " FAR), FAR_0);
	workload_assert_clean(&workload, 20);
	workload_fill(&workload, 30);
	node_set_link(a, nid_of(NEAR_1), LINK_HAS_NO_CARRIER);
	result = workload_finish(&workload);
	assert_int_equal(result.never_sent, 0);
	assert_in_range(result.maybe_delivered, 0, 4);
	assert_in_range(result.longest_gap_ns, NS_PER_SECOND, 3100 * NS_PER_MS);
}

static void a_peer_with_one_nid_is_reached_from_another_interface(void **state)
{
	struct node *a = END(1, NEAR " 192.0.2.11@o2ib");

	(void)state;
	workload_open(&workload, a, END(2, FAR_0), FAR_0);
	workload_assert_clean(&workload, 10);
	node_set_link(a, nid_of(NEAR), LINK_HAS_NO_CARRIER);
	world_settle();
	workload_assert_clean(&workload, 20);
}

static void the_only_rail_keeps_its_connection_through_a_short_fault(void **state)
{
	struct node *a = END(1, NEAR);
	struct node *b = END(2, FAR_0);
	struct exchange exchange;

	(void)state;
	warm_up(a, b);
	node_set_link(a, nid_of(NEAR), LINK_HAS_NO_CARRIER);
	exchange = EXCHANGE(a, b, .length = LONG);
	pass_ms(10000);
	node_set_link(a, nid_of(NEAR), LINK_IS_UP);
	exchange_succeeds(exchange);
	assert_int_equal(a->events[WEFT_EVENT_PEER_DOWN], 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCENARIO(a_lost_carrier_moves_every_worker_of_a_client_at_once),
		SCENARIO(a_lost_address_moves_every_worker_of_a_client_at_once),
		SCENARIO(a_silent_cut_and_its_repair_are_found_without_traffic),
		SCENARIO(an_operation_that_is_caught_on_the_route_ends_before_its_deadline),
		SCENARIO(a_server_avoids_a_gateway_that_has_fallen_silent),
		SCENARIO(an_operation_on_the_only_route_survives_a_short_fault),
		SCENARIO(a_dead_server_does_not_take_down_a_network_where_another_answers),
		SCENARIO(an_idle_network_stays_up_before_its_first_peer_and_after_its_last),
		SCENARIO(a_router_that_starts_cut_off_says_so_and_recovers_by_itself),
		SCENARIO(a_server_that_the_router_does_not_know_brings_the_network_up),
		SCENARIO(a_configured_peer_is_probed_to_keep_its_network_up),
		SCENARIO(a_router_that_was_frozen_marks_no_network_down),
		SCENARIO(a_carrier_that_comes_and_goes_is_held_down),
		SCENARIO(clients_without_discovery_or_on_shared_memory_are_told),
		SCENARIO(a_quiesced_shm_network_is_reported_too),
		MOCK_SCENARIO(a_kernel_that_has_dialled_in_is_pushed_each_change),
		MOCK_SCENARIO(an_idle_kernel_keeps_its_network_up_until_it_stops_answering),
		MOCK_SCENARIO(only_the_gateway_is_believed_even_at_the_same_sequence),
		MOCK_SCENARIO(a_push_that_was_overtaken_changes_nothing),
		SCENARIO(calls_that_a_router_has_lost_are_sent_again_through_the_other),
		SCENARIO(both_ends_leave_a_rail_without_a_carrier_at_once),
		SCENARIO(transfers_on_a_rail_that_loses_carrier_end_within_seconds),
		SCENARIO(a_peer_with_one_nid_is_reached_from_another_interface),
		SCENARIO(the_only_rail_keeps_its_connection_through_a_short_fault),
	};
	int failures = 0;

	RUN_SCENARIOS(tests, ON_STRICT, failures);
	return failures != 0;
}
