/*
 * The TCP link, which speaks Lustre's socklnd protocol. TCP does the flow control, and a payload
 * follows its header in the stream, so there are no credits and no RDMA.
 *
 *   sock_acceptor  a listening socket on the control thread, which several NIs may share.
 *   sock_device    one NI.
 *   sock_cq        that NI on one worker: an epoll set, and the connections that are ready.
 *   sock_link      a link to one peer NI: a control connection and, usually, two bulk ones.
 *   sock_conn      one TCP connection, with a buffer for each direction.
 */
#ifndef WEFT_LINK_SOCKLND_SOCKLND_H
#define WEFT_LINK_SOCKLND_SOCKLND_H

#include <assert.h>

#include "engine/link/shared.h"
#include "engine/link/socklnd/wire.h"
#include "pmd/tcp/tcp.h"

#define SOCK_BUFFER_BYTES (64U << 10)
/* A payload up to this length is accepted whole, so it never stalls its connection for a sink. */
#define SOCK_EAGER_BYTES LINK_MAX_SHORT
/* Up to this length, copying a payload through a buffer is cheaper than one more system call. */
#define SOCK_COPY_BYTES (24U << 10)
/* A connection moves this much in one direction, and then lets the others run. */
#define SOCK_BYTES_PER_POLL (128U << 10)
/* The most payload fragments in one sendmsg() or recvmsg(). */
#define SOCK_MAX_IOV 64U
/* The most zero-copy ACKs that may wait to be sent on one connection. */
#define SOCK_MAX_COOKIES 256U
/* A kernel opens a control connection, and up to conns_per_peer of each bulk type. */
#define SOCK_MAX_CONNS 33U

extern const struct link_ops sock_link_ops;
/* Opens NIs and polls their sockets. Its only event is QP_REQUEST, and it has no queue pairs. */
extern const struct qp_driver sock_driver;

struct sock_listener {
	struct sock_acceptor *acceptor;
	int fd;
	struct fd_handler watch;
	struct timer retry; /* watches the socket again after accept() has failed */
};

/* A listening address and port, for one or more NIs. Only the control thread uses it. */
struct sock_acceptor {
	struct reactor *control;
	struct tcp_end at;
	struct list devices;               /* never empty */
	struct sock_listener listeners[2]; /* for the second, see tcp_listen_bound() */
	uint32_t listener_count;
	struct inet_binding binding; /* of the second listener */
	int spare_fd;        /* closed to make room for accept() when descriptors have run out */
	struct list pending; /* requests whose hello is incomplete, oldest first */
	uint32_t pending_count;
	uint32_t hello_timeout_ms;
};

struct sock_device {
	struct qp_device base;
	struct weft_process self;
	struct qp_inet_config settings;
	_Atomic struct inet_binding binding; /* written by the control thread */
	struct sock_cq *cqs[WEFT_MAX_WORKERS];
	uint32_t cq_count;
	_Atomic uint32_t last_link_id;
	_Atomic uint32_t unanswered; /* requests that have been handed to the workers */
	_Atomic uint64_t dropped;    /* connections that the acceptor closed before a valid hello */

	/* Only the control thread uses the rest. */
	struct reactor *control;
	struct sock_acceptor *acceptor; /* NULL unless the NI listens */
	struct list of_acceptor;
};

/* An accepted TCP connection, until a worker has answered its hello. */
struct sock_request {
	struct qp_request base;
	struct sock_acceptor *acceptor;
	struct sock_device *device; /* set once the hello is complete */
	struct tcp_end from;
	int fd;
	uint32_t length; /* of what has been read into `bytes` */
	uint8_t bytes[HANDSHAKE_MAX_BYTES];
	struct list node; /* on sock_acceptor.pending, and later on sock_cq.requests */
	struct fd_handler watch;
	struct timer timer;
	struct thread_msg msg;
};

