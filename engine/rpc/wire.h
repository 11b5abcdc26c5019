/*
 * The wire format of weft's RPC layer. All fields are little-endian.
 *
 *   request  A PUT to the request portal. Its match bits are the service number, and its user
 *            data is the call's own match bits. The payload is a header, the request padded to
 *            8 bytes, and the call's data if that is at most WEFT_RPC_EAGER_DATA bytes.
 *   data     Longer data is fetched by a GET from the call's match bits on the reply portal.
 *   reply    A PUT to the call's match bits on the reply portal. Its user data has a reply_status
 *            in the upper half and the service's result in the lower.
 *
 * Every request belongs to a session. A client that does not know whether a call has run asks for a
 * new session with a hello. The server then starts no more requests of the old session, and answers
 * the hello once those that it has started have ended.
 *
 * Before it treats a slow call as lost, a client sends a probe, whose data is the match bits of its
 * open calls. The reply is a keepalive, which lists those that the server is working on.
 *
 * A session serves only the peer that it was granted to. A hello's request is a random key, which
 * lets a client end its old session even after the client's NID has changed.
 */
#ifndef WEFT_RPC_WIRE_H
#define WEFT_RPC_WIRE_H

#include <weft/rpc.h>

#include "base/compiler.h"
#include "engine/link/wire/bytes.h"

#define MAGIC_CALL  0x31637277U /* "wrc1" */
#define MAGIC_HELLO 0x31687277U /* "wrh1" */
#define MAGIC_PROBE 0x31707277U /* "wrp1" */

/*
 * A session's name, which a client only copies from the hello's reply into each request. The id
 * comes from weft_unique_bits(), so it identifies the worker that owns the session, and differs
 * after a restart. The slot is an index into that worker's table.
 */
enum session_offset {
	SESSION_AT_ID = 0,
	SESSION_AT_SLOT = 8,
	SESSION_BYTES = 16,
};

enum head_offset {
	HEAD_AT_MAGIC = 0,
	HEAD_AT_REQUEST_LENGTH = 4,
	HEAD_AT_DATA_LENGTH = 8,
	HEAD_AT_REPLY_ROOM = 12,
	HEAD_AT_SESSION = 16,
	HEAD_BYTES = HEAD_AT_SESSION + SESSION_BYTES,
};

#define MAX_PROBE_BYTES (WEFT_RPC_MAX_DEPTH * sizeof(uint64_t))
#define LONGEST_REQUEST (HEAD_BYTES + WEFT_RPC_MAX_REQUEST + WEFT_RPC_EAGER_DATA)

enum reply_status {
	REPLY_OK,    /* the payload is the service's reply, a new session's name, or a keepalive */
	REPLY_LOST,  /* the service has ended the request, but could not fetch its data */
	REPLY_STALE, /* not run: the session is unknown or ending */
	REPLY_BUSY,  /* not run: too many requests; for a hello, the old session still has some */
	REPLY_NO_SERVICE, /* not run: the service is not open */
};

/* Replaces the status if the reply was truncated. The other 31 bits are then its full length. */
#define REPLY_TOO_LONG 0x80000000U

#define HELLO_KEY_BYTES 8U

/* The offset of the eager data in a request's payload. */
static inline uint32_t data_offset(uint32_t request_length)
{
	return HEAD_BYTES + ROUND_UP(request_length, 8);
}

/* How many bytes of a call's data are sent with its request: all or none. */
static inline uint32_t eager_length(uint32_t data_length)
{
	return data_length <= WEFT_RPC_EAGER_DATA ? data_length : 0;
}

#endif
