/* Reads and writes the lists `net`, `route` and `peer`: local NIs, routes and configured peers. */
#include <ifaddrs.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "engine/config/internal.h"
#include "engine/net/nid.h"
#include "pmd/inet/inet.h"

static int read_net_name(struct value value, uint32_t *net)
{
	char text[2 * WEFT_NID_TEXT];
	struct weft_route route;

	/* Only the route parser accepts a bare network name, so parse a route to that network. */
	if (strchr(value.text, '=') ||
	    snprintf(text, sizeof(text), "%s=0@lo", TRIMMED(value)) >= (int)sizeof(text) ||
	    weft_route_parse(text, &route, NULL))
		return REFUSE_VALUE(
			value,
			"'%.64s' is not a network; give tcp, o2ib or shm, with a number "
			"if it has one, like tcp1",
			TRIMMED(value));
	*net = route.net;
	return 0;
}

static int add_local_nid(struct value value, struct weft_nid nid)
{
	struct reader *reader = value.reader;
	uint32_t *count = &reader->config->settings.opts.nid_count;

	if (*count == WEFT_MAX_NIDS)
		return REFUSE_VALUE(value, "%s is one too many; give at most %u interfaces",
		                    NID_TEXT(nid), WEFT_MAX_NIDS);
	reader->origins.nids[*count] = value.at;
	reader->config->nids[(*count)++] = nid;
	return 0;
}

/*
 * Add the NID of a named interface. Like Lustre, use the interface's first IPv4 address, or on tcp
 * its first IPv6 address that is not link-local if it has no other.
 */
static int add_interface(struct value name, uint32_t net)
{
	struct weft_nid nid = {0};
	struct ifaddrs *all;

	name.at.key = "interfaces"; /* the entry's own key is only a digit */
	if (getifaddrs(&all))
		return REFUSE_VALUE(name,
		                    "cannot list this host's interfaces: %s; give a nid instead",
		                    strerror(errno));
	for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
		const struct in6_addr ip = inet_ip_in(one->ifa_addr);

		if (strcmp(one->ifa_name, name.text) == 0 && !ip_is_wildcard(ip) &&
		    !IN6_IS_ADDR_LINKLOCAL(&ip) &&
		    (!nid.value || (nid_is_ipv6(nid) && ip_is_v4(ip))))
			nid = nid_pack((struct nid_parts){.net = net, .ip = ip});
	}
	freeifaddrs(all);
	if (!nid.value || !nid_keep(nid))
		return REFUSE_VALUE(name,
		                    "this host has no '%.64s' with an %s address; name one that "
		                    "'ip address' lists, or give a nid",
		                    name.text, net >> 16 == NET_TCP ? "IP" : "IPv4");
	return add_local_nid(name, nid);
}

/* Read the `nid`, or else the `interfaces`, of one entry of `local NI(s)`. */
static int read_local_ni(struct value ni, struct value net_type, uint32_t net)
{
	const struct value interfaces = value_get(ni, "interfaces");
	const struct value given = value_get(ni, "nid");
	uint32_t named = 0;
	struct weft_nid nid;

	if (!given.text && net_driver_find(net >> 16)->address != NET_ADDRESS_IP)
		return REFUSE_VALUE(ni, "this entry has no 'nid'; add one like 7@%s",
		                    NET_TEXT(net));
	for (uint32_t i = 0; i < WEFT_MAX_NIDS; i++) {
		const struct value name = value_get(interfaces, (char[]){(char)('0' + i), '\0'});

		named += name.text != NULL;
		if (name.text && !given.text && add_interface(name, net))
			return -EINVAL;
	}
	if (!given.text && !named)
		return REFUSE_VALUE(ni,
		                    "this entry has no 'nid' and no 'interfaces'; add one of them");
	if (!given.text)
		return 0;
	if (named > 1)
		return REFUSE_VALUE(interfaces,
		                    "%u of them share one nid%s; give each an entry of its own",
		                    named, LINE_TEXT(given.at));
	if (scalar_read_nid(given, &nid))
		return -EINVAL;
	if (nid_net(nid) != net)
		return REFUSE_VALUE(given, "%s is not on net type %s%s; give both the same network",
		                    NID_TEXT(nid), NET_TEXT(net), LINE_TEXT(net_type.at));
	return add_local_nid(given, nid);
}

