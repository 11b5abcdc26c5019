/*
 * A soak service: the block target on one end node, and a client on each. Every client has its own
 * extents of the export, and each read must return the data of the last successful write.
 */
#include <endian.h>

#include "block/target.h"
#include "tests/soak/soak.h"

#define TARGET       2U
#define EXTENTS      3U
#define EXTENT_BYTES 20000U
#define MOST_CLIENTS 16U /* in one run, counting restarts */
#define MOST_CALLS   1024U
#define ZEROS        0U

struct extent {
	struct client *client;
	uint32_t length;
	uint64_t offset;
	uint32_t tag;
	bool is_known; /* false after a failed write, whose effect is unknown */
	struct call *call;
};

struct client {
	struct node *node;
	struct weft_client *rpc;
	struct block_opened opened;
	uint64_t store_id;
	bool is_open;
	uint32_t calls_open;
	struct extent extents[EXTENTS];
};

struct call {
	struct extent *extent;
	struct weft_call_id id;
	struct span memory;
	enum block_command command;
	uint32_t tag; /* pattern tag of `memory`; CANARY after the callback */
	bool must_succeed;
	bool ended;
};

static struct {
	bool is_on;
	struct block_target *target;
	struct client *of_host[1 + HOSTS];
	struct client clients[MOST_CLIENTS];
	uint32_t client_count;
	struct call calls[MOST_CALLS];
	uint32_t call_count;
} blocks;

static const struct export_specs specs = {
	.count = 1,
	.items = {{.name = "ram",
                   .flags = WEFT_EXPORT_ALLOW_ANY | WEFT_EXPORT_INSECURE,
                   .ram_bytes = (uint64_t)MOST_CLIENTS * EXTENTS * EXTENT_BYTES}}};

/* ---- Calls ---- */

static bool holds_zeros(struct span span)
{
	return span.base[0] == 0 && memcmp(span.base, span.base + 1, span.length - 1) == 0;
}

static void take_opening(struct client *client)
{
	client->is_open = true;
	if (client->opened.store_id == client->store_id)
		return;
	client->store_id = client->opened.store_id;
	for (struct extent *extent = client->extents; extent < client->extents + EXTENTS;
	     extent++) {
		extent->tag = ZEROS;
		extent->is_known = true;
	}
}

static void take_success(const struct call *call, uint32_t length)
{
	struct extent *extent = call->extent;

	if (call->command == BLOCK_OPEN) {
		take_opening(extent->client);
	} else if (call->command != BLOCK_READ) {
		extent->tag = call->command == BLOCK_WRITE ? call->tag : ZEROS;
		extent->is_known = true;
	} else if (length != extent->length ||
	           (extent->is_known &&
	            !(extent->tag == ZEROS ? holds_zeros(call->memory)
	                                   : pattern_holds(call->memory, extent->tag, 0)))) {
		fail_msg("a block read did not bring what had been written");
	}
}

static void on_outcome(const struct weft_outcome *outcome, void *arg)
{
	struct call *call = arg;
	struct extent *extent = call->extent;
	const bool succeeded = !outcome->status && !outcome->result;

	assert_false(call->ended);
	call->ended = true;
	extent->call = NULL;
	extent->client->calls_open--;
	count_outcome(&soak.blocks, !succeeded);
	if (succeeded) {
		take_success(call, outcome->length);
	} else if (call->must_succeed || (!outcome->status && outcome->result != BLOCK_STALE)) {
		fail_msg("a block call failed with status %d, result %d", outcome->status,
		         outcome->result);
	} else {
		extent->client->is_open &= outcome->status != 0;
		if (call->command > BLOCK_READ && outcome->delivery != WEFT_NEVER_SENT)
			extent->is_known = false;
	}
	call->tag = CANARY;
	pattern_fill(call->memory, CANARY, 0);
}

static void start_call(struct extent *extent, enum block_command command, bool must_succeed)
{
	struct client *client = extent->client;
	struct call *call = &blocks.calls[blocks.call_count];
	const bool opens = command == BLOCK_OPEN;
	const struct {
		struct block_request head;
		char name[3];
	} request = {{.command = htole16((uint16_t)command),
	              .length = htole32(opens ? sizeof(request.name) : extent->length),
	              .offset = htole64(extent->offset),
	              .handle = client->opened.handle},
	             {'r', 'a', 'm'}};
	struct weft_call spec = {.size = sizeof(spec),
	                         .request = &request,
	                         .request_length =
	                                 sizeof(request.head) + (opens ? sizeof(request.name) : 0),
	                         .done = on_outcome,
	                         .arg = call};

	assert_in_range(blocks.call_count++, 0, MOST_CALLS - 1);
	*call = (struct call){.extent = extent,
	                      .memory = world_keep(memory_plain(extent->length, 0)),
	                      .command = command,
	                      .tag = blocks.call_count,
	                      .must_succeed = must_succeed};
	pattern_fill(call->memory, call->tag, 0);
	spec.flags = must_succeed || chance(70) ? WEFT_CALL_RETRY : 0;
	spec.timeout_ms = must_succeed                          ? 20000
	                  : should_inject(INJECT_DEADLINES, 10) ? 1 + below(5)
	                                                        : 0;
	if (command == BLOCK_WRITE) {
		spec.data = call->memory.base;
		spec.data_length = extent->length;
	} else if (command <= BLOCK_READ) {
		spec.reply = opens ? (void *)&client->opened : call->memory.base;
		spec.reply_length = opens ? sizeof(client->opened) : extent->length;
	}
	assert_int_equal(weft_call_start(client->rpc, &spec, &call->id), 0);
	extent->call = call;
	client->calls_open++;
}

