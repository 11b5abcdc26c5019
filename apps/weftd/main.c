/* weftd: a node that serves benchmarks. */
#include "bench/server.h"
#include "common/cli.h"
#include "common/fabric.h"
#include "common/startup.h"
#include "common/text.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#define DEFAULT_NID "1@shm"

static const char help[] =
	"Usage: weftd [EAL-ARGUMENTS --] [--nid NID]... [OPTION]...\n"
	"\n"
	"Serve weft-perf's benchmarks until SIGTERM or SIGINT, then drain and exit.\n"
	"\n"
	"  --nid NID         listen on this address; up to 8 (default: " DEFAULT_NID ")\n"
	"  --help, --version\n"
	"\n" FABRIC_HELP "\n"
	"With EAL arguments, such as -l 2-3, each core gets a pinned worker. Without them\n"
	"there is one worker, not pinned. WEFT_RUNTIME_DIR names the folder where processes\n"
	"meet over shared memory.\n";

struct options {
	struct eal_args eal;
	struct weft_nid nids[WEFT_MAX_NIDS];
	uint32_t nid_count;
	struct weft_engine_opts fabric;
};

static void add_nid(struct options *options, const char *text)
{
	const struct weft_nid nid = cli_nid(text);

	for (uint32_t i = 0; i < options->nid_count; i++) {
		if (options->nids[i].value == nid.value)
			usage_error("--nid %s is given twice; remove one", text);
	}
	if (options->nid_count == WEFT_MAX_NIDS)
		usage_error("--nid %s is one too many; give at most %u", text, WEFT_MAX_NIDS);
	options->nids[options->nid_count++] = nid;
}

static struct options parse_options(int argc, char **argv)
{
	enum {
		OPTION_NID = CLI_FIRST_OPTION
	};
	static const struct option known[] = {
		{"nid", required_argument, NULL, OPTION_NID},
		FABRIC_OPTIONS_AND_END,
	};
	struct options options = {.eal = cli_begin(&argc, &argv, help)};
	int option;

	while ((option = cli_next(argc, argv, known)) != CLI_END) {
		if (option == OPTION_NID)
			add_nid(&options, optarg);
		else if (!fabric_take_option(&options.fabric, option, optarg))
			usage_error("unexpected '%s'; give an address as --nid NID", optarg);
	}
	if (options.nid_count == 0)
		add_nid(&options, DEFAULT_NID);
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
	advise_on_hugepages(options->eal, &options->fabric, info.page_size);
	printf("weftd %s ready on", weft_version());
	for (uint32_t i = 0; i < options->nid_count; i++)
		printf(" %s", weft_nid_format(options->nids[i], nid));
	printf(": %u worker%s, %s wait, %s pages\n", info.workers, info.workers == 1 ? "" : "s",
	       wait_mode_names[info.wait_mode], format_size(info.page_size, pages));
	fflush(stdout);
}

static int serve(const struct options *options, struct weft_error *error)
{
	struct weft_engine_opts opts = options->fabric;
	struct server server;

	opts.nids = options->nids;
	opts.nid_count = options->nid_count;
	opts.on_log = on_log;
	const int rc = server_open(&server, options->eal, opts, error);

	if (rc < 0)
		return rc == -EINVAL ? EXIT_USAGE : EXIT_FAILURE;
	announce(server.engine, options);
	return server_run(&server, error) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
	const struct options options = parse_options(argc, argv);
	struct weft_error error;

	/* Losing the reader of its log is no reason to drop the clients. */
	signal(SIGPIPE, SIG_IGN);
	hold_stop_signals();
	int status = startup_eal(options.eal, &error);

	if (status == EXIT_SUCCESS)
		status = serve(&options, &error);
	if (status != EXIT_SUCCESS)
		say("%s", error.text);
	return status;
}
