/* The state shared by the simulated socket calls (socket.c) and their wire (stream.c). */
#ifndef WEFT_TESTS_FABRIC_SOCKET_H
#define WEFT_TESTS_FABRIC_SOCKET_H

#include "pmd/tcp/tcp.h"
#include "tests/fabric/fabric.h"
#include "tests/fabric/stream.h"

#define MAX_DESCRIPTORS 4096
#define MAX_HELD        32U
#define RING_BYTES      (256U << 10)

/* One direction of a stream. Its byte counts only grow: read <= arrived <= written. */
struct pipe {
	uint8_t *ring;
	uint32_t first_window;
	uint64_t read;
	uint64_t arrived;
	uint64_t written;
};

/* The socket buffer size. It grows as Linux's does, or long transfers would take too many steps. */
static inline uint32_t pipe_window(const struct pipe *pipe)
{
	return (uint32_t)MIN_OF(pipe->first_window + pipe->read / 8, RING_BYTES / 2);
}

enum socket_kind {
	SOCKET_STREAM,
	SOCKET_LISTENER,
	SOCKET_SET,
	SOCKET_RESERVE,
};

struct socket {
	enum socket_kind kind;
	struct tcp_end own;
	struct list link;    /* in `streams.listeners`, or in a listener's accept queue */
	struct list members; /* an epoll set's sockets, or a listener's accept queue */

	struct socket *set;
	struct list of_set;
	struct epoll_event wanted;
	const struct reactor *reactor;
	struct fd_handler *watch;
	struct list watched;

	/* Only streams use the fields below. */
	struct stream *stream;
	struct socket *peer;
	struct pipe out;
	uint64_t due_ns;   /* when more of `out` may be delivered */
	uint64_t moved_ns; /* when `out` last made progress or was empty */
	uint64_t reset_ns; /* when a reset arrives, or NEVER */
	uint32_t timeout_ms;
	int failure;
	bool closed;
	bool at_end; /* the peer's close has arrived */
};

struct stream {
	struct list link;
	struct socket initiator;
	struct socket acceptor;
	bool connecting;
	bool cut; /* the stream carries nothing any more */
};

struct streams {
	struct sim_fabric *fabric;
	struct list all;
	struct list listeners;
	struct list watched;
	uint32_t held[MAX_HELD]; /* addresses given to streams_hold(); zero if free */
	uint16_t ports_used;
	struct socket *descriptors[MAX_DESCRIPTORS];
};

extern struct streams streams;

/* stream.c */
void socket_init(struct socket *socket, enum socket_kind kind, struct tcp_end own);
struct socket *stream_dial(struct tcp_end from, struct tcp_end to);
/* Reset a stream: data in flight is lost, and the other end soon sees the reset. */
void stream_reset(struct socket *from);
struct socket *find_listener(struct tcp_end at);
/* Stop listening, and reset the connections in the accept queue. */
void listener_stop(struct socket *listener);

#endif
