/* Parsing and validation of admin requests. */
#include "engine/admin/request.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "engine/link/wire/lnet.h"

#define MAX_DELAY_MS 3600000U
#define SAME_RELEASE "use the weftctl of the engine's release"

const char *const fault_action_names[] = {
	[FAULT_DROP] = "drop", [FAULT_DELAY] = "delay", [FAULT_DISCONNECT] = "disconnect", NULL};
const char *const message_names[] = {
	[LNET_ACK] = "ack", [LNET_PUT] = "put", [LNET_GET] = "get", [LNET_REPLY] = "reply", NULL};

static int malformed(const json_error_t *json_error, struct weft_error *error)
{
	return FAIL(error, -EINVAL, "the request is malformed: %s; " SAME_RELEASE,
	            json_error->text);
}

static int unknown(const char *word, struct weft_error *error)
{
	return FAIL(error, -EINVAL, "the engine does not know '%.32s'; " SAME_RELEASE, word);
}

static int read_word(const char *word, const char *const *names, uint32_t *index,
                     struct weft_error *error)
{
	for (*index = 0; names[*index]; (*index)++)
		if (strcmp(word, names[*index]) == 0)
			return 0;
	return unknown(word, error);
}

/* Read an integer that is within a range. If @p value is NULL, @p number keeps its default. */
static int read_number(const json_t *value, const char *what, uint32_t min, uint32_t most,
                       uint32_t *number, struct weft_error *error)
{
	if (!value)
		return 0;
	if (!json_is_integer(value) || json_integer_value(value) < min ||
	    json_integer_value(value) > most)
		return FAIL(error, -EINVAL, "the %s is out of range; give %u to %u", what, min,
		            most);
	*number = (uint32_t)json_integer_value(value);
	return 0;
}

static int read_list_length(const json_t *list, const char *what, uint32_t most, uint32_t *count,
                            struct weft_error *error)
{
	if ((list && !json_is_array(list)) || json_array_size(list) > most)
		return FAIL(error, -EINVAL, "the %s must be a list of at most %u", what, most);
	*count = (uint32_t)json_array_size(list);
	return 0;
}

static int read_nids(const json_t *list, uint32_t most, struct weft_nid *nids, uint32_t *count,
                     struct weft_error *error)
{
	int status = read_list_length(list, "NIDs", most, count, error);

	for (uint32_t i = 0; !status && i < *count; i++)
		status = nid_parse_numeric(json_string_value(json_array_get(list, i)), &nids[i],
		                           error);
	return status;
}

static int read_routes(const json_t *list, struct admin_request *request, struct weft_error *error)
{
	int status =
		read_list_length(list, "routes", WEFT_MAX_ROUTES, &request->route_count, error);

	for (uint32_t i = 0; !status && i < request->route_count; i++)
		status = route_parse_numeric(json_string_value(json_array_get(list, i)),
		                             &request->routes[i], error);
	return status;
}

static int read_peers(const json_t *list, struct admin_request *request, struct weft_error *error)
{
	int status = read_list_length(list, "peers", WEFT_MAX_PEERS, &request->peer_count, error);
	uint32_t count;

	if (status || !request->peer_count)
		return status;
	request->peers = calloc(request->peer_count, sizeof(*request->peers));
	if (!request->peers)
		return FAIL(error, -ENOMEM, "out of memory; free some");
	for (uint32_t i = 0; !status && i < request->peer_count; i++)
		status = read_nids(json_array_get(list, i), WEFT_MAX_RAILS, request->peers[i].nids,
		                   &count, error);
	return status;
}

