/* A gateway's listening socket, on TCP or in the Unix domain. */
#ifndef APPS_COMMON_LISTENER_H
#define APPS_COMMON_LISTENER_H

#include "common/allow.h"

#include <netdb.h>
#include <stdint.h>
#include <sys/types.h>
#include <weft/weft.h>

/** The parsed value of --listen. */
struct address {
	const char *text; /* as the user typed it */
	const char *path; /* the Unix socket's path, or NULL for TCP */
	char host[NI_MAXHOST];
	uint16_t port;
};

struct listener {
	const struct address *address;
	int fd;
	ino_t inode;                /* identifies the Unix socket file that this process made */
	char name[NI_MAXHOST + 16]; /* the address as typed, with the port that was bound */
};

/**
 * Parse unix:PATH or HOST:PORT into @p address, which then points into @p text. Exits on wrong
 * usage, with a message that calls the value @p what.
 */
void address_parse(struct address *address, const char *what, const char *text);

/** Listen on @p address. A Unix socket file that nobody listens on is replaced. */
int listener_open(struct listener *listener, const struct address *address,
                  struct weft_error *error);

/**
 * Accept one connection, and store its remote address in @p client (zero for a Unix socket).
 * Returns a non-blocking socket, -EAGAIN if no client is waiting, or another negative errno.
 */
int listener_accept_client(const struct listener *listener, struct client *client);

/** Close the socket and remove its file. Does nothing if `fd` is negative. */
void listener_close(struct listener *listener);

/** Set an integer socket option, and ignore a failure. */
void socket_set(int fd, int level, int name, int value);

/** Make an accepted TCP socket probe its idle peer often enough for socket_drop_if_silent(). */
void socket_keep_alive(int fd, uint32_t timeout_ms);

/**
 * Whether the peer's host has acknowledged nothing for @p timeout_ms, although it was asked to. If
 * so, close() will reset the connection and discard its unsent data.
 */
bool socket_drop_if_silent(int fd, uint32_t timeout_ms);

#endif
