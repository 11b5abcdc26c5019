/* An RPC-over-RDMA client against a weft server, through the public API, on either test bed. */
#include <stdlib.h>
#include <string.h>

#include "tests/fabric/random.h"
#include "tests/rpcrdma/service.h"

#define SERVER 0U
#define CLIENT 1U
#define LONG   50001U

#define BULK_BOTH_WAYS .call.item = LONG, .reply.item = LONG, .result_room = LONG

/* Wait for all calls to end, and check that exactly @p failures of them have failed. */
static void assert_clean(const struct party *server, const struct party *client, uint32_t failures)
{
	party_settles(client);
	party_settles(server);
	assert_int_equal(client->calls_failed + server->calls_failed, failures);
	assert_int_equal(client->closings + server->closings, 0);
	assert_int_equal(party_stats(client).protocol_errors, 0);
	assert_int_equal(party_stats(server).protocol_errors, 0);
}

static void every_length_near_the_inline_limit_arrives(void **state)
{
	const struct party *server = LISTEN(SERVER, .rpc.inline_bytes = 1024);
	struct party *client = CONNECT(CLIENT, SERVER, AS_IS);

	(void)state;
	for (uint32_t length = 905; length < 1005; length += 3) {
		const uint32_t words = length & ~3U;

		CALL(client, .call.item = length, .reply.item = length);
		CALL(client, .call.item = length, .reply = {.item = 5, .tail = words},
		     .result_room = 8);
		CALL(client, .call = {.item = 2000, .tail = words}, .spare_room = 2000);
		test_call_succeeds(CALL(client, .call.tail = words, .reply.tail = words));
	}
	assert_clean(server, client, 0);
	assert_int_equal(party_info(client).send_inline, 996);
	assert_int_equal(party_info(server).receive_inline, 996);
	assert_int_equal(server->requests, 4 * 34);
}

static void the_longest_messages_arrive_in_every_kind_of_chunk(void **state)
{
	const uint32_t rest = WEFT_RPCRDMA_MAX_MESSAGE - MIB - MIN_HEAD;
	struct party *server = LISTEN(SERVER, AS_IS);
	struct party *client = CONNECT(CLIENT, SERVER, AS_IS);
	const struct form longest = {MIN_HEAD, MIB, rest};

	(void)state;
	for (uint32_t round = 0; round < 2; round++) {
		server->pooled = round;
		test_call_succeeds(CALL(client, .call.item = MIB, .reply.item = MIB - 1,
		                        .result_room = MIB, .pooled = round));
		test_call_succeeds(CALL(client, .call = longest, .reply = longest,
		                        .fragments = 1 + 3 * round, .pooled = round));
	}
	assert_clean(server, client, 0);
	assert_int_equal(party_info(client).send_inline, 4068);
}

static void calls_of_every_form_overlap(void **state)
{
	struct party *server = LISTEN(SERVER, .rpc.credits = 12, .rpc.inline_bytes = 2048);
	struct party *client = CONNECT(CLIENT, SERVER, .rpc.credits = 20);
	struct test_call *test_calls[200];
	struct sim_random random = {7};

	(void)state;
	for (uint32_t i = 0; i < 200; i++) {
		WAIT_FOR(client->calls_open < 20);
		server->pooled = i / 20 % 2;
		test_calls[i] = test_call_start(client, order_random(&random, 300 * KIB));
	}
	for (uint32_t i = 0; i < 200; i++)
		test_call_succeeds(test_calls[i]);
	assert_clean(server, client, 0);
}

static void one_call_goes_before_the_first_reply_and_after_a_reconnection(void **state)
{
	struct party *server = LISTEN(SERVER, .rpc.credits = 4);
	struct party *client = CONNECT(CLIENT, SERVER, .rpc.credits = 8);

	(void)state;
	for (uint32_t connection = 1; connection <= 2; connection++) {
		server->holds = true;
		WAIT_FOR(client->openings == connection);
		for (uint32_t i = 0; i < 8; i++)
			assert_int_equal(CALL(client, .call.item = i)->refusal, 0);
		assert_int_equal(CALL(client, .call.item = 0)->refusal, -EAGAIN);
		WAIT_FOR(server->held_count == 1);
		bed_linger();
		assert_int_equal(server->held_count, 1);
		party_answer(server);
		server->holds = true;
		WAIT_FOR(server->held_count == 4);
		bed_linger();
		assert_int_equal(server->held_count, 4);
		assert_int_equal(party_info(client).credits, 4);
		party_answer(server);
		party_settles(client);
		assert_int_equal(client->calls_failed, 0);
		party_hang_up(server);
	}
}

