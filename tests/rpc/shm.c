/* Calls over real shared memory, between engines that this thread polls one step at a time. */
#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include <weft/rpc.h>

#include "tests/unit/unit.h"

#define SERVICE 1U
#define MIB     (1U << 20)
#define LIMIT_S 60 /* only a failing test waits this long */

enum side {
	SERVER,
	CLIENT,
	OTHER_CLIENT,
	SIDES
};

struct result {
	bool done;
	struct weft_outcome outcome;
};

static struct {
	char folder[32];
	time_t deadline;
	struct weft_engine *engines[SIDES];
	struct weft_worker *workers[SIDES];
	struct weft_client *clients[SIDES];
	bool stopped[SIDES];

	/* The service. */
	uint8_t store[MIB];
	uint32_t reply_length;
	bool wants_callback;
	uint32_t requests;
	uint32_t replies;
	uint32_t warnings;
	int pull_status;
	int reply_status;
} rig;

static void count_warning(enum weft_log_level level, const char *line, void *arg)
{
	(void)arg;
	if (level == WEFT_LOG_WARNING && strstr(line, "reply_room"))
		rig.warnings++;
}

static void on_replied(int status, void *arg)
{
	(void)arg;
	rig.reply_status = status;
	rig.replies++;
}

static void on_pulled(int status, void *request)
{
	rig.pull_status = status;
	assert_int_equal(weft_request_reply(request, 7, rig.store, rig.reply_length,
	                                    rig.wants_callback ? on_replied : NULL, NULL),
	                 0);
}

static void on_request(struct weft_worker *worker, struct weft_request *request, void *arg)
{
	(void)worker;
	(void)arg;
	rig.requests++;
	assert_int_equal(weft_request_pull(request, rig.store, MIB, on_pulled, request), 0);
}

static int set_up(void **state)
{
	const struct weft_service_opts service = {
		.size = sizeof(service), .service = SERVICE, .on_request = on_request};
	struct weft_client_opts client = {
		.size = sizeof(client), .service = SERVICE, .depth = WEFT_RPC_MAX_DEPTH};

	(void)state;
	memset(&rig, 0, sizeof(rig));
	memcpy(rig.folder, "/tmp/weft-rpc-XXXXXX", sizeof("/tmp/weft-rpc-XXXXXX"));
	assert_non_null(mkdtemp(rig.folder));
	rig.deadline = time(NULL) + LIMIT_S;
	rig.wants_callback = true;
	assert_int_equal(weft_nid_parse("1@shm", &client.server.nid, NULL), 0);
	for (enum side side = SERVER; side < SIDES; side++) {
		/* A client that a test has stopped must not be timed out before the test fails. */
		const struct weft_engine_opts opts = {.size = sizeof(opts),
		                                      .nids = &client.server.nid,
		                                      .nid_count = side == SERVER,
		                                      .workers = 1,
		                                      .on_log = count_warning,
		                                      .runtime_dir = rig.folder,
		                                      .hugepages = WEFT_HUGEPAGES_NEVER,
		                                      .op_timeout_ms = 2000 * LIMIT_S,
		                                      .peer_timeout_ms = 2000 * LIMIT_S};

		assert_int_equal(weft_engine_create(&opts, &rig.engines[side], NULL), 0);
		rig.workers[side] = weft_engine_worker(rig.engines[side], 0);
		assert_int_equal(weft_client_open(rig.workers[side], &client, &rig.clients[side]),
		                 0);
	}
	return weft_service_open(rig.workers[SERVER], &service);
}

static int tear_down(void **state)
{
	(void)state;
	for (enum side side = SERVER; side < SIDES; side++)
		weft_engine_destroy(rig.engines[side], 0);
	return rmdir(rig.folder);
}

static void turn(void)
{
	assert_true(time(NULL) < rig.deadline);
	for (enum side side = SERVER; side < SIDES; side++)
		if (!rig.stopped[side])
			assert_true(weft_poll(rig.workers[side], 64) >= 0);
}

#define UNTIL(condition)                                                                           \
	while (!(condition))                                                                       \
	turn()

static void on_outcome(const struct weft_outcome *outcome, void *result)
{
	*(struct result *)result = (struct result){true, *outcome};
}

static struct weft_call_id start(enum side side, struct weft_call call, struct result *result)
{
	struct weft_call_id id;

	*result = (struct result){0};
	call.size = sizeof(call);
	call.done = on_outcome;
	call.arg = result;
	assert_int_equal(weft_call_start(rig.clients[side], &call, &id), 0);
	return id;
}

static struct weft_outcome make_call(enum side side, struct weft_call call)
{
	static struct result result;
	const uint32_t replies = rig.replies + rig.wants_callback;

	(void)start(side, call, &result);
	UNTIL(result.done && rig.replies >= replies);
	return result.outcome;
}

