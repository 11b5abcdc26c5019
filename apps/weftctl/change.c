/* The verbs that add and delete nets, peers and routes in a running engine. */
#include "common/network.h"
#include "common/text.h"
#include "weftctl/weftctl.h"

#include <stdlib.h>
#include <string.h>
#include <weft/config.h>

static int change(const struct command *command, const char *action, const char *key, json_t *list,
                  json_t **answer, struct weft_error *error)
{
	return engine_find_and_ask(command, json_pack("{ss so}", "ask", action, key, list), answer,
	                           error);
}

/* ---- Nets ---- */

/*
 * Find the NID of a network interface. The library's configuration reader does that lookup, so pass
 * it a minimal file, written as JSON, which is valid YAML.
 */
static bool interface_nid(const char *net, const char *name, size_t length, struct weft_nid *nid)
{
	json_t *const file = json_pack("{s[{ss s[{s{ss%}}]}]}", "net", "net type", net,
	                               "local NI(s)", "interfaces", "0", name, length);
	char *const text = json_dumps(file, 0);
	struct weft_engine_opts opts = {.size = sizeof(opts)};
	struct weft_config *config = NULL;
	const bool found = text != NULL &&
	                   weft_config_parse(text, strlen(text), NULL, &config, NULL) == 0 &&
	                   weft_config_engine_opts(config, &opts) == 0 && opts.nid_count == 1;

	if (found)
		*nid = opts.nids[0];
	weft_config_free(config);
	free(text);
	json_decref(file);
	return found;
}

static int nids_of_interfaces(const struct command *command, json_t **nids,
                              struct weft_error *error)
{
	char text[WEFT_NID_TEXT];
	const char *const net = network_name(cli_network(command->net), text);
	const char *list = command->interfaces;
	struct weft_nid found[WEFT_MAX_NIDS];
	uint32_t count = 0;

	if (strncmp(net, "tcp", 3) != 0 && strncmp(net, "o2ib", 4) != 0)
		usage_error("--if is for tcp and o2ib; give --nid, like 7@shm");
	do {
		const size_t length = strcspn(list, ",");

		if (count == WEFT_MAX_NIDS)
			usage_error("--if names too many; give at most %u", WEFT_MAX_NIDS);
		if (!interface_nid(net, list, length, &found[count++]))
			return explain(
				error, EXIT_FAILURE,
				"this host has no interface '%.*s' with an IPv4 address; name one that 'ip -4 address' lists, or give --nid",
				(int)length, list);
		list += length;
	} while (*list++ == ',');
	*nids = nids_json(found, count);
	return EXIT_SUCCESS;
}

/* Collect the NIDs that --nid or --if names. With only --net, @p nids stays NULL. */
static int nids_given(const struct command *command, json_t **nids, struct weft_error *error)
{
	const char *const net = command->net;
	const uint32_t network = net != NULL ? network_of(cli_network(net)) : 0;

	if (command->interfaces != NULL && (net == NULL || command->nid_count > 0))
		usage_error(
			"--if goes with --net, in place of --nid; write it like --net tcp --if eth0");
	if (command->interfaces != NULL)
		return nids_of_interfaces(command, nids, error);
	for (uint32_t i = 0; net != NULL && i < command->nid_count; i++)
		if (network_of(command->nids[i]) != network)
			usage_error("a --nid is not on --net %s; leave --net out", net);
	if (command->nid_count > 0)
		*nids = nids_json(command->nids, command->nid_count);
	return EXIT_SUCCESS;
}

int verb_net_add(const struct command *command, json_t **answer, struct weft_error *error)
{
	json_t *nids = NULL;

	if (command->nid_count == 0 && command->interfaces == NULL)
		usage_error("net add needs an address; give --nid NID, or --net NET --if NAME");
	const int status = nids_given(command, &nids, error);

	return status == EXIT_SUCCESS ? change(command, "add", "nids", nids, answer, error)
	                              : status;
}

static int nids_on_the_network(const struct command *command, json_t **nids,
                               struct weft_error *error)
{
	json_t *nets = NULL;
	int status = verb_net_show(command, &nets, error);
	const json_t *const nis = json_object_get(json_array_get(nets, 0), "local NI(s)");
	struct weft_nid found[WEFT_MAX_NIDS];
	uint32_t count = 0;