static void the_backchannel_has_its_own_xids_and_credits(void **state)
{
	struct party *server = LISTEN(SERVER, .rpc.credits = 1);
	struct party *client = CONNECT(CLIENT, SERVER, .rpc.credits = 1, .rpc.back_credits = 2);

	(void)state;
	server->holds = true;

	const struct test_call *forward = CALL(client, .xid = 1000, BULK_BOTH_WAYS);

	WAIT_FOR(server->held_count);
	test_call_succeeds(CALL(server, .xid = 1000, .call.item = 4068 - MIN_HEAD,
	                        .reply.item = 4068 - PLAIN_REPLY, .spare_room = 9000));
	client->holds = true;
	for (uint32_t i = 0; i < 5; i++)
		CALL(server, .reply.item = i);
	WAIT_FOR(client->held_count == 2);
	bed_linger();
	assert_int_equal(client->held_count, 2);
	assert_int_equal(CALL(server, .call.item = 4069 - MIN_HEAD)->refusal, -EMSGSIZE);
	assert_int_equal(CALL(server, .result_room = 8)->refusal, -EMSGSIZE);
	party_answer(server);
	test_call_succeeds(forward);
	party_answer(client);
	test_call_ends(CALL(server, .reply.item = 5000), -EREMOTEIO, WEFT_MAYBE_DELIVERED);
	assert_clean(server, client, 1);
}

static void a_reply_without_room_fails_only_its_call(void **state)
{
	struct party *server = LISTEN(SERVER, AS_IS);
	struct party *client = CONNECT(CLIENT, SERVER, AS_IS);

	(void)state;
	test_call_ends(CALL(client, .reply.item = LONG, .result_room = LONG - 1), -EREMOTEIO,
	               WEFT_MAYBE_DELIVERED);
	WAIT_FOR(server->last_sent == -EMSGSIZE);
	test_call_ends(CALL(client, .reply.item = LONG, .spare_room = -4), -EREMOTEIO,
	               WEFT_MAYBE_DELIVERED);
	test_call_ends(CALL(client, .reply.item = 100, .spare_room = -4), -EMSGSIZE,
	               WEFT_DELIVERED);
	server->holds = true;

	const struct test_call *refused = CALL(client, BULK_BOTH_WAYS);

	weft_rpcrdma_refuse(party_take(server));
	test_call_ends(refused, -EREMOTEIO, WEFT_MAYBE_DELIVERED);
	party_answer(server);
	test_call_succeeds(CALL(client, BULK_BOTH_WAYS));
	assert_clean(server, client, 4);
}

static void a_call_that_is_given_up_takes_its_memory_back(void **state)
{
	struct party *server = LISTEN(SERVER, AS_IS);
	struct party *client = CONNECT(CLIENT, SERVER, AS_IS);

	(void)state;
	server->holds = true;

	const struct test_call *sent = CALL(client, BULK_BOTH_WAYS);
	const struct test_call *queued = CALL(client, BULK_BOTH_WAYS);
	const struct test_call *bystander = CALL(client, BULK_BOTH_WAYS);

	WAIT_FOR(server->held_count);
	assert_int_equal(weft_rpcrdma_cancel(client->conn, queued->order.xid), 0);
	test_call_ends(queued, -ECANCELED, WEFT_NEVER_SENT);
	assert_int_equal(weft_rpcrdma_cancel(client->conn, queued->order.xid), -ENOENT);
	assert_int_equal(client->closings, 0);
	assert_int_equal(weft_rpcrdma_cancel(client->conn, sent->order.xid), 0);
	test_call_ends(sent, -ECANCELED, WEFT_MAYBE_DELIVERED);
	party_answer(server);
	test_call_succeeds(bystander);
	assert_int_equal(client->last_closing, -ECONNABORTED);

	server->holds = true;
	test_call_ends(CALL(client, .timeout_ms = 50), -ETIMEDOUT, WEFT_MAYBE_DELIVERED);
	party_answer(server);
	party_settles(server);
}

static void a_client_waits_for_its_server_and_outlives_it(void **state)
{
	struct party *client = CONNECT(CLIENT, SERVER, AS_IS);
	const struct test_call *early = CALL(client, BULK_BOTH_WAYS);

	(void)state;
	WAIT_FOR(client->closings == 2);

	struct party *server = LISTEN(SERVER, AS_IS);

	test_call_succeeds(early);
	server->holds = true;

	const struct test_call *once = CALL(client, BULK_BOTH_WAYS);
	const struct test_call *repeated = CALL(client, BULK_BOTH_WAYS, .retry = true);

	WAIT_FOR(server->held_count == 2);
	party_stop(server, 0);
	test_call_ends(once, -ECONNRESET, WEFT_MAYBE_DELIVERED);
	server = LISTEN(SERVER, AS_IS);
	test_call_succeeds(repeated);
	assert_int_equal(server->requests, 1);
}