struct sock_cq {
	struct qp_cq base;
	struct sock_device *device;
	struct reactor *reactor;
	struct sock_conn *hot; /* the last one that had input, if that was recently */
	uint64_t hot_until_ns;
	uint32_t hot_reads; /* consecutive reads of `hot` that returned data */
	uint64_t next_scan_ns;
	uint32_t quota;       /* messages that the current poll may still report */
	struct list to_read;  /* connections that may have input */
	struct list to_write; /* connections that have output and may have room for it */
	struct list changed;  /* links whose state changes in the next poll, outside engine calls */
	struct list requests; /* to be reported as QP_REQUEST */
	int epoll_fd;         /* -1 until the first socket needs it */
	struct fd_handler watch;
	struct tcp_dialler dialler;
};

enum sock_conn_state {
	SOCK_CONN_CONNECTING, /* the hello has not been sent in full */
	SOCK_CONN_HELLO_SENT,
	SOCK_CONN_OPEN,
	SOCK_CONN_CLOSED,
};

/* The bytes from `start` up to `end` are valid. */
struct sock_buffer {
	uint32_t start;
	uint32_t end;
	uint8_t bytes[SOCK_BUFFER_BYTES];
};

struct sock_conn {
	struct sock_link *link;
	int fd;
	uint8_t type;     /* enum sock_conn_type */
	uint8_t state;    /* enum sock_conn_state */
	bool swapped;     /* the peer is big-endian */
	bool busy_polled; /* every poll reads the socket, so epoll does not watch it for input */
	uint32_t watched; /* the events that the socket is in the epoll set for */

	/* Receiving. */
	bool stalled;         /* nothing is read until sock_link_resume() */
	bool in_payload;      /* the stream is inside a long payload */
	bool awaits_sink;     /* the engine has neither received nor declined `incoming` */
	bool stops_at_header; /* reads end after the next header, since a long payload may follow */
	uint32_t stuck_ticks; /* consecutive ticks without progress inside a frame */
	struct list to_read;
	struct xfer *incoming; /* the message whose payload comes next, or NULL to skip it */
	struct span sink;      /* takes the start of the remaining payload; the rest is skipped */
	uint32_t payload_left;
	uint64_t cookie; /* a zero-copy cookie to return once that payload has been read */

	/* Sending. */
	bool blocked; /* the socket's send buffer is full */
	struct list to_write;
	struct list answers;   /* queued ACKs and REPLYs, which are sent before any request */
	struct list requests;  /* queued PUTs and GETs */
	struct xfer *outgoing; /* the long message whose header is the last thing in `out` */
	struct span unsent;    /* the rest of its payload, which is sent after `out` */
	void *aborted_payload; /* a copy that `unsent` points into after `outgoing` was aborted */
	uint32_t cookie_count;

	uint64_t cookies[SOCK_MAX_COOKIES]; /* to be sent in NOOP frames */
	struct sock_buffer in;
	struct sock_buffer out;
};

struct sock_link {
	struct link base;
	struct sock_cq *cq;
	struct lnet_ends ends;
	bool is_large; /* every header has large NIDs */
	uint32_t conn_count;
	uint32_t next_bulk; /* spreads long messages over the bulk connections */
	int ending; /* a negative errno once a connection has failed; the others are only drained */
	bool stalled; /* at least one connection is stalled */
	struct sock_conn *conns[SOCK_MAX_CONNS];
	uint32_t interface; /* the index of the interface that dials are bound to, or zero */
	struct list changed;
	uint32_t peer_timeout_ms; /* from a weft peer's hello; zero for a kernel */
	uint32_t tick_ms;
	uint32_t full_ticks; /* consecutive ticks with max_held messages held */

	/* The large NIDs of a message that is not routed. */
	struct large_names names_out;
	struct large_names names_in;

