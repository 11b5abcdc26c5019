/*
 * Seeded runs of random work under random faults. Each seed draws its driver, its nodes and its
 * kinds of fault. WEFT_SIM_SEEDS=FIRST or FIRST-LAST replaces the fixed set.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/link/o2ib.h"
#include "tests/sim/workload.h"

#define NODES           4U
#define ROUNDS          300U
#define PEER_TIMEOUT_MS 200U
#define ENDLESS_MS      3600000U
#define HEALING_MS      1500U /* longer than any back-off */

static uint64_t first_seed = 1;
static uint64_t last_seed = 21;
static uint64_t running_seed;
static uint32_t peer_timeout_ms;
static bool quiesced[WORLD_NODES];

static uint32_t below(uint32_t bound)
{
	return sim_below(&world.random, bound);
}

static bool chance(uint32_t percent)
{
	return sim_chance(&world.random, percent);
}

static void set_lazy(const struct node *node, bool lazy)
{
	assert_int_equal(weft_portal_set_lazy(node->engine, LAZY_PORTAL, lazy), 0);
}

static void start_node(uint32_t number)
{
	struct node_config config = {.opts = {.workers = 1 + below(3),
	                                      .peer_timeout_ms = peer_timeout_ms,
	                                      .queue_depth = chance(50) ? 2 + below(15) : 0,
	                                      .concurrent_sends = chance(30) ? 1 + below(8) : 0,
	                                      .max_fragments = chance(30) ? 1 + below(257) : 0,
	                                      .max_peer_ops = chance(20) ? 2 + below(10) : 0,
	                                      .pool_max_bytes = chance(50) ? 8U << 20 : 0},
	                             .initiator = number == NODES};

	if (!world_on_shm()) {
		config.opts.flags = chance(20) ? WEFT_ENGINE_CHECKSUM : 0;
		config.newest_version = chance(20) ? O2IB_OLD_VERSION : 0;
	}
	/* Transfers that are under way name a worker. */
	if (world.nodes[number].config.opts.workers)
		config.opts.workers = world.nodes[number].config.opts.workers;
	quiesced[number] = false;
	set_lazy(node_start(number, config), true);
}

static void heal_node(uint32_t number)
{
	struct node *node = &world.nodes[number];

	if (!node->engine)
		start_node(number);
	if (quiesced[number])
		assert_int_equal(weft_net_resume(node->engine, node->self.nid), 0);
	quiesced[number] = false;
	node->frozen = false;
	sim_hold(world.fabric, node->self.nid, 0);
}

/* The host may stop while its NIC goes on, or the other way round. */
static void freeze(struct node *node)
{
	const uint32_t holds = below(16);

	node->frozen = holds == 0 || chance(40);
	sim_hold(world.fabric, node->self.nid, holds);
}

static void disturb_interface(const struct node *node)
{
	const bool reset = chance(50);

	quiesced[node - world.nodes] = !reset;
	assert_int_equal((reset ? weft_net_reset : weft_net_quiesce)(node->engine, node->self.nid),
	                 0);
}

static void stop(struct node *node)
{
	sim_hold(world.fabric, node->self.nid, 0);
	if (chance(50))
		node_kill(node);
	else
		node_stop(node, below(5));
}

static void cause_a_fault(uint32_t hazards)
{
	struct node *node = random_running_node();

	if (chance(8))
		heal_node(1 + below(NODES));
	if (!node)
		return;
	if ((hazards & HAZARD_BREAKS) && chance(3))
		(void)sim_break(world.fabric, node->self.nid, 40);
	else if ((hazards & HAZARD_FREEZES) && chance(2))
		freeze(node);
	else if ((hazards & HAZARD_RESETS) && chance(2))
		disturb_interface(node);
	else if ((hazards & HAZARD_RESTARTS) && chance(1))
		stop(node);
}

static void tune_fabric(uint32_t hazards)
{
	*sim_tuning(world.fabric) =
		(struct sim_tuning){.delay_ns = 1000U << below(7),
	                            .no_room_percent = below(40),
	                            .no_window_percent = below(40),
	                            .prefix_percent = below(60),
	                            .pending_percent = below(101),
	                            .unreadable_percent = chance(50) ? below(101) : 0,
	                            .failure_percent = hazards & HAZARD_NO_MEMORY ? 5 : 0,
	                            .patience_ms = peer_timeout_ms};
}

static void run_under_faults(uint32_t hazards)
{
	workload_set_hazards(hazards);
	tune_fabric(hazards);
	for (uint32_t round = 0; round < ROUNDS; round++) {
		for (uint32_t acts = chance(3) ? 20 : below(2); acts; acts--)
			workload_act();
		cause_a_fault(hazards);
		for (uint32_t steps = below(6); steps; steps--)
			world_step(below(30 * NS_PER_US));
		if (hazards && chance(2))
			world_pass_ms(below(chance(30) ? 2 * PEER_TIMEOUT_MS : 20));
	}
}

