/* The verbs that list, add, delete and resize the exports of a running weftd. */
#include "block/spec.h"
#include "weftctl/weftctl.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <weft/config.h>

/* A change waits for the export's requests in flight, and by default those time out after 30 s. */
#define CHANGE_TIMEOUT_MS 60000U

/* Send @p request, whose reference this consumes, to weftd's commands.c. Returns its answer. */
static json_t *ask_weftd(struct command *command, json_t *request)
{
	if (request == NULL)
		usage_error("the export's name is not UTF-8; give a name that is");
	char *const text = json_dumps(request, JSON_COMPACT);
	json_t *const outer = json_pack("{ss ss}", "ask", "host", "text", text);

	free(text);
	json_decref(request);
	json_t *const reply = engine_ask(command, outer);
	json_t *const answer = json_loads(json_string_value(reply), JSON_DECODE_ANY, NULL);

	json_decref(reply);
	return answer;
}

static void change(struct command *command, json_t *request)
{
	if (command->timeout_ms == 0)
		command->timeout_ms = CHANGE_TIMEOUT_MS;
	json_decref(ask_weftd(command, request));
}

void verb_export_show(struct command *command)
{
	command->answer = ask_weftd(command, json_pack("{ss}", "verb", "show"));
}

/* The export travels as a configuration file, so that weftd checks it as it checks its own. */
void verb_export_add(struct command *command)
{
	static struct export_specs specs;
	struct weft_error error;
	char *text;

	export_specs_add(&specs, command->operand);
	struct weft_export *const spec = export_copy_absolute(&specs.items[0]);
	const struct weft_host_opts host = {
		.size = sizeof(host), .exports = spec, .export_count = 1};
	const struct weft_engine_opts opts = {.size = sizeof(opts), .host = &host};

	if (spec == NULL)
		fail(command, "cannot make the path absolute: %s; give one that starts with /",
		     strerror(errno));
	const int rc = weft_config_format(&opts, &text, &error);

	free(spec);
	if (rc < 0)
		fail(command, "%s", error.text);
	json_t *const request = json_pack("{ss ss}", "verb", "add", "config", text);

	free(text);
	change(command, request);
}

void verb_export_del(struct command *command)
{
	change(command, json_pack("{ss ss}", "verb", "del", "name", command->operand));
}

void verb_export_resize(struct command *command)
{
	if (command->size == 0)
		usage_error("export resize needs the new size; give --size SIZE, such as 20g");
	change(command, json_pack("{ss ss sI}", "verb", "resize", "name", command->operand, "size",
	                          (json_int_t)command->size));
}
