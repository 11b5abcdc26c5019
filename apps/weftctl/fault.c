/* The verbs that add and delete fault rules, and reset an NI. */
#include "common/text.h"
#include "weftctl/weftctl.h"

#include <stdlib.h>
#include <string.h>

static int set_number(json_t *object, const char *key, uint64_t number)
{
	return json_object_set_new(object, key, json_integer((json_int_t)number));
}

static json_t *rule_json(const struct command *command)
{
	static const char *const actions[] = {"drop", "delay", "disconnect", NULL};
	static const char *const messages[] = {"put", "get", "ack", "reply", NULL};
	const char *const action =
		actions[cli_choice("a rule's action", command->operand, actions)];
	json_t *const rule = json_pack("{ss}", "action", action);
	int status = 0;

	if ((strcmp(action, "delay") == 0) != (command->latency_ms != 0))
		usage_error(
			"a delay needs --latency, and no other rule takes it; correct the rule");
	if (command->message != NULL)
		status |= json_object_set_new(
			rule, "message",
			json_string(messages[cli_choice("--message", command->message, messages)]));
	if (command->source.value != 0)
		status |= json_object_set_new(rule, "source", nid_json(command->source));
	if (command->dest.value != 0)
		status |= json_object_set_new(rule, "dest", nid_json(command->dest));
	if (command->portal != NULL)
		status |= set_number(rule, "portal",
		                     cli_range("--portal", command->portal, 0, WEFT_PORTALS - 1));
	if (command->rate != 0)
		status |= set_number(rule, "rate", command->rate);
	if (command->count != NULL)
		status |=
			set_number(rule, "count", cli_count("--count", command->count, UINT32_MAX));
	if (command->latency_ms != 0)
		status |= set_number(rule, "latency_ms", command->latency_ms);
	if (status != 0)
		json_decref(rule);
	return status == 0 ? rule : NULL;
}

int verb_fault_add(const struct command *command, json_t **answer, struct weft_error *error)
{
	json_t *id = NULL;
	const int status = engine_find_and_ask(
		command, json_pack("{ss so}", "ask", "add fault", "rule", rule_json(command)), &id,
		error);

	*answer = json_pack("[{so}]", "id", id);
	return status;
}

int verb_fault_del(const struct command *command, json_t **answer, struct weft_error *error)
{
	json_t *const request =
		strcmp(command->operand, "all") == 0
			? json_pack("{ss}", "ask", "delete fault")
			: json_pack("{ss sI}", "ask", "delete fault", "id",
	                            (json_int_t)cli_count("the ID, unless it is all,",
	                                                  command->operand, INT32_MAX));

	return engine_find_and_ask(command, request, answer, error);
}

int verb_fault_reset(const struct command *command, json_t **answer, struct weft_error *error)
{
	return engine_find_and_ask(
		command,
		json_pack("{ss s[o]}", "ask", "reset", "nids", nid_json(cli_nid(command->operand))),
		answer, error);
}
