/* The verbs that add and delete nets, peers and routes in a running engine. */
#include "common/network.h"
#include "weftctl/weftctl.h"

#include <stdlib.h>
#include <string.h>
#include <weft/config.h>

static void change(struct command *command, const char *action, const char *key, json_t *list)
{
	json_decref(engine_ask(command, json_pack("{ss so}", "ask", action, key, list)));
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

static json_t *nids_of_interfaces(struct command *command)
{
	char text[WEFT_NID_TEXT];
	const struct weft_nid network = cli_network(command->net);
	const char *const net = network_name(network, text);
	const char *list = command->interfaces;
	struct weft_nid found[WEFT_MAX_NIDS];
	uint32_t count = 0;

	if (!network_is(network, "tcp") && !network_is(network, "o2ib"))
		usage_error("--if is for tcp and o2ib; give --nid, like 7@shm");
	do {
		const size_t length = strcspn(list, ",");

		if (count == WEFT_MAX_NIDS)
			usage_error("--if names too many; give at most %u", WEFT_MAX_NIDS);
		if (!interface_nid(net, list, length, &found[count++]))
			fail(command,
			     "this host has no interface '%.*s' with an %s address; name one that 'ip address' lists, or give --nid",
			     (int)length, list, network_is(network, "tcp") ? "IP" : "IPv4");
		list += length;
	} while (*list++ == ',');
	return nids_json(found, count);
}

/* Return the NIDs that --nid or --if names, or NULL if there is only --net. */
static json_t *nids_given(struct command *command)
{
	const char *const net = command->net;
	const uint32_t network = net != NULL ? weft_nid_net(cli_network(net)) : 0;

	if (command->interfaces != NULL && (net == NULL || command->nid_count > 0))
		usage_error(
			"--if goes with --net, in place of --nid; write it like --net tcp --if eth0");
	if (command->interfaces != NULL)
		return nids_of_interfaces(command);
	for (uint32_t i = 0; net != NULL && i < command->nid_count; i++)
		if (weft_nid_net(command->nids[i]) != network)
			usage_error("a --nid is not on --net %s; leave --net out", net);
	return command->nid_count > 0 ? nids_json(command->nids, command->nid_count) : NULL;
}

void verb_net_add(struct command *command)
{
	if (command->nid_count == 0 && command->interfaces == NULL)
		usage_error("net add needs an address; give --nid NID, or --net NET --if NAME");
	change(command, "add", "nids", nids_given(command));
}

/* Run a show verb, and return its answer, which is then not printed. */
static json_t *answer_of(verb_fn *show, struct command *command)
{
	show(command);
	json_t *const answer = command->answer;

	command->answer = NULL;
	return answer;
}

static json_t *nids_on_the_network(struct command *command)
{
	json_t *const nets = answer_of(verb_net_show, command);
	const json_t *const nis = json_object_get(json_array_get(nets, 0), "local NI(s)");
	struct weft_nid found[WEFT_MAX_NIDS];
	uint32_t count = 0;

	for (; count < json_array_size(nis) && count < WEFT_MAX_NIDS; count++)
		found[count] = nid_in(json_array_get(nis, count), "nid");
	json_decref(nets);
	if (count == 0)
		fail(command, "the engine is not on %s; see weftctl net show", command->net);
	return nids_json(found, count);
}

void verb_net_del(struct command *command)
{
	if (command->nid_count == 0 && command->net == NULL)
		usage_error("net del needs to know which; give --nid NID or --net NET");
	json_t *const nids = nids_given(command);

	change(command, "delete", "nids", nids != NULL ? nids : nids_on_the_network(command));
}

/* ---- Peers ---- */

static void change_peer(struct command *command, const char *action)
{
	struct weft_nid nids[1 + WEFT_MAX_RAILS] = {command->prim_nid};
	uint32_t count = 1;

	for (uint32_t i = 0; i < command->nid_count; i++)
		if (command->nids[i].value != nids[0].value)
			nids[count++] = command->nids[i];
	change(command, action, "peers", json_pack("[o]", nids_json(nids, count)));
}

void verb_peer_add(struct command *command)
{
	if (command->prim_nid.value == 0)
		usage_error("peer add needs a primary NID; give --prim_nid NID");
	change_peer(command, "add");
}

void verb_peer_del(struct command *command)
{
	if (command->prim_nid.value == 0)
		usage_error("peer del needs a primary NID; give --prim_nid NID");
	for (uint32_t i = 0; i < command->nid_count; i++)
		if (command->nids[i].value == command->prim_nid.value)
			usage_error(
				"a peer cannot lose its primary NID; leave --nid out to delete all of it");
	change_peer(command, "delete");
}

/* ---- Routes ---- */

static void change_route(struct command *command, const char *action)
{
	const struct weft_route route = {.net = weft_nid_net(cli_network(command->net)),
	                                 .gateway = command->gateway,
	                                 .priority = command->priority};

	change(command, action, "routes", json_pack("[o]", route_json(&route)));
}

void verb_route_add(struct command *command)
{
	if (command->net == NULL || command->gateway.value == 0)
		usage_error("route add needs a network and a router; give --net NET --gateway NID");
	change_route(command, "add");
}

static void delete_routes_to_the_network(struct command *command)
{
	struct weft_route route = {.net = weft_nid_net(cli_network(command->net))};
	json_t *const routes = answer_of(verb_route_show, command);

	/* Replace each entry of the report with the text that a request has for a route. */
	for (size_t i = 0; i < json_array_size(routes); i++) {
		route.gateway = nid_in(json_array_get(routes, i), "gateway");
		json_array_set_new(routes, i, route_json(&route));
	}
	if (command->status == EXIT_SUCCESS && json_array_size(routes) == 0)
		command->status =
			explain(&command->error, EXIT_FAILURE,
		                "there is no route to %s; see weftctl route show", command->net);
	if (command->status == EXIT_SUCCESS)
		change(command, "delete", "routes", json_incref(routes));
	json_decref(routes);
}

void verb_route_del(struct command *command)
{
	if (command->net == NULL)
		usage_error("route del needs a network; give --net NET");
	if (command->gateway.value == 0)
		delete_routes_to_the_network(command);
	else
		change_route(command, "delete");
}
