/* Helpers for tests on the loopback interface: a port of their own, and dropping privilege. */
#ifndef WEFT_TESTS_TCP_LOOPBACK_H
#define WEFT_TESTS_TCP_LOOPBACK_H

#include <linux/capability.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

/*
 * Reserve a port that the kernel gives to no other process while this one lives. The reserving
 * socket never listens, so sockets with SO_REUSEADDR can listen there.
 */
static inline uint16_t reserve_port(void)
{
	struct sockaddr_in at = {.sin_family = AF_INET};
	socklen_t length = sizeof(at);
	const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (bind(fd, (struct sockaddr *)&at, length) != 0 ||
	    getsockname(fd, (struct sockaddr *)&at, &length) != 0 ||
	    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0)
		abort();
	return ntohs(at.sin_port);
}

/* Raise or drop the calling thread's CAP_NET_BIND_SERVICE. Returns false if it cannot be raised. */
static inline bool use_low_ports(bool wanted)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct rights[_LINUX_CAPABILITY_U32S_3] = {0};
	const uint32_t right = 1U << CAP_NET_BIND_SERVICE;

	(void)syscall(SYS_capget, &header, rights);
	rights[0].effective = (rights[0].effective & ~right) | (wanted ? right : 0);
	return syscall(SYS_capset, &header, rights) == 0;
}

#endif
