#include "perf/options.h"

#include "bench/protocol.h"
#include "common/fabric.h"
#include "common/network.h"
#include "common/text.h"
#include "selftest/wire.h"

#define DEFAULT_DURATION_NS UINT64_C(1000000000)
#define SWEEP_DURATION_NS   UINT64_C(200000000)
#define SWEEP_LAST_SIZE     (4U << 20)
#define MAX_ITERS           UINT64_C(1000000000000)
#define MAX_SOURCE_BYTES    (UINT64_C(4) << 30)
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
	"  --op put|get      the operation (default: put)\n"
	"  --size S          bytes in a message, from 0 to 1g\n"
	"  --all             each power of two from 1 B to 4 MiB\n"
	"  --iters N         stop after N messages\n"
	"  --duration T      stop after T (default: 1s, or 200ms for each size of --all)\n"
	"  --depth D         messages in flight, up to 1024\n"
	"  --rate N          offer N messages a second, and time each from when it was due\n"
	"\n"
	"Data\n"
	"  --verify          send a pattern that differs in each message, and check every byte\n"
	"  --data FILE       send this file once instead, and check every byte\n"
	"  --output FILE     save what arrived of --data\n"
	"  --memory KIND     pool (default; a region above 1 MiB), region or plain\n"
	"  --fragments N     scatter each message over N fragments, up to 256\n"
	"  --rewrite         write to the source before each send (rate and bw, with put)\n"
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
const char *const operation_names[] = {[OP_PUT] = "put", [OP_GET] = "get", NULL};

static const struct {
	uint32_t size;
	uint32_t depth;
} defaults[] = {
	[TEST_LAT] = {8, 1},
	[TEST_RATE] = {8, 128},
	[TEST_BW] = {1U << 20, 16},
};

enum key {
	KEY_LOCAL,
	KEY_SELFTEST,
	KEY_OP,
	KEY_SIZE,
	KEY_ALL,
	KEY_ITERS,
	KEY_DURATION,
	KEY_DEPTH,
	KEY_RATE,
	KEY_VERIFY,
	KEY_DATA,
	KEY_OUTPUT,
	KEY_MEMORY,
	KEY_FRAGMENTS,
	KEY_REWRITE,
	KEY_JSON,
	KEY_CSV,
	KEY_PLOT,
	KEYS,
};

#define OPTION(key, name, argument) [key] = {name, argument, NULL, CLI_FIRST_OPTION + (key)}

static const struct option known[] = {
	OPTION(KEY_LOCAL, "local", required_argument),
	OPTION(KEY_SELFTEST, "selftest", no_argument),
	OPTION(KEY_OP, "op", required_argument),
	OPTION(KEY_SIZE, "size", required_argument),
	OPTION(KEY_ALL, "all", no_argument),
	OPTION(KEY_ITERS, "iters", required_argument),
	OPTION(KEY_DURATION, "duration", required_argument),
	OPTION(KEY_DEPTH, "depth", required_argument),
	OPTION(KEY_RATE, "rate", required_argument),
	OPTION(KEY_VERIFY, "verify", no_argument),
	OPTION(KEY_DATA, "data", required_argument),
	OPTION(KEY_OUTPUT, "output", required_argument),
	OPTION(KEY_MEMORY, "memory", required_argument),
	OPTION(KEY_FRAGMENTS, "fragments", required_argument),
	OPTION(KEY_REWRITE, "rewrite", no_argument),
	OPTION(KEY_JSON, "json", no_argument),
	OPTION(KEY_CSV, "csv", no_argument),
	OPTION(KEY_PLOT, "plot", required_argument),
	FABRIC_OPTIONS_AND_END,
};

static const struct {
	enum key first;
	enum key second;
	const char *reason;
} conflicts[] = {
	{KEY_SIZE, KEY_ALL, "both set the size"},
	{KEY_ITERS, KEY_DURATION, "both end the run"},
	{KEY_DATA, KEY_ITERS, "both end the run"},
	{KEY_DATA, KEY_DURATION, "both end the run"},
	{KEY_JSON, KEY_CSV, "both set the format"},
	{KEY_REWRITE, KEY_VERIFY, "both write the source"},
	{KEY_REWRITE, KEY_DATA, "both write the source"},
	{KEY_SELFTEST, KEY_DATA, "both choose the bytes"},
	{KEY_SELFTEST, KEY_REWRITE, "both choose the bytes"},
	{KEY_SELFTEST, KEY_FRAGMENTS, "both lay out the memory"},
};

/* The command line as text. An option that was not given is NULL. */
struct words {
	const char *test;
	const char *target;
	const char *given[KEYS];
};

static struct words read_words(int argc, char **argv, struct fabric *fabric)
{
	struct words words = {0};
	int option;

	while ((option = cli_next(argc, argv, known)) != CLI_END) {
		if (fabric_take_option(fabric, option, optarg))
			continue;
		if (option != CLI_WORD)
			words.given[option - CLI_FIRST_OPTION] = optarg != NULL ? optarg : "";
		else if (words.test == NULL)
			words.test = optarg;
		else if (words.target == NULL)
			words.target = optarg;
		else
			usage_error("unexpected '%s'; give one test and one NID", optarg);
	}
	for (size_t i = 0; i < ARRAY_SIZE(conflicts); i++) {
		if (words.given[conflicts[i].first] != NULL &&
		    words.given[conflicts[i].second] != NULL)
			usage_error("--%s and --%s %s; give only one",
			            known[conflicts[i].first].name, known[conflicts[i].second].name,
			            conflicts[i].reason);
	}
	return words;
}

