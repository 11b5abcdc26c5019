/* The admin service's reports, its fault rules, and the parsing of its requests. */
#include <stdlib.h>

#include <weft/rpc.h>

#include "engine/admin/request.h"
#include "engine/worker/engine.h"
#include "tests/admin/support.h"

#define WATCHED(number, ...) START_NODE(number, .opts.flags = WEFT_ENGINE_CONTROL, __VA_ARGS__)

static json_t *response; /* to the last request */

static void keep_response(struct admin_request *request, json_t *given)
{
	(void)request;
	assert_non_null(given);
	response = given;
}

/* Parse a request that is written with single quotes for double ones. */
static int parse(const char *text, struct admin_request *request)
{
	char *json = strdup(text);
	int status;

	for (char *c = json; (c = strchr(c, '\'')) != NULL;)
		*c = '"';
	status = admin_request_parse(json, strlen(json), request, &refusal);
	free(json);
	return status;
}

static json_t *ask(const struct node *node, const char *text)
{
	struct admin_request request;

	json_decref(response);
	response = NULL;
	if (parse(text, &request) != 0)
		fail_msg("%s", refusal.text);
	admin_submit(node->engine, &request, keep_response);
	UNTIL(response);
	admin_request_free(&request);
	return json_object_get(response, "answer");
}

/* Return the element at @p path, which is like "0/peer ni/1/state". */
static json_t *at(json_t *value, const char *path)
{
	char *copy = strdup(path);

	for (char *rest = copy, *step; value && (step = strsep(&rest, "/")) != NULL;)
		value = json_is_array(value) ? json_array_get(value, strtoul(step, NULL, 10))
		                             : json_object_get(value, step);
	free(copy);
	if (!value)
		fail_msg("no %s in %s", path, json_dumps(response, 0));
	return value;
}

static json_int_t integer_of(const json_t *value)
{
	assert_true(json_is_integer(value));
	return json_integer_value(value);
}

#define NUMBER(value, path) integer_of(at(value, path))
#define TEXT(value, path)   json_string_value(at(value, path))

static json_int_t waiting_for(const struct node *node, const char *what)
{
	const json_t *summary = at(ask(node, "{'ask': 'ops'}"), "summary");
	json_int_t count = 0;

	for (size_t i = 0; i < json_array_size(summary); i++)
		if (strcmp(TEXT(json_array_get(summary, i), "waits for"), what) == 0)
			count += NUMBER(json_array_get(summary, i), "count");
	return count;
}

static void a_frozen_peer_shows_in_operations_and_credits(void **state)
{
	struct node *a = WATCHED(1, .opts.queue_depth = 4, .opts.workers = 2);
	struct node *b = PLAIN_NODE(2);
	struct exchange exchanges[300];
	json_t *answer;

	(void)state;
	warm_up(a, b);
	/* A keepalive brings the last credit back. */
	world_pass_ms(WORLD_TIMEOUT_MS / 2);
	exchanges[0] = EXCHANGE(a, b, .length = SHORT);
	b->frozen = true;
	world_pass_ms(100);
	/* Start more operations than a worker reports in one batch. */
	for (size_t i = 1; i < ARRAY_SIZE(exchanges); i++)
		exchanges[i] = EXCHANGE(a, b, .length = SHORT);
	world_settle();
	assert_int_equal(waiting_for(a, "answer"), 4);
	assert_int_equal(waiting_for(a, "credit"), ARRAY_SIZE(exchanges) - 4);
	answer = at(response, "answer/pending/0");
	assert_string_equal(TEXT(answer, "peer"), B0);
	assert_string_equal(TEXT(answer, "type"), "put");
	assert_in_range(NUMBER(answer, "age_ms"), 100, 120);
	assert_in_range(NUMBER(answer, "age_ms") + NUMBER(answer, "left_ms"), 29997, 30000);
	assert_int_equal(strtoull(TEXT(answer, "cookie"), NULL, 16), (uintptr_t)exchanges[0].op);

	answer = at(ask(a, "{'ask': 'peers', 'verbose': true}"), "0/peer ni/0/connections/0");
	assert_int_equal(NUMBER(answer, "available_tx_credits"), 0);
	assert_int_equal(NUMBER(answer, "tx_q_num_of_buf"), ARRAY_SIZE(exchanges) - 4);
	assert_int_equal(NUMBER(answer, "awaiting_answer"), 4);
	b->frozen = false;
	for (size_t i = 0; i < ARRAY_SIZE(exchanges); i++)
		exchange_succeeds(exchanges[i]);
	world_assert_idle();
	answer = at(ask(a, "{'ask': 'peers', 'verbose': true}"), "0/peer ni/0/connections/0");
	assert_int_equal(NUMBER(answer, "max_ni_tx_credits"), 4);
	assert_in_range(NUMBER(answer, "available_tx_credits"), 3, 4);
	assert_int_equal(NUMBER(answer, "min_tx_credits"), 0);
	assert_int_equal(NUMBER(ask(a, "{'ask': 'ops'}"), "count"), 0);
}

