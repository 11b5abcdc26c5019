/* Fuzzes the gateway's NFS parsers with damaged Linux messages, and with random bytes. */
#include <stdlib.h>

#include "nfs/binding.h"
#include "tests/fuzz/fuzz.h"
#include "tests/nfs/exchanges.h"
#include "tests/wire/frame.h"

#define MOST_BYTES O2IB_MAX_MESSAGE

/* Returns a message in two allocations of exact length, so a sanitizer sees any overread. */
static struct xdr draw_message(const char *hex, struct iovec pieces[2])
{
	struct frame frame = frame_from_hex(hex);
	uint8_t *const bytes = frame.bytes;
	uint32_t length = feed_one_in(8) ? feed_copy(bytes, feed_length(MOST_BYTES)) : frame.length;
	uint32_t cut;

	length = feed_damage(bytes, length, MOST_BYTES);
	for (uint32_t words = feed_below(8); words && length >= XDR_UNIT; words--) {
		const uint32_t word = htonl(feed_length(UINT32_MAX - 1));

		memcpy(bytes + (size_t)feed_below(length / XDR_UNIT) * XDR_UNIT, &word,
		       sizeof(word));
	}
	length -= length % XDR_UNIT;
	cut = feed_below(length / XDR_UNIT + 1) * XDR_UNIT;
	pieces[0] = (struct iovec){memcpy(sim_allocate_raw(cut), bytes, cut), cut};
	pieces[1] = (struct iovec){
		memcpy(sim_allocate_raw(length - cut), bytes + cut, length - cut), length - cut};
	return xdr_open(pieces, length);
}

static uint64_t assert_within(struct weft_rpcrdma_item item, uint64_t from, uint32_t length)
{
	assert_int_equal(item.offset % XDR_UNIT, 0);
	assert_true(item.offset >= from && item.offset + xdr_padded(item.length) <= length);
	return item.offset + xdr_padded(item.length);
}

static void run(void)
{
	const struct nfs_exchange *exchange = &exchanges[feed_below(EXCHANGES)];
	struct iovec pieces[4];
	const struct xdr call = draw_message(exchange->call, pieces);
	const struct xdr reply = draw_message(exchange->reply, pieces + 2);
	const struct call_plan plan = binding_plan(call);
	const uint32_t wanted = feed_below(WEFT_RPCRDMA_MAX_CHUNKS + 1);
	struct weft_rpcrdma_item results[WEFT_RPCRDMA_MAX_CHUNKS];
	const int found = binding_find_results(plan.procedure, reply, results, wanted);
	uint64_t end = 0;

	assert_within(plan.argument, 0, call.length);
	assert_true(plan.rest_bytes <= plan.reply_bytes &&
	            plan.reply_bytes <= WEFT_RPCRDMA_MAX_MESSAGE);
	assert_true(plan.result_bytes <= WEFT_MAX_MESSAGE);
	assert_true(found == -EBADMSG || (uint32_t)found <= wanted);
	for (int i = 0; i < found; i++)
		end = assert_within(results[i], end, reply.length);
	assert_true(binding_find_gap(plan.procedure, reply).offset <= reply.length);
	for (size_t i = 0; i < ARRAY_SIZE(pieces); i++)
		free(pieces[i].iov_base);
}

const struct fuzz_target fuzz_target = {.run = run};
