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

/* How one end ran. */
struct setting {
	uint64_t page_size;
	uint32_t wait_mode;
	uint64_t cores[BENCH_CORE_WORDS];
};

struct result {
	uint64_t size;
	uint64_t iters;
	uint64_t bytes;
	uint64_t errors;
	uint64_t maybe_delivered;
	double seconds;
	double msgs_per_s;
	double bytes_per_s;
	struct summary half_rtt_ns; /* both only if wants_samples() */
	struct summary response_ns;
	struct weft_nid target;
	struct weft_nid gateway; /* zero if there is none */
	struct weft_node rails;
	enum buffer_kind memory;
	struct setting client;
	struct setting server; /* all zero with --selftest, which does not tell */
};

/**
 * Returns false if the run could not start. One that failed later has a result with errors.
 * Either way, the client holds the reason.
 */
bool measure(struct client *client, const struct options *options, struct content *content,
             uint32_t size, struct result *result);

/** The smaller of the two ends'. */
uint64_t result_page_size(const struct result *result);

#endif
