/*
 * IP helpers for the tcp and RDMA drivers. An address that is an integer is IPv4, in host byte
 * order. A struct in6_addr may be of either family: see pmd/ip.h.
 */
#ifndef WEFT_PMD_INET_H
#define WEFT_PMD_INET_H

#include <net/if.h>
#include <netinet/in.h>

#include "pmd/qp.h"

/* Ports below 1024 need CAP_NET_BIND_SERVICE. LNet connects from ports 512 to 1023. */
#define INET_FIRST_FREE_PORT  1024U
#define INET_LOWEST_DIAL_PORT 512U

struct inet_interface {
	char name[IF_NAMESIZE];
	uint32_t prefix_bits; /* of the address's subnet, as ip_common_bits() counts them */
	bool running;
};

union inet_socket {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

/* The NID's IPv4 address, or zero if it is an IPv6 NID. */
static inline uint32_t inet_address_of(struct weft_nid nid)
{
	return nid_is_ipv6(nid) ? 0 : (uint32_t)nid.value;
}

static inline bool inet_port_is_privileged(uint16_t port)
{
	return port != 0 && port < INET_FIRST_FREE_PORT;
}

/* Whether this process may bind a port below 1024. */
bool inet_has_privileged_ports(void);

struct sockaddr_in inet_socket_address(uint32_t address, uint16_t port);

/* The address in @p any, or zero if that is NULL or not IPv4. */
uint32_t inet_address_in(const struct sockaddr *any);

union inet_socket inet_socket_of(struct in6_addr ip, uint16_t port);
/* The address in @p any, or :: if that is NULL or has none. */
struct in6_addr inet_ip_in(const struct sockaddr *any);

const char *inet_text(struct in6_addr ip, char text[INET6_ADDRSTRLEN]);
#define IP_TEXT(ip)           inet_text(ip, (char[INET6_ADDRSTRLEN]){0})
#define ADDRESS_TEXT(address) IP_TEXT(ip_of_v4(address))

/* The local address that the routing table chooses for reaching @p ip, or else the wildcard. */
struct in6_addr inet_route_from(struct in6_addr ip);
/* Whether @p from is an address of this host, from which it has a route to @p to. Sends nothing. */
bool inet_can_send_from(struct in6_addr from, struct in6_addr to);
/* Implements a driver's source(): the NID with that local address, on the network of @p to. */
struct weft_nid inet_source(const struct qp_device *device, struct weft_nid to);

/* Find the interface with @p ip. Returns zero, -EADDRNOTAVAIL, or getifaddrs()'s error. */
int inet_find_interface(struct in6_addr ip, struct inet_interface *interface);

struct ifaddrs;

/* The entry in @p all that has @p ip, or NULL. A running interface is preferred. */
const struct ifaddrs *inet_entry_of(const struct ifaddrs *all, struct in6_addr ip);

#endif
