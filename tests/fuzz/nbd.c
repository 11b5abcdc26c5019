/*
 * An NBD client's options and requests, through the gateway's connection to a block target. The
 * input chooses which are damaged: those, or the target's replies.
 */
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/alarm.h"
#include "engine/rpc/wire.h"
#include "nbd/connection.h"
#include "nbd/wire.h"
#include "tests/fuzz/target.h"

#define MOST_DATA 70000U

static struct nbd_worker nbd_worker;
static struct nbd_export export = {.worker = &nbd_worker};
static struct options options = {
	.listen.path = "socket", .offer_count = 1, .offers = {{.name = "a", .export = &export}}};
static struct gateway gateway = {.options = &options, .lock = PTHREAD_MUTEX_INITIALIZER};
static int client_fd;
static bool damages_replies;

/* Damage a copy, since a read is sent from the export's own memory. Long replies get truncated. */
static void damage_reply(struct weft_op *reply)
{
	static uint8_t copies[WEFT_RPC_MAX_DEPTH][8192];
	static uint32_t turn;
	uint8_t *copy = copies[turn++ % ARRAY_SIZE(copies)];
	const uint32_t length = (uint32_t)MIN_OF(reply->length, sizeof(*copies));

	memcpy(copy, reply->addr, length);
	reply->length = feed_damage(copy, length, sizeof(*copies));
	/* Keep a new session's epoch. With a wrong one, the server would stay busy for ever. */
	if (length == SESSION_BYTES)
		memcpy(copy + SESSION_AT_EPOCH, (const uint8_t *)reply->addr + SESSION_AT_EPOCH,
		       sizeof(uint32_t));
	reply->addr = copy;
	/* Set a service result or an RPC status that is known, or just out of range. */
	if (feed_one_in(4))
		reply->user_data = feed_below(BLOCK_NO_WRITE_LOG + 3) - 1;
	else if (feed_one_in(4))
		reply->user_data = (uint64_t)feed_below(REPLY_NO_SERVICE + 2) << 32;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's --wrap */
__typeof__(weft_put) __real_weft_put, __wrap_weft_put;

int __wrap_weft_put(struct weft_worker *worker, const struct weft_op *given, struct weft_op_id *id)
{
	struct weft_op op = *given;

	if (damages_replies && op.portal == WEFT_RPC_REPLY_PORTAL && feed_one_in(2))
		damage_reply(&op);
	return __real_weft_put(worker, &op, id);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void open_target(void)
{
	target_open();
	list_init(&gateway.exports);
	nbd_worker = (struct nbd_worker){.gateway = &gateway};
	loop_init(&nbd_worker.loop);
	nbd_worker.loop.worker = node_worker(&world.nodes[CLIENT], 0);
	nbd_worker.loop.epoll_fd = epoll_create1(0);
}

static void close_target(void)
{
	target_close();
	close(nbd_worker.loop.epoll_fd);
}

/* Run the gateway for one iteration. Returns whether the connection has closed. */
static bool poll_gateway(void)
{
	struct epoll_event event;

	if (epoll_wait(nbd_worker.loop.epoll_fd, &event, 1, 0) == 1)
		connection_on_epoll(event.data.ptr, event.events);
	/* The pause before another OPEN is on the real clock, which hardly moves here. */
	export.volume.open_after_ms = 0;
	volume_tick(&export.volume, clock_ms());
	/* Wake the connection, as WEFT_EVENT_CAN_ALLOC would. */
	loop_wake_all(&nbd_worker.loop);
	loop_serve_ready(&nbd_worker.loop, &(const struct loop_hooks){.serve = connection_serve});
	return !nbd_worker.loop.client_count;
}

static uint8_t *put_text(uint8_t *at, const char *text)
{
	return put_bytes(put32(at, (uint32_t)strlen(text)), text, strlen(text));
}

static uint8_t *draw_option(uint8_t *start, uint32_t option)
{
	static const char *const queries[] = {NBD_ALLOCATION, "base:", "other"};
	uint8_t *at = start + NBD_OPTION_BYTES;
	const uint16_t count = (uint16_t)feed_below(4);

	if (option == NBD_OPT_EXPORT_NAME) {
		*at++ = 'a';
	} else if (option == NBD_OPT_INFO || option == NBD_OPT_GO) {
		at = put16(put_text(at, "a"), count);
		for (uint16_t i = 0; i < count; i++)
			at = put16(at, (uint16_t)feed_below(5));
	} else if (option >= NBD_OPT_LIST_META_CONTEXT) {
		at = put32(put_text(at, "a"), count);
		for (uint16_t i = 0; i < count; i++)
			at = put_text(at, queries[feed_below(ARRAY_SIZE(queries))]);
	}
	put32(put32(put64(start, NBD_OPTION_MAGIC), option),
	      (uint32_t)(at - start) - NBD_OPTION_BYTES);
	return at;
}

static uint8_t *draw_request(uint8_t *at)
{
	/* Of the replies to I/O, the gateway parses only extents. */
	const uint16_t command = damages_replies && feed_one_in(2)
	                                 ? NBD_CMD_BLOCK_STATUS
	                                 : (uint16_t)feed_below(NBD_CMD_BLOCK_STATUS + 2);
	const uint32_t length = feed_length(command == NBD_CMD_WRITE ? MOST_DATA : UINT32_MAX - 1);

	at = put16(put32(at, NBD_REQUEST_MAGIC), (uint16_t)(feed_one_in(2) ? feed_below(32) : 0));
	at = put64(put16(at, command), 1);
	at = put32(put64(at, target_draw_offset()), length);
	return at + (command == NBD_CMD_WRITE ? length : 0);
}

static void client_send(uint8_t *bytes, const uint8_t *end, uint32_t room)
{
	static uint8_t discarded[1 << 20];
	const uint32_t length = (uint32_t)(end - bytes);

	(void)!send(client_fd, bytes, damages_replies ? length : feed_damage(bytes, length, room),
	            MSG_NOSIGNAL);
	for (uint32_t turns = feed_below(4); turns; turns--) {
		poll_gateway();
		fuzz_step();
	}
	if (!feed_one_in(4))
		(void)!recv(client_fd, discarded, sizeof(discarded), 0);
}

/* Steer toward the options that BLOCK_STATUS needs, which random choice would rarely send. */
static uint32_t choose_option(uint32_t index)
{
	static const uint32_t to_extents[] = {NBD_OPT_STRUCTURED_REPLY, NBD_OPT_SET_META_CONTEXT};

	if (!damages_replies)
		return (NBD_OPT_GO + feed_below(12)) % 12;
	return index < ARRAY_SIZE(to_extents) && !feed_one_in(8) ? to_extents[index] : NBD_OPT_GO;
}

static void play_client(void)
{
	static uint8_t bytes[MOST_DATA + 256];
	bool transmits = false;
	int ends[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
	client_fd = ends[1];
	assert_int_equal(connection_open(&nbd_worker, ends[0], &(struct client){0}), 0);
	client_send(bytes, put32(bytes, NBD_FLAG_FIXED_NEWSTYLE ^ feed_below(4)), sizeof(bytes));
	for (uint32_t i = 0; i < 64 && feed_has_more() && nbd_worker.loop.client_count; i++) {
		const uint32_t option = transmits ? 0 : choose_option(i);

		client_send(bytes, transmits ? draw_request(bytes) : draw_option(bytes, option),
		            sizeof(bytes));
		transmits |= option == NBD_OPT_GO || option == NBD_OPT_EXPORT_NAME;
	}
	close(client_fd);
}

/* Each input gets a new volume, since damaged replies can make one fail permanently. */
static void run(void)
{
	struct volume *volume = &export.volume;
	const struct volume_opts opts = {.name = "a",
	                                 .target = world_nid(TARGET),
	                                 .hold_ms = 30000,
	                                 .op_timeout_ms = 1000,
	                                 .unflushed_bytes = 2 << 20};
	const bool may_lose = feed_one_in(2);
	struct weft_error error;

	damages_replies = may_lose;
	if (volume_start(volume, nbd_worker.loop.worker, &opts, &error) != 0)
		fail_msg("%s", error.text);
	/* This wait has no timeout: damaged replies can delay the OPEN until the input ends. */
	while (volume->opening && feed_has_more())
		world_step(5 * NS_PER_MS);
	play_client();
	damages_replies = false;
	FUZZ_UNTIL(poll_gateway() && volume->state != VOLUME_CLOSED);
	assert_true(volume->state == VOLUME_OPEN || may_lose);
	volume_stop(volume);
	FUZZ_UNTIL(volume->calls == 0 && !volume->opening);
	FUZZ_UNTIL(node_is_idle(&world.nodes[TARGET]) && node_is_idle(&world.nodes[CLIENT]));
	volume_free(volume);
	assert_int_equal(gateway.borrowed, 0);
}

const struct fuzz_target fuzz_target = {open_target, run, close_target};
