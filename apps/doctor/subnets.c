/* Checks the ARP and routing set-up for NIDs whose subnet is on two interfaces of the host. */
#include "doctor/checks.h"

#include <arpa/inet.h>
#include <weft/config.h>

/* An interface's routing table is this number plus its index, which avoids Linux's 253 to 255. */
#define FIRST_TABLE 9880U

static struct strbuf address_text(uint32_t address)
{
	struct strbuf text;

	inet_ntop(AF_INET, &(struct in_addr){htonl(address)}, text.text, INET_ADDRSTRLEN);
	return text;
}

static struct strbuf route_commands(struct weft_nid nid, const struct weft_subnet *subnet)
{
	const struct strbuf address = address_text((uint32_t)nid.value);
	const uint32_t table = FIRST_TABLE + subnet->interface_index;
	const struct strbuf where =
		strfmt("dev %s table %u", shell_quote(subnet->interface).text, table);
	const struct strbuf by_gateway = strfmt("sudo ip route replace default via %s %s && ",
	                                        address_text(subnet->gateway).text, where.text);

	return strfmt("sudo ip route replace %s/%u %s && %ssudo ip rule add from %s table %u",
	              address_text(subnet->network).text, subnet->prefix_length, where.text,
	              subnet->gateway != 0 ? by_gateway.text : "", address.text, table);
}

static void check_subnet(struct doctor *doctor, struct weft_nid nid)
{
	struct weft_subnet subnet = {.size = sizeof(subnet)};
	char text[WEFT_NID_TEXT];

	if (weft_config_subnet(nid, &subnet) != 0)
		return;
	weft_nid_format(nid, text);
	const struct strbuf shared = strfmt("%s is on %s, which shares its subnet with %s", text,
	                                    subnet.interface, subnet.other_interface);

	if (subnet.needs & WEFT_SUBNET_NEEDS_ARP)
		add_result(
			doctor, "subnet", CHECK_WARNING,
			"sudo sysctl -w net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2",
			"%s, and either may answer ARP for it", shared.text);
	if (subnet.needs & WEFT_SUBNET_NEEDS_ROUTE)
		add_result(doctor, "subnet", CHECK_WARNING, route_commands(nid, &subnet).text,
		           "%s, and has no source route", shared.text);
	if (subnet.needs == 0)
		add_result(doctor, "subnet", CHECK_OK, NULL, "%s, and the host is set up for that",
		           shared.text);
}

void check_subnets(struct doctor *doctor)
{
	for (uint32_t i = 0; i < doctor->opts.nid_count; i++)
		check_subnet(doctor, doctor->opts.nids[i]);
}
