/* One client's socket: what has come from it, what is to go to it, and its end. */
#ifndef APPS_NBD_CONNECTION_H
#define APPS_NBD_CONNECTION_H

#include "nbd/gateway.h"
#include "nbd/reply.h"
#include "nbd/request.h"

#define INPUT_BYTES  (32U << 10)
#define ANSWER_BYTES 1024U /* holds all that any one option is answered with */

enum phase {
	PHASE_FLAGS,
	PHASE_OPTIONS,
	PHASE_TRANSMISSION,
};

struct connection {
	struct task task;
	struct gateway *gateway;
	TAILQ_ENTRY(connection) link;
	int fd;
	bool readable;
	bool congested;    /* the socket takes nothing now */
	bool watches_room; /* epoll reports when it does */
	bool hung_up;      /* the client has sent its last byte, which may not have been read */
	bool input_ended;
	bool output_ended;

	/* The handshake. */
	enum phase phase;
	bool no_zeroes;
	bool structured;
	bool wants_allocation;
	uint64_t accepted_ms;
	uint64_t waits_until_ms; /* not zero while an option waits for the target */
	uint64_t size_until_ms;  /* when to stop waiting for the export's size; zero until it is
	                            asked */
	uint32_t answer_length;

	/* Requests. */
	struct request *current; /* being cut */
	struct piece *filling;   /* with a write's data */
	uint32_t filled;
	uint32_t skip; /* bytes of input to throw away */
	uint32_t calls;
	uint32_t writing;    /* of those calls */
	uint32_t bare_calls; /* of those, with no buffer */
	bool long_writes;    /* the latest request was one */
	bool overdue; /* the latest call timed out, and the socket has not been empty since */
	SLIST_HEAD(, request) free_requests;
	struct piece_list free_pieces;
	uint32_t pieces_taken;
	uint32_t held; /* bytes of their buffers */

	struct piece_list output;
	uint32_t sent; /* of the answer if there is one, else of the first piece */
	uint32_t input_start;
	uint32_t input_end;

	struct stream stream;
	struct request requests[MAX_PIECES + 1];
	struct piece pieces[MAX_PIECES];
	uint8_t answer[ANSWER_BYTES];
	uint8_t input[INPUT_BYTES];
};

static inline const uint8_t *input_bytes(const struct connection *connection)
{
	return connection->input + connection->input_start;
}

static inline uint32_t input_length(const struct connection *connection)
{
	return connection->input_end - connection->input_start;
}

/** Have the loop call connection_serve(). */
static inline void connection_wake(struct connection *connection)
{
	loop_wake(&connection->gateway->loop, &connection->task);
}

/** Takes @p fd even if it fails. */
int connection_open(struct gateway *gateway, int fd);

/** Take what epoll has reported. */
void connection_notice(struct task *task, uint32_t events);

/** Do a bounded amount of its work. Frees it once it has ended and its pieces are back. */
void connection_serve(struct task *task);

/** Ownership: the piece is released when its message has left. */
void connection_send(struct connection *connection, struct piece *piece);

/** Close once what was asked has been answered. */
void connection_end_input(struct connection *connection);

/** Hang up at once. */
void connection_abort(struct connection *connection);

#endif