static void each_reason_for_waiting_is_named(void **state)
{
	struct node *a = WATCHED(1, .nids = A0);
	struct node *b = WATCHED(2, .nids = B0);
	struct exchange exchange;

	(void)state;
	b->frozen = true;
	exchange = EXCHANGE(a, b, .length = SHORT);
	assert_int_equal(waiting_for(a, "connection"), 1);
	b->frozen = false;
	exchange_succeeds(exchange);

	assert_int_equal(weft_portal_set_lazy(b->engine, PORTAL, 1), 0);
	exchange = EXCHANGE(a, b, .length = LONG, .no_entry = true);
	world_settle();
	assert_int_equal(waiting_for(a, "answer"), 1);
	assert_int_equal(waiting_for(b, "match"), 1);
	assert_string_equal(TEXT(response, "answer/pending/0/started by"), "peer");
	exchange_post(&exchange);
	exchange_succeeds(exchange);

	assert_int_equal(weft_net_quiesce(a->engine, a->self.nid), 0);
	world_settle();
	exchange = EXCHANGE(a, b, .length = SHORT);
	assert_int_equal(waiting_for(a, "resume"), 1);
	assert_string_equal(TEXT(ask(a, "{'ask': 'nets'}"), "0/local NI(s)/0/status"), "quiesced");
	assert_int_equal(weft_net_resume(a->engine, a->self.nid), 0);
	exchange_succeeds(exchange);
}

static void ignore_outcome(const struct weft_outcome *outcome, void *arg)
{
	(void)outcome;
	(void)arg;
}

static void the_open_calls_of_every_client_are_listed(void **state)
{
	static const uint32_t counts[] = {WEFT_RPC_MAX_DEPTH, 0, 3};
	struct node *a = WATCHED(1, .nids = A0);
	const struct weft_client_opts opts = {
		.size = sizeof(opts), .server.nid = nid_of(B0), .depth = WEFT_RPC_MAX_DEPTH};
	const struct weft_call call = {.size = sizeof(call), .done = ignore_outcome};
	struct weft_client *client;
	struct weft_call_id id;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
		assert_int_equal(weft_client_open(node_worker(a, 0), &opts, &client), 0);
		for (uint32_t j = 0; j < counts[i]; j++)
			assert_int_equal(weft_call_start(client, &call, &id), 0);
	}
	assert_int_equal(weft_call_cancel(client, id), 0);
	assert_int_equal(waiting_for(a, "session"), WEFT_RPC_MAX_DEPTH + 2);
}

static void a_sink_that_must_bounce_waits_for_a_buffer(void **state)
{
	struct node *a = WATCHED(1, .opts.pool_max_bytes = 8 << 20);
	struct node *b = PLAIN_NODE(2);
	void *hoard[8];
	uint32_t count = 0;
	struct exchange exchange;

	(void)state;
	warm_up(a, b);
	for (int status; (status = weft_buf_alloc(node_worker(a, 0), WEFT_MAX_MESSAGE,
	                                          &hoard[count])) != -ENOBUFS;
	     world_settle())
		count += status == 0;
	exchange = EXCHANGE(a, b, .length = WEFT_MAX_MESSAGE, .is_get = true, .op_fragments = 3);
	world_settle();
	assert_int_equal(waiting_for(a, "buffer"), 1);
	while (count)
		assert_int_equal(weft_buf_free(node_worker(a, 0), hoard[--count]), 0);
	exchange_succeeds(exchange);
}

