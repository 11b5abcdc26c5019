/* Tests of the forms that an address on tcp can take, through the public API and over loopback. */
#include <stdio.h>

#include "tests/api/support/buffers.h"
#include "tests/tcp/loopback.h"

#define LENGTH 300000U

#define LIST(field, count, type, ...)                                                              \
	.field = (type[]){__VA_ARGS__}, .count = COUNT_OF(((type[]){__VA_ARGS__}))
#define NIDS(...)    LIST(nids, nid_count, struct weft_nid, __VA_ARGS__)
#define ROUTES(...)  LIST(routes, route_count, struct weft_route, __VA_ARGS__)
#define NODE(...)    node_start(0, &(struct weft_engine_opts){__VA_ARGS__})
#define INITIATOR()  NODE(.workers = 1)
#define TEXT_OF(nid) weft_nid_format(nid, (char[WEFT_NID_TEXT]){0})

static struct weft_nid nid(const char *text)
{
	return process_at(text).nid;
}

static struct weft_process at_port(const char *address, int port, const char *network)
{
	char text[2 * WEFT_NID_TEXT];

	(void)snprintf(text, sizeof(text), "%s:%d@%s", address, port, network);
	return process_at(text);
}

/* The node's NID at @p index, as another process gets it: through text. */
static struct weft_process address_of(const struct node *node, uint32_t index)
{
	return process_at(TEXT_OF(weft_engine_nid(node->engine, index)));
}

static struct weft_route route(const char *network, struct weft_process gateway)
{
	struct weft_route parsed;
	char text[2 * WEFT_NID_TEXT];

	(void)snprintf(text, sizeof(text), "%s=%s", network, TEXT_OF(gateway.nid));
	assert_int_equal(weft_route_parse(text, &parsed, NULL), 0);
	return parsed;
}

static struct weft_node ping(struct node *from, struct weft_process target)
{
	uint8_t *block = plain(WEFT_PING_BYTES);
	struct weft_node node = {.size = sizeof(node)};
	const struct work *work = ASSERT_ENDS(
		get(from->worker, op_to(target, WEFT_PING_BITS, block, WEFT_PING_BYTES)), 0);

	assert_int_equal(weft_ping_read(block, work->last.length, &node), 0);
	return node;
}

/* PUT data to @p to at its address @p by, and GET it back. Returns the sender that @p to saw. */
static struct weft_process move(struct node *from, struct node *to, struct weft_process by)
{
	const uint64_t bits = weft_unique_bits(to->worker);
	uint8_t *sink = plain(LENGTH);
	const struct work *entry = post_window(to->worker, bits, plain(LENGTH), LENGTH);

	ASSERT_ENDS(put(from->worker, op_to(by, bits, plain(8), 8)), 0);
	ASSERT_ENDS(
		put(from->worker, op_to(by, bits, pattern_fill(plain(LENGTH), LENGTH, 3), LENGTH)),
		0);
	ASSERT_ENDS(get(from->worker, op_to(by, bits, sink, LENGTH)), 0);
	assert_true(pattern_holds(sink, LENGTH, 3));
	AWAIT(entry->successes == 3);
	return entry->last.peer;
}

/* Move data both ways. The client must see the server's messages come from the name it dialled. */
static void converse(struct node *client, struct node *server, struct weft_process name)
{
	assert_string_equal(TEXT_OF(move(server, client, move(client, server, name)).nid),
	                    TEXT_OF(name.nid));
}

static void assert_refused(struct weft_engine_opts opts, int status, const char *cause)
{
	struct weft_engine *engine;
	struct weft_error error;

	opts.size = sizeof(opts);
	opts.workers = 1;
	assert_int_equal(weft_engine_create(&opts, &engine, &error), status);
	assert_explains(&error, cause);
}

#define REFUSED(status, cause, ...)                                                                \
	assert_refused((struct weft_engine_opts){__VA_ARGS__}, status, cause)

/* ---- Ports ---- */

