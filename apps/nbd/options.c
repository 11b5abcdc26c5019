/* Parses weft-nbd's command line. */
#include "nbd/options.h"

#include "block/protocol.h"
#include "common/text.h"

#include <string.h>

#define DEFAULT_HOLD_MS 30000U
#define MIN_HOLD_MS     100U
#define MAX_HOLD_MS     86400000U

#define DEFAULT_UNFLUSHED_BYTES (UINT64_C(128) << 20)
#define MIN_UNFLUSHED_BYTES     (UINT64_C(2) << 20)
#define MAX_UNFLUSHED_BYTES     (UINT64_C(64) << 30)

static const char help[] =
	"Usage: weft-nbd [EAL-ARGUMENTS --] --target NID --export NAME --listen WHERE [OPTION]...\n"
	"\n"
	"Serve an export of a weftd to NBD clients. The target need not run yet.\n"
	"On SIGTERM or SIGINT, drain and exit. On SIGUSR1, print one line of counts.\n"
	"\n"
	"  --target NID      the weftd\n"
	"  --export NAME     its export; clients ask for this name, or for none\n"
	"  --listen WHERE    unix:PATH, for this user only; or HOST:PORT, for the clients of --allow\n"
	"  --allow NET       serve this address or network, such as 192.0.2.0/24; may be repeated\n"
	"                    (default: this host's own addresses)\n"
	"  --hold T          how long a request waits for a silent target before EIO (default: 30s)\n"
	"  --unflushed SIZE  memory for writes that may have to be sent again (default: 128m)\n"
	"  --help, --version\n"
	"\n" FABRIC_HELP "\n"
	"There is one worker. An EAL argument such as -l 2 pins it. WEFT_RUNTIME_DIR names\n"
	"the folder where processes meet over shared memory.\n";

static void parse_export(void *arg, const char *name)
{
	if (name[0] == '\0' || strlen(name) > BLOCK_MAX_NAME)
		usage_error("--export is empty or too long; give a name of 1 to %u bytes",
		            BLOCK_MAX_NAME);
	*(const char **)arg = name;
}

void options_parse(struct options *options, int argc, char **argv)
{
	const char *const once = "run one weft-nbd for each";
	const struct cli_option table[] = {
		{"--target", .nid = &options->target, .if_repeated = once},
		{"--export", .parse = parse_export, .arg = &options->export_name,
	         .if_repeated = once},
		{"--listen", .parse = address_parse, .arg = &options->listen, .if_repeated = once},
		{"--allow", .parse = allow_add, .arg = &options->allow},
		{"--hold", .ms = &options->hold_ms, .min = MIN_HOLD_MS, .max = MAX_HOLD_MS},
		{"--unflushed", .size = &options->unflushed_bytes, .min = MIN_UNFLUSHED_BYTES,
	         .max = MAX_UNFLUSHED_BYTES},
		{0},
	};
	struct cli cli = {.help = help};

	*options = (struct options){.hold_ms = DEFAULT_HOLD_MS,
	                            .unflushed_bytes = DEFAULT_UNFLUSHED_BYTES};
	cli_add(&cli, table);
	fabric_add_options(&cli, &options->fabric);
	options->eal = cli_parse(&cli, argc, argv);
	if (options->target.value == 0)
		usage_error("the target is missing; add --target NID, such as 1@shm");
	if (options->export_name == NULL)
		usage_error("the export is missing; add --export NAME, as the target calls it");
	if (options->listen.text == NULL)
		usage_error("the address is missing; add --listen unix:PATH or --listen HOST:PORT");
	if (options->listen.path != NULL && options->allow.count > 0)
		usage_error(
			"--allow is for clients on TCP; leave it out, or give --listen HOST:PORT");
}
