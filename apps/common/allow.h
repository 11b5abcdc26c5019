/*
 * The list of IP addresses that may use a gateway (--allow). The gateway must do this check,
 * because the server behind it sees only the gateway's address.
 */
#ifndef APPS_COMMON_ALLOW_H
#define APPS_COMMON_ALLOW_H

#include <netinet/in.h>
#include <stdbool.h>
#include <weft/host.h>

#define ALLOW_MAX WEFT_MAX_ALLOWED_NETWORKS

struct log_limit;

/** A client's IP address and port. An IPv4 address is stored as an IPv4-mapped IPv6 address. */
struct client {
	struct in6_addr address;
	uint16_t port;
};

/** An allowed network: an address and a prefix length, both as for IPv6. */
struct allowed {
	struct in6_addr address;
	uint32_t bits;
};

struct allow_list {
	uint32_t count;
	struct allowed networks[ALLOW_MAX];
};

/** Make a client from an IPv4 address in network byte order and a port in host byte order. */
struct client client_of_ipv4(in_addr_t address, uint16_t port);

/** Make a client from a socket address. It is all zero unless the family is IPv4 or IPv6. */
struct client client_of_socket(const struct sockaddr *address);

/** Format the client's address, without its port. */
const char *client_format(const struct client *client, char text[INET6_ADDRSTRLEN]);

/** Add ADDRESS or ADDRESS/BITS to @p arg, a struct allow_list. Exits on wrong usage. */
void allow_add(void *arg, const char *text);

/** Add a list from the configuration file at @p path. Returns zero or -EINVAL. */
int allow_add_from_file(struct allow_list *list, const char *path,
                        const struct weft_config_allow *given, struct weft_error *error);

/** Add the loopback network and this host's own addresses, except link-local ones. */
int allow_this_host(struct allow_list *list, struct weft_error *error);

/** Whether the client's address is in one of the list's networks. */
bool allow_has(const struct allow_list *list, const struct client *client);

/** Log that a client was refused because it is not on the list. */
void allow_log_refusal(const struct client *client, struct log_limit *log);

#endif
