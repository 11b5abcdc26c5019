/* weftd: an LNet node that serves benchmarks, and on request storage, selftest and routing. */
#include "bench/server.h"
#include "block/target.h"
#include "common/cli.h"
#include "common/fabric.h"
#include "common/startup.h"
#include "common/text.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#define DEFAULT_NID "1@shm"

#define DEFAULT_SELFTEST_TIMEOUT_S 100U /* a kernel's */
#define NS_PER_S                   1000000000U

static const char help[] =
	"Usage: weftd [EAL-ARGUMENTS --] [--nid NID]... [OPTION]...\n"
	"\n"
	"Be an LNet node that serves weft-perf's benchmarks, on " DEFAULT_NID
	" unless NIDs are given.\n"
	"On SIGTERM or SIGINT, drain and exit.\n"
	"\n"
	"  --export NAME=PATH|ram:SIZE[,ro][,allow=NID]...\n"
	"                    serve a file, a block device or memory to weft-nbd, read-only with\n"
	"                    ro, and only to the NIDs allowed if there are any; up to 64\n"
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

struct options {
	struct eal_args eal;
	struct fabric fabric;
	struct export_specs *exports;
	bool selftest;
	uint32_t selftest_timeout_s;
};

enum {
	OPTION_EXPORT = CLI_FIRST_OPTION,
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

static void take_option(struct options *options, int option, const char *value)
{
	struct weft_engine_opts *const opts = &options->fabric.opts;

	switch (option) {
	case OPTION_EXPORT:
		export_specs_add(options->exports, value);
		break;
	case OPTION_SELFTEST:
		options->selftest = true;
		break;
	case OPTION_SELFTEST_TIMEOUT:
		options->selftest_timeout_s = selftest_timeout_s(value);
		break;
	case OPTION_ROUTER:
		opts->flags |= WEFT_ENGINE_ROUTER;
		break;
	case OPTION_ROUTER_CREDITS:
		opts->router_credits = (uint32_t)cli_count("--router-credits", value, UINT8_MAX);
		break;
	case OPTION_ROUTER_MEMORY:
		opts->router_max_bytes = fabric_allowance("--router-memory", value);
		break;
	default:
		if (!fabric_take_option(&options->fabric, option, value))
			usage_error("unexpected '%s'; give an address as --nid NID", value);
	}
}

static struct options parse_options(int argc, char **argv)
{
	static const struct option known[] = {
		{"export", required_argument, NULL, OPTION_EXPORT},
		{"selftest", no_argument, NULL, OPTION_SELFTEST},
		{"selftest-timeout", required_argument, NULL, OPTION_SELFTEST_TIMEOUT},
		{"router", no_argument, NULL, OPTION_ROUTER},
		{"router-credits", required_argument, NULL, OPTION_ROUTER_CREDITS},
		{"router-memory", required_argument, NULL, OPTION_ROUTER_MEMORY},
		FABRIC_OPTIONS_AND_END,
	};
	static struct export_specs exports;
	struct options options = {.eal = cli_begin(&argc, &argv, help), .exports = &exports};
	const struct weft_engine_opts *const opts = &options.fabric.opts;
	int option;

	while ((option = cli_next(argc, argv, known)) != CLI_END)
		take_option(&options, option, optarg);
	if (opts->nid_count == 0)
		fabric_take_option(&options.fabric, FABRIC_NID, DEFAULT_NID);
	if (!(opts->flags & WEFT_ENGINE_ROUTER) &&
	    (opts->router_credits != 0 || opts->router_max_bytes != 0))
		usage_error("--router-credits and --router-memory are for a router; add --router");
	if (!options.selftest && options.selftest_timeout_s != 0)
		usage_error("--selftest-timeout is for a test node; add --selftest");
	if (options.selftest && options.selftest_timeout_s == 0)
		options.selftest_timeout_s = DEFAULT_SELFTEST_TIMEOUT_S;
	return options;
}

static void on_log(enum weft_log_level level, const char *line, void *arg)
{
	(void)arg;
	if (level <= WEFT_LOG_NOTICE)
		say("%s", line);
}

static void announce(const struct weft_engine *engine, const struct options *options)
{
	struct weft_info info = {.size = sizeof(info)};
	char nid[WEFT_NID_TEXT];
	char pages[QUANTITY_TEXT];

	weft_engine_info(engine, &info);
	advise_on_hugepages(options->eal, &options->fabric.opts, info.page_size);
	printf("weftd %s ready on", weft_version());
	for (uint32_t i = 0; i < options->fabric.opts.nid_count; i++)
		printf(" %s", weft_nid_format(options->fabric.nids[i], nid));
	printf(": %u worker%s, %s wait, %s pages\n", info.workers, info.workers == 1 ? "" : "s",
	       wait_mode_names[info.wait_mode], format_size(info.page_size, pages));
	fflush(stdout);
}

/* @p target is NULL if there are no exports. */
static int serve(const struct options *options, struct block_target *target,
                 struct weft_error *error)
{
	struct weft_engine_opts opts = fabric_engine_opts(&options->fabric);
	struct server server;

	opts.on_log = on_log;
	const int rc = server_open(&server, options->eal, opts, options->selftest_timeout_s, error);

	if (rc < 0)
		return rc == -EINVAL ? EXIT_USAGE : EXIT_FAILURE;
	if (target != NULL) {
		if (block_target_attach(target, server.engine, error) < 0) {
			server_close(&server, 0);
			return EXIT_FAILURE;
		}
		server.guest =
			(struct server_guest){block_target_serve, block_target_drain, target};
	}
	announce(server.engine, options);
	return server_run(&server, error) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
	const struct options options = parse_options(argc, argv);
	struct block_target *target = NULL;
	struct weft_error error;

	/* Losing the reader of its log is no reason to drop the clients. */
	signal(SIGPIPE, SIG_IGN);
	hold_stop_signals();
	int status = startup_eal(options.eal, &error);

	if (status == EXIT_SUCCESS && options.exports->count > 0 &&
	    block_target_create(options.exports, &target, &error) < 0)
		status = EXIT_FAILURE;
	if (status == EXIT_SUCCESS)
		status = serve(&options, target, &error);
	block_target_destroy(target);
	if (status != EXIT_SUCCESS)
		say("%s", error.text);
	return status;
}
