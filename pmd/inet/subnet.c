/* Inspects the ARP settings and routes of interfaces that share a subnet. */
#include "pmd/inet/subnet.h"

#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sysfs.h"

#define RP_FILTER_STRICT  1
#define ARP_ANNOUNCE_BEST 2
/* How many of a subnet's first addresses to try, since the host may own some of them itself. */
#define ROUTE_PROBES 64U

/* Read an interface's sysctl. Linux uses the higher of its own value and that of "all". */
static int64_t read_setting(const char *interface, const char *name)
{
	const char *const scopes[] = {"all", interface};
	int64_t value = 0;

	for (size_t i = 0; i < ARRAY_SIZE(scopes); i++) {
		char path[128];

		(void)snprintf(path, sizeof(path), "/proc/sys/net/ipv4/conf/%s/%s", scopes[i],
		               name);
		const int64_t setting = (int64_t)sysfs_number(path, 0, 0);

		value = MAX_OF(value, setting);
	}
	return value;
}

static bool has_arp_flux(const char *interface)
{
	const int64_t ignore = read_setting(interface, "arp_ignore");

	return (ignore != 1 && ignore != 2) ||
	       read_setting(interface, "arp_announce") != ARP_ANNOUNCE_BEST;
}

/* Whether the interface uses ARP. Loopback, dummy and point-to-point interfaces do not. */
static bool uses_arp(const struct ifaddrs *entry)
{
	return inet_address_in(entry->ifa_addr) &&
	       !(entry->ifa_flags & (IFF_LOOPBACK | IFF_NOARP | IFF_POINTOPOINT));
}

/* Copy the interface's name, without the suffix of an address label such as eth0:1. */
static void copy_name(char name[IF_NAMESIZE], const struct ifaddrs *entry)
{
	(void)snprintf(name, IF_NAMESIZE, "%.*s", (int)strcspn(entry->ifa_name, ":"),
	               entry->ifa_name);
}

static struct inet_subnet find_interfaces(const struct ifaddrs *all, uint32_t address)
{
	const struct ifaddrs *own = inet_entry_of(all, ip_of_v4(address));
	struct inet_subnet subnet = {0};

	if (!own || !uses_arp(own))
		return subnet;
	copy_name(subnet.interface, own);
	subnet.netmask = inet_address_in(own->ifa_netmask);
	subnet.network = address & subnet.netmask;
	for (const struct ifaddrs *one = all; one && ~subnet.netmask; one = one->ifa_next) {
		char name[IF_NAMESIZE];

		copy_name(name, one);
		if (!uses_arp(one) ||
		    (inet_address_in(one->ifa_addr) & subnet.netmask) != subnet.network)
			continue;
		subnet.arp_flux |= has_arp_flux(name);
		if (strcmp(name, subnet.interface) != 0)
			memcpy(subnet.other, name, sizeof(name));
	}
	return subnet.other[0] ? subnet : (struct inet_subnet){0};
}

struct route {
	uint8_t type; /* RTN_UNSPEC if there is no route */
	uint32_t table;
	uint32_t interface;
};

/* Like `ip route get TO from FROM`. The kernel's reply is ready when send() returns. */
static struct route get_route(int netlink, uint32_t from, uint32_t to)
{
	const struct {
		struct nlmsghdr header;
		struct rtmsg route;
		struct {
			struct rtattr header;
			uint32_t address;
		} ends[2];
	} request = {.header = {.nlmsg_len = sizeof(request),
	                        .nlmsg_type = RTM_GETROUTE,
	                        .nlmsg_flags = NLM_F_REQUEST},
	             .route = {.rtm_family = AF_INET,
	                       .rtm_dst_len = 32,
	                       .rtm_src_len = 32,
	                       .rtm_flags = RTM_F_LOOKUP_TABLE},
	             .ends = {{{sizeof(request.ends[0]), RTA_SRC}, htonl(from)},
	                      {{sizeof(request.ends[0]), RTA_DST}, htonl(to)}}};
	struct {
		struct nlmsghdr header;
		struct rtmsg route;
		uint8_t attributes[512];
	} answer = {0};
	struct route route = {0};
	struct rtattr attribute;
	ssize_t length = send(netlink, &request, sizeof(request), 0);

