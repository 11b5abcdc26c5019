#include "perf/options.h"

#include "bench/protocol.h"
#include "common/fabric.h"
#include "common/network.h"
#include "common/text.h"
#include "selftest/wire.h"

#include <weft/rpc.h>

#define DEFAULT_DURATION_NS UINT64_C(1000000000)
#define SWEEP_DURATION_NS   UINT64_C(200000000)
#define SWEEP_LAST_SIZE     (4U << 20)
#define MAX_ITERS           UINT64_C(1000000000000)
#define MAX_WINDOW_BYTES    (UINT64_C(256) << 20) /* of new bytes in flight */
#define MAX_RATE            UINT64_C(1000000000)

static const char help[] =
	"Usage: weft-perf [EAL-ARGUMENTS --] lat|rate|bw (NID | --local shm|tcp) [OPTION]...\n"
	"\n"
	"Measure against the weftd at NID, or against a second process that --local starts.\n"
	"\n"
	"  lat               half round trip    (default: 8 B, depth 1)\n"
	"  rate              messages a second  (default: 8 B, depth 128)\n"
	"  bw                bytes a second     (default: 1 MiB, depth 16)\n"
	"\n"
	"Load\n"
	"  --selftest        use the target's lnet_selftest, as a Lustre kernel has it: ping RPCs for\n"
	"                    lat and rate, and brw RPCs of up to 1m for bw\n"
	"  --op put|get|call|fetch\n"
	"                    the operation (default: put); call and fetch are RPCs that have the\n"
	"                    bytes in their data and in their reply\n"
	"  --size S          bytes in a message, from 0 to 1g\n"
	"  --all             each power of two from 1 B to 4 MiB\n"
	"  --iters N         stop after N messages\n"
	"  --duration T      stop after T (default: 1s, or 200ms for each size of --all)\n"
	"  --depth D         messages in flight, up to 1024\n"
	"  --rate N          offer N messages a second, and time each from when it was due\n"
	"\n"
	"Data\n"
	"  --rewrite         the default: the sender writes new bytes into each message, and the\n"
	"                    receiver reads them all; lowers the depth to fit 256 MiB\n"
	"  --same-bytes      send one unchanged buffer that nobody reads, as ucx_perftest does\n"
	"  --verify          send a pattern that differs in each message, and check every byte\n"
	"  --data FILE       send this file once instead, and check every byte\n"
	"  --output FILE     save what arrived of --data\n"
	"  --memory KIND     pool (default; a region above 1 MiB), region or plain\n"
	"  --fragments N     scatter each message over N fragments, up to 256\n"
	"\n"
	"Results\n"
	"  --json, --csv     for programs to read\n"
	"  --plot FILE.svg   draw the results against message size\n"
	"  --help, --version\n"
	"\n" FABRIC_HELP "\n"
	"Examples\n"
	"  weft-perf -l 0-1 -- lat --local shm\n"
	"  weft-perf bw 1@shm --all --plot bandwidth.svg\n"
	"  weft-perf bw 1@shm --op get --data disk.img --verify --output copy.img\n";

const char *const test_names[] = {[TEST_LAT] = "lat", [TEST_RATE] = "rate", [TEST_BW] = "bw", NULL};
const char *const operation_names[] = {
	[OP_PUT] = "put", [OP_GET] = "get", [OP_CALL] = "call", [OP_FETCH] = "fetch", NULL};
const char *const pattern_names[] = {
	[PATTERN_NEW] = "new", [PATTERN_SAME] = "same", [PATTERN_CHECKED] = "checked"};

static const struct {
	uint32_t size;
	uint32_t depth;
} defaults[] = {
	[TEST_LAT] = {8, 1},
	[TEST_RATE] = {8, 128},
	[TEST_BW] = {1U << 20, 16},
};

/* Pairs of options that exclude each other. */
static const struct {
	const char *first;
	const char *second;
	const char *reason;
} conflicts[] = {
	{"--size", "--all", "both set the size"},
	{"--iters", "--duration", "both end the run"},
	{"--data", "--iters", "both end the run"},
	{"--data", "--duration", "both end the run"},
	{"--json", "--csv", "both set the format"},
	{"--same-bytes", "--rewrite", "both choose the bytes"},
	{"--same-bytes", "--verify", "both choose the bytes"},
	{"--same-bytes", "--data", "both choose the bytes"},
	{"--selftest", "--data", "both choose the bytes"},
	{"--selftest", "--fragments", "both lay out the memory"},
};

/* @p nid is the NID operand, or NULL. */
static void parse_target(struct options *options, const char *nid)
{
	if (options->local == (nid != NULL))
		usage_error(
			"%s; give either the NID of a running weftd, such as 1@shm, or --local shm",
			options->local ? "there are two targets" : "there is no target");
	if (options->local) {
		if (eal_args_value(options->eal, "--lcores") != NULL)
			usage_error(
				"--local cannot share out --lcores; name the cores with -l or -c");
		return;
	}
	options->target = cli_target(nid);
	bool is_own = network_is(options->target, "lo");

	for (uint32_t i = 0; i < options->fabric.opts.nid_count; i++)
		is_own |= options->fabric.nids[i].value == options->target.value;
	if (is_own)
		usage_error("%s is this process itself; give the NID of a weftd, or --local shm",
		            nid);
}

