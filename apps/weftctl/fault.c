/* Fault rules, and the reset of an interface. */
#include "common/text.h"
#include "weftctl/engine.h"
#include "weftctl/names.h"

#include <stdlib.h>
#include <string.h>

#define LONGEST_LATENCY_MS 3600000U

/* Zero if it is not given. */
static uint64_t number_of(const struct command *command, enum flag flag, const char *option,
                          uint64_t least, uint64_t most)
{
	return command->flags[flag] != NULL ? cli_range(option, command->flags[flag], least, most)
	                                    : 0;
}

static uint64_t latency_ms(const struct command *command)
{
	const char *const text = command->flags[FLAG_LATENCY];
	const uint64_t ms = text != NULL ? cli_time("--latency", text) / NS_PER_MS : 0;

	if ((strcmp(command->operand, "delay") == 0) != (text != NULL))
		usage_error(
			"a delay needs --latency, and no other rule takes it; correct the rule");
	if (text != NULL && (ms == 0 || ms > LONGEST_LATENCY_MS))
		usage_error("--latency '%s' is out of range; give 1ms to 1h", text);
	return ms;
}

static json_t *rule_of(const struct command *command)
{
	static const char *const actions[] = {"drop", "delay", "disconnect", NULL};
	static const char *const messages[] = {"put", "get", "ack", "reply", NULL};
	const char *const *const flags = command->flags;
	const char *const action =
		actions[cli_choice("a rule's action", command->operand, actions)];
	const char *const message =
		flags[FLAG_MESSAGE] != NULL
			? messages[cli_choice("--message", flags[FLAG_MESSAGE], messages)]
			: NULL;
	const struct weft_nid source =
		flags[FLAG_SOURCE] != NULL ? cli_nid(flags[FLAG_SOURCE]) : (struct weft_nid){0};
	const struct weft_nid dest =
		flags[FLAG_DEST] != NULL ? cli_nid(flags[FLAG_DEST]) : (struct weft_nid){0};
	const struct {
		enum flag flag;
		const char *key;
		uint64_t value;
	} numbers[] = {
		{FLAG_PORTAL, "portal",
	         number_of(command, FLAG_PORTAL, "--portal", 0, WEFT_PORTALS - 1)},
		{FLAG_RATE, "rate", number_of(command, FLAG_RATE, "--rate", 1, UINT32_MAX)},
		{FLAG_COUNT, "count", number_of(command, FLAG_COUNT, "--count", 1, UINT32_MAX)},
		{FLAG_LATENCY, "latency_ms", latency_ms(command)},
	};
	json_t *const rule = json_pack("{ss ss*}", "action", action, "message", message);
	int status = 0;

	if (source.value != 0)
		status |= json_object_set_new(rule, "source", nid_json(source));
	if (dest.value != 0)
		status |= json_object_set_new(rule, "dest", nid_json(dest));
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		if (flags[numbers[i].flag] != NULL)
			status |= json_object_set_new(rule, numbers[i].key,
			                              json_integer((json_int_t)numbers[i].value));
	if (status != 0)
		json_decref(rule);
	return status == 0 ? rule : NULL;
}

int verb_fault_add(const struct command *command, json_t **answer, struct weft_error *error)
{
	json_t *id = NULL;
	const int status = engine_find_and_ask(
		command, json_pack("{ss so}", "ask", "add fault", "rule", rule_of(command)), &id,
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
