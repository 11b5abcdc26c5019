/* weftctl: ask about the nodes of an LNet network. */
#include "common/json.h"
#include "common/text.h"
#include "weftctl/output.h"
#include "weftctl/verb.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_TIMEOUT_MS 5000U
#define MAX_TIMEOUT_MS     3600000U
#define NS_PER_MS          1000000U

static const char help[] = "Usage: weftctl [EAL-ARGUMENTS --] VERB [OPTION]...\n"
			   "\n"
			   "  ping NID          show what a node, weft or Lustre, says of itself\n"
			   "  discover NID      show its rails as this host finds them\n"
			   "\n"
			   "  --timeout T       give up after T (default: 5s)\n"
			   "  --json            JSON in place of YAML\n"
			   "  --help, --version\n"
			   "\n" FABRIC_HELP "\n"
			   "Examples\n"
			   "  weftctl ping 192.0.2.1@tcp\n"
			   "  weftctl ping 198.51.100.7@o2ib --route o2ib=192.0.2.1@tcp\n";

static const struct verb {
	const char *name;
	const char *operands; /* for the user */
	uint32_t operand_count;
	verb_fn *run;
} verbs[] = {
	{"ping", "NID", 1, verb_ping},
	{"discover", "NID", 1, verb_discover},
};

struct options {
	const struct verb *verb;
	struct command command;
	uint32_t operand_count;
	bool json;
};

static const struct verb *find_verb(const char *word)
{
	const char *names[ARRAY_SIZE(verbs) + 1] = {0};

	for (size_t i = 0; i < ARRAY_SIZE(verbs); i++)
		names[i] = verbs[i].name;
	return &verbs[cli_choice("the verb", word, names)];
}

static void take_word(struct options *options, const char *word)
{
	const struct verb *const verb = options->verb;

	if (verb == NULL)
		options->verb = find_verb(word);
	else if (options->operand_count < verb->operand_count)
		options->command.operands[options->operand_count++] = word;
	else
		usage_error("unexpected '%s'; use: weftctl %s %s", word, verb->name,
		            verb->operands);
}

static uint32_t timeout_ms(const char *text)
{
	const uint64_t ms = cli_time("--timeout", text) / NS_PER_MS;

	if (ms == 0 || ms > MAX_TIMEOUT_MS)
		usage_error("--timeout '%s' is out of range; give 1ms to 1h", text);
	return (uint32_t)ms;
}

static struct options parse_options(int argc, char **argv)
{
	enum {
		OPTION_TIMEOUT = CLI_FIRST_OPTION,
		OPTION_JSON,
	};
	static const struct option known[] = {
		{"timeout", required_argument, NULL, OPTION_TIMEOUT},
		{"json", no_argument, NULL, OPTION_JSON},
		FABRIC_OPTIONS_AND_END,
	};
	struct options options = {.command = {.eal = cli_begin(&argc, &argv, help),
	                                      .timeout_ms = DEFAULT_TIMEOUT_MS}};
	int option;

	while ((option = cli_next(argc, argv, known)) != CLI_END) {
		if (option == OPTION_TIMEOUT)
			options.command.timeout_ms = timeout_ms(optarg);
		else if (option == OPTION_JSON)
			options.json = true;
		else if (!fabric_take_option(&options.command.fabric, option, optarg))
			take_word(&options, optarg);
	}
	if (options.verb == NULL)
		usage_error("name a verb, as in: weftctl ping 192.0.2.1@tcp; see --help");
	if (options.operand_count < options.verb->operand_count)
		usage_error("the %s is missing; use: weftctl %s %s", options.verb->operands,
		            options.verb->name, options.verb->operands);
	return options;
}

int main(int argc, char **argv)
{
	const struct options options = parse_options(argc, argv);
	struct weft_error error;
	json_t *answer = NULL;
	json_t *document = NULL;
	int status = options.verb->run(&options.command, &answer, &error);

	if (status == EXIT_SUCCESS) {
		document = json_pack("{so}", options.verb->name, answer);
		if (document == NULL)
			status = explain(&error, EXIT_FAILURE, "out of memory; free some");
	}
	if (status != EXIT_SUCCESS)
		say("%s", error.text);
	if (status == EXIT_FAILURE && options.json)
		document = json_pack("{so}", "error", text_json(error.text));
	if (document != NULL && options.json)
		output_json(document);
	else if (document != NULL)
		output_yaml(document);
	json_decref(document);
	return finish_output(status);
}