static void heal(void)
{
	tune_fabric(0);
	for (uint32_t number = 1; number <= NODES; number++)
		heal_node(number);
	workload_finish();
	/* Drop the PUTs whose entries were unlinked or went down with their node. */
	for (uint32_t number = 1; number <= NODES; number++)
		set_lazy(&world.nodes[number], false);
	world_pass_ms(HEALING_MS);
	world_assert_idle();
	for (uint32_t number = 1; number <= NODES; number++)
		set_lazy(&world.nodes[number], true);
}

/* More than any connection has credits, so that a lost credit or buffer shows. */
static void demand_progress(void)
{
	workload_set_hazards(0);
	for (struct node *from = &world.nodes[1]; from <= &world.nodes[NODES]; from++)
		for (uint32_t worker = 0; worker < from->config.opts.workers; worker++)
			for (uint32_t i = 0; i < 4 * NODES; i++)
				workload_start(from, worker, &world.nodes[1 + i % NODES]);
	workload_finish();
	world_assert_idle();
}

static void check_peer_events(uint32_t hazards)
{
	const uint32_t harmless = world.driver->caps.aborts ? HAZARDS_OF_ONE_TRANSFER : 0;

	for (const struct node *node = &world.nodes[1]; node <= &world.nodes[NODES]; node++) {
		if (!(hazards & ~harmless))
			assert_int_equal(node->events[WEFT_EVENT_PEER_DOWN], 0);
		if (!(hazards & (HAZARD_RESTARTS | HAZARD_RESETS)))
			assert_int_equal(node->events[WEFT_EVENT_PEER_RESTARTED], 0);
	}
}

static uint32_t draw_hazards(void)
{
	if (chance(15))
		return 0;
	if (chance(15))
		return HAZARDS_OF_ONE_TRANSFER;
	return chance(20) ? ALL_HAZARDS : below(ALL_HAZARDS + 1);
}

static uint64_t run_seed(uint64_t seed)
{
	const struct qp_driver *const drivers[] = {&sim_driver, &sim_reading_driver,
	                                           &sim_aborting_driver};
	uint32_t hazards;
	uint64_t digest;

	running_seed = seed;
	world_open(drivers[seed % ARRAY_SIZE(drivers)], seed);
	workload_open();
	hazards = draw_hazards();
	/* Keepalives would wake a link that has forgotten to move on by itself. */
	peer_timeout_ms = chance(50) ? PEER_TIMEOUT_MS : ENDLESS_MS;
	for (uint32_t number = 1; number <= NODES; number++)
		start_node(number);
	run_under_faults(hazards);
	heal();
	demand_progress();
	check_peer_events(hazards);
	digest = world.digest ^ sim_trace(world.fabric);
	world_close();
	running_seed = 0;
	return digest;
}

static void every_seed_keeps_the_contracts(void **state)
{
	(void)state;
	for (uint64_t seed = first_seed; seed <= last_seed; seed++)
		(void)run_seed(seed);
}

static void seeds_that_once_failed_keep_the_contracts(void **state)
{
	/* Beside 1, 13 and 20. */
	static const uint64_t seeds[] = {294, 1406};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(seeds); i++)
		(void)run_seed(seeds[i]);
}

static void a_seed_replays_exactly(void **state)
{
	const uint64_t digest = run_seed(1);

	(void)state;
	assert_int_not_equal(run_seed(4), digest);
	assert_int_equal(run_seed(1), digest);
}

static int name_the_failed_seed(void **state)
{
	(void)state;
	if (running_seed)
		print_error("replay it with WEFT_SIM_SEEDS=%" PRIu64 " WEFT_SIM_VERBOSE=1\n",
		            running_seed);
	return 0;
}

static bool read_seeds(const char *text)
{
	char *end;

	first_seed = last_seed = strtoull(text, &end, 10);
	if (*end == '-')
		last_seed = strtoull(end + 1, &end, 10);
	return *end == '\0' && first_seed > 0 && first_seed <= last_seed;
}

int main(void)
{
	const struct CMUnitTest seeds[] = {
		cmocka_unit_test_teardown(every_seed_keeps_the_contracts, name_the_failed_seed),
		cmocka_unit_test_teardown(seeds_that_once_failed_keep_the_contracts,
	                                  name_the_failed_seed),
		cmocka_unit_test_teardown(a_seed_replays_exactly, name_the_failed_seed),
	};
	const char *chosen = getenv("WEFT_SIM_SEEDS");

	if (chosen && !read_seeds(chosen)) {
		(void)fprintf(stderr, "WEFT_SIM_SEEDS takes a seed or a range, such as 1-1000\n");
		return 2;
	}
	/* Chosen seeds are for hunting, where a second run would only be in the way. */
	if (chosen)
		cmocka_set_test_filter("every_seed*");
	return cmocka_run_group_tests(seeds, NULL, NULL);
}
