/*
 * The read-only verbs. The engine returns everything, and filters such as --net are applied here.
 */
#include "common/network.h"
#include "weftctl/weftctl.h"

#include <stdlib.h>
#include <string.h>

static void show(struct command *command, const char *report)
{
	command->answer = engine_report(command, report, command->verbose);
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

void verb_net_show(struct command *command)
{
	char text[WEFT_NID_TEXT];
	const char *const net = wanted_network(command, text);

	show(command, "nets");
	filter_by(command->answer, "net type", net);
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

void verb_peer_show(struct command *command)
{
	show(command, "peers");
	for (size_t i = json_array_size(command->answer); i > 0; i--)
		if (!has_a_wanted_nid(command, json_array_get(command->answer, i - 1)))
			json_array_remove(command->answer, i - 1);
}

void verb_route_show(struct command *command)
{
	char texts[2][WEFT_NID_TEXT];
	const char *const net = wanted_network(command, texts[0]);
	const char *const gateway =
		command->gateway.value != 0 ? weft_nid_format(command->gateway, texts[1]) : NULL;

	show(command, "routes");
	filter_by(command->answer, "net", net);
	filter_by(command->answer, "gateway", gateway);
}

void verb_stats_show(struct command *command)
{
	if (command->prometheus && command->json)
		usage_error("--prometheus and --json are two formats; choose one");
	show(command, command->prometheus ? "metrics" : "stats");
	/* An unpolled worker is reported as a metric, so a partial answer counts as success. */
	if (command->prometheus)
		command->status = EXIT_SUCCESS;
}

void verb_ops(struct command *command)
{
	show(command, "ops");
}

void verb_fault_show(struct command *command)
{
	show(command, "faults");
}
