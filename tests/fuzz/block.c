/* Fuzzes the block service with damaged requests and damaged RPC headers. */
#include "engine/rpc/wire.h"
#include "tests/fuzz/target.h"

#define MOST_DATA 70000U

static struct weft_worker *worker;
static uint8_t memory[MOST_DATA]; /* the data and reply buffer of every call */
static uint8_t session[SESSION_BYTES];
static uint64_t handles[2];
static struct weft_outcome outcome;
static uint32_t calls_open;

static void on_outcome(const struct weft_outcome *given, void *room)
{
	assert_true(given->length <= (uintptr_t)room);
	outcome = *given;
	calls_open--;
}

static void start(struct weft_client *client, struct weft_call call)
{
	call.size = sizeof(call);
	call.done = on_outcome;
	call.arg = (void *)(uintptr_t)call.reply_length;
	calls_open += weft_call_start(client, &call, NULL) == 0;
}

static struct weft_client *open_client(void)
{
	const struct weft_client_opts opts = {.size = sizeof(opts),
	                                      .service = BLOCK_SERVICE,
	                                      .server.nid = world_nid(TARGET),
	                                      .depth = 16};
	struct weft_client *client;

	assert_int_equal(weft_client_open(worker, &opts, &client), 0);
	return client;
}

static void call_well(struct weft_client *client, const void *request, uint32_t length, void *reply,
                      uint32_t room)
{
	start(client, (struct weft_call){.flags = WEFT_CALL_RETRY,
	                                 .request = request,
	                                 .request_length = length,
	                                 .reply = reply,
	                                 .reply_length = room,
	                                 .timeout_ms = 20000});
	FUZZ_UNTIL(!calls_open);
	assert_true(outcome.status == 0 && outcome.result == 0 && outcome.length == room);
}

static void open_target(void)
{
	target_open();
	worker = node_worker(&world.nodes[CLIENT], 0);
	struct weft_client *client = open_client();

	for (uint32_t i = 0; i < ARRAY_SIZE(handles); i++) {
		const struct {
			struct block_request head;
			char name;
		} request = {{.command = htole16(BLOCK_OPEN), .length = htole32(1)},
		             (char)('a' + i)};
		struct block_opened opened;

		call_well(client, &request, sizeof(request.head) + 1, &opened, sizeof(opened));
		handles[i] = opened.handle;
	}
	weft_client_close(client);
}

static struct weft_call draw_call(uint8_t bytes[WEFT_RPC_MAX_REQUEST])
{
	const uint16_t command = (uint16_t)(BLOCK_OPEN + feed_below(BLOCK_GET_WRITE_LOG));
	const uint32_t length = command == BLOCK_OPEN    ? 1
	                        : command <= BLOCK_WRITE ? feed_length(MOST_DATA)
	                                                 : feed_length(UINT32_MAX - 1);
	struct block_request request = {.command = htole16(command), .length = htole32(length)};
	struct weft_call call = {.request = bytes, .data = memory, .reply = memory};

	request.flags = htole16((uint16_t)feed_below(8));
	request.offset = htole64(target_draw_offset());
	request.handle = handles[feed_below(2)];
	memcpy(bytes, &request, sizeof(request));
	bytes[sizeof(request)] = 'a';
	call.request_length =
		feed_damage(bytes, sizeof(request) + (command == BLOCK_OPEN), WEFT_RPC_MAX_REQUEST);
	call.flags = feed_below(4);
	call.conflicts = feed_below(3);
	call.timeout_ms = feed_one_in(4) ? 1 + feed_below(4) : 0;
	call.data_length = feed_one_in(8)           ? feed_length(MOST_DATA)
	                   : command == BLOCK_WRITE ? length
	                                            : 0;
	call.reply_length = feed_one_in(4) ? feed_length(MOST_DATA) : MOST_DATA;
	return call;
}

/* Send a damaged RPC message directly with weft_put(), bypassing the RPC client. */
static void put_raw(void)
{
	static const uint32_t magics[] = {MAGIC_HELLO, MAGIC_CALL, MAGIC_PROBE, MAGIC_ABANDON};
	static uint8_t messages[32][LONGEST_REQUEST];
	static uint32_t turn;
	uint8_t *message = messages[turn++ % ARRAY_SIZE(messages)];
	const uint32_t magic = magics[feed_below(ARRAY_SIZE(magics))];
	const struct weft_call call = magic == MAGIC_CALL ? draw_call(message + HEAD_BYTES)
	                                                  : (struct weft_call){.reply_length = 64};
	const uint32_t data_length = magic == MAGIC_PROBE ? 8 * feed_below(8) : call.data_length;
	struct weft_op op = {.size = sizeof(op),
	                     .target.nid = world_nid(TARGET),
	                     .portal = WEFT_RPC_REQUEST_PORTAL,
	                     .match_bits = (uint64_t)feed_below(3) << 32 | BLOCK_SERVICE,
	                     .user_data = magic == MAGIC_HELLO ? 1 : 2 + feed_below(2),
	                     .addr = message};

	store_head(message, magic, call.request_length, data_length, call.reply_length);
	memcpy(message + HEAD_AT_SESSION, session, sizeof(session));
	op.length =
		feed_damage(message, data_offset(call.request_length) + eager_length(data_length),
	                    LONGEST_REQUEST);
	(void)weft_put(worker, &op, NULL);
}

/* Post an entry: match bits 1 receive a new session, and 2 serve all data and replies. */
static struct weft_entry_id post(uint64_t bits, void *at, uint32_t length)
{
	const struct weft_entry entry = {.size = sizeof(entry),
	                                 .flags = WEFT_ENTRY_PUT | WEFT_ENTRY_GET |
	                                          WEFT_ENTRY_REMOTE_OFFSET | WEFT_ENTRY_TRUNCATE,
	                                 .portal = WEFT_RPC_REPLY_PORTAL,
	                                 .match_bits = bits,
	                                 .addr = at,
	                                 .length = length};
	struct weft_entry_id id;

	assert_int_equal(weft_post(worker, &entry, &id), 0);
	return id;
}

static void run(void)
{
	const struct weft_entry_id entries[] = {post(1, session, sizeof(session)),
	                                        post(2, memory, sizeof(memory))};
	const struct block_request read = {
		.command = htole16(BLOCK_READ), .length = htole32(4096), .handle = handles[1]};
	static const uint8_t zeros[4096];
	struct weft_client *client = open_client();
	uint8_t request[WEFT_RPC_MAX_REQUEST];
	uint8_t first_page[sizeof(zeros)];

	memset(memory, 0xab, sizeof(memory));
	for (uint32_t i = 0; i < 32 && feed_has_more(); i++) {
		if (feed_one_in(2))
			put_raw();
		else
			start(client, draw_call(request));
		for (uint32_t steps = feed_below(4); steps; steps--)
			fuzz_step();
	}
	FUZZ_UNTIL(!calls_open);
	call_well(client, &read, sizeof(read), first_page, sizeof(first_page));
	assert_memory_equal(first_page, zeros, sizeof(zeros));
	weft_client_close(client);
	for (size_t i = 0; i < ARRAY_SIZE(entries); i++)
		assert_int_equal(weft_unlink(worker, entries[i]), 0);
	FUZZ_UNTIL(node_is_idle(&world.nodes[TARGET]) && node_is_idle(&world.nodes[CLIENT]));
}

const struct fuzz_target fuzz_target = {open_target, run, target_close};
