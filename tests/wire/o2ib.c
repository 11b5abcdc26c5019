/* o2iblnd's encoding against bytes that kernels sent, and against its documented layout. */
#include "engine/link/credit/credit.h"
#include "engine/link/wire/incarnation.h"
#include "tests/wire/frame.h"
#include "tests/wire/swap.h"

#define DIALLER              UINT64_C(0x00050000c0000201)
#define LISTENER             UINT64_C(0x00050000c0000202)
#define DIALLER_INCARNATION  UINT64_C(0x00066377e99a9caa)
#define LISTENER_INCARNATION UINT64_C(0x00066377e99647fb)

/* The capture has no rejection: this one is for a depth above 8. */
#define REJECTION "911be90b12000700fb4796e9776306000800010100100000"

static struct frame frame;
static struct codec receiver;
static struct link_message message;
static struct link_fragment fragments[LINK_MAX_FRAGMENTS];

static void load(enum frame_name name)
{
	frame = frame_captured(name);
	receiver = frame_receiver(&frame);
}

static const char *decode(void)
{
	return codec_decode(&receiver, frame.bytes, frame.length, &message, fragments);
}

static void load_and_decode(enum frame_name name, enum link_type type)
{
	load(name);
	assert_null(decode());
	assert_int_equal(message.type, type);
}

static void assert_encodes_as(const struct frame *expected)
{
	const struct codec sender = frame_sender(expected);
	uint8_t bytes[O2IB_MAX_MESSAGE];

	memset(bytes, 0xa5, sizeof(bytes));
	codec_encode(&sender, bytes, &message);
	assert_int_equal(codec_size(&sender, &message), expected->length);
	assert_memory_equal(bytes, expected->bytes, expected->length);
	assert_int_equal(bytes[expected->length], 0xa5);
}

static void assert_survives_either_byte_order(const struct frame original)
{
	frame = original;
	receiver = frame_receiver(&original);
	assert_null(decode());
	assert_encodes_as(&original);
	swap_o2ib(frame.bytes);
	assert_null(decode());
	assert_encodes_as(&original);
}

static void captured_messages_encode_to_the_same_bytes(void **state)
{
	(void)state;
	for (enum frame_name name = FIRST_MESSAGE; name < FRAMES; name++)
		assert_survives_either_byte_order(frame_captured(name));
}

/* The capture has no PUT_NAK and no NOOP, so they are made from a PUT_DONE. */
static void a_put_nak_and_a_noop_have_their_documented_form(void **state)
{
	struct frame made = frame_captured(FRAME_PUT_DONE);

	(void)state;
	made.bytes[6] = 0xd3;
	store_le32(made.bytes + 56, (uint32_t)-12);
	assert_survives_either_byte_order(made);
	assert_true(message.type == LINK_PUT_NAK && message.status == -12);
	made.bytes[6] = 0xd0;
	made.bytes[7] = 200;
	made.length = made.bytes[8] = 48;
	assert_survives_either_byte_order(made);
	assert_true(message.type == LINK_NOOP && message.credits == 200);
}

static void captured_messages_mean_what_their_senders_meant(void **state)
{
	const struct lnet_header *header = &message.header;

	(void)state;
	load_and_decode(FRAME_GET, LINK_IMMEDIATE);
	assert_true(header->type == LNET_GET && header->length == 3960 && header->portal == 0);
	assert_true(header->match_bits == UINT64_C(1) << 63 && header->handle == 0x1c0d);
	load_and_decode(FRAME_REPLY, LINK_IMMEDIATE);
	assert_true(header->type == LNET_REPLY && header->length == 48 && header->handle == 0x1c0d);
	assert_memory_equal(message.payload, "gnip", 4);
	load_and_decode(FRAME_ACK, LINK_IMMEDIATE);
	assert_true(header->type == LNET_ACK && header->length == 48 && header->handle == 0x1c15);
	load_and_decode(FRAME_PUT_REQ, LINK_PUT_REQ);
	assert_true(header->type == LNET_PUT && header->length == 32768 && header->portal == 52);
	assert_true(header->handle == LNET_NO_HANDLE && message.cookie == 12 &&
	            message.credits == 1);
	load_and_decode(FRAME_PUT_ACK, LINK_PUT_ACK);
	assert_true(message.cookie == 12 && message.sink_cookie == 40);
	assert_true(message.window.key == 0x2225 && message.window.count == 1);
	assert_true(fragments[0].addr == UINT64_C(0xff3e06605685f000) &&
	            fragments[0].length == 32768);
	load_and_decode(FRAME_PUT_DONE, LINK_PUT_DONE);
	assert_true(message.cookie == 40 && message.status == 32768);
	load_and_decode(FRAME_GET_REQ, LINK_GET_REQ);
	assert_true(header->length == 32768 && header->portal == 52 && message.cookie == 11);
	assert_true(message.window.key == 0xc6b && message.window.length == 32768);
	load_and_decode(FRAME_GET_DONE, LINK_GET_DONE);
	assert_true(message.cookie == 11 && message.status == 32768);
}

