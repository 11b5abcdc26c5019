/* export and import: the configuration file, out of a running engine and into one. */
#include "common/json.h"
#include "common/text.h"
#include "weftctl/engine.h"
#include "weftctl/names.h"
#include "weftctl/output.h"

#include <stdlib.h>
#include <string.h>
#include <weft/config.h>

#define ONLY_AT_START "takes effect only at the start; restart the program with this file"

int verb_export(const struct command *command, json_t **answer, struct weft_error *error)
{
	const int status = engine_find_and_ask(command,
	                                       json_pack("{ss sb}", "ask", "export", "verbose",
	                                                 command->flags[FLAG_VERBOSE] != NULL),
	                                       answer, error);
	json_t *const text = *answer;

	if (json_is_string(text) && command->flags[FLAG_JSON] != NULL) {
		*answer = json_of_yaml(json_string_value(text));
		json_decref(text);
	}
	return status;
}

/* The reader skips the node's own entry only if the file has its NIDs too. */
static bool is_the_engine(const struct weft_peer *peer, const json_t *self)
{
	for (uint32_t i = 0; i < WEFT_MAX_RAILS && peer->nids[i].value != 0; i++)
		if (engine_has_nid(self, peer->nids[i]))
			return true;
	return false;
}

/* A peer that is to be deleted goes by its primary NID alone. */
static json_t *request_for(const struct weft_engine_opts *opts, const json_t *self, bool deletes)
{
	json_t *const routes = json_array();
	json_t *const peers = json_array();
	int status = 0;

	for (uint32_t i = 0; i < opts->route_count; i++)
		status |= json_array_append_new(routes, route_json(&opts->routes[i]));
	for (uint32_t i = 0; i < opts->peer_count; i++) {
		uint32_t count = 1;

		if (is_the_engine(&opts->peers[i], self))
			continue;
		while (!deletes && count < WEFT_MAX_RAILS && opts->peers[i].nids[count].value != 0)
			count++;
		status |= json_array_append_new(peers, nids_json(opts->peers[i].nids, count));
	}
	return json_pack("{ss sb so so so}", "ask", deletes ? "delete" : "add", "if_needed", true,
	                 "routes", routes, "peers", peers, "nids",
	                 status == 0 ? nids_json(opts->nids, opts->nid_count) : NULL);
}

/* ---- Notes on what an import cannot change ---- */

static void note(json_t *notes, const char *text)
{
	say("%s", text);
	json_array_append_new(notes, text_json(text));
}

static void note_differences(json_t *notes, json_t *wanted, const json_t *running)
{
	const char *section;
	json_t *settings;

	json_object_foreach(wanted, section, settings)
	{
		const char *key;
		json_t *value;

		json_object_foreach(settings, key, value)
		{
			struct weft_error line;

			if (json_equal(value,
			               json_object_get(json_object_get(running, section), key)))
				continue;
			explain(&line, 0, "%s.%s is not as the engine has it, and " ONLY_AT_START,
			        section, key);
			note(notes, line.text);
		}
	}
}

/* Both sides are written by one function, so a value that is the same reads the same. */
static void note_settings(json_t *notes, const struct weft_engine_opts *opts, const json_t *export)
{
	json_t *const running =
		json_is_string(export) ? json_of_yaml(json_string_value(export)) : NULL;
	char *text = NULL;
	json_t *const wanted =
		weft_config_format(opts, &text, NULL) == 0 ? json_of_yaml(text) : NULL;

	note_differences(notes, wanted, running);
	json_decref(wanted);
	json_decref(running);
	free(text);
}

static void note_the_rest(json_t *notes, const struct weft_config *config)
{
	const struct weft_host_config *const host = weft_config_host(config);

	if (weft_config_export(config, 0) != NULL)
		note(notes, "the list of exports " ONLY_AT_START);
	if (host->cores != NULL)
		note(notes, "the choice of cores " ONLY_AT_START);
	if (host->selftest != 0)
		note(notes, "selftest " ONLY_AT_START);
}

static int import(const struct command *command, const struct weft_config *config, json_t **answer,
                  struct weft_error *error)
{
	const bool deletes = command->flags[FLAG_DEL] != NULL;
	struct weft_engine_opts opts = {.size = sizeof(opts)};
	json_t *export = NULL;
	json_t *self = NULL;
	json_t *done = NULL;
	struct engine engine;
	int status = engine_find(command, &engine, error);

	(void)weft_config_engine_opts(config, &opts);
	if (status == EXIT_SUCCESS && !deletes)
		status = engine_ask(&engine, json_pack("{ss sb}", "ask", "export", "verbose", true),
		                    &export, error);
	if (status == EXIT_SUCCESS && !deletes)
		status = engine_ask(&engine, json_pack("{ss}", "ask", "engine"), &self, error);
	if (status == EXIT_SUCCESS)
		status = engine_ask(&engine, request_for(&opts, self, deletes), &done, error);
	if (status == EXIT_SUCCESS) {
		json_t *const notes = json_array();

		for (uint32_t i = 0; !deletes && weft_config_note(config, i) != NULL; i++)
			note(notes, weft_config_note(config, i));
		if (!deletes) {
			note_settings(notes, &opts, export);
			note_the_rest(notes, config);
		}
		*answer = command->flags[FLAG_JSON] != NULL ? json_pack("{sO}", "notes", notes)
		                                            : json_null();
		json_decref(notes);
	}
	json_decref(export);
	json_decref(self);
	json_decref(done);
	return status;
}

int verb_import(const struct command *command, json_t **answer, struct weft_error *error)
{
	const char *const path =
		strcmp(command->operand, "-") == 0 ? "/dev/stdin" : command->operand;
	struct weft_config *config;
	int status;

	if (weft_config_load(path, &config, error) < 0)
		return EXIT_FAILURE;
	status = import(command, config, answer, error);
	weft_config_free(config);
	return status;
}
