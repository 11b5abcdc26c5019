/* The verbs that only look. The engine says all, and what was not asked for is left out here. */
#include "common/network.h"
#include "common/text.h"
#include "weftctl/engine.h"
#include "weftctl/names.h"

#include <stdlib.h>
#include <string.h>

static int show(const struct command *command, const char *what, json_t **answer,
                struct weft_error *error)
{
	return engine_find_and_ask(
		command,
		json_pack("{ss sb}", "ask", what, "verbose", command->flags[FLAG_VERBOSE] != NULL),
		answer, error);
}

/* With NULL, all stay. */
static void keep_those_with(json_t *list, const char *key, const char *wanted)
{
	for (size_t i = json_array_size(list); wanted != NULL && i > 0; i--) {
		const char *const value =
			json_string_value(json_object_get(json_array_get(list, i - 1), key));

		if (value == NULL || strcmp(value, wanted) != 0)
			json_array_remove(list, i - 1);
	}
}

static const char *wanted_network(const struct command *command, char text[WEFT_NID_TEXT])
{
	const char *const given = command->flags[FLAG_NET];

	return given != NULL ? network_name(cli_network(given), text) : NULL;
}

int verb_engines(const struct command *command, json_t **answer, struct weft_error *error)
{
	return engines_list(command, answer, error);
}

int verb_net_show(const struct command *command, json_t **answer, struct weft_error *error)
{
	char text[WEFT_NID_TEXT];
	const char *const net = wanted_network(command, text);
	const int status = show(command, "nets", answer, error);

	keep_those_with(*answer, "net type", net);
	return status;
}

static bool has_a_wanted_nid(const struct command *command, const json_t *peer)
{
	const json_t *const rails = json_object_get(peer, "peer ni");

	for (size_t i = 0; i < json_array_size(rails); i++)
		for (uint32_t j = 0; j < command->nid_count; j++)
			if (nid_in(json_array_get(rails, i), "nid").value == command->nids[j].value)
				return true;
	return command->nid_count == 0;
}

int verb_peer_show(const struct command *command, json_t **answer, struct weft_error *error)
{
	const int status = show(command, "peers", answer, error);

	for (size_t i = json_array_size(*answer); i > 0; i--)
		if (!has_a_wanted_nid(command, json_array_get(*answer, i - 1)))
			json_array_remove(*answer, i - 1);
	return status;
}

int verb_route_show(const struct command *command, json_t **answer, struct weft_error *error)
{
	const char *const given = command->flags[FLAG_GATEWAY];
	char texts[2][WEFT_NID_TEXT];
	const char *const net = wanted_network(command, texts[0]);
	const char *const gateway =
		given != NULL ? weft_nid_format(cli_nid(given), texts[1]) : NULL;
	const int status = show(command, "routes", answer, error);

	keep_those_with(*answer, "net", net);
	keep_those_with(*answer, "gateway", gateway);
	return status;
}

int verb_stats_show(const struct command *command, json_t **answer, struct weft_error *error)
{
	if (command->flags[FLAG_PROMETHEUS] == NULL)
		return show(command, "stats", answer, error);
	if (command->flags[FLAG_JSON] != NULL)
		usage_error("--prometheus and --json are two formats; choose one");
	const int status = show(command, "metrics", answer, error);

	/* A worker that is not polled is one of the metrics, and must not cost the others. */
	return *answer != NULL ? EXIT_SUCCESS : status;
}

int verb_ops(const struct command *command, json_t **answer, struct weft_error *error)
{
	return show(command, "ops", answer, error);
}

int verb_fault_show(const struct command *command, json_t **answer, struct weft_error *error)
{
	return show(command, "faults", answer, error);
}
