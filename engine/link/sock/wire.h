/* socklnd on the wire. Peers write in their own byte order, and weft writes little-endian. */
#ifndef WEFT_LINK_SOCK_WIRE_H
#define WEFT_LINK_SOCK_WIRE_H

#include "engine/link/lnet.h"
#include "pmd/qp.h"

#define SOCK_PORT        988U
#define SOCK_VERSION     3U
#define SOCK_OLD_VERSION 2U

/* What a connection is for, from the point of view of the side that names it. */
enum lane_type {
	LANE_ANY,
	LANE_CONTROL,
	LANE_BULK_IN,
	LANE_BULK_OUT,
};

/* ---- The acceptor request, and the hello after it ---- */

#define ACCEPTOR_BYTES     16U
#define HELLO_BYTES        56U
#define HELLO_MAX_TRAILER  (16U * 4)
#define GREETING_MAX_BYTES (ACCEPTOR_BYTES + HELLO_BYTES + HELLO_MAX_TRAILER)

enum greeting {
	GREETING_WHOLE,
	GREETING_SHORT,         /* so far so good */
	GREETING_OTHER_VERSION, /* LNet, but not as spoken here */
	GREETING_FOREIGN,
};

void acceptor_encode(uint8_t *to, struct weft_nid target);
enum greeting acceptor_decode(const uint8_t *from, uint32_t length, struct weft_nid *target);

/* @p whole is the hello's length, addresses included, as far as @p length bytes tell. */
enum greeting sock_measure_hello(const uint8_t *from, uint32_t length, uint32_t *whole);

struct qp_private sock_encode_hello(const struct link_hello *hello);
/* As a request. sock_take_as_answer() then says what the listener meant by it. */
bool sock_decode_hello(const struct qp_private *from, struct link_hello *hello);
/* False if it does not answer @p request. */
bool sock_take_as_answer(const struct link_hello *request, struct link_hello *answer);

/* ---- Frames ---- */

enum frame_type {
	FRAME_NOOP = 0xc0,
	FRAME_LNET,
};

enum frame_offset {
	FRAME_AT_TYPE = 0,
	FRAME_AT_REQUEST = 8, /* a cookie that the sender wants back once its payload is read */
	FRAME_AT_ANSWER = 16,
	FRAME_BYTES = 24,
	FRAME_HEADER_BYTES = FRAME_BYTES + LNET_HEADER_BYTES,
};

#define FRAME_KEEPALIVE  1U    /* in place of a cookie */
#define FRAME_BULK_BYTES 1024U /* from this length, a frame goes on a bulk connection */

/* With no checksum, and never a request: weft keeps no page that the kernel has sent. */
static inline void frame_encode(uint8_t *to, enum frame_type type, uint64_t answer)
{
	store_le64(to + FRAME_AT_TYPE, type);
	store_le64(to + FRAME_AT_REQUEST, 0);
	store_le64(to + FRAME_AT_ANSWER, answer);
}

#endif
