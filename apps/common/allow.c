/* Parses --allow, and matches client addresses against it. */
#include "common/allow.h"

#include "common/cli.h"
#include "common/text.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <ifaddrs.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define IPV6_BITS 128U
#define IPV4_BITS 32U

struct client client_of_ipv4(in_addr_t address, uint16_t port)
{
	return (struct client){.address.s6_addr32 = {0, 0, htonl(0xffff), address}, .port = port};
}

struct client client_of_socket(const struct sockaddr *address)
{
	const struct sockaddr_in *const ipv4 = (const struct sockaddr_in *)address;
	const struct sockaddr_in6 *const ipv6 = (const struct sockaddr_in6 *)address;

	if (address->sa_family == AF_INET)
		return client_of_ipv4(ipv4->sin_addr.s_addr, ntohs(ipv4->sin_port));
	if (address->sa_family == AF_INET6)
		return (struct client){ipv6->sin6_addr, ntohs(ipv6->sin6_port)};
	return (struct client){0};
}

const char *client_format(const struct client *client, char text[INET6_ADDRSTRLEN])
{
	if (IN6_IS_ADDR_V4MAPPED(&client->address))
		return inet_ntop(AF_INET, &client->address.s6_addr32[3], text, INET6_ADDRSTRLEN);
	return inet_ntop(AF_INET6, &client->address, text, INET6_ADDRSTRLEN);
}

static bool is_within(const struct in6_addr *address, const struct allowed *network)
{
	const uint32_t whole = network->bits / CHAR_BIT;
	const uint32_t rest = network->bits % CHAR_BIT;

	return memcmp(address, &network->address, whole) == 0 &&
	       (rest == 0 ||
	        (address->s6_addr[whole] ^ network->address.s6_addr[whole]) >> (CHAR_BIT - rest) ==
	                0);
}

bool allow_has(const struct allow_list *list, const struct client *client)
{
	for (const struct allowed *network = list->networks; network < list->networks + list->count;
	     network++) {
		/* An IPv6 network, even ::/0, must not match an IPv4 client. */
		if (IN6_IS_ADDR_V4MAPPED(&client->address) ==
		            IN6_IS_ADDR_V4MAPPED(&network->address) &&
		    is_within(&client->address, network))
			return true;
	}
	return false;
}

void allow_log_refusal(const struct client *client, struct log_limit *log)
{
	char name[INET6_ADDRSTRLEN];

	client_format(client, name);
	say_limited(
		log,
		"refused %s, which is not allowed; to serve it, add --allow %s, or the address to 'allow:' in the file",
		name, name);
}

/* Add ADDRESS or ADDRESS/BITS. @p what names the value in a message. Returns zero or -EINVAL. */
static int add_network(struct allow_list *list, const char *what, const char *text,
                       struct weft_error *error)
{
	const size_t length = strcspn(text, "/");
	struct allowed network = {.bits = IPV6_BITS};
	char host[INET6_ADDRSTRLEN] = "";
	struct in_addr ipv4;

	if (length < sizeof(host))
		memcpy(host, text, length);
	if (inet_pton(AF_INET, host, &ipv4) == 1)
		network.address = client_of_ipv4(ipv4.s_addr, 0).address;
	else if (inet_pton(AF_INET6, host, &network.address) != 1 ||
	         IN6_IS_ADDR_V4MAPPED(&network.address))
		return explain(
			error, -EINVAL,
			"%s '%.64s' is no address or network; write it like 192.0.2.7, 192.0.2.0/24 or 2001:db8::/32",
			what, text);
	const uint32_t most = IN6_IS_ADDR_V4MAPPED(&network.address) ? IPV4_BITS : IPV6_BITS;

	if (text[length] == '/') {
		const char *const prefix = text + length + 1;
		char *end;
		const unsigned long bits = strtoul(prefix, &end, 10);

		if (!isdigit((unsigned char)*prefix) || *end != '\0' || bits > most)
			return explain(error, -EINVAL,
			               "%s '%.64s' has a prefix that is out of range; give 0 to %u",
			               what, text, most);
		network.bits -= most - (uint32_t)bits;
	}
	if (list->count == ALLOW_MAX)
		return explain(error, -EINVAL, "%s %s is one too many; give at most %u", what, text,
		               ALLOW_MAX);
	list->networks[list->count++] = network;
	return 0;
}

void allow_add(void *arg, const char *text)
{
	struct weft_error error;

	if (add_network(arg, "--allow", text, &error) < 0)
		usage_error("%s", error.text);
}

int allow_add_from_file(struct allow_list *list, const char *path,
                        const struct weft_config_allow *given, struct weft_error *error)
{
	struct weft_error place;
	int rc = 0;

	for (uint32_t i = 0; i < given->count && rc == 0; i++)
		rc = add_network(list, place_in_file(path, given->items[i].line, "allow", &place),
		                 given->items[i].text, error);
	return rc;
}

int allow_this_host(struct allow_list *list, struct weft_error *error)
{
	struct ifaddrs *first;

	if (getifaddrs(&first) < 0)
		return explain(
			error, -errno,
			"cannot list this host's addresses: %s; name the clients with --allow",
			strerror(errno));
	allow_add(list, "127.0.0.0/8");
	for (const struct ifaddrs *at = first; at != NULL && list->count < ALLOW_MAX;
	     at = at->ifa_next) {
		const struct client own =
			at->ifa_addr != NULL ? client_of_socket(at->ifa_addr) : (struct client){0};

		/* Skip link-local addresses: a host on another link may have the same one. */
		if (!IN6_IS_ADDR_UNSPECIFIED(&own.address) && !IN6_IS_ADDR_LINKLOCAL(&own.address))
			list->networks[list->count++] = (struct allowed){own.address, IPV6_BITS};
	}
	freeifaddrs(first);
	return 0;
}