	for (; count < json_array_size(nis) && count < WEFT_MAX_NIDS; count++)
		found[count] = nid_in(json_array_get(nis, count), "nid");
	if (status == EXIT_SUCCESS && count == 0)
		status = explain(error, EXIT_FAILURE,
		                 "the engine is not on %s; see weftctl net show", command->net);
	if (status == EXIT_SUCCESS)
		*nids = nids_json(found, count);
	json_decref(nets);
	return status;
}

int verb_net_del(const struct command *command, json_t **answer, struct weft_error *error)
{
	json_t *nids = NULL;

	if (command->nid_count == 0 && command->net == NULL)
		usage_error("net del needs to know which; give --nid NID or --net NET");
	int status = nids_given(command, &nids, error);

	if (status == EXIT_SUCCESS && command->nid_count == 0 && command->interfaces == NULL)
		status = nids_on_the_network(command, &nids, error);
	return status == EXIT_SUCCESS ? change(command, "delete", "nids", nids, answer, error)
	                              : status;
}

/* ---- Peers ---- */

static int change_peer(const struct command *command, const char *action, json_t **answer,
                       struct weft_error *error)
{
	struct weft_nid nids[1 + WEFT_MAX_RAILS] = {command->prim_nid};
	uint32_t count = 1;

	for (uint32_t i = 0; i < command->nid_count; i++)
		if (command->nids[i].value != nids[0].value)
			nids[count++] = command->nids[i];
	return change(command, action, "peers", json_pack("[o]", nids_json(nids, count)), answer,
	              error);
}

int verb_peer_add(const struct command *command, json_t **answer, struct weft_error *error)
{
	if (command->prim_nid.value == 0)
		usage_error("peer add needs a primary NID; give --prim_nid NID");
	return change_peer(command, "add", answer, error);
}

int verb_peer_del(const struct command *command, json_t **answer, struct weft_error *error)
{
	if (command->prim_nid.value == 0)
		usage_error("peer del needs a primary NID; give --prim_nid NID");
	for (uint32_t i = 0; i < command->nid_count; i++)
		if (command->nids[i].value == command->prim_nid.value)
			usage_error(
				"a peer cannot lose its primary NID; leave --nid out to delete all of it");
	return change_peer(command, "delete", answer, error);
}

/* ---- Routes ---- */

static int change_route(const struct command *command, const char *action, json_t **answer,
                        struct weft_error *error)
{
	const struct weft_route route = {.net = network_of(cli_network(command->net)),
	                                 .gateway = command->gateway,
	                                 .priority = command->priority};

	return change(command, action, "routes", json_pack("[o]", route_json(&route)), answer,
	              error);
}

int verb_route_add(const struct command *command, json_t **answer, struct weft_error *error)
{
	if (command->net == NULL || command->gateway.value == 0)
		usage_error("route add needs a network and a router; give --net NET --gateway NID");
	return change_route(command, "add", answer, error);
}

static int delete_routes_to_the_network(const struct command *command, json_t **answer,
                                        struct weft_error *error)
{
	struct weft_route route = {.net = network_of(cli_network(command->net))};
	json_t *const list = json_array();
	json_t *shown = NULL;
	int status = verb_route_show(command, &shown, error);

	for (size_t i = 0; status == EXIT_SUCCESS && i < json_array_size(shown); i++) {
		route.gateway = nid_in(json_array_get(shown, i), "gateway");
		if (json_array_append_new(list, route_json(&route)) != 0)
			status = explain(error, EXIT_FAILURE, "out of memory; free some");
	}
	if (status == EXIT_SUCCESS && json_array_size(list) == 0)
		status = explain(error, EXIT_FAILURE,
		                 "there is no route to %s; see weftctl route show", command->net);
	if (status == EXIT_SUCCESS)
		status = change(command, "delete", "routes", json_incref(list), answer, error);
	json_decref(shown);
	json_decref(list);
	return status;
}

int verb_route_del(const struct command *command, json_t **answer, struct weft_error *error)
{
	if (command->net == NULL)
		usage_error("route del needs a network; give --net NET");
	if (command->gateway.value == 0)
		return delete_routes_to_the_network(command, answer, error);
	return change_route(command, "delete", answer, error);
}
