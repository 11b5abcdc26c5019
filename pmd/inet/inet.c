/* Looks up the host's IPv4 addresses, interfaces and routes. */
#include "pmd/inet/inet.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <stdio.h>
#include <unistd.h>

struct sockaddr_in inet_socket_address(uint32_t address, uint16_t port)
{
	return (struct sockaddr_in){
		.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(address)}};
}

const char *inet_text(uint32_t address, char text[INET_ADDRSTRLEN])
{
	return inet_ntop(AF_INET, &(struct in_addr){htonl(address)}, text, INET_ADDRSTRLEN);
}

/* EADDRINUSE counts as allowed, because Linux checks the permission first. */
bool inet_has_privileged_ports(void)
{
	const struct sockaddr_in at = inet_socket_address(INADDR_ANY, INET_FIRST_FREE_PORT - 1);
	const int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	bool allowed;

	if (fd < 0)
		return false;
	allowed = bind(fd, (const struct sockaddr *)&at, sizeof(at)) == 0 || errno == EADDRINUSE;
	close(fd);
	return allowed;
}

uint32_t inet_route_from(uint32_t address)
{
	const struct sockaddr_in to = inet_socket_address(address, 1);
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

struct weft_nid inet_source(const struct qp_device *device, struct weft_nid to)
{
	(void)device;
	return inet_nid_near(to, inet_route_from(inet_address_of(to)));
}

uint32_t inet_address_in(const struct sockaddr *any)
{
	const struct sockaddr_in *inet = (const void *)any;

	return inet && inet->sin_family == AF_INET ? ntohl(inet->sin_addr.s_addr) : 0;
}

const struct ifaddrs *inet_entry_of(const struct ifaddrs *all, uint32_t address)
{
	const struct ifaddrs *first = NULL;

	for (const struct ifaddrs *one = all; one && address; one = one->ifa_next) {
		if (inet_address_in(one->ifa_addr) != address)
			continue;
		if (one->ifa_flags & IFF_RUNNING)
			return one;
		first = first ? first : one;
	}
	return first;
}

int inet_find_interface(uint32_t address, struct inet_interface *interface)
{
	const struct ifaddrs *own;
	struct ifaddrs *all;
	int status = -EADDRNOTAVAIL;

	if (getifaddrs(&all) != 0)
		return -errno;
	own = inet_entry_of(all, address);
	if (own) {
		(void)snprintf(interface->name, sizeof(interface->name), "%s", own->ifa_name);
		interface->netmask = inet_address_in(own->ifa_netmask);
		interface->running = own->ifa_flags & IFF_RUNNING;
		status = 0;
	}
	freeifaddrs(all);
	return status;
}
