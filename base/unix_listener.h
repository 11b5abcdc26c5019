/*
 * A listening Unix socket in the runtime folder. If a cleaner deletes the socket or the folder, it
 * makes them again within a second.
 */
#ifndef WEFT_BASE_UNIX_LISTENER_H
#define WEFT_BASE_UNIX_LISTENER_H

#include "base/folder.h"
#include "base/reactor.h"

#define SOCKET_NAME_TEXT (2 * LONGEST_SOCKET_NAME)

struct unix_listener;
typedef void unix_listener_fn(struct unix_listener *listener);

struct unix_listener {
	/* Set by the owner before unix_listener_open(). */
	struct reactor *reactor;
	struct folders *folders;
	unix_listener_fn *ready; /* a connection may be waiting: call unix_listener_accept() */
	int type;                /* SOCK_STREAM or SOCK_SEQPACKET */
	mode_t mode;
	char name[SOCKET_NAME_TEXT];

	bool is_open;
	bool loss_logged;
	int fd;
	struct sockaddr_un address;
	dev_t device; /* with `inode`, the file that bind() made */
	ino_t inode;
	struct watch watch;
	struct timer resume;
	struct timer check;
};

/* -EADDRINUSE if a live process has the name in any of the folders, or another negative errno. */
int unix_listener_open(struct unix_listener *listener);
/* Does nothing unless it is open. */
void unix_listener_close(struct unix_listener *listener);

/* A new connection, -EAGAIN if there is none, or another negative errno after which it pauses. */
int unix_listener_accept(struct unix_listener *listener);
/* Leave connections queued for 100 ms. Watching a queue that is not emptied would spin. */
void unix_listener_pause(struct unix_listener *listener);

/* A non-blocking socket that is connected to @p name in @p folder, or a negative errno. */
int unix_dial(const char *folder, const char *name, int type);
/* Remove a socket that a killed process left. Hold folder_lock() meanwhile. */
void unix_remove_if_dead(const char *folder, const char *name, int type);

#endif
