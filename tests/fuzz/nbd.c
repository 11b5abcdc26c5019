/* An NBD client's options and requests, through the gateway's connection to a block target. */
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "nbd/connection.h"
#include "nbd/wire.h"
#include "tests/fuzz/target.h"

#define MOST_DATA 70000U

static const struct options options = {.export_name = "a", .hold_ms = 30000};
static struct gateway gateway;
static int client_fd;

static void open_target(void)
{
	struct weft_error error;

	target_open();
	gateway = (struct gateway){.options = &options};
	loop_init(&gateway.loop);
	gateway.loop.worker = node_worker(&world.nodes[CLIENT], 0);
	gateway.loop.epoll_fd = epoll_create1(0);
	TAILQ_INIT(&gateway.connections);
	if (volume_start(&gateway.volume, gateway.loop.worker, world_nid(TARGET), "a", &error) != 0)
		fail_msg("%s", error.text);
	STAGE_UNTIL(gateway.volume.state == VOLUME_OPEN);
}

static void close_target(void)
{
	volume_stop(&gateway.volume);
	target_close();
	close(gateway.loop.epoll_fd);
}

/* Returns whether the connection has gone. */
static bool take_turn(void)
{
	struct epoll_event event;

	if (epoll_wait(gateway.loop.epoll_fd, &event, 1, 0) == 1)
		connection_notice(event.data.ptr, event.events);
	/* As after WEFT_EVENT_CAN_ALLOC. */
	if (gateway.clients)
		connection_wake(TAILQ_FIRST(&gateway.connections));
	loop_serve_ready(&gateway.loop, &(const struct loop_hooks){.serve = connection_serve});
	return !gateway.clients;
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
	const uint16_t command = (uint16_t)feed_below(NBD_CMD_BLOCK_STATUS + 2);
	const uint32_t length = feed_length(command == NBD_CMD_WRITE ? MOST_DATA : UINT32_MAX - 1);

	at = put16(put32(at, NBD_REQUEST_MAGIC), (uint16_t)(feed_one_in(2) ? feed_below(32) : 0));
	at = put64(put16(at, command), 1);
	at = put32(put64(at, target_draw_offset()), length);
	return at + (command == NBD_CMD_WRITE ? length : 0);
}

static void say(uint8_t *bytes, const uint8_t *end, uint32_t room)
{
	static uint8_t waste[1 << 20];

	(void)!send(client_fd, bytes, feed_damage(bytes, (uint32_t)(end - bytes), room),
	            MSG_NOSIGNAL);
	for (uint32_t turns = feed_below(4); turns; turns--) {
		take_turn();
		world_step(10 * NS_PER_US);
	}
	if (!feed_one_in(4))
		(void)!recv(client_fd, waste, sizeof(waste), 0);
}

static void run(void)
{
	static uint8_t bytes[MOST_DATA + 256];
	bool transmits = false;
	int ends[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
	client_fd = ends[1];
	assert_int_equal(connection_open(&gateway, ends[0]), 0);
	say(bytes, put32(bytes, NBD_FLAG_FIXED_NEWSTYLE ^ feed_below(4)), sizeof(bytes));
	for (uint32_t i = 0; i < 64 && feed_has_more() && gateway.clients; i++) {
		const uint32_t option = transmits ? 0 : (NBD_OPT_GO + feed_below(12)) % 12;

		say(bytes, transmits ? draw_request(bytes) : draw_option(bytes, option),
		    sizeof(bytes));
		transmits |= option == NBD_OPT_GO || option == NBD_OPT_EXPORT_NAME;
	}
	close(client_fd);
	STAGE_UNTIL(take_turn());
	STAGE_UNTIL(node_is_idle(&world.nodes[TARGET]) && node_is_idle(&world.nodes[CLIENT]));
	assert_int_equal(gateway.volume.state, VOLUME_OPEN);
	assert_int_equal(gateway.borrowed, 0);
}

const struct fuzz_target fuzz_target = {open_target, run, close_target};