static void parse_target(struct options *options, const struct words *words)
{
	static const char *const transports[] = {"shm", "tcp", NULL};
	const bool local = words->given[KEY_LOCAL] != NULL;

	if (local == (words->target != NULL))
		usage_error(
			"%s; give either the NID of a running weftd, such as 1@shm, or --local shm",
			local ? "there are two targets" : "there is no target");
	if (local) {
		options->local =
			LOCAL_SHM + cli_choice("--local", words->given[KEY_LOCAL], transports);
		if (eal_args_value(options->eal, "--lcores") != NULL)
			usage_error(
				"--local cannot share out --lcores; name the cores with -l or -c");
		return;
	}
	options->target = cli_nid(words->target);
	bool is_own = network_is(options->target, "lo");

	for (uint32_t i = 0; i < options->fabric.opts.nid_count; i++)
		is_own |= options->fabric.nids[i].value == options->target.value;
	if (is_own)
		usage_error("%s is this process itself; give the NID of a weftd, or --local shm",
		            words->target);
}

static void parse_load(struct options *options, const char *const *given)
{
	options->sweep = given[KEY_ALL] != NULL;
	options->first_size = options->sweep ? 1 : defaults[options->test].size;
	if (given[KEY_SIZE] != NULL)
		options->first_size = cli_size("--size", given[KEY_SIZE], WEFT_MAX_TRANSFER);
	options->last_size = options->sweep ? SWEEP_LAST_SIZE : options->first_size;

	options->iters = UINT64_MAX;
	if (given[KEY_ITERS] != NULL)
		options->iters = cli_count("--iters", given[KEY_ITERS], MAX_ITERS);
	else if (given[KEY_DURATION] != NULL)
		options->duration_ns = cli_time("--duration", given[KEY_DURATION]);
	else if (given[KEY_DATA] == NULL)
		options->duration_ns = options->sweep ? SWEEP_DURATION_NS : DEFAULT_DURATION_NS;

	options->depth = defaults[options->test].depth;
	if (given[KEY_DEPTH] != NULL)
		options->depth = (uint32_t)cli_count("--depth", given[KEY_DEPTH], BENCH_MAX_DEPTH);
	if (given[KEY_RATE] != NULL)
		options->rate = cli_count("--rate", given[KEY_RATE], MAX_RATE);
	if (given[KEY_OP] != NULL)
		options->op = cli_choice("--op", given[KEY_OP], operation_names);
}

static void parse_data(struct options *options, const char *const *given)
{
	options->data_path = given[KEY_DATA];
	options->output_path = given[KEY_OUTPUT];
	options->verify = given[KEY_VERIFY] != NULL || options->data_path != NULL;
	options->rewrite = given[KEY_REWRITE] != NULL;
	options->fragments = 1;
	if (given[KEY_FRAGMENTS] != NULL)
		options->fragments =
			(uint32_t)cli_count("--fragments", given[KEY_FRAGMENTS], WEFT_MAX_IOV);
	if (given[KEY_MEMORY] != NULL)
		options->memory = cli_choice("--memory", given[KEY_MEMORY], buffer_kind_names);

	if (options->output_path != NULL && options->data_path == NULL)
		usage_error("--output saves what arrived of a file; add --data FILE");
	if (options->data_path != NULL && options->first_size == 0)
		usage_error("--data cannot travel in empty messages; give a --size above 0");
	if (options->rewrite && (options->test == TEST_LAT || options->op == OP_GET))
		usage_error("--rewrite is for a stream of PUTs; use rate or bw, with --op put");
	if (options->rewrite && options->depth * options->last_size > MAX_SOURCE_BYTES)
		usage_error(
			"--rewrite would need more than 4 GiB of sources; lower --size or --depth");
}

static void fit_to_selftest(struct options *options, const char *const *given)
{
	static const enum key of_bulk[] = {KEY_SIZE, KEY_ALL, KEY_VERIFY, KEY_MEMORY};

	options->selftest = true;
	if (options->test != TEST_BW) {
		for (size_t i = 0; i < ARRAY_SIZE(of_bulk); i++) {
			if (given[of_bulk[i]] != NULL)
				usage_error("--%s is for bulk, which a selftest ping lacks; use bw",
				            known[of_bulk[i]].name);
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
		            given[KEY_SIZE]);
	}
}

struct options options_parse(int argc, char **argv)
{
	struct options options = {.eal = cli_begin(&argc, &argv, help)};
	const struct words words = read_words(argc, argv, &options.fabric);

	if (words.test == NULL)
		usage_error("name a test, as in: weft-perf lat --local shm; see --help");
	options.test = cli_choice("the test", words.test, test_names);
	parse_target(&options, &words);
	parse_load(&options, words.given);
	parse_data(&options, words.given);
	if (words.given[KEY_SELFTEST] != NULL)
		fit_to_selftest(&options, words.given);
	if (words.given[KEY_JSON] != NULL)
		options.format = FORMAT_JSON;
	if (words.given[KEY_CSV] != NULL)
		options.format = FORMAT_CSV;
	options.plot_path = words.given[KEY_PLOT];
	return options;
}
