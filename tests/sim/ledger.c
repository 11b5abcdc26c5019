/* Starts the transfers of a workload, and checks their outcomes. */
#include "tests/sim/ledger.h"

#include <stdlib.h>

#define OP_TIMEOUT_MS 4000U

struct weft_nid nid_of(const char *text)
{
	struct weft_nid nid;

	assert_int_equal(weft_nid_parse(text, &nid, NULL), 0);
	return nid;
}

void ledger_open(struct ledger *ledger, struct node *from, struct node *to, const char *target)
{
	*ledger = (struct ledger){.from = from, .to = to, .target = nid_of(target)};
}

static uint32_t any_worker(const struct node *node)
{
	return sim_below(&world.random, node->config.opts.workers);
}

static void start_line(struct ledger *ledger)
{
	static const uint32_t lengths[] = {0, 8, SHORT, 1023, 3960, 4064, 4097, 9000};
	struct ledger_line *line = &ledger->lines[ledger->count];
	const uint32_t tag = ++ledger->count;
	const uint32_t length = lengths[sim_below(&world.random, ARRAY_SIZE(lengths))];
	const struct node *to = ledger->to;
	const uint64_t bits = weft_unique_bits(node_worker(to, any_worker(to)));
	const struct weft_op op = {.flags = WEFT_OP_ACK,
	                           .target.nid = ledger->target,
	                           .portal = PORTAL,
	                           .match_bits = bits,
	                           .timeout_ms = OP_TIMEOUT_MS};

	line->is_get = sim_chance(&world.random, 40);
	line->entry = job_new(ledger->to, any_worker(to), memory_plain(length, 0));
	line->op = job_new(ledger->from, any_worker(ledger->from),
	                   memory_plain(length, length ? sim_below(&world.random, 3) : 0));
	pattern_fill((line->is_get ? line->entry : line->op)->memory.span, tag, 0);
	pattern_fill((line->is_get ? line->op : line->entry)->memory.span, BLANK, 0);
	/* The entry has no threshold, so a duplicate message would match it and be counted. */
	assert_int_equal(
		job_post(line->entry, (struct weft_entry){.flags = WEFT_ENTRY_PUT | WEFT_ENTRY_GET |
	                                                           WEFT_ENTRY_REMOTE_OFFSET,
	                                                  .portal = PORTAL,
	                                                  .match_bits = bits}),
		0);
	assert_int_equal((line->is_get ? job_get : job_put)(line->op, op), 0);
}

static uint32_t in_flight(const struct ledger *ledger)
{
	uint32_t count = 0;

	for (uint32_t i = 0; i < ledger->count; i++)
		count += !ledger->lines[i].op->ended;
	return count;
}

void ledger_fill(struct ledger *ledger, uint32_t depth)
{
	for (uint32_t count = in_flight(ledger); count < depth; count++) {
		assert_in_range(ledger->count, 0, LEDGER_LINES - 1);
		start_line(ledger);
	}
}

void ledger_run(struct ledger *ledger, uint32_t depth, uint32_t ms, uint32_t pace_ms)
{
	for (uint32_t passed = 0; passed < ms; passed += pace_ms) {
		ledger_fill(ledger, depth);
		world_pass_ms(pace_ms);
	}
}

static void check_line(const struct ledger_line *line, uint32_t tag, struct tally *tally)
{
	const struct job *entry = line->entry;
	const struct weft_event *end = &line->op->last;

	assert_in_range(entry->successes + entry->failures, 0, 1);
	if (entry->successes && !line->is_get)
		assert_true(pattern_holds(entry->memory.span, tag, 0));
	if (end->delivery == WEFT_NEVER_SENT) {
		assert_int_equal(entry->successes + entry->failures, 0);
		tally->never_sent++;
	} else if (end->status) {
		tally->doubtful++;
	} else {
		/*
		 * A GET's source may see a failure if its connection closes after the data was
		 * read.
		 */
		assert_int_equal(entry->successes + (line->is_get ? entry->failures : 0), 1);
		assert_true(pattern_holds(line->op->memory.span, tag, 0));
		tally->delivered++;
	}
}

static int compare_times(const void *a, const void *b)
{
	const uint64_t *times[] = {a, b};

	return (*times[0] > *times[1]) - (*times[0] < *times[1]);
}

static uint64_t longest_gap(const struct ledger *ledger)
{
	uint64_t times[LEDGER_LINES];
	uint64_t longest = 0;
	uint32_t count = 0;

	for (uint32_t i = 0; i < ledger->count; i++)
		if (!ledger->lines[i].op->last.status)
			times[count++] = ledger->lines[i].op->ended_ns;
	qsort(times, count, sizeof(*times), compare_times);
	for (uint32_t i = 1; i < count; i++)
		longest = MAX_OF(longest, times[i] - times[i - 1]);
	return longest;
}

struct tally ledger_close(struct ledger *ledger)
{
	struct tally tally = {0};

	UNTIL(!in_flight(ledger));
	world_settle();
	for (uint32_t i = 0; i < ledger->count; i++)
		if (!ledger->lines[i].entry->ended)
			job_unlink(ledger->lines[i].entry);
	for (uint32_t i = 0; i < ledger->count; i++) {
		UNTIL(ledger->lines[i].entry->ended);
		check_line(&ledger->lines[i], i + 1, &tally);
	}
	tally.longest_gap_ns = longest_gap(ledger);
	ledger->count = 0;
	return tally;
}

void ledger_assert_clean(struct ledger *ledger, uint32_t count)
{
	ledger_fill(ledger, count);
	assert_int_equal(ledger_close(ledger).delivered, count);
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