static void every_byte_is_counted_once_on_each_side(void **state)
{
	static const uint32_t lengths[] = {8, SHORT, 3000, 9000, LONG, WEFT_MAX_MESSAGE + 5};
	struct node *a = WATCHED(1, .opts.workers = 2);
	struct node *b = WATCHED(2, .opts.workers = 2);
	json_int_t sum = 0;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		exchange_succeeds(EXCHANGE(a, b, .length = lengths[i], .op_worker = i % 2));
		exchange_succeeds(EXCHANGE(a, b, .length = lengths[i], .is_get = true));
		if (lengths[i] <= WEFT_MAX_MESSAGE)
			exchange_succeeds(EXCHANGE(a, b, .length = lengths[i], .no_ack = true));
		else
			exchange_succeeds(EXCHANGE(a, b, .length = lengths[i]));
		sum += lengths[i];
	}
	world_settle();
	assert_int_equal(NUMBER(ask(a, "{'ask': 'stats'}"), "bytes_sent"), 2 * sum);
	assert_int_equal(NUMBER(response, "answer/bytes_received"), sum);
	/* A peer's counters keep the bytes of its closed connections. */
	assert_int_equal(sim_break(world.fabric, b->self.nid, 100), 2);
	world_settle();
	assert_int_equal(
		NUMBER(ask(b, "{'ask': 'peers', 'verbose': true}"), "0/statistics/bytes_sent"),
		sum);
	assert_int_equal(NUMBER(response, "answer/0/statistics/bytes_received"), 2 * sum);
}

static void rules_drop_delay_and_disconnect_just_what_they_name(void **state)
{
	struct node *a = PLAIN_NODE(1);
	struct node *b = WATCHED(2, .opts.workers = 2);
	struct node *other = PLAIN_NODE(3);
	struct exchange exchange;
	uint64_t start_ns;

	(void)state;
	ask(b, "{'ask': 'add fault', 'rule': {'action': 'drop', 'source': '" A0
	       "', 'message': 'put', 'portal': 7, 'rate': 2, 'count': 2}}");
	for (uint32_t i = 1; i <= 6; i++) {
		exchange_succeeds(EXCHANGE(other, b, .length = SHORT));
		exchange_succeeds(EXCHANGE(a, b, .length = SHORT, .is_get = true));
		exchange = EXCHANGE(a, b, .length = i < 3 ? SHORT : LONG, .timeout_ms = 20);
		if (i == 2 || i == 4)
			exchange_fails(exchange, -ETIMEDOUT, WEFT_MAYBE_DELIVERED);
		else
			exchange_succeeds(exchange);
	}
	assert_int_equal(NUMBER(ask(b, "{'ask': 'faults'}"), "0/matched"), 6);
	assert_int_equal(NUMBER(response, "answer/0/hit"), 2);

	assert_int_equal(
		json_integer_value(ask(
			b,
			"{'ask': 'add fault', 'rule': {'action': 'delay', 'message': 'ack', 'latency_ms': 50}}")),
		2);
	start_ns = world_now();
	exchange = EXCHANGE(b, a, .length = SHORT);
	world_settle();
	assert_int_equal(waiting_for(b, "delay"), 1);
	ask(b, "{'ask': 'delete fault', 'id': 1}");
	exchange_succeeds(exchange);
	assert_in_range(exchange.op->ended_ns - start_ns, 50 * NS_PER_MS, 60 * NS_PER_MS);

	ask(b, "{'ask': 'add fault', 'rule': {'action': 'disconnect', 'count': 1}}");
	exchange_fails(EXCHANGE(a, b, .length = SHORT), -ECONNRESET, WEFT_MAYBE_DELIVERED);
	exchange_succeeds(EXCHANGE(a, b, .length = SHORT));

	/*
	 * Delayed messages are released when their rule is deleted, or when the engine is
	 * destroyed.
	 */
	for (uint32_t round = 0; round < 2; round++) {
		ask(b, "{'ask': 'add fault', 'rule': {'action': 'delay', 'latency_ms': 3600000}}");
		exchange = EXCHANGE(a, b, .length = LONG);
		world_settle();
		assert_false(exchange.op->ended);
		if (round == 0) {
			ask(b, "{'ask': 'delete fault'}");
			exchange_is_prompt(exchange);
		}
	}
}

