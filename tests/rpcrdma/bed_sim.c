/* The test bed on the simulated fabric. */
#include "tests/rpcrdma/bed.h"
#include "tests/sim/mock.h"

bool bed_next_round(int argc, char **argv)
{
	(void)argc;
	(void)argv;
	return scenario_next_round(ON_READING | ON_ABORTING);
}

void bed_open(void)
{
	scenario_open(NULL);
}

void bed_close(void)
{
	mock_scenario_close(NULL);
}

struct weft_engine *bed_start(uint32_t number, struct weft_engine_opts opts)
{
	return START_NODE(number, .opts = opts)->engine;
}

void bed_stop(uint32_t number, uint32_t grace_ms)
{
	node_stop(&world.nodes[number], grace_ms);
}

struct weft_nid bed_nid(uint32_t number)
{
	return world_nid(WORLD_NODES + number);
}

void bed_step(uint32_t steps, const char *condition)
{
	world_wait_step(steps, condition);
}

void bed_linger(void)
{
	world_settle();
}
