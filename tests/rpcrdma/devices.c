/* What RPC-over-RDMA does at the RDMA device, as seen by the verbs mock. */
#include "engine/rpcrdma/conn.h"
#include "pmd/rdma/rc.h"
#include "tests/driver/mock/mock.h"
#include "tests/rpcrdma/service.h"

#define SERVER 0U
#define CLIENT 1U
#define LONG   50001U

static void only_a_lone_window_is_invalidated_by_the_reply(void **state)
{
	(void)state;
	for (uint32_t has_windows = 0; has_windows < 2; has_windows++) {
		mock_reset();
		mock_rdma.has_windows = has_windows;

		struct party *server = LISTEN(SERVER, AS_IS);
		struct party *client = CONNECT(CLIENT, SERVER, AS_IS);

		test_call_succeeds(CALL(client, .call.item = LONG, .pooled = true));
		test_call_succeeds(CALL(client, .reply.item = LONG, .result_room = LONG));
		assert_int_equal(mock_rdma.remote_invalidations, 2 * has_windows);
		assert_int_equal(mock_rdma.local_invalidations, 0);
		test_call_succeeds(CALL(client, .call.item = LONG, .result_room = LONG));
		assert_int_equal(mock_rdma.remote_invalidations, 2 * has_windows);
		assert_int_equal(mock_rdma.local_invalidations, 2 * has_windows);
		party_stop(client, 0);
		party_stop(server, 0);
	}
}

static void reads_go_one_way_and_within_the_limit_of_the_device(void **state)
{
	(void)state;
	mock_rdma.max_reads = 2;
	LISTEN(SERVER, AS_IS);

	struct party *client = CONNECT(CLIENT, SERVER, AS_IS);

	test_call_succeeds(CALL(client, .call.item = LONG, .fragments = 4));
	assert_true(mock_rdma.reads >= 4);
	assert_int_equal(mock_rdma.last_connect.responder_resources, 2);
	assert_int_equal(mock_rdma.last_connect.initiator_depth, 0);
	assert_int_equal(mock_rdma.last_accept.responder_resources, 0);
	assert_int_equal(mock_rdma.last_accept.initiator_depth, 2);
}

static void a_window_may_lie_unused_for_billions_of_calls(void **state)
{
	(void)state;
	LISTEN(SERVER, AS_IS);

	struct party *client = CONNECT(CLIENT, SERVER, .rpc.credits = 1);

	for (uint32_t i = 0; i < 16; i++)
		test_call_succeeds(CALL(client, .result_room = 8));
	WAIT_FOR(!client->conn->unfinished_sends);

	struct rc_qp *qp = rc_qp_of(client->conn->qp);

	qp->sends = qp->burst_start = qp->sends_done += 3U << 30;
	test_call_succeeds(CALL(client, .result_room = 8, .timeout_ms = 10000));
}

static void at_the_memlock_limit_a_call_waits_for_others_but_not_for_itself(void **state)
{
	(void)state;
	LISTEN(SERVER, AS_IS);

	struct party *client =
		CONNECT(CLIENT, SERVER, .engine.rdma_exposure = WEFT_EXPOSE_REGISTER);

	test_call_succeeds(CALL(client, .call.item = 0));
	mock_rdma.most_pinned = mock_rdma.pinned + MIB;

	const struct test_call *first = CALL(client, .result_room = MIB / 2 + LONG);
	const struct test_call *second = CALL(client, .result_room = MIB / 2 + LONG);
	const struct test_call *too_long =
		CALL(client, .result_room = MIB / 2, .spare_room = MIB, .timeout_ms = 10000);

	test_call_succeeds(CALL(client, .result_room = LONG));
	test_call_succeeds(first);
	test_call_succeeds(second);
	test_call_ends(too_long, -ENOBUFS, WEFT_NEVER_SENT);
}

static void a_device_may_go_and_come_back(void **state)
{
	struct party *server = LISTEN(SERVER, AS_IS);
	struct party *client = CONNECT(CLIENT, SERVER, AS_IS);

	(void)state;
	test_call_succeeds(CALL(client, .call.item = LONG));
	server->holds = true;

	const struct test_call *once = CALL(client, .result_room = LONG);
	const struct test_call *repeated = CALL(client, .call.item = LONG, .reply.item = LONG,
	                                        .result_room = LONG, .pooled = true, .retry = true);

	WAIT_FOR(server->held_count == 2);
	mock_set_present(false);
	/* Wait until the only verbs objects left are the two sides' event channels. */
	WAIT_FOR(once->ended && server->closings && mock_rdma.objects == 2);
	/* The client may see the server's disconnect before its own device's removal. */
	assert_true(once->outcome.status == -ENETDOWN || once->outcome.status == -ECONNRESET);
	assert_int_equal(once->outcome.delivery, WEFT_MAYBE_DELIVERED);
	party_answer(server);
	mock_set_present(true);
	test_call_succeeds(repeated);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		SERVICE_TEST(only_a_lone_window_is_invalidated_by_the_reply),
		SERVICE_TEST(reads_go_one_way_and_within_the_limit_of_the_device),
		SERVICE_TEST(a_window_may_lie_unused_for_billions_of_calls),
		SERVICE_TEST(at_the_memlock_limit_a_call_waits_for_others_but_not_for_itself),
		SERVICE_TEST(a_device_may_go_and_come_back),
	};
	int failures = 0;

	while (bed_next_round(argc, argv))
		failures += cmocka_run_group_tests(tests, NULL, NULL);
	return failures != 0;
}
