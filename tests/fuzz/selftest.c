/* lnet_selftest's requests to a test node, and the replies and bulk that the node then asks for. */
#include "selftest/node.h"
#include "selftest/wire.h"
#include "tests/fuzz/fuzz.h"

#define NODE    1U
#define CONSOLE 2U

static struct st_node *tested;
static struct weft_worker *console;
static uint8_t bulk[2 * ST_PAGE_BYTES];
static uint8_t heard[ST_MESSAGE_BYTES]; /* the node's latest request */

static void on_event(struct weft_worker *worker, const struct weft_event *event, void *arg)
{
	(void)arg;
	st_node_handle(tested, worker, event);
}

static void post(uint32_t portal, uint32_t flags, void *at, uint32_t length)
{
	const struct weft_entry entry = {.size = sizeof(entry),
	                                 .flags = flags | WEFT_ENTRY_REMOTE_OFFSET |
	                                          WEFT_ENTRY_TRUNCATE,
	                                 .portal = portal,
	                                 .ignore_bits = UINT64_MAX,
	                                 .addr = at,
	                                 .length = length};

	assert_int_equal(weft_post(console, &entry, NULL), 0);
}

static void open_target(void)
{
	static uint8_t waste[ST_PAGE_BYTES];
	static uint32_t turn;
	const struct node *node;
	struct weft_error error;

	fuzz_open_world(&sim_driver, "o2ib");
	fuzz_set_handler(START_NODE(CONSOLE, .opts.max_ops = 256), NULL);
	console = node_worker(&world.nodes[CONSOLE], 0);
	post(ST_ANSWER_PORTAL, WEFT_ENTRY_GET, bulk, sizeof(bulk));
	post(ST_ANSWER_PORTAL, WEFT_ENTRY_PUT, waste, sizeof(waste));
	post(ST_TEST_PORTAL, WEFT_ENTRY_PUT, heard, sizeof(heard));
	node = START_NODE(NODE, .opts.workers = 1 + turn++ % 2, .opts.max_ops = 256);
	fuzz_set_handler(node, on_event);
	if (st_node_create(node->engine, 100, &tested, &error) != 0)
		fail_msg("%s", error.text);
}

static void close_target(void)
{
	st_node_drain(tested, 0);
	world_close();
	st_node_destroy(tested);
}

static void put(const struct st_message *message, uint32_t portal, uint64_t bits)
{
	static uint8_t messages[256][ST_MESSAGE_BYTES + 8];
	static uint32_t turn;
	uint8_t *bytes = messages[turn++ % ARRAY_SIZE(messages)];
	struct weft_op op = {.size = sizeof(op),
	                     .target.nid = world_nid(NODE),
	                     .portal = portal,
	                     .match_bits = bits,
	                     .addr = bytes};

	st_encode(message, bytes);
	op.length = feed_damage(bytes, ST_MESSAGE_BYTES, sizeof(*messages));
	(void)weft_put(console, &op, NULL);
}

static struct st_brw draw_brw(void)
{
	struct st_brw brw = {.direction = ST_READ + feed_below(2)};

	brw.check = ST_CHECK_NONE + feed_below(4);
	brw.length = feed_length(sizeof(bulk));
	return brw;
}

/* Draw a test. Each of its destinations takes 12 bytes of bulk data. */
static struct st_test_spec draw_test(void)
{
	struct st_test_spec test = {.service = ST_SERVICE_BRW + feed_below(2), .brw = draw_brw()};

	test.batch = feed_below(2);
	test.loops = feed_below(4) - 1;
	test.concurrency = 1 + feed_below(3);
	test.is_client = !feed_one_in(4);
	test.stop_on_error = feed_below(2);
	test.destinations = 1 + feed_below(3);
	for (uint32_t i = 0; i < test.destinations; i++) {
		const uint64_t nid = htole64(world_nid(CONSOLE + feed_one_in(4)).value);

		memcpy(bulk + (size_t)12 * i, &nid, sizeof(nid));
		memcpy(bulk + (size_t)12 * i + 8, &(uint32_t){htole32(WEFT_PID_LISTENER)}, 4);
	}
	feed_damage(bulk, 12 * test.destinations, sizeof(bulk));
	return test;
}

static void request(uint32_t type)
{
	struct st_message message = {
		.version = ST_VERSION, .type = type, .features = ST_BYTE_LENGTHS};
	const enum st_service service = st_service_of(type);

	message.features ^= feed_one_in(8);
	message.session = (struct st_session_id){world_nid(CONSOLE).value, feed_one_in(8)};
	if (type == ST_MAKE_SESSION) {
		message.about.force = !feed_one_in(2);
	} else if (type == ST_BATCH) {
		message.batch.id = feed_below(2);
		message.batch.op = ST_RUN + feed_below(3);
		message.batch.test = feed_below(3);
		message.batch.force = feed_below(2);
	} else if (type == ST_ADD_TEST) {
		message.test = draw_test();
	} else if (type == ST_BRW) {
		message.brw = draw_brw();
	} else if (type == ST_PING) {
		message.ping.magic = ST_PING_MAGIC;
	}
	put(&message, st_portal_of(service), service);
}

static void reply(void)
{
	struct st_message message;

	if (!st_decode(heard, &message))
		return;
	message.type = ST_REPLY_TO(message.type);
	message.status = feed_one_in(8) ? feed_below(256) : 0;
	put(&message, ST_ANSWER_PORTAL, message.reply_bits);
}

static void run(void)
{
	request(ST_MAKE_SESSION);
	for (uint32_t i = 0; i < 32 && feed_has_more(); i++) {
		if (feed_one_in(4))
			reply();
		else
			request(2 * feed_below(ST_PING / 2 + 1));
		for (uint32_t steps = feed_below(8); steps; steps--)
			world_step(10 * NS_PER_US);
	}
	request(ST_MAKE_SESSION);
	request(ST_REMOVE_SESSION);
	FUZZ_UNTIL(!node_stats(&world.nodes[CONSOLE]).ops);
}

const struct fuzz_target fuzz_target = {open_target, run, close_target};
