/*
 * Tests that a peer cannot read other peers' data from reused buffers by reporting an RDMA WRITE
 * that it did not make in full.
 */
#include <endian.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <weft/rpc.h>

#include "block/protocol.h"
#include "block/target.h"
#include "tests/sim/mock.h"

#define SERVICE 0x7e57U
/* The bytes that a faulty peer's WRITE really places: enough for an RPC request header. */
#define WRITTEN      32U
#define EXPORT_BYTES (1U << 20)
#define BY_R         "o2ib1=192.0.2.3@o2ib"

static struct node *faulty(struct node *node)
{
	sim_shorten_writes(world.fabric, node->self.nid, WRITTEN);
	return node;
}

static void assert_rest_is_zero(struct span span)
{
	static const uint8_t zeros[LONG];
	static uint8_t bytes[LONG];

	span_read(bytes, &span);
	assert_true(memcmp(bytes + WRITTEN, zeros, span.length - WRITTEN) == 0);
}

static struct span await_sink(struct exchange put)
{
	UNTIL(put.op->ended && put.entry->ended);
	assert_int_equal(put.entry->bytes, put.shape.length);
	return put.entry->memory.span;
}

static void a_router_forwards_no_stale_bytes(void **state)
{
	struct node *honest = START_NODE(1, .routes = BY_R);
	struct node *other = faulty(START_NODE(4, .routes = BY_R));
	struct node *far = START_NODE(2, .nids = "198.51.100.2@o2ib1");
	const struct node *router = START_NODE(3, .opts.flags = WEFT_ENGINE_ROUTER,
	                                       .nids = "192.0.2.3@o2ib 198.51.100.3@o2ib1");
	struct memory borrowed;

	(void)state;
	exchange_succeeds(EXCHANGE(honest, far, .length = LONG));
	/* The second PUT is longer than the part of the buffer that was cleared for the first. */
	assert_rest_is_zero(await_sink(EXCHANGE(other, far, .length = LONG / 2)));
	assert_rest_is_zero(await_sink(EXCHANGE(other, far, .length = LONG)));
	/* The router's application uses the same pool buffer between two forwarded messages. */
	world_settle();
	borrowed = memory_pooled(node_worker(router, 0), LONG);
	assert_true(borrowed.pooled);
	pattern_fill(borrowed.span, CANARY, 0);
	memory_free(&borrowed, node_worker(router, 0));
	assert_rest_is_zero(await_sink(EXCHANGE(other, far, .length = LONG)));
}

/* The far node gets the first PUT's bytes again, which shows that the buffer was not cleared. */
static void a_router_does_not_clear_a_buffer_for_the_same_connection(void **state)
{
	struct node *near = START_NODE(1, .routes = BY_R);
	struct node *far = START_NODE(2, .nids = "198.51.100.2@o2ib1");
	struct exchange first;

	(void)state;
	(void)START_NODE(3, .opts.flags = WEFT_ENGINE_ROUTER,
	                 .nids = "192.0.2.3@o2ib 198.51.100.3@o2ib1");
	first = EXCHANGE(near, far, .length = LONG);
	exchange_succeeds(first);
	assert_true(
		pattern_holds(span_slice(await_sink(EXCHANGE(faulty(near), far, .length = LONG)),
	                                 WRITTEN, LONG - WRITTEN),
	                      first.tag, WRITTEN));
}

static void a_bounce_buffer_leaks_no_stale_bytes(void **state)
{
	struct node *sink = PLAIN_NODE(2);

	(void)state;
	exchange_succeeds(EXCHANGE(PLAIN_NODE(1), sink, .length = LONG, .entry_fragments = 3));
	assert_rest_is_zero(await_sink(
		EXCHANGE(faulty(PLAIN_NODE(3)), sink, .length = LONG, .entry_fragments = 3)));
}

/* ---- RPC: a service that echoes each call's data ---- */

static uint8_t echoed[LONG];

static void on_pulled(int status, void *arg)
{
	struct weft_request *request = arg;

	assert_int_equal(status, 0);
	assert_int_equal(weft_request_reply(request, 0, echoed, request->data_length, NULL, NULL),
	                 0);
}

static void echo(struct weft_worker *worker, struct weft_request *request, void *arg)
{
	(void)worker;
	(void)arg;
	assert_int_equal(weft_request_pull(request, echoed, LONG, on_pulled, request), 0);
}

static void on_outcome(const struct weft_outcome *outcome, void *ended)
{
	assert_true(outcome->status == 0 && outcome->result == 0);
	*(bool *)ended = true;
}

static struct weft_client *client_of(const struct node *from, const struct node *to,
                                     uint32_t service)
{
	const struct weft_client_opts opts = {
		.size = sizeof(opts), .service = service, .server = to->self};
	struct weft_client *client;

	assert_int_equal(weft_client_open(node_worker(from, 0), &opts, &client), 0);
	return client;
}

static void call(struct weft_client *client, struct weft_call given)
{
	static bool ended;

	ended = false;
	given.size = sizeof(given);
	given.done = on_outcome;
	given.arg = &ended;
	assert_int_equal(weft_call_start(client, &given, NULL), 0);
	UNTIL(ended);
}

/* Make @p count echo calls, and return the last reply. */
static struct span call_echo(const struct node *from, const struct node *to, uint32_t length,
                             uint32_t count)
{
	struct weft_client *client = client_of(from, to, SERVICE);
	const struct span data = mock_memory(length, CANARY);
	const struct span reply = mock_memory(length, BLANK);

	for (uint32_t i = 0; i < count; i++)
		call(client, (struct weft_call){.data = data.base,
		                                .data_length = length,
		                                .reply = reply.base,
		                                .reply_length = length});
	return reply;
}