static void a_worker_that_is_not_polled_is_named_and_nothing_changes(void **state)
{
	struct node *a = WATCHED(1, .nids = A0);
	struct node *b = PLAIN_NODE(2);
	json_int_t sent;

	(void)state;
	warm_up(a, b);
	sent = NUMBER(ask(a, "{'ask': 'stats'}"), "messages_sent");
	assert_true(sent > 0);
	a->unpolled = true;
	assert_int_equal(NUMBER(ask(a, "{'ask': 'stats'}"), "messages_sent"), sent);
	assert_int_equal(NUMBER(response, "silent/0"), 0);
	assert_null(ask(a, "{'ask': 'add', 'nids': ['" A1 "']}"));
	assert_non_null(strstr(TEXT(response, "error"), "worker 0 has not been polled"));
	a->unpolled = false;
	world_settle();
	assert_int_equal(json_array_size(ask(a, "{'ask': 'peers'}")), 1);
	assert_int_equal(json_array_size(at(response, "silent")), 0);
	assert_int_equal(json_array_size(at(ask(a, "{'ask': 'engine'}"), "nids")), 1);
}

static void an_engine_that_is_ending_keeps_nobody_waiting_for_its_workers(void **state)
{
	struct node *a = WATCHED(1, .nids = A0);

	(void)state;
	FOR_EACH_SERVICE (service, a->engine, close)
		service->ops->close(service);
	a->unpolled = true;
	assert_null(ask(a, "{'ask': 'stats'}"));
	assert_non_null(strstr(TEXT(response, "error"), "is stopping"));
	a->unpolled = false;
}

static void a_wrong_request_is_refused_with_its_cause(void **state)
{
	static const char *const cases[][2] = {
		{"", "malformed"},
		{"[]", "malformed"},
		{"{'ask': 'stats'} x", "malformed"},
		{"{'ask': 'stats', 'more': 1}", "malformed"},
		{"{'ask': 'stats', 'ask': 'ops'}", "malformed"},
		{"{'ask': 'dance'}", "does not know 'dance'"},
		{"{'ask': 'add', 'nids': '1@shm'}", "must be a list"},
		{"{'ask': 'add', 'nids': [1]}", "not a NID"},
		{"{'ask': 'add', 'nids': [1,2,3,4,5,6,7,8,9]}", "at most 8"},
		{"{'ask': 'add', 'routes': ['tcp']}", "not a route"},
		{"{'ask': 'add', 'peers': [['" B0 "'], 7]}", "must be a list"},
		{"{'ask': 'add fault'}", "malformed"},
		{"{'ask': 'add fault', 'rule': {'action': 'drop', 'rate': 0}}",
	         "rate is out of range"},
		{"{'ask': 'add fault', 'rule': {'action': 'drop', 'portal': 64}}", "give 0 to 63"},
		{"{'ask': 'add fault', 'rule': {'action': 'delay'}}", "needs a latency"},
		{"{'ask': 'delete fault', 'id': -1}", "out of range"},
	};
	char *blanks = malloc(MAX_REQUEST_BYTES + 1);
	struct admin_request request;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(parse(cases[i][0], &request), -EINVAL);
		admin_request_free(&request);
		if (!strstr(refusal.text, cases[i][1]))
			fail_msg("%s: %s", cases[i][0], refusal.text);
	}
	memset(blanks, ' ', MAX_REQUEST_BYTES + 1);
	*stpcpy(blanks, "{\"ask\": \"ops\"}") = ' ';
	assert_int_equal(admin_request_parse(blanks, MAX_REQUEST_BYTES, &request, NULL), 0);
	assert_int_equal(admin_request_parse(blanks, MAX_REQUEST_BYTES + 1, &request, NULL),
	                 -EMSGSIZE);
	free(blanks);
}

int main(void)
{
	const struct CMUnitTest once[] = {
		cmocka_unit_test(a_wrong_request_is_refused_with_its_cause)};
	const struct CMUnitTest tests[] = {
		SCENARIO(a_frozen_peer_shows_in_operations_and_credits),
		SCENARIO(each_reason_for_waiting_is_named),
		SCENARIO(the_open_calls_of_every_client_are_listed),
		SCENARIO(every_byte_is_counted_once_on_each_side),
		SCENARIO(rules_drop_delay_and_disconnect_just_what_they_name),
		SCENARIO(a_worker_that_is_not_polled_is_named_and_nothing_changes),
		SCENARIO(an_engine_that_is_ending_keeps_nobody_waiting_for_its_workers),
	};
	const struct CMUnitTest bouncing[] = {SCENARIO(a_sink_that_must_bounce_waits_for_a_buffer)};
	int failures = cmocka_run_group_tests(once, NULL, NULL);

	RUN_SCENARIOS(tests, ON_STRICT | ON_ABORTING, failures);
	RUN_SCENARIOS(bouncing, ON_STRICT, failures);
	json_decref(response);
	return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
