/* Tests that a region or a pool buffer cannot be released while work in flight uses it. */
#include <stdatomic.h>
#include <unistd.h>

#include <weft/rpc.h>
#include <weft/rpcrdma.h>

#include "support/buffers.h"

#define LENGTH (256 * KIB)

static const enum memory_kind kinds[] = {REGION, POOL, REGISTERED, REGISTERED_SHARED};

static int release(const struct node *node, enum memory_kind kind, void *memory)
{
	return kind == POOL ? weft_buf_free(node->worker, memory)
	                    : weft_region_release(node->engine, memory);
}

static void an_operation_keeps_its_memory(void **state)
{
	struct node *node = node_start(1, &(struct weft_engine_opts){.workers = 2});
	struct node *peer = node_start(2, NULL);
	uint8_t *theirs = plain(LENGTH);
	uint32_t seed = 0;

	(void)state;
	post_window(peer->worker, 0, theirs, LENGTH);
	for (uint32_t round = 0; round < 4; round++) {
		for (const enum memory_kind *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++) {
			const bool is_put = round % 2;
			uint8_t *memory = memory_of(node, *kind, LENGTH);
			struct work *work;

			pattern_fill(is_put ? memory : theirs, LENGTH, ++seed);
			work = start_op(node->workers[round / 2], is_put,
			                op_to(peer->self, 0, memory, LENGTH));
			for (; !work->ended; poll_all())
				assert_int_equal(release(node, *kind, memory), -EBUSY);
			assert_int_equal(work->last.status, 0);
			assert_true(pattern_holds(is_put ? theirs : memory, LENGTH, seed));
			assert_int_equal(release(node, *kind, memory), 0);
		}
	}
}

static void an_entry_keeps_its_fragments_and_nothing_between_them(void **state)
{
	struct node *node = node_start(1, NULL);

	(void)state;
	for (const enum memory_kind *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++) {
		uint8_t *const parts[] = {memory_of(node, *kind, LENGTH),
		                          memory_of(node, *kind, LENGTH),
		                          memory_of(node, *kind, LENGTH)};
		const struct iovec iov[] = {
			{parts[0] + LENGTH - 1, 1}, {parts[1], 0}, {parts[2], 9}};
		struct work *entry = post(
			node->worker,
			(struct weft_entry){.flags = WEFT_ENTRY_PUT, .iov = iov, .iov_count = 3});

		assert_int_equal(release(node, *kind, parts[1]), 0);
		assert_int_equal(unlink_entry(entry), 0);
		assert_int_equal(release(node, *kind, parts[0]), -EBUSY);
		assert_int_equal(release(node, *kind, parts[2]), -EBUSY);
		ASSERT_ENDS(entry, -ECANCELED);
		assert_int_equal(release(node, *kind, parts[0]), 0);
		assert_int_equal(release(node, *kind, parts[2]), 0);
	}
}

static void a_region_that_is_registered_over_lent_memory_is_kept_too(void **state)
{
	struct node *node = node_start(1, NULL);
	uint8_t *memory = plain(300);
	struct work *entry = post_window(node->worker, 0, memory + 100, 100);
	const struct {
		uint32_t from;
		uint32_t length;
		int status;
	} regions[] = {
		{0, 100, 0}, {200, 100, 0}, {0, 101, -EBUSY}, {199, 9, -EBUSY}, {150, 1, -EBUSY}};

	(void)state;
	for (uint32_t i = 0; i < COUNT_OF(regions); i++) {
		const struct weft_region_opts opts = {.size = sizeof(opts),
		                                      .addr = memory + regions[i].from,
		                                      .length = regions[i].length};

		assert_int_equal(weft_region_register(node->engine, &opts, NULL), 0);
		assert_int_equal(weft_region_release(node->engine, opts.addr), regions[i].status);
	}
	assert_int_equal(unlink_entry(entry), 0);
	ASSERT_ENDS(entry, -ECANCELED);
	assert_int_equal(weft_region_release(node->engine, memory), 0);
}

