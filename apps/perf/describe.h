/* What a run was, in words: shared by the text report and the plot. */
#ifndef APPS_PERF_DESCRIBE_H
#define APPS_PERF_DESCRIBE_H

#include "perf/measure.h"
#include "perf/options.h"

#define DESCRIPTION_TEXT 512U

/** The networks that carried the traffic: "shm", "tcp+tcp1", or "o2ib via tcp". */
const char *describe_transport(const struct result *result, char text[DESCRIPTION_TEXT]);

/** "PUT latency over shm" */
const char *describe_test(const struct options *options, const struct result *result,
                          char text[DESCRIPTION_TEXT]);

/** "depth 1, cores 0 and 1, adaptive wait, 4 KiB pages, weft 0.2.0" */
const char *describe_setting(const struct options *options, const struct result *result,
                             char text[DESCRIPTION_TEXT]);

static inline bool setting_has_core(const struct setting *setting, uint32_t core)
{
	return core < BENCH_CORE_WORDS * 64 && (setting->cores[core / 64] >> core % 64 & 1);
}

#endif
