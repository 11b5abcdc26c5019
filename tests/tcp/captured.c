/*
 * weft in the place of either of two Lustre 2.17.0 nodes whose traffic was captured. 192.0.2.1@tcp
 * dialled 192.0.2.2@tcp; here they are 127.0.0.1 and 127.0.0.2.
 */
#include "groups.h"

static const char request[] = "0071ceac01000000020200c000000200";
/* CONTROL, BULK_IN and BULK_OUT, and the answer to each. */
static const char *const hellos[] = {
	"6369724503000000010200c000000200020200c0000002003930000000000000"
	"94f21f60788cf41800000000000000000100000000000000",
	"6369724503000000010200c000000200020200c0000002003930000000000000"
	"94f21f60788cf41800000000000000000200000000000000",
	"6369724503000000010200c000000200020200c0000002003930000000000000"
	"94f21f60788cf41800000000000000000300000000000000",
};
static const char *const answers[] = {
	"6369724503000000020200c000000200010200c0000002003930000000000000"
	"c44ab551788cf41800000000000000000100000000000000",
	"6369724503000000020200c000000200010200c0000002003930000000000000"
	"c44ab551788cf41800000000000000000300000000000000",
	"6369724503000000020200c000000200010200c0000002003930000000000000"
	"c44ab551788cf41800000000000000000200000000000000",
};
static const char ping[] =
	"c10000000000000000000000000000000000000000000000020200c000000200010200c000000200"
	"3930000039300000020000000000000082c2dd4d788cf4180d1c0000000000000000000000000080"
	"0000000000000000780f000000000000";
static const char ping_reply[] =
	"c10000000000000000000000000000000000000000000000010200c000000200020200c000000200"
	"3930000039300000030000003000000082c2dd4d788cf4180d1c0000000000000000000000000000"
	"00000000000000000000000000000000676e69701e00000039300000020000000000000000000900"
	"0200000000000000020200c000000200dec0aa1500000000";
static const char push[] =
	"c10000000000000000000000000000000000000000000000020200c000000200010200c000000200"
	"3930000039300000010000003000000082c2dd4d788cf418151c0000000000000000000000000080"
	"00000000000000000000000000000000676e69701e00000039300000020000000000000000000900"
	"0200000000000000010200c000000200dec0aa1500000000";
static const char push_ack[] =
	"c10000000000000000000000000000000000000000000000010200c000000200020200c000000200"
	"3930000039300000000000000000000082c2dd4d788cf418151c0000000000000000000000000080"
	"30000000000000000000000000000000";
/* From the listener: a PUT of 32 KiB that wants a zero-copy ACK, and that ACK. */
static const char bulk_header[] =
	"c10000000000000002000000000000000000000000000000010200c000000200020200c000000200"
	"39300000393000000100000000800000ffffffffffffffffffffffffffffffff160000000000999b"
	"00000000000000003400000000000000";
static const char zero_copy_ack[] = "c00000000000000000000000000000000200000000000000";

enum {
	AT_SEQUENCE = HEADER_BYTES + 24,
	BULK_PORTAL = 52,
	BULK_LENGTH = 32 * KIB,
};

#define BULK_BITS UINT64_C(0x9b99000000000016)

static struct bytes captured(const char *hex)
{
	struct bytes bytes = {0};

	for (; *hex; hex += 2)
		bytes.at[bytes.length++] = (uint8_t)strtoul((char[]){hex[0], hex[1], 0}, NULL, 16);
	for (uint32_t at = 0; at < bytes.length; at += 8)
		if (number_at(&bytes, at + 1, 7) == 0x00020000c00002)
			set_number(&bytes, at, 8, process_of(bytes.at[at]).nid.value);
	return bytes;
}

/*
 * Copy a field that differs from run to run, such as an incarnation, so that the rest can be
 * compared.
 */
static struct bytes borrow(struct bytes to, const struct bytes *from, uint32_t at, uint32_t length)
{
	memcpy(to.at + at, from->at + at, length);
	return to;
}

static void assert_same(struct bytes got, struct bytes expected)
{
	assert_int_equal(got.length, expected.length);
	assert_memory_equal(got.at, expected.at, got.length);
}

/*
 * The comparison skips the sender's incarnation, and the receiver's, where weft puts fields of its
 * own.
 */
static void assert_hello(struct bytes got, const char *expected)
{
	assert_int_not_equal(number_at(&got, AT_INCARNATION, 8), 0);
	assert_same(got, borrow(captured(expected), &got, AT_INCARNATION, 16));
}

static struct bytes expect_request(const struct wire *wire, const char *hex)
{
	struct bytes expected = captured(hex);
	const struct bytes got = wire_read(wire, expected.length);

