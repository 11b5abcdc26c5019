#include "tests/driver/conformance.h"

#include <stdio.h>
#include <stdlib.h>

#include "pmd/loop/loop.h"
#include "pmd/shm/shm.h"

static const struct subject {
	const char *name;
	const struct qp_driver *driver;
	uint32_t seeds;
} subjects[] = {
	{"loop", &loop_driver, 1},
	{"shm", &shm_driver, 1},
	{"sim", &sim_driver, 4},
	{"sim-reading", &sim_reading_driver, 4},
	{"sim-aborting", &sim_aborting_driver, 4},
};

static const struct subject *subject;
static uint64_t seed;

int pair_open(void **state)
{
	struct pair *pair = calloc(1, sizeof(*pair));

	if (!pair)
		return -1;
	*state = pair;
	pair->driver = subject->driver;
	pair->rig = rig_create(pair->driver, seed);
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

int main(int argc, char **argv)
{
	int failures = 0;

	for (size_t i = 0; argc == 2 && i < ARRAY_SIZE(subjects); i++)
		if (strcmp(argv[1], subjects[i].name) == 0)
			subject = &subjects[i];
	if (!subject) {
		(void)fprintf(stderr, "usage: %s DRIVER\n", argv[0]);
		return 2;
	}
	for (seed = 1; seed <= subject->seeds; seed++)
		failures += run_connection_tests() + run_message_tests() + run_memory_tests();
	return failures != 0;
}
