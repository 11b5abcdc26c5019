/*
 * Close-on-fork, which Linux lacks. The library tracks its descriptors, and a fork handler closes
 * them in the child. Otherwise a child of the application that never calls exec would keep the
 * parent's sockets, locks and shared memory alive.
 *
 * Track every descriptor that outlives the function that opens it, or that holds a lock. Untrack it
 * before closing it, or a child would close whatever has its number by then.
 */
#ifndef WEFT_BASE_FORK_H
#define WEFT_BASE_FORK_H

#include "base/list.h"

/* Hold off fork() while a descriptor is opened and tracked. Both calls preserve errno. */
void fork_block(void);
void fork_unblock(void);

/* Start or stop closing @p fd in forked children. Both calls ignore a negative @p fd. */
void fd_track(int fd);
void fd_untrack(int fd);

/* Evaluate a call that opens a descriptor. Yields that, now tracked, or a negative errno. */
#define FD_OPEN(call) (fork_block(), fd_track_and_unblock(call))
int fd_track_and_unblock(int fd);
/* Untrack and close @p fd, unless it is negative. */
void fd_close(int fd);

struct fork_hook {
	struct list link;
	void (*in_child)(struct fork_hook *hook); /* runs once, in the child's only thread */
};

/* Register or unregister a callback that cleans up in a forked child. */
void fork_hook_add(struct fork_hook *hook, void (*in_child)(struct fork_hook *hook));
void fork_hook_remove(struct fork_hook *hook);

#endif
