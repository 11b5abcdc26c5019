/*
 * Checks the data of transfers for every kind of memory, contiguous and scattered, at the lengths
 * where the protocol changes.
 */
#include <stdio.h>

#include "support/buffers.h"
#include "support/routes.h"

/* An extra memory kind: half of the fragments are in a region, and the rest in heap memory. */
#define MIXED  MEMORY_KINDS
#define KINDS  (MEMORY_KINDS + 1)
#define BLOCKS 2U

static const uint32_t lengths[] = {0,    1,     7,     8,     16,      17,   28,     29,
                                   1023, 1024,  1025,  4095,  4096,    4097, 4351,   4352,
                                   4353, 65535, 65536, 65537, MIB - 1, MIB,  MIB + 1};

struct side {
	uint8_t *blocks[BLOCKS];
	uint32_t block_length;
	struct iovec iov[WEFT_MAX_IOV];
	uint32_t count;
};

static struct side *side_new(struct node *node, uint32_t kind)
{
	struct side *side = rig_keep(calloc(1, sizeof(*side)), free);

	side->block_length = kind == POOL ? MIB : MIB + 64;
	for (uint32_t i = 0; i < BLOCKS; i++)
		side->blocks[i] = memory_of(node,
		                            kind != MIXED ? kind
		                            : i           ? PLAIN
		                                          : REGION,
		                            side->block_length);
	return side;
}

/*
 * Append @p count fragments from one block, at descending, unaligned addresses with gaps between
 * them.
 */
static void cut(struct side *side, uint32_t block, uint32_t length, uint32_t count)
{
	uint8_t *end = side->blocks[block] + side->block_length;

	for (; count; count--) {
		const uint32_t share = random_below(5) ? random_below(2 * (length / count) + 2) : 0;
		const uint32_t bytes = count == 1 || share > length ? length : share;

		end -= bytes + 2 + random_below(5);
		side->iov[side->count++] = (struct iovec){end, bytes};
		length -= bytes;
	}
}

static bool fills_block(const struct side *side)
{
	return side->count == 1 && side->iov[0].iov_len + 8 > side->block_length;
}

static void lay_out(struct side *side, uint32_t length, uint32_t count)
{
	side->count = 0;
	if (count == 1 && length + 8 <= side->block_length) {
		cut(side, 0, length, 1);
	} else if (count == 1 && length <= side->block_length) {
		side->iov[side->count++] = (struct iovec){side->blocks[0], length};
	} else {
		cut(side, 0, length / 2, (count + 1) / 2);
		cut(side, 1, length - length / 2, count > 1 ? count / 2 : 1);
	}
}

static void scatter(const struct side *side, const uint8_t *bytes)
{
	for (const struct iovec *iov = side->iov; iov < side->iov + side->count; iov++) {
		uint8_t *base = iov->iov_base;

		memcpy(base, bytes, iov->iov_len);
		bytes += iov->iov_len;
		if (!fills_block(side))
			base[-1] = base[iov->iov_len] = CANARY;
	}
}

static bool holds(const struct side *side, const uint8_t *bytes)
{
	for (const struct iovec *iov = side->iov; iov < side->iov + side->count; iov++) {
		const uint8_t *base = iov->iov_base;

		if (memcmp(base, bytes, iov->iov_len) != 0 ||
		    (!fills_block(side) && (base[-1] != CANARY || base[iov->iov_len] != CANARY)))
			return false;
		bytes += iov->iov_len;
	}
	return true;
}

/*
 * The memory fields of an operation or entry: `addr` and `length` for one fragment, or else `iov`.
 */
#define MEMORY_OF_SIDE(side)                                                                       \
	.addr = (side)->count == 1 ? (side)->iov[0].iov_base : NULL,                               \
	.length = (side)->count == 1 ? (side)->iov[0].iov_len : 0,                                 \
	.iov = (side)->count == 1 ? NULL : (side)->iov,                                            \
	.iov_count = (side)->count == 1 ? 0 : (side)->count

static bool moves_intact(const struct route *route, bool is_put, const struct side *local,
                         const struct side *remote, uint32_t length, const uint8_t *noise)
{
	const uint8_t *bytes = noise + random_below(KIB);
	const uint32_t pieces = length > MIB ? 2 : 1;
	const struct weft_op op = {
		.flags = is_put ? WEFT_OP_ACK : 0, .target = route->target, MEMORY_OF_SIDE(local)};
	struct work *entry;
	struct work *work;

	scatter(is_put ? local : remote, bytes);
	scatter(is_put ? remote : local, bytes + 1);
	entry = post(route->to->worker,
	             (struct weft_entry){.flags = WEFT_ENTRY_PUT | WEFT_ENTRY_GET |
	                                          WEFT_ENTRY_REMOTE_OFFSET,
	                                 MEMORY_OF_SIDE(remote)});
	work = start_op(route->from->worker, is_put, op);
	AWAIT(work->ended && (work->last.status || entry->events == pieces));
	assert_int_equal(unlink_entry(entry), 0);
	AWAIT(entry->ended);
	return work->last.status == 0 && work->bytes == length && entry->bytes == length &&
	       holds(local, bytes) && holds(remote, bytes);
}

static uint32_t any_fragments(void)
{
	return random_below(2) ? WEFT_MAX_IOV : 2 + random_below(WEFT_MAX_IOV - 2);
}

