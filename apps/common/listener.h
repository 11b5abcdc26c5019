/* The socket that a gateway's clients connect to. */
#ifndef APPS_COMMON_LISTENER_H
#define APPS_COMMON_LISTENER_H

#include <netdb.h>
#include <stdint.h>
#include <sys/types.h>
#include <weft/weft.h>

struct address {
	const char *text;
	const char *path; /* NULL for TCP */
	char host[NI_MAXHOST];
	uint16_t port;
};

/** From unix:PATH or HOST:PORT, which must outlive it. Exits on wrong usage. */
void address_parse(struct address *address, const char *text);

struct listener {
	const struct address *address;
	int fd;
	ino_t inode;                /* of the Unix socket */
	char name[NI_MAXHOST + 16]; /* as given, but with the port that 0 stood for */
};

int listener_open(struct listener *listener, const struct address *address,
                  struct weft_error *error);

/** A non-blocking socket, or a negative errno. */
int listener_accept(const struct listener *listener);

/** Does nothing if `fd` is negative, so it may be repeated. */
void listener_close(struct listener *listener);

/** For an integer option that the socket can do without. */
void socket_set(int fd, int level, int name, int value);

#endif
