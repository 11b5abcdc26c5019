/* Checks that an engine's NIDs, routes and configured peers are consistent with each other. */
#include "engine/config/check.h"

#include <stdlib.h>

#include "engine/config/internal.h"
#include "engine/config/options.h"
#include "engine/net/topology.h"

struct check {
	const struct report *report;
	const struct weft_engine_opts *opts;
	const struct origins *origins;
};

/* One occurrence of a NID in the options, for finding duplicates. */
struct nid_use {
	struct weft_nid nid;
	struct place at;
	const struct weft_peer *owner; /* NULL for one of the engine's own NIDs */
};

/* Return the index of the engine's first NID on @p net, or -1. */
static int local_nid_on(const struct weft_engine_opts *opts, uint32_t net)
{
	for (uint32_t i = 0; i < opts->nid_count; i++)
		if (nid_net(opts->nids[i]) == net)
			return (int)i;
	return -1;
}

static bool is_own(const struct weft_engine_opts *opts, struct weft_nid nid)
{
	for (uint32_t i = 0; i < opts->nid_count; i++)
		if (opts->nids[i].value == nid.value)
			return true;
	return false;
}

static bool is_neighbour(const struct weft_engine_opts *opts, struct weft_nid nid)
{
	/* An engine without NIDs only initiates, and can reach every network that has a driver. */
	if (!opts->nid_count)
		return nid_driver(nid) && nid_type(nid) != NET_LO;
	for (uint32_t i = 0; i < opts->nid_count; i++)
		if (nid_net(opts->nids[i]) == nid_net(nid) &&
		    nid_is_ipv6(opts->nids[i]) == nid_is_ipv6(nid))
			return !is_own(opts, nid);
	return false;
}

static int check_dialable(const struct report *report, struct place at, struct weft_nid nid)
{
	return !nid_is_dialable(nid)
	               ? REFUSE(report, at,
	                        "%s cannot be dialled; give the address and the port that it listens on",
	                        NID_TEXT(nid))
	               : 0;
}

static int check_route(const struct check *check, uint32_t index)
{
	const struct weft_engine_opts *opts = check->opts;
	const struct origins *origins = check->origins;
	const struct weft_route *route = &opts->routes[index];
	const int own = local_nid_on(opts, route->net);

	if (!route->net || route->net >> 16 == NET_LO)
		return REFUSE(check->report, origins->route_nets[index],
		              "a route leads to no network; set it with weft_route_parse()");
	if (own >= 0)
		return REFUSE(check->report, origins->route_nets[index],
		              "%s%s is on %s, which needs no route; remove the route",
		              NID_TEXT(opts->nids[own]), LINE_TEXT(origins->nids[own]),
		              NET_TEXT(route->net));
	if (check_dialable(check->report, origins->gateways[index], route->gateway))
		return -EINVAL;
	if (!is_neighbour(opts, route->gateway))
		return REFUSE(check->report, origins->gateways[index],
		              "gateway %s is not a neighbour; give another node's NID on a network "
		              "that this one is on, or remove the route",
		              NID_TEXT(route->gateway));
	for (uint32_t i = 0; i < opts->route_count; i++) {
		if (opts->routes[i].net == nid_net(route->gateway))
			return REFUSE(check->report, origins->gateways[index],
			              "gateway %s is not a neighbour, since a route%s leads to its "
			              "network; remove one of the two",
			              NID_TEXT(route->gateway), LINE_TEXT(origins->route_nets[i]));
		if (i < index && opts->routes[i].net == route->net &&
		    opts->routes[i].gateway.value == route->gateway.value)
			return REFUSE(check->report, origins->gateways[index],
			              "the route to %s by %s is given twice%s; give it once",
			              NET_TEXT(route->net), NID_TEXT(route->gateway),
			              LINE_TEXT(origins->gateways[i]));
	}
	return 0;
}

static int by_nid_and_line(const void *left, const void *right)
{
	const struct nid_use *a = left;
	const struct nid_use *b = right;

	if (a->nid.value != b->nid.value)
		return a->nid.value < b->nid.value ? -1 : 1;
	return (a->at.line > b->at.line) - (a->at.line < b->at.line);
}

