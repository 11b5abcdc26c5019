#include "nfs/dial.h"

#include <errno.h>
#include <unistd.h>

/* The range that Linux's own client takes its ports from. */
#define FIRST_PORT 665U
#define PORTS      (IPPORT_RESERVED - FIRST_PORT)

static int open_socket(const struct url *server)
{
	const int fd = socket(server->socket_address.ss_family,
	                      SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	return fd < 0 ? -errno : fd;
}

static int bind_port(int fd, const struct url *server, uint32_t port)
{
	const struct sockaddr_in ipv4 = {.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
	const struct sockaddr_in6 ipv6 = {.sin6_family = AF_INET6, .sin6_port = ipv4.sin_port};
	const void *const own =
		server->socket_address.ss_family == AF_INET ? (const void *)&ipv4 : &ipv6;

	return bind(fd, (const struct sockaddr *)own, server->socket_length) < 0 ? -errno : 0;
}

/*
 * A server knows a repeated call by its source port, and a client repeats calls after any
 * reconnection. So the port follows from the client's address, and outlasts this process.
 */
static int bind_privileged(int fd, const struct url *server, const struct client *client)
{
	const uint32_t first = ntohl(client->address.s6_addr32[3]) % PORTS;
	/* It is prime to PORTS. Neighbours' further connections thus keep off each other's first.
	 */
	const uint32_t stride = 137;
	int rc = -EADDRINUSE;

	for (uint32_t i = 0; i < PORTS && rc == -EADDRINUSE; i++)
		rc = bind_port(fd, server, FIRST_PORT + (first + i * stride) % PORTS);
	return rc;
}

bool dial_is_privileged(const struct url *server)
{
	const int fd = open_socket(server);

	if (fd < 0)
		return true;
	const int rc = bind_privileged(fd, server, &(struct client){0});

	close(fd);
	return rc != -EACCES;
}

int dial_server(const struct url *server, const struct client *client)
{
	/* Closing by a reset leaves no TIME_WAIT on the port, and no call that could land late. */
	const struct linger reset = {.l_onoff = 1};
	const int fd = open_socket(server);

	if (fd < 0)
		return fd;
	setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
	int rc = bind_privileged(fd, server, client);

	if (rc == 0 || rc == -EACCES)
		rc = connect(fd, (const struct sockaddr *)&server->socket_address,
		             server->socket_length) < 0
		             ? -errno
		             : 0;
	if (rc == 0 || rc == -EINPROGRESS)
		return fd;
	close(fd);
	return rc;
}