static void assert_no_stale_bytes_echoed(uint32_t length, uint32_t honest_calls)
{
	const struct weft_service_opts opts = {
		.size = sizeof(opts), .service = SERVICE, .on_request = echo, .arg = NULL};
	const struct node *server = PLAIN_NODE(2);

	assert_int_equal(weft_service_open(node_worker(server, 0), &opts), 0);
	assert_true(
		pattern_holds(call_echo(PLAIN_NODE(1), server, length, honest_calls), CANARY, 0));
	assert_rest_is_zero(call_echo(faulty(PLAIN_NODE(3)), server, length, 1));
}

static void an_rpc_staging_buffer_leaks_no_stale_bytes(void **state)
{
	(void)state;
	assert_no_stale_bytes_echoed(LONG, 1);
}

/* 150 calls are enough to write to every request buffer that the server posts. */
static void an_rpc_request_buffer_leaks_no_stale_bytes(void **state)
{
	(void)state;
	assert_no_stale_bytes_echoed(WEFT_RPC_EAGER_DATA, 150);
}

/* ---- The block target ---- */

static struct block_target *target;

static void take_turn(struct weft_worker *worker)
{
	block_target_turn(target, worker);
	/*
	 * File I/O takes real time. Without this sleep, the calls would time out in simulated time.
	 */
	usleep(300);
}

static struct span write_and_read(const struct node *from, const struct node *to, char export)
{
	struct weft_client *client = client_of(from, to, BLOCK_SERVICE);
	const struct span read = mock_memory(LONG, BLANK);
	struct {
		struct block_request head;
		char name;
	} request = {{.command = htole16(BLOCK_OPEN), .length = htole32(1)}, export};
	struct block_opened opened;

	call(client, (struct weft_call){.request = &request,
	                                .request_length = sizeof(request.head) + 1,
	                                .reply = &opened,
	                                .reply_length = sizeof(opened)});
	request.head = (struct block_request){
		.command = htole16(BLOCK_WRITE), .length = htole32(LONG), .handle = opened.handle};
	call(client, (struct weft_call){.request = &request,
	                                .request_length = sizeof(request.head),
	                                .data = mock_memory(LONG, CANARY).base,
	                                .data_length = LONG});
	request.head.command = htole16(BLOCK_READ);
	call(client, (struct weft_call){.request = &request,
	                                .request_length = sizeof(request.head),
	                                .reply = read.base,
	                                .reply_length = LONG});
	return read;
}

static void assert_exports_are_apart(const struct export_specs *specs)
{
	struct node *node = PLAIN_NODE(2);
	struct weft_error error;
	struct span read;

	assert_int_equal(block_target_create(specs, &target, &error), 0);
	assert_int_equal(block_target_attach(target, node->engine, &error), 0);
	node->after_poll = take_turn;
	assert_true(pattern_holds(write_and_read(PLAIN_NODE(1), node, 'a'), CANARY, 0));
	read = write_and_read(faulty(PLAIN_NODE(3)), node, 'b');
	block_target_drain(target, 0);
	node_stop(node, 0);
	block_target_destroy(target);
	assert_rest_is_zero(read);
}

static struct export_specs two_exports(void)
{
	return (struct export_specs){
		.count = 2,
		.items = {{.name = "a", .flags = WEFT_EXPORT_ALLOW_ANY | WEFT_EXPORT_INSECURE},
	                  {.name = "b", .flags = WEFT_EXPORT_ALLOW_ANY | WEFT_EXPORT_INSECURE}}};
}

static void a_ram_export_gets_no_bytes_of_another_export(void **state)
{
	static struct export_specs specs;

	(void)state;
	specs = two_exports();
	specs.items[0].ram_bytes = specs.items[1].ram_bytes = EXPORT_BYTES;
	assert_exports_are_apart(&specs);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
	(void)status;
	(void)type;
	(void)place;
	return remove(path);
}

static void a_file_export_gets_no_bytes_of_another_export(void **state)
{
	static struct export_specs specs;
	char folder[] = "/tmp/weft-stale-XXXXXX";

	(void)state;
	specs = two_exports();
	assert_non_null(mkdtemp(folder));
	assert_int_equal(chdir(folder), 0);
	assert_int_equal(setenv("WEFT_STATE_DIR", "state", 1), 0);
	for (uint32_t i = 0; i < specs.count; i++) {
		const int fd = creat(specs.items[i].name, 0600);

		assert_int_equal(ftruncate(fd, EXPORT_BYTES), 0);
		close(fd);
		specs.items[i].path = specs.items[i].name;
	}
	assert_exports_are_apart(&specs);
	assert_int_equal(chdir("/"), 0);
	assert_int_equal(nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCENARIO(a_router_forwards_no_stale_bytes),
		SCENARIO(a_router_does_not_clear_a_buffer_for_the_same_connection),
		SCENARIO(a_bounce_buffer_leaks_no_stale_bytes),
		SCENARIO(an_rpc_staging_buffer_leaks_no_stale_bytes),
		SCENARIO(an_rpc_request_buffer_leaks_no_stale_bytes),
		SCENARIO(a_ram_export_gets_no_bytes_of_another_export),
		SCENARIO(a_file_export_gets_no_bytes_of_another_export),
	};
	int failures = 0;

	RUN_SCENARIOS(tests, ON_STRICT, failures);
	return failures != 0;
}