static int read_rule(json_t *given, struct fault_rule *rule, struct weft_error *error)
{
	const char *action = NULL;
	const char *source = NULL;
	const char *destination = NULL;
	const char *message = NULL;
	json_t *portal = NULL;
	json_t *rate = NULL;
	json_t *most = NULL;
	json_t *delay = NULL;
	json_error_t json_error;
	uint32_t index = 0;

	*rule = (struct fault_rule){.portal = FAULT_ANY, .type = FAULT_ANY, .rate = 1};
	if (json_unpack_ex(given, &json_error, JSON_STRICT, "{ss s?s s?s s?s s?o s?o s?o s?o}",
	                   "action", &action, "source", &source, "dest", &destination, "message",
	                   &message, "portal", &portal, "rate", &rate, "count", &most, "latency_ms",
	                   &delay) != 0)
		return malformed(&json_error, error);
	if (read_word(action, fault_action_names, &index, error) ||
	    (message && read_word(message, message_names, &rule->type, error)) ||
	    (source && nid_parse_numeric(source, &rule->source, error)) ||
	    (destination && nid_parse_numeric(destination, &rule->destination, error)) ||
	    read_number(portal, "portal", 0, WEFT_PORTALS - 1, &rule->portal, error) ||
	    read_number(rate, "rate", 1, UINT32_MAX, &rule->rate, error) ||
	    read_number(most, "count", 1, UINT32_MAX, &rule->most, error) ||
	    read_number(delay, "latency in ms", 1, MAX_DELAY_MS, &rule->delay_ms, error))
		return -EINVAL;
	rule->action = index;
	if ((rule->action == FAULT_DELAY) != (rule->delay_ms > 0))
		return FAIL(
			error, -EINVAL,
			"a delay needs a latency, and no other rule takes one; correct the rule");
	if (portal && (rule->type == LNET_ACK || rule->type == LNET_REPLY))
		return FAIL(error, -EINVAL,
		            "an ACK or a REPLY has no portal; leave the portal out");
	return 0;
}

static int read_request(json_t *root, struct admin_request *request, struct weft_error *error)
{
	const char *name = NULL;
	const char *text = NULL;
	int verbose = 0;
	int if_needed = 0;
	json_t *nids = NULL;
	json_t *routes = NULL;
	json_t *peers = NULL;
	json_t *id = NULL;
	json_t *rule = NULL;
	json_error_t json_error;
	const struct admin_command *command = admin_commands;

	if (json_unpack_ex(root, &json_error, JSON_STRICT, "{ss s?b s?b s?o s?o s?o s?o s?o s?s}",
	                   "ask", &name, "verbose", &verbose, "if_needed", &if_needed, "nids",
	                   &nids, "routes", &routes, "peers", &peers, "id", &id, "rule", &rule,
	                   "text", &text) != 0)
		return malformed(&json_error, error);
	while (command->name && strcmp(command->name, name) != 0)
		command++;
	if (!command->name)
		return unknown(name, error);
	if (read_nids(nids, WEFT_MAX_NIDS, request->nids, &request->nid_count, error) ||
	    read_routes(routes, request, error) ||
	    read_number(id, "id of the rule", 1, INT32_MAX, &request->fault_id, error) ||
	    (strcmp(name, "add fault") == 0 &&
	     read_rule(rule ? rule : json_null(), &request->rule, error)))
		return -EINVAL;
	request->text = text ? strdup(text) : NULL;
	if (text && !request->text)
		return FAIL(error, -ENOMEM, "out of memory; free some");
	request->command = command;
	request->verbose = verbose;
	request->if_needed = if_needed;
	return read_peers(peers, request, error);
}

int admin_request_parse(const char *bytes, size_t length, struct admin_request *request,
                        struct weft_error *error)
{
	json_error_t json_error;
	json_t *root;
	int status;

	*request = (struct admin_request){.fault_id = FAULT_ANY};
	if (length > MAX_REQUEST_BYTES)
		return FAIL(error, -EMSGSIZE,
		            "the request is longer than %u MiB; ask for less at a time",
		            MAX_REQUEST_BYTES >> 20);
	root = json_loadb(bytes, length, JSON_REJECT_DUPLICATES, &json_error);
	if (!root)
		return malformed(&json_error, error);
	status = read_request(root, request, error);
	json_decref(root);
	return status;
}

void admin_request_free(struct admin_request *request)
{
	free(request->peers);
	request->peers = NULL;
	free(request->text);
	request->text = NULL;
}
