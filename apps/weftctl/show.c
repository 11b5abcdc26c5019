/*
 * The read-only verbs. The engine returns everything, and filters such as --net are applied here.
 */
#include "common/network.h"
#include "common/text.h"
#include "weftctl/weftctl.h"

#include <stdlib.h>
#include <string.h>

static int show(const struct command *command, const char *what, json_t **answer,
                struct weft_error *error)
{
	return engine_find_and_ask(command,
	                           json_pack("{ss sb}", "ask", what, "verbose", command->verbose),
	                           answer, error);
}

/* Remove the entries of @p list whose field @p key is not @p wanted. NULL keeps all of them. */
static void filter_by(json_t *list, const char *key, const char *wanted)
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
	return command->net != NULL ? network_name(cli_network(command->net), text) : NULL;
}

int verb_net_show(const struct command *command, json_t **answer, struct weft_error *error)
{
	char text[WEFT_NID_TEXT];
	const char *const net = wanted_network(command, text);
	const int status = show(command, "nets", answer, error);

	filter_by(*answer, "net type", net);
	return status;
}

static bool has_a_wanted_nid(const struct command *command, const json_t *peer)
{
	const json_t *const nis = json_object_get(peer, "peer ni");

	for (size_t i = 0; i < json_array_size(nis); i++)
		for (uint32_t j = 0; j < command->nid_count; j++)
			if (nid_in(json_array_get(nis, i), "nid").value == command->nids[j].value)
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
	char texts[2][WEFT_NID_TEXT];
	const char *const net = wanted_network(command, texts[0]);
	const char *const gateway =
		command->gateway.value != 0 ? weft_nid_format(command->gateway, texts[1]) : NULL;
	const int status = show(command, "routes", answer, error);

	filter_by(*answer, "net", net);
	filter_by(*answer, "gateway", gateway);
	return status;
}

int verb_stats_show(const struct command *command, json_t **answer, struct weft_error *error)
{
	if (!command->prometheus)
		return show(command, "stats", answer, error);
	if (command->json)
		usage_error("--prometheus and --json are two formats; choose one");
	const int status = show(command, "metrics", answer, error);

	/* An unpolled worker is reported as a metric, so a partial answer counts as success. */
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
