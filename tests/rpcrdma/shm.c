/* RPC-over-RDMA on shared memory, where READs complete at once and keys are limited. */
#include <sys/resource.h>
#include <unistd.h>

#include "tests/api/support/usage.h"
#include "tests/rpcrdma/service.h"

#define SERVER 0U
#define CLIENT 1U
#define LONG   50001U

/* Together these calls need more keys than a connection has. */
static void the_most_calls_in_the_most_fragments_wait_for_keys(void **state)
{
	const struct party *server = LISTEN(SERVER, .rpc.credits = WEFT_RPCRDMA_MAX_CREDITS);
	struct party *client = CONNECT(CLIENT, SERVER, .rpc.credits = WEFT_RPCRDMA_MAX_CREDITS);
	const struct test_call *test_calls[WEFT_RPCRDMA_MAX_CREDITS];

	(void)state;
	test_call_succeeds(CALL(client, .call.item = 0));
	for (uint32_t i = 0; i < WEFT_RPCRDMA_MAX_CREDITS; i++)
		test_calls[i] = CALL(client, .reply.item = 8, .result_room = 8, .spare_room = 5000,
		                     .fragments = WEFT_RPCRDMA_MAX_IOV);
	for (uint32_t i = 0; i < WEFT_RPCRDMA_MAX_CREDITS; i++)
		test_call_succeeds(test_calls[i]);
	assert_int_equal(client->closings + server->closings, 0);
}

/* Sharing the argument's region with the server needs a file descriptor. */
static void a_passing_lack_of_descriptors_only_delays_a_call(void **state)
{
	const struct party *server = LISTEN(SERVER, AS_IS);
	struct party *client = CONNECT(CLIENT, SERVER, AS_IS);
	struct rlimit limit;

	(void)state;
	test_call_succeeds(CALL(client, .call.item = 0));
	assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max}), 0);

	const struct test_call *test_call = CALL(client, .call.item = LONG, .timeout_ms = 10000);

	bed_linger();
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
	assert_false(test_call->ended);
	test_call_succeeds(test_call);
	assert_int_equal(client->closings + server->closings, 0);
}

static void a_call_that_is_refused_once_fetched_makes_room_for_the_next(void **state)
{
	struct party *server = LISTEN(SERVER, .rpc.request_max_bytes = 1);
	struct party *client = CONNECT(CLIENT, SERVER, AS_IS);

	(void)state;
	server->holds = true;
	CALL(client, .call.item = 0);
	CALL(client, .call.tail = 8 * KIB);

	const struct test_call *damaged = CALL(client, .call.tail = 8 * KIB);

	/* Change the message's XID, so that it differs from the transport header's. */
	*(uint8_t *)damaged->iov[0].iov_base ^= 1;
	CALL(client, .call.tail = 8 * KIB);
	weft_rpcrdma_refuse(party_take(server));
	WAIT_FOR(party_info(server).requests == 3);
	weft_rpcrdma_release(party_take(server));
	WAIT_FOR(server->held_count);
	assert_int_equal(party_stats(server).protocol_errors, 1);
	test_call_ends(damaged, -EREMOTEIO, WEFT_MAYBE_DELIVERED);
}

/* The arguments add up to many times the size of the bounce region. */
static void a_private_pool_is_not_mapped_for_arguments(void **state)
{
	const struct test_call *test_calls[40];
	struct party *client;

	(void)state;
	LISTEN(SERVER, AS_IS);
	client = CONNECT(CLIENT, SERVER, .engine.flags = WEFT_ENGINE_PRIVATE_POOL);
	for (uint32_t i = 0; i < 40; i++)
		test_calls[i] = CALL(client, .call.item = i % 3 ? MIB - 999 * i : 5000 + i,
		                     .call.tail = i % 5 ? 0 : 60 * KIB, .fragments = 1 + i % 4,
		                     .pooled = i % 2);
	for (uint32_t i = 0; i < 40; i++)
		test_call_succeeds(test_calls[i]);
	assert_int_equal(client->closings, 0);
	/* An owner maps its memory writable, so the other mappings are a peer's. */
	assert_int_equal(count_mappings(getpid(), "weft-pool", " rw-s "), 0);
	assert_int_equal(count_mappings(getpid(), "weft-bounce", " rw-s "), 1);
	party_settles(client);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		SERVICE_TEST(the_most_calls_in_the_most_fragments_wait_for_keys),
		SERVICE_TEST(a_passing_lack_of_descriptors_only_delays_a_call),
		SERVICE_TEST(a_call_that_is_refused_once_fetched_makes_room_for_the_next),
		SERVICE_TEST(a_private_pool_is_not_mapped_for_arguments),
	};
	int failures = 0;

	while (bed_next_round(argc, argv))
		failures += cmocka_run_group_tests(tests, NULL, NULL);
	return failures != 0;
}
