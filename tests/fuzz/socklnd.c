/* The TCP link's greetings and frames, on simulated streams that either side may have dialled. */
#include "engine/link/socklnd/wire.h"
#include "engine/link/wire/incarnation.h"
#include "pmd/drivers.h"
#include "pmd/tcp/tcp.h"
#include "tests/fuzz/victim.h"

#define LANES 4U

struct lane {
	int fd;
	uint32_t greeting_left; /* of the victim's */
	uint32_t skip;          /* the rest of a payload */
	uint32_t have;
	uint8_t head[FRAME_HEADER_BYTES];
	struct lnet_ends ends;
};

static struct lane lanes[LANES];

static struct tcp_end end_of(uint32_t number)
{
	return (struct tcp_end){inet_address_of(world_nid(number)), net_driver_find(NET_TCP)->port};
}

static void open_target(void)
{
	stage_open(&sim_driver, "tcp");
	victim_open();
}

static void hang_up(struct lane *lane)
{
	if (lane->fd >= 0)
		(feed_one_in(2) ? tcp_abort : tcp_close)(lane->fd);
	*lane = (struct lane){.fd = -1};
}

static void say(const struct lane *lane, uint8_t *bytes, uint32_t length)
{
	struct iovec rest = {bytes, length};

	/* What a stalled victim does not take is left out, which is one more kind of damage. */
	for (uint32_t tries = 0; tries < 8 && rest.iov_len; tries++) {
		const ssize_t sent = tcp_send(lane->fd, &rest, 1);

		if (sent < 0)
			return;
		rest = (struct iovec){(uint8_t *)rest.iov_base + sent, rest.iov_len - (size_t)sent};
		if (rest.iov_len)
			world_step(NS_PER_US);
	}
}

/* ---- Greetings ---- */

static void greet(struct lane *lane, bool dialled)
{
	const uint64_t start = (1 + (uint64_t)feed_below(2)) << 16;
	struct link_hello hello = {.type = feed_one_in(16) ? HELLO_REJECT : HELLO_REQUEST,
	                           .source = {world_nid(PEER), WEFT_PID_LISTENER, 0},
	                           .target = victim->self.nid};
	uint8_t bytes[HANDSHAKE_MAX_BYTES];
	const uint32_t at = dialled ? ACCEPTOR_BYTES : 0;

	hello.incarnation = feed_one_in(2) ? incarnation_marked(WEFT_PID_LISTENER, start) : start;
	hello.terms.version = feed_one_in(8) ? SOCK_OLD_VERSION : SOCK_VERSION;

	const uint8_t type = (uint8_t)((SOCK_CONN_CONTROL + feed_below(4)) % 4);

	hello.link_id = feed_below(3);
	acceptor_encode(bytes, victim->self.nid);
	memcpy(bytes + at,
	       sock_encode_hello(&(struct sock_hello){.base = hello, .conn_type = type}).bytes,
	       HELLO_BYTES);
	lane->greeting_left = ACCEPTOR_BYTES - at + HELLO_BYTES;
	lane->ends = (struct lnet_ends){hello.source, victim->self, hello.incarnation, LNET_PIECE};
	say(lane, bytes, feed_damage(bytes, at + HELLO_BYTES, sizeof(bytes)));
}

static void open_lane(struct lane *lane, int listener)
{
	struct tcp_end caller;
	bool privileged;

	hang_up(lane);
	lane->fd = tcp_accept(listener, &caller);
	if (lane->fd >= 0) {
		greet(lane, false);
		return;
	}
	lane->fd = tcp_dial(NULL, end_of(PEER).address, 0, end_of(1), TCP_PREFER_PRIVILEGED,
	                    &privileged);
	greet(lane, true);
}

/* ---- Frames ---- */

static void send_frame(const struct lane *lane)
{
	static uint8_t bytes[FRAME_HEADER_BYTES + MOST_PAYLOAD + 64];
	uint32_t length = FRAME_BYTES;

	frame_encode(bytes, feed_one_in(8) ? FRAME_NOOP : FRAME_LNET, feed_below(3));
	bytes[FRAME_AT_REQUEST] = (uint8_t)feed_below(3);
	if (bytes[FRAME_AT_TYPE] == FRAME_LNET) {
		const struct lnet_header header = peer_draw_message(bytes + FRAME_HEADER_BYTES);

		lnet_store_addresses(bytes + FRAME_BYTES, lane->ends.peer, lane->ends.self);
		lnet_encode(bytes + FRAME_BYTES, &lane->ends, &header);
		length = FRAME_HEADER_BYTES + lnet_payload_length(&header);
	}
	say(lane, bytes, feed_damage(bytes, length, sizeof(bytes)));
}

static uint32_t receive(const struct lane *lane, void *to, uint32_t most)
{
	const ssize_t got = tcp_receive(lane->fd, &(struct iovec){to, most}, 1);

	return got > 0 ? (uint32_t)got : 0;
}

/* Whatever it was told, the victim's own frames stay whole. Returns whether anything came. */
static bool read_some(struct lane *lane)
{
	static uint8_t waste[MOST_PAYLOAD];
	uint32_t *const skipped = lane->greeting_left ? &lane->greeting_left : &lane->skip;
	const uint32_t wanted = lane->have < FRAME_BYTES ? FRAME_BYTES : FRAME_HEADER_BYTES;
	struct lnet_header header;
	uint32_t got;
	bool stray;

	if (*skipped) {
		got = receive(lane, waste, MIN_OF(*skipped, sizeof(waste)));
		*skipped -= got;
		return got;
	}
	got = receive(lane, lane->head + lane->have, wanted - lane->have);
	lane->have += got;
	if (lane->have == FRAME_BYTES && load_le32(lane->head) == FRAME_NOOP) {
		lane->have = 0;
	} else if (lane->have == FRAME_HEADER_BYTES) {
		assert_int_equal(load_le32(lane->head), FRAME_LNET);
		lane->have = 0;
		lane->skip = load_le32(lane->head + FRAME_BYTES + LNET_AT_PAYLOAD_LENGTH);
		if (!lnet_decode(lane->head + FRAME_BYTES, &lane->ends, &header, &stray))
			peer_heard(&header);
	}
	return got;
}

static void run(void)
{
	const int listener = tcp_listen(end_of(PEER), NULL);

	for (struct lane *lane = lanes; lane < lanes + LANES; lane++)
		*lane = (struct lane){.fd = -1};
	while (feed_has_more()) {
		const uint32_t choice = feed_below(16);
		struct lane *lane = &lanes[feed_one_in(4) ? feed_below(LANES) : 0];

		if (choice >= 12)
			victim_act();
		else if (lane->fd < 0 || choice == 11)
			open_lane(lane, listener);
		else
			send_frame(lane);
		if (choice % 2)
			stage_step();
		while (choice % 4 == 3 && lane->fd >= 0 && read_some(lane))
			continue;
	}
	stage_step();
	for (struct lane *lane = lanes; lane < lanes + LANES; lane++)
		hang_up(lane);
	tcp_close(listener);
	victim_recover();
}

const struct fuzz_target fuzz_target = {open_target, run, world_close};