/* @p places has the file position of each of the peer's NIDs, or is NULL. */
static int check_peer(const struct report *report, const struct weft_peer *peer,
                      const struct place *places)
{
	const uint32_t count = peer_nid_count(peer);

	for (uint32_t i = 0; i < WEFT_MAX_RAILS; i++) {
		const struct weft_nid nid = peer->nids[i];
		const struct place at = places ? places[i] : (struct place){0};

		if (!count || (i >= count && nid.value))
			return REFUSE(
				report, at,
				"a peer has a zero NID before its last; list them from the start");
		if (i < count && !(nid_driver(nid) && nid_is_on_network(nid)))
			return REFUSE(report, at,
			              "%s cannot be a configured peer's; give NIDs on tcp or o2ib",
			              NID_TEXT(nid));
		if (check_dialable(report, at, nid))
			return -EINVAL;
	}
	return 0;
}

static int refuse_duplicate(const struct report *report, const struct nid_use *first,
                            const struct nid_use *second)
{
	const char *why = first->owner == second->owner ? ""
	                  : first->owner && second->owner
	                          ? "it cannot belong to two peers, so "
	                          : "it cannot be both this engine's and a peer's, so ";

	return REFUSE(report, second->at, "%s is given twice%s; %skeep one", NID_TEXT(second->nid),
	              LINE_TEXT(first->at), why);
}

/* Check every peer, and that no NID occurs twice. @p uses is scratch space for all the NIDs. */
static int check_nids(const struct check *check, struct nid_use *uses)
{
	const struct weft_engine_opts *opts = check->opts;
	const struct origins *origins = check->origins;
	size_t count = 0;

	for (uint32_t i = 0; i < opts->nid_count; i++)
		uses[count++] = (struct nid_use){opts->nids[i], origins->nids[i], NULL};
	for (uint32_t i = 0; i < opts->peer_count; i++) {
		const struct weft_peer *peer = &opts->peers[i];
		const struct place *places = origins->peers ? origins->peers[i] : NULL;

		if (check_peer(check->report, peer, places))
			return -EINVAL;
		for (uint32_t j = 0; j < peer_nid_count(peer); j++)
			uses[count++] = (struct nid_use){
				peer->nids[j], places ? places[j] : (struct place){0}, peer};
	}
	qsort(uses, count, sizeof(*uses), by_nid_and_line);
	for (size_t i = 1; i < count; i++)
		if (uses[i].nid.value == uses[i - 1].nid.value)
			return refuse_duplicate(check->report, &uses[i - 1], &uses[i]);
	return 0;
}

static int check_router(const struct check *check)
{
	const struct weft_engine_opts *opts = check->opts;

	/* A file without NIDs may get them from flags, or be imported into an engine. */
	if (!(opts->flags & WEFT_ENGINE_ROUTER) || (check->report->file && !opts->nid_count))
		return 0;
	for (uint32_t i = 0; i < opts->nid_count; i++)
		if (nid_is_wildcard(opts->nids[i]))
			return REFUSE(
				check->report, check->origins->nids[i],
				"a router must tell its peers where it is on each network, and %s is a wildcard; give an address",
				NID_TEXT(opts->nids[i]));
	for (uint32_t i = 1; i < opts->nid_count; i++)
		if (nid_net(opts->nids[i]) != nid_net(opts->nids[0]))
			return 0;
	if (!check->report->file)
		return REFUSE(check->report, (struct place){0},
		              "a router joins networks; give it NIDs on two or more");
	return REFUSE(
		check->report, check->origins->router,
		"a router joins networks, but net has only %s%s; add another, or turn routing off",
		NET_TEXT(nid_net(opts->nids[0])), LINE_TEXT(check->origins->nids[0]));
}

int config_check_topology(const struct report *report, const struct weft_engine_opts *opts,
                          const struct origins *origins)
{
	const struct check check = {report, opts, origins};
	struct nid_use *uses =
		calloc(WEFT_MAX_NIDS + (size_t)opts->peer_count * WEFT_MAX_RAILS, sizeof(*uses));
	int status = uses ? check_nids(&check, uses) : report_no_memory(report);

	free(uses);
	if (!status)
		status = check_router(&check);
	for (uint32_t i = 0; i < opts->route_count && !status; i++)
		status = check_route(&check, i);
	return status;
}

int config_check_fit(const struct weft_engine_opts *opts, struct weft_error *error)
{
	static const struct origins no_file;

	return config_check_topology(&(struct report){.error = error}, opts, &no_file);
}

int config_check_peer(const struct weft_peer *peer, struct weft_error *error)
{
	return check_peer(&(struct report){.error = error}, peer, NULL);
}

int weft_config_check(const struct weft_engine_opts *opts, struct weft_error *error)
{
	struct weft_engine_opts whole;
	const int status = options_read(opts, &whole, error);

	return status ? status : config_check_fit(&whole, error);
}
