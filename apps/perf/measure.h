/* One measurement: a session, its memory, a warm-up and the timed run, for one message size. */
#ifndef APPS_PERF_MEASURE_H
#define APPS_PERF_MEASURE_H

#include "bench/protocol.h"
#include "perf/client.h"
#include "perf/content.h"
#include "perf/options.h"
#include "perf/samples.h"

#include <stdbool.h>
#include <stdint.h>

/* How the client or the server was set up during a run. */
struct setting {
	uint64_t page_size;
	uint32_t wait_mode;
	uint64_t cores[BENCH_CORE_WORDS];
};

/** Whether the thread could run on @p core. */
static inline bool setting_has_core(const struct setting *setting, uint32_t core)
{
	return core < BENCH_CORE_WORDS * 64 && (setting->cores[core / 64] >> core % 64 & 1);
}

/** The figures and settings of one measurement. */
struct result {
	uint64_t size;
	uint64_t iters;
	uint64_t bytes;
	uint64_t errors;
	uint64_t maybe_delivered;
	double seconds;
	double msgs_per_s;
	double bytes_per_s;
	struct summary half_rtt_ns; /* this and response_ns are set only if wants_samples() */
	struct summary response_ns;
	struct weft_nid target;
	struct weft_nid gateway; /* zero unless the server is behind a router */
	struct weft_node rails;
	enum buffer_kind memory;
	struct setting client;
	struct setting server; /* all zero with --selftest, whose protocol does not report it */
};

/**
 * Measure messages of @p size. Returns false if the run could not start. A run that failed later
 * has a result with errors. In both cases `client->failure` has the message.
 */
bool measure(struct client *client, struct content *content, uint32_t size, struct result *result);

/** Return the smaller of the client's and the server's page size. */
uint64_t result_page_size(const struct result *result);

#endif