/* Set the defaults that depend on the test or on other options. */
static void apply_defaults(struct options *options, const struct cli *cli)
{
	if (!cli_given(cli, "--size"))
		options->first_size = options->sweep ? 1 : defaults[options->test].size;
	options->last_size = options->sweep ? SWEEP_LAST_SIZE : options->first_size;
	if (options->iters == UINT64_MAX && options->duration_ns == 0 && options->data_path == NULL)
		options->duration_ns = options->sweep ? SWEEP_DURATION_NS : DEFAULT_DURATION_NS;
	if (options->depth == 0)
		options->depth = defaults[options->test].depth;
	options->verify |= options->data_path != NULL;
	/* Selftest's protocol fixes the bytes of its bulk data. */
	if (options->selftest)
		options->pattern = PATTERN_SAME;
	else if (options->verify)
		options->pattern = PATTERN_CHECKED;
}

static void check_data_options(const struct options *options)
{
	if (options->output_path != NULL && options->data_path == NULL)
		usage_error("--output saves what arrived of a file; add --data FILE");
	if (options->data_path != NULL && options->first_size == 0)
		usage_error("--data cannot travel in empty messages; give a --size above 0");
}

static void check_call_options(const struct options *options, const struct cli *cli)
{
	static const char *const others[] = {"--selftest", "--verify", "--data"};

	for (size_t i = 0; i < ARRAY_SIZE(others); i++) {
		if (cli_given(cli, others[i]))
			usage_error("%s works only with --op put or get; leave one of them out",
			            others[i]);
	}
	if (options->depth > WEFT_RPC_MAX_DEPTH)
		usage_error("a client has at most %u calls open; lower --depth",
		            WEFT_RPC_MAX_DEPTH);
}

/* Restrict the sizes to those that lnet_selftest's ping and brw RPCs can carry. */
static void apply_selftest_limits(struct options *options, const struct cli *cli, const char *size)
{
	static const char *const bulk_options[] = {"--size", "--all", "--verify", "--memory"};

	if (options->test != TEST_BW) {
		for (size_t i = 0; i < ARRAY_SIZE(bulk_options); i++) {
			if (cli_given(cli, bulk_options[i]))
				usage_error("%s is for bulk, which a selftest ping lacks; use bw",
				            bulk_options[i]);
		}
		if (options->op == OP_GET)
			usage_error("a selftest ping is a PUT each way; use bw for --op get");
		options->first_size = options->last_size = ST_MESSAGE_BYTES;
	} else if (options->sweep) {
		options->first_size = sizeof(uint64_t);
		options->last_size = WEFT_MAX_MESSAGE;
	} else if (options->first_size == 0 || options->first_size > WEFT_MAX_MESSAGE ||
	           options->first_size % sizeof(uint64_t) != 0) {
		usage_error("selftest cannot move --size %s; give a multiple of 8, from 8 to 1m",
		            size);
	}
}

struct options options_parse(int argc, char **argv)
{
	static const char *const transports[] = {[LOCAL_SHM] = "shm", [LOCAL_TCP] = "tcp", NULL};
	struct options options = {.iters = UINT64_MAX, .fragments = 1};
	const char *size = NULL;
	const struct cli_option table[] = {
		{"--local", .choice = &options.local_transport, .choices = transports},
		{"--selftest", .flag = &options.selftest},
		{"--op", .choice = &options.op, .choices = operation_names},
		{"--size", .size = &options.first_size, .max = WEFT_MAX_TRANSFER, .text = &size},
		{"--all", .flag = &options.sweep},
		{"--iters", .count64 = &options.iters, .min = 1, .max = MAX_ITERS},
		{"--duration", .ns = &options.duration_ns},
		{"--depth", .count = &options.depth, .min = 1, .max = BENCH_MAX_DEPTH},
		{"--rate", .count64 = &options.rate, .min = 1, .max = MAX_RATE},
		{"--verify", .flag = &options.verify},
		{"--data", .text = &options.data_path},
		{"--output", .text = &options.output_path},
		{"--memory", .choice = &options.memory, .choices = buffer_kind_names},
		{"--fragments", .count = &options.fragments, .min = 1, .max = WEFT_MAX_IOV},
		{"--rewrite", .bits = &options.pattern, .mask = PATTERN_NEW},
		{"--same-bytes", .bits = &options.pattern, .mask = PATTERN_SAME},
		{"--json", .bits = &options.format, .mask = FORMAT_JSON},
		{"--csv", .bits = &options.format, .mask = FORMAT_CSV},
		{"--plot", .text = &options.plot_path},
		{0},
	};
	struct cli cli = {
		.help = help, .max_operands = 2, .if_surplus = "give one test and one NID"};

	cli_add(&cli, table);
	fabric_add_options(&cli, &options.fabric);
	options.eal = cli_parse(&cli, argc, argv);
	for (size_t i = 0; i < ARRAY_SIZE(conflicts); i++) {
		if (cli_given(&cli, conflicts[i].first) && cli_given(&cli, conflicts[i].second))
			usage_error("%s and %s %s; give only one", conflicts[i].first,
			            conflicts[i].second, conflicts[i].reason);
	}
	if (cli.operands[0] == NULL)
		usage_error("name a test, as in: weft-perf lat --local shm; see --help");
	options.test = cli_choice("the test", cli.operands[0], test_names);
	options.local = cli_given(&cli, "--local");
	parse_target(&options, cli.operands[1]);
	apply_defaults(&options, &cli);
	check_data_options(&options);
	if (wants_calls(&options))
		check_call_options(&options, &cli);
	if (options.selftest)
		apply_selftest_limits(&options, &cli, size);
	return options;
}

uint32_t options_depth(const struct options *options, uint64_t size)
{
	if (options->pattern != PATTERN_NEW || options->depth * size <= MAX_WINDOW_BYTES)
		return options->depth;
	return (uint32_t)MAX_OF(MAX_WINDOW_BYTES / size, 1);
}
