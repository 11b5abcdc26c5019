/* Runs weftctl's export verbs. Each command is a JSON object, from weftctl/exports.c. */
#include "common/json.h"
#include "common/text.h"
#include "weftd/weftd.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct command {
	struct list link;
	uint64_t id;
	char text[];
};

/* The exports as they are now. */
struct listing {
	struct export_specs specs;
	uint64_t sizes[WEFT_MAX_EXPORTS];
};

static json_t *export_json(const struct weft_export *spec, uint64_t size)
{
	json_t *const allow = json_array();
	char nid[WEFT_NID_TEXT];

	for (uint32_t i = 0; i < spec->allowed_count; i++)
		json_array_append_new(allow, json_string(weft_nid_format(spec->allowed[i], nid)));
	if (spec->flags & WEFT_EXPORT_ALLOW_ANY)
		json_array_append_new(allow, json_string("any"));
	return json_pack("{so ss so* sI sb sb so}", "name", text_json(spec->name), "store",
	                 spec->path != NULL ? "path" : "ram", "path",
	                 spec->path != NULL ? text_json(spec->path) : NULL, "size",
	                 (json_int_t)size, "read_only", export_is_read_only(spec), "insecure",
	                 (spec->flags & WEFT_EXPORT_INSECURE) != 0, "allow", allow);
}

static int show(const struct listing *now, char **answer, struct weft_error *error)
{
	json_t *const list = json_array();

	for (uint32_t i = 0; i < now->specs.count; i++)
		json_array_append_new(list, export_json(&now->specs.items[i], now->sizes[i]));
	if (json_array_size(list) == now->specs.count)
		*answer = json_dumps(list, JSON_COMPACT);
	json_decref(list);
	return *answer != NULL ? 0 : explain(error, -ENOMEM, "out of memory; free some");
}

static int add(struct daemon *daemon, struct export_specs *specs, const struct weft_export *spec,
               struct weft_error *error)
{
	if (spec == NULL)
		return explain(error, -EINVAL, "the command has no export; name one");
	if (export_specs_find(specs, spec->name) < specs->count)
		return explain(error, -EEXIST,
		               "export %s exists already; choose another name, or delete it first",
		               spec->name);
	if (specs->count == WEFT_MAX_EXPORTS)
		return explain(error, -ENOSPC, "there are %u exports already; delete one first",
		               WEFT_MAX_EXPORTS);
	specs->items[specs->count++] = *spec;
	const int rc = daemon_change(daemon, specs, NULL, error);

	if (rc == 0)
		warn_if_local(daemon->loaded, spec);
	return rc;
}

static int add_from_text(struct daemon *daemon, struct export_specs *specs, const char *text,
                         struct weft_error *error)
{
	struct weft_config *config = NULL;
	int rc = weft_config_parse(text, strlen(text), "export add", &config, error);

	if (rc == 0)
		rc = add(daemon, specs, weft_config_export(config, 0), error);
	weft_config_free(config);
	return rc;
}

static int resize(struct daemon *daemon, struct listing *now, uint32_t index, uint64_t size,
                  struct weft_error *error)
{
	struct weft_export *const spec = &now->specs.items[index];

	if (size < now->sizes[index])
		return explain(error, -EINVAL,
		               "export %s has %" PRIu64
		               " bytes, and shrinking it would lose data; give at least that size",
		               spec->name, now->sizes[index]);
	if (size == now->sizes[index])
		return 0;
	if (spec->path != NULL)
		return block_target_grow_file(daemon->target, spec->name, size, error);
	spec->ram_bytes = size;
	return daemon_change(daemon, &now->specs, NULL, error);
}

/* Returns zero, and may then set @p answer, which the caller frees. Any other result is a failure.
 */
static int run(struct daemon *daemon, json_t *request, char **answer, struct weft_error *error)
{
	const char *verb = "";
	const char *name = "";
	const char *config = "";
	json_int_t size = 0;
	struct listing now;

	if (json_unpack(request, "{ss s?s s?s s?I !}", "verb", &verb, "name", &name, "config",
	                &config, "size", &size) != 0 ||
	    size < 0)
		verb = "";
	block_target_list(daemon->target, &now.specs, now.sizes);
	if (strcmp(verb, "show") == 0)
		return show(&now, answer, error);
	if (strcmp(verb, "add") == 0)
		return add_from_text(daemon, &now.specs, config, error);
	if (strcmp(verb, "del") != 0 && strcmp(verb, "resize") != 0)
		return explain(error, -EINVAL,
		               "weftd does not know this command; use the weftctl of its release");
	const uint32_t index = export_specs_find(&now.specs, name);

	if (index == now.specs.count)
		return explain(error, -ENOENT,
		               "there is no export '%.255s'; see weftctl export show", name);
	if (strcmp(verb, "resize") == 0)
		return resize(daemon, &now, index, (uint64_t)size, error);
	memmove(&now.specs.items[index], &now.specs.items[index + 1],
	        (--now.specs.count - index) * sizeof(now.specs.items[0]));
	return daemon_change(daemon, &now.specs, NULL, error);
}

static struct command *next_command(struct daemon *daemon)
{
	pthread_mutex_lock(&daemon->lock);
	struct command *const command = LIST_POP_OF(&daemon->commands, struct command, link);

	pthread_mutex_unlock(&daemon->lock);
	return command;
}

void commands_run(void *arg)
{
	struct daemon *const daemon = arg;
	struct command *command;

	while (!atomic_load(&daemon->reloader.is_stopping) &&
	       (command = next_command(daemon)) != NULL) {
		json_t *const request = json_loads(command->text, 0, NULL);
		struct weft_error error;
		char *answer = NULL;
		const int rc = run(daemon, request, &answer, &error);

		weft_host_answer(daemon->engine, command->id, rc, rc != 0 ? error.text : answer);
		json_decref(request);
		free(answer);
		free(command);
	}
}

void commands_queue(uint64_t id, const char *text, void *arg)
{
	struct daemon *const daemon = arg;
	struct command *const command = malloc(sizeof(*command) + strlen(text) + 1);

	if (command == NULL) {
		say("cannot run a command of weftctl: out of memory; free some");
		return;
	}
	command->id = id;
	memcpy(command->text, text, strlen(text) + 1);
	pthread_mutex_lock(&daemon->lock);
	list_append(&daemon->commands, &command->link);
	if (daemon->takes_commands)
		reloader_wake(&daemon->reloader);
	pthread_mutex_unlock(&daemon->lock);
}

void commands_enable(struct daemon *daemon, bool enabled)
{
	pthread_mutex_lock(&daemon->lock);
	daemon->takes_commands = enabled;
	if (enabled && !list_empty(&daemon->commands))
		reloader_wake(&daemon->reloader);
	pthread_mutex_unlock(&daemon->lock);
}

void commands_free(struct daemon *daemon)
{
	struct command *command;

	while ((command = next_command(daemon)) != NULL)
		free(command);
}
