/* weft-perf's command line. */
#ifndef APPS_PERF_OPTIONS_H
#define APPS_PERF_OPTIONS_H

#include "bench/buffer.h"
#include "common/cli.h"
#include "common/fabric.h"

#include <stdbool.h>
#include <stdint.h>
#include <weft/weft.h>

enum test {
	TEST_LAT,
	TEST_RATE,
	TEST_BW
};
enum operation {
	OP_PUT,
	OP_GET,
	OP_CALL,  /* an RPC whose data has the bytes; for the lat test its reply has as many */
	OP_FETCH, /* an RPC whose reply has the bytes */
};
/* What happens to the payload of the messages. */
enum pattern {
	PATTERN_NEW,     /* the sender writes each message, and the receiver reads it */
	PATTERN_SAME,    /* one unchanged buffer is sent again and again */
	PATTERN_CHECKED, /* each batch is written before it is timed, and compared afterwards */
};
enum local_transport {
	LOCAL_SHM,
	LOCAL_TCP
};
enum format {
	FORMAT_TEXT,
	FORMAT_JSON,
	FORMAT_CSV
};

extern const char *const test_names[];
extern const char *const operation_names[];
extern const char *const pattern_names[];

struct options {
	struct eal_args eal;
	enum test test;
	enum operation op;
	struct weft_nid target; /* unused with --local */
	bool local;             /* --local: start the server as a child process */
	enum local_transport local_transport;
	bool selftest;
	struct fabric fabric;

	uint64_t first_size; /* --all doubles the size until it reaches `last_size` */
	uint64_t last_size;
	bool sweep;
	uint64_t iters;       /* UINT64_MAX: no limit */
	uint64_t duration_ns; /* 0: no limit */
	uint32_t depth;       /* as asked for; see options_depth() */
	uint64_t rate;        /* messages a second; 0: as many as possible */

	enum buffer_kind memory;
	uint32_t fragments;
	enum pattern pattern;
	bool verify;
	const char *data_path;
	const char *output_path;

	enum format format;
	const char *plot_path;
};

/** Parse the command line. Exits on wrong usage, and after --help or --version. */
struct options options_parse(int argc, char **argv);

/** Return how many messages of @p size to keep in flight: --depth, or fewer to limit memory. */
uint32_t options_depth(const struct options *options, uint64_t size);

/** Whether the server echoes each PUT back, as the PUT latency test needs. */
static inline bool wants_echo(const struct options *options)
{
	return options->test == TEST_LAT && options->op == OP_PUT && !options->selftest;
}

/** Whether the messages are calls of <weft/rpc.h>. */
static inline bool wants_calls(const struct options *options)
{
	return options->op == OP_CALL || options->op == OP_FETCH;
}

/** Whether each message is timed, and not just the run. */
static inline bool wants_samples(const struct options *options)
{
	return options->test == TEST_LAT || options->rate != 0;
}

#endif
