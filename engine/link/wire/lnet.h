/*
 * LNet's message header: the decoded form that the engine uses, and the 72 little-endian bytes that
 * o2iblnd and socklnd carry.
 */
#ifndef WEFT_LINK_WIRE_LNET_H
#define WEFT_LINK_WIRE_LNET_H

#include <string.h>

#include <weft/weft.h>

#include "base/compiler.h"
#include "engine/link/wire/bytes.h"
#include "pmd/nid.h"

enum lnet_type {
	LNET_ACK,
	LNET_PUT,
	LNET_GET,
	LNET_REPLY,
};

/* The bits of a PID that hold its number. LNet uses the top four for flags. */
#define PID_BITS 0x0fffffffU

#define LNET_NO_HANDLE UINT64_MAX /* the handle of a PUT that wants no ACK */

/* Flags that weft adds to a message. Only routed messages between weft nodes carry them. */
enum lnet_privilege {
	/* the original sender did not connect from a privileged port */
	LNET_FROM_UNPRIVILEGED = 1U << 0,
	/* deliver only to a privileged process: WEFT_OP_PRIVILEGED */
	LNET_TO_PRIVILEGED = 1U << 1,
};

struct lnet_header {
	uint64_t match_bits;
	/*
	 * In a PUT, the sender's user data. In an answer that a weft node sends through a router,
	 * that node's start time, so that the initiator can detect a restart.
	 */
	uint64_t user_data;
	uint64_t handle; /* identifies the initiator's operation; the answer echoes it */
	/*
	 * The other half of LNet's wire handle: the initiator's incarnation. In an outgoing
	 * request, zero stands for the local one.
	 */
	uint64_t handle_owner;
	uint32_t offset;
	/*
	 * The length of the payload. In a GET, of the sink; in an ACK, the bytes that were
	 * accepted.
	 */
	uint32_t length;
	uint8_t type; /* enum lnet_type */
	uint8_t portal;
	/* The message is one part of an operation that is longer than WEFT_MAX_MESSAGE. */
	bool piece;
	uint8_t privilege; /* enum lnet_privilege */
	/*
	 * The rest is zero unless the message is routed. A zero source means the link's sending
	 * end.
	 */
	uint32_t destination_pid;
	struct weft_nid destination;
	struct weft_nid source;
	uint32_t source_pid;
};

/* Whether data follows the header: true of a PUT and a REPLY. */
static inline bool lnet_has_payload(const struct lnet_header *header)
{
	return header->type == LNET_PUT || header->type == LNET_REPLY;
}

/* The number of bytes that follow the header. */
static inline uint32_t lnet_payload_length(const struct lnet_header *header)
{
	return lnet_has_payload(header) ? header->length : 0;
}

/* Whether the message is an ACK or a REPLY. */
static inline bool lnet_is_answer(const struct lnet_header *header)
{
	return header->type == LNET_ACK || header->type == LNET_REPLY;
}

/* Whether the message's source or destination is not an end of the link that carries it. */
static inline bool lnet_is_routed(const struct lnet_header *header)
{
	return header->destination.value;
}

/* The final destination of a routed message. */
static inline struct weft_process lnet_destination(const struct lnet_header *header)
{
	return (struct weft_process){.nid = header->destination, .pid = header->destination_pid};
}

/* The original sender of a routed message. */
static inline struct weft_process lnet_source(const struct lnet_header *header)
{
	return (struct weft_process){.nid = header->source, .pid = header->source_pid};
}

/* Build the ACK of a PUT, or the REPLY to a GET. A routed request's addresses are swapped. */
static inline struct lnet_header lnet_answer(const struct lnet_header *request, uint32_t length)
{
	const bool put = request->type == LNET_PUT;

	return (struct lnet_header){.type = put ? LNET_ACK : LNET_REPLY,
	                            .handle = request->handle,
	                            .handle_owner = request->handle_owner,
	                            .match_bits = put ? request->match_bits : 0,
	                            .user_data = lnet_is_routed(request) ? request->user_data : 0,
	                            .length = length,
	                            .destination = request->source,
	                            .destination_pid = request->source_pid,
	                            .source = request->destination,
	                            .source_pid = request->destination_pid};
}

/* Byte offsets of the fields on the wire. From 48 on, they depend on the message type. */
enum lnet_offset {
	LNET_AT_DESTINATION = 0,
	LNET_AT_SOURCE = 8,
	LNET_AT_DESTINATION_PID = 16,
	LNET_AT_SOURCE_PID = 20,
	LNET_AT_TYPE = 24,
	LNET_AT_PAYLOAD_LENGTH = 28,
	LNET_AT_HANDLE_OWNER = 32,
	LNET_AT_HANDLE = 40,
	LNET_AT_MATCH_BITS = 48,
	LNET_AT_PUT_USER_DATA = 56,
	LNET_AT_PUT_PORTAL = 64,
	LNET_AT_PUT_OFFSET = 68,
	LNET_AT_GET_PORTAL = 56,
	LNET_AT_GET_OFFSET = 60,
	LNET_AT_GET_LENGTH = 64,
	LNET_AT_ACK_LENGTH = 56,
	/* Only weft uses this field. A kernel sends zero here, but forwards what it receives. */
	LNET_AT_ANSWER_START = 64,
	LNET_HEADER_BYTES = 72,
};

