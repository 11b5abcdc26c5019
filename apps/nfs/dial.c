/* Opens and binds the sockets that connect to a TCP server. */
#include "nfs/gateway.h"

#include <errno.h>
#include <unistd.h>

/* Just above Linux's default range of ephemeral ports. */
#define FIRST_UNPRIVILEGED_PORT 61000U

int dial_open_socket(const struct url *server)
{
	/* Close with a reset: the port skips TIME_WAIT, and no queued call is delivered late. */
	const struct linger reset = {.l_onoff = 1};
	const int fd = socket(server->socket_address.ss_family,
	                      SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return -errno;
	setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
	return fd;
}

int dial_bind(int fd, const struct url *server, uint32_t port)
{
	const struct sockaddr_in ipv4 = {.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
	const struct sockaddr_in6 ipv6 = {.sin6_family = AF_INET6, .sin6_port = ipv4.sin_port};
	const void *const own =
		server->socket_address.ss_family == AF_INET ? (const void *)&ipv4 : &ipv6;

	return bind(fd, (const struct sockaddr *)own, server->socket_length) < 0 ? -errno : 0;
}

uint16_t dial_first_port(const struct url *server)
{
	const int fd = dial_open_socket(server);

	if (fd < 0)
		return DIAL_FIRST_PRIVILEGED_PORT;
	const int rc = dial_bind(fd, server, DIAL_FIRST_PRIVILEGED_PORT);

	close(fd);
	return rc == -EACCES ? FIRST_UNPRIVILEGED_PORT : DIAL_FIRST_PRIVILEGED_PORT;
}
