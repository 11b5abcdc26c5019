/* Opens a gateway's TCP or Unix listening socket, and accepts its clients. */
#include "common/listener.h"

#include "common/cli.h"
#include "common/text.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define UNIX_PREFIX        "unix:"
#define SOCKET_FLAGS       (SOCK_NONBLOCK | SOCK_CLOEXEC)
#define MAX_PATH           (sizeof(((struct sockaddr_un *)NULL)->sun_path) - 1)
#define LOCK_TRIES         100U
#define LOCK_WAIT_US       10000U
#define PROBES_PER_TIMEOUT 5
/* A peer is silent only after this many probes or retransmissions: the last may be in flight. */
#define MIN_UNANSWERED 3
/* The kernel doubles this value, so the reply to a 1 MiB read fits in one send call. */
#define UNIX_SEND_BUFFER (1 << 20)

void address_parse(struct address *address, const char *what, const char *text)
{
	const char *const colon = strrchr(text, ':');

	*address = (struct address){.text = text};
	if (strncmp(text, UNIX_PREFIX, strlen(UNIX_PREFIX)) == 0) {
		address->path = text + strlen(UNIX_PREFIX);
		if (address->path[0] == '\0' || strlen(address->path) > MAX_PATH)
			usage_error("%s the path is empty or too long; give 1 to %zu bytes", what,
			            MAX_PATH);
		return;
	}
	if (colon == NULL || colon == text || colon - text >= NI_MAXHOST)
		usage_error(
			"%s '%s' is no address; write it like unix:/run/disk.sock, 127.0.0.1:10809 or [::1]:10809",
			what, text);
	const int brackets = text[0] == '[' && colon[-1] == ']';

	memcpy(address->host, text + brackets, (size_t)(colon - text - 2 * brackets));
	address->port = (uint16_t)cli_range(what, colon + 1, 0, UINT16_MAX);
}

void socket_set(int fd, int level, int name, int value)
{
	setsockopt(fd, level, name, &value, sizeof(value));
}

void socket_keep_alive(int fd, uint32_t timeout_ms)
{
	const int probe_s = (int)howmany(timeout_ms, PROBES_PER_TIMEOUT * 1000);

	socket_set(fd, IPPROTO_TCP, TCP_KEEPIDLE, probe_s);
	socket_set(fd, IPPROTO_TCP, TCP_KEEPINTVL, probe_s);
	socket_set(fd, IPPROTO_TCP, TCP_KEEPCNT, 2 * PROBES_PER_TIMEOUT);
}

/* TCP_USER_TIMEOUT does not suit: it also ends a connection whose live peer has stopped reading. */
bool socket_drop_if_silent(int fd, uint32_t timeout_ms)
{
	const struct linger reset = {.l_onoff = 1};
	struct tcp_info info;
	socklen_t length = sizeof(info);

	if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &length) != 0 ||
	    MIN(info.tcpi_last_ack_recv, info.tcpi_last_data_recv) < timeout_ms ||
	    MAX(info.tcpi_probes, info.tcpi_retransmits) < MIN_UNANSWERED)
		return false;
	setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
	return true;
}

/* Returns a listening socket, or a negative errno. */
static int listen_at(const struct sockaddr *where, socklen_t length)
{
	const int fd = socket(where->sa_family, SOCK_STREAM | SOCKET_FLAGS, 0);

	if (fd < 0)
		return -errno;
	if (where->sa_family != AF_UNIX)
		socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	/* Only the owner may connect to a Unix socket. bind() gives the file the mode set here. */
	if ((where->sa_family != AF_UNIX || fchmod(fd, S_IRUSR | S_IWUSR) == 0) &&
	    bind(fd, where, length) == 0 && listen(fd, SOMAXCONN) == 0)
		return fd;
	const int status = -errno;

	close(fd);
	return status;
}

/* Whether the path is a socket file that no process listens on. */
static bool is_stale(const struct sockaddr_un *where)
{
	const int fd = socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0);
	struct stat file;

	if (fd < 0)
		return false;
	const bool stale = lstat(where->sun_path, &file) == 0 && S_ISSOCK(file.st_mode) &&
	                   connect(fd, (const struct sockaddr *)where, sizeof(*where)) < 0 &&
	                   errno == ECONNREFUSED;

	close(fd);
	return stale;
}

