/* What shows only on shared memory, which reads at once and has limits of its own. */
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "tests/rpcrdma/service.h"

#define SERVER 0U
#define CLIENT 1U
#define LONG   50001U

/* They need more keys than a connection has. */
static void the_most_calls_in_the_most_fragments_wait_for_keys(void **state)
{
	const struct party *server = LISTEN(SERVER, .rpc.credits = WEFT_RPCRDMA_MAX_CREDITS);
	struct party *client = DIAL(CLIENT, SERVER, .rpc.credits = WEFT_RPCRDMA_MAX_CREDITS);
	const struct errand *errands[WEFT_RPCRDMA_MAX_CREDITS];

	(void)state;
	errand_succeeds(CALL(client, .call.item = 0));
	for (uint32_t i = 0; i < WEFT_RPCRDMA_MAX_CREDITS; i++)
		errands[i] = CALL(client, .reply.item = 8, .result_room = 8, .spare_room = 5000,
		                  .fragments = WEFT_RPCRDMA_MAX_IOV);
	for (uint32_t i = 0; i < WEFT_RPCRDMA_MAX_CREDITS; i++)
		errand_succeeds(errands[i]);
	assert_int_equal(client->closings + server->closings, 0);
}

/* It takes one to show the argument's region to the server. */
static void a_passing_lack_of_descriptors_only_delays_a_call(void **state)
{
	const struct party *server = LISTEN(SERVER, AS_IS);
	struct party *client = DIAL(CLIENT, SERVER, AS_IS);
	struct rlimit limit;

	(void)state;
	errand_succeeds(CALL(client, .call.item = 0));
	assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max}), 0);

	const struct errand *errand = CALL(client, .call.item = LONG, .timeout_ms = 10000);

	bed_linger();
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
	errand_succeeds(errand);
	assert_int_equal(client->closings + server->closings, 0);
}

static void a_call_that_is_refused_once_fetched_makes_room_for_the_next(void **state)
{
	struct party *server = LISTEN(SERVER, .rpc.request_max_bytes = 1);
	struct party *client = DIAL(CLIENT, SERVER, AS_IS);

	(void)state;
	server->holds = true;
	CALL(client, .call.item = 0);
	CALL(client, .call.tail = 8 * KIB);
	/* Its XID is no longer that of its header. */
	*(uint8_t *)CALL(client, .call.tail = 8 * KIB)->iov[0].iov_base ^= 1;
	CALL(client, .call.tail = 8 * KIB);
	weft_rpcrdma_refuse(party_take(server));
	WAIT_FOR(party_info(server).requests == 3);
	weft_rpcrdma_release(party_take(server));
	WAIT_FOR(server->held_count);
	assert_int_equal(party_stats(server).protocol_errors, 1);
}

/* The mappings of a peer's memory with that name, which are the only read-only ones. */
static uint32_t count_peer_mappings(const char *name)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	uint32_t count = 0;
	char line[512];

	while (fgets(line, sizeof(line), maps))
		count += strstr(line, " r--s ") && strstr(line, name);
	(void)fclose(maps);
	return count;
}

/* Together the arguments are many times the bounce region. */
static void a_private_pool_is_not_mapped_for_arguments(void **state)
{
	const struct errand *errands[40];
	struct party *client;

	(void)state;
	LISTEN(SERVER, AS_IS);
	client = DIAL(CLIENT, SERVER, .engine.flags = WEFT_ENGINE_PRIVATE_POOL);
	for (uint32_t i = 0; i < 40; i++)
		errands[i] = CALL(client, .call.item = i % 3 ? MIB - 999 * i : 5000 + i,
		                  .call.tail = i % 5 ? 0 : 60 * KIB, .fragments = 1 + i % 4,
		                  .pooled = i % 2);
	for (uint32_t i = 0; i < 40; i++)
		errand_succeeds(errands[i]);
	assert_int_equal(client->closings, 0);
	assert_int_equal(count_peer_mappings("weft-pool"), 0);
	assert_int_equal(count_peer_mappings("weft-bounce"), 1);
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
