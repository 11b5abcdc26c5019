/* The verbs export and import, which write a running engine's configuration and apply a file. */
#include "common/json.h"
#include "weftctl/weftctl.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft/config.h>

#define ONLY_AT_START "takes effect only at the start; restart the program with this file"

/* Ask for the engine's configuration file, and convert it to JSON. */
static json_t *export_as_json(struct command *command, bool verbose)
{
	json_t *const text = engine_report(command, "export", verbose);
	json_t *const file = json_is_string(text) ? json_of_yaml(json_string_value(text)) : NULL;

	json_decref(text);
	return file;
}

void verb_export(struct command *command)
{
	command->answer = command->json ? export_as_json(command, command->verbose)
	                                : engine_report(command, "export", command->verbose);
}

/*
 * Whether a peer entry is the engine itself. The configuration reader skips such an entry only if
 * the same file also lists the engine's NIDs.
 */
static bool is_the_engine(const struct weft_peer *peer, const json_t *info)
{
	for (uint32_t i = 0; i < WEFT_MAX_RAILS && peer->nids[i].value != 0; i++)
		if (engine_has_nid(info, peer->nids[i]))
			return true;
	return false;
}

/* Build the request that adds or deletes a file's lists. A peer is deleted by its primary NID. */
static json_t *import_request(const struct weft_engine_opts *opts, const json_t *info, bool deletes)
{
	json_t *const routes = json_array();
	json_t *const peers = json_array();

	for (uint32_t i = 0; i < opts->route_count; i++)
		json_array_append_new(routes, route_json(&opts->routes[i]));
	for (uint32_t i = 0; i < opts->peer_count; i++) {
		uint32_t count = 1;

		if (is_the_engine(&opts->peers[i], info))
			continue;
		while (!deletes && count < WEFT_MAX_RAILS && opts->peers[i].nids[count].value != 0)
			count++;
		json_array_append_new(peers, nids_json(opts->peers[i].nids, count));
	}
	return json_pack("{ss sb so so so}", "ask", deletes ? "delete" : "add", "if_needed", true,
	                 "routes", routes, "peers", peers, "nids",
	                 nids_json(opts->nids, opts->nid_count));
}

/* ---- Notes on what an import cannot change ---- */

PRINTF(2, 3) static void note(json_t *notes, const char *format, ...)
{
	char text[2 * sizeof(struct weft_error)];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	say("%s", text);
	json_array_append_new(notes, text_json(text));
}

/*
 * Add a note for each setting that the file gives and that differs from the running engine's. The
 * keys of both are visited, because a switch or a choice at its default is not written out.
 */
static void note_settings(json_t *notes, const struct weft_config *config, json_t *wanted,
                          json_t *running)
{
	json_t *const both = json_deep_copy(wanted);
	const char *section;
	json_t *settings;

	json_object_update_recursive(both, running);
	json_object_foreach(both, section, settings)
	{
		const char *key;
		json_t *value;

		json_object_foreach(settings, key, value)
		{
			if (weft_config_has(config, section, key) &&
			    !json_equal(json_object_get(json_object_get(wanted, section), key),
			                json_object_get(json_object_get(running, section), key)))
				note(notes, "%s.%s is not as the engine has it, and " ONLY_AT_START,
				     section, key);
		}
	}
	json_decref(both);
}

static const json_t *find_by_name(const json_t *exports, const json_t *export)
{
	for (size_t i = 0; i < json_array_size(exports); i++) {
		const json_t *const other = json_array_get(exports, i);

		if (json_equal(json_object_get(other, "name"), json_object_get(export, "name")))
			return other;
	}
	return NULL;
}

static void note_exports(json_t *notes, const struct weft_config *config, const json_t *wanted,
                         const json_t *running, bool deletes)
{
	for (uint32_t i = 0; i < json_array_size(wanted); i++) {
		const json_t *const export = json_array_get(wanted, i);
		const json_t *const served = find_by_name(running, export);
		const char *const name = weft_config_export(config, i)->name;

		if (deletes && served != NULL)
			note(notes, "export %s is still served; remove it with weftctl export del",
			     name);
		else if (!deletes && !json_equal(export, served))
			note(notes,
			     "export %s is %s, and import does not change exports; use weftctl export add, or reload weftd with SIGHUP",
			     name, served != NULL ? "not as the engine has it" : "new");
	}
}

/* Format the file as the engine would export it, so that equal values compare equal as JSON. */
static json_t *format_file(struct command *command, const struct weft_config *config,
                           struct weft_engine_opts opts)
{
	const struct weft_host_config *const given = weft_config_host(config);
	struct weft_export exports[WEFT_MAX_EXPORTS];
	struct weft_host_opts host = {.size = sizeof(host),
	                              .exports = exports,
	                              .cores = given->cores,
	                              .selftest = given->selftest,
	                              .selftest_timeout_s = given->selftest_timeout_s,
	                              .eal_args = given->eal_args,
	                              .eal_arg_count = given->eal_arg_count};
	struct weft_error error;
	char *text;

	for (; weft_config_export(config, host.export_count) != NULL; host.export_count++)
		exports[host.export_count] = *weft_config_export(config, host.export_count);
	opts.host = &host;
	if (weft_config_format(&opts, &text, &error) < 0)
		fail(command, "%s", error.text);
	json_t *const file = json_of_yaml(text);

	free(text);
	return file;
}

static json_t *import_notes(const struct weft_config *config, json_t *wanted, json_t *running,
                            bool deletes)
{
	const json_t *const eal = json_object_get(wanted, "eal");
	json_t *const notes = json_array();

	if (!deletes) {
		for (uint32_t i = 0; weft_config_note(config, i) != NULL; i++)
			note(notes, "%s", weft_config_note(config, i));
		note_settings(notes, config, wanted, running);
		if (eal != NULL && !json_equal(eal, json_object_get(running, "eal")))
			note(notes, "eal is not as the engine has it, and " ONLY_AT_START);
	}
	note_exports(notes, config, json_object_get(wanted, "export"),
	             json_object_get(running, "export"), deletes);
	return notes;
}

void verb_import(struct command *command)
{
	const char *const path =
		strcmp(command->operand, "-") == 0 ? "/dev/stdin" : command->operand;
	struct weft_engine_opts opts = {.size = sizeof(opts)};
	struct weft_config *config;
	struct weft_error error;

	if (weft_config_load(path, &config, &error) < 0)
		fail(command, "%s", error.text);
	(void)weft_config_engine_opts(config, &opts);
	json_t *const wanted = format_file(command, config, opts);
	json_t *const running = export_as_json(command, true);
	json_t *const info = command->del ? NULL : engine_report(command, "engine", false);

	json_decref(engine_ask(command, import_request(&opts, info, command->del)));
	json_t *const notes = import_notes(config, wanted, running, command->del);

	if (command->json)
		command->answer = json_pack("{sO}", "notes", notes);
	json_decref(notes);
	json_decref(info);
	json_decref(running);
	json_decref(wanted);
	weft_config_free(config);
}
