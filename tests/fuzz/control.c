/* Fuzzes control socket requests, which an engine executes while it carries traffic. */
#include <stdio.h>
#include <stdlib.h>

#include "engine/admin/request.h"
#include "tests/fuzz/fuzz.h"

#define ANY(words) (words)[feed_below(ARRAY_SIZE(words))]

static const char *const nids[] = {"192.0.2.11@o2ib",
                                   "192.0.2.1@o2ib",
                                   "192.0.2.2@o2ib",
                                   "198.51.100.1@tcp",
                                   "198.51.100.2@tcp",
                                   "203.0.113.1@o2ib1",
                                   "1@shm",
                                   "2@shm",
                                   "0@lo"};
static const char *const networks[] = {"o2ib1", "o2ib", "tcp", "tcp2", "shm"};

static struct node *node;
static struct node *peer;
static bool answered;

static void open_target(void)
{
	const struct weft_engine_opts opts = {.workers = 2, .peer_timeout_ms = 200, .max_ops = 256};
	struct node_config config = {.opts = opts, .discovers = true};

	fuzz_open_world(&sim_driver, "o2ib");
	peer = START_NODE(2, .opts = opts, .discovers = true,
	                  .nids = "192.0.2.2@o2ib 198.51.100.2@tcp 2@shm");
	config.opts.flags = WEFT_ENGINE_CONTROL;
	node = node_start(1, config);
	fuzz_set_handler(node, NULL);
	fuzz_set_handler(peer, NULL);
}

static json_t *draw_nids(void)
{
	json_t *list = json_array();

	for (uint32_t count = 1 + feed_below(3); count; count--)
		json_array_append_new(list, json_string(ANY(nids)));
	return list;
}

static json_t *draw_rule(void)
{
	const uint32_t action = feed_below(3);
	json_t *rule = json_pack("{ss}", "action", fault_action_names[action]);

	if (action == FAULT_DELAY)
		json_object_set_new(rule, "latency_ms", json_integer(feed_length(UINT32_MAX - 1)));
	while (feed_one_in(2)) {
		static const char *const keys[] = {"source", "dest", "message",
		                                   "portal", "rate", "count"};
		const uint32_t key = feed_below(ARRAY_SIZE(keys));

		json_object_set_new(rule, keys[key],
		                    key < 2    ? json_string(ANY(nids))
		                    : key == 2 ? json_string(message_names[feed_below(4)])
		                               : json_integer(feed_length(UINT32_MAX - 1)));
	}
	return rule;
}

static const char *draw_command(void)
{
	uint32_t count = 0;

	while (admin_commands[count].name)
		count++;
	return admin_commands[feed_below(count)].name;
}

static uint32_t draw_request(char *text, uint32_t room)
{
	json_t *request = json_pack("{ss}", "ask", draw_command());
	const uint32_t parts = feed_below(128);
	const char *network = ANY(networks);
	size_t length;

	if (parts & 1)
		json_object_set_new(request, "nids", draw_nids());
	if (parts & 2)
		json_object_set_new(request, "routes", json_pack("[s++]", network, "=", ANY(nids)));
	if (parts & 4)
		json_object_set_new(request, "peers", json_pack("[o]", draw_nids()));
	if (parts & 8)
		json_object_set_new(request, "rule", draw_rule());
	if (parts & 16)
		json_object_set_new(request, "id", json_integer(feed_length(UINT32_MAX - 1)));
	json_object_set_new(request, "verbose", json_boolean(parts & 32));
	json_object_set_new(request, "if_needed", json_boolean(parts & 64));
	length = json_dumpb(request, text, room, JSON_COMPACT);
	json_decref(request);
	return feed_damage(text, (uint32_t)length, room);
}

/* Check that the request is answered once, with valid JSON. */
static void take_outcome(struct admin_request *request, json_t *outcome)
{
	char *text = json_dumps(outcome, 0);

	(void)request;
	assert_non_null(text);
	assert_false(answered);
	answered = true;
	free(text);
	json_decref(outcome);
}

static void ask(void)
{
	struct admin_request request;
	struct weft_error error;
	char text[1024];

	answered = false;
	if (admin_request_parse(text, draw_request(text, sizeof(text)), &request, &error) == 0)
		admin_submit(node->engine, &request, take_outcome);
	else
		take_outcome(&request, admin_error_response(&error));
	FUZZ_UNTIL(answered);
	admin_request_free(&request);
}

static void start_ping(void)
{
	static uint8_t blocks[2][WEFT_PING_BYTES];
	const bool outward = feed_one_in(2);
	const struct weft_op ping = {.size = sizeof(ping),
	                             .target.nid = nid_of(ANY(nids)),
	                             .match_bits = WEFT_PING_BITS,
	                             .addr = blocks[outward],
	                             .length = WEFT_PING_BYTES,
	                             .timeout_ms = 100};

	(void)weft_get(node_worker(outward ? node : peer, feed_below(2)), &ping, NULL);
}

static void run(void)
{
	for (uint32_t i = 0; i < 16 && feed_has_more(); i++) {
		if (feed_one_in(3))
			start_ping();
		else
			ask();
		fuzz_step();
	}
}

const struct fuzz_target fuzz_target = {open_target, run, world_close};
