/* socklnd's wire format. A peer writes in its own byte order, and weft writes little-endian. */
#ifndef WEFT_LINK_SOCKLND_WIRE_H
#define WEFT_LINK_SOCKLND_WIRE_H

#include "engine/link/hello.h"
#include "pmd/qp.h"

#define SOCK_VERSION     3U
#define SOCK_OLD_VERSION 2U

/* What a connection carries. In a hello, IN and OUT are from the sender's point of view. */
enum sock_conn_type {
	SOCK_CONN_ANY,
	SOCK_CONN_CONTROL,
	SOCK_CONN_BULK_IN,
	SOCK_CONN_BULK_OUT,
};

/* ---- The handshake: the dialler sends an acceptor request, and each side a hello ---- */

#define ACCEPTOR_BYTES      16U
#define HELLO_BYTES         56U
#define HELLO_MAX_TRAILER   (16U * 4)
#define HANDSHAKE_MAX_BYTES (ACCEPTOR_BYTES + HELLO_BYTES + HELLO_MAX_TRAILER)

enum handshake {
	HANDSHAKE_WHOLE,
	HANDSHAKE_SHORT,         /* the bytes so far are valid, but more are needed */
	HANDSHAKE_OTHER_VERSION, /* an LNet protocol version that weft does not support */
	/* not LNet at all */
	HANDSHAKE_FOREIGN,
};

/* Encode an acceptor request, which names the NID that the dialler wants to reach. It leaves out
 * the port, so a listener that knows nothing of ports in NIDs accepts it too. */
void acceptor_encode(uint8_t *to, struct weft_nid target);
/* Check the first @p length bytes of an acceptor request. If it is whole, set @p target. */
enum handshake acceptor_decode(const uint8_t *from, uint32_t length, struct weft_nid *target);

/*
 * Check the first @p length bytes of a hello. Sets @p whole to the hello's full length, with its
 * trailing IP addresses, as far as that is known yet.
 */
enum handshake sock_measure_hello(const uint8_t *from, uint32_t length, uint32_t *whole);

/* A hello with the fields that only socklnd has. */
struct sock_hello {
	struct link_hello base;
	uint8_t conn_type;   /* enum sock_conn_type, from the local point of view */
	bool swapped;        /* the sender is big-endian */
	uint32_t timeout_ms; /* the sender's peer timeout; zero from a kernel */
};

/* Encode a request or an answer. A rejection has a special connection type. */
struct qp_private sock_encode_hello(const struct sock_hello *hello);
/* Decode a hello as a request, since the wire does not tell a request from an acceptance. */
bool sock_decode_hello(const struct qp_private *from, struct sock_hello *hello);
/* Give a decoded hello the type of an answer. Returns false if it does not answer @p request. */
bool sock_check_answer(const struct sock_hello *request, struct sock_hello *answer);
/*
 * Make @p target, from the acceptor request, the target of an encoded hello: socklnd ignores the
 * hello's own. That is kept only if it is the same NID with a port.
 */
void sock_set_hello_target(struct qp_private *hello, struct weft_nid target);

/* ---- Frames ---- */

enum frame_type {
	FRAME_NOOP = 0xc0,
	FRAME_LNET,
};

enum frame_offset {
	FRAME_AT_TYPE = 0,
	/* A zero-copy cookie, which the receiver must return once it has read the payload. */
	FRAME_AT_REQUEST = 8,
	/* a cookie that is being returned */
	FRAME_AT_ANSWER = 16,
	FRAME_BYTES = 24,
	FRAME_HEADER_BYTES = FRAME_BYTES + LNET_HEADER_BYTES,
};

#define FRAME_KEEPALIVE 1U /* the returned cookie of a NOOP that is a keepalive */
/* The returned cookie of a NOOP by which a weft node says that it exits. Kernels never get it. */
#define FRAME_GOODBYE    UINT64_MAX
#define FRAME_BULK_BYTES 1024U /* frames of this length or more use a bulk connection */

/*
 * Encode a frame header. weft sends no checksum, and no cookie, since it does not use zero-copy
 * sends.
 */
static inline void frame_encode(uint8_t *to, enum frame_type type, uint64_t answer)
{
	store_le64(to + FRAME_AT_TYPE, type);
	store_le64(to + FRAME_AT_REQUEST, 0);
	store_le64(to + FRAME_AT_ANSWER, answer);
}

#endif
