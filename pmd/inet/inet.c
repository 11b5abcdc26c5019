/* Looks up the host's IP addresses, interfaces and routes. */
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

union inet_socket inet_socket_of(struct in6_addr ip, uint16_t port)
{
	union inet_socket at = {
		.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = ip}};

	if (ip_is_v4(ip))
		at.v4 = inet_socket_address(ip_v4(ip), port);
	return at;
}

struct in6_addr inet_ip_in(const struct sockaddr *any)
{
	if (any && any->sa_family == AF_INET)
		return ip_of_v4(inet_address_in(any));
	return any && any->sa_family == AF_INET6
	               ? ((const struct sockaddr_in6 *)(const void *)any)->sin6_addr
	               : in6addr_any;
}

const char *inet_text(struct in6_addr ip, char text[INET6_ADDRSTRLEN])
{
	return ip_is_v4(ip) ? inet_ntop(AF_INET, &ip.s6_addr32[3], text, INET6_ADDRSTRLEN)
	                    : inet_ntop(AF_INET6, &ip, text, INET6_ADDRSTRLEN);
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

struct in6_addr inet_route_from(struct in6_addr ip)
{
	const union inet_socket to = inet_socket_of(ip, 1);
	union inet_socket from = inet_socket_of(ip_wildcard_like(ip), 0);
	socklen_t length = sizeof(from);
	const int fd = socket(to.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return ip_wildcard_like(ip);
	if (connect(fd, &to.any, sizeof(to)) == 0)
		(void)getsockname(fd, &from.any, &length);
	close(fd);
	return inet_ip_in(&from.any);
}

bool inet_can_send_from(struct in6_addr from, struct in6_addr to)
{
	const union inet_socket own = inet_socket_of(from, 0);
	const union inet_socket other = inet_socket_of(to, 1);
	const int fd = socket(own.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	bool can;

	if (fd < 0)
		return false;
	can = bind(fd, &own.any, sizeof(own)) == 0 && connect(fd, &other.any, sizeof(other)) == 0;
	close(fd);
	return can;
}

struct weft_nid inet_source(const struct qp_device *device, struct weft_nid to)
{
	(void)device;
	return nid_near(to, inet_route_from(nid_ip(to)));
}

uint32_t inet_address_in(const struct sockaddr *any)
{
	const struct sockaddr_in *inet = (const void *)any;

	return inet && inet->sin_family == AF_INET ? ntohl(inet->sin_addr.s_addr) : 0;
}

const struct ifaddrs *inet_entry_of(const struct ifaddrs *all, struct in6_addr ip)
{
	const struct ifaddrs *first = NULL;

	for (const struct ifaddrs *one = all; one && !ip_is_wildcard(ip); one = one->ifa_next) {
		if (!ip_equal(inet_ip_in(one->ifa_addr), ip))
			continue;
		if (one->ifa_flags & IFF_RUNNING)
			return one;
		first = first ? first : one;
	}
	return first;
}

static uint32_t prefix_bits_of(const struct sockaddr *netmask)
{
	const struct in6_addr mask = inet_ip_in(netmask);
	struct in6_addr ones;

	memset(&ones, 0xff, sizeof(ones));
	return ip_common_bits(mask, ip_is_v4(mask) ? ip_of_v4(UINT32_MAX) : ones);
}

int inet_find_interface(struct in6_addr ip, struct inet_interface *interface)
{
	const struct ifaddrs *own;
	struct ifaddrs *all;
	int status = -EADDRNOTAVAIL;

	if (getifaddrs(&all) != 0)
		return -errno;
	own = inet_entry_of(all, ip);
	if (own) {
		(void)snprintf(interface->name, sizeof(interface->name), "%s", own->ifa_name);
		interface->prefix_bits = prefix_bits_of(own->ifa_netmask);
		interface->running = own->ifa_flags & IFF_RUNNING;
		status = 0;
	}
	freeifaddrs(all);
	return status;
}
