#include <stdio.h>

#include "pmd/loop/loop.h"
#include "pmd/shm/shm.h"
#include "pmd/verbs/verbs.h"
#include "tests/driver/conformance.h"

static const struct subject subjects[] = {
	{"loop", &loop_driver, 1, 0},
	{"shm", &shm_driver, 1, 0},
	{"sim", &sim_driver, 4, 0},
	{"sim-reading", &sim_reading_driver, 4, 0},
	{"sim-aborting", &sim_aborting_driver, 4, 0},
	{"verbs-window", &verbs_driver, 1, WEFT_EXPOSE_WINDOW},
	{"verbs-register", &verbs_driver, 1, WEFT_EXPOSE_REGISTER},
	{"verbs-bounce", &verbs_driver, 1, WEFT_EXPOSE_BOUNCE},
	{"verbs-pool", &verbs_driver, 1, WEFT_EXPOSE_POOL},
};

static int run(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(subjects); i++)
		if (strcmp(name, subjects[i].name) == 0)
			return conformance_run(&subjects[i]) != 0;
	(void)fprintf(stderr, "no driver is called '%s'\n", name);
	return 2;
}

int main(int argc, char **argv)
{
	int status = run(argc > 1 ? argv[1] : "");

	for (int i = 2; i < argc; i++)
		status |= run(argv[i]);
	return status;
}
