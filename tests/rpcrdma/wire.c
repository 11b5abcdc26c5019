/* Headers that Linux 6.1's NFS client and server sent over Soft-RoCE, whole and damaged. */
#include <stdlib.h>

#include "engine/rpcrdma/wire.h"
#include "tests/fabric/random.h"
#include "tests/wire/frame.h"

#define ROUNDS 20000U /* for each header */

static const struct {
	const char *hex;
	uint32_t credits, type;
	/* the read chunk's position, and chunk lengths */
	uint32_t position, read, write, reply;
} captured[] = {
	/* NULL */
	{"1640f2f7000000010000008000000000000000000000000000000000", .credits = 128},
	/* WRITE */
	{"2440f2f700000001000000800000000000000001000000700000093d00004e212440f2f78f0d1000"
         "000000000000000000000000",
         .credits = 128, .position = 112, .read = 20001},
	/* READ, with a segment for padding, and its reply */
	{"2740f2f70000000100000080000000000000000000000001000000020000082200004e212740f2f7"
         "8f11d00000000ded000000040000000084853f2c0000000000000000",
         .credits = 128, .write = 20005},
	{"2740f2f70000000100000040000000000000000000000001000000020000082200004e212740f2f7"
         "8f11d00000000ded000000000000000084853f2c0000000000000000",
         .credits = 64, .write = 20001},
	/* READDIRPLUS, and its reply */
	{"2b40f2f700000001000000800000000000000000000000000000000100000003000008230000007c"
         "2b40f2f784a2f00000000540000100002b40f2f7f416c000000004a7000000042b40f2f784a2f07c",
         .credits = 128, .reply = 124 + 65536 + 4},
	{"2b40f2f700000001000000400000000100000000000000000000000100000003000008230000007c"
         "2b40f2f784a2f00000000540000002602b40f2f7f416c000000004a7000000002b40f2f784a2f07c",
         .credits = 64, .type = RDMA_NOMSG, .reply = 124 + 608},
};

static void assert_encodes_as(const struct rdma_header *header, const uint8_t *bytes,
                              uint32_t length)
{
	uint8_t again[INLINE_MAX_BYTES];

	assert_int_equal(header_bytes(header), length);
	header_encode(header, again);
	assert_memory_equal(again, bytes, length);
}

static void captured_headers_decode_and_encode_to_the_same_bytes(void **state)
{
	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(captured); i++) {
		const struct frame frame = frame_from_hex(captured[i].hex);
		struct rdma_header header = {0};

		assert_int_equal(header_decode(frame.bytes, frame.length + 40, &header),
		                 frame.length);
		assert_int_equal(header.credits, captured[i].credits);
		assert_int_equal(header.type, captured[i].type);
		assert_int_equal(header.reads[0].position, captured[i].position);
		assert_int_equal(header.reads[0].length, captured[i].read);
		assert_int_equal(header.writes[0].length, captured[i].write);
		assert_int_equal(header.reply.length, captured[i].reply);
		assert_false(header_sinks_overlap(&header));
		assert_encodes_as(&header, frame.bytes, frame.length);
	}
}

static void a_damaged_header_is_refused_or_means_what_it_says(void **state)
{
	struct sim_random random = {1};
	uint32_t accepted = 0;

	(void)state;
	for (uint32_t round = 0; round < ROUNDS * ARRAY_SIZE(captured); round++) {
		const struct frame good = frame_from_hex(captured[round / ROUNDS].hex);
		const uint32_t length = HEADER_FIXED_BYTES + sim_below(&random, 2 * good.length);
		/* Sized exactly, so that a sanitizer sees any read past its end. */
		uint8_t *bytes = malloc(length);
		struct rdma_header header;

		if (!bytes)
			abort();
		memcpy(bytes, good.bytes, length);
		for (uint32_t changes = sim_below(&random, 4); changes; changes--)
			bytes[sim_below(&random, length)] ^= (uint8_t)(1U << sim_below(&random, 8));

		const uint32_t used = header_decode(bytes, length, &header);

		assert_true(used <= length);
		if (used && header.type != RDMA_ERROR) {
			assert_encodes_as(&header, bytes, used);
			accepted++;
		}
		free(bytes);
	}
	assert_in_range(accepted, ROUNDS, 5 * ROUNDS);
}

static void private_data_is_what_linux_sends(void **state)
{
	const struct qp_private data = terms_encode((struct rdma_terms){4096, 4096, true});

	(void)state;
	assert_int_equal(data.length, 8);
	assert_memory_equal(data.bytes, "\xf6\xab\x0e\x18\1\1\3\3", 8);
	assert_true(terms_decode(&data).invalidation);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(captured_headers_decode_and_encode_to_the_same_bytes),
		cmocka_unit_test(a_damaged_header_is_refused_or_means_what_it_says),
		cmocka_unit_test(private_data_is_what_linux_sends),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