static struct link_hello assert_hello_survives_padding_and_either_order(const struct frame original)
{
	struct qp_private data = frame_private(&original);
	struct link_hello hello;

	for (uint32_t round = 0; round < 3; round++) {
		struct qp_private encoded;

		assert_true(o2ib_decode_hello(&data, &hello));
		encoded = o2ib_encode_hello(&hello);
		assert_int_equal(encoded.length, original.length);
		assert_memory_equal(encoded.bytes, original.bytes, original.length);
		if (round == 0)
			data.length = QP_PRIVATE_MAX;
		else
			swap_o2ib(data.bytes);
	}
	assert_true(hello.terms.version == 0x12 && hello.terms.depth == 8);
	assert_true(hello.terms.fragments == 257 && hello.max_message == 4096);
	return hello;
}

static void the_handshake_is_a_kernels(void **state)
{
	const struct link_end listener = {.self = {{LISTENER}, WEFT_PID_LISTENER, 0},
	                                  .incarnation = LISTENER_INCARNATION,
	                                  .best = {O2IB_VERSION, 8, LINK_MAX_FRAGMENTS},
	                                  .oldest_version = O2IB_OLD_VERSION,
	                                  .max_message = O2IB_MAX_MESSAGE,
	                                  .ops = &o2ib_link_ops};
	const struct link_hello request =
		assert_hello_survives_padding_and_either_order(frame_captured(FRAME_CONNREQ));
	const struct link_hello acceptance =
		assert_hello_survives_padding_and_either_order(frame_captured(FRAME_CONNACK));
	struct link_hello ours = hello_answer(&listener, &request, LINK_ACCEPTED);

	(void)state;
	assert_true(request.source.nid.value == DIALLER && request.source.pid == WEFT_PID_LISTENER);
	assert_true(request.incarnation == DIALLER_INCARNATION && !hello_is_from_weft(&request));
	assert_int_equal(hello_check_request(&listener, &request), LINK_ACCEPTED);
	assert_true(hello_check_acceptance(listener.ops, &request, &acceptance));
	assert_memory_equal(o2ib_encode_hello(&ours).bytes, frame_captured(FRAME_CONNACK).bytes,
	                    56);

	frame = frame_from_hex(REJECTION);
	assert_int_equal(assert_hello_survives_padding_and_either_order(frame).reason,
	                 REJECT_DEPTH);
	ours = hello_answer(&listener, &request, REJECT_DEPTH);
	assert_memory_equal(o2ib_encode_hello(&ours).bytes, frame.bytes, frame.length);
}

static void an_incarnation_carries_an_initiators_pid(void **state)
{
	static const uint32_t pids[] = {WEFT_PID_LISTENER, WEFT_PID_INITIATOR, 0x8fffffffU};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(pids); i++) {
		struct link_hello hello = {.type = HELLO_REQUEST,
		                           .incarnation = incarnation_marked(pids[i], UINT64_MAX)};
		const struct qp_private data = o2ib_encode_hello(&hello);

		assert_true(o2ib_decode_hello(&data, &hello) && hello_is_from_weft(&hello));
		assert_int_equal(hello.source.pid, pids[i]);
	}
}

