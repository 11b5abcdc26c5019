/* A byte stream: non-blocking TCP sockets. Failures are negative errnos. */
#ifndef WEFT_PMD_TCP_H
#define WEFT_PMD_TCP_H

#include <sys/types.h>

#include "pmd/inet/inet.h"

struct tcp_end {
	uint32_t address;
	uint16_t port;
};

/* How one thread picks the ports that it dials from. */
struct tcp_dialler {
	uint32_t turn;
	bool unprivileged; /* it has found out that it may not have a low one */
};

/* These three return a descriptor. */
int tcp_listen(struct tcp_end at, struct weft_error *error);
int tcp_accept(int listener, struct tcp_end *caller);
/* The socket becomes writable once it has connected or failed. @p insist: on a low port. */
int tcp_dial(struct tcp_dialler *dialler, uint32_t from, struct tcp_end to, bool insist,
             bool *privileged);

/* Fail the socket when bytes stay unacknowledged, or the peer's window shut, for this long. */
void tcp_set_timeout(int fd, uint32_t timeout_ms);

/* The bytes moved, which is zero if there are none now. The end of the stream is -ECONNRESET. */
ssize_t tcp_send(int fd, struct iovec *parts, uint32_t count);
ssize_t tcp_receive(int fd, struct iovec *parts, uint32_t count);

/* Whether the peer's host has acknowledged all that was sent. */
bool tcp_is_drained(int fd);

/* Close, and forget what has not been sent: it must not arrive when the network heals. */
void tcp_abort(int fd);

#endif