static void act(void)
{
	static const enum block_command commands[] = {BLOCK_READ,  BLOCK_READ,  BLOCK_READ,
	                                              BLOCK_WRITE, BLOCK_WRITE, BLOCK_WRITE,
	                                              BLOCK_TRIM,  BLOCK_ZERO};
	struct client *client = blocks.of_host[1 + below(HOSTS)];
	struct extent *extent = client ? &client->extents[below(EXTENTS)] : NULL;

	if (!extent || !node_runs(client->node))
		return;
	if (extent->call && should_inject(INJECT_CANCELS, 15))
		assert_int_equal(weft_call_cancel(client->rpc, extent->call->id), 0);
	else if (!extent->call && client->is_open)
		start_call(extent, commands[below(ARRAY_SIZE(commands))], !soak.faults);
	else if (!client->calls_open)
		start_call(extent, BLOCK_OPEN, !soak.faults);
}

/* ---- Starting and stopping ---- */

static void open_blocks(void)
{
	memset(&blocks, 0, sizeof(blocks));
	blocks.is_on = chance(40);
}

static void take_turn(struct weft_worker *worker)
{
	block_target_turn(blocks.target, worker);
}

static void start_target(struct node *node)
{
	struct weft_error error;

	if (block_target_create(&specs, &blocks.target, &error) != 0 ||
	    block_target_attach(blocks.target, node->engine, &error) != 0)
		fail_msg("%s", error.text);
	node->after_poll = take_turn;
	node->standing_entries = node_stats(node).entries;
}

static void start_client(struct node *node)
{
	static const uint32_t lengths[EXTENTS] = {512, WEFT_RPC_EAGER_DATA, EXTENT_BYTES};
	const struct weft_client_opts opts = {.size = sizeof(opts),
	                                      .service = BLOCK_SERVICE,
	                                      .server.nid = layout_primary(TARGET),
	                                      .depth = EXTENTS,
	                                      .patience_ms = chance(50) ? 20 + below(200) : 0};
	struct client *client = &blocks.clients[blocks.client_count];

	client->node = node;
	for (uint32_t i = 0; i < EXTENTS; i++)
		client->extents[i] = (struct extent){
			.client = client,
			.length = lengths[i] - below(2),
			.offset = (uint64_t)(blocks.client_count * EXTENTS + i) * EXTENT_BYTES};
	assert_int_equal(weft_client_open(node_worker(node, below(node->config.opts.workers)),
	                                  &opts, &client->rpc),
	                 0);
	blocks.of_host[node - world.nodes] = client;
	blocks.client_count++;
}

static void start_node(struct node *node)
{
	if (!blocks.is_on || node > &world.nodes[HOSTS])
		return;
	if (node == &world.nodes[TARGET])
		start_target(node);
	if (blocks.client_count < MOST_CLIENTS)
		start_client(node);
}

static void prepare_stop(struct node *node, bool killed)
{
	(void)killed;
	if (blocks.is_on && node == &world.nodes[TARGET])
		block_target_drain(blocks.target, 0);
}

static void forget_node(struct node *node)
{
	const ptrdiff_t number = node - world.nodes;

	if (blocks.is_on && number == TARGET)
		block_target_destroy(blocks.target);
	if (number <= HOSTS && blocks.of_host[number]) {
		assert_int_equal(blocks.of_host[number]->calls_open, 0);
		blocks.of_host[number] = NULL;
	}
}

static void on_every_extent(struct client *client, enum block_command command)
{
	for (uint32_t i = 0; i < (command == BLOCK_OPEN ? 1 : EXTENTS); i++)
		start_call(&client->extents[i], command, true);
	UNTIL(!client->calls_open);
}

static void finish(void)
{
	for (uint32_t number = 1; number <= HOSTS; number++) {
		struct client *client = blocks.of_host[number];

		if (!client)
			continue;
		UNTIL(!client->calls_open);
		on_every_extent(client, BLOCK_OPEN);
		on_every_extent(client, BLOCK_READ);
		on_every_extent(client, BLOCK_WRITE);
		on_every_extent(client, BLOCK_READ);
		weft_client_close(client->rpc);
		blocks.of_host[number] = NULL;
	}
}

static void close_blocks(void)
{
	for (const struct call *call = blocks.calls; call < blocks.calls + blocks.call_count;
	     call++)
		assert_true(call->ended && pattern_holds(call->memory, call->tag, 0));
}

const struct soak_service block_service = {.open = open_blocks,
                                           .started = start_node,
                                           .stopping = prepare_stop,
                                           .stopped = forget_node,
                                           .act = act,
                                           .finish = finish,
                                           .close = close_blocks};
