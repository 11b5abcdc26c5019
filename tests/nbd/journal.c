/* Checks the gateway's journal, and the replay that is built from it, against a plain array. */
#include <string.h>

#include "block/protocol.h"
#include "nbd/journal.h"
#include "tests/unit/unit.h"

#define JOURNAL_BYTES (128U << 10)
#define DISK_BYTES    30000U

static uint8_t expected[DISK_BYTES];
static uint64_t newest[DISK_BYTES]; /* the journal's `end` after each byte's last change */

static void append(struct journal *journal, struct random *random)
{
	static uint8_t data[DISK_BYTES];
	const uint32_t offset = random_below(random, DISK_BYTES);
	const uint32_t length = 1 + random_below(random, (DISK_BYTES - offset + 2) / 3);
	const bool writes = random_below(random, 4) > 0;

	if (!journal_reserve(journal, writes ? length : 0)) {
		assert_true(journal_is_half_full(journal));
		return;
	}
	for (uint32_t i = 0; i < length; i++)
		data[i] = expected[offset + i] = writes ? (uint8_t)random_next(random) : 0;
	journal_unreserve(journal, writes ? length : 0);
	journal_append(journal, (struct change){.data = writes ? data : NULL,
	                                        .offset = offset,
	                                        .length = length,
	                                        .command = writes ? BLOCK_WRITE : BLOCK_ZERO});
	for (uint32_t i = 0; i < length; i++)
		newest[offset + i] = journal->end;
}

static void assert_replay_is_the_unflushed_bytes(const struct journal *journal,
                                                 struct random *random)
{
	static bool is_covered[DISK_BYTES];
	struct block_range overwritten[3];
	struct replay replay;

	for (size_t i = 0; i < 3; i++) {
		overwritten[i].start = random_below(random, DISK_BYTES);
		overwritten[i].end = overwritten[i].start + random_below(random, DISK_BYTES / 8);
	}
	memset(is_covered, 0, sizeof(is_covered));
	assert_int_equal(replay_build(&replay, journal, overwritten, 3), 0);
	for (const struct change *part = replay.parts; part < replay.parts + replay.count; part++) {
		for (uint64_t i = 0, at = part->offset; i < part->length; i++, at++) {
			assert_true(!is_covered[at] &&
			            expected[at] == (part->data ? part->data[i] : 0));
			assert_int_equal(part->command, part->data ? BLOCK_WRITE : BLOCK_ZERO);
			is_covered[at] = true;
		}
	}
	for (uint32_t at = 0; at < DISK_BYTES; at++) {
		bool is_due = newest[at] > journal->first;

		for (size_t i = 0; i < 3; i++)
			is_due &= at < overwritten[i].start || at >= overwritten[i].end;
		assert_true(is_covered[at] == is_due);
	}
	replay_free(&replay);
}

static void the_replay_has_the_newest_change_to_each_unflushed_byte(void **state)
{
	struct random random = random_start(1);
	struct journal journal;
	uint64_t flushed = 0;

	(void)state;
	assert_int_equal(journal_init(&journal, JOURNAL_BYTES), 0);
	for (uint32_t round = 0; round < 200; round++) {
		/* Model a flush that completes one round after it was sent. */
		const uint64_t sent = journal.end;

		for (uint32_t count = random_below(&random, 40); count > 0; count--)
			append(&journal, &random);
		assert_in_range(journal.bytes, 0, JOURNAL_BYTES);
		assert_replay_is_the_unflushed_bytes(&journal, &random);
		journal_trim(&journal, round % 16 == 0 ? journal.end : flushed);
		flushed = sent;
	}
	assert_true(journal.first > 10 * journal.max_changes);
	journal_fini(&journal);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_replay_has_the_newest_change_to_each_unflushed_byte),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
