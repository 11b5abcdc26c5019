/* Fuzzes the ping block decoder. The link fuzzers also push ping blocks to an engine. */

#include <stdlib.h>

#include "engine/net/ping_block.h"
#include "tests/fuzz/fuzz.h"

static void assert_reads_back(const struct ping *ping)
{
	uint8_t block[PING_OWN_MAXIMUM];
	struct ping again;

	assert_true(ping_decode(block, ping_encode(block, ping), (struct weft_nid){0}, &again));
	assert_int_equal(again.count, ping->count);
	assert_memory_equal(again.rails, ping->rails, ping->count * sizeof(*ping->rails));
	assert_int_equal(again.shm.nid.value, ping->shm.nid.value);
}

static void run(void)
{
	const struct weft_nid wanted = {feed_number(8)};
	struct weft_node node = {.size = sizeof(node)};
	uint8_t given[WEFT_PING_BYTES];
	const uint32_t length = feed_copy(given, sizeof(given));
	/* Allocate exactly `length` bytes, so that AddressSanitizer catches a read past the end. */
	uint8_t *block = memcpy(sim_allocate_raw(length), given, length);
	struct ping ping;
	const bool understood = ping_decode(block, length, wanted, &ping);

	assert_int_equal(weft_ping_read(block, length, &node), understood ? 0 : -EPROTO);
	if (understood) {
		assert_in_range(node.rail_count, 0, WEFT_MAX_RAILS);
		assert_reads_back(&ping);
	}
	free(block);
}

const struct fuzz_target fuzz_target = {.run = run};
