/* NIDs whose subnet is on two interfaces of the host. */
#include "doctor/exam.h"

#include <arpa/inet.h>
#include <weft/config.h>

/* An interface's routing table is this plus its index, clear of Linux's own 253 to 255. */
#define FIRST_TABLE 9880U

static struct phrase address_text(uint32_t address)
{
	struct phrase text;

	inet_ntop(AF_INET, &(struct in_addr){htonl(address)}, text.text, INET_ADDRSTRLEN);
	return text;
}

static struct phrase route_commands(struct weft_nid nid, const struct weft_subnet *subnet)
{
	const struct phrase address = address_text((uint32_t)nid.value);
	const uint32_t table = FIRST_TABLE + subnet->interface_index;
	const struct phrase where =
		phrase("dev %s table %u", quoted(subnet->interface).text, table);
	const struct phrase by_gateway = phrase("sudo ip route replace default via %s %s && ",
	                                        address_text(subnet->gateway).text, where.text);

	return phrase("sudo ip route replace %s/%u %s && %ssudo ip rule add from %s table %u",
	              address_text(subnet->network).text, subnet->prefix_length, where.text,
	              subnet->gateway != 0 ? by_gateway.text : "", address.text, table);
}

static void check_subnet(struct exam *exam, struct weft_nid nid)
{
	struct weft_subnet subnet = {.size = sizeof(subnet)};
	char text[WEFT_NID_TEXT];

	if (weft_config_subnet(nid, &subnet) != 0)
		return;
	weft_nid_format(nid, text);
	const struct phrase shared = phrase("%s is on %s, which shares its subnet with %s", text,
	                                    subnet.interface, subnet.other_interface);

	if (subnet.needs & WEFT_SUBNET_NEEDS_ARP)
		finding(exam, "subnet", VERDICT_WARNING,
		        "sudo sysctl -w net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2",
		        "%s, and either may answer ARP for it", shared.text);
	if (subnet.needs & WEFT_SUBNET_NEEDS_ROUTE)
		finding(exam, "subnet", VERDICT_WARNING, route_commands(nid, &subnet).text,
		        "%s, and has no source route", shared.text);
	if (subnet.needs == 0)
		finding(exam, "subnet", VERDICT_OK, NULL, "%s, and the host is set up for that",
		        shared.text);
}

void check_subnets(struct exam *exam)
{
	for (uint32_t i = 0; i < exam->opts.nid_count; i++)
		check_subnet(exam, exam->opts.nids[i]);
}