	/* Held messages. */
	struct slab rx_slab;
	struct slab payloads;
	struct xfer *spare_rx; /* allocated ahead while rx_slab is empty */
	uint32_t max_held;
	uint32_t parked; /* held messages that have a park buffer; max_held does not count them */
	uint64_t parked_bytes;
	struct list unbuffered; /* parked eager PUTs that still occupy an object of `payloads` */
	struct list park_wait;  /* on link_worker.park_waiters */
};

/* The TCP link's part of a transfer, stored in xfer.priv. */
struct sock_xfer {
	struct sock_conn *conn; /* set while that connection reads or writes the payload */
	/* Only held messages use the rest. */
	uint8_t *payload;     /* an eager payload, in sock_link.payloads */
	uint8_t *park_buffer; /* the payload of a parked PUT, on the heap */
	bool parked;
};

static_assert(sizeof(struct sock_xfer) <= XFER_PRIVATE_BYTES, "it is stored in xfer.priv");

/* The TCP link that @p link is the common part of. */
static inline struct sock_link *sock_link_of(const struct link *link)
{
	return CONTAINER_OF(link, struct sock_link, base);
}

/* The TCP link's part of @p xfer. */
static inline struct sock_xfer *sock_xfer_of(const struct xfer *xfer)
{
	return (struct sock_xfer *)(void *)xfer->priv;
}

/* The length of the frame that carries @p header on @p link, without its payload. */
static inline uint32_t sock_header_bytes(const struct sock_link *link,
                                         const struct lnet_header *header)
{
	const bool is_large = link->is_large ||
	                      (UNLIKELY(lnet_is_routed(header)) && link->base.theirs.takes_ipv6 &&
	                       (nid_is_ipv6(header->destination) || nid_is_ipv6(header->source)));

	return is_large ? FRAME_LARGE_HEADER_BYTES : FRAME_HEADER_BYTES;
}

/* The number of valid bytes in @p buffer. */
static inline uint32_t buffered(const struct sock_buffer *buffer)
{
	return buffer->end - buffer->start;
}

/* ---- acceptor.c ---- */

/* Start listening at the device's address, or join the acceptor that its settings name. */
int acceptor_open(struct sock_device *device, uint32_t hello_timeout_ms, struct weft_error *error);
/* Bind the connections accepted from now on as @p binding says. An index of zero binds none. */
void acceptor_bind(struct sock_device *device, struct inet_binding binding);
/* Leave the acceptor. Its last device closes it, and the connections whose hello is incomplete. */
void acceptor_close(struct sock_device *device);
/* On a worker: free the request and return its socket. */
int sock_request_take(struct qp_request *base);
/* On a worker: send @p why, close the socket and free the request. */
void sock_request_reject(struct qp_cq *cq, struct qp_request *request,
                         const struct qp_private *why);

/* ---- device.c ---- */

/* Create the worker's epoll set, unless it exists. Returns zero or a negative errno. */
int sock_cq_open_epoll(struct sock_cq *cq);

/* ---- conn.c ---- */

/* Add a connection to the link and start dialling it. Returns zero or a negative errno. */
int sock_conn_dial(struct sock_link *link, enum sock_conn_type type);
/* Add the request's socket to the link. If there is no room, return false and keep the request. */
bool sock_conn_accept(struct sock_link *link, struct qp_request *request,
                      const struct sock_hello *theirs);
/* Continue the handshake of a dialled connection whose socket is ready. */
void sock_conn_handshake(struct sock_conn *conn);
/* Make epoll report only the events that the connection can act on, so that no poll spins. */
void sock_conn_watch(struct sock_conn *conn);
/* Close the socket. With @p abort, what has not been sent is discarded. */
void sock_conn_close(struct sock_conn *conn, bool abort);
/* Describe up to SOCK_BYTES_PER_POLL bytes of @p span in @p iov. Returns the number of entries. */
uint32_t sock_fill_iov(struct span span, struct iovec iov[SOCK_MAX_IOV]);

/* ---- lifecycle.c ---- */