/* Give @p side a new client. Its former one stays open. */
static void use_service(enum side side, uint32_t service)
{
	struct weft_client_opts client = {
		.size = sizeof(client), .service = service, .depth = WEFT_RPC_MAX_DEPTH};

	assert_int_equal(weft_nid_parse("1@shm", &client.server.nid, NULL), 0);
	assert_int_equal(weft_client_open(rig.workers[side], &client, &rig.clients[side]), 0);
}

static bool is_all(const uint8_t *bytes, size_t length, uint8_t value)
{
	return bytes[0] == value && memcmp(bytes, bytes + 1, length - 1) == 0;
}

static void a_reply_that_does_not_fit_fails_on_both_sides(void **state)
{
	static const uint32_t cases[][2] = {{100, 1000}, {0, 1}, {5000, 5001}, {MIB - 1, MIB}};
	static uint8_t room[MIB];

	(void)state;
	memset(rig.store, 'r', MIB);
	for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
		struct weft_call call = {
			.flags = WEFT_CALL_RETRY, .reply = room, .reply_length = cases[i][0]};
		struct weft_outcome outcome;

		memset(room, 0, sizeof(room));
		rig.reply_length = cases[i][1];
		outcome = make_call(CLIENT, call);
		assert_int_equal(outcome.status, -EMSGSIZE);
		assert_int_equal(rig.reply_status, -EMSGSIZE);
		assert_int_equal(outcome.delivery, WEFT_DELIVERED);
		assert_int_equal(outcome.result, 7);
		assert_int_equal(outcome.length, cases[i][0]);
		assert_int_equal(outcome.full_length, cases[i][1]);
		assert_int_equal(strlen((const char *)room), cases[i][0]);

		call.reply_length = outcome.full_length;
		outcome = make_call(CLIENT, call);
		assert_int_equal(outcome.status, 0);
		assert_int_equal(rig.reply_status, 0);
		assert_int_equal(outcome.length, cases[i][1]);
		assert_int_equal(outcome.full_length, cases[i][1]);
		assert_int_equal(rig.requests, 2 * (i + 1));
	}
	assert_int_equal(rig.warnings, 0);
	rig.wants_callback = false;
	assert_int_equal(make_call(CLIENT, (struct weft_call){0}).status, -EMSGSIZE);
	assert_int_equal(rig.warnings, 1);
}

/*
 * Each round stops the server after another number of polls, sometimes in the middle of its copy.
 */
static void the_store_never_gets_what_a_caller_wrote_after_giving_up(void **state)
{
	static struct result result;
	struct weft_call call = {.data_length = MIB};
	uint32_t failed_pulls = 0;
	void *data;

	(void)state;
	assert_int_equal(weft_region_alloc(rig.engines[CLIENT], MIB, &data, NULL), 0);
	call.data = data;
	for (uint32_t round = 0; round < 64; round++) {
		memset(data, 'o', MIB);
		assert_int_equal(make_call(CLIENT, call).status, 0);
		const uint32_t replies = rig.replies;

		memset(data, 'n', MIB);
		const struct weft_call_id id = start(CLIENT, call, &result);

		UNTIL(rig.requests > replies);
		for (uint32_t polls = 0; polls < round % 32; polls++)
			turn();
		rig.stopped[SERVER] = true;
		(void)weft_call_cancel(rig.clients[CLIENT], id);
		UNTIL(result.done);
		memset(data, 'X', MIB);
		rig.stopped[SERVER] = false;
		/* A later call waits until the service has ended the abandoned one. */
		assert_int_equal(make_call(CLIENT, (struct weft_call){0}).status, 0);
		UNTIL(rig.replies == rig.requests);
		assert_true(is_all(rig.store, MIB, 'o') || is_all(rig.store, MIB, 'n'));
		failed_pulls += rig.store[0] == 'o';
	}
	assert_in_range(failed_pulls, 1, 63);
}

static void a_stopped_caller_does_not_hold_up_the_pulls_of_another(void **state)
{
	static struct result results[WEFT_RPC_MAX_DEPTH];
	static uint8_t data[MIB];
	const struct weft_call call = {.data = data, .data_length = MIB};
	struct weft_client *clients[20];

	(void)state;
	for (uint32_t i = 0; i < 20; i++) {
		use_service(CLIENT, SERVICE);
		clients[i] = rig.clients[CLIENT];
		assert_int_equal(make_call(CLIENT, call).status, 0);
	}
	rig.stopped[SERVER] = true;
	for (uint32_t i = 0; i < 200; i++) {
		rig.clients[CLIENT] = clients[i % 20];
		(void)start(CLIENT, call, &results[i]);
	}
	turn();
	rig.stopped[SERVER] = false;
	rig.stopped[CLIENT] = true;
	UNTIL(rig.requests == 220);
	assert_int_equal(make_call(OTHER_CLIENT, call).status, 0);
	rig.stopped[CLIENT] = false;
	for (uint32_t i = 0; i < 200; i++) {
		UNTIL(results[i].done);
		assert_int_equal(results[i].outcome.status, 0);
	}
}

