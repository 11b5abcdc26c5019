/* Parses weft-nbd's command line, and merges it with the configuration file. */
#include "nbd/options.h"

#include "block/protocol.h"
#include "common/node.h"
#include "common/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_HOLD_MS 30000U
#define MIN_HOLD_MS     100U
#define MAX_HOLD_MS     86400000U

#define DEFAULT_UNFLUSHED_BYTES (UINT64_C(128) << 20)
#define MIN_UNFLUSHED_BYTES     (UINT64_C(2) << 20)
#define MAX_UNFLUSHED_BYTES     (UINT64_C(64) << 30)

static const char help[] =
	"Usage: weft-nbd [EAL-ARGUMENTS --] --target NID --export NAME --listen WHERE [OPTION]...\n"
	"       weft-nbd [EAL-ARGUMENTS --] --config FILE [--check] [OPTION]...\n"
	"\n"
	"Serve exports of one or more weftd targets to NBD clients. A target need not run yet.\n"
	"On SIGTERM or SIGINT, drain and exit. On SIGUSR1, print a line of counts for each worker.\n"
	"On SIGHUP, reload the file of --config.\n"
	"\n"
	"  --config FILE     read the settings from YAML; the other options override them\n"
	"  --check           say whether the file and the options are valid, and start nothing\n"
	"  --target NID      the weftd that has the exports after this option; may be repeated\n"
	"  --export NAME     its export, which clients ask for by this name; up to 256\n"
	"  --listen WHERE    unix:PATH, for this user only; or HOST:PORT, for the clients of --allow\n"
	"  --allow NET       serve this address or network, such as 192.0.2.0/24; may be repeated\n"
	"                    (default: this host's own addresses)\n"
	"  --hold T          how long a request waits for a silent target before EIO (default: 30s)\n"
	"  --unflushed SIZE  memory for each export's writes that may be sent again (default: 128m)\n"
	"  --help, --version\n"
	"\n" FABRIC_HELP "\n"
	"With EAL arguments, such as -l 2-3, each core gets a pinned worker, and each export is\n"
	"served by one of them. Without them there is one worker, not pinned. WEFT_RUNTIME_DIR\n"
	"names the folder where processes meet over shared memory.\n";

/* ---- The command line ---- */

static void check_target_has_export(const struct flags *flags)
{
	char nid[WEFT_NID_TEXT];

	if (flags->export_count == 0 || flags->exports[0].target.value == 0 ||
	    flags->exports[flags->export_count - 1].target.value != flags->target.value)
		usage_error("no --export follows --target %s; put each --target before its exports",
		            weft_nid_format(flags->target, nid));
}

static void parse_target(void *arg, const char *text)
{
	struct flags *const flags = arg;

	if (flags->target_count++ > 0)
		check_target_has_export(flags);
	flags->target = cli_target(text);
}

static void parse_export(void *arg, const char *name)
{
	struct flags *const flags = arg;

	if (name[0] == '\0' || strlen(name) > BLOCK_MAX_NAME)
		usage_error("--export is empty or too long; give a name of 1 to %u bytes",
		            BLOCK_MAX_NAME);
	if (flags->export_count == WEFT_MAX_NBD_EXPORTS)
		usage_error("--export %s is one too many; give at most %u", name,
		            WEFT_MAX_NBD_EXPORTS);
	for (uint32_t i = 0; i < flags->export_count; i++) {
		if (strcmp(flags->exports[i].name, name) == 0)
			usage_error(
				"--export %s is given twice; remove one, or name them apart with remote_name in a --config file",
				name);
	}
	flags->exports[flags->export_count++] = (struct weft_nbd_export){
		.name = name, .remote_name = name, .target = flags->target};
}

static void parse_listen(void *arg, const char *text)
{
	address_parse(arg, "--listen", text);
}

void flags_parse(struct flags *flags, int argc, char **argv)
{
	const struct cli_option table[] = {
		{"--config", .text = &flags->config, .if_repeated = "put the settings in one file"},
		{"--check", .flag = &flags->check_only},
		{"--target", .parse = parse_target, .arg = flags},
		{"--export", .parse = parse_export, .arg = flags},
		{"--listen", .parse = parse_listen, .arg = &flags->listen,
	         .if_repeated = "run one weft-nbd for each"},
		{"--allow", .parse = allow_add, .arg = &flags->allow},
		{"--hold", .ms = &flags->hold_ms, .min = MIN_HOLD_MS, .max = MAX_HOLD_MS},
		{"--unflushed", .size = &flags->unflushed_bytes, .min = MIN_UNFLUSHED_BYTES,
	         .max = MAX_UNFLUSHED_BYTES},
		{0},
	};
	struct cli cli = {.help = help};

	cli_add(&cli, table);
	fabric_add_options(&cli, &flags->fabric);
	flags->eal = cli_parse(&cli, argc, argv);
	if (flags->target_count == 0 && (flags->config == NULL || flags->export_count > 0))
		usage_error("the target is missing; add --target NID, such as 1@shm");
	if (flags->target_count > 0 && flags->export_count == 0)
		usage_error("the export is missing; add --export NAME, as the target calls it");
	if (flags->target_count > 1)
		check_target_has_export(flags);
	/* A single --target may also come after its exports. */
	for (uint32_t i = 0; flags->target_count == 1 && i < flags->export_count; i++)
		flags->exports[i].target = flags->target;
}

