/* Fuzzes the TCP link's handshake and frames, on simulated streams that either side has dialled. */
#include "engine/link/socklnd/wire.h"
#include "engine/link/wire/incarnation.h"
#include "pmd/drivers.h"
#include "pmd/tcp/tcp.h"
#include "tests/fuzz/victim.h"

#define CONNS 4U

struct conn {
	int fd;
	uint32_t handshake_left; /* bytes of the victim's handshake still to read */
	uint32_t skip;           /* bytes of a payload still to skip */
	uint32_t have;
	uint8_t head[FRAME_HEADER_BYTES];
	struct lnet_ends ends;
};

static struct conn conns[CONNS];

static struct tcp_end end_of(uint32_t number)
{
	return (struct tcp_end){inet_address_of(world_nid(number)), net_driver_find(NET_TCP)->port};
}

static void open_target(void)
{
	fuzz_open_world(&sim_driver, "tcp");
	victim_open();
}

static void hang_up(struct conn *conn)
{
	if (conn->fd >= 0)
		(feed_one_in(2) ? tcp_abort : tcp_close)(conn->fd);
	*conn = (struct conn){.fd = -1};
}

static void say(const struct conn *conn, uint8_t *bytes, uint32_t length)
{
	struct iovec rest = {bytes, length};

	/*
	 * Bytes that a stalled victim does not read are dropped, which is one more kind of damage.
	 */
	for (uint32_t tries = 0; tries < 8 && rest.iov_len; tries++) {
		const ssize_t sent = tcp_send(conn->fd, &rest, 1);

		if (sent < 0)
			return;
		rest = (struct iovec){(uint8_t *)rest.iov_base + sent, rest.iov_len - (size_t)sent};
		if (rest.iov_len)
			world_step(NS_PER_US);
	}
}

/* ---- Handshakes ---- */

static void send_handshake(struct conn *conn, bool dialled)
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
	conn->handshake_left = ACCEPTOR_BYTES - at + HELLO_BYTES;
	conn->ends = (struct lnet_ends){hello.source, victim->self, hello.incarnation, LNET_PIECE};
	say(conn, bytes, feed_damage(bytes, at + HELLO_BYTES, sizeof(bytes)));
}

static void open_conn(struct conn *conn, int listener)
{
	struct tcp_end caller;
	bool privileged;

	hang_up(conn);
	conn->fd = tcp_accept(listener, &caller);
	if (conn->fd >= 0) {
		send_handshake(conn, false);
		return;
	}
	conn->fd = tcp_dial(NULL, end_of(PEER).address, 0, end_of(1), TCP_PREFER_PRIVILEGED,
	                    &privileged);
	send_handshake(conn, true);
}

/* ---- Frames ---- */

static void send_frame(const struct conn *conn)
{
	static uint8_t bytes[FRAME_HEADER_BYTES + MOST_PAYLOAD + 64];
	uint32_t length = FRAME_BYTES;

	frame_encode(bytes, feed_one_in(8) ? FRAME_NOOP : FRAME_LNET, feed_below(3));
	bytes[FRAME_AT_REQUEST] = (uint8_t)feed_below(3);
	if (bytes[FRAME_AT_TYPE] == FRAME_LNET) {
		const struct lnet_header header = peer_draw_message(bytes + FRAME_HEADER_BYTES);

		lnet_store_addresses(bytes + FRAME_BYTES, conn->ends.peer, conn->ends.self);
		lnet_encode(bytes + FRAME_BYTES, &conn->ends, &header);
		length = FRAME_HEADER_BYTES + lnet_payload_length(&header);
	}
	say(conn, bytes, feed_damage(bytes, length, sizeof(bytes)));
}

static uint32_t receive(const struct conn *conn, void *to, uint32_t most)
{
	const ssize_t got = tcp_receive(conn->fd, &(struct iovec){to, most}, 1);

	return got > 0 ? (uint32_t)got : 0;
}

/*
 * Read the victim's frames, which must be well-formed whatever it received. Returns whether any
 * bytes came.
 */
static bool read_some(struct conn *conn)
{
	static uint8_t waste[MOST_PAYLOAD];
	uint32_t *const skipped = conn->handshake_left ? &conn->handshake_left : &conn->skip;
	const uint32_t wanted = conn->have < FRAME_BYTES ? FRAME_BYTES : FRAME_HEADER_BYTES;
	struct lnet_header header;
	uint32_t got;
	bool stray;

	if (*skipped) {
		got = receive(conn, waste, MIN_OF(*skipped, sizeof(waste)));
		*skipped -= got;
		return got;
	}
	got = receive(conn, conn->head + conn->have, wanted - conn->have);
	conn->have += got;
	if (conn->have == FRAME_BYTES && load_le32(conn->head) == FRAME_NOOP) {
		conn->have = 0;
	} else if (conn->have == FRAME_HEADER_BYTES) {
		assert_int_equal(load_le32(conn->head), FRAME_LNET);
		conn->have = 0;
		conn->skip = load_le32(conn->head + FRAME_BYTES + LNET_AT_PAYLOAD_LENGTH);
		if (!lnet_decode(conn->head + FRAME_BYTES, &conn->ends, &header, &stray))
			peer_heard(&header);
	}
	return got;
}

static void run(void)
{
	struct tcp_end at = end_of(PEER);
	const int listener = tcp_listen(&at, NULL);

	for (struct conn *conn = conns; conn < conns + CONNS; conn++)
		*conn = (struct conn){.fd = -1};
	while (feed_has_more()) {
		const uint32_t choice = feed_below(16);
		struct conn *conn = &conns[feed_one_in(4) ? feed_below(CONNS) : 0];

		if (choice >= 12)
			victim_act();
		else if (conn->fd < 0 || choice == 11)
			open_conn(conn, listener);
		else
			send_frame(conn);
		if (choice % 2)
			fuzz_step();
		while (choice % 4 == 3 && conn->fd >= 0 && read_some(conn))
			continue;
	}
	fuzz_step();
	for (struct conn *conn = conns; conn < conns + CONNS; conn++)
		hang_up(conn);
	tcp_close(listener);
	victim_recover();
}

const struct fuzz_target fuzz_target = {open_target, run, world_close};
