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

enum {
	OPTION_TARGET = CLI_FIRST_OPTION,
	OPTION_EXPORT,
	OPTION_LISTEN,
	OPTION_ALLOW,
	OPTION_HOLD,
	OPTION_UNFLUSHED,
};

static uint32_t hold_ms(const char *text)
{
	const uint64_t ms = cli_time("--hold", text) / 1000000;

	if (ms < MIN_HOLD_MS || ms > MAX_HOLD_MS)
		usage_error("--hold '%s' is out of range; give 100ms to 24h", text);
	return (uint32_t)ms;
}

static uint64_t unflushed_bytes(const char *text)
{
	const uint64_t bytes = cli_size("--unflushed", text, MAX_UNFLUSHED_BYTES);

	if (bytes < MIN_UNFLUSHED_BYTES)
		usage_error("--unflushed '%s' is too small; give 2m or more", text);
	return bytes;
}

static void refuse_second(const char *option, bool given)
{
	if (given)
		usage_error("%s is given twice; run one weft-nbd for each", option);
}

static void take_option(struct options *options, int option, const char *value)
{
	switch (option) {
	case OPTION_TARGET:
		refuse_second("--target", options->target.value != 0);
		options->target = cli_nid(value);
		break;
	case OPTION_EXPORT:
		refuse_second("--export", options->export_name != NULL);
		if (value[0] == '\0' || strlen(value) > BLOCK_MAX_NAME)
			usage_error("--export is empty or too long; give a name of 1 to %u bytes",
			            BLOCK_MAX_NAME);
		options->export_name = value;
		break;
	case OPTION_LISTEN:
		refuse_second("--listen", options->listen.text != NULL);
		address_parse(&options->listen, value);
		break;
	case OPTION_ALLOW:
		allow_add(&options->allow, value);
		break;
	case OPTION_UNFLUSHED:
		options->unflushed_bytes = unflushed_bytes(value);
		break;
	case OPTION_HOLD:
		options->hold_ms = hold_ms(value);
		break;
	default:
		if (!fabric_take_option(&options->fabric, option, value))
			usage_error("unexpected '%s'; see --help", value);
	}
}

void options_parse(struct options *options, int argc, char **argv)
{
	static const struct option known[] = {
		{"target", required_argument, NULL, OPTION_TARGET},
		{"export", required_argument, NULL, OPTION_EXPORT},
		{"listen", required_argument, NULL, OPTION_LISTEN},
		{"allow", required_argument, NULL, OPTION_ALLOW},
		{"hold", required_argument, NULL, OPTION_HOLD},
		{"unflushed", required_argument, NULL, OPTION_UNFLUSHED},
		FABRIC_OPTIONS_AND_END,
	};
	int option;

	*options = (struct options){.eal = cli_begin(&argc, &argv, help),
	                            .hold_ms = DEFAULT_HOLD_MS,
	                            .unflushed_bytes = DEFAULT_UNFLUSHED_BYTES};
	while ((option = cli_next(argc, argv, known)) != CLI_END)
		take_option(options, option, optarg);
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
