/* IPv4 addresses, as numbers in the host's byte order. */
#ifndef WEFT_PMD_INET_H
#define WEFT_PMD_INET_H

#include <net/if.h>
#include <netinet/in.h>

#include "pmd/qp.h"

/* Ports below this take CAP_NET_BIND_SERVICE. LNet dials from the upper half of them. */
#define INET_FIRST_FREE_PORT  1024U
#define INET_LOWEST_DIAL_PORT 512U

struct inet_interface {
	char name[IF_NAMESIZE];
	uint32_t netmask;
	bool running;
};

static inline uint32_t inet_address_of(struct weft_nid nid)
{
	return (uint32_t)nid.value;
}

static inline bool inet_port_is_privileged(uint16_t port)
{
	return port != 0 && port < INET_FIRST_FREE_PORT;
}

/* Whether this process may bind such a port. */
bool inet_has_privileged_ports(void);

struct sockaddr_in inet_socket_address(uint32_t address, uint16_t port);

/* Zero unless @p any is an IPv4 address. */
uint32_t inet_address_in(const struct sockaddr *any);

const char *inet_text(uint32_t address, char text[INET_ADDRSTRLEN]);
#define ADDRESS_TEXT(address) inet_text(address, (char[INET_ADDRSTRLEN]){0})

/* The local address from which @p address is reached, or zero. */
uint32_t inet_route_from(uint32_t address);
/* A driver's source(): that address, on the network of @p to. */
struct weft_nid inet_source(const struct qp_device *device, struct weft_nid to);

/* The interface that has @p address: zero, -EADDRNOTAVAIL, or why the list cannot be had. */
int inet_find_interface(uint32_t address, struct inet_interface *interface);

struct ifaddrs;

/* The entry that has @p address, or NULL. Of several, one that is running comes first. */
const struct ifaddrs *inet_entry_of(const struct ifaddrs *all, uint32_t address);

#endif
