/*
 * Non-blocking TCP sockets for the socklnd link. Failures are negative errnos. Pass the descriptors
 * only to the functions here, so that a simulation can link tests/fabric/socket.c in place of
 * tcp.c.
 */
#ifndef WEFT_PMD_TCP_H
#define WEFT_PMD_TCP_H

#include <sys/epoll.h>
#include <sys/types.h>

#include "pmd/inet/subnet.h"

struct tcp_end {
	struct in6_addr address;
	uint16_t port;
};

/* One thread's state for choosing source ports. */
struct tcp_dialler {
	uint32_t turn;     /* counts the privileged ports tried, to rotate through them */
	bool unprivileged; /* the last try for a privileged port failed for lack of permission */
};

/* Which source ports a connection may have. */
enum tcp_ports {
	TCP_PREFER_PRIVILEGED,
	TCP_ONLY_PRIVILEGED,
	/*
	 * Tries only a few ports, from the upper half of the range, so the two kinds above keep the
	 * rest.
	 */
	TCP_ONLY_SPARE_PRIVILEGED,
	TCP_ONLY_UNPRIVILEGED,
};

/* Listen at @p at, and return the descriptor. A port of zero is replaced with a free one. */
int tcp_listen(struct tcp_end *at, struct weft_error *error);
/* Accept one connection, set @p caller to its remote end, and return the descriptor. */
int tcp_accept(int listener, struct tcp_end *caller);
/*
 * Start connecting from the address @p from, and return the descriptor. It becomes writable once it
 * has connected or failed. @p interface is an index to bind to, or zero. Sets @p privileged if the
 * source port is below 1024.
 */
int tcp_dial(struct tcp_dialler *dialler, struct in6_addr from, uint32_t interface,
             struct tcp_end to, enum tcp_ports ports, bool *privileged);

/*
 * Open a second listener on the port of @p first, and return its descriptor. It is bound to the
 * interface in @p binding, and accepts the connections that arrive there from the same subnet, so
 * those are bound too. @p first accepts all others, and everything once the second is closed.
 */
int tcp_listen_bound(int first, struct tcp_end at, struct inet_binding binding);

/*
 * Make the socket fail when sent bytes stay unacknowledged, or the peer's window stays closed, for
 * this long.
 */
void tcp_set_timeout(int fd, uint32_t timeout_ms);

/* Return the bytes moved, or zero if the call would block. The end of the stream is -ECONNRESET. */
ssize_t tcp_send(int fd, struct iovec *parts, uint32_t count);
ssize_t tcp_receive(int fd, struct iovec *parts, uint32_t count);

/* Whether the peer's host has acknowledged everything that was sent. */
bool tcp_is_drained(int fd);

/* Close a descriptor. A socket still delivers what has been sent. */
void tcp_close(int fd);
/* Close with a reset and discard unsent data, which must not arrive after the network recovers. */
void tcp_abort(int fd);

/* Return a spare descriptor, which the caller can close when the process has run out of them. */
int tcp_reserve(int listener);

/* reactor_add_fd() and reactor_remove_fd(), for a socket or an epoll set. */
int tcp_watch(struct reactor *reactor, int fd, struct fd_handler *watch, fd_handler_fn *ready);
void tcp_unwatch(struct reactor *reactor, int fd, struct fd_handler *watch);

/* Create an epoll set, and return its descriptor. */
int tcp_set_open(void);
/*
 * Add, change or remove a socket. With no wanted events it leaves the set, and then not even a
 * hang-up is reported.
 */
int tcp_set_change(int set, int fd, uint32_t events_before, struct epoll_event wanted);
/* Fetch up to @p most ready sockets, without waiting. Returns their number. */
int tcp_set_scan(int set, struct epoll_event *events, int most);

#endif
