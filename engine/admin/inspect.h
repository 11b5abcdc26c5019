/*
 * The worker's side of a snapshot. The control thread sends a worker an empty batch, and the worker
 * fills it with rows that describe its peers, routes or pending operations. The work per batch is
 * bounded, and the worker neither allocates nor formats text, so traffic is not held up.
 */
#ifndef WEFT_ADMIN_INSPECT_H
#define WEFT_ADMIN_INSPECT_H

#include "engine/send/op.h"

#define BATCH_ROWS  1024U
#define BATCH_STEPS 128U /* the most operations, peer NIs or connections for one batch */

enum topic {
	TOPIC_STATS = 1U << 0,
	TOPIC_PEERS = 1U << 1,
	TOPIC_ROUTES = 1U << 2,
	TOPIC_OPS = 1U << 3,
};

/* What a pending operation can wait for: the enum name, the word in reports, and its meaning. */
#define WAITS(X)                                                                                   \
	X(CONNECTION, "connection", "no connection to the peer, or to a gateway, is ready")        \
	X(CREDIT, "credit", "the peer has not given back the credits of earlier messages")         \
	X(ROOM, "room", "the connection is full: the peer has not read earlier messages")          \
	X(BUFFER, "buffer", "the pool, or the router's share of it, has no free buffer")           \
	X(MATCH, "match", "it is on a lazy portal, and no entry matches it yet")                   \
	X(ANSWER, "answer", "it was sent, and the peer has not answered or has no entry for it")   \
	X(SESSION, "session", "the server has not answered this client's hello")                   \
	X(DATA, "data", "the peer has yet to take or to send the rest of its bytes")               \
	X(FORWARD, "forward",                                                                      \
	  "its sender's earlier messages hold the router's credits or buffers")                    \
	X(RESUME, "resume", "its interface is quiesced")                                           \
	X(CLOSE, "close", "its connection is closing")                                             \
	X(WORKER, "worker", "it was passed to the worker that owns the connection")                \
	X(DELAY, "delay", "a fault rule holds it")

enum wait {
#define X(name, word, meaning) WAITS_FOR_##name,
	WAITS(X)
#undef X
};

/* Who started a pending operation or message. */
enum origin {
	ORIGIN_APPLICATION,
	ORIGIN_CALL,
	ORIGIN_PEER,
	ORIGIN_DISCOVERY,
	ORIGIN_ROUTER,
	ORIGIN_WORKER,
};

struct op_row {
	struct weft_nid via; /* the next hop; zero until one is selected */
	uint64_t age_ns;
	uint64_t left_ns; /* until the deadline; NEVER if there is none */
	uint64_t match_bits;
	uint64_t cookie;
	uint32_t length;
	uint8_t type; /* enum lnet_type */
	uint8_t portal;
	enum origin origin;
	enum wait wait;
};

/* The state of a peer NI. If workers report different states, the highest value is shown. */
enum rail_state {
	RAIL_UNUSED,
	RAIL_ROUTED,
	RAIL_CONNECTING,
	RAIL_DOWN,
	RAIL_QUIESCED,
	RAIL_UP,
};

struct rail_row {
	enum rail_state state;
	uint32_t node_flags;
	uint32_t ops;
	uint32_t failures;
	int failure;
	bool configured;
	struct link_counts counts;
};

struct link_row {
	struct weft_nid local;
	struct link_terms terms;
	uint32_t max_message;
	uint32_t timeout_ms;
	struct link_status status;
	uint32_t awaiting;
	bool has_credits;
};

struct route_row {
	struct weft_route route;
	enum rail_state state;
};

struct row {
	enum {
		ROW_OP,
		ROW_RAIL,
		ROW_LINK,
		ROW_ROUTE,
	} kind;
	uint32_t worker;
	struct weft_process peer;
	struct weft_process rail_id; /* the peer NI, in ROW_RAIL and ROW_LINK */
	union {
		struct op_row op;
		struct rail_row rail;
		struct link_row link;
		struct route_row route;
	};
};

/* A worker's position in its tables between batches. Initially, all but `topics` is zero. */
struct scan_cursor {
	uint32_t topics;
	uint32_t scan;  /* an index into inspect.c's table of scans */
	uint32_t index; /* the next operation or RPC client of the current scan */
	bool begun;     /* the current scan has set the worker's list bookmark */
	bool done;
	uint64_t omitted; /* operations that did not fit in a batch */
};

struct row_batch {
	struct scan_cursor cursor;
	struct weft_stats stats; /* valid in the last batch only */
	uint32_t count;
	struct row rows[BATCH_ROWS];
};

/* Fill @p batch with the next rows, and set `cursor.done` if they are the last. */
void inspect_worker(struct weft_worker *worker, struct row_batch *batch);

/* Append a row, or count it as omitted if the batch is full. */
static inline void batch_add(struct row_batch *batch, const struct row *row)
{
	if (batch->count < BATCH_ROWS)
		batch->rows[batch->count++] = *row;
	else
		batch->cursor.omitted++;
}

/* A scan adds the next rows of one of the worker's tables, and returns true at the table's end. */
typedef bool scan_fn(struct weft_worker *worker, struct row_batch *batch);

/* pending.c: scans of PUTs and GETs, of RPC calls, and of messages that are held unmatched. */
scan_fn scan_ops, scan_calls, scan_unmatched;
/* Add a row for each message that is being received, answered or forwarded on @p conn. */
void pending_add_rx(struct row_batch *batch, const struct conn *conn);

#endif
