/*
 * A listening Unix socket in the runtime folder. If something deletes the socket or the folder, as
 * a /tmp cleaner may, both are recreated within a second.
 */
#ifndef WEFT_BASE_UNIX_LISTENER_H
#define WEFT_BASE_UNIX_LISTENER_H

#include "base/folder.h"
#include "base/reactor.h"

#define SOCKET_NAME_TEXT (2 * LONGEST_SOCKET_NAME)

struct unix_listener;
typedef void unix_listener_fn(struct unix_listener *listener);

struct unix_listener {
	/* The owner sets these fields before unix_listener_open(). */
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
	dev_t device; /* with `inode`, identifies the file that bind() created */
	ino_t inode;
	struct fd_handler handler;
	struct timer resume;
	struct timer check;
};

/* Start listening. Fails with -EADDRINUSE if a live process has the name in any of the folders. */
int unix_listener_open(struct unix_listener *listener);
/* Stop listening and remove the socket file. Does nothing unless the listener is open. */
void unix_listener_close(struct unix_listener *listener);

/* Returns a new connection, or -EAGAIN. Any other negative errno also pauses the listener. */
int unix_listener_accept(struct unix_listener *listener);
/* Stop polling the socket for 100 ms, so that a backlog that cannot be accepted does not spin. */
void unix_listener_pause(struct unix_listener *listener);

/* Connect a non-blocking socket to @p name in @p folder. Returns it, or a negative errno. */
int unix_dial(const char *folder, const char *name, int type);
/* Remove a socket file that a killed process left behind. The caller holds folder_lock(). */
void unix_remove_if_dead(const char *folder, const char *name, int type);

#endif
