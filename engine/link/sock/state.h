/* What the TCP link's own files share. */
#ifndef WEFT_LINK_SOCK_STATE_H
#define WEFT_LINK_SOCK_STATE_H

#include "engine/link/internal.h"
#include "engine/link/sock/sock.h"
#include "engine/link/sock/wire.h"
#include "pmd/tcp/tcp.h"

#define LANE_BUFFER_BYTES (64U << 10)
/* Up to this length a payload is copied through the lane's buffers, to share a system call. */
#define EAGER_BYTES (8U << 10)
/* What a lane moves in one direction before the others have a turn. */
#define LANE_BYTES_PER_TURN (512U << 10)
#define LANE_PARTS          64U
#define LANE_COOKIES        256U
/* A kernel opens a control connection, and up to conns_per_peer of each bulk type. */
#define MAX_LANES 33U

#define ARRIVALS_AT_HAND 256U
#define HELD_PAYLOADS    64U

struct sock_listener {
	struct sock_device *device;
	int fd;
	struct watch watch;
	struct timer rest;
};

struct sock_device {
	struct qp_device base;
	struct weft_process self;
	struct qp_inet_config settings;
	_Atomic struct inet_binding binding; /* the control thread keeps it up to date */
	struct sock_port *ports[WEFT_MAX_WORKERS];
	uint32_t port_count;
	_Atomic uint32_t bundles;  /* ever dialled */
	_Atomic uint32_t requests; /* that the workers have yet to answer */
	_Atomic uint64_t dropped;

	/* The control thread's. */
	struct reactor *control;
	struct sock_listener listeners[2]; /* the second is bound to an interface */
	uint32_t listener_count;
	int spare; /* a descriptor to give up, so that a caller can still be turned away */
	struct list callers; /* oldest first */
	uint32_t caller_count;
	uint32_t patience_ms;
};

/* An accepted connection, until its hello has been answered. */
struct caller {
	struct qp_request request;
	struct sock_device *device;
	struct tcp_end from;
	int fd;
	uint32_t length;
	uint8_t greeting[GREETING_MAX_BYTES];
	struct list link;
	struct watch watch;
	struct timer timer;
	struct thread_msg msg;
};

/* An interface as one worker has it. */
struct sock_port {
	struct qp_cq base;
	struct sock_device *device;
	struct reactor *reactor;
	struct lane *hot; /* read without asking epoll, while data keeps coming */
	uint64_t hot_until_ns;
	uint32_t hot_reads; /* in a row */
	uint64_t next_scan_ns;
	uint32_t quota; /* messages that this poll may still report */
	struct list to_read;
	struct list to_write;
	struct list changed; /* bundles to open or to finish, outside any call from above */
	struct list callers;
	int epoll_fd; /* made when it is first needed */
	struct watch watch;
	struct tcp_dialler dialler;
};

enum lane_state {
	LANE_CONNECTING,
	LANE_GREETING,
	LANE_OPEN,
	LANE_ENDED,
};

struct lane_buffer {
	uint32_t start;
	uint32_t end;
	uint8_t bytes[LANE_BUFFER_BYTES];
};

struct lane {
	struct bundle *bundle;
	int fd;
	uint8_t type;  /* enum lane_type */
	uint8_t state; /* enum lane_state */
	bool swapped;
	bool spun_on;     /* so epoll need not tell of its input */
	uint32_t watched; /* its epoll events */

	bool stalled; /* it reads nothing until bundle_resume() */
	bool in_payload;
	bool undecided; /* `incoming` has no sink yet, and has not been declined */
	bool bulky;     /* the last payload was long, so the next must not land in `in` */
	uint32_t stuck_ticks;
	struct list to_read;
	struct xfer *incoming; /* whose payload comes next, unless that is being skipped */
	struct span sink;      /* for the first part of what is left */
	uint32_t payload_left;
	uint64_t cookie; /* to return after that payload */

	bool blocked; /* the socket is full */
	struct list to_write;
	struct list answers; /* ACKs and REPLYs, which go first */
	struct list requests;
	struct xfer *outgoing; /* its header ends `out` */
	struct span unsent;    /* follows `out` */
	void *orphan;          /* holds `unsent` once its transfer has been aborted */
	uint32_t cookie_count;