static void more_fragments_than_can_be_recorded_keep_every_region(void **state)
{
	struct node *node =
		node_start(1, &(struct weft_engine_opts){.max_entries = 300, .max_ops = 1});
	uint8_t *region = memory_of(node, REGION, 1);
	struct iovec others[WEFT_MAX_IOV];
	struct work *entries[300];

	(void)state;
	for (uint32_t i = 0; i < WEFT_MAX_IOV; i++)
		others[i] = (struct iovec){others, 1};
	for (uint32_t i = 0; i < COUNT_OF(entries) - 1; i++)
		entries[i] = post(node->worker, (struct weft_entry){.flags = WEFT_ENTRY_GET,
		                                                    .iov = others,
		                                                    .iov_count = WEFT_MAX_IOV});
	entries[COUNT_OF(entries) - 1] = post_window(node->worker, 0, region, 1);
	for (uint32_t i = 0; i < COUNT_OF(entries); i++) {
		assert_int_equal(weft_region_release(node->engine, region), -EBUSY);
		assert_int_equal(unlink_entry(entries[i]), 0);
		ASSERT_ENDS(entries[i], -ECANCELED);
	}
	assert_int_equal(weft_region_release(node->engine, region), 0);
}

static struct {
	struct weft_engine *engine;
	void *_Atomic region;
	_Atomic bool done;
} releaser;

static void *release_as_soon_as_possible(void *arg)
{
	while (!releaser.done)
		if (releaser.region && weft_region_release(releaser.engine, releaser.region) == 0)
			releaser.region = NULL;
		else
			usleep(10);
	return arg;
}

static void another_thread_gets_the_region_only_after_the_transfer(void **state)
{
	struct node *node = node_start(1, NULL);
	struct node *peer = node_start(2, NULL);
	uint8_t *theirs = plain(4 * MIB);
	uint32_t failures = 0;
	pthread_t thread;

	(void)state;
	releaser.engine = node->engine;
	post_window(peer->worker, 0, theirs, 4 * MIB);
	assert_int_equal(pthread_create(&thread, NULL, release_as_soon_as_possible, NULL), 0);
	for (uint32_t round = 0; round < 40; round++) {
		uint8_t *region =
			pattern_fill(memory_of(node, REGION, 4 * MIB), 4 * MIB, round / 2);
		const struct work *work = start_op(node->worker, round % 2 == 0,
		                                   op_to(peer->self, 0, region, 4 * MIB));

		releaser.region = region;
		failures += await_end(work) != 0 || !pattern_holds(theirs, 4 * MIB, round / 2);
		AWAIT(!releaser.region);
	}
	releaser.done = true;
	pthread_join(thread, NULL);
	assert_int_equal(failures, 0);
}

/* ---- RPC and RPC-over-RDMA ---- */

static uint32_t callbacks;
static void *held_request;

static void count_call(const struct weft_outcome *outcome, void *arg)
{
	(void)outcome;
	(void)arg;
	callbacks++;
}

static void count_move(int status, void *arg)
{
	(void)arg;
	assert_int_equal(status, 0);
	callbacks++;
}

static void hold_request(struct weft_worker *worker, struct weft_request *request, void *arg)
{
	(void)worker;
	(void)arg;
	held_request = request;
}

/* Assert that releasing @p memory fails with -EBUSY until the next callback. */
static void assert_kept(const struct node *node, enum memory_kind kind, void *memory)
{
	const uint32_t before = callbacks;

	AWAIT(callbacks > before || release(node, kind, memory) != -EBUSY);
	assert_true(callbacks > before);
}

static void a_call_keeps_its_memory_on_both_sides(void **state)
{
	const struct weft_service_opts service = {.size = sizeof(service),
	                                          .on_request = hold_request};
	const struct weft_client_opts opts = {.size = sizeof(opts), .server = shm_process(1)};
	struct node *server = node_start(1, NULL);
	struct node *node = node_start(2, NULL);

	(void)state;
	assert_int_equal(weft_service_open(server->worker, &service), 0);
	for (const enum memory_kind *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++) {
		uint8_t *data = memory_of(node, *kind, LENGTH);
		uint8_t *sink = memory_of(server, *kind, LENGTH);
		const struct weft_call call = {.size = sizeof(call),
		                               .data = pattern_fill(data, LENGTH, 3),
		                               .data_length = LENGTH,
		                               .reply = memory_of(node, *kind, LENGTH),
		                               .reply_length = LENGTH,
		                               .done = count_call};
		struct weft_client *client;

		/*
		 * A new client has no session yet, so the call has posted no entry that would hold
		 * the memory.
		 */
		assert_int_equal(weft_client_open(node->worker, &opts, &client), 0);
		held_request = NULL;
		callbacks = 0;
		assert_int_equal(weft_call_start(client, &call, NULL), 0);
		assert_int_equal(release(node, *kind, data), -EBUSY);
		assert_int_equal(release(node, *kind, call.reply), -EBUSY);
		AWAIT(held_request);
		assert_int_equal(weft_request_pull(held_request, sink, LENGTH, count_move, NULL),
		                 0);
		assert_kept(server, *kind, sink);
		assert_int_equal(
			weft_request_reply(held_request, 0, sink, LENGTH, count_move, NULL), 0);
		assert_int_equal(release(server, *kind, sink), -EBUSY);
		AWAIT(callbacks == 3);
		assert_true(pattern_holds(call.reply, LENGTH, 3));
		assert_int_equal(release(server, *kind, sink), 0);
		assert_int_equal(release(node, *kind, data), 0);
		assert_int_equal(release(node, *kind, call.reply), 0);
	}
}

