/* Finds the network of a NID, its gateway, and this host's address on it. */
#include "common/network.h"

#include <arpa/inet.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define ANY_PORT 988U /* any port will do, since it does not affect the route */

const char *network_name(struct weft_nid nid, char text[WEFT_NID_TEXT])
{
	const char *const at = strchr(weft_nid_format(nid, text), '@');

	return at != NULL ? at + 1 : text;
}

bool network_is(struct weft_nid nid, const char *kind)
{
	char text[WEFT_NID_TEXT];
	const char *const name = network_name(nid, text);
	const size_t length = strlen(kind);

	return strncmp(name, kind, length) == 0 &&
	       !name[length + strspn(name + length, "0123456789")];
}

struct in6_addr network_address(struct weft_nid nid)
{
	struct in6_addr address = {.s6_addr32 = {0, 0, htonl(0xffff), htonl((uint32_t)nid.value)}};
	char text[WEFT_NID_TEXT];

	/* Only its text has an IPv6 NID's address. For any other NID, inet_pton() changes nothing.
	 */
	weft_nid_format(nid, text);
	text[strcspn(text, "]@")] = '\0';
	inet_pton(AF_INET6, text + (text[0] == '['), &address);
	return address;
}

struct weft_nid network_gateway(const struct fabric *fabric, struct weft_nid target)
{
	const struct weft_route *best = NULL;

	for (uint32_t i = 0; i < fabric->opts.route_count; i++) {
		const struct weft_route *const route = &fabric->routes[i];

		if (route->net == weft_nid_net(target) &&
		    (best == NULL || route->priority < best->priority))
			best = route;
	}
	return best != NULL ? best->gateway : (struct weft_nid){0};
}

struct weft_nid network_source(struct weft_nid neighbour)
{
	const struct in6_addr ip = network_address(neighbour);
	const struct sockaddr_in to = {.sin_family = AF_INET,
	                               .sin_port = htons(ANY_PORT),
	                               .sin_addr.s_addr = htonl((uint32_t)neighbour.value)};
	struct sockaddr_in from = {0};
	socklen_t length = sizeof(from);
	const int fd = network_is(neighbour, "tcp") && IN6_IS_ADDR_V4MAPPED(&ip)
	                       ? socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)
	                       : -1;

	if (fd < 0)
		return (struct weft_nid){0};
	/* connect() on a UDP socket sends nothing, but selects the route and source address. */
	const bool found = connect(fd, (const struct sockaddr *)&to, sizeof(to)) == 0 &&
	                   getsockname(fd, (struct sockaddr *)&from, &length) == 0;
	const uint32_t address = ntohl(from.sin_addr.s_addr);

	close(fd);
	if (!found || address == (uint32_t)neighbour.value || address >> 24 == IN_LOOPBACKNET)
		return (struct weft_nid){0};
	return (struct weft_nid){(uint64_t)weft_nid_net(neighbour) << 32 | address};
}
