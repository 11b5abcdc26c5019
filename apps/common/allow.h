/* The IP addresses that may use a gateway, which the server behind it cannot tell apart. */
#ifndef APPS_COMMON_ALLOW_H
#define APPS_COMMON_ALLOW_H

#include <netinet/in.h>
#include <stdbool.h>
#include <weft/weft.h>

#define ALLOW_MAX 1024U

/** An IPv4 address is held as IPv6 maps it. */
struct client {
	struct in6_addr address;
	uint16_t port;
};

struct allowed {
	struct in6_addr address;
	uint32_t bits;
};

struct allow_list {
	uint32_t count;
	struct allowed networks[ALLOW_MAX];
};

struct client client_of_ipv4(in_addr_t address, uint16_t port);

/** The result is all zero for another family than IPv4 and IPv6. */
struct client client_of_socket(const struct sockaddr *address);

/** The far end of an accepted socket. Returns false if it has gone already. */
bool client_of_connection(int fd, struct client *client);

const char *client_format(const struct client *client, char text[INET6_ADDRSTRLEN]);

/** From ADDRESS or ADDRESS/BITS. Exits on wrong usage. */
void allow_add(struct allow_list *list, const char *text);

int allow_this_host(struct allow_list *list, struct weft_error *error);

bool allow_has(const struct allow_list *list, const struct client *client);

#endif