static void a_listener_may_reject_and_spreads_connections_over_workers(void **state)
{
	struct party *server = LISTEN(SERVER, .engine.workers = 2);
	struct party *client = CONNECT(CLIENT, SERVER, AS_IS);

	(void)state;
	server->rejects = true;
	WAIT_FOR(client->closings);
	assert_int_equal(client->last_closing, -ECONNREFUSED);
	server->rejects = false;
	test_call_succeeds(CALL(client, BULK_BOTH_WAYS));

	const struct weft_worker *first = server->conn_worker;
	struct weft_rpcrdma_conn *const first_conn = client->conn;

	assert_int_equal(weft_rpcrdma_connect(client->worker, &client->opts, &client->conn, NULL),
	                 0);
	test_call_succeeds(CALL(client, BULK_BOTH_WAYS));
	assert_ptr_not_equal(server->conn_worker, first);
	client->conn = first_conn;
	test_call_succeeds(CALL(client, BULK_BOTH_WAYS));
	assert_int_equal(server->closings, 0);
}

static void hang_up_once_answered(struct party *server)
{
	if (server->requests == server->openings && !server->replies_lent)
		party_hang_up(server);
}

static void a_sent_reply_arrives_although_the_server_closes(void **state)
{
	struct party *server = LISTEN(SERVER, AS_IS);
	struct party *client = CONNECT(CLIENT, SERVER, AS_IS);

	(void)state;
	server->meddle = hang_up_once_answered;
	test_call_succeeds(CALL(client, .call.item = LONG));
	WAIT_FOR(client->closings);
	test_call_succeeds(CALL(client, BULK_BOTH_WAYS));
}

static void held_requests_have_a_bounded_amount_of_memory(void **state)
{
	struct party *server = LISTEN(SERVER, .rpc.request_max_bytes = 2 * MIB);
	struct party *client = CONNECT(CLIENT, SERVER, AS_IS);

	(void)state;
	test_call_succeeds(CALL(client, .call.item = 0));
	server->holds = true;
	for (uint32_t i = 0; i < 4; i++)
		CALL(client, .call.item = MIB, .pooled = true);
	WAIT_FOR(server->held_count == 2);
	bed_linger();
	assert_int_equal(server->held_count, 2);

	struct weft_rpcrdma_request *oldest = party_take(server);

	weft_rpcrdma_release(oldest);
	weft_rpcrdma_refuse(oldest);
	WAIT_FOR(server->held_count == 2);
	party_answer(server);
	assert_clean(server, client, 1);
}

static void small_pools_only_slow_it_down(void **state)
{
	const struct party *server = LISTEN(SERVER, .engine.pool_max_bytes = 8 * MIB);
	struct party *client = CONNECT(CLIENT, SERVER, .engine.pool_max_bytes = 8 * MIB);
	const struct test_call *test_calls[12];

	(void)state;
	for (uint32_t i = 0; i < 12; i++)
		test_calls[i] = CALL(client, .call = {.item = MIB, .tail = i % 2 * 8 * KIB},
		                     .fragments = 1 + i % 3);
	for (uint32_t i = 0; i < 12; i++)
		test_call_succeeds(test_calls[i]);
	assert_clean(server, client, 0);
}

static void closing_or_destroying_ends_every_call(void **state)
{
	struct party *server = LISTEN(SERVER, AS_IS);

	(void)state;
	server->holds = true;
	for (uint32_t destroys = 0; destroys < 2; destroys++) {
		struct party *client = CONNECT(CLIENT + destroys, SERVER, AS_IS);
		const struct test_call *sent = CALL(client, BULK_BOTH_WAYS, .retry = true);
		const struct test_call *queued = CALL(client, BULK_BOTH_WAYS);

		WAIT_FOR(server->held_count > destroys);
		if (destroys)
			party_stop(client, 0);
		else
			party_hang_up(client);
		test_call_ends(sent, destroys ? -ESHUTDOWN : -ECANCELED, WEFT_MAYBE_DELIVERED);
		test_call_ends(queued, destroys ? -ESHUTDOWN : -ECANCELED, WEFT_NEVER_SENT);
		WAIT_FOR(server->closings > destroys);
		assert_int_equal(client->closings, 0);
	}
	party_answer(server);
	party_settles(server);
	assert_int_equal(server->last_sent, -ECONNRESET);
	assert_int_equal(party_stats(server).connections, 0);
}