/* Between weft nodes, this reserved bit of the destination PID carries lnet_header.piece. */
#define LNET_PIECE 0x40000000U
/* In a routed message, the two reserved bits below LNET_PIECE carry enum lnet_privilege. */
#define LNET_PRIVILEGE_SHIFT 28U
#define LNET_PRIVILEGE_BITS  (3U << LNET_PRIVILEGE_SHIFT)

/* What a link needs to know about its two ends in order to encode and decode LNet headers. */
struct lnet_ends {
	struct weft_process self;
	struct weft_process peer;
	/* the local incarnation, which outgoing requests put in their handles */
	uint64_t incarnation;
	uint32_t piece_mark; /* LNET_PIECE, or zero if the peer is a kernel */
};

/* Encode the NIDs and PIDs at the start of a header. */
static ALWAYS_INLINE void lnet_store_addresses(uint8_t *to, struct weft_process destination,
                                               struct weft_process source)
{
	store_le64(to + LNET_AT_DESTINATION, destination.nid.value);
	store_le64(to + LNET_AT_SOURCE, source.nid.value);
	store_le32(to + LNET_AT_DESTINATION_PID, destination.pid);
	store_le32(to + LNET_AT_SOURCE_PID, source.pid);
}

/* The initiator's incarnation, which is the first half of the handle on the wire. */
static ALWAYS_INLINE uint64_t lnet_handle_owner(const struct lnet_ends *ends,
                                                const struct lnet_header *header)
{
	if (lnet_is_answer(header) || header->handle_owner)
		return header->handle_owner;
	return header->handle == LNET_NO_HANDLE ? LNET_NO_HANDLE : ends->incarnation;
}

/* Encode the addresses of a routed message, with its privilege flags if the peer is weft. */
static ALWAYS_INLINE void lnet_store_route(uint8_t *to, const struct lnet_ends *ends,
                                           const struct lnet_header *header)
{
	struct weft_process destination = lnet_destination(header);

	if (ends->piece_mark)
		destination.pid |= (uint32_t)header->privilege << LNET_PRIVILEGE_SHIFT;
	lnet_store_addresses(to, destination,
	                     header->source.value ? lnet_source(header) : ends->self);
}

/*
 * Encode a header. The caller has stored the link's own two addresses at @p to already; this
 * overwrites them if the message is routed.
 */
static ALWAYS_INLINE void lnet_encode(uint8_t *to, const struct lnet_ends *ends,
                                      const struct lnet_header *header)
{
	if (UNLIKELY(lnet_is_routed(header)))
		lnet_store_route(to, ends, header);
	if (UNLIKELY(header->piece))
		store_le32(to + LNET_AT_DESTINATION_PID,
		           load_le32(to + LNET_AT_DESTINATION_PID) | ends->piece_mark);
	store_le32(to + LNET_AT_TYPE, header->type);
	store_le32(to + LNET_AT_PAYLOAD_LENGTH, lnet_payload_length(header));
	store_le64(to + LNET_AT_HANDLE_OWNER, lnet_handle_owner(ends, header));
	store_le64(to + LNET_AT_HANDLE, header->handle);
	store_le64(to + LNET_AT_MATCH_BITS, header->type == LNET_REPLY ? 0 : header->match_bits);
	if (header->type == LNET_PUT) {
		store_le64(to + LNET_AT_PUT_USER_DATA, header->user_data);
		store_le32(to + LNET_AT_PUT_PORTAL, header->portal);
		store_le32(to + LNET_AT_PUT_OFFSET, header->offset);
		return;
	}
	memset(to + LNET_AT_GET_PORTAL, 0, LNET_HEADER_BYTES - LNET_AT_GET_PORTAL);
	if (header->type == LNET_GET) {
		store_le32(to + LNET_AT_GET_PORTAL, header->portal);
		store_le32(to + LNET_AT_GET_OFFSET, header->offset);
		store_le32(to + LNET_AT_GET_LENGTH, header->length);
		return;
	}
	if (header->type == LNET_ACK)
		store_le32(to + LNET_AT_ACK_LENGTH, header->length);
	store_le64(to + LNET_AT_ANSWER_START, header->user_data);
}

/* Decode the addresses of a routed message. Returns false if either NID is zero. */
bool lnet_load_route(const uint8_t *from, struct lnet_header *header);

/*
 * Decode a header. Returns NULL, or a description of the peer's protocol violation. Sets @p stray
 * if the message is valid but must be dropped, because it names a portal that does not exist or
 * answers an earlier incarnation.
 */
const char *lnet_decode(const uint8_t *from, const struct lnet_ends *ends,
                        struct lnet_header *header, bool *stray);

#endif