/* ---- Merging with the file. Each function returns zero or a negative errno. ---- */

static int read_listen(struct options *options, const struct flags *flags,
                       const struct options *started, struct weft_config_text given,
                       struct weft_error *error)
{
	struct weft_error place;

	if (flags->listen.text != NULL)
		options->listen = flags->listen;
	else if (given.text == NULL)
		return explain(
			error, -EINVAL,
			"the address is missing; add --listen unix:PATH or --listen HOST:PORT, or 'listen:' under 'nbd:' in the file");
	else if (started == NULL)
		address_parse(&options->listen,
		              place_in_file(flags->config, given.line, "listen", &place),
		              given.text);
	else if (strcmp(given.text, started->listen.text) == 0)
		options->listen = started->listen;
	else
		return explain(error, -EBUSY,
		               "%s it cannot change while weft-nbd runs; restore it, or restart",
		               place_in_file(flags->config, given.line, "listen", &place));
	return 0;
}

static int refuse_allow(struct weft_error *error)
{
	return explain(error, -EINVAL,
	               "allow is for clients on TCP; leave it out, or listen on HOST:PORT");
}

static int read_allow(struct options *options, const struct flags *flags,
                      const struct weft_config_allow *given, struct weft_error *error)
{
	if (!options_use_tcp(options))
		return flags->allow.count + given->count > 0 ? refuse_allow(error) : 0;
	options->allow = flags->allow;
	if (flags->allow.count > 0)
		return 0;
	return given->count > 0 ? allow_add_from_file(&options->allow, flags->config, given, error)
	                        : allow_this_host(&options->allow, error);
}

static int add_offer(struct options *options, const char *path, const struct weft_nbd_export *given,
                     struct weft_error *error)
{
	struct offer *const offer = &options->offers[options->offer_count++];

	*offer = (struct offer){
		.name = given->name, .remote_name = given->remote_name, .target = given->target};
	if (given->allow.count == 0)
		return 0;
	if (!options_use_tcp(options))
		return refuse_allow(error);
	offer->allow = calloc(1, sizeof(*offer->allow));
	if (offer->allow == NULL)
		return explain(error, -ENOMEM, "out of memory; free some");
	return allow_add_from_file(offer->allow, path, &given->allow, error);
}

static uint64_t first_given(uint64_t flag, uint64_t of_file, uint64_t preset)
{
	if (flag != 0)
		return flag;
	return of_file != 0 ? of_file : preset;
}

static int merge(struct options *options, const struct flags *flags, const struct options *started,
                 struct weft_error *error)
{
	const struct weft_config *const file = options->node->file;
	const struct weft_nbd_config nbd =
		file != NULL ? *weft_config_nbd(file) : (struct weft_nbd_config){0};
	int rc = read_listen(options, flags, started, nbd.listen, error);

	options->hold_ms = (uint32_t)first_given(flags->hold_ms, nbd.hold_ms, DEFAULT_HOLD_MS);
	options->unflushed_bytes =
		first_given(flags->unflushed_bytes, nbd.unflushed_bytes, DEFAULT_UNFLUSHED_BYTES);
	if (rc == 0)
		rc = read_allow(options, flags, &nbd.allow, error);
	for (uint32_t i = 0; rc == 0 && i < flags->export_count; i++)
		rc = add_offer(options, NULL, &flags->exports[i], error);
	for (uint32_t i = 0;
	     rc == 0 && flags->export_count == 0 && weft_config_nbd_export(file, i) != NULL; i++)
		rc = add_offer(options, flags->config, weft_config_nbd_export(file, i), error);
	return rc;
}

int options_load(const struct flags *flags, const struct options *started, struct options **loaded,
                 struct weft_error *error)
{
	struct options *const options = calloc(1, sizeof(*options));

	*loaded = options;
	if (options != NULL)
		options->node = malloc(sizeof(*options->node));
	if (options == NULL || options->node == NULL)
		return explain(error, EXIT_FAILURE, "out of memory; free some");
	int status =
		node_open_gateway(options->node, flags->config, flags->eal, &flags->fabric, error);

	if (status == EXIT_SUCCESS)
		status = exit_status_of(merge(options, flags, started, error));
	return status == EXIT_SUCCESS ? node_check(options->node, error) : status;
}

void options_free(struct options *options)
{
	if (options == NULL)
		return;
	for (uint32_t i = 0; i < options->offer_count; i++)
		free(options->offers[i].allow);
	if (options->node != NULL)
		node_close(options->node);
	free(options->node);
	free(options);
}
