/* Seeded storms: both directions at once, while connections break and either side restarts. */
#include <stdlib.h>
#include <string.h>

#include "tests/rpcrdma/service.h"
#include "tests/sim/world.h"

#define SERVER  0U
#define CLIENTS 2U
#define SEEDS   12U /* on each driver; WEFT_SIM_SEEDS gives more */
#define STEPS   1200U

static struct sim_random *const dice = &world.random;
static struct party *parties[1 + CLIENTS];
static const struct errand *latest[1 + CLIENTS];
static uint32_t successes, failures;

static void start(uint32_t number)
{
	const struct party_config config = {
		.engine = {.peer_timeout_ms = 100,
	                   .op_timeout_ms = 200,
	                   .pool_max_bytes = sim_chance(dice, 50) ? 8 * MIB : 0},
		.rpc = {.credits = 1 + sim_below(dice, 8),
	                .back_credits = 1 + sim_below(dice, 3),
	                .inline_bytes = KIB * (1 + sim_below(dice, 4)),
	                .request_max_bytes = sim_chance(dice, 30)}};

	parties[number] = number == SERVER ? party_listen(SERVER, config)
	                                   : party_dial(number, SERVER, config);
}

static const struct errand *call(struct party *party)
{
	struct order order = order_random(dice, 100 * KIB);

	if (party->listens)
		order = (struct order){.call.item = sim_below(dice, 900)};
	order.retry = sim_chance(dice, 50);
	order.timeout_ms = sim_chance(dice, 3);
	return errand_start(party, order);
}

static void cancel_latest(const struct party *party)
{
	const struct errand *errand = latest[party->number];

	if (errand && !errand->ended && !errand->refusal && party->conn)
		(void)weft_rpcrdma_cancel(party->conn, errand->order.xid);
}

/* From inside a callback. */
static void meddle(struct party *party)
{
	const uint32_t choice = sim_below(dice, 200);

	if (choice < 10 && party->conn) {
		call(party);
	} else if (choice < 12) {
		cancel_latest(party);
	} else if (choice < 20) {
		party_answer(party);
	} else if (choice == 20) {
		party_hang_up(party);
		if (!party->listens)
			(void)weft_rpcrdma_connect(party->worker, &party->opts, &party->conn, NULL);
	}
}

static void upset(struct party *party)
{
	const struct weft_nid listener = bed_nid(SERVER);
	const uint32_t choice = sim_below(dice, 1000);

	if (choice < 5) {
		sim_break(world.fabric, listener, 50);
	} else if (choice < 25) {
		sim_hold(world.fabric, listener, sim_chance(dice, 80) ? 0 : sim_below(dice, 16));
	} else if (choice < 35) {
		cancel_latest(party);
	} else if (choice < 45) {
		party->holds = true;
	} else if (choice < 100) {
		party_answer(party);
	} else if (choice < 105 && party->held_count) {
		(sim_chance(dice, 50) ? weft_rpcrdma_drop : weft_rpcrdma_refuse)(party_take(party));
	} else if (choice < 108 && party->listens) {
		party_hang_up(party);
	} else if (choice == 108) {
		/* A device completes in the end, even if its wire is dead. */
		sim_hold(world.fabric, listener, sim_below(dice, 2) * SIM_HOLD_WIRE);
		if (party->listens && sim_chance(dice, 50))
			sim_kill(world.fabric, listener);
		party_stop(party, sim_below(dice, 3));
		start(party->number);
	}
}

static void storm(void)
{
	memset(latest, 0, sizeof(latest));
	sim_tuning(world.fabric)->failure_percent = 2;
	for (uint32_t step = 0; step < STEPS; step++) {
		const uint32_t number = sim_below(dice, 1 + CLIENTS);
		struct party *party = parties[number];

		if (latest[number] && latest[number]->ended)
			*(latest[number]->outcome.status ? &failures : &successes) += 1;
		if (party->conn && party->calls_open < party->opts.credits)
			latest[number] = call(party);
		else if (latest[number] && latest[number]->ended)
			latest[number] = NULL;
		party->pooled = sim_chance(dice, 50);
		party->meddle = meddle;
		upset(party);
		world_step(sim_chance(dice, 20) ? 2 * NS_PER_MS : 10 * NS_PER_US);
	}
	for (uint32_t number = 0; number <= CLIENTS; number++)
		parties[number]->meddle = NULL;
	sim_tuning(world.fabric)->failure_percent = 0;
	sim_hold(world.fabric, bed_nid(SERVER), 0);
}

static void run(const struct qp_driver *driver, uint64_t seed)
{
	world_open(driver, seed);
	if (world.verbose)
		print_message("seed %u\n", (uint32_t)seed);
	for (uint32_t number = 0; number <= CLIENTS; number++)
		start(number);
	storm();
	for (uint32_t number = 0; number <= CLIENTS; number++)
		party_answer(parties[number]);
	for (uint32_t number = 0; number <= CLIENTS; number++)
		party_settles(parties[number]);
	/* A dropped call keeps its credit until the connection is new. */
	sim_break(world.fabric, bed_nid(SERVER), 100);
	for (uint32_t number = 1; number <= CLIENTS; number++)
		errand_succeeds(CALL(parties[number], .call.item = 9001, .reply.item = 9001,
		                     .retry = true, .timeout_ms = 10000));
	for (uint32_t number = 0; number <= CLIENTS; number++)
		assert_int_equal(party_stats(parties[number]).protocol_errors, 0);
	service_close(NULL);
}

static void every_call_ends_once_and_no_byte_goes_astray(void **state)
{
	const char *const given = getenv("WEFT_SIM_SEEDS");
	const uint64_t seeds = given ? strtoull(given, NULL, 10) : SEEDS;

	(void)state;
	for (uint64_t seed = 0; seed < 2 * seeds; seed++)
		run(seed % 2 ? &sim_reading_driver : &sim_aborting_driver, seed);
	print_message("%u of the calls sampled succeeded, and %u failed\n", successes, failures);
	assert_true(successes > 10 * seeds && failures > seeds);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_call_ends_once_and_no_byte_goes_astray),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
