/* The node's own interfaces, and its routes. */
#include <ifaddrs.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "engine/config/lustre.h"
#include "engine/config/reader.h"
#include "engine/net/nid.h"

int config_read_nid(const struct report *report, const struct value *value, struct weft_nid *nid)
{
	struct weft_error cause;

	if (weft_nid_parse(scalar_trim(value), nid, &cause))
		return REFUSE(report, value->at, "%s", cause.text);
	return 0;
}

static int read_net_name(const struct report *report, const struct value *value, uint32_t *net)
{
	char text[2 * WEFT_NID_TEXT];
	struct weft_route route;

	/* Only a route has a network's name by itself. */
	if (strchr(value->text, '=') ||
	    snprintf(text, sizeof(text), "%s=0@lo", scalar_trim(value)) >= (int)sizeof(text) ||
	    weft_route_parse(text, &route, NULL))
		return REFUSE(
			report, value->at,
			"'%.64s' is not a network; give tcp, o2ib or shm, with a number if it "
			"has one, like tcp1",
			value->text);
	*net = route.net;
	return 0;
}

static int add_nid(struct reader *reader, struct weft_nid nid, struct place at)
{
	uint32_t *count = &reader->config->settings.opts.nid_count;

	if (*count == WEFT_MAX_NIDS)
		return REFUSE(reader->report, at, "%s is one too many; give at most %u interfaces",
		              NID_TEXT(nid), WEFT_MAX_NIDS);
	reader->origins.nids[*count] = at;
	reader->config->nids[(*count)++] = nid;
	return 0;
}

/* The first IPv4 address, as Lustre takes it. */
static int add_interface(struct reader *reader, const struct value *name, uint32_t net)
{
	const struct place at = {"interfaces", name->at.line};
	struct ifaddrs *all;
	uint32_t address = 0;

	if (getifaddrs(&all))
		return REFUSE(reader->report, at, "cannot list this host's: %s; give a nid instead",
		              strerror(errno));
	for (const struct ifaddrs *one = all; one && !address; one = one->ifa_next)
		if (one->ifa_addr && one->ifa_addr->sa_family == AF_INET &&
		    strcmp(one->ifa_name, name->text) == 0)
			address = ntohl(
				((struct sockaddr_in *)(void *)one->ifa_addr)->sin_addr.s_addr);
	freeifaddrs(all);
	if (!address)
		return REFUSE(reader->report, at,
		              "this host has no '%.64s' with an IPv4 address; name one that "
		              "'ip -4 address' lists, or give a nid",
		              name->text);
	return add_nid(reader, (struct weft_nid){(uint64_t)net << 32 | address}, at);
}

static int read_ni(struct reader *reader, const struct doc_net *entry, const struct doc_ni *ni,
                   uint32_t net)
{
	uint32_t named = 0;
	struct weft_nid nid;
	int status = 0;

	for (uint32_t i = 0; ni->interfaces && i < WEFT_MAX_NIDS && !status; i++) {
		if (!ni->interfaces->names[i].text)
			continue;
		named++;
		if (!ni->nid.text && net >> 16 != NET_SHM)
			status = add_interface(reader, &ni->interfaces->names[i], net);
	}
	if (!ni->nid.text && net >> 16 == NET_SHM)
		return REFUSE(reader->report, ni->at, "this entry has no 'nid'; add one like 7@%s",
		              NET_TEXT(net));
	if (!ni->nid.text)
		return named ? status
		             : REFUSE(reader->report, ni->at,
		                      "this entry has no 'nid' and no 'interfaces'; add one of them");
	if (named > 1)
		return REFUSE(reader->report, ni->interfaces->at,
		              "%u of them share one nid%s; give each an entry of its own", named,
		              LINE_TEXT(ni->nid.at));
	if (config_read_nid(reader->report, &ni->nid, &nid))
		return -EINVAL;
	if (nid_net(nid) != net)
		return REFUSE(reader->report, ni->nid.at,
		              "%s is not on net type %s%s; give both the same network",
		              NID_TEXT(nid), NET_TEXT(net), LINE_TEXT(entry->type.at));
	return add_nid(reader, nid, ni->nid.at);
}

static int read_net(struct reader *reader, const struct doc_net *entry)
{
	const struct doc_ni *nis = entry->nis.items;
	uint32_t net;
	int status;

	/* Every engine has it. */
	if (strcasecmp(entry->type.text, "lo") == 0 ||
	    lustre_skip_address(reader->report, &entry->type))
		return 0;
	status = read_net_name(reader->report, &entry->type, &net);
	if (!status && !entry->nis.count)
		status = REFUSE(reader->report, entry->at,
		                "%s has no interface; list one under 'local NI(s)'", NET_TEXT(net));
	for (uint32_t i = 0; i < entry->nis.count && !status; i++) {
		if (nis[i].nid.text && lustre_skip_address(reader->report, &nis[i].nid))
			continue;
		status = read_ni(reader, entry, &nis[i], net);
		if (!status)
			status = config_read_tunables(reader, nis[i].tunables, net);
		if (!status)
			status = config_read_tunables(reader, nis[i].lnd_tunables, net);
	}
	return status;
}

int config_read_nets(struct reader *reader)
{
	const struct doc_list *list = &reader->config->document->nets;
	int status = 0;

	for (uint32_t i = 0; i < list->count && !status; i++)
		status = read_net(reader, (const struct doc_net *)list->items + i);
	return status;
}

int config_read_routes(struct reader *reader)
{
	const struct scalar_rule any = {SCALAR_COUNT, 0, UINT32_MAX, NULL};
	const struct doc_list *list = &reader->config->document->routes;
	uint32_t *count = &reader->config->settings.opts.route_count;

	for (uint32_t i = 0; i < list->count; i++) {
		const struct doc_route *entry = (const struct doc_route *)list->items + i;
		struct weft_route *route = &reader->config->routes[*count];
		uint64_t priority = 0;

		if (lustre_skip_address(reader->report, &entry->gateway) ||
		    lustre_skip_address(reader->report, &entry->net))
			continue;
		if (read_net_name(reader->report, &entry->net, &route->net) ||
		    config_read_nid(reader->report, &entry->gateway, &route->gateway) ||
		    scalar_read(reader->report, &entry->priority, any, &priority))
			return -EINVAL;
		route->priority = (uint32_t)priority;
		reader->origins.route_nets[*count] = entry->net.at;
		reader->origins.gateways[(*count)++] = entry->gateway.at;
	}
	return 0;
}