/* A dialled connection's handshake has ended with @p answer, or with NULL and an error. */
void sock_conn_handshake_done(struct sock_conn *conn, const struct sock_hello *answer, int status);
/* A socket call has failed with @p failure, a negative errno. The link will close. */
void sock_link_fail(struct sock_link *link, int failure);
/* The stream of an open connection has ended. The link closes once its last one has. */
void sock_conn_ended(struct sock_conn *conn, int failure);
/* Open or close a link that is on sock_cq.changed. */
void sock_link_apply_change(struct sock_link *link);
/* The first open connection of @p type, or NULL. */
struct sock_conn *sock_link_find_conn(const struct sock_link *link, enum sock_conn_type type);
/* On each tick while dialling: dial again, unbound, if a bound socket gets no answer. */
void sock_link_check_binding(struct sock_link *link);
/* The type of the bulk connection on which this side sends long frames, or keepalives. */
enum sock_conn_type sock_data_conn_type(const struct sock_link *link);
enum sock_conn_type sock_keepalive_conn_type(const struct sock_link *link);

/* ---- liveness.c ---- */

/* The callback of the link's timer. */
void sock_link_tick(struct timer *timer);
/* Start the link's timer again, at the interval that its state needs. */
void sock_link_restart_timer(struct sock_link *link);

/* ---- input.c ---- */

/* Read the socket and report its messages. Returns whether there was anything to do. */
bool sock_conn_read(struct sock_conn *conn);
/* Let the link's stalled connections try to read again. */
void sock_link_resume(struct sock_link *link);
/* Read the rest of the incoming payload into @p sink, and skip what does not fit. */
void sock_conn_set_sink(struct sock_conn *conn, struct xfer *xfer, struct span sink);

/* ---- rx.c ---- */

/* Whether one more message can be held. Ask before each one, since sock_hold_rx() cannot fail. */
bool sock_link_can_hold(struct sock_link *link);
/* If the incoming PUT is parked, try to make a park buffer its sink. Returns true on success. */
bool sock_conn_park_incoming(struct sock_conn *conn);
/* The incoming payload has been read to its end. */
void sock_conn_finish_incoming(struct sock_conn *conn);
/* Detach the incoming message from the connection. The rest of its payload is skipped. */
void sock_conn_drop_incoming(struct sock_conn *conn);

/* Hold a received message. @p payload is copied, unless it is NULL. */
struct xfer *sock_hold_rx(struct link *base, const struct lnet_header *header,
                          const uint8_t *payload);

/* These implement the operations of struct link_ops that have the same names. */
void sock_park(struct xfer *xfer);
void sock_receive(struct xfer *xfer);
void sock_decline(struct xfer *xfer, int status);
void sock_release(struct xfer *xfer);
void sock_abort(struct xfer *xfer, int status);

/* ---- output.c ---- */

/* Send the connection's output, until the socket is full or the budget is used. */
void sock_conn_write(struct sock_conn *conn);
/* Queue a NOOP frame with @p cookie. The caller has checked that `cookies` has room. */
void sock_conn_queue_noop(struct sock_conn *conn, uint64_t cookie);
/* Send a goodbye now, unless the connection has other output or its socket is full. */
void sock_conn_say_goodbye(struct sock_conn *conn);
/* Whether anything is buffered or queued to be sent. */
bool sock_conn_has_output(const struct sock_conn *conn);
/* Detach the outgoing transfer from the connection, and set xfer.sent if any of it has left. */
void sock_conn_drop_outgoing(struct sock_conn *conn);
/* Detach the outgoing transfer, and finish its frame from a copy if the frame has been begun. */
void sock_conn_abort_outgoing(struct sock_conn *conn);

/* These implement the operations of struct link_ops that have the same names. */
uint32_t sock_send_puts(struct link *base, const struct weft_op *puts, uint32_t count);
bool sock_try_send(struct link *base, const struct lnet_header *header, const struct span *payload);
void sock_send(struct link *base, struct xfer *xfer);
struct link_status sock_status(const struct link *base, uint32_t most);

#endif