	if (length > 0)
		length = recv(netlink, &answer, sizeof(answer), MSG_DONTWAIT);
	length -= (ssize_t)(sizeof(answer) - sizeof(answer.attributes));
	if (length < 0 || answer.header.nlmsg_type != RTM_NEWROUTE)
		return route;
	route.type = answer.route.rtm_type;
	for (size_t at = 0; at + RTA_LENGTH(sizeof(uint32_t)) <= (size_t)length;
	     at += RTA_ALIGN(MAX_OF(attribute.rta_len, sizeof(attribute)))) {
		const uint8_t *value = answer.attributes + at + sizeof(attribute);

		memcpy(&attribute, answer.attributes + at, sizeof(attribute));
		if (attribute.rta_type == RTA_TABLE)
			memcpy(&route.table, value, sizeof(route.table));
		if (attribute.rta_type == RTA_OIF)
			memcpy(&route.interface, value, sizeof(route.interface));
	}
	return route;
}

static struct route route_to_subnet(const struct inet_subnet *subnet, uint32_t from)
{
	const int netlink = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
	struct route route = {0};

	if (netlink < 0)
		return route;
	for (uint32_t host = 1; host <= MIN_OF(~subnet->netmask, ROUTE_PROBES); host++) {
		route = get_route(netlink, from, subnet->network + host);
		if (route.type != RTN_LOCAL)
			break;
	}
	close(netlink);
	return route;
}

/* Parse /proc/net/route, whose lines start with an interface, a destination and a gateway. */
static uint32_t find_default_gateway(const struct inet_subnet *subnet)
{
	FILE *file = fopen("/proc/thread-self/net/route", "re");
	uint32_t found = 0;
	char line[256];

	if (!file)
		return 0;
	while (!found && fgets(line, sizeof(line), file)) {
		char *next = line + strcspn(line, "\t");
		const uint64_t destination = strtoul(next, &next, 16);
		const uint32_t gateway = ntohl((uint32_t)strtoul(next, NULL, 16));

		if (!destination && (gateway & subnet->netmask) == subnet->network)
			found = gateway;
	}
	(void)fclose(file);
	return found;
}

struct inet_subnet inet_find_shared_subnet(uint32_t address)
{
	struct inet_subnet subnet = {0};
	struct ifaddrs *all;
	struct route route;

	if (getifaddrs(&all) != 0)
		return subnet;
	subnet = find_interfaces(all, address);
	freeifaddrs(all);
	if (!subnet.interface[0])
		return subnet;
	subnet.index = if_nametoindex(subnet.interface);
	subnet.gateway = find_default_gateway(&subnet);
	subnet.strict_rp_filter = read_setting(subnet.interface, "rp_filter") == RP_FILTER_STRICT;
	route = route_to_subnet(&subnet, address);
	subnet.is_egress = route.interface == subnet.index;
	subnet.has_source_route = subnet.is_egress && route.table != RT_TABLE_MAIN;
	return subnet;
}

struct inet_binding inet_find_binding(uint32_t address)
{
	const struct inet_subnet subnet = inet_find_shared_subnet(address);

	/*
	 * Strict rp_filter drops packets that arrive on an interface other than the outgoing one.
	 */
	if (!subnet.index || (subnet.strict_rp_filter && !subnet.is_egress))
		return (struct inet_binding){0};
	return (struct inet_binding){.index = subnet.index,
	                             .host_bits = (uint16_t)__builtin_popcount(~subnet.netmask),
	                             .arp_flux = subnet.arp_flux};
}

uint32_t inet_binding_interface(struct inet_binding binding, uint32_t own, uint32_t peer)
{
	return binding.index && !((own ^ peer) & inet_binding_netmask(binding)) &&
	                       !inet_can_send_from(ip_of_v4(peer), ip_of_v4(peer))
	               ? binding.index
	               : 0;
}