	expected = borrow(expected, &got, AT_HANDLE, 16);
	assert_same(got, borrow(expected, &got, AT_SEQUENCE, 4));
	return got;
}

static struct wire *dial_as_captured(uint32_t type)
{
	struct wire *wire = wire_connect((struct mock){0});

	wire_write(wire, captured(request));
	wire_write(wire, captured(hellos[type]));
	assert_hello(wire_read(wire, HELLO_BYTES), answers[type]);
	return wire;
}

static void weft_listens_as_the_kernel_did(void **state)
{
	struct node *node = tcp_node(2, (struct weft_engine_opts){0});
	const struct wire *control = dial_as_captured(0);
	struct weft_node known = {.size = sizeof(known)};
	struct bytes reply;

	(void)state;
	/* weft pings whoever calls, at once. */
	assert_int_equal(mock_receive(control).bits, WEFT_PING_BITS);
	dial_as_captured(1);
	dial_as_captured(2);
	wire_write(control, captured(ping));
	reply = wire_read(control, captured(ping_reply).length);
	assert_same(reply, borrow(captured(ping_reply), &reply, AT_SEQUENCE, 4));
	wire_write(control, captured(push));
	assert_same(wire_read(control, HEADER_BYTES), captured(push_ack));
	assert_int_equal(weft_peer_info(node->worker, process_of(1), &known), 0);
	assert_int_equal(known.rail_count, 1);
	assert_int_equal(stats_of(node->worker).connections, 1);
}

static void weft_dials_as_the_kernel_did(void **state)
{
	const struct wire *listener = wire_listen((struct mock){.host = 2, .weft_host = 1});
	struct node *node = tcp_node(1, (struct weft_engine_opts){0});
	uint8_t *sink = plain(BULK_LENGTH);
	struct work *entry = post(node->worker, (struct weft_entry){.flags = WEFT_ENTRY_PUT,
	                                                            .portal = BULK_PORTAL,
	                                                            .match_bits = BULK_BITS,
	                                                            .addr = sink,
	                                                            .length = BULK_LENGTH});
	const struct wire *control;
	struct bytes asked;

	(void)state;
	put(node->worker, (struct weft_op){.target = process_of(2), .match_bits = 5});
	control = wire_accept(listener);
	assert_same(wire_read(control, REQUEST_BYTES), captured(request));
	assert_hello(wire_read(control, HELLO_BYTES), hellos[0]);
	wire_write(control, captured(answers[0]));
	for (uint32_t i = 0; i < 2 && dials_bulk_conns(control); i++) {
		const struct wire *bulk = mock_accept(listener);
		const uint32_t type = type_in_weft_hello(bulk) == BULK_IN ? 1 : 2;

		assert_hello(bulk->hello, hellos[type]);
		wire_write(bulk, captured(answers[type]));
	}
	asked = expect_request(control, ping);
	wire_write(control, borrow(captured(ping_reply), &asked, AT_HANDLE, 16));
	asked = expect_request(control, push);
	wire_write(control, borrow(captured(push_ack), &asked, AT_HANDLE, 16));
	mock_expect_put(control, 5, 0);
	assert_int_equal(stats_of(node->worker).dropped + stats_of(node->worker).timeouts, 0);

	wire_write(control, captured(bulk_header));
	wire_send(control, pattern_fill(plain(BULK_LENGTH), BULK_LENGTH, 1), BULK_LENGTH);
	assert_same(wire_read(control, NOOP_BYTES), captured(zero_copy_ack));
	AWAIT(entry->bytes == BULK_LENGTH);
	assert_true(pattern_holds(sink, BULK_LENGTH, 1));
}

/* The other tests rely on the mock, so check its bytes against the capture. */
static void the_mock_speaks_as_the_kernel_did(void **state)
{
	const struct mock mock = {.incarnation = UINT64_C(0x18f48c78601ff294)};
	const struct message get = {GET, WEFT_PING_BYTES, WEFT_PING_BITS,
	                            .handle = {UINT64_C(0x18f48c784dddc282), 0x1c0d}};

	(void)state;
	assert_same(request_of(mock), captured(request));
	assert_same(hello_of(mock, BULK_OUT), captured(hellos[2]));
	assert_same(header_of(mock, get), captured(ping));
	assert_same(header_of(mock, (struct message){NOOP, .cookie = 2}), captured(zero_copy_ack));
}

int test_captured(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(weft_listens_as_the_kernel_did),
		RIG_TEST(weft_dials_as_the_kernel_did),
		RIG_TEST(the_mock_speaks_as_the_kernel_did),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
