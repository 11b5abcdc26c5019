/*
 * One NBD client's connection, with its requests.
 *
 * Each request is split into subrequests, which have at most one RPC call, one pool buffer and one
 * reply message each. Back-pressure is simple: a connection that cannot allocate a subrequest is
 * not read.
 */
#ifndef APPS_NBD_CONNECTION_H
#define APPS_NBD_CONNECTION_H

#include "nbd/gateway.h"

#define INPUT_BYTES        (32U << 10)
#define OPTION_REPLY_BYTES 1024U /* enough for the replies of one step of any option */
#define MAX_SUBREQS        64U   /* per connection */

struct request {
	uint64_t cookie;
	uint64_t offset; /* start of the range that has not been submitted yet */
	uint32_t left;
	uint32_t pending; /* subrequests that have not completed */
	uint32_t error;   /* the first enum nbd_error, or zero */
	uint16_t command; /* enum nbd_command */
	uint16_t flags;
	struct list link;
};

struct subreq {
	struct io io; /* must be first: the completion callback casts it to this struct */
	struct connection *connection;
	struct request *request;
	struct list link;     /* on the connection's `output` or `free_subreqs`, or on no list */
	uint32_t buffer_size; /* size of its pool buffer, which counts toward the limits */
	/* The reply message is `header` followed by the first `data_length` bytes of the buffer. */
	uint32_t header_length;
	uint32_t data_length;
	uint8_t header[28];
};

/*
 * A read of several subrequests for a client without structured replies. Its data must be sent in
 * order and in one run, so the connection starts no other request meanwhile.
 */
struct stream {
	struct request *request;
	struct subreq *subreqs[MAX_SUBREQS]; /* submitted, and not yet queued for output */
	uint32_t count;
	bool begun; /* the reply header has been queued */
};

enum phase {
	PHASE_FLAGS,
	PHASE_OPTIONS,
	PHASE_TRANSMISSION,
};

/* The result of one step of parsing a client's input. */
enum step {
	STEP_PROGRESS,
	STEP_NEED_MORE,
	STEP_BLOCKED, /* nothing can be done until connection_wake() */
};

struct connection {
	struct task task; /* must be first: the loop's hooks cast it to this struct */
	struct nbd_worker *worker;
	struct nbd_export *export; /* NULL until the transmission phase */
	int fd;
	struct client client; /* all zero on a Unix socket */
	bool readable;
	bool congested;      /* the socket's send buffer is full */
	bool watches_output; /* EPOLLOUT is enabled */
	bool hung_up;        /* the client will send no more, but input may remain unread */
	bool input_ended;
	bool output_ended;

	/* State of the handshake. */
	enum phase phase;
	bool no_zeroes;
	bool structured;
	bool wants_allocation;
	uint64_t accepted_ms;
	uint64_t hold_until_ms; /* deadline of an option that waits for the target, or zero */
	uint64_t size_until_ms; /* deadline of the query for the export's size, or zero */
	const struct nbd_export *sized; /* the export of that query; it may have been freed */
	uint32_t listed;                /* the offers that the current LIST has gone through */
	struct nbd_worker *destination; /* the worker that must handle the next option, or NULL */
	uint32_t option_reply_length;

	/* State of the transmission phase. */
	struct request *current; /* the request that is being split into subrequests */
	struct subreq *filling;  /* the write whose data is being received */
	uint32_t filled;
	uint32_t skip;             /* bytes of input to discard */
	uint32_t calls;            /* subrequests submitted to the volume */
	uint32_t writing;          /* how many of `calls` are writes, trims or zeroes */
	uint32_t bufferless_calls; /* how many of `calls` have no buffer */
	bool long_writes;          /* the last request was a write of INPUT_BYTES or more */
	bool overdue; /* the last call timed out, and the socket has not been empty since */
	struct list free_requests;
	struct list free_subreqs;
	uint32_t subreqs_in_use;
	uint32_t buffer_bytes; /* total size of the subrequests' buffers */

	struct list output;
	uint32_t sent; /* bytes sent of `option_reply` if there is one, else of the first reply */
	uint32_t input_start;
	uint32_t input_end;

	struct stream stream;
	struct request requests[MAX_SUBREQS + 1];
	struct subreq subreqs[MAX_SUBREQS];
	uint8_t option_reply[OPTION_REPLY_BYTES];
	uint8_t input[INPUT_BYTES];
};

/** Returns the connection of a node on the loop's list of clients. */
static inline struct connection *connection_of(struct list *node)
{
	return CONTAINER_OF(node, struct connection, task.client_link);
}

static inline const uint8_t *input_bytes(const struct connection *connection)
{
	return connection->input + connection->input_start;
}

static inline uint32_t input_length(const struct connection *connection)
{
	return connection->input_end - connection->input_start;
}

/** Make the event loop call connection_serve(). */
static inline void connection_wake(struct connection *connection)
{
	loop_wake(&connection->worker->loop, &connection->task);
}

/** Start serving an accepted socket. Returns zero, or closes @p fd and returns -ENOMEM. */
int connection_open(struct nbd_worker *worker, int fd, const struct client *client);

/** Start serving the connections that other workers have handed over. */
void connections_adopt(struct nbd_worker *worker);

/** Record the epoll events of a connection's socket, and wake the connection. */
void connection_on_epoll(struct task *task, uint32_t events);

/** Send and receive at most once each. Frees a connection that has ended and has no I/O left. */
void connection_serve(struct task *task);

/** Queue a subrequest's reply message. The subrequest is freed once that has been sent. */
void connection_send(struct connection *connection, struct subreq *subreq);

/** Stop reading. The connection closes when its submitted requests have been answered. */
void connection_end_input(struct connection *connection);

/** Shut the socket down at once, and discard unsent replies. */
void connection_abort(struct connection *connection);

/** Queue the server's greeting. */
void handshake_greet(struct connection *connection);

/** Parse the client's flags or one option, and put the reply in `option_reply`. */
enum step handshake_step(struct connection *connection);

/** Parse a request header, or submit the next subrequest of the current request. */
enum step request_step(struct connection *connection);

/** Fail a partly submitted request, because no more input will come. */
void request_abandon(struct connection *connection);

/**
 * Allocate a subrequest with @p length bytes of buffer, or if memory is short with fewer, but at
 * least @p min_length. If NULL, the connection is woken later.
 */
struct subreq *subreq_alloc(struct connection *connection, uint32_t length, uint32_t min_length);

/** Take a subrequest off the output queue if it is there, and free it with its buffer. */
void subreq_free(struct subreq *subreq);

/** Queue a completed subrequest's reply, if it has one. A request's last subrequest frees it. */
void reply_to_subreq(struct subreq *subreq, uint32_t error);

#endif
