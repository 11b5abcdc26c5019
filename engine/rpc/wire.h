/*
 * The RPC layer's messages, little-endian.
 *
 *   request  a PUT to the request portal, with the service as its bits and the call's bits as its
 *            user data: a head, the caller's request padded to 8, and the data if that is short
 *   data     a GET from the call's bits on the reply portal
 *   reply    a PUT to the same, with a verdict and the service's result as its user data
 *
 * Requests belong to a session. A client in any doubt asks for a new one with a hello, which the
 * server answers only when it has ended the old one's requests, and it starts no more of those.
 * Before it doubts a slow call it sends a probe, whose data are the bits of such calls. The reply
 * has those that the server is working on.
 *
 * A session serves only the peer that it was granted to. A hello carries a random key as its
 * request, with which a client can still end its old session after its own address has changed.
 */
#ifndef WEFT_RPC_WIRE_H
#define WEFT_RPC_WIRE_H

#include <weft/rpc.h>

#include "base/compiler.h"
#include "engine/link/wire/bytes.h"

#define MAGIC_CALL  0x31637277U /* "wrc1" */
#define MAGIC_HELLO 0x31687277U /* "wrh1" */
#define MAGIC_PROBE 0x31707277U /* "wrp1" */

enum head_offset {
	HEAD_AT_MAGIC = 0,
	HEAD_AT_REQUEST_LENGTH = 4,
	HEAD_AT_DATA_LENGTH = 8,
	HEAD_AT_REPLY_ROOM = 12,
	HEAD_AT_SESSION = 16,
	SESSION_BYTES = 16,
	HEAD_BYTES = HEAD_AT_SESSION + SESSION_BYTES,
};

#define LONGEST_PROBE   (WEFT_RPC_MAX_DEPTH * sizeof(uint64_t))
#define LONGEST_REQUEST (HEAD_BYTES + WEFT_RPC_MAX_REQUEST + WEFT_RPC_EAGER_DATA)

enum verdict {
	VERDICT_REPLY, /* to a hello, with the new session */
	VERDICT_LOST,  /* its data could not be fetched, and it has ended */
	VERDICT_STALE, /* this and the next two: it has not run */
	VERDICT_BUSY,  /* to a hello: the old session still has requests running */
	VERDICT_NO_SERVICE,
};

/* In place of a verdict: the reply did not fit, and the other 31 bits are its full length. */
#define VERDICT_TOO_LONG 0x80000000U

#define HELLO_KEY_BYTES 8U

/* The id is unique bits, so it names the worker and no other start of the server has it. */
struct session_name {
	uint64_t id;
	uint32_t slot;
};

static inline struct session_name session_name_load(const uint8_t *from)
{
	return (struct session_name){.id = load_le64(from), .slot = load_le32(from + 8)};
}

static inline void session_name_store(uint8_t *to, struct session_name name)
{
	store_le64(to, name.id);
	store_le64(to + 8, name.slot);
}

static inline uint32_t data_offset(uint32_t request_length)
{
	return HEAD_BYTES + ROUND_UP(request_length, 8);
}

static inline uint32_t eager_length(uint32_t data_length)
{
	return data_length <= WEFT_RPC_EAGER_DATA ? data_length : 0;
}

#endif
