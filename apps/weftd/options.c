#include "weftd/options.h"

#include "common/text.h"

#include <stdlib.h>

#define DEFAULT_SELFTEST_TIMEOUT_S 100U /* a kernel's */
#define NS_PER_S                   1000000000U

static const char help[] =
	"Usage: weftd [EAL-ARGUMENTS --] [--config FILE] [--check] [--nid NID]... [OPTION]...\n"
	"\n"
	"Be an LNet node that serves weft-perf's benchmarks, on " NODE_DEFAULT_NID
	" unless NIDs are given.\n"
	"On SIGTERM or SIGINT, drain and exit.\n"
	"\n"
	"  --config FILE     read the node's settings from YAML; the other options override them\n"
	"  --check           say whether the file and the options are valid, and start nothing\n"
	"  --export NAME=PATH|ram:SIZE[,ro][,allow=NID|any]...[,insecure]\n"
	"                    serve a file, a block device or memory to weft-nbd, read-only with\n"
	"                    ro; up to 64. Without allow, it is served over shared memory only.\n"
	"                    allow=NID serves the NIDs named and no others, and allow=any serves\n"
	"                    everyone. Clients on tcp and o2ib must connect from a port below\n"
	"                    1024, unless the export is insecure\n"
	"  --selftest        be a test node for Lustre's lst; any peer can then make it send traffic\n"
	"  --selftest-timeout T\n"
	"                    silence after which a console's session ends (default: 100s)\n"
	"  --router          forward messages between the networks of the NIDs\n"
	"  --router-credits N\n"
	"                    messages of one connection that are being forwarded (default: 8)\n"
	"  --router-memory S buffers for forwarding (default: 128m)\n"
	"  --help, --version\n"
	"\n" FABRIC_HELP "\n"
	"With EAL arguments, such as -l 2-3, each core gets a pinned worker. Without them\n"
	"there is one worker, not pinned. WEFT_RUNTIME_DIR names the folder where processes\n"
	"meet over shared memory.\n";

/* Those that override the file. */
struct flags {
	const char *config;
	struct fabric fabric;
	bool selftest;
	bool router;
	uint32_t selftest_timeout_s;
	uint32_t router_credits;
	uint64_t router_bytes;
};

enum {
	OPTION_CONFIG = CLI_FIRST_OPTION,
	OPTION_CHECK,
	OPTION_EXPORT,
	OPTION_SELFTEST,
	OPTION_SELFTEST_TIMEOUT,
	OPTION_ROUTER,
	OPTION_ROUTER_CREDITS,
	OPTION_ROUTER_MEMORY,
};

static uint32_t selftest_timeout_s(const char *text)
{
	const uint64_t ns = cli_time("--selftest-timeout", text);

	if (ns % NS_PER_S != 0 || ns / NS_PER_S > 86400)
		usage_error(
			"--selftest-timeout '%s' is out of range; give whole seconds, up to 24h",
			text);
	return (uint32_t)(ns / NS_PER_S);
}

static void take_option(struct flags *flags, struct options *options, int option, const char *value)
{
	switch (option) {
	case OPTION_CONFIG:
		if (flags->config != NULL)
			usage_error("--config is given twice; put the settings in one file");
		flags->config = value;
		break;
	case OPTION_CHECK:
		options->check_only = true;
		break;
	case OPTION_EXPORT:
		export_specs_add(&options->exports, value);
		break;
	case OPTION_SELFTEST:
		flags->selftest = true;
		break;
	case OPTION_SELFTEST_TIMEOUT:
		flags->selftest_timeout_s = selftest_timeout_s(value);
		break;
	case OPTION_ROUTER:
		flags->router = true;
		break;
	case OPTION_ROUTER_CREDITS:
		flags->router_credits = (uint32_t)cli_count("--router-credits", value, UINT8_MAX);
		break;
	case OPTION_ROUTER_MEMORY:
		flags->router_bytes = fabric_allowance("--router-memory", value);
		break;
	default:
		if (!fabric_take_option(&flags->fabric, option, value))
			usage_error(
				"unexpected '%s'; give an address as --nid NID, or a file as --config FILE",
				value);
	}
}

static int settle_router(const struct flags *flags, struct weft_engine_opts *opts,
                         struct weft_error *error)
{
	if (flags->router)
		opts->flags |= WEFT_ENGINE_ROUTER;
	if (!(opts->flags & WEFT_ENGINE_ROUTER) &&
	    (flags->router_credits != 0 || flags->router_bytes != 0))
		return explain(
			error, EXIT_USAGE,
			"--router-credits and --router-memory are for a router; add --router");
	if (flags->router_credits != 0)
		opts->router_credits = flags->router_credits;
	if (flags->router_bytes != 0)
		opts->router_max_bytes = flags->router_bytes;
	return EXIT_SUCCESS;
}

static int settle_selftest(const struct flags *flags, struct options *options,
                           struct weft_error *error)
{
	const struct weft_config *const file = options->node.file;
	const struct weft_host_config host =
		file != NULL ? *weft_config_host(file) : (struct weft_host_config){0};
	const uint32_t timeout_s = flags->selftest_timeout_s != 0 ? flags->selftest_timeout_s
	                                                          : host.selftest_timeout_s;

	if (flags->selftest || host.selftest)
		options->selftest_timeout_s =
			timeout_s != 0 ? timeout_s : DEFAULT_SELFTEST_TIMEOUT_S;
	else if (flags->selftest_timeout_s != 0)
		return explain(error, EXIT_USAGE,
		               "--selftest-timeout is for a test node; add --selftest");
	return EXIT_SUCCESS;
}

int options_read(struct options *options, int argc, char **argv, struct weft_error *error)
{
	static const struct option known[] = {
		{"config", required_argument, NULL, OPTION_CONFIG},
		{"check", no_argument, NULL, OPTION_CHECK},
		{"export", required_argument, NULL, OPTION_EXPORT},
		{"selftest", no_argument, NULL, OPTION_SELFTEST},
		{"selftest-timeout", required_argument, NULL, OPTION_SELFTEST_TIMEOUT},
		{"router", no_argument, NULL, OPTION_ROUTER},
		{"router-credits", required_argument, NULL, OPTION_ROUTER_CREDITS},
		{"router-memory", required_argument, NULL, OPTION_ROUTER_MEMORY},
		FABRIC_OPTIONS_AND_END,
	};
	const struct eal_args eal = cli_begin(&argc, &argv, help);
	struct node *const node = &options->node;
	struct flags flags = {0};
	int option;

	while ((option = cli_next(argc, argv, known)) != CLI_END)
		take_option(&flags, options, option, optarg);
	int status = node_open(node, flags.config, eal, &flags.fabric, error);

	if (node->file != NULL && options->exports.count == 0)
		export_specs_copy(&options->exports, node->file);
	if (status == EXIT_SUCCESS)
		status = settle_router(&flags, &node->fabric.opts, error);
	if (status == EXIT_SUCCESS)
		status = settle_selftest(&flags, options, error);
	return status == EXIT_SUCCESS ? node_check(node, error) : status;
}
