/* socklnd's wire format. A peer writes in its own byte order, and weft writes little-endian. */
#ifndef WEFT_LINK_SOCKLND_WIRE_H
#define WEFT_LINK_SOCKLND_WIRE_H

#include "engine/link/hello.h"
#include "engine/link/wire/large_nid.h"
#include "pmd/qp.h"

#define SOCK_LARGE_VERSION 4U /* its hellos and headers have large NIDs */
#define SOCK_VERSION       3U
#define SOCK_OLD_VERSION   2U

/* What a connection carries. In a hello, IN and OUT are from the sender's point of view. */
enum sock_conn_type {
	SOCK_CONN_ANY,
	SOCK_CONN_CONTROL,
	SOCK_CONN_BULK_IN,
	SOCK_CONN_BULK_OUT,
};

/* ---- The handshake: the dialler sends an acceptor request, and each side a hello ---- */

#define ACCEPTOR_BYTES       16U
#define ACCEPTOR_LARGE_BYTES 28U
#define HELLO_BYTES          56U
#define HELLO_LARGE_BYTES    80U
#define HELLO_MAX_TRAILER    (16U * 4)
#define HANDSHAKE_MAX_BYTES  (ACCEPTOR_LARGE_BYTES + HELLO_BYTES + HELLO_MAX_TRAILER)

enum handshake {
	HANDSHAKE_WHOLE,
	HANDSHAKE_SHORT,         /* the bytes so far are valid, but more are needed */
	HANDSHAKE_OTHER_VERSION, /* an LNet protocol version that weft does not support */
	/* not LNet at all */
	HANDSHAKE_FOREIGN,
};

/* Encode an acceptor request, which names the NID that the dialler wants to reach. It leaves out
 * the port, so a listener that knows nothing of ports in NIDs accepts it too. Returns the length.
 */
uint32_t acceptor_encode(uint8_t *to, struct weft_nid target);
/*
 * Check the first @p length bytes of an acceptor request. Sets @p whole to its full length, as far
 * as that is known yet, and @p target once it is whole.
 */
enum handshake acceptor_decode(const uint8_t *from, uint32_t length, uint32_t *whole,
                               struct weft_nid *target);

/*
 * Check the first @p length bytes of a hello. Sets @p whole to the hello's full length, with its
 * trailing IP addresses, as far as that is known yet.
 */
enum handshake sock_measure_hello(const uint8_t *from, uint32_t length, uint32_t *whole);

/*
 * A hello is passed on as HELLO_BYTES of private data, in the layout of version 3. These convert
 * that to and from the wire's layout for its version. sock_write_hello() returns the length.
 */
uint32_t sock_write_hello(uint8_t *to, const struct qp_private *hello);
struct qp_private sock_read_hello(const uint8_t *from);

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
 * hello's own. That is kept only if it is the same NID with a port. Returns the one that holds.
 */
struct weft_nid sock_set_hello_target(struct qp_private *hello, struct weft_nid target);

/* ---- Frames ---- */

enum frame_type {
	FRAME_NOOP = 0xc0,
	FRAME_LNET,
	/* Only between weft nodes: a message with large NIDs, on a link of an older version. */
	FRAME_LNET_LARGE,
};

enum frame_offset {
	FRAME_AT_TYPE = 0,
	/* The checksum field. Between weft nodes it has the ports of a header's large NIDs. */
	FRAME_AT_PORTS = 4,
	/* A zero-copy cookie, which the receiver must return once it has read the payload. */
	FRAME_AT_REQUEST = 8,
	/* a cookie that is being returned */
	FRAME_AT_ANSWER = 16,
	FRAME_BYTES = 24,
	FRAME_HEADER_BYTES = FRAME_BYTES + LNET_HEADER_BYTES,
	FRAME_LARGE_HEADER_BYTES = FRAME_HEADER_BYTES + 2 * (LARGE_NID_BYTES - sizeof(uint64_t)),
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

/* The destination and the source of a header with large NIDs, as the wire has them. */
struct large_names {
	uint8_t nids[2 * LARGE_NID_BYTES];
	uint32_t ports;
};

struct large_names large_names_of(struct weft_nid destination, struct weft_nid source);
/*
 * Like lnet_encode() and lnet_decode(), for a frame with large NIDs. @p usual has the names in a
 * message of that direction that is not routed. Call frame_encode() before encoding.
 */
void frame_encode_large(uint8_t *frame, const struct large_names *usual,
                        const struct lnet_ends *ends, const struct lnet_header *header);
const char *frame_decode_large(const uint8_t *frame, const struct large_names *usual,
                               const struct lnet_ends *ends, struct lnet_header *header,
                               bool *stray);

#endif