/* Such a request is too long for one message on shm, so it arrives only when its sender polls. */
static void a_stopped_caller_cannot_take_all_the_buffers_for_requests(void **state)
{
	static struct result results[250];
	static uint8_t bytes[WEFT_RPC_EAGER_DATA];
	const struct weft_call call = {.request = bytes,
	                               .request_length = WEFT_RPC_MAX_REQUEST,
	                               .data = bytes,
	                               .data_length = sizeof(bytes)};

	(void)state;
	assert_int_equal(make_call(CLIENT, call).status, 0);
	for (uint32_t i = 0; i < 250; i++)
		(void)start(CLIENT, call, &results[i]);
	weft_flush(rig.workers[CLIENT]);
	rig.stopped[CLIENT] = true;
	for (uint32_t i = 0; i < 100; i++)
		turn();
	assert_int_equal(make_call(OTHER_CLIENT, call).status, 0);
	assert_int_equal(rig.requests, 2);
}

#define HOLDING_SERVICE 2U
#define MOST_HELD       4096U
#define THREADS         4U

static struct weft_request *held[MOST_HELD];

static void hold_request(struct weft_worker *worker, struct weft_request *request, void *arg)
{
	(void)worker;
	(void)arg;
	assert_in_range(rig.requests, 0, MOST_HELD - 1);
	held[rig.requests++] = request;
}

/* Open a service that only collects its requests in `held`. */
static void open_holding_service(void)
{
	const struct weft_service_opts service = {
		.size = sizeof(service), .service = HOLDING_SERVICE, .on_request = hold_request};

	assert_int_equal(weft_service_open(rig.workers[SERVER], &service), 0);
}

static void one_peer_cannot_take_all_the_room_for_requests(void **state)
{
	static struct result results[MOST_HELD + 1];

	(void)state;
	open_holding_service();
	for (uint32_t i = 0; i < MOST_HELD; i++) {
		if (i % WEFT_RPC_MAX_DEPTH == 0)
			use_service(CLIENT, HOLDING_SERVICE);
		(void)start(CLIENT, (struct weft_call){0}, &results[i]);
	}
	UNTIL(rig.requests == MOST_HELD / 2);
	for (uint32_t i = 0; i < 2000; i++)
		turn();
	assert_int_equal(rig.requests, MOST_HELD / 2);
	assert_int_equal(make_call(OTHER_CLIENT, (struct weft_call){0}).status, 0);
}

/* Answer every THREADS-th held request, from the one that @p first points to, with its own bytes.
 */
static void *answer_held(void *first)
{
	for (struct weft_request **at = first; at < held + WEFT_RPC_MAX_DEPTH; at += THREADS) {
		const struct weft_transfer reply = {.size = sizeof(reply),
		                                    .flags = WEFT_TRANSFER_ANY_THREAD,
		                                    .addr = (void *)(uintptr_t)(*at)->bytes,
		                                    .length = (*at)->length,
		                                    .done = on_replied};

		if (weft_request_finish(*at, 0, &reply) != 0)
			abort();
	}
	return NULL;
}

static void several_threads_answer_while_the_worker_polls(void **state)
{
	static struct result results[WEFT_RPC_MAX_DEPTH];
	static uint32_t replies[WEFT_RPC_MAX_DEPTH];
	pthread_t threads[THREADS];

	(void)state;
	open_holding_service();
	use_service(CLIENT, HOLDING_SERVICE);
	for (uint32_t i = 0; i < WEFT_RPC_MAX_DEPTH; i++)
		(void)start(CLIENT,
		            (struct weft_call){.request = &i,
		                               .request_length = sizeof(i),
		                               .reply = &replies[i],
		                               .reply_length = sizeof(i)},
		            &results[i]);
	UNTIL(rig.requests == WEFT_RPC_MAX_DEPTH);
	for (uint32_t i = 0; i < THREADS; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, answer_held, &held[i]), 0);
	for (uint32_t i = 0; i < WEFT_RPC_MAX_DEPTH; i++) {
		UNTIL(results[i].done);
		assert_int_equal(results[i].outcome.status, 0);
		assert_int_equal(replies[i], i);
	}
	UNTIL(rig.replies == WEFT_RPC_MAX_DEPTH);
	for (uint32_t i = 0; i < THREADS; i++)
		assert_int_equal(pthread_join(threads[i], NULL), 0);
}

#define RPC_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		RPC_TEST(a_reply_that_does_not_fit_fails_on_both_sides),
		RPC_TEST(the_store_never_gets_what_a_caller_wrote_after_giving_up),
		RPC_TEST(one_peer_cannot_take_all_the_room_for_requests),
		RPC_TEST(several_threads_answer_while_the_worker_polls),
		RPC_TEST(a_stopped_caller_cannot_take_all_the_buffers_for_requests),
		RPC_TEST(a_stopped_caller_does_not_hold_up_the_pulls_of_another),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