static int read_net(struct value entry)
{
	const struct value type = value_get(entry, "net type");
	const struct value nis = value_get(entry, "local NI(s)");
	uint32_t net;

	/* Every engine has the loopback network without being told. */
	if (strcasecmp(type.text, "lo") == 0 || lustre_skip_address(type))
		return 0;
	if (read_net_name(type, &net))
		return -EINVAL;
	if (!value_count(nis))
		return REFUSE_VALUE(entry, "%s has no interface; list one under 'local NI(s)'",
		                    NET_TEXT(net));
	for (uint32_t i = 0; i < value_count(nis); i++) {
		const struct value ni = value_item(nis, i);
		const struct value nid = value_get(ni, "nid");

		if (nid.text && lustre_skip_address(nid))
			continue;
		if (read_local_ni(ni, type, net) ||
		    config_read_tunables(value_get(ni, "tunables"), net) ||
		    config_read_tunables(value_get(ni, "lnd tunables"), net))
			return -EINVAL;
	}
	return 0;
}

static int read_route(struct value entry)
{
	struct reader *reader = entry.reader;
	const struct value net = value_get(entry, "net");
	const struct value gateway = value_get(entry, "gateway");
	uint32_t *count = &reader->config->settings.opts.route_count;
	struct weft_route *route = &reader->config->routes[*count];
	uint64_t priority = 0;

	if (lustre_skip_address(gateway) || lustre_skip_address(net))
		return 0;
	if (read_net_name(net, &route->net) || scalar_read_nid(gateway, &route->gateway) ||
	    scalar_read(value_get(entry, "priority"), &priority))
		return -EINVAL;
	route->priority = (uint32_t)priority;
	reader->origins.route_nets[*count] = net.at;
	reader->origins.gateways[(*count)++] = gateway.at;
	return 0;
}

/* An entry of `peer` while its NIDs are being read. */
struct peer_entry {
	struct weft_peer peer;
	uint32_t nid_count;
	bool is_self; /* one of the NIDs is this node's */
};

static int add_peer_nid(struct peer_entry *entry, struct value value)
{
	const struct weft_config *config = value.reader->config;
	struct weft_nid nid;

	if (lustre_skip_address(value))
		return 0;
	if (scalar_read_nid(value, &nid))
		return -EINVAL;
	entry->is_self |= nid_type(nid) == NET_LO;
	for (uint32_t i = 0; i < config->settings.opts.nid_count; i++)
		entry->is_self |= config->nids[i].value == nid.value;
	/* `peer ni` may repeat the primary NID, as it does in Lustre's export. */
	if (entry->nid_count && entry->peer.nids[0].value == nid.value)
		return 0;
	if (entry->nid_count == WEFT_MAX_RAILS)
		return REFUSE_VALUE(
			value, "%s is one too many; give a peer at most %u NIDs with its primary",
			NID_TEXT(nid), WEFT_MAX_RAILS);
	value.reader->origins.peers[config->settings.opts.peer_count][entry->nid_count] = value.at;
	entry->peer.nids[entry->nid_count++] = nid;
	return 0;
}