static void assert_refused(const struct party *party, struct weft_rpcrdma_opts opts, int status,
                           const char *word)
{
	struct weft_rpcrdma_conn *conn;
	struct weft_error error;

	assert_int_equal(weft_rpcrdma_listen(party->engine, &opts, &error), status);
	assert_non_null(strstr(error.text, word));
	assert_int_equal(weft_rpcrdma_connect(party->worker, &opts, &conn, NULL), status);
}

static void bad_options_are_explained(void **state)
{
	const struct party *server = LISTEN(SERVER, AS_IS);
	struct weft_rpcrdma_opts opts = server->opts;
	struct weft_error error;

	(void)state;
	assert_int_equal(weft_rpcrdma_listen(server->engine, &opts, &error), -EADDRINUSE);
	opts.inline_bytes = 1500;
	assert_refused(server, opts, -EINVAL, "inline_bytes");
	opts.back_credits = WEFT_RPCRDMA_MAX_CREDITS + 1;
	assert_refused(server, opts, -EINVAL, "credits");
	opts.port = 65536;
	assert_refused(server, opts, -EINVAL, "port");
	assert_int_equal(weft_nid_parse("127.0.0.1@tcp", &opts.nid, NULL), 0);
	assert_refused(server, opts, -EPROTONOSUPPORT, "127.0.0.1@tcp");
	opts.size = 0;
	assert_refused(server, opts, -EINVAL, "size");
}

static void bad_calls_and_replies_are_refused_at_once(void **state)
{
	struct party *server = LISTEN(SERVER, AS_IS);
	struct party *client = CONNECT(CLIENT, SERVER, AS_IS);

	(void)state;
	server->holds = true;

	const struct test_call *good = CALL(client, .xid = 9000, .reply.item = 8, .result_room = 8);

	assert_int_equal(CALL(client, .xid = 9000)->refusal, -EEXIST);
	assert_int_equal(CALL(client, .call.item = MIB + 1)->refusal, -EMSGSIZE);
	assert_int_equal(CALL(client, .call.tail = 2 * MIB)->refusal, -EMSGSIZE);
	assert_int_equal(CALL(client, .result_room = MIB + 1)->refusal, -EMSGSIZE);
	assert_int_equal(CALL(client, .spare_room = -4)->refusal, -EINVAL);
	WAIT_FOR(server->held_count);

	struct iovec iov = {service_reply_bytes(9000, good->order.reply), 16};
	struct weft_rpcrdma_item result = {12, 5};
	const struct weft_rpcrdma_reply reply = {.size = sizeof(reply),
	                                         .iov = &iov,
	                                         .iov_count = 1,
	                                         .results = &result,
	                                         .result_count = 1};
	const struct weft_rpcrdma_reply newer = {.size = sizeof(newer), .reserved = 1};

	assert_int_equal(weft_rpcrdma_answer(server->held[0], &reply), -EINVAL);
	result = (struct weft_rpcrdma_item){0};
	iov.iov_len = 15;
	assert_int_equal(weft_rpcrdma_answer(server->held[0], &reply), -EINVAL);
	iov.iov_len = 16;
	*(uint8_t *)iov.iov_base = 1;
	assert_int_equal(weft_rpcrdma_answer(server->held[0], &reply), -EINVAL);
	assert_int_equal(weft_rpcrdma_answer(server->held[0], &newer), -E2BIG);
	free(iov.iov_base);
	party_answer(server);
	test_call_succeeds(good);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		SERVICE_TEST(every_length_near_the_inline_limit_arrives),
		SERVICE_TEST(the_longest_messages_arrive_in_every_kind_of_chunk),
		SERVICE_TEST(calls_of_every_form_overlap),
		SERVICE_TEST(one_call_goes_before_the_first_reply_and_after_a_reconnection),
		SERVICE_TEST(the_backchannel_has_its_own_xids_and_credits),
		SERVICE_TEST(a_reply_without_room_fails_only_its_call),
		SERVICE_TEST(a_call_that_is_given_up_takes_its_memory_back),
		SERVICE_TEST(a_client_waits_for_its_server_and_outlives_it),
		SERVICE_TEST(a_listener_may_reject_and_spreads_connections_over_workers),
		SERVICE_TEST(a_sent_reply_arrives_although_the_server_closes),
		SERVICE_TEST(held_requests_have_a_bounded_amount_of_memory),
		SERVICE_TEST(small_pools_only_slow_it_down),
		SERVICE_TEST(closing_or_destroying_ends_every_call),
		SERVICE_TEST(bad_options_are_explained),
		SERVICE_TEST(bad_calls_and_replies_are_refused_at_once),
	};
	int failures = 0;

	while (bed_next_round(argc, argv))
		failures += cmocka_run_group_tests(tests, NULL, NULL);
	return failures != 0;
}