/*
 * Lock the socket's folder. Otherwise two gateways that start together could both find the old
 * socket stale, and one would remove the other's new socket.
 */
static int lock_folder(struct sockaddr_un where)
{
	const int fd = open(dirname(where.sun_path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	/* Any user can hold this lock, so give up after a second and go on without it. */
	for (uint32_t i = 0; fd >= 0 && i < LOCK_TRIES; i++) {
		if (flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
			break;
		usleep(LOCK_WAIT_US);
	}
	return fd;
}

static int open_unix(struct listener *listener, struct weft_error *error)
{
	const char *const path = listener->address->path;
	struct sockaddr_un where = {.sun_family = AF_UNIX};
	struct stat file;

	snprintf(where.sun_path, sizeof(where.sun_path), "%s", path);
	const int lock = lock_folder(where);
	int fd = listen_at((const struct sockaddr *)&where, sizeof(where));

	if (fd == -EADDRINUSE && is_stale(&where) && unlink(path) == 0)
		fd = listen_at((const struct sockaddr *)&where, sizeof(where));
	if (fd >= 0 && lstat(path, &file) == 0)
		listener->inode = file.st_ino;
	if (lock >= 0)
		close(lock);
	if (fd == -EADDRINUSE)
		return explain(
			error, fd,
			"%s is in use, or is no socket; stop its server, or give another path",
			path);
	if (fd < 0)
		return explain(
			error, fd,
			"cannot listen on %s: %s; give a path in a folder that you can write", path,
			strerror(-fd));
	snprintf(listener->name, sizeof(listener->name), "%s", listener->address->text);
	return fd;
}

static int open_tcp(struct listener *listener, struct weft_error *error)
{
	const struct address *const address = listener->address;
	const struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
	struct sockaddr_storage bound;
	socklen_t length = sizeof(bound);
	struct addrinfo *found;
	char port[8];
	int fd = -EADDRNOTAVAIL;

	snprintf(port, sizeof(port), "%u", address->port);
	const int rc = getaddrinfo(address->host, port, &hints, &found);

	if (rc != 0)
		return explain(error, fd,
		               "cannot find the host '%s': %s; give one of this host's addresses",
		               address->host, gai_strerror(rc));
	for (const struct addrinfo *at = found; at != NULL && fd < 0 && fd != -EADDRINUSE;
	     at = at->ai_next)
		fd = listen_at(at->ai_addr, at->ai_addrlen);
	freeaddrinfo(found);
	if (fd < 0)
		return explain(
			error, fd,
			"cannot listen on %s: %s; give an address of this host and a free port",
			address->text, strerror(-fd));
	if (getsockname(fd, (struct sockaddr *)&bound, &length) == 0)
		getnameinfo((struct sockaddr *)&bound, length, NULL, 0, port, sizeof(port),
		            NI_NUMERICSERV);
	snprintf(listener->name, sizeof(listener->name), "%.*s:%s",
	         (int)(strrchr(address->text, ':') - address->text), address->text, port);
	return fd;
}

int listener_open(struct listener *listener, const struct address *address,
                  struct weft_error *error)
{
	*listener = (struct listener){.address = address};
	listener->fd =
		address->path != NULL ? open_unix(listener, error) : open_tcp(listener, error);
	return listener->fd < 0 ? listener->fd : 0;
}

int listener_accept_client(const struct listener *listener, struct client *client)
{
	struct sockaddr_storage remote = {0};
	socklen_t length = sizeof(remote);
	const int fd = accept4(listener->fd, (struct sockaddr *)&remote, &length, SOCKET_FLAGS);

	if (fd < 0)
		return errno == ECONNABORTED ? -EAGAIN : -errno;
	*client = client_of_socket((const struct sockaddr *)&remote);
	if (listener->address->path != NULL) {
		socket_set(fd, SOL_SOCKET, SO_SNDBUF, UNIX_SEND_BUFFER);
	} else {
		socket_set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
		socket_set(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
	}
	return fd;
}

void listener_close(struct listener *listener)
{
	if (listener->fd < 0)
		return;
	const char *const path = listener->address->path;
	struct stat file;

	/* The path may by now be the socket of another gateway, which must stay. */
	if (path != NULL && lstat(path, &file) == 0 && file.st_ino == listener->inode)
		unlink(path);
	close(listener->fd);
	listener->fd = -1;
}
