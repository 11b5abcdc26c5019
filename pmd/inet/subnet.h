/*
 * Two interfaces on one subnet. Linux then sends everything by the first, and answers ARP for each
 * address on both, unless sockets are bound to their interface and the host is set up for it.
 */
#ifndef WEFT_PMD_INET_SUBNET_H
#define WEFT_PMD_INET_SUBNET_H

#include "pmd/inet/inet.h"

struct inet_subnet {
	char interface[IF_NAMESIZE]; /* that has the address; empty if the subnet is not shared */
	char other[IF_NAMESIZE];     /* another one on the subnet */
	uint32_t index;              /* of `interface` */
	uint32_t network;
	uint32_t netmask;
	uint32_t gateway;      /* of the default route, if that is on the subnet */
	bool arp_flux;         /* ARP may show an address on an interface that does not have it */
	bool strict_rp_filter; /* on `interface` */
	bool is_way_out;       /* the routes send from the address by `interface`, for now */
	bool has_source_route; /* a table of its own does, whatever the order of the main one */
};

/* What is known of the subnet of @p address, if another interface of this host is on it too. */
struct inet_subnet inet_find_shared_subnet(uint32_t address);

/* A bound socket needs no source route, but peers behind a gateway do, and so does rdma_cm. */
static inline bool inet_subnet_lacks_route(const struct inet_subnet *subnet, bool rdma)
{
	return subnet->interface[0] && !subnet->has_source_route &&
	       (rdma || subnet->strict_rp_filter || subnet->gateway);
}

/* How the connections of a local address are bound. It fits one atomic word. */
struct inet_binding {
	uint32_t index;     /* of the interface; zero if they are not bound */
	uint16_t host_bits; /* of the subnet */
	uint16_t arp_flux;
};

static inline uint32_t inet_binding_netmask(struct inet_binding binding)
{
	return (uint32_t)(UINT64_MAX << binding.host_bits);
}

/* As the host's interfaces are now. */
struct inet_binding inet_find_binding(uint32_t address);
/* The interface for a connection from the bound address @p own to @p peer, or zero for any. */
uint32_t inet_binding_interface(struct inet_binding binding, uint32_t own, uint32_t peer);

#endif
