#include "tests/driver/conformance.h"

#include <stdlib.h>

static const struct subject *subject;
static uint64_t seed;

int pair_open(void **state)
{
	struct pair *pair = calloc(1, sizeof(*pair));

	if (!pair)
		return -1;
	*state = pair;
	pair->driver = subject->driver;
	pair->is_rdma = subject->exposure;
	pair->rig = pair->is_rdma ? rig_create_rdma(pair->driver, subject->exposure)
	                          : rig_create(pair->driver, seed);
	pair->client = rig_open(pair->rig, rig_config(pair->rig, 1));
	pair->server = pair->driver->caps.local ? pair->client
	                                        : rig_open(pair->rig, rig_config(pair->rig, 2));
	return 0;
}

int pair_connect(void **state)
{
	struct pair *pair;

	if (pair_open(state) != 0)
		return -1;
	pair = *state;
	end_join(pair->client, pair->server, &pair->near, &pair->far);
	return 0;
}

int pair_close(void **state)
{
	struct pair *pair = *state;

	rig_destroy(pair->rig);
	free(pair);
	return 0;
}

int conformance_run(const struct subject *chosen)
{
	int failures = 0;

	subject = chosen;
	for (seed = 1; seed <= subject->seeds; seed++)
		failures += run_connection_tests() + run_message_tests() + run_memory_tests();
	if (subject->exposure)
		failures += run_rdma_tests();
	return failures;
}
