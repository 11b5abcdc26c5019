/*
 * Checks that the cost of matching and posting does not grow with the number of entries or waiting
 * PUTs. Instructions are counted with the x86 single-step trap.
 */
#include <signal.h>
#include <ucontext.h>
#include <unistd.h>

#include "../tcp/loopback.h"
#include "support/routes.h"

#define ENTRIES 100000U
#define WAITING 20000U
#define SAMPLES 9U

#if defined(__x86_64__)
#define TRAP_FLAG 0x100

static volatile sig_atomic_t counting;
static volatile uint32_t steps;

static void on_trap(int number, siginfo_t *info, void *context)
{
	greg_t *flags = &((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL];

	(void)number;
	(void)info;
	steps++;
	*flags = counting ? *flags | TRAP_FLAG : *flags & ~TRAP_FLAG;
}

static uint64_t post_unique(const struct route *route, struct work **entry)
{
	const uint64_t bits = weft_unique_bits(route->to->worker);

	*entry = post(route->to->worker,
	              (struct weft_entry){.flags = WEFT_ENTRY_PUT | WEFT_ENTRY_AUTO_UNLINK,
	                                  .threshold = 1,
	                                  .match_bits = bits});
	return bits;
}

/*
 * Count the instructions that the target needs to receive a queued PUT, match it and unlink its
 * entry.
 */
static uint32_t cost_of_match(const struct route *route, uint64_t bits, const struct work *entry)
{
	put(route->from->worker, (struct weft_op){.target = route->target, .match_bits = bits});
	weft_poll(route->from->worker, 1);
	steps = 0;
	counting = true;
	(void)raise(SIGTRAP);
	while (!entry->ended && steps < 100000)
		weft_poll(route->to->worker, 1);
	counting = false;
	return steps;
}

static int compare(const void *a, const void *b)
{
	return (int)(*(const uint32_t *)a - *(const uint32_t *)b);
}

/* The median is used because some samples include a timer or a credit return. */
static uint32_t median(uint32_t costs[SAMPLES])
{
	qsort(costs, SAMPLES, sizeof(*costs), compare);
	return costs[SAMPLES / 2];
}

static void matching_costs_the_same_among_100000_entries(void **state)
{
	const struct route *route = *state;
	const struct sigaction action = {.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO};
	struct work *entries[SAMPLES];
	uint64_t bits[SAMPLES];
	uint32_t alone[SAMPLES];
	uint32_t crowded[SAMPLES];

	assert_int_equal(sigaction(SIGTRAP, &action, NULL), 0);
	round_trip(route->from->worker, route->to);
	for (uint32_t i = 0; i < SAMPLES; i++) {
		bits[i] = post_unique(route, &entries[i]);
		alone[i] = cost_of_match(route, bits[i], entries[i]);
	}
	/* The samples are spread from the oldest entry to the newest. */
	for (uint32_t i = 0; i < ENTRIES; i++)
		bits[i * SAMPLES / ENTRIES] = post_unique(route, &entries[i * SAMPLES / ENTRIES]);
	for (uint32_t i = 0; i < SAMPLES; i++)
		crowded[i] = cost_of_match(route, bits[i], entries[i]);
	print_message("instructions: %u alone, %u among %u\n", median(alone), median(crowded),
	              ENTRIES);
	assert_in_range(median(alone), 100, 20000);
	assert_in_range(median(crowded), 100, median(alone) * 5 / 4);
}

/* Count the instructions of weft_post() for @p entry, which must match no waiting PUT. */
static uint32_t cost_of_post(struct weft_worker *worker, struct weft_entry entry)
{
	uint32_t costs[SAMPLES];

	entry.size = sizeof(entry);
	entry.flags = WEFT_ENTRY_PUT;
	for (uint32_t i = 0; i < SAMPLES; i++) {
		struct work *posted = work_new(worker);
		struct weft_entry_id id;

		entry.cookie = (uintptr_t)posted;
		entry.match_bits += entry.source.nid.value ? 0 : UINT64_C(1) << 40;
		steps = 0;
		/* The first post builds an index, which takes too long to single-step. */
		counting = i > 0;
		(void)raise(SIGTRAP);
		assert_int_equal(weft_post(worker, &entry, &id), 0);
		counting = false;
		costs[i] = steps;
		assert_int_equal(weft_unlink(worker, id), 0);
		assert_int_equal(ASSERT_ENDS(posted, -ECANCELED)->successes, 0);
	}
	return median(costs);
}

/*
 * Send PUTs until @p count wait at the target. Half have match bits 0, and the others distinct
 * bits.
 */
static void keep_waiting(struct node *sender, const struct node *target, uint32_t count)
{
	for (uint32_t i = stats_of(target->worker).waiting_puts; i < count; i++) {
		const struct weft_op op = {.target = target->self, .match_bits = i % 2 ? i : 0};

		AWAIT(try_op(sender->worker, true, op, NULL) == 0);
	}
	AWAIT(stats_of(target->worker).waiting_puts == count);
}

static void posting_costs_the_same_with_20000_puts_waiting(void **state)
{
	const struct sigaction action = {.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO};
	const struct weft_process other_peer = process_at("127.0.0.9@tcp");
	const struct weft_nid nid = process_at("127.0.0.1@tcp").nid;
	struct weft_engine_opts opts = {.flags = WEFT_ENGINE_NO_DISCOVERY, .port = reserve_port()};
	const struct weft_entry entries[] = {{.match_bits = 1},
	                                     {.ignore_bits = 1},
	                                     {.source = other_peer},
	                                     {.source.nid = other_peer.nid}};
	struct node *sender = node_start(0, &opts);
	uint32_t few[COUNT_OF(entries)];
	struct node *target;

	(void)state;
	opts.nids = &nid;
	opts.nid_count = 1;
	target = node_start(0, &opts);
	assert_int_equal(sigaction(SIGTRAP, &action, NULL), 0);
	assert_int_equal(weft_portal_set_lazy(target->engine, 0, 1), 0);
	keep_waiting(sender, target, 100);
	for (uint32_t i = 0; i < COUNT_OF(entries); i++)
		few[i] = cost_of_post(target->worker, entries[i]);
	keep_waiting(sender, target, WAITING);
	for (uint32_t i = 0; i < COUNT_OF(entries); i++) {
		const uint32_t many = cost_of_post(target->worker, entries[i]);

		print_message("instructions: %u with 100 waiting, %u with %u\n", few[i], many,
		              WAITING);
		assert_in_range(many, 50, 2 * few[i]);
	}
}
#else
static void posting_costs_the_same_with_20000_puts_waiting(void **state)
{
	(void)state;
	print_message("only x86-64 lets a process step through itself\n");
	skip();
}

static void matching_costs_the_same_among_100000_entries(void **state)
{
	(void)state;
	print_message("only x86-64 lets a process step through itself\n");
	skip();
}
#endif

int main(void)
{
	const struct CMUnitTest tests[] = {
		SHM_TEST(matching_costs_the_same_among_100000_entries),
		RIG_TEST(posting_costs_the_same_with_20000_puts_waiting),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