static void servers_share_an_address_and_one_client_reaches_them_all(void **state)
{
	struct node *client = INITIATOR();
	struct node *servers[3];

	(void)state;
	for (uint32_t i = 0; i < COUNT_OF(servers); i++)
		servers[i] = NODE(NIDS(nid("127.0.0.1:0@tcp")), .workers = 2);
	for (uint32_t i = 0; i < COUNT_OF(servers); i++) {
		struct node *next = servers[(i + 1) % COUNT_OF(servers)];

		assert_true(weft_nid_port(servers[i]->self.nid) > 0);
		assert_int_equal(weft_engine_nid(servers[i]->engine, 1).value, 0);
		converse(client, servers[i], address_of(servers[i], 0));
		converse(servers[i], next, address_of(next, 0));
	}
	assert_int_equal(weft_engine_nid(client->engine, 0).value, 0);
	REFUSED(-EADDRINUSE, "in use", NIDS(servers[0]->self.nid));
}

static void the_port_option_and_a_port_in_the_nid_reach_each_other(void **state)
{
	const uint16_t port = reserve_port();
	const struct weft_process plain_name = process_at("127.0.0.1@tcp");
	const struct weft_process full_name = at_port("127.0.0.1", port, "tcp");
	struct node *server = NODE(NIDS(plain_name.nid), .port = port);

	(void)state;
	converse(INITIATOR(), server, full_name);
	node_stop(server, 0);
	server = NODE(NIDS(full_name.nid));
	converse(NODE(.port = port), server, plain_name);
	assert_int_equal(ping(NODE(.port = port), plain_name).rails[0].nid.value,
	                 plain_name.nid.value);
}

static void rails_with_ports_are_discovered_or_configured(void **state)
{
	struct node *server = NODE(NIDS(nid("127.0.0.1:0@tcp"), nid("127.0.0.1:0@tcp1")));
	const struct weft_peer peer = {
		.nids = {address_of(server, 0).nid, address_of(server, 1).nid}};
	struct node *clients[] = {INITIATOR(), NODE(.peers = &peer, .peer_count = 1,
	                                            .flags = WEFT_ENGINE_NO_DISCOVERY)};

	(void)state;
	for (uint32_t i = 0; i < COUNT_OF(clients); i++) {
		struct weft_node known = {.size = sizeof(known)};

		move(clients[i], server, address_of(server, 1));
		assert_int_equal(weft_peer_info(clients[i]->worker, address_of(server, 1), &known),
		                 0);
		assert_int_equal(known.rail_count, 2);
		assert_int_equal(known.rails[0].nid.value, peer.nids[0].value);
		assert_int_equal(known.rails[1].nid.value, peer.nids[1].value);
	}
}

/* Converse through a router. Each list has the NID on tcp, and then the one on tcp1. */
static void route_between(const char *const nodes[2], const char *const gateways[2])
{
	struct node *router =
		NODE(NIDS(nid(gateways[0]), nid(gateways[1])), .flags = WEFT_ENGINE_ROUTER);
	struct node *near = NODE(NIDS(nid(nodes[0])), ROUTES(route("tcp1", address_of(router, 0))));
	struct node *far = NODE(NIDS(nid(nodes[1])), ROUTES(route("tcp", address_of(router, 1))));

	converse(near, far, address_of(far, 0));
	converse(far, near, address_of(near, 0));
	converse(NODE(ROUTES(route("tcp1", address_of(router, 0)))), far, address_of(far, 0));
	assert_int_equal(ping(near, far->self).rails[0].nid.value, far->self.nid.value);
	assert_true(stats_of(router->worker).forwarded > 0);
}

static void a_router_joins_nodes_that_have_ports(void **state)
{
	static const char *const nids[] = {"127.0.0.1:0@tcp", "127.0.0.1:0@tcp1"};

	(void)state;
	route_between(nids, nids);
}

static void port_zero_cannot_be_dialled(void **state)
{
	const struct weft_process nowhere = process_at("127.0.0.1:0@tcp");
	struct work *work;

	(void)state;
	assert_int_equal(try_op(INITIATOR()->worker, true, op_to(nowhere, 1, NULL, 0), &work),
	                 -EINVAL);
	REFUSED(-EINVAL, "cannot be dialled", ROUTES(route("tcp1", nowhere)));
	REFUSED(-EINVAL, "cannot be dialled", .peers = &(struct weft_peer){.nids = {nowhere.nid}},
	        .peer_count = 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(servers_share_an_address_and_one_client_reaches_them_all),
		RIG_TEST(the_port_option_and_a_port_in_the_nid_reach_each_other),
		RIG_TEST(rails_with_ports_are_discovered_or_configured),
		RIG_TEST(a_router_joins_nodes_that_have_ports),
		RIG_TEST(port_zero_cannot_be_dialled),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