static int read_peer(struct value value)
{
	struct reader *reader = value.reader;
	const struct value nis = value_get(value, "peer ni");
	const struct value multi_rail = value_get(value, "Multi-Rail");
	struct peer_entry entry = {0};
	uint64_t is_multi_rail = 1;
	int status = add_peer_nid(&entry, value_get(value, "primary nid"));

	for (uint32_t i = 0; i < value_count(nis) && !status; i++)
		status = add_peer_nid(&entry, value_get(value_item(nis, i), "nid"));
	if (!status)
		status = scalar_read(multi_rail, &is_multi_rail);
	if (status || !entry.nid_count)
		return status;
	if (!is_multi_rail && entry.nid_count > 1)
		report_note(reader, multi_rail.at,
		            "ignored: every NID of a peer is used as a rail");
	/* A node skips its own entry, so that all nodes can share one list of peers. */
	if (entry.is_self)
		report_note(reader, value.at, "ignored: this entry is the node itself");
	else
		reader->config->peers[reader->config->settings.opts.peer_count++] = entry.peer;
	return 0;
}

static int read_each(struct value list, int (*read_entry)(struct value))
{
	int status = 0;

	for (uint32_t i = 0; i < value_count(list) && !status; i++)
		status = read_entry(value_item(list, i));
	return status;
}

int config_read_topology(struct value root)
{
	struct reader *reader = root.reader;
	struct weft_config *config = reader->config;
	struct weft_engine_opts *opts = &config->settings.opts;
	const struct value peers = value_get(root, "peer");

	config->peers = calloc(value_count(peers) + 1, sizeof(*config->peers));
	reader->origins.peers = calloc(value_count(peers) + 1, sizeof(*reader->origins.peers));
	if (!config->peers || !reader->origins.peers)
		return report_no_memory(&reader->report);
	if (read_each(value_get(root, "net"), read_net) ||
	    read_each(value_get(root, "route"), read_route) || read_each(peers, read_peer))
		return -EINVAL;
	opts->nids = opts->nid_count ? config->nids : NULL;
	opts->routes = opts->route_count ? config->routes : NULL;
	opts->peers = opts->peer_count ? config->peers : NULL;
	return 0;
}

/* Only adjacent NIDs of a network share an entry, because the order decides the primary NID. */
void config_write_nets(struct writer *writer)
{
	const struct weft_engine_opts *opts = &writer->settings.opts;
	const int list = opts->nid_count ? write_list(writer, ROOT_NODE, "net") : 0;
	int nis = 0;

	for (uint32_t i = 0; i < opts->nid_count; i++) {
		const uint32_t net = nid_net(opts->nids[i]);

		if (i == 0 || net != nid_net(opts->nids[i - 1])) {
			const int entry = write_mapping(writer, list, NULL);

			write_text(writer, entry, "net type", NET_TEXT(net));
			nis = write_list(writer, entry, "local NI(s)");
		}
		write_text(writer, write_mapping(writer, nis, NULL), "nid",
		           NID_TEXT(opts->nids[i]));
	}
}

void config_write_routes(struct writer *writer)
{
	const struct weft_engine_opts *opts = &writer->settings.opts;
	const int list = opts->route_count ? write_list(writer, ROOT_NODE, "route") : 0;

	for (uint32_t i = 0; i < opts->route_count; i++) {
		const struct weft_route *route = &opts->routes[i];
		const int entry = write_mapping(writer, list, NULL);

		write_text(writer, entry, "net", NET_TEXT(route->net));
		write_text(writer, entry, "gateway", NID_TEXT(route->gateway));
		write_text(writer, entry, "priority",
		           SCALAR_AS_TEXT(config_key("route", "priority"), route->priority));
	}
}

void config_write_peers(struct writer *writer)
{
	const struct weft_engine_opts *opts = &writer->settings.opts;
	const int list = opts->peer_count ? write_list(writer, ROOT_NODE, "peer") : 0;

	for (uint32_t i = 0; i < opts->peer_count; i++) {
		const struct weft_nid *nids = opts->peers[i].nids;
		const int entry = write_mapping(writer, list, NULL);

		write_text(writer, entry, "primary nid", NID_TEXT(nids[0]));
		const int nis = write_list(writer, entry, "peer ni");

		for (uint32_t j = 0; j < WEFT_MAX_RAILS && nids[j].value; j++)
			write_text(writer, write_mapping(writer, nis, NULL), "nid",
			           NID_TEXT(nids[j]));
	}
}