static void try_lengths(const struct route *route, struct side *local, struct side *remote,
                        const uint8_t *noise, const char *kinds)
{
	for (uint32_t i = 0; i < COUNT_OF(lengths); i++)
		for (uint32_t shape = 0; shape < 8; shape++) {
			const bool is_put = shape & 4;

			lay_out(local, lengths[i], shape & 1 ? any_fragments() : 1);
			lay_out(remote, lengths[i], shape & 2 ? any_fragments() : 1);
			if (!moves_intact(route, is_put, local, remote, lengths[i], noise))
				fail_msg("%s of %u bytes, %s, %u and %u fragments",
				         is_put ? "PUT" : "GET", lengths[i], kinds, local->count,
				         remote->count);
		}
}

/*
 * Only the source's memory kind changes what the engine does, so each kind is paired with itself
 * and one other.
 */
static void every_byte_arrives_and_no_other_changes(void **state)
{
	const struct route *route = *state;
	const uint8_t *noise = pattern_fill(plain(2 * MIB), 2 * MIB, 1);
	struct side *local[KINDS];
	struct side *remote[KINDS];
	char kinds[32];

	for (uint32_t kind = 0; kind < KINDS; kind++) {
		local[kind] = side_new(route->from, kind);
		remote[kind] = side_new(route->to, kind);
	}
	for (uint32_t i = 0; i < 2 * KINDS; i++) {
		const uint32_t other = (i + i / KINDS) % KINDS;

		(void)snprintf(kinds, sizeof(kinds), "memory kinds %u and %u", i % KINDS, other);
		try_lengths(route, local[i % KINDS], remote[other], noise, kinds);
	}
}

static void every_short_length_arrives(void **state)
{
	const struct route *route = *state;
	const uint8_t *noise = pattern_fill(plain(8 * KIB), 8 * KIB, 1);
	struct side *local = side_new(route->from, POOL);
	struct side *remote = side_new(route->to, PLAIN);

	for (uint32_t i = 0; i < 2 * 4500; i++) {
		lay_out(local, i / 2, 1 + random_below(3));
		lay_out(remote, i / 2, 1 + random_below(3));
		if (!moves_intact(route, i % 2, local, remote, i / 2, noise))
			fail_msg("%s of %u bytes", i % 2 ? "PUT" : "GET", i / 2);
	}
}

/* Start more transfers in both directions than the credits, rings and bounce buffers can hold. */
static void flood_both_ways(const struct weft_engine_opts *opts)
{
	enum {
		OPS = 400,
		ROOM = 100 * KIB
	};
	struct node *nodes[] = {node_start(1, opts), node_start(2, opts)};
	uint8_t *sources[2][2];
	uint8_t *sinks[OPS];
	struct work *works[OPS];

	for (uint32_t i = 0; i < 4; i++)
		sources[i / 2][i % 2] = pattern_fill(
			memory_of(nodes[i / 2], i % 2 ? REGION : PLAIN, ROOM), ROOM, 7);
	for (uint32_t i = 0; i < OPS; i++) {
		const uint32_t from = random_below(2);
		const bool is_put = random_below(2);
		const uint32_t length = random_below(random_below(2) ? ROOM : 5000);
		uint8_t *source = sources[is_put ? from : !from][random_below(2)];

		sinks[i] = plain(length);
		post(nodes[!from]->worker,
		     (struct weft_entry){.flags = WEFT_ENTRY_PUT | WEFT_ENTRY_GET,
		                         .match_bits = i,
		                         .addr = is_put ? sinks[i] : source,
		                         .length = length});
		works[i] = start_op(nodes[from]->worker, is_put,
		                    (struct weft_op){.flags = is_put ? WEFT_OP_ACK : 0,
		                                     .target = nodes[!from]->self,
		                                     .match_bits = i,
		                                     .addr = is_put ? source : sinks[i],
		                                     .length = length});
	}
	for (uint32_t i = 0; i < OPS; i++) {
		ASSERT_ENDS(works[i], 0);
		assert_int_equal(works[i]->bytes, works[i]->last.requested);
		assert_true(pattern_holds(sinks[i], works[i]->bytes, 7));
	}
	node_stop(nodes[0], 0);
	node_stop(nodes[1], 0);
}

static void a_deep_queue_drains_under_any_limits(void **state)
{
	static const struct weft_engine_opts limits[] = {
		{0},
		{.queue_depth = 2},
		{.queue_depth = 255},
		{.queue_depth = 8, .concurrent_sends = 1},
		{.max_fragments = 1},
		{.pool_max_bytes = 8 * MIB},
	};

	(void)state;
	for (uint32_t i = 0; i < COUNT_OF(limits); i++)
		flood_both_ways(&limits[i]);
}

static void a_scattered_sink_works_when_the_peer_takes_one_fragment(void **state)
{
	const struct route route = {
		node_start(1, NULL),
		node_start(2, &(struct weft_engine_opts){.max_fragments = 1, .queue_depth = 4}),
		shm_process(2)};

	(void)state;
	try_lengths(&route, side_new(route.from, MIXED), side_new(route.to, MIXED),
	            pattern_fill(plain(2 * MIB), 2 * MIB, 1), "mixed memory");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		ROUTE_TESTS(every_byte_arrives_and_no_other_changes),
		ROUTE_TESTS(every_short_length_arrives),
		RIG_TEST(a_deep_queue_drains_under_any_limits),
		RIG_TEST(a_scattered_sink_works_when_the_peer_takes_one_fragment),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
