/* Fuzzes the TCP link's handshake and frames, on simulated streams that either side has dialled. */
#include "engine/link/socklnd/wire.h"
#include "engine/link/wire/incarnation.h"
#include "pmd/drivers.h"
#include "pmd/tcp/tcp.h"
#include "tests/fuzz/victim.h"

#define CONNS 4U

struct conn {
	int fd;
	bool awaits_request; /* the victim has dialled, and its acceptor request comes next */
	bool awaits_hello;
	bool hears_large; /* the victim's hello had version 4 */
	bool says_large;
	uint32_t skip; /* bytes of a payload still to skip */
	uint32_t have;
	uint8_t head[FRAME_LARGE_HEADER_BYTES];
	struct lnet_ends ends;
};

static struct conn conns[CONNS];

static struct tcp_end end_of(uint32_t number)
{
	return (struct tcp_end){nid_ip(world_nid(number)), net_driver_find(NET_TCP)->port};
}

static void open_target(void)
{
	fuzz_open_world(&sim_driver, "tcp");
	world.on_ipv6 = ON_IPV6;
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
	uint32_t length = dialled ? acceptor_encode(bytes, victim->self.nid) : 0;

	hello.incarnation = feed_one_in(2) ? incarnation_marked(WEFT_PID_LISTENER, start) : start;
	hello.terms.version = feed_one_in(8) ? SOCK_OLD_VERSION : SOCK_VERSION + feed_one_in(2);
	conn->says_large = hello.terms.version == SOCK_LARGE_VERSION;

	const uint8_t type = (uint8_t)((SOCK_CONN_CONTROL + feed_below(4)) % 4);

	hello.link_id = feed_below(3);
	if (feed_one_in(8))
		hello.target = nid_with_port(hello.target, end_of(1).port);

	const struct qp_private encoded =
		sock_encode_hello(&(struct sock_hello){.base = hello, .conn_type = type});

	length += sock_write_hello(bytes + length, &encoded);
	conn->awaits_request = !dialled;
	conn->awaits_hello = true;
	conn->ends = (struct lnet_ends){hello.source, victim->self, hello.incarnation, LNET_PIECE};
	say(conn, bytes, feed_damage(bytes, length, sizeof(bytes)));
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
	static uint8_t bytes[FRAME_LARGE_HEADER_BYTES + MOST_PAYLOAD + 64];
	uint32_t length = FRAME_BYTES;

	frame_encode(bytes, feed_one_in(8) ? FRAME_NOOP : FRAME_LNET, feed_below(3));
	bytes[FRAME_AT_REQUEST] = (uint8_t)feed_below(3);
	if (bytes[FRAME_AT_TYPE] == FRAME_LNET) {
		const bool large = conn->says_large || feed_one_in(8);
		const uint32_t at = large ? FRAME_LARGE_HEADER_BYTES : FRAME_HEADER_BYTES;
		const struct lnet_header header = peer_draw_message(bytes + at);
		const struct large_names usual =
			large_names_of(conn->ends.peer.nid, conn->ends.self.nid);

		if (large) {
			bytes[FRAME_AT_TYPE] = conn->says_large ? FRAME_LNET : FRAME_LNET_LARGE;
			frame_encode_large(bytes, &usual, &conn->ends, &header);
		} else {
			lnet_store_addresses(bytes + FRAME_BYTES, conn->ends.peer, conn->ends.self);
			lnet_encode(bytes + FRAME_BYTES, &conn->ends, &header);
		}
		length = at + lnet_payload_length(&header);
	}
	say(conn, bytes, feed_damage(bytes, length, sizeof(bytes)));
}

static uint32_t receive(const struct conn *conn, void *to, uint32_t most)
{
	const ssize_t got = tcp_receive(conn->fd, &(struct iovec){to, most}, 1);

	return got > 0 ? (uint32_t)got : 0;
}

/* The length of the victim's next request, hello or frame header, as far as that is known yet. */
static uint32_t head_bytes(const struct conn *conn)
{
	const uint32_t type = load_le32(conn->head);
	uint32_t whole;

	if (conn->awaits_request)
		(void)acceptor_decode(conn->head, conn->have, &whole, &(struct weft_nid){0});
	else if (conn->awaits_hello)
		(void)sock_measure_hello(conn->head, conn->have, &whole);
	else if (conn->have < FRAME_BYTES || type == FRAME_NOOP)
		whole = FRAME_BYTES;
	else
		whole = conn->hears_large || type == FRAME_LNET_LARGE ? FRAME_LARGE_HEADER_BYTES
		                                                      : FRAME_HEADER_BYTES;
	return whole;
}

static void take_frame(struct conn *conn)
{
	const struct large_names usual = large_names_of(conn->ends.self.nid, conn->ends.peer.nid);
	const uint8_t *classic = conn->head + conn->have - LNET_HEADER_BYTES;
	struct lnet_header header;
	bool stray;

	assert_in_range(load_le32(conn->head), FRAME_LNET, FRAME_LNET_LARGE);
	conn->skip = load_le32(classic + LNET_AT_PAYLOAD_LENGTH);
	if (conn->have == FRAME_HEADER_BYTES
	            ? !lnet_decode(classic, &conn->ends, &header, &stray)
	            : !frame_decode_large(conn->head, &usual, &conn->ends, &header, &stray))
		peer_heard(&header);
}

/*
 * Read the victim's frames, which must be well-formed whatever it received. Returns whether any
 * bytes came.
 */
static bool read_some(struct conn *conn)
{
	static uint8_t waste[MOST_PAYLOAD];
	uint32_t got;

	if (conn->skip) {
		got = receive(conn, waste, MIN_OF(conn->skip, sizeof(waste)));
		conn->skip -= got;
		return got;
	}
	got = receive(conn, conn->head + conn->have, head_bytes(conn) - conn->have);
	conn->have += got;
	if (conn->have < head_bytes(conn))
		return got;
	if (conn->awaits_request) {
		conn->awaits_request = false;
	} else if (conn->awaits_hello) {
		conn->awaits_hello = false;
		conn->hears_large = conn->have == HELLO_LARGE_BYTES;
	} else if (conn->have > FRAME_BYTES) {
		take_frame(conn);
	}
	conn->have = 0;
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
