/* The verbs that add and delete fault rules, and reset an NI. */
#include "weftctl/weftctl.h"

#include <string.h>

static void set_number(json_t *object, const char *key, uint64_t number)
{
	json_object_set_new(object, key, json_integer((json_int_t)number));
}

static json_t *rule_json(const struct command *command)
{
	static const char *const actions[] = {"drop", "delay", "disconnect", NULL};
	static const char *const messages[] = {"put", "get", "ack", "reply", NULL};
	const char *const action =
		actions[cli_choice("a rule's action", command->operand, actions)];
	json_t *const rule = json_pack("{ss}", "action", action);

	if ((strcmp(action, "delay") == 0) != (command->latency_ms != 0))
		usage_error(
			"a delay needs --latency, and no other rule takes it; correct the rule");
	if (command->message != NULL)
		json_object_set_new(
			rule, "message",
			json_string(messages[cli_choice("--message", command->message, messages)]));
	if (command->source.value != 0)
		json_object_set_new(rule, "source", nid_json(command->source));
	if (command->dest.value != 0)
		json_object_set_new(rule, "dest", nid_json(command->dest));
	if (command->portal != NULL)
		set_number(rule, "portal",
		           cli_range("--portal", command->portal, 0, WEFT_PORTALS - 1));
	if (command->rate != 0)
		set_number(rule, "rate", command->rate);
	if (command->count != NULL)
		set_number(rule, "count", cli_count("--count", command->count, UINT32_MAX));
	if (command->latency_ms != 0)
		set_number(rule, "latency_ms", command->latency_ms);
	return rule;
}

void verb_fault_add(struct command *command)
{
	json_t *const request =
		json_pack("{ss so}", "ask", "add fault", "rule", rule_json(command));

	command->answer = json_pack("[{so}]", "id", engine_ask(command, request));
}

void verb_fault_del(struct command *command)
{
	json_t *id = NULL;

	if (strcmp(command->operand, "all") != 0)
		id = json_integer((json_int_t)cli_count("the ID, unless it is all,",
		                                        command->operand, INT32_MAX));
	json_decref(engine_ask(command, json_pack("{ss so*}", "ask", "delete fault", "id", id)));
}

void verb_fault_reset(struct command *command)
{
	json_t *const nid = nid_json(cli_nid(command->operand));

	json_decref(engine_ask(command, json_pack("{ss s[o]}", "ask", "reset", "nids", nid)));
}
