/*
 * What a worker says of itself. It writes rows into a buffer that the control thread lends it by
 * mail, a slice at a time, and neither allocates nor formats.
 */
#ifndef WEFT_ADMIN_INSPECT_H
#define WEFT_ADMIN_INSPECT_H

#include "engine/send/op.h"

#define SLICE_ROWS 1024U

enum topic {
	TOPIC_STATS = 1U << 0,
	TOPIC_PEERS = 1U << 1,
	TOPIC_ROUTES = 1U << 2,
	TOPIC_OPS = 1U << 3,
};

/* A name for programs, and what it means. */
#define WAITS(X)                                                                                   \
	X(CONNECTION, "connection", "no connection to the peer, or to a gateway, is ready")        \
	X(CREDIT, "credit", "the peer has not given back the credits of earlier messages")         \
	X(ROOM, "room", "the connection is full: the peer has not read earlier messages")          \
	X(BUFFER, "buffer", "the pool, or the router's share of it, has no free buffer")           \
	X(MATCH, "match", "it is on a lazy portal, and no entry matches it yet")                   \
	X(ANSWER, "answer", "it has left, and the peer has not answered or has no entry for it")   \
	X(SESSION, "session", "the server has not answered this client's hello")                   \
	X(DATA, "data", "the peer has yet to take or to send the rest of its bytes")               \
	X(FORWARD, "forward",                                                                      \
	  "its sender's earlier messages hold the router's credits or buffers")                    \
	X(RESUME, "resume", "its interface is quiesced")                                           \
	X(CLOSE, "close", "its connection is closing")                                             \
	X(WORKER, "worker", "another worker has the connection, and carries it")                   \
	X(DELAY, "delay", "a fault rule holds it")

enum wait {
#define X(name, word, meaning) WAITS_FOR_##name,
	WAITS(X)
#undef X
};

enum origin {
	ORIGIN_HOST,
	ORIGIN_CALL,
	ORIGIN_PEER,
	ORIGIN_DISCOVERY,
	ORIGIN_ROUTER,
	ORIGIN_WORKER,
};

struct op_row {
	struct weft_nid via; /* the neighbour that it goes by; zero before one is chosen */
	uint64_t age_ns;
	uint64_t left_ns; /* NEVER if it has no deadline */
	uint64_t match_bits;
	uint64_t cookie;
	uint32_t length;
	uint8_t type; /* enum lnet_type */
	uint8_t portal;
	enum origin origin;
	enum wait wait;
};

/* Of what several workers say, the highest holds. */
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
	uint32_t credits;
	uint32_t lowest_credits;
	uint32_t queued;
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
	struct weft_process rail_id; /* of a rail or a link */
	union {
		struct op_row op;
		struct rail_row rail;
		struct link_row link;
		struct route_row route;
	};
};

/* Zero but for the topics before the first slice. */
struct slice_place {
	uint32_t topics;
	uint32_t part;
	uint32_t client;
	uint32_t index;
	bool begun; /* that part */
	bool done;
	uint64_t omitted; /* operations */
};

struct slice {
	struct slice_place place;
	struct weft_stats stats; /* once it is done */
	uint32_t count;
	struct row rows[SLICE_ROWS];
};

/* The most objects that one slice looks at. */
#define SLICE_STEPS 128U

void inspect_slice(struct weft_worker *worker, struct slice *slice);

static inline void slice_add(struct slice *slice, const struct row *row)
{
	if (slice->count < SLICE_ROWS)
		slice->rows[slice->count++] = *row;
	else
		slice->place.omitted++;
}

/* pending.c */
void pending_add_op(struct slice *slice, const struct op *op);
/* Returns whether it has reached the last. */
bool pending_add_calls(struct slice *slice, const struct weft_worker *worker);
void pending_add_rx(struct slice *slice, const struct conn *conn);
void pending_add_parked(struct slice *slice, struct weft_worker *worker);

#endif
