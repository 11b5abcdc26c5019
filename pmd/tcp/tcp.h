/*
 * A byte stream: non-blocking TCP sockets. Failures are negative errnos. Its descriptors go to no
 * other call, so that a simulation can link tests/fabric/socket.c in its place.
 */
#ifndef WEFT_PMD_TCP_H
#define WEFT_PMD_TCP_H

#include <sys/epoll.h>
#include <sys/types.h>

#include "pmd/inet/subnet.h"

struct tcp_end {
	uint32_t address;
	uint16_t port;
};

/* How one thread picks the ports that it dials from. */
struct tcp_dialler {
	uint32_t turn;
	bool unprivileged; /* at its last try, it had no right to a privileged port */
};

/* Which source ports a connection may have. */
enum tcp_ports {
	TCP_PREFER_PRIVILEGED,
	TCP_ONLY_PRIVILEGED,
	/* Gives up sooner, and leaves half of the privileged ports to the two kinds above. */
	TCP_ONLY_SPARE_PRIVILEGED,
	TCP_ONLY_UNPRIVILEGED,
};

/* These three return a descriptor. */
int tcp_listen(struct tcp_end at, struct weft_error *error);
int tcp_accept(int listener, struct tcp_end *caller);
/* The socket becomes writable once it has connected or failed. @p interface: an index, or zero. */
int tcp_dial(struct tcp_dialler *dialler, uint32_t from, uint32_t interface, struct tcp_end to,
             enum tcp_ports ports, bool *privileged);

/*
 * Open a second listener beside @p first, which listens at @p at. It is bound to the interface and
 * takes the neighbours that call by that, so their connections are bound too. @p first takes all
 * others, and everyone again once the second is closed. Returns its descriptor.
 */
int tcp_listen_bound(int first, struct tcp_end at, struct inet_binding binding);

/* Fail the socket when bytes stay unacknowledged, or the peer's window shut, for this long. */
void tcp_set_timeout(int fd, uint32_t timeout_ms);

/* The bytes moved, which is zero if there are none now. The end of the stream is -ECONNRESET. */
ssize_t tcp_send(int fd, struct iovec *parts, uint32_t count);
ssize_t tcp_receive(int fd, struct iovec *parts, uint32_t count);

/* Whether the peer's host has acknowledged all that was sent. */
bool tcp_is_drained(int fd);

void tcp_close(int fd);
/* Close, and forget what has not been sent: it must not arrive when the network heals. */
void tcp_abort(int fd);

/* A descriptor that is only there to be closed, when there is no other. */
int tcp_reserve(int listener);

/* As reactor_add_fd(), for a socket or a set. */
int tcp_watch(struct reactor *reactor, int fd, struct fd_handler *watch, fd_handler_fn *ready);
void tcp_unwatch(struct reactor *reactor, int fd, struct fd_handler *watch);

/* Sockets that are waited for together, as with epoll. Open returns a descriptor. */
int tcp_set_open(void);
/* No events take the socket out of the set, and then not even a hang-up is reported. */
int tcp_set_change(int set, int fd, uint32_t events_before, struct epoll_event wanted);
/* Never waits. */
int tcp_set_scan(int set, struct epoll_event *events, int most);

#endif
