/*
 * The wire format of weft's RPC layer. All fields are little-endian.
 *
 *   request  A PUT to the request portal. Its match bits have the service number in the lower
 *            half, and the call's remaining time in ms in the upper. Its user data is the call's
 *            own match bits. The payload is a header, the request padded to 8 bytes, and the
 *            call's data if that is at most WEFT_RPC_EAGER_DATA bytes.
 *   data     Longer data is fetched by GETs from the call's match bits on the reply portal.
 *   push     An acknowledged PUT to those match bits, with the status REPLY_PUSH.
 *   reply    The last PUT to those match bits. Its user data has a reply_status in the upper half
 *            and the service's result in the lower.
 *
 * Every request belongs to a session. A client that may have lost a message asks for a new session
 * with a hello. The server then starts no more requests of the old session, and answers the hello
 * once those that it has started have ended. The upper half of a hello's match bits is zero, or N
 * to ask for the Nth of the workers that have the service.
 *
 * A client that gives up a call sends an abandon message with that call's user data, and with the
 * session's epoch raised by one. The server starts no more requests of earlier epochs, so the call
 * cannot start later. It sends an empty reply at once, or when the service has finished the call.
 *
 * Before it treats a slow call as lost, a client sends a probe, whose data is the match bits of its
 * open calls. The reply is a keepalive, which lists those that the server is working on.
 *
 * A session serves only the peer that it was granted to. A hello's request is a random key, which
 * lets a client end its old session even after the client's NID has changed.
 *
 * Release 0.1.0 has no time in its requests, no epochs, abandon messages, pushes or ranges, and no
 * length above 1 MiB. Its server grants epoch zero, and its client sends zero as the time
 * and as the epoch. That client knows no status after REPLY_NO_SERVICE.
 */
#ifndef WEFT_RPC_WIRE_H
#define WEFT_RPC_WIRE_H

#include <weft/rpc.h>

#include "base/compiler.h"
#include "engine/link/wire/bytes.h"

#define MAGIC_CALL    0x31637277U /* "wrc1" */
#define MAGIC_HELLO   0x31687277U /* "wrh1" */
#define MAGIC_PROBE   0x31707277U /* "wrp1" */
#define MAGIC_ABANDON 0x31617277U /* "wra1" */

/*
 * A session's name, which a client copies from the hello's reply into each request. The id
 * comes from weft_unique_bits(), so it identifies the worker that owns the session, and differs
 * after a restart. The slot is an index into that worker's table.
 */
enum session_offset {
	SESSION_AT_ID = 0,
	SESSION_AT_SLOT = 8,
	SESSION_AT_EPOCH = 12,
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
	REPLY_LOST,  /* the request has ended, but it was abandoned or a transfer has failed */
	REPLY_STALE, /* not run: the session is unknown or ending */
	REPLY_BUSY,  /* not run: too many requests, or an old epoch; for a hello, try again */
	REPLY_NO_SERVICE, /* not run: the service is not open */
	REPLY_CLOSED,     /* not run: the service is not open now, but it has been */
	REPLY_TOO_BIG,    /* not run: the data is longer than the service accepts */
	REPLY_MOVED, /* not run: only other workers have the service, so ask for a new session */
	REPLY_PUSH,  /* the PUT is a push, and the reply is still to come */
};

/* Replaces the status if the reply was truncated. The other 31 bits are then its full length. */
#define REPLY_TOO_LONG 0x80000000U

#define HELLO_KEY_BYTES 8U

/* The offset of the eager data in a request's payload. */
static inline uint32_t data_offset(uint32_t request_length)
{
	return HEAD_BYTES + ROUND_UP(request_length, 8);
}

/* Write a request's header, apart from the session's name. */
static inline void store_head(uint8_t *head, uint32_t magic, uint32_t request_length,
                              uint32_t data_length, uint32_t reply_room)
{
	store_le32(head + HEAD_AT_MAGIC, magic);
	store_le32(head + HEAD_AT_REQUEST_LENGTH, request_length);
	store_le32(head + HEAD_AT_DATA_LENGTH, data_length);
	store_le32(head + HEAD_AT_REPLY_ROOM, reply_room);
}

/* How many bytes of a call's data are sent with its request: all or none. */
static inline uint32_t eager_length(uint32_t data_length)
{
	return data_length <= WEFT_RPC_EAGER_DATA ? data_length : 0;
}

#endif
