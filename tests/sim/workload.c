/* Starts the transfers of a workload, and checks their outcomes. */
#include "tests/sim/workload.h"

#include <stdlib.h>

#define OP_TIMEOUT_MS 4000U

struct weft_nid nid_of(const char *text)
{
	struct weft_nid nid;

	assert_int_equal(weft_nid_parse(text, &nid, NULL), 0);
	return nid;
}

void workload_open(struct workload *workload, struct node *from, struct node *to,
                   const char *target)
{
	*workload = (struct workload){.from = from, .to = to, .target = nid_of(target)};
}

static uint32_t any_worker(const struct node *node)
{
	return sim_below(&world.random, node->config.opts.workers);
}

static void start_transfer(struct workload *workload)
{
	static const uint32_t lengths[] = {0, 8, SHORT, 1023, 3960, 4064, 4097, 9000};
	struct workload_transfer *transfer = &workload->transfers[workload->count];
	const uint32_t tag = ++workload->count;
	const uint32_t length = lengths[sim_below(&world.random, ARRAY_SIZE(lengths))];
	const struct node *to = workload->to;
	const uint64_t bits = weft_unique_bits(node_worker(to, any_worker(to)));
	const struct weft_op op = {.flags = WEFT_OP_ACK,
	                           .target.nid = workload->target,
	                           .portal = PORTAL,
	                           .match_bits = bits,
	                           .timeout_ms = OP_TIMEOUT_MS};

	transfer->is_get = sim_chance(&world.random, 40);
	transfer->entry = job_new(workload->to, any_worker(to), memory_plain(length, 0));
	transfer->op = job_new(workload->from, any_worker(workload->from),
	                       memory_plain(length, length ? sim_below(&world.random, 3) : 0));
	pattern_fill((transfer->is_get ? transfer->entry : transfer->op)->memory.span, tag, 0);
	pattern_fill((transfer->is_get ? transfer->op : transfer->entry)->memory.span, BLANK, 0);
	/* The entry has no threshold, so a duplicate message would match it and be counted. */
	assert_int_equal(job_post(transfer->entry,
	                          (struct weft_entry){.flags = WEFT_ENTRY_PUT | WEFT_ENTRY_GET |
	                                                       WEFT_ENTRY_REMOTE_OFFSET,
	                                              .portal = PORTAL,
	                                              .match_bits = bits}),
	                 0);
	assert_int_equal((transfer->is_get ? job_get : job_put)(transfer->op, op), 0);
}

static uint32_t in_flight(const struct workload *workload)
{
	uint32_t count = 0;

	for (uint32_t i = 0; i < workload->count; i++)
		count += !workload->transfers[i].op->ended;
	return count;
}

void workload_fill(struct workload *workload, uint32_t depth)
{
	for (uint32_t count = in_flight(workload); count < depth; count++) {
		assert_in_range(workload->count, 0, WORKLOAD_MAX_TRANSFERS - 1);
		start_transfer(workload);
	}
}

void workload_run(struct workload *workload, uint32_t depth, uint32_t ms, uint32_t pace_ms)
{
	for (uint32_t passed = 0; passed < ms; passed += pace_ms) {
		workload_fill(workload, depth);
		world_pass_ms(pace_ms);
	}
}

static void check_transfer(const struct workload_transfer *transfer, uint32_t tag,
                           struct workload_result *result)
{
	const struct job *entry = transfer->entry;
	const struct weft_event *end = &transfer->op->last;

	assert_in_range(entry->successes + entry->failures, 0, 1);
	if (entry->successes && !transfer->is_get)
		assert_true(pattern_holds(entry->memory.span, tag, 0));
	if (end->delivery == WEFT_NEVER_SENT) {
		assert_int_equal(entry->successes + entry->failures, 0);
		result->never_sent++;
	} else if (end->status) {
		result->maybe_delivered++;
	} else {
		/*
		 * A GET's source may see a failure if its connection closes after the data was
		 * read.
		 */
		assert_int_equal(entry->successes + (transfer->is_get ? entry->failures : 0), 1);
		assert_true(pattern_holds(transfer->op->memory.span, tag, 0));
		result->delivered++;
	}
}

static int compare_times(const void *a, const void *b)
{
	const uint64_t *times[] = {a, b};

	return (*times[0] > *times[1]) - (*times[0] < *times[1]);
}

static uint64_t longest_gap(const struct workload *workload)
{
	uint64_t times[WORKLOAD_MAX_TRANSFERS];
	uint64_t longest = 0;
	uint32_t count = 0;

	for (uint32_t i = 0; i < workload->count; i++)
		if (!workload->transfers[i].op->last.status)
			times[count++] = workload->transfers[i].op->ended_ns;
	qsort(times, count, sizeof(*times), compare_times);
	for (uint32_t i = 1; i < count; i++)
		longest = MAX_OF(longest, times[i] - times[i - 1]);
	return longest;
}

struct workload_result workload_finish(struct workload *workload)
{
	struct workload_result result = {0};

	UNTIL(!in_flight(workload));
	world_settle();
	for (uint32_t i = 0; i < workload->count; i++)
		if (!workload->transfers[i].entry->ended)
			job_unlink(workload->transfers[i].entry);
	for (uint32_t i = 0; i < workload->count; i++) {
		UNTIL(workload->transfers[i].entry->ended);
		check_transfer(&workload->transfers[i], i + 1, &result);
	}
	result.longest_gap_ns = longest_gap(workload);
	workload->count = 0;
	return result;
}

void workload_assert_clean(struct workload *workload, uint32_t count)
{
	workload_fill(workload, count);
	assert_int_equal(workload_finish(workload).delivered, count);
}

void exchange_is_prompt(struct exchange exchange)
{
	const uint64_t start_ns = world_now();

	exchange_succeeds(exchange);
	assert_in_range(exchange.op->ended_ns - start_ns, 0, WORLD_TIMEOUT_MS / 2 * NS_PER_MS);
}

uint64_t sends_of(const char *nid)
{
	return sim_counters(world.fabric, nid_of(nid))->sends;
}

void cut(const char *nid)
{
	sim_hold(world.fabric, nid_of(nid), SIM_HOLD_WIRE);
}

void heal(const char *nid)
{
	sim_hold(world.fabric, nid_of(nid), 0);
}
