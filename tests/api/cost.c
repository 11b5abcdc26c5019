/* What matching costs, in instructions, which the processor's single-step trap counts. */
#include <signal.h>
#include <ucontext.h>

#include "support/routes.h"

#define ENTRIES 100000U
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

/* From the message in the ring to the end of the poll that matched it and unlinked its entry. */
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

/* The median, because a sample may also pay for a timer or for returning credits. */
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
	greet(route->from->worker, route->to);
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
#else
static void matching_costs_the_same_among_100000_entries(void **state)
{
	(void)state;
	print_message("only x86-64 lets a process step through itself\n");
	skip();
}
#endif

int main(void)
{
	const struct CMUnitTest tests[] = {SHM_TEST(matching_costs_the_same_among_100000_entries)};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
