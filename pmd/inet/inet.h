/* IPv4 helpers for the tcp and RDMA drivers. Addresses are integers in host byte order. */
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
	uint32_t netmask;
	bool running;
};

static inline uint32_t inet_address_of(struct weft_nid nid)
{
	return (uint32_t)nid.value;
}

/* The NID that has @p address and no port, on the network of @p neighbour. */
static inline struct weft_nid inet_nid_near(struct weft_nid neighbour, uint32_t address)
{
	return (struct weft_nid){(uint64_t)nid_net(neighbour) << 32 | address};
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

const char *inet_text(uint32_t address, char text[INET_ADDRSTRLEN]);
#define ADDRESS_TEXT(address) inet_text(address, (char[INET_ADDRSTRLEN]){0})

/* The local address that the routing table chooses for reaching @p address, or zero. */
uint32_t inet_route_from(uint32_t address);
/* Implements a driver's source(): the NID with that local address, on the network of @p to. */
struct weft_nid inet_source(const struct qp_device *device, struct weft_nid to);

/* Find the interface with @p address. Returns zero, -EADDRNOTAVAIL, or getifaddrs()'s error. */
int inet_find_interface(uint32_t address, struct inet_interface *interface);

struct ifaddrs;

/* The entry in @p all that has @p address, or NULL. A running interface is preferred. */
const struct ifaddrs *inet_entry_of(const struct ifaddrs *all, uint32_t address);

#endif
