/* Reports on the engine's configuration: its NIDs, nets, routes, fault rules and options. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include <weft/config.h>

#include "engine/admin/report.h"
#include "engine/admin/request.h"
#include "engine/control/control.h"

/* The number of NIDs that the engine listens on, without the loopback, which is the last NI. */
static uint32_t nid_count(const struct weft_engine *engine)
{
	return engine->listens ? engine->topology.ni_count - 1 : 0;
}

json_t *report_engine(struct snapshot *snapshot)
{
	const struct weft_engine *engine = snapshot->engine;
	json_t *nids = json_array();

	for (uint32_t i = 0; i < nid_count(engine); i++)
		nids = with_item(nids, json_string(NID_TEXT(engine->topology.nis[i]->self.nid)));
	return json_pack("{so* ss si so}", "program", json_string(program_invocation_short_name),
	                 "version", weft_version(), "workers", engine->worker_count, "nids", nids);
}

static json_t *tunables_of(struct weft_engine *engine, const struct ni *ni)
{
	const struct link_end end = ni_link_end(ni);
	json_t *tunables = json_pack("{si}", "peer_timeout_ms", engine->opts.peer_timeout_ms);

	if (end.ops->has_credits)
		tunables = with_field(tunables, "peer_credits", json_integer(end.best.depth));
	if (nid_driver(ni->self.nid)->port)
		tunables = with_field(
			tunables, "port",
			json_integer(nid_port(ni->self.nid,
		                              net_device_config(engine, ni->self).inet.port)));
	return tunables;
}

static json_t *describe_ni(struct weft_engine *engine, const struct ni *ni, bool verbose)
{
	const enum ni_status status = ni_status_of(engine, ni);
	const enum rail_state state = status == NI_UP         ? RAIL_UP
	                              : status == NI_QUIESCED ? RAIL_QUIESCED
	                                                      : RAIL_DOWN;
	json_t *item = json_pack("{ss ss ss*}", "nid", NID_TEXT(ni->self.nid), "status",
	                         rail_state_names[state], "cause",
	                         state == RAIL_DOWN ? ni_status_cause(status) : NULL);

	if (ni->health.interface[0] && status != NI_NO_ADDRESS)
		item = with_field(item, "interfaces",
		                  json_pack("{so*}", "0", json_string(ni->health.interface)));
	if (!verbose)
		return item;
	item = with_field(item, "listens", json_boolean(ni->listens));
	return with_field(item, "tunables", tunables_of(engine, ni));
}

static uint32_t net_at(const struct topology *topology, uint32_t index)
{
	return nid_net(topology->nis[index]->self.nid);
}

json_t *report_nets(struct snapshot *snapshot)
{
	const struct topology *topology = &snapshot->engine->topology;
	json_t *nets = json_array();
	uint32_t listed = 0;

	for (uint32_t first = 0; first < topology->ni_count; first++) {
		json_t *nis;

		if (listed >> first & 1)
			continue;
		nis = json_array();
		for (uint32_t i = first; i < topology->ni_count; i++) {
			if (net_at(topology, i) != net_at(topology, first))
				continue;
			nis = with_item(nis, describe_ni(snapshot->engine, topology->nis[i],
			                                 snapshot->verbose));
			listed |= 1U << i;
		}
		nets = with_item(nets,
		                 json_pack("{ss so}", "net type", NET_TEXT(net_at(topology, first)),
		                           "local NI(s)", nis));
	}
	return nets;
}

json_t *report_routes(struct snapshot *snapshot)
{
	const struct topology *topology = &snapshot->engine->topology;
	enum rail_state states[WEFT_MAX_ROUTES] = {0};
	json_t *routes = json_array();

	for (size_t i = 0; i < snapshot->count; i++) {
		const struct route_row *row = &snapshot->rows[i].route;
		const int index = topology_find_route(topology, &row->route);

		if (index >= 0)
			states[index] = MAX_OF(states[index], row->state);
	}
	for (uint32_t i = 0; i < topology->route_count; i++) {
		const struct weft_route *route = &topology->routes[i];

		routes = with_item(routes, json_pack("{ss ss sI ss}", "net", NET_TEXT(route->net),
		                                     "gateway", NID_TEXT(route->gateway),
		                                     "priority", (json_int_t)route->priority,
		                                     "state", rail_state_names[states[i]]));
	}
	return routes;
}

static json_t *describe_fault(const struct fault *fault)
{
	const struct fault_rule *rule = &fault->rule;
	json_t *item =
		json_pack("{si ss ss* ss* ss* sI}", "id", fault->id, "action",
	                  fault_action_names[rule->action], "source",
	                  rule->source.value ? NID_TEXT(rule->source) : NULL, "dest",
	                  rule->destination.value ? NID_TEXT(rule->destination) : NULL, "message",
	                  rule->type == FAULT_ANY ? NULL : message_names[rule->type], "rate",
	                  (json_int_t)rule->rate);

	if (rule->portal != FAULT_ANY)
		item = with_field(item, "portal", json_integer(rule->portal));
	if (rule->most)
		item = with_field(item, "count", json_integer(rule->most));
	if (rule->delay_ms)
		item = with_field(item, "latency_ms", json_integer(rule->delay_ms));
	item = with_field(item, "matched", json_integer((json_int_t)fault->matched));
	return with_field(item, "hit", json_integer((json_int_t)fault_hits(fault)));
}

json_t *report_faults(struct snapshot *snapshot)
{
	const struct topology *topology = &snapshot->engine->topology;
	json_t *rules = json_array();

	for (uint32_t i = 0; i < topology->fault_count; i++)
		rules = with_item(rules, describe_fault(topology->faults[i]));
	return rules;
}

/*
 * Format the running configuration as a file. Unless the request is verbose, the file has only the
 * options that were given, so that it gets a later release's defaults.
 */
json_t *report_export(struct snapshot *snapshot)
{
	const struct weft_engine *engine = snapshot->engine;
	struct weft_engine_opts opts = snapshot->verbose ? engine->opts : engine->given;
	struct weft_nid nids[WEFT_MAX_NIDS];
	struct weft_error error;
	struct weft_config *loaded = NULL;
	json_t *answer;
	char *text;

	opts.size = sizeof(opts);
	opts.nid_count = nid_count(engine);
	for (uint32_t i = 0; i < opts.nid_count; i++)
		nids[i] = engine->topology.nis[i]->self.nid;
	opts.nids = nids;
	opts.routes = engine->topology.routes;
	opts.route_count = engine->topology.route_count;
	opts.peers = control_of(engine)->configured.peers;
	opts.peer_count = control_of(engine)->configured.count;
	opts.runtime_dir = engine->runtime_dir;
	/*
	 * Do not write a worker count that was derived from the cores: an explicit count means
	 * unpinned workers.
	 */
	opts.workers = engine->given.workers;
	if (weft_config_format(&opts, &text, &error) != 0)
		return admin_error_response(&error);
	/* Parse the text, so that a file that would fail at the next start is reported now. */
	answer = weft_config_parse(text, strlen(text), "export", &loaded, &error) == 0
	                 ? json_string(text)
	                 : admin_error_response(&error);
	weft_config_free(loaded);
	free(text);
	return answer;
}