static void ignore_state(struct weft_rpcrdma_conn *conn, int status, void *arg)
{
	(void)conn;
	(void)status;
	(void)arg;
}

static void hold_rdma_request(struct weft_rpcrdma_request *request, void *arg)
{
	(void)arg;
	held_request = request;
}

static void count_rdma_call(const struct weft_rpcrdma_outcome *outcome, void *arg)
{
	count_move(outcome->status, arg);
}

static void an_rpc_over_rdma_keeps_its_memory_on_both_sides(void **state)
{
	const struct weft_rpcrdma_opts opts = {.size = sizeof(opts),
	                                       .nid = shm_process(7).nid,
	                                       .on_accept = accept_any,
	                                       .on_state = ignore_state,
	                                       .on_request = hold_rdma_request};
	struct node *server = node_start(0, NULL);
	struct node *node = node_start(0, NULL);
	struct weft_rpcrdma_conn *conn;

	(void)state;
	assert_int_equal(weft_rpcrdma_listen(server->engine, &opts, NULL), 0);
	assert_int_equal(weft_rpcrdma_connect(node->worker, &opts, &conn, NULL), 0);
	for (const enum memory_kind *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++) {
		/* Eight zero bytes are the header of an RPC call with XID 0. */
		const struct iovec message = {memset(memory_of(node, *kind, LENGTH), 0, 8), LENGTH};
		const struct iovec room = {memory_of(node, *kind, LENGTH), LENGTH};
		const struct iovec answer = {memset(memory_of(server, *kind, LENGTH), 0, 8),
		                             LENGTH};
		const struct weft_rpcrdma_call call = {.size = sizeof(call),
		                                       .iov = &message,
		                                       .iov_count = 1,
		                                       .reply_iov = &room,
		                                       .reply_iov_count = 1,
		                                       .result = memory_of(node, *kind, LENGTH),
		                                       .result_room = LENGTH,
		                                       .done = count_rdma_call};
		const struct weft_rpcrdma_reply reply = {
			.size = sizeof(reply), .iov = &answer, .iov_count = 1, .done = count_move};
		void *const lent[] = {message.iov_base, room.iov_base, call.result};

		held_request = NULL;
		callbacks = 0;
		assert_int_equal(weft_rpcrdma_call_start(conn, &call), 0);
		AWAIT(held_request);
		for (uint32_t i = 0; i < COUNT_OF(lent); i++)
			assert_int_equal(release(node, *kind, lent[i]), -EBUSY);
		((uint8_t *)answer.iov_base)[7] = 1; /* RPC message type 1: REPLY */
		assert_int_equal(weft_rpcrdma_answer(held_request, &reply), 0);
		assert_int_equal(release(server, *kind, answer.iov_base), -EBUSY);
		AWAIT(callbacks == 2);
		assert_int_equal(release(server, *kind, answer.iov_base), 0);
		for (uint32_t i = 0; i < COUNT_OF(lent); i++)
			assert_int_equal(release(node, *kind, lent[i]), 0);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(an_operation_keeps_its_memory),
		RIG_TEST(an_entry_keeps_its_fragments_and_nothing_between_them),
		RIG_TEST(a_region_that_is_registered_over_lent_memory_is_kept_too),
		RIG_TEST(more_fragments_than_can_be_recorded_keep_every_region),
		RIG_TEST(another_thread_gets_the_region_only_after_the_transfer),
		RIG_TEST(a_call_keeps_its_memory_on_both_sides),
		RIG_TEST(an_rpc_over_rdma_keeps_its_memory_on_both_sides),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
