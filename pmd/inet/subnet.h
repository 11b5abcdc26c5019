/*
 * Support for two interfaces on one subnet. By default Linux then sends everything through the
 * first, and answers ARP for each address on both. Sockets must be bound to their interface, and
 * the host configured to match.
 */
#ifndef WEFT_PMD_INET_SUBNET_H
#define WEFT_PMD_INET_SUBNET_H

#include "pmd/inet/inet.h"

struct inet_subnet {
	char interface[IF_NAMESIZE]; /* the interface that has the address */
	char other[IF_NAMESIZE];     /* another interface on the subnet */
	uint32_t index;              /* the ifindex of `interface` */
	uint32_t network;
	uint32_t netmask;
	uint32_t gateway;      /* the default gateway, if it is on the subnet */
	bool arp_flux;         /* ARP may advertise an address on the wrong interface */
	bool strict_rp_filter; /* the effective rp_filter of `interface` is 1 */
	bool is_egress;        /* packets from the address now leave by `interface` */
	bool has_source_route; /* they do so because of a table other than the main one */
};

/* Describe the subnet of @p address. All zero unless another local interface is on it too. */
struct inet_subnet inet_find_shared_subnet(uint32_t address);

/* Whether a source route is needed but missing: for rdma_cm, strict rp_filter or a gateway. */
static inline bool inet_subnet_lacks_route(const struct inet_subnet *subnet, bool rdma)
{
	return subnet->interface[0] && !subnet->has_source_route &&
	       (rdma || subnet->strict_rp_filter || subnet->gateway);
}

/* How a local address's sockets are bound to an interface. It fits in one atomic word. */
struct inet_binding {
	uint32_t index;     /* the ifindex, or zero if sockets are not bound */
	uint16_t host_bits; /* 32 minus the subnet's prefix length */
	uint16_t arp_flux;
};

static inline uint32_t inet_binding_netmask(struct inet_binding binding)
{
	return (uint32_t)(UINT64_MAX << binding.host_bits);
}

/* Choose the binding for @p address from the host's current configuration. */
struct inet_binding inet_find_binding(uint32_t address);
/* The ifindex to bind a connection from @p own to @p peer to, or zero for none. */
uint32_t inet_binding_interface(struct inet_binding binding, uint32_t own, uint32_t peer);

#endif
