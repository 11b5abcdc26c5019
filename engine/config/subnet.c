/* weft_config_subnet(): reports the set-up needed by a NID whose subnet is on two interfaces. */
#include <assert.h>
#include <errno.h>
#include <string.h>

#include <weft/config.h>

#include "engine/abi/sized.h"
#include "engine/net/nid.h"
#include "pmd/inet/subnet.h"

int weft_config_subnet(struct weft_nid nid, struct weft_subnet *out)
{
	const struct inet_subnet found = nid_has_ip(nid)
	                                         ? inet_find_shared_subnet(inet_address_of(nid))
	                                         : (struct inet_subnet){0};
	struct weft_subnet subnet = {
		.needs = (found.arp_flux ? WEFT_SUBNET_NEEDS_ARP : 0) |
	                 (inet_subnet_lacks_route(
				  &found, nid_has_ip(nid) && nid_driver(nid)->needs_source_route)
	                          ? WEFT_SUBNET_NEEDS_ROUTE
	                          : 0),
		.interface_index = found.index,
		.network = found.network,
		.prefix_length = (uint32_t)__builtin_popcount(found.netmask),
		.gateway = found.gateway};

	static_assert(sizeof(subnet.interface) == IF_NAMESIZE, "an interface's name fits");
	if (!found.interface[0])
		return -ENOENT;
	memcpy(subnet.interface, found.interface, sizeof(subnet.interface));
	memcpy(subnet.other_interface, found.other, sizeof(subnet.other_interface));
	return SIZED_WRITE(out, &subnet);
}