static void a_checksum_is_verified_with_signed_or_unsigned_bytes(void **state)
{
	/* These sums were computed without the library. */
	static const uint32_t sums[] = {0xd1542605U, 0xaa5316faU};

	(void)state;
	load(FRAME_PUT_DONE);
	o2ib_add_checksum(frame.bytes, frame.length);
	assert_int_equal(load_le32(frame.bytes + 12), sums[0]);
	for (size_t i = 0; i < ARRAY_SIZE(sums); i++) {
		store_le32(frame.bytes + 12, sums[i]);
		assert_null(decode());
		for (uint32_t at = 0; at < frame.length; at++) {
			frame.bytes[at] ^= 4;
			assert_non_null(decode());
			frame.bytes[at] ^= 4;
		}
	}
}

static void each_fault_is_named(void **state)
{
	static const struct {
		enum frame_name name;
		uint32_t at;
		uint32_t word;
		const char *named;
	} faults[] = {
		{FRAME_PUT, 0, 0x0be91b92, "magic"},
		{FRAME_PUT, 4, 0xd10011, "version"},
		{FRAME_PUT, 4, 0xd80012, "unknown type"},
		{FRAME_PUT, 4, 0xc00012, "unknown type"},
		{FRAME_PUT, 8, 169, "more bytes than came"},
		{FRAME_PUT, 12, 1, "checksum"},
		{FRAME_PUT, 16, 0, "another connection"},
		{FRAME_PUT, 28, 0, "another connection"},
		{FRAME_PUT, 32, 0, "another connection"},
		{FRAME_PUT, 44, 0, "another connection"},
		{FRAME_PUT, 48, 0xc0000203, "another node"},
		{FRAME_GET_REQ, 52, 0x20000, "another node"},
		{FRAME_PUT, 72, 4, "wrong type"},
		{FRAME_PUT, 72, 0x101, "wrong type"},
		{FRAME_PUT_REQ, 72, LNET_GET, "payload with"},
		{FRAME_GET_REQ, 72, LNET_PUT, "wrong type"},
		{FRAME_PUT, 72, LNET_ACK, "payload with"},
		{FRAME_GET_REQ, 76, 1, "payload with"},
		{FRAME_PUT, 76, 49, "less payload"},
		{FRAME_PUT_REQ, 76, WEFT_MAX_MESSAGE + 1, "1 MiB"},
		{FRAME_PUT_ACK, 68, 0, "fragments"},
		{FRAME_PUT_ACK, 68, 258, "fragments"},
		{FRAME_PUT_ACK, 68, 2, "too short"},
		{FRAME_GET_REQ, 132, 0x80000001, "fragments"},
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(faults); i++) {
		const char *fault;

		load(faults[i].name);
		store_le32(frame.bytes + faults[i].at, faults[i].word);
		fault = decode();
		if (!fault || !strstr(fault, faults[i].named))
			fail_msg("fault %zu gave: %s", i, fault ? fault : "nothing");
	}
}

static void a_message_may_arrive_padded_but_not_cut(void **state)
{
	(void)state;
	for (enum frame_name name = FIRST_MESSAGE; name < FRAMES; name++) {
		const struct frame whole = frame_captured(name);

		load(name);
		frame.length += 3;
		assert_null(decode());
		assert_encodes_as(&whole);
		for (frame.length = 0; frame.length < whole.length; frame.length++) {
			store_le32(frame.bytes + 8, frame.length);
			assert_non_null(decode());
		}
	}
}

int main(void)
{
	const struct CMUnitTest o2ib[] = {
		cmocka_unit_test(captured_messages_encode_to_the_same_bytes),
		cmocka_unit_test(a_put_nak_and_a_noop_have_their_documented_form),
		cmocka_unit_test(captured_messages_mean_what_their_senders_meant),
		cmocka_unit_test(the_handshake_is_a_kernels),
		cmocka_unit_test(an_incarnation_carries_an_initiators_pid),
		cmocka_unit_test(a_checksum_is_verified_with_signed_or_unsigned_bytes),
		cmocka_unit_test(each_fault_is_named),
		cmocka_unit_test(a_message_may_arrive_padded_but_not_cut),
	};

	return cmocka_run_group_tests(o2ib, NULL, NULL);
}