	uint64_t cookies[LANE_COOKIES];
	struct lane_buffer in;
	struct lane_buffer out;
};

struct bundle {
	struct qp qp;
	struct link *link;
	struct sock_port *port;
	struct lane *lanes[MAX_LANES];
	uint32_t lane_count;
	uint32_t next_bulk;
	struct qp_privileges privileges; /* of its first lane, and so of the others that it dials */
	uint32_t interface; /* the index that the lanes that it dials are bound to, or zero */
	int ending;         /* why: a lane has ended, and the others are only read out */
	struct list changed;
	uint32_t tick_ms;
	uint32_t jammed_ticks;

	/* Messages that the layer above holds. */
	struct xfer *spare;
	uint32_t arrival_size;
	uint32_t held;
	uint32_t parked; /* of those, paid for out of the allowance */
	uint64_t spooled_bytes;
	struct list unspooled; /* short parked ones that the allowance had no room for */
	struct list spool_wait;
	bool stalled; /* some lane is */
};

static inline uint32_t buffered(const struct lane_buffer *buffer)
{
	return buffer->end - buffer->start;
}

/* acceptor.c */
int acceptor_open(struct sock_device *device, struct weft_error *error);
/* Steer callers by @p binding from now on, or with an index of zero by none. */
void acceptor_bind(struct sock_device *device, struct inet_binding binding);
void acceptor_close(struct sock_device *device);
/* On a worker: free the request, and give its socket. */
int caller_take(struct qp_request *request);
void caller_reject(struct qp_cq *cq, struct qp_request *request, const struct qp_private *why);

/* port.c */
int port_open_epoll(struct sock_port *port);

/* lane.c */
/* Zero or a negative errno. */
int lane_dial(struct bundle *bundle, enum lane_type type);
/* False if there is no room, and then the request is not taken. */
bool lane_accept(struct bundle *bundle, struct qp_request *request,
                 const struct link_hello *theirs);
void lane_greet(struct lane *lane);
/* Make epoll report just what the lane can act on, so that nothing spins. */
void lane_watch(struct lane *lane);
void lane_close(struct lane *lane, bool abort);
/* At most @p most bytes of @p span. Returns the number of parts. */
uint32_t lane_list_parts(struct span span, uint32_t most, struct iovec parts[LANE_PARTS]);

/* bundle.c */
/* A lane's handshake is over: @p answer is the listener's, or NULL and @p status says why not. */
void bundle_lane_greeted(struct lane *lane, const struct link_hello *answer, int status);
/* @p failure is a socket's errno. */
void bundle_end(struct bundle *bundle, int failure);
void bundle_lane_ended(struct lane *lane, int failure);
void bundle_follow_change(struct bundle *bundle);
void bundle_disconnect(struct qp *qp);
struct qp_privileges bundle_privileges(struct qp *qp);
struct lane *bundle_find_lane(const struct bundle *bundle, enum lane_type type);

/* For each tick of a link that is being dialled. */
void bundle_check_binding(struct bundle *bundle);

/* liveness.c */
void bundle_start_ticking(struct bundle *bundle);

/* input.c: returns whether it did anything. */
bool lane_read(struct lane *lane);
void bundle_resume(struct bundle *bundle);
/* Where the rest of the incoming payload goes. What does not fit is skipped. */
void lane_aim(struct lane *lane, struct xfer *xfer, struct span sink);

/* hold.c */
bool bundle_can_hold(struct bundle *bundle);
/* Try to read a parked PUT's payload aside. */
bool lane_spool(struct lane *lane);
void lane_finish_incoming(struct lane *lane);
/* The payload will not come. */
void lane_lose_incoming(struct lane *lane);

/* output.c */
void lane_write(struct lane *lane);
/* A NOOP with @p cookie. The lane has room for it. */
void lane_owe(struct lane *lane, uint64_t cookie);
bool lane_has_output(const struct lane *lane);
/* Take the outgoing transfer off the lane, noting whether any of it has left. */
void lane_drop_outgoing(struct lane *lane);
void lane_abort_outgoing(struct lane *lane);

#endif
