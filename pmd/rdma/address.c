/* IPv4 addresses, and binding to the RDMA device behind one. */
#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <unistd.h>

#include "pmd/rdma/internal.h"

struct sockaddr_in rc_socket_address(uint32_t address, uint16_t port)
{
	return (struct sockaddr_in){
		.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(address)}};
}

const char *rc_address_text(uint32_t address, char text[INET_ADDRSTRLEN])
{
	return inet_ntop(AF_INET, &(struct in_addr){htonl(address)}, text, INET_ADDRSTRLEN);
}

/* Connecting a datagram socket looks up the route, and sends nothing. */
uint32_t rc_route_from(uint32_t address)
{
	const struct sockaddr_in to = rc_socket_address(address, 1);
	struct sockaddr_in from = {0};
	socklen_t length = sizeof(from);
	const int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return 0;
	if (connect(fd, (const struct sockaddr *)&to, sizeof(to)) == 0)
		(void)getsockname(fd, (struct sockaddr *)&from, &length);
	close(fd);
	return ntohl(from.sin_addr.s_addr);
}

struct weft_nid rc_source(const struct qp_device *device, struct weft_nid to)
{
	(void)device;
	return (struct weft_nid){to.value - rc_address_of(to) + rc_route_from(rc_address_of(to))};
}

static bool has_address(const struct ifaddrs *interface, uint32_t address)
{
	const struct sockaddr_in *own = (const void *)interface->ifa_addr;

	return own && own->sin_family == AF_INET && own->sin_addr.s_addr == htonl(address);
}

static int explain_no_device(uint32_t address, struct weft_error *error)
{
	struct ifaddrs *all = NULL;
	const struct ifaddrs *found;
	int status;

	(void)getifaddrs(&all);
	for (found = all; found && !has_address(found, address); found = found->ifa_next)
		continue;
	if (!found)
		status = FAIL(error, -EADDRNOTAVAIL,
		              "%s is not an address of this host; use one that `ip address` shows "
		              "on an RDMA interface",
		              ADDRESS_TEXT(address));
	else if (!(found->ifa_flags & IFF_RUNNING))
		status = FAIL(error, -ENETDOWN,
		              "%s, which has %s, is down; check its cable and run `ip link set %s "
		              "up`",
		              found->ifa_name, ADDRESS_TEXT(address), found->ifa_name);
	else
		status = FAIL(error, -EADDRNOTAVAIL,
		              "%s is on %s, which is no RDMA interface; use an address on one that "
		              "`rdma link` shows",
		              ADDRESS_TEXT(address), found->ifa_name);
	freeifaddrs(all);
	return status;
}

int rc_bind(const struct rc_device *device, struct rdma_cm_id *id, uint32_t address, uint16_t port,
            struct weft_error *error)
{
	struct sockaddr_in at = rc_socket_address(address, port);
	uint8_t service = device->settings.type_of_service;

	if (service &&
	    rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &service, sizeof(service)))
		return FAIL(error, -EINVAL, "cannot set the type of service: %s; leave it unset",
		            strerror(errno));
	/* The loopback and the wildcard bind, but to no device. */
	if (rdma_bind_addr(id, (struct sockaddr *)&at) == 0)
		return id->verbs ? 0 : explain_no_device(address, error);
	if (errno == EADDRINUSE)
		return FAIL(error, -EADDRINUSE,
		            "RDMA port %u at %s is in use; stop its owner, or choose another port",
		            port, ADDRESS_TEXT(address));
	if (errno == EACCES)
		return FAIL(error, -EACCES,
		            "RDMA port %u is privileged; run as root or with CAP_NET_BIND_SERVICE, "
		            "or use a port from 1024 up",
		            port);
	return explain_no_device(address, error);
}
