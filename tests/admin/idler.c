/* A program that embeds an engine of two workers, and forgets to poll the second. */
#include <stdio.h>
#include <stdlib.h>

#include "common/startup.h"

int main(void)
{
	const struct weft_nid nid = cli_nid("9@shm");
	const struct weft_engine_opts opts = {.size = sizeof(opts),
	                                      .flags = WEFT_ENGINE_CONTROL,
	                                      .nids = &nid,
	                                      .nid_count = 1,
	                                      .workers = 2};
	struct weft_engine *engine;

	hold_stop_signals();
	if (weft_engine_create(&opts, &engine, NULL) != 0)
		return EXIT_FAILURE;
	puts("ready");
	(void)fflush(stdout);
	stop_on_signals(engine);
	while (weft_wait(weft_engine_worker(engine, 0), 1, WEFT_FOREVER) >= 0)
		continue;
	hold_stop_signals();
	weft_engine_destroy(engine, 0);
	return EXIT_SUCCESS;
}
